//! More than one ledger, and options on either side of the command.

use exeat_ledger::SigningKey;
use serde_json::Value;

use crate::{book::*, world::*};

const BOTH: &str = "--ledger ledger --ledger other --key ledger.pub --key other.pub";

/// The other ledger's calls are entries 2, 4 and 6, and its clock steps back before the last.
fn two() -> World {
    let (world, ..) = standard();
    let other = Book::new(&world, "other", SigningKey::generate());
    other.append(march::<1, 12>, [call("cy", "{}")]);
    other.append(march::<3, 12>, [call("cy", "{}")]);
    other.append(march::<1, 1>, [call("cy", "{}")]);
    world
}

#[track_caller]
fn verdicts(world: &World, flags: &str, code: i32, expected: [&str; 2]) {
    let ran = world.run(&format!("{BOTH} verify --format json {flags}"));
    let verdicts: Vec<Value> = ran.json().iter().map(|report| report["verdict"].clone()).collect();
    assert_eq!((ran.code, verdicts), (code, expected.map(Value::from).to_vec()));
}

fn places(ran: &Ran) -> Vec<String> {
    let place = |row: &Value| format!("{} {}", row["ledger"].as_str().unwrap(), row["seq"]);
    ran.json().iter().map(place).collect()
}

#[test]
fn options_on_both_sides_of_the_command_add_up_and_repeats_count_once() {
    let ran = two().run(
        "--ledger ledger --key other.pub --format csv verify --ledger other --ledger ./ledger/ \
         --key ledger.pub --format json",
    );
    let ledgers: Vec<_> = ran.json().iter().map(|report| report["ledger"].clone()).collect();
    assert_eq!((ran.code, ledgers), (0, vec!["ledger".into(), "other".into()]));
}

#[test]
fn the_worst_verdict_wins_and_not_intact_is_the_worst() {
    let world = two();
    verdicts(&world, "", 0, ["unconfirmed", "unconfirmed"]);
    world.cut(MARCH_2);
    verdicts(&world, "", 2, ["behind", "intact"]);
    world.replace("other/00000000000000000001.jsonl", r#""cy""#, r#""di""#);
    verdicts(&world, "", 1, ["behind", "not_intact"]);
}

#[test]
fn each_anchor_goes_to_the_ledger_that_it_names() {
    let world = two();
    world.keep_checkpoint("ours");
    world.write("theirs", world.run("checkpoint --ledger other --key other.pub").succeeds());
    verdicts(&world, "--checkpoint theirs", 0, ["unconfirmed", "intact"]);

    Book::new(&world, "third", SigningKey::generate());
    world.write("stray", world.run("checkpoint --ledger third --key third.pub").succeeds());
    verdicts(&world, "--checkpoint ours stray", 1, ["intact", "not_intact"]);
    verdicts(&world, "--checkpoint ours theirs stray", 1, ["not_intact", "not_intact"]);

    world.remove_dir("state");
    world.remove_dir("other");
    verdicts(&world, "--checkpoint ours", 2, ["intact", "could_not_check"]);
    verdicts(&world, "--checkpoint theirs", 1, ["intact", "not_intact"]);
}

#[test]
fn one_file_holds_every_ledgers_checkpoint() {
    let world = two();
    world.write("kept", world.run(&format!("{BOTH} checkpoint")).succeeds());
    verdicts(&world, "--checkpoint kept", 0, ["intact", "intact"]);
}

#[test]
fn searches_merge_by_time_and_keep_each_ledgers_order() {
    let world = two();
    let all = ["ledger 3", "ledger 4", "other 2", "ledger 6", "ledger 7", "other 4", "other 6"];
    assert_eq!(places(&world.run(&format!("{BOTH} query --kind call --format json"))), all);
    assert_eq!(
        places(&world.run(&format!("{BOTH} tail -n 4 --kind call --format json"))),
        all[3..]
    );
    assert!(world.run(&format!("{BOTH} query")).succeeds().starts_with("LEDGER  SEQ  TIME (UTC)"));
    assert!(world.run(&format!("{BOTH} query --format csv")).succeeds().starts_with("ledger,seq,"));
}

#[test]
fn commands_for_one_ledger_say_so() {
    let world = two();
    for (line, command) in [("show 1", "show"), ("prove 1", "prove"), ("policy 1", "policy")] {
        let error =
            format!("`{command}` works on one ledger, but 2 were given; give --ledger once");
        world.run(&format!("{BOTH} {line}")).fails(2, &error);
    }
}
