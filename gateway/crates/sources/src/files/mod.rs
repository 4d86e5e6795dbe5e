//! Files under a tenant's root, one at a time. No `..` or link leads out of the root.

pub mod pdf;
mod root;

use std::{borrow::Cow, collections::HashMap, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use exeat_base::subject::subject;
use exeat_core::{
    Arguments, Failure, FailureKind, Message, Permit, Pseudonyms, Refusal, Row, Unfiltered, message,
};
use exeat_ledger::Reason;
use exeat_policy::{Folder, Owner, Principal, Problem, Source, Tool};
use tokio::time::Instant;

use self::root::{Found, Root};
use crate::{
    contract::Contract,
    link::{Dialed, Dialer, Link, Offer, Prepared, Signals, WantedTools, unreachable},
    own_files::OwnFiles,
    room::{AnswerLimit, Room},
};

/// Each kind of image has a file name's ending, a media type, and the bytes that it starts with.
const IMAGES: [(&str, &str, &[u8]); 5] = [
    ("png", "image/png", b"\x89PNG"),
    ("jpg", "image/jpeg", b"\xff\xd8\xff"),
    ("jpeg", "image/jpeg", b"\xff\xd8\xff"),
    ("gif", "image/gif", b"GIF8"),
    ("webp", "image/webp", b"RIFF"),
];
/// The model is told the same of a file that is missing, outside the root or of another type.
const NO_SUCH_FILE: &str = "There is no such file that this tool can read. Check the arguments.";

/// A source of files, with a folder for each owner whom its `root` names.
pub(crate) struct Folders {
    settings: Arc<Folder>,
    own_files: Arc<OwnFiles>,
    limit: AnswerLimit,
}

struct FolderLink {
    folders: Arc<Folders>,
    root: Arc<Root>,
    signals: Signals,
}

/// The path of the file to read, from the top of the owner's folder.
pub(crate) struct FilePath(PathBuf);

impl Prepared for FilePath {}

impl Folders {
    pub fn new(
        source: &Source,
        settings: &Arc<Folder>,
        own: &Arc<OwnFiles>,
    ) -> Result<Self, Problem> {
        // Any name will do to find a root that is wrong for every tenant.
        Root::new(settings, own, &Owner::example())?;
        let limit = AnswerLimit::new(source.max_response_bytes);
        Ok(Self { settings: settings.clone(), own_files: own.clone(), limit })
    }
}

#[async_trait]
impl Dialer for Folders {
    async fn dial(self: Arc<Self>, owner: &Principal, _: Instant) -> Dialed {
        let root = Root::new(&self.settings, &self.own_files, owner);
        let root = root.map_err(|problem| unreachable(problem.message))?.into();
        Ok(Arc::new(FolderLink { folders: self, root, signals: Signals::default() }))
    }
}

#[async_trait]
impl Link for FolderLink {
    fn speaks(&self) -> &str {
        "files"
    }

    fn signals(&self) -> &Signals {
        &self.signals
    }

    async fn offer(
        &self,
        wanted: &WantedTools,
        _: &Owner,
        _: Option<&Arc<Offer>>,
    ) -> Result<Arc<Offer>, Failure> {
        // A tenant that has uploaded nothing may have no folder yet, but the one above it is there.
        let base = &self.root.base;
        let unread = |error| unreachable(format!("{} cannot be read: {error}", base.display()));
        base.read_dir().map_err(unread)?;
        Ok(wanted.fit_declared(Arc::new(prepare)))
    }

    async fn run(
        &self,
        call: &dyn Prepared,
        _: &Contract,
        _: &Permit<'_>,
    ) -> Result<Unfiltered, Failure> {
        let (path, limit) = (call.downcast::<FilePath>()?.0.clone(), &self.folders.limit);
        let (root, settings) = (self.root.clone(), self.folders.settings.clone());
        let unwaited = limit.room();
        let short = unwaited.bytes().min(limit.max_bytes);
        let (ending, first) = on_blocking_thread(move || {
            let found = root.find(&path, &settings.types)?;
            let ending = found.ending.clone();
            // A short file needs no room, and so no second turn on a thread.
            let is_short = found.length <= short;
            Ok((ending, if is_short { Ok(content(found, unwaited)?) } else { Err(found) }))
        })
        .await?;
        let mut content = match first {
            Ok(content) => content,
            Err(long) if long.length > limit.max_bytes => {
                return Err(Failure::too_large(limit.max_bytes));
            }
            Err(long) => {
                let room = limit.room_for(long.length).await;
                on_blocking_thread(move || content(long, room)).await?
            }
        };
        if ending == "pdf" {
            content = pdf::text(content, limit.max_bytes).await.map_err(unreadable)?.into();
        }
        let media_type = image(&ending).map_or("text/plain", |(kind, _)| kind);
        Ok(Unfiltered::body(media_type.into(), content, None))
    }
}

/// The room goes with the read, which a call that gives up cannot stop.
fn content(found: Found, room: Room) -> Result<Bytes, Failure> {
    let (image, is_pdf) = (image(&found.ending), found.ending == "pdf");
    let bytes = found.read()?;
    Ok(room.holding(match image {
        Some((_, start)) if !bytes.starts_with(start) => {
            return Err(unreadable(message!("it is not the image that its name says")));
        }
        None if !is_pdf => as_text(bytes.into())?,
        _ => bytes.into(),
    }))
}

fn image(ending: &str) -> Option<(&'static str, &'static [u8])> {
    IMAGES.into_iter().find(|(known, ..)| *known == ending).map(|(_, kind, start)| (kind, start))
}

async fn on_blocking_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let done = crate::blocking::run(work).await;
    done.ok_or_else(|| Failure::new(FailureKind::Lost, "its thread panicked"))?
}

