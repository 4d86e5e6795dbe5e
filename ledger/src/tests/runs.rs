//! Short batches are read as one, under their last seal. No byte may escape the check that way.

use std::os::unix::fs::FileExt;

use serde_json::json;

use super::*;
use crate::line::{Seal, is_seal};

impl Forge {
    /// Adds calls, each under its own seal.
    fn singles(&mut self, calls: usize) -> Vec<Checkpoint> {
        (0..calls).map(|_| self.batch(&[call("north", "{}")])).collect()
    }

    /// Adds a well-chained call whose seal is by a stranger.
    fn forged(&mut self) {
        let stranger = SigningKey::new(self.key.origin(), &[7; 32]);
        let ours = std::mem::replace(&mut self.sealer.key, stranger);
        self.singles(1);
        self.sealer.key = ours;
    }

    /// Gives the sizes of the checkpoints that a reader hands out, and its fault if it meets one.
    fn read(&self) -> (Vec<u64>, Option<Fault>) {
        let (store, mut sizes) = (LedgerStore::local(self.dir.path()), Vec::new());
        let mut read = || {
            let mut reader = Reader::open(&store, std::slice::from_ref(&self.key), Start::First)?;
            while let Some(batch) = reader.next_batch()? {
                let size = batch.records().next_back().unwrap().seq + 1;
                let checkpoint = reader.checkpoint_so_far()?;
                let keys = [&self.key, self.sealer.key.verifier()];
                assert!(
                    checkpoint.size() == size && keys.iter().any(|it| checkpoint.is_signed_by(it))
                );
                sizes.push(size);
            }
            Ok(())
        };
        let fault = read().err().map(|error| fault::<()>(Err(error)));
        (sizes, fault)
    }

    /// Every seal has one call or order. Entry 4 is a stub, 8 a rotation, and 11 a segment's opener.
    fn eventful() -> Self {
        let mut forge = Self::new();
        forge.singles(7);
        rotate(&mut forge);
        forge.singles(2);
        forge.roll();
        forge.batch(&[Draft::own(Kind::Pruning, Data::Untyped(json!({ "ranges": [[4, 4]] })))]);
        forge.singles(3);
        forge.edit(0, |lines| prune(&mut lines[7]));
        forge
    }
}

#[test]
fn a_run_ends_beside_a_stub_at_a_rotation_and_with_its_segment() {
    assert_eq!(Forge::eventful().read(), (vec![2, 4, 5, 9, 11, 13, 16], None));
}

#[test]
fn a_long_run_is_cut_into_bounded_batches() {
    let mut forge = Forge::new();
    (0..40).for_each(|_| drop(forge.batch(&[call("north", &"x".repeat(30_000))])));
    let (sizes, fault) = forge.read();
    assert_eq!((sizes.last(), fault), (Some(&41), None));
    assert!(sizes.len() < 10 && sizes.windows(2).all(|it| it[1] - it[0] < 15), "{sizes:?}");
}

/// Changes each byte of these lines of a segment in turn. `size` is what is sealed before them.
fn change_each_byte(forge: &Forge, segment: usize, numbers: &[u64], size: u64) {
    let path = forge.paths().remove(segment);
    let (file, mut start) = (fs::File::options().write(true).open(&path).unwrap(), 0);
    for (number, line) in (1..).zip(lines(&path)) {
        for (at, byte) in (start..).zip(line.bytes()).filter(|_| numbers.contains(&number)) {
            file.write_all_at(&[byte ^ 1], at).unwrap();
            let (sizes, fault) = forge.read();
            let fault = fault.unwrap_or_else(|| panic!("line {number}, byte {at}"));
            assert_eq!(sizes.last(), Some(&size), "line {number}, byte {at}");
            assert!(!is_seal(line.as_bytes()) || fault.line == Some(number), "{fault:?}: {at}");
            if at % 16 == 0 {
                assert_eq!(super::fault(forge.check(&[])), fault);
            }
            file.write_all_at(&[byte], at).unwrap();
        }
        start += line.len() as u64;
    }
}

#[test]
fn every_changed_byte_of_a_run_is_caught_where_it_lies() {
    let mut forge = Forge::new();
    forge.singles(4);
    for size in 2..5 {
        change_each_byte(&forge, 0, &[2 * size, 2 * size + 1], size);
    }
}

#[test]
fn so_is_one_in_a_seal_beside_a_stub_after_a_rotation_or_at_a_segments_end() {
    let forge = Forge::eventful();
    for (lines, size) in [(&[7][..], 3), (&[8, 9], 4), (&[17], 8), (&[21], 10)] {
        change_each_byte(&forge, 0, lines, size);
    }
}

#[test]
fn a_forged_but_well_chained_end_is_never_handed_out() {
    for tail in ["", "{\"entry\":{\"seq\":", "{\"entry\":\0\0\0\0}\n"] {
        let mut forge = Forge::new();
        forge.singles(4);
        (0..3).for_each(|_| forge.forged());
        forge.edit(0, |lines| lines.push(tail.into()));
        let (file, damage) = (forge.paths().remove(0), Damage::BadSignature);
        let expected = Fault { file, line: Some(11), entry: 5, damage };
        assert_eq!(fault(forge.check(&[])), expected);
        assert_eq!(forge.read(), (vec![2, 3, 4, 5], Some(expected)));
    }
}

