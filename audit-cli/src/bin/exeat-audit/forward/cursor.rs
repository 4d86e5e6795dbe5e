//! The file that says how far the receiver has taken each ledger.

use std::{
    collections::BTreeMap,
    fs::{File, TryLockError},
    io::ErrorKind,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use exeat_audit::{
    Failure, Result,
    files::{read_text, real_path},
};
use exeat_ledger::{Checkpoint, Place, files};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::output::outside_ledgers;

const VERSION: u64 = 1;

/// Only one program at a time has a cursor open.
pub struct Cursor {
    pub path: PathBuf,
    /// Each ledger's place, by its origin.
    places: BTreeMap<String, Place>,
    /// The ledgers that have a successor, and of which nothing is left to send.
    finished: Vec<String>,
    _lock: File,
}

#[derive(Default, Deserialize, Serialize)]
struct Stored {
    exeat_cursor: u64,
    ledgers: Vec<StoredPlace>,
    finished: Vec<String>,
}

#[derive(Deserialize, Serialize)]
struct StoredPlace {
    checkpoint: String,
    segments: usize,
    checked: Timestamp,
}

impl Cursor {
    pub fn open(given: &Path) -> Result<Self> {
        let open = || -> Result<Self, Box<dyn std::error::Error>> {
            let path = real_path(given);
            outside_ledgers(path.parent().unwrap_or(&path))?;
            // This is read again under the lock. A file of another kind gets no lock beside it.
            read(&path)?;
            let lock = lock(&path.with_added_extension("lock"))?;
            let Stored { ledgers, finished, .. } = read(&path)?;
            let mut places = BTreeMap::new();
            for StoredPlace { checkpoint, segments, checked } in ledgers {
                let checkpoint: Checkpoint = checkpoint.parse()?;
                places.insert(checkpoint.origin().into(), Place { checkpoint, segments, checked });
            }
            Ok(Self { path, places, finished, _lock: lock })
        };
        let cursor = open().map_err(|cause| Failure::unusable(given, cause))?;
        // Nothing is sent unless its sending can be remembered.
        cursor.save().map(|()| cursor)
    }

    pub fn place(&self, origin: &str) -> Option<&Place> {
        self.places.get(origin)
    }

    pub fn is_new(&self) -> bool {
        self.places.is_empty() && self.finished.is_empty()
    }

    pub fn is_finished(&self, origin: &str) -> bool {
        self.finished.iter().any(|it| it == origin)
    }

    /// Lists the ledgers that may have more to send.
    pub fn unfinished(&self) -> impl Iterator<Item = &str> {
        self.places.keys().map(String::as_str)
    }

    /// Call it only once the receiver has confirmed every entry up to these places.
    pub fn advance(&mut self, places: impl IntoIterator<Item = Place>) -> Result<()> {
        self.places.extend(places.into_iter().map(|it| (it.checkpoint.origin().into(), it)));
        self.save()
    }

    pub fn finish(&mut self, origin: &str) -> Result<()> {
        self.places.remove(origin);
        self.finished.push(origin.into());
        self.save()
    }

    fn save(&self) -> Result<()> {
        let stored = |place: &Place| StoredPlace {
            checkpoint: place.checkpoint.to_string(),
            segments: place.segments,
            checked: place.checked,
        };
        let ledgers = self.places.values().map(stored).collect();
        let all = json!(Stored { exeat_cursor: VERSION, ledgers, finished: self.finished.clone() });
        let saved = files::replace(&self.path, format!("{all:#}\n").as_bytes(), 0o600);
        saved.map_err(|error| Failure::Unanswerable(format!("cannot save the cursor: {error}")))
    }
}

fn read(path: &Path) -> Result<Stored, String> {
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Err("it is not a file".into());
    }
    let text = match read_text(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        text => text.map_err(|error| error.to_string())?,
    };
    match serde_json::from_str(&text) {
        _ if text.is_empty() => Ok(Stored::default()),
        Ok(stored @ Stored { exeat_cursor: VERSION, .. }) => Ok(stored),
        _ => Err("it is damaged, or no cursor of this release; a new one sends all again".into()),
    }
}

/// The cursor is replaced at each change, so the lock is on a file of its own.
fn lock(path: &Path) -> Result<File, String> {
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    let file = file.map_err(|error| error.to_string())?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err("another forwarder is using this cursor".into()),
        Err(TryLockError::Error(error)) => Err(error.to_string()),
    }
}
