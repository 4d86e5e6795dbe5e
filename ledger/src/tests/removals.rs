//! Erasure, pruning and key rotation: format 1 has them, so today's verifier must know them.

use serde_json::json;

use super::*;

#[test]
fn a_null_detail_needs_a_later_sealed_erasure_of_this_ledger() {
    let (mut forge, checkpoint) = Forge::small();
    forge.edit(0, |lines| erase(&mut lines[3]));
    let unauthorised = |forge: &Forge| {
        for fault in [fault(forge.check(&[])), fault(read_all(forge.dir.path(), &forge.key))] {
            assert_eq!((fault.entry, fault.damage), (2, Damage::UnauthorisedErasure));
        }
    };
    unauthorised(&forge);
    forge.batch(&[
        Draft::own(Kind::Erasure, Data::Untyped(json!({ "ranges": [[1, 1], [3, 5], [2, 1]] }))),
        Draft::own(Kind::Pruning, Data::Untyped(json!({ "ranges": [[2, 2]] }))),
        Draft::own(
            Kind::Erasure,
            Data::Untyped(json!({ "ranges": [[2, 2]], "origin": "exeat/another" })),
        ),
    ]);
    unauthorised(&forge);

    forge.batch(&[Draft::own(Kind::Erasure, Data::Untyped(json!({ "ranges": [[2, u64::MAX]] })))]);
    let verified = forge.check(&[checkpoint.into()]).unwrap();
    assert_eq!((verified.erased, verified.standings), (1, vec![Standing::Holds]));

    let whole = fs::read(&forge.file).unwrap();
    forge.edit(1, |lines| drop(lines.pop()));
    unauthorised(&forge);
    fs::write(&forge.file, whole).unwrap();

    forge.batch(&[call("north", "after the erasure")]);
    forge.edit(1, |lines| erase(lines.iter_mut().nth_back(1).unwrap()));
    assert_eq!(fault(forge.check(&[])).entry, 12);
}

#[test]
fn pruned_calls_keep_old_checkpoints_checkable() {
    let mut forge = Forge::new();
    let old = forge.batch(&[call("north", "{}")]);
    forge.batch(&[Draft::own(Kind::Heartbeat, Data::Untyped(json!({}))), call("south", "{}")]);
    forge.roll();
    forge.batch(&[call("north", "{}")]);
    forge.edit(0, |lines| {
        prune(&mut lines[1]);
        prune(&mut lines[4]);
        lines.remove(2);
    });
    assert_eq!(fault(forge.check(&[])).damage, Damage::UnauthorisedPruning);

    forge.batch(&[Draft::own(Kind::Pruning, Data::Untyped(json!({ "ranges": [[0, 3]] })))]);
    let verified = forge.check(&[old.into()]).unwrap();
    assert_eq!((verified.pruned, verified.standings), (2, vec![Standing::Holds]));

    forge.edit(0, |lines| prune(&mut lines[2]));
    assert_eq!(fault(forge.check(&[])).damage, Damage::AdministrationMissing);
}

#[test]
fn the_first_key_verifies_everything_after_a_rotation() {
    let (mut forge, before) = Forge::small();
    let cut = fs::read(&forge.file).unwrap();
    let second = rotate(&mut forge);
    forge.batch(&[call("north", "{}")]);
    forge.roll();
    let after = forge.batch(&[call("north", "{}")]);
    let anchors = [before.into(), after.into()];
    let verified = forge.check(&anchors).unwrap();
    assert_eq!(verified.standings, [Standing::Holds; 2]);
    assert_eq!(verified.keys, [forge.key.clone(), second]);

    let mut reader =
        Reader::open(&LedgerStore::local(forge.dir.path()), &verified.keys[..1], Start::Last)
            .unwrap();
    while reader.next_batch().unwrap().is_some() {}
    assert_eq!(reader.checkpoint().unwrap(), verified.checkpoint);

    // A cut that takes the rotation with it is caught by whoever kept the newer key.
    fs::remove_file(&forge.file).unwrap();
    fs::write(&forge.paths()[1], cut).unwrap();
    let cut = verify(
        &LedgerStore::local(forge.dir.path()),
        &verified.keys,
        &anchors,
        &Progress::default(),
    )
    .unwrap();
    assert_eq!(cut.standings, [Standing::Holds, Standing::LedgerBehind]);
}

#[test]
fn a_retired_key_seals_nothing_more() {
    let (mut forge, _) = Forge::small();
    let retired = forge.sealer.key.clone();
    rotate(&mut forge);
    forge.sealer.key = retired;
    forge.batch(&[call("north", "{}")]);
    assert_eq!(fault(forge.check(&[])).damage, Damage::BadSignature);
}