#[test]
fn a_stranger_cannot_hand_the_ledger_over_to_himself() {
    let mut forge = Forge::new();
    forge.singles(3);
    forge.sealer.key = SigningKey::new(forge.key.origin(), &[7; 32]);
    rotate(&mut forge);
    forge.singles(3);
    let fault = fault(forge.check(&[]));
    assert_eq!((fault.entry, fault.damage), (4, Damage::BadSignature));
}

#[test]
fn a_seal_that_is_put_in_or_taken_out_is_caught() {
    let mut forge = Forge::new();
    forge.singles(2);
    forge.batch(&[call("north", "{}"), call("north", "{}")]);
    forge.singles(2);
    let whole = fs::read(&forge.file).unwrap();
    let caught = |change: &dyn Fn(&mut Vec<String>)| {
        forge.edit(0, change);
        let found = fault(forge.check(&[]));
        fs::write(&forge.file, &whole).unwrap();
        found.line
    };
    assert_eq!(caught(&|lines| lines.insert(4, lines[4].clone())), Some(6));
    assert!(caught(&|lines| drop(lines.remove(4))).is_some());
    let invented = |lines: &mut Vec<String>| {
        let prev = Hash::of(entry_of(&lines[5]));
        let seal = Seal { prev, size: 4, root: [0; 32], signature: vec![0; 68] };
        lines.insert(6, seal.to_line() + "\n");
    };
    assert_eq!(caught(&invented), Some(7));
}

#[test]
fn a_signed_fault_within_a_run_names_its_line() {
    let mut forge = Forge::new();
    forge.singles(3);
    forge.sealer.chain.tenants.insert("north".into(), 9);
    forge.singles(3);
    let Fault { line, entry, damage, .. } = fault(forge.check(&[]));
    assert_eq!((line, entry, damage), (Some(8), 4, Damage::TenantNumber { expected: 3 }));
    assert_eq!(forge.read().0, [2, 3, 4]);
}

#[test]
fn what_comes_before_a_signed_fault_is_handed_out_after_a_bookmark_too() {
    let mut forge = Forge::new();
    forge.singles(2);
    let store = LedgerStore::local(forge.dir.path());
    let mut reader = Reader::open(&store, &[forge.key.clone()], Start::First).unwrap();
    while reader.next_batch().unwrap().is_some() {}
    (0..20).for_each(|_| drop(forge.batch(&[call("north", &"x".repeat(30_000))])));
    forge.singles(3);
    forge.sealer.chain.tenants.insert("north".into(), 0);
    forge.singles(3);
    let mut reader = Reader::resume(&store, reader.bookmark().unwrap(), forge.key.clone()).unwrap();
    let mut seqs = Vec::new();
    while let Ok(Some(batch)) = reader.next_batch() {
        seqs.extend(batch.records().map(|record| record.seq));
    }
    assert_eq!(seqs, Vec::from_iter(3..26));
}

#[test]
fn a_salvage_believes_no_key_after_it_was_replaced() {
    let mut forge = Forge::new();
    let secret = [3; 32];
    forge.sealer.key = SigningKey::new(forge.key.origin(), &secret);
    forge.key = forge.sealer.key.verifier().clone();
    forge.sealer.chain.key = forge.key.clone();
    rotate(&mut forge);
    forge.roll();
    forge.singles(2);
    forge.roll();
    forge.sealer.key = SigningKey::new(forge.key.origin(), &secret);
    forge.sealer.chain.key = forge.key.clone();
    forge.singles(2);
    let store = LedgerStore::local(forge.dir.path());
    let beside = Successors { dirs: Vec::new(), keys: vec![forge.key.clone()] };
    let mut follower = Follower::salvage(&store, forge.key.origin(), beside, None).unwrap();
    let mut read = || -> Result<()> {
        while follower.next_batch()?.is_some() {}
        Ok(())
    };
    assert_eq!(fault(read()).damage, Damage::KeyChanged);
    assert_eq!(follower.next_seq(), 5);
}

#[test]
fn an_anchor_within_a_run_is_held_to_its_own_signature_and_root() {
    let mut forge = Forge::new();
    let good = forge.singles(5).remove(2);
    let stranger = SigningKey::new(forge.key.origin(), &[7; 32]);
    let unsigned = Checkpoint::new(good.origin(), 4, *good.root(), stranger.sign(&good.text()));
    let standings = forge.check(&[good.into(), unsigned.into()]).unwrap().standings;
    assert_eq!(standings, [Standing::Holds, Standing::BadSignature]);
}

#[test]
fn a_follower_gets_just_what_is_sealed_wherever_the_writer_has_got_to() {
    let mut forge = Forge::new();
    forge.singles(5);
    let (whole, store) = (fs::read(&forge.file).unwrap(), LedgerStore::local(forge.dir.path()));
    let first_batch = lines(&forge.file)[..3].concat().len();
    for cut in (first_batch..whole.len()).step_by(7) {
        fs::write(&forge.file, &whole[..cut]).unwrap();
        let complete = whole[..cut].split_inclusive(|&byte| byte == b'\n');
        let mut seals = complete.filter_map(|it| line::seal_size(it.strip_suffix(b"\n")?));
        let sealed = seals.next_back().unwrap();
        assert_eq!(forge.check(&[]).unwrap().checkpoint.size(), sealed);

        let mut reader = Reader::open(&store, &[forge.key.clone()], Start::First).unwrap();
        let mut seqs = Vec::new();
        for size in [sealed, 6] {
            while let Some(batch) = reader.next_batch().unwrap() {
                seqs.extend(batch.records().map(|record| record.seq));
            }
            assert_eq!(seqs, Vec::from_iter(0..size));
            fs::write(&forge.file, &whole).unwrap();
        }
    }
}
