//! Ledgers on real files, written by the real writer or, for what only later commands write,
//! batch by batch with its sealer.

mod forgetting;
mod interop;
mod packs;
mod proofs;
mod removals;
mod runs;
mod tampering;
mod typed;
mod witnessing;
mod writing;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{chain::Chain, store::Segment, writer::sealer::Sealer, *};

fn call(tenant: &str, arguments: &str) -> Draft {
    let entry = Entry {
        tenant: Some(tenant),
        agent: Some("helper"),
        tool: Some("list_bookings"),
        outcome: Some(Outcome::Released),
        fields: Some(&["bookings[].id"]),
        ..Entry::default()
    };
    let detail = Detail { user: Some("u-17"), arguments: Some(arguments), ..Detail::default() };
    Draft::new(Kind::Call, &entry, &detail).unwrap()
}

fn check(dir: &Path, key: &VerifierKey, anchors: &[Anchor]) -> Result<Verified, Error> {
    verify(&LedgerStore::local(dir), std::slice::from_ref(key), anchors, &Progress::default())
}

fn read_all(dir: &Path, key: &VerifierKey) -> Result<Vec<Value>, Error> {
    let mut reader =
        Reader::open(&LedgerStore::local(dir), std::slice::from_ref(key), Start::First)?;
    let mut entries = Vec::new();
    while let Some(batch) = reader.next_batch()? {
        entries.extend(
            batch.records().filter_map(|record| serde_json::from_slice(record.entry?).ok()),
        );
    }
    Ok(entries)
}

fn segment_paths(dir: &Path) -> Vec<PathBuf> {
    Segment::list(&LedgerStore::local(dir))
        .unwrap()
        .into_iter()
        .map(|segment| segment.path)
        .collect()
}

fn lines(path: &Path) -> Vec<String> {
    fs::read_to_string(path).unwrap().split_inclusive('\n').map(String::from).collect()
}

#[track_caller]
fn fault<T: std::fmt::Debug>(result: Result<T, Error>) -> Fault {
    match result {
        Err(Error::Broken(fault)) => fault,
        other => panic!("expected a broken ledger, got {other:?}"),
    }
}

/// Writes exactly the batches that a test asks for.
struct Forge {
    dir: TempDir,
    key: VerifierKey,
    sealer: Sealer,
    file: PathBuf,
}

impl Forge {
    fn new() -> Self {
        let key = SigningKey::generate();
        let verifier = key.verifier().clone();
        let sealer = Sealer::new(key, Chain::empty(verifier.clone()), &Options::default());
        Self { dir: TempDir::new().unwrap(), key: verifier, sealer, file: PathBuf::new() }
    }

    /// Entries 0 to 3 in one segment and 4 to 7 in another, in four batches.
    fn small() -> (Self, Checkpoint) {
        let mut forge = Self::new();
        forge.batch(&[call("north", "{}")]);
        forge.batch(&[call("south", r#"{"q":"é"}"#), call("north", "{}")]);
        forge.roll();
        forge.batch(&[call("south", "{}")]);
        let checkpoint = forge.batch(&[call("north", "{}"), call("south", "{}")]);
        (forge, checkpoint)
    }

    fn batch(&mut self, drafts: &[Draft]) -> Checkpoint {
        let batch = self.sealer.seal(drafts.iter());
        if let Some(first) = batch.opens {
            self.file = Segment::new(&LedgerStore::local(self.dir.path()), first).path;
        }
        let mut file = fs::File::options().append(true).create(true).open(&self.file).unwrap();
        file.write_all(&batch.bytes).unwrap();
        batch.checkpoint
    }

    fn roll(&mut self) {
        self.sealer.segment = None;
    }

    fn check(&self, anchors: &[Anchor]) -> Result<Verified, Error> {
        check(self.dir.path(), &self.key, anchors)
    }

    fn paths(&self) -> Vec<PathBuf> {
        segment_paths(self.dir.path())
    }

    fn edit(&self, segment: usize, change: impl FnOnce(&mut Vec<String>)) {
        let path = &self.paths()[segment];
        let mut lines = lines(path);
        change(&mut lines);
        fs::write(path, lines.concat()).unwrap();
    }
}

fn entry_of(line: &str) -> &str {
    line.strip_prefix(r#"{"entry":"#).unwrap().split_once(r#","detail":"#).unwrap().0
}

fn erase(line: &mut String) {
    *line = format!("{{\"entry\":{},\"detail\":null}}\n", entry_of(line));
}

fn prune(line: &mut String) {
    *line = format!("{{\"pruned\":\"{}\"}}\n", Hash::of(entry_of(line)));
}

fn rotate(forge: &mut Forge) -> VerifierKey {
    let next = SigningKey::new(forge.key.origin(), &hash::random());
    forge.batch(&[Draft::own(
        Kind::KeyRotated,
        Data::Untyped(serde_json::json!({ "key": next.verifier() })),
    )]);
    forge.sealer.chain.key = next.verifier().clone();
    forge.sealer.key = next;
    forge.sealer.chain.key.clone()
}
