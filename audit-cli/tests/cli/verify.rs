//! `verify` on one ledger, with no anchors.

use std::{fs, os::unix::fs::PermissionsExt};

use exeat_ledger::{Kind, SigningKey};
use serde_json::json;

use crate::{book::*, world::*};

fn creation_time(world: &World) -> jiff::Timestamp {
    world.run("show 0 --format json").json()[0]["time"].as_str().unwrap().parse().unwrap()
}

#[test]
fn the_first_sight_is_unconfirmed_and_the_second_is_anchored_by_it() {
    let (world, book, _) = standard();
    let created = creation_time(&world).strftime("%F %T");
    let facts = format!(
        "  Name:     {}\n  Signed:   8 entries in an unbroken chain, from {created} UTC to \
         2020-03-02 14:00:00 UTC\n",
        book.origin()
    );
    let witness = "  Witness:  none vouches for it\n";
    assert_eq!(
        world.run("verify").succeeds(),
        format!(
            "INTACT, but unconfirmed: ledger\n{facts}  Anchored: not at all: nothing from outside \
             the ledger confirms it, so entries could be missing from its end\n{witness}  Next:     \
             this first sight is now remembered, and the next verify here will demand that the ledger \
             extends it\n"
        )
    );
    assert_eq!(
        world.run("verify").succeeds(),
        format!("INTACT: ledger\n{facts}  Anchored: to its last entry, by {MEMORY}\n{witness}")
    );
}

#[test]
fn json_and_csv_give_the_same_facts() {
    let (world, book, _) = standard();
    let created = creation_time(&world);
    assert_eq!(
        world.run("verify --format json").json(),
        [json!({
            "verdict": "unconfirmed", "ledger": "ledger", "origin": book.origin(), "entries": 8,
            "first_time": created, "last_time": "2020-03-02T14:00:00.5Z",
            "anchored_entries": 0, "anchored_by": null, "checkpoints": 0, "receipts": 0,
            "erased": 0, "pruned": 0, "unsealed_bytes": 0, "remembered": true, "problems": [],
            "witnessed_entries": 0, "witnesses": [], "unchecked_witnesses": [],
            "details_checked": true, "gateway": null, "missing_entries": 0, "peers": [],
        })]
    );
    assert_eq!(
        world.run("--format csv verify").succeeds(),
        format!(
            "verdict,ledger,origin,entries,first_time,last_time,anchored_entries,anchored_by,\
             checkpoints,receipts,erased,pruned,unsealed_bytes,remembered,problems,\
             witnessed_entries,witnesses,unchecked_witnesses,details_checked,gateway,missing_entries,\
             peers\n\
             intact,ledger,{},8,{created},2020-03-02T14:00:00.5Z,8,{MEMORY},0,0,0,0,0,true,,0,,,true,,0,\n",
            book.origin()
        )
    );
}

#[test]
fn a_change_is_named_by_file_line_and_entry() {
    let (world, ..) = standard();
    world.replace(MARCH_1, r#""agent":"intern""#, r#""agent":"helper""#);
    let fault = format!("{MARCH_1}, line 6, entry 4: this entry was changed after it was written");
    let ran = world.run("verify");
    ran.judges(1, "NOT INTACT: ledger", &[&fault]);
    assert_eq!(ran.lines("Anchored:"), ["not known, because of the above"]);
    assert_eq!(
        world.run("verify --format json").json()[0]["problems"],
        json!([{
            "verdict": "not_intact", "message": fault, "advice": null,
            "file": MARCH_1, "line": 6, "entry": 4,
        }])
    );
}

#[test]
fn a_removed_file_is_named_by_its_entries() {
    let (world, ..) = standard();
    fs::remove_file(world.path(MARCH_1)).unwrap();
    let fault = format!(
        "{MARCH_2}, entry 1: the entries from this one to entry 4 are missing: a file before this \
         one was removed or cut short"
    );
    world.run("verify").judges(1, "NOT INTACT: ledger", &[&fault]);
}

#[test]
fn an_unsealed_tail_and_lawful_removals_are_reported_and_are_no_fault() {
    let (world, book, _) = standard();
    book.add(administration(Kind::Erasure, json!({ "ranges": [[3, 3], [6, 6]] })));
    book.add(administration(Kind::Pruning, json!({ "ranges": [[4, 4]] })));
    world.erase(MARCH_1, 4);
    world.erase(MARCH_2, 2);
    world.prune(MARCH_1, 6);
    world.edit_lines(MARCH_2, |lines| lines.push(r#"{"entry":{"seq":10"#.into()));

    let ran = world.run("verify");
    ran.judges(0, "INTACT, but unconfirmed: ledger", &[]);
    assert_eq!(ran.lines("Erased:"), ["the details of 2 entries, as a signed erasure allows"]);
    assert_eq!(ran.lines("Pruned:"), ["1 entry, as a signed pruning allows"]);
    let tail = format!(
        "18 bytes at the end of {MARCH_2}, not counted; a write under way or a crash leaves this"
    );
    assert_eq!(ran.lines("Unsealed:"), [tail]);
}

#[test]
fn another_ledgers_key_is_not_intact() {
    let (world, ..) = standard();
    world.write("other.pub", SigningKey::generate().verifier().to_string());
    let fault = format!(
        "{FIRST}, entry 0: this ledger was not signed with the public key that you gave: it is \
         another ledger, or the key is the wrong one"
    );
    world.run("verify --key other.pub").judges(1, "NOT INTACT: ledger", &[&fault]);
}

#[test]
fn a_missing_ledger_or_unusable_key_could_not_be_checked() {
    let (world, book, _) = standard();
    let absent = "there is no ledger in typo; name its folder with --ledger DIR";
    world.run("verify --ledger typo").judges(2, "COULD NOT CHECK: typo", &[absent]);
    world.run("query --ledger typo").fails(2, absent);

    world.write("secret", book.key.expose_secret());
    for (file, problem) in [
        (
            "gone",
            "cannot read the public key gone: No such file or directory (os error 2); name its file with --key FILE",
        ),
        (
            "secret",
            "cannot use secret as the public key: it is the private signing key, which must stay with the gateway; use ledger.pub",
        ),
    ] {
        world.run(&format!("verify --key {file}")).judges(2, "COULD NOT CHECK: ledger", &[problem]);
        world.run(&format!("tail --key {file}")).fails(2, problem);
    }
}

#[test]
fn every_command_works_on_a_read_only_copy_and_leaves_it_alone() {
    let (world, ..) = standard();
    let dir = world.path("ledger");
    let set_mode =
        |path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    files(&dir).into_iter().for_each(|file| set_mode(file, 0o400));
    set_mode(dir.clone(), 0o500);
    let stamps = || -> Vec<_> {
        let paths = files(&dir).into_iter().chain([dir.clone()]);
        paths.map(|path| (path.metadata().unwrap().modified().unwrap(), path)).collect()
    };

    let before = stamps();
    for command in ["verify", "query", "show 3", "tail", "checkpoint"] {
        assert_ne!(world.run(command).succeeds(), "");
    }
    assert_eq!(stamps(), before);
    set_mode(dir, 0o700);
}
