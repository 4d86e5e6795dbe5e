//! sled, behind a check on every value. Damaged, it may lose values without a word, or panic.

use std::{
    collections::BTreeMap,
    fs,
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
    sync::{Mutex, Once, PoisonError},
};

use exeat_ledger::{Error, Hash, files};

use super::{Unusable, catalogue::Part};

const CACHE_BYTES: u64 = 8 << 20;

/// Open until the program ends, since closing would sync even when nothing was written.
static OPEN: Mutex<BTreeMap<PathBuf, &'static Store>> = Mutex::new(BTreeMap::new());

pub struct Store {
    db: sled::Db,
    _lock: files::Lock,
}

/// The values of one part. Each is always written, so one that is missing shows damage.
#[derive(Clone, Copy)]
pub enum Slot {
    Ends,
    Blocks,
    Doubtful,
    Places(u32),
    Bucket(u32),
}

impl Store {
    /// `afresh` throws away what is there.
    pub fn open(folder: &Path, afresh: bool) -> Result<&'static Self, Unusable> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(store) = open.get(folder) {
            return Ok(store);
        }
        let unwritable = |error: Error| Unusable::Unwritable(error.to_string());
        if !folder.is_dir() {
            files::create_private_dir(folder).map_err(unwritable)?;
        }
        let lock = files::lock_dir(folder).map_err(|error| match error {
            Error::Locked(_) => Unusable::Absent,
            error => unwritable(error),
        })?;
        let path = folder.join("sled");
        if afresh && path.exists() {
            fs::remove_dir_all(&path).map_err(Error::io("remove", &path)).map_err(unwritable)?;
        }
        let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES);
        let db = guarded(|| config.flush_every_ms(None).open())?;
        let store = Box::leak(Box::new(Self { db, _lock: lock }));
        Ok(open.entry(folder.into()).or_insert(store))
    }

    pub fn get(&self, part: &Part, slot: Slot) -> Result<Vec<u8>, Unusable> {
        let key = key(part, slot);
        let stored = guarded(|| self.db.get(&key))?.ok_or(Unusable::Damaged)?;
        let (tag, value) = stored.split_first_chunk::<32>().ok_or(Unusable::Damaged)?;
        if mac(part, &key, value) == *tag { Ok(value.into()) } else { Err(Unusable::Damaged) }
    }

    pub fn put(&self, part: &Part, slot: Slot, value: &[u8]) -> Result<(), Unusable> {
        let key = key(part, slot);
        let stored = [mac(part, &key, value).as_bytes(), value].concat();
        guarded(|| self.db.insert(key, stored)).map(drop)
    }

    pub fn remove(&self, part: &Part) -> Result<(), Unusable> {
        let mut keys = self.db.scan_prefix(prefix(part)).keys();
        guarded(|| keys.try_for_each(|key| self.db.remove(key?).map(drop)))
    }

    pub fn flush(&self) -> Result<(), Unusable> {
        guarded(|| self.db.flush()).map(drop)
    }
}

fn prefix(part: &Part) -> Vec<u8> {
    Hash::of(part.secret.as_bytes()).as_bytes().iter().copied().take(8).collect()
}

fn key(part: &Part, slot: Slot) -> Vec<u8> {
    let (kind, number) = match slot {
        Slot::Ends => (0, 0),
        Slot::Blocks => (1, 0),
        Slot::Doubtful => (2, 0),
        Slot::Places(number) => (3, number),
        Slot::Bucket(number) => (4, number),
    };
    prefix(part).into_iter().chain([kind]).chain(number.to_be_bytes()).collect()
}

fn mac(part: &Part, key: &[u8], value: &[u8]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new_keyed(part.secret.as_bytes());
    hasher.update(b"value\0").update(key).update(value).finalize()
}

fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> Result<T, Unusable> {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !info.location().is_some_and(|place| place.file().contains("/sled-")) {
                usual(info);
            }
        }));
    });
    match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(done)) => Ok(done),
        Ok(Err(sled::Error::Io(error))) if error.raw_os_error().is_some() => {
            Err(Unusable::Unwritable(format!("cannot use its files: {error}")))
        }
        _ => Err(Unusable::Damaged),
    }
}
