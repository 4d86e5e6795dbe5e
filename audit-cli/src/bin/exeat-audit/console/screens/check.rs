//! Checks what someone has dropped in: a reply, receipts or a proof.

use std::{fs, path::Path, sync::Arc};

use exeat_audit::{
    Exit, Failure, Inputs, Result, Row, Scope, Topic,
    packs::{self, Files},
    questions::{
        Answer,
        reply::{self, Authenticity, KeptReply, ReplyCheck},
    },
    verify::{self, AnchorFiles, Explanation},
};
use exeat_ledger::pack::PROOF_START;
use serde_json::Value;

use super::{
    Visit,
    entry::facts,
    evidence::private_folder,
    listing::{entry_cell, of_entry},
};
use crate::{
    console::{
        address::to,
        page::{Cell, Link, Page, Part, Table},
    },
    report::text::count,
};

pub fn checked(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin("Check a reply, a receipt or a proof", "");
    let Some(text) = visit.address.get("text") else {
        page.text(
            "Nothing is here to check. An answer is shown once, and what you sent is not kept.",
        );
        page.add(Part::Checker);
        return Ok(());
    };
    // A browser sends each line break of a text box as two characters.
    let text = text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n") + "\n";
    let folder = private_folder()?;
    let file = folder.path().join("what you sent");
    fs::write(&file, &text).map_err(Failure::Output)?;
    let here = format!("{}/", folder.path().display());

    let checked = if text.starts_with(PROOF_START) {
        proof(visit, &file, &here, page)
    } else {
        json(visit, &text, &file, &here, page)
    };
    page.actions([Link::new("Check another", &to("/checked"))]);
    checked.map_err(|failure| match failure {
        Failure::Unanswerable(why) => Failure::Unanswerable(why.replace(&here, "")),
        other => other,
    })
}

/// Whatever has contents is checked as a reply, since a forgery can carry a true receipt.
fn json(visit: &Visit<'_>, text: &str, file: &Path, here: &str, page: &mut Page) -> Result<()> {
    const CONTENTS: [&str; 5] = ["result", "error", "content", "structuredContent", "message"];
    let (items, syntax) = verify::json_items(text);
    syntax.map_err(|cause| Failure::unusable(file, cause))?;
    let (mut numbers, mut kept) = (Vec::new(), Vec::new());
    for (number, item) in (1_u64..).zip(&items) {
        let is_reply = |json: Value| CONTENTS.iter().any(|it| json.get(it).is_some());
        if serde_json::from_str(item.get()).is_ok_and(is_reply) {
            let unusable = |cause| Failure::unusable(file, format!("item {number}: {cause}"));
            kept.push(item.get().parse::<KeptReply>().map_err(unusable)?);
            numbers.push(number);
        }
    }
    if kept.is_empty() {
        return receipts(visit, file, here, page);
    }
    let mut answers = reply::ask_all(&visit.scope()?, file, &kept)?;
    if items.len() == 1
        && let Some(only) = answers.pop()
    {
        reply(only, page);
        return Ok(());
    }
    let with = |verdict| answers.iter().filter(|it| it.found.verdict == verdict).count() as u64;
    let all = count(kept.len() as u64, "reply", "replies");
    match (with(Authenticity::DoesNotMatch), with(Authenticity::CouldNotCheck)) {
        (0, 0) if kept.len() < items.len() => receipts(visit, file, here, page)?,
        (0, 0) => page.answer("good", &format!("GENUINE: all {all}")),
        (0, open) => page.answer("unsure", &format!("COULD NOT CHECK: {open} of {all}")),
        (forged, _) => page.answer("bad", &format!("DOES NOT MATCH: {forged} of {all}")),
    }
    // A table may be cut short, so the worst come first.
    let mut rows: Vec<_> = numbers.into_iter().zip(answers).collect();
    rows.sort_by_key(|(_, it)| {
        (it.found.verdict == Authenticity::Genuine, it.found.verdict != Authenticity::DoesNotMatch)
    });
    let table = Table::of("Replies", &["Item", "Entry", "Finding"], rows, |(number, it)| {
        [
            Cell::name(Some(number.to_string())),
            entry_cell(it.found.source.as_deref(), it.found.seq),
            Cell::prose(it.sentences.first().map(|(_, text)| text)),
        ]
    });
    page.section("Each reply", table);
    Ok(())
}

fn reply(Answer { found, sentences }: Answer<ReplyCheck>, page: &mut Page) {
    let tone = match found.verdict {
        Authenticity::Genuine => "good",
        Authenticity::DoesNotMatch => "bad",
        Authenticity::CouldNotCheck => "unsure",
    };
    let (answers, rest): (Vec<_>, _) = sentences.into_iter().partition(|it| it.0 == Topic::Answer);
    answers.iter().for_each(|(_, text)| page.answer(tone, text));
    page.say(rest);
    if let Some(row) = &found.entry {
        let source = found.source.as_deref();
        show("The call that its receipt names", row, source, page);
        page.actions([Link::new(
            &format!("Entry {} in full", row.seq),
            &of_entry("/entry", source, row.seq),
        )]);
    }
}

fn proof(visit: &Visit<'_>, file: &Path, here: &str, page: &mut Page) -> Result<()> {
    let keys = Inputs { key: visit.follower.inputs.key.clone(), ..Inputs::default() };
    let scope = Scope::open(keys, Arc::new(visit.progress.clone()))?;
    let files = Files { pack: None, proof: Some(file.into()) };
    let found = packs::check(&scope, &files, &AnchorFiles::default())?;
    explain(found.exit(), found.explain(), here, page);
    found.entry.iter().for_each(|row| show("The entry that it proves", row, None, page));
    Ok(())
}

fn receipts(visit: &Visit<'_>, file: &Path, here: &str, page: &mut Page) -> Result<()> {
    let anchors = AnchorFiles {
        receipt: vec![file.into()],
        memory_only_accuses: true,
        ..AnchorFiles::default()
    };
    if let Some(problem) = anchors.read().problems.first() {
        return Err(Failure::Unanswerable(problem.message.clone()));
    }
    let found = verify::ledgers(&visit.scope()?, &anchors);
    if found.ledgers.iter().any(|check| check.objection.is_some()) {
        visit.follower.contest();
    }
    let exit = found.verdict().exit();
    let (tone, answer) = match exit {
        Exit::Success => ("good", "The ledger holds every receipt that you sent"),
        _ => ("bad", "The ledger did not pass the check against what you sent"),
    };
    page.answer(tone, answer);
    let fleet = found.fleet.iter().map(|it| it.explain());
    for (headline, lines) in found.ledgers.iter().map(verify::explain).chain(fleet) {
        page.heading(&headline);
        notes(lines, here, page);
    }
    page.text("A receipt shows that a call is on record. To check what was released, send the whole reply.");
    Ok(())
}

fn explain(exit: Exit, (headline, lines): Explanation, here: &str, page: &mut Page) {
    page.answer(
        if matches!(exit, Exit::Success) { "good" } else { "bad" },
        &headline.replace(here, ""),
    );
    notes(lines, here, page);
}

fn notes(lines: Vec<(&str, String)>, here: &str, page: &mut Page) {
    let line = |(label, text): (&str, String)| {
        (label.trim_end_matches(':').into(), text.replace(here, ""))
    };
    page.notes(lines.into_iter().map(line));
}

fn show(heading: &str, row: &Row, source: Option<&str>, page: &mut Page) {
    page.heading(heading);
    page.add(Part::Facts(facts(row, source)));
}
