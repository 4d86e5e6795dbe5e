//! Files under a tenant's root, one at a time. No `..` or link leads out of the root.

pub(crate) mod pdf;

use std::{
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use cap_std::{
    ambient_authority,
    fs::{Dir, OpenOptions, OpenOptionsExt},
};
use exeat_ledger::Reason;
use rustix::fs::OFlags;

use super::{Failure, failure::Kind, link::Signals};
use crate::{
    policy::{Folder, Problem, Source},
    present::Unfiltered,
};

/// An ending, the media type, and how such a file starts.
const IMAGES: [(&str, &str, &[u8]); 5] = [
    ("png", "image/png", b"\x89PNG"),
    ("jpg", "image/jpeg", b"\xff\xd8\xff"),
    ("jpeg", "image/jpeg", b"\xff\xd8\xff"),
    ("gif", "image/gif", b"GIF8"),
    ("webp", "image/webp", b"RIFF"),
];
/// The same for a file that is missing, outside the root or of another type.
const NO_SUCH_FILE: &str = "There is no such file that this tool can read. Check the arguments.";

pub(super) struct Dialer {
    settings: Arc<Folder>,
    home: PathBuf,
    max_bytes: usize,
}

pub(super) struct Link {
    settings: Arc<Folder>,
    root: PathBuf,
    max_bytes: usize,
    pub signals: Signals,
}

impl Dialer {
    pub fn new(source: &Source, settings: Arc<Folder>, home: &Path) -> Result<Self, Problem> {
        let dialer = Self { settings, home: home.into(), max_bytes: source.max_response_bytes };
        let root = dialer.dial(Some("tenant"))?.root.canonicalize();
        if root.is_ok_and(|root| home.canonicalize().is_ok_and(|home| home.starts_with(root))) {
            return Err(dialer.settings.root.problem(
                "this folder holds the deployment, with its ledger and secrets",
                "name a folder that holds only the documents",
            ));
        }
        Ok(dialer)
    }

    pub fn dial(&self, tenant: Option<&str>) -> Result<Link, Problem> {
        let root = self.home.join(self.settings.root.fill(|_| tenant)?);
        Ok(Link {
            settings: self.settings.clone(),
            root,
            max_bytes: self.max_bytes,
            signals: Signals::default(),
        })
    }
}

impl Link {
    /// A tenant that has uploaded nothing may have no folder yet, but the one above it is there.
    pub fn knock(&self, per_tenant: bool) -> Result<(), Failure> {
        let fixed = self.settings.root.fill(|_| Some("\0")).unwrap_or_default();
        let depth = Path::new(&fixed)
            .iter()
            .skip_while(|part| !part.as_encoded_bytes().contains(&0))
            .count();
        let folder =
            self.root.ancestors().nth(if per_tenant { depth } else { 0 }).unwrap_or(&self.root);
        folder.read_dir().map(drop).map_err(|error| {
            Failure::new(Kind::Unreachable, format!("{} cannot be read: {error}", folder.display()))
        })
    }

    pub async fn run(&self, path: &str) -> Result<Unfiltered, Failure> {
        let (root, settings, path, max_bytes) =
            (self.root.clone(), self.settings.clone(), PathBuf::from(path), self.max_bytes);
        let reading = tokio::task::spawn_blocking(move || read(&root, &settings, &path, max_bytes));
        let (ending, bytes) =
            reading.await.map_err(|_| Failure::new(Kind::Lost, "its thread panicked"))??;
        let unreadable = |why: &str| {
            Failure::new(
                Kind::Rejected(Reason::Unfilterable),
                format!("The file cannot be shown: {why}."),
            )
        };
        if let Some((_, media_type, start)) =
            IMAGES.into_iter().find(|(known, ..)| *known == ending)
        {
            return if bytes.starts_with(start) {
                Ok(Unfiltered::body(media_type.into(), bytes.into()))
            } else {
                Err(unreadable("it is not the image that its name says"))
            };
        }
        let text = match ending.as_str() {
            "pdf" => pdf::text(bytes, self.max_bytes).await.map_err(unreadable)?,
            _ => String::from_utf8(bytes)
                .ok()
                .filter(|text| !text.contains('\0'))
                .ok_or_else(|| unreadable("it is not UTF-8 text"))?,
        };
        Ok(Unfiltered::body("text/plain".into(), text.into()))
    }
}

pub(super) fn missing(why: &str) -> Failure {
    Failure::new(Kind::Rejected(Reason::SourceError), NO_SUCH_FILE).quoting(why)
}

/// The file's ending, and its bytes.
fn read(
    root: &Path,
    settings: &Folder,
    path: &Path,
    max_bytes: usize,
) -> Result<(String, Vec<u8>), Failure> {
    let failed = |error: std::io::Error| missing(&error.to_string());
    let ending = |path: &Path| {
        let ending =
            path.extension().and_then(|ending| ending.to_str()).map(str::to_ascii_lowercase);
        ending
            .filter(|ending| settings.types.contains(ending))
            .ok_or_else(|| missing("its type is not in `types`"))
    };
    ending(path)?;
    let root = Dir::open_ambient_dir(root, ambient_authority()).map_err(failed)?;
    // A link may stay within the root, but cannot give a file another type.
    let real = root.canonicalize(path).map_err(failed)?;
    let ending = ending(&real)?;
    // Opening a pipe would wait for ever.
    let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed();
    let file =
        root.open_with(&real, OpenOptions::new().read(true).custom_flags(flags)).map_err(failed)?;
    if !file.metadata().map_err(failed)?.is_file() {
        return Err(missing("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(max_bytes as u64 + 1).read_to_end(&mut bytes).map_err(failed)?;
    if bytes.len() > max_bytes { Err(Failure::too_large(max_bytes)) } else { Ok((ending, bytes)) }
}