/// Decodes text as UTF-8, or as its byte order mark says if it has one.
fn as_text(bytes: Bytes) -> Result<Bytes, Failure> {
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, has_errors) if has_errors || text.contains('\0') => {
            Err(unreadable(message!("it is not UTF-8 text")))
        }
        (Cow::Borrowed(text), ..) => Ok(bytes.slice_ref(text.as_bytes())),
        (Cow::Owned(text), ..) => Ok(text.into()),
    }
}

fn unreadable(why: Message) -> Failure {
    Failure::rejected(Reason::Unfilterable, message!("The file cannot be shown: {}.", why))
}

fn missing(why: &str) -> Failure {
    Failure::rejected(Reason::SourceError, message!(NO_SUCH_FILE)).quoting(why)
}

/// The one path in the rows of the tool's `path_from`. A file with several owners has a row for each.
pub(crate) fn only_path(tool: &Tool, rows: &[Row]) -> Result<FilePath, Failure> {
    let mut paths = rows.iter().map(|row| serde_json::from_str::<String>(row.first()?).ok());
    let most = tool.lookup.as_ref().map_or(1, |lookup| lookup.caps.items);
    match paths.next().flatten() {
        Some(path) if paths.all(|it| it.as_ref() == Some(&path)) => match rows.len() <= most {
            true => Ok(FilePath(path.into())),
            false => Err(missing(&format!("`path_from` gave more rows than {most}"))),
        },
        _ => Err(missing("`path_from` did not give exactly one path")),
    }
}

/// The subjects in the rows of the tool's `path_from`, with `None` where a row names nobody.
pub(crate) fn owners(tool: &Tool, rows: &[Row]) -> Vec<Option<String>> {
    let cells = tool.subjects.owners.iter().flat_map(|it| rows.iter().map(move |row| (it, row)));
    let owner = |kind, id: &str| subject(kind, id).filter(|_| id != r#""""#);
    cells.map(|((kind, place), row)| owner(kind, row.get(*place)?)).collect()
}

fn prepare(
    _: &Tool,
    arguments: Arguments,
    _: &Pseudonyms<'_>,
) -> Result<Box<dyn Prepared>, Refusal> {
    let mut arguments: HashMap<String, String> =
        serde_json::from_str(&arguments.json).unwrap_or_default();
    let path = arguments.remove("path").unwrap_or_default();
    // An agent has one way to spell a path, so that a search of the ledger finds every read of it.
    if path.split('/').any(|part| ["", ".", ".."].contains(&part)) {
        let message = message!(
            "Write the path from the top of the folder, as in reports/june.pdf: no `.` or `..`, and no `/` at an end or twice."
        );
        return Err(Refusal::saying(Reason::BadArguments, message));
    }
    Ok(Box::new(FilePath(path.into())))
}
