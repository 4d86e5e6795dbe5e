//! `query`, `show` and `tail` give only what is sealed, and never a quietly short answer.

use std::{
    io::{self, Read},
    process::Stdio,
};

use exeat_ledger::Kind;
use serde_json::json;

use crate::{book::*, world::*};

const BROKEN: &str = "the ledger is not intact, so do not rely on this answer";

#[test]
fn an_entry_without_its_seal_is_not_there() {
    let (world, ..) = standard();
    world.edit_lines(MARCH_2, |lines| drop(lines.pop()));
    assert_eq!(world.find("--kind call"), [3, 4, 6]);
    assert_eq!(world.run("tail -n 1 --format json").seqs(), [6]);
    world.run("show 7").fails(2, "there is no entry 7 in ledger: its last sealed entry is 6");
}

#[test]
fn a_fault_ends_the_answer_with_exit_1() {
    let (world, ..) = standard();
    world.replace(MARCH_2, "timeout", "refused");
    let error = format!(
        "{BROKEN}: {MARCH_2}, line 4, entry 7: this entry was changed after it was written"
    );
    for command in
        ["query", "query --user nobody", "show 7", "tail -n 1", "tail --follow", "checkpoint"]
    {
        world.run(command).fails(1, &error);
    }
    assert_eq!(world.run("query --format json").seqs(), [0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn an_unauthorised_erasure_is_caught_even_by_an_answer_that_could_stop_early() {
    let (world, book, _) = standard();
    world.erase(MARCH_1, 4);
    let error = format!(
        "{BROKEN}: {MARCH_1}, entry 3: this entry's details were removed, and no signed erasure allows it"
    );
    for command in ["query", "query --user ada --limit 1", "query --limit 4", "show 3", "tail"] {
        world.run(command).fails(1, &error);
    }

    book.add(administration(Kind::Erasure, json!({ "ranges": [[3, 3]] })));
    let row = &world.run("show 3 --format json").json()[0];
    assert_eq!(
        (&row["erased"], &row["agent"], row.get("user")),
        (&json!(true), &json!("helper"), None)
    );
    assert!(world.run("query --limit 4").stdout.contains("helper  (erased)  list_bookings"));
}

#[test]
fn a_pruned_entry_keeps_its_place() {
    let (world, book, _) = standard();
    book.add(administration(Kind::Pruning, json!({ "ranges": [[4, 4]] })));
    world.prune(MARCH_1, 6);
    assert_eq!(world.run("query --format json").json()[4], json!({ "seq": 4, "pruned": true }));
    assert_eq!(world.run("show 4").lines("pruned"), ["true"]);
}

#[test]
fn a_limit_says_when_it_cut_the_answer() {
    let (world, ..) = standard();
    let ran = world.run("query --user ada --limit 2 --format json");
    let note = "note: more entries match than the 2 that --limit allows\n";
    assert_eq!((ran.code, ran.seqs(), ran.stderr.as_str()), (0, vec![3, 6], note));
    assert_eq!(world.run("query --user ada --limit 3 --format json").succeeds().lines().count(), 3);
}

#[test]
fn an_empty_answer_says_so_on_stderr() {
    let (world, ..) = standard();
    for command in ["query", "tail", "query --format json"] {
        let ran = world.run(&format!("{command} --user nobody"));
        assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, "", "note: no entry matches\n"));
    }
}

#[test]
fn tail_goes_back_through_as_many_files_as_it_needs() {
    let (world, book, _) = standard();
    book.append(march::<3, 9>, [call("cy", "{}"), call("cy", "{}")]);
    for (flags, found) in [
        ("", &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10][..]),
        ("-n 0", &[]),
        ("-n 2", &[9, 10]),
        ("-n 3 --user ada", &[3, 6, 7]),
        ("-n 99 --kind segment", &[0, 1, 5, 8]),
    ] {
        let ran = world.run(&format!("tail --format json {flags}"));
        assert_eq!((ran.code, ran.seqs(), &*ran.stderr), (0, found.to_vec(), ""), "{flags}");
    }
}

#[test]
fn a_closed_pipe_ends_a_search_quietly() {
    let (world, book, _) = standard();
    book.fill(3000);
    for format in ["table", "json", "csv"] {
        let mut command = world.command(&format!("query --format {format}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    }
}

#[test]
fn a_closed_pipe_does_not_turn_a_verdict_into_success() {
    let (world, ..) = standard();
    world.replace(MARCH_1, r#""ada""#, r#""eve""#);
    for command in ["verify", "query"] {
        let (_, nobody_reads) = io::pipe().unwrap();
        assert_eq!(Ran::from(world.command(command).stdout(nobody_reads)).code, 1);
    }
}
