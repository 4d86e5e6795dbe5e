//! Checkpoints and receipts given by flag.

use exeat_ledger::{Hash, SigningKey};
use serde_json::{Value, json};

use crate::book::*;

const CUT: &str = "the ledger's end was cut off, or this is an older copy";

fn one_a_line(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

#[test]
fn checkpoint_prints_the_last_signed_note_alone() {
    let (world, _, receipts) = standard();
    assert_eq!(world.run("checkpoint").succeeds(), receipts[4]["checkpoint"]);
}

#[test]
fn it_says_how_far_a_checkpoint_anchors() {
    let (world, book, _) = standard();
    world.keep_checkpoint("kept");
    book.fill(2);
    let ran = world.run("verify --checkpoint kept");
    ran.judges(0, "INTACT: ledger", &[]);
    assert_eq!(
        ran.lines("Anchored:"),
        ["to entry 7, by the checkpoint kept; only the ledger itself vouches for entries 8 to 9"]
    );
    assert_eq!(ran.lines("Matched:"), ["1 checkpoint that you gave"]);
}

#[test]
fn a_cut_tail_is_named_by_its_entries_and_the_file_before_them() {
    let (world, _, receipts) = standard();
    world.keep_checkpoint("kept");
    world.write("receipts", one_a_line(&receipts));

    world.cut(MARCH_2);
    let one = format!(
        "entry 7 is missing after {MARCH_2}, since the checkpoint kept shows that there were 8: {CUT}"
    );
    let ran = world.run("verify --checkpoint kept");
    assert_eq!(ran.judges(1, "NOT INTACT: ledger", &[&one]).lines("Anchored:"), ["not at all"]);

    std::fs::remove_file(world.path(MARCH_2)).unwrap();
    let many = format!(
        "entries 5 to 7 are missing after {MARCH_1}, since the receipt for entry 7 in receipts \
         shows that there were 8: {CUT} (the same goes for 1 more that you gave)"
    );
    world.run("verify --receipt receipts").judges(1, "NOT INTACT: ledger", &[&many]);
}

#[test]
fn a_rewritten_history_is_caught_although_it_is_signed() {
    let (world, book, _) = standard();
    world.keep_checkpoint("kept");
    world.cut(MARCH_2);
    book.add(call("nobody", "{}"));
    let fork = format!(
        "{MARCH_2}, entry 7: the ledger up to here is not what the checkpoint kept shows that it \
         was: someone with the signing key wrote it anew, or went on from an older copy"
    );
    world.run("verify --checkpoint kept").judges(1, "NOT INTACT: ledger", &[&fork]);
}

#[test]
fn a_receipt_for_another_entry_is_not_intact() {
    let (world, _, mut receipts) = standard();
    receipts[1]["hash"] = json!(Hash::of("other"));
    world.write("receipt", receipts[1].to_string());
    let problem = format!(
        "{MARCH_1}, entry 3: this is not the entry that the receipt for entry 3 in receipt \
         describes, although the receipt's checkpoint fits the ledger: the receipt's number or \
         hash may have been altered"
    );
    world.run("verify --receipt receipt").judges(1, "NOT INTACT: ledger", &[&problem]);
}

#[test]
fn a_bad_signature_proves_nothing_and_a_broken_chain_outranks_it() {
    let (world, _, receipts) = standard();
    world.keep_checkpoint("forged");
    world.replace("forged", "\n8\n", "\n80\n");
    let forged =
        "the checkpoint forged does not bear this ledger's signature, so it proves nothing";
    world.run("verify --checkpoint forged").judges(2, "COULD NOT CHECK: ledger", &[forged]);

    // The right size and root, under the signature of another seal.
    let notes = [3, 4].map(|index| receipts[index]["checkpoint"].as_str().unwrap());
    let [(_, signature), (text, _)] = notes.map(|note| note.split_once("\n\n").unwrap());
    world.write("forged", format!("{text}\n\n{signature}"));
    world.run("verify --checkpoint forged").judges(2, "COULD NOT CHECK: ledger", &[forged]);

    world.replace(MARCH_1, r#""ada""#, r#""eve""#);
    let fault = format!(
        "{MARCH_1}, line 4, entry 3: this entry's details (user, arguments and so on) were changed \
         after they were written"
    );
    let gone = "cannot use gone: No such file or directory (os error 2)";
    world.run("verify --checkpoint forged --receipt gone").judges(
        1,
        "NOT INTACT: ledger",
        &[&fault, gone],
    );
}

#[test]
fn an_anchor_of_another_ledger_is_not_intact() {
    let (world, book, _) = standard();
    let other = Book::new(&world, "other", SigningKey::generate());
    world.write("theirs", world.run("checkpoint --ledger other --key other.pub").succeeds());
    let problem = format!(
        "the checkpoint theirs is from the ledger {}, but this one is {}: that ledger was \
         replaced, or is not among those that you gave",
        other.origin(),
        book.origin()
    );
    world.run("verify --checkpoint theirs").judges(1, "NOT INTACT: ledger", &[&problem]);
}

#[test]
fn an_anchored_ledger_that_vanished_is_not_intact() {
    let (world, ..) = standard();
    world.keep_checkpoint("kept");
    world.write("forged", world.read("kept").replace("\n8\n", "\n80\n"));
    world.remove_dir("ledger");
    let vanished = "there is no ledger in ledger, but the checkpoint kept shows that there was one \
                    with 8 entries: it was removed or moved";
    world.run("verify --checkpoint kept").judges(1, "NOT INTACT: ledger", &[vanished]);
    let absent = "there is no ledger in ledger; name its folder with --ledger DIR";
    world.run("verify --checkpoint forged").judges(2, "COULD NOT CHECK: ledger", &[absent]);
}

#[test]
fn receipts_are_found_in_every_wrapping() {
    let (world, _, receipts) = standard();
    let result = json!({ "content": [], "_meta": { "exeat/receipt": receipts[1] } });
    let error = json!({ "code": -32602, "data": { "exeat/receipt": receipts[2] } });
    let items = [
        receipts[0].clone(),
        json!({ "jsonrpc": "2.0", "id": 1, "result": result }),
        json!({ "jsonrpc": "2.0", "id": 1, "error": error }),
        result,
        error,
    ];
    let mut texts: Vec<_> = items.iter().map(|item| (format!("{item:#}"), "1 receipt")).collect();
    texts.extend([
        (one_a_line(&items), "5 receipts"),
        (format!("{:#}", json!(items)), "5 receipts"),
    ]);
    for (text, matched) in texts {
        world.write("kept", text);
        let ran = world.run("verify --receipt kept");
        assert_eq!(
            ran.judges(0, "INTACT: ledger", &[]).lines("Matched:"),
            [format!("{matched} that you gave")]
        );
    }
}

#[test]
fn a_file_that_is_not_what_it_should_be_is_named_with_the_cause() {
    let (world, _, receipts) = standard();
    let (receipt, note) = (receipts[0].to_string(), receipts[0]["checkpoint"].as_str().unwrap());
    for (flag, text, cause) in [
        ("receipt", "", "it is empty"),
        ("receipt", "hello", "it is not JSON: expected value at line 1 column 1"),
        ("receipt", note, "it is a checkpoint, not a receipt; give it with --checkpoint"),
        ("receipt", r#"{"seq":1,"checkpoint":""}"#, "it is not a receipt: missing field `hash`"),
        (
            "receipt",
            &format!("{receipt}\n{{}}\n{{}}"),
            "item 2: it is neither a receipt nor a reply with `exeat/receipt`",
        ),
        ("checkpoint", &receipt, "it is JSON, not a checkpoint; give receipts with --receipt"),
        ("checkpoint", "", "it is not a checkpoint: its first line is not a ledger's name"),
    ] {
        world.write("kept", text);
        let problem = format!("cannot use kept: {cause}");
        world.run(&format!("verify --{flag} kept")).judges(
            2,
            "COULD NOT CHECK: ledger",
            &[&problem],
        );
    }
}

#[test]
fn a_half_written_last_receipt_does_not_hide_what_the_others_show() {
    let (world, _, receipts) = standard();
    world.write("kept", one_a_line(&receipts) + r#"{"seq""#);
    world.cut(MARCH_2);
    let cut = format!(
        "entry 7 is missing after {MARCH_2}, since the receipt for entry 7 in kept shows that there were 8: {CUT}"
    );
    let torn = "cannot use kept: it is not JSON: EOF while parsing an object at line 6 column 6";
    world.run("verify --receipt kept").judges(1, "NOT INTACT: ledger", &[&cut, torn]);
}

#[test]
fn files_from_windows_work_or_name_their_encoding() {
    let (world, _, receipts) = standard();
    world.keep_checkpoint("kept");
    world.write("receipts", one_a_line(&receipts));
    for name in ["kept", "receipts", "ledger.pub"] {
        world.write(name, format!("\u{feff}{}", world.read(name).replace('\n', "\r\n")));
    }
    let ran = world.run("verify --checkpoint kept --receipt receipts");
    assert_eq!(
        ran.judges(0, "INTACT: ledger", &[]).lines("Matched:"),
        ["1 checkpoint and 5 receipts that you gave"]
    );

    let problem =
        "cannot use wide: it was saved as UTF-16, as Windows PowerShell does; save it as UTF-8";
    for encode in [u16::to_le_bytes, u16::to_be_bytes] {
        for skipped_mark in [0, 1] {
            let wide: Vec<_> =
                world.read("kept").encode_utf16().skip(skipped_mark).flat_map(encode).collect();
            world.write("wide", wide);
            world.run("verify --checkpoint wide").judges(2, "COULD NOT CHECK: ledger", &[problem]);
        }
    }
}

#[test]
fn a_hundred_thousand_receipts_make_a_short_report() {
    let (world, book, _) = standard();
    world.copy_dir("ledger", "older");
    world.write("kept", one_a_line(&book.fill(1000)).repeat(100));

    let ran = world.run("verify --receipt kept");
    assert_eq!((ran.code, ran.stdout.lines().count()), (0, 6));
    assert_eq!(ran.lines("Matched:"), ["100000 receipts that you gave"]);

    let ran = world.run("verify --receipt kept --ledger older");
    assert_eq!((ran.code, ran.stdout.lines().count()), (1, 6));
    assert!(ran.lines("Problem:")[0].ends_with("(the same goes for 99999 more that you gave)"));
}
