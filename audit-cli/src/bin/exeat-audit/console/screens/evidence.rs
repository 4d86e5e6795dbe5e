//! Evidence, and every file to download. Each is made by the command's own code, and comes with
//! what that command says of it.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use clap::Args;
use exeat_audit::{Exit, Failure, Result, Selection, questions::figure::Figure};
use exeat_ledger::random_hex;
use tempfile::TempDir;

use super::{Visit, entry::Place, people::About};
use crate::{
    console::{
        address::{Address, to},
        page::{Download, Form, Link, Page, Part},
    },
    export,
    output::{Format, divert},
    people, prove, report,
};

/// These are all that an address may give a command, since its other options name files.
const ALLOWED: [&str; 20] = [
    "tenant",
    "agent",
    "user",
    "key-id",
    "tool",
    "conversation",
    "since",
    "until",
    "on",
    "during",
    "subject",
    "field",
    "outcome",
    "reason",
    "kind",
    "approver",
    "details",
    "no-details",
    "seq",
    "source",
];

#[derive(Args)]
struct Covered {
    #[command(flatten)]
    cover: report::Coverage,
}

pub fn evidence(_: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin(
        "Evidence",
        "Documents to file or hand over, and a check of what someone has handed you.",
    );
    let mut offer = |heading, text, action, button, boxes| {
        page.heading(heading);
        page.text(text);
        page.add(Part::Form(Form::new(action, button, &to(""), [boxes, &[]])));
    };
    offer(
        "A report to file",
        "One page for a period, with the verdict, the figures, what stands out and a sign-off.",
        "/report",
        "Make the report",
        &["tenant", "since", "until", "on", "details"],
    );
    offer(
        "Entries for a spreadsheet",
        "One row for each entry, as CSV. Search has more filters, and gives the same file.",
        "/csv",
        "Make the CSV",
        &["tenant", "since", "until", "on", "no-details"],
    );
    offer(
        "A tenant's pack",
        "All of one tenant's entries and nobody else's. They can verify it with the public key alone.",
        "/pack",
        "Make the pack",
        &["tenant", "no-details"],
    );
    page.heading("Check a reply, a receipt or a proof");
    page.text("Find out whether what an agent kept is really what the gateway released.");
    page.add(Part::Checker);
    Ok(())
}

pub fn report(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    offer(visit, page, "The report", "report.html", |out| {
        let Covered { cover } = visit.address.parse()?;
        report::write(&visit.scope()?, &cover, &visit.follower.anchors, out)
    })
}

pub fn csv(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    offer(visit, page, "Entries as CSV", "entries.csv", |out| {
        let (scope, rest) = (visit.scope()?, visit.address.without(&["figure"]));
        let mut arguments: export::Arguments = options(&rest, out, "--as=csv")?;
        if let Some(figure) = visit.address.get("figure") {
            let figure =
                figure.parse::<Figure>().map_err(|why| Failure::Unanswerable(why.into()))?;
            figure.narrow(&scope, &mut arguments.filter)?;
        }
        export::run(&scope, Format::Table, arguments)
    })
}

pub fn pack(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    offer(visit, page, "A tenant's pack", "tenant.pack", |out| {
        if visit.address.get("tenant").is_none() {
            return Err(Failure::Unanswerable("name the tenant whose pack it is".into()));
        }
        export::run(&visit.scope()?, Format::Table, options(visit.address, out, "--as=pack")?)
    })
}

pub fn proof(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    let place = visit.address.without(&["no-details"]).parse::<Place>();
    let name = format!("entry-{}.proof", place.as_ref().map_or(0, |it| it.seq));
    offer(visit, page, "Proof of an entry", &name, |out| {
        let rest = visit.address.without(&["seq", "source"]);
        prove::run(&visit.own_scope()?, options(&rest, out, &place?.seq.to_string())?)
    })
}

pub fn statement(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    offer(visit, page, "The page to hand over", "your-data.html", |out| {
        let About { subject, staff, selection } = visit.address.parse()?;
        report::statement::write(&visit.scope()?, Format::Table, &selection, &subject, staff, out)
            .map(|()| Exit::Success)
    })
}

pub fn list(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    offer(visit, page, "The list to notify", "people-to-notify.csv", |out| {
        let selection: Selection = visit.address.parse()?;
        printed_to(out, || people::breach(&visit.scope()?, Format::Csv, &selection))
    })
}

pub fn keys(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    offer(visit, page, "The access review", "keys.csv", |out| {
        printed_to(out, || people::keys(&visit.scope()?, Format::Csv, &visit.address.parse()?))
    })
}

/// Keeps the rows that a command prints as the file.
fn printed_to(out: &Path, command: impl FnOnce() -> Result<()>) -> Result<Exit> {
    command()?;
    fs::rename(out.with_file_name(PRINTED), out).map_err(Failure::Output).map(|()| Exit::Success)
}

const PRINTED: &str = "printed";

fn options<T: Args>(address: &Address, out: &Path, word: &str) -> Result<T> {
    match address.pairs().find(|(name, _)| !ALLOWED.contains(name)) {
        Some((name, _)) => {
            Err(Failure::Unanswerable(format!("this page has no filter named “{name}”")))
        }
        None => address.parse_after(&[word.into(), format!("--out={}", out.display())]),
    }
}

/// Makes a folder for personal data, which is closed to others and goes when it is dropped.
pub fn private_folder() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("exeat-").permissions(fs::Permissions::from_mode(0o700));
    builder.tempdir().map_err(Failure::Output)
}

/// Runs a command that writes a file, or a folder of them, and offers what it wrote.
fn offer(
    visit: &Visit<'_>,
    page: &mut Page,
    title: &str,
    name: &str,
    command: impl FnOnce(&Path) -> Result<Exit>,
) -> Result<()> {
    page.begin(title, "");
    let folder = private_folder()?;
    let (out, printed) = (folder.path().join(name), folder.path().join(PRINTED));
    let removals = super::removals(visit.follower);
    let (exit, told) = divert(File::create(&printed).map_err(Failure::Output)?, || command(&out));
    let is_whole = matches!(exit?, Exit::Success);
    page.files = downloads(&out, visit.address, removals).map_err(Failure::Output)?;
    match (page.files.is_empty(), is_whole) {
        (true, _) => page.answer("bad", "No file was made"),
        (_, false) => page.answer("bad", "It is ready, but the ledger did not pass its check"),
        _ => page.answer("good", "It is ready"),
    }
    let link = |it: &Download| {
        Link::button(&format!("Download {}", it.name), &to("/file").with("id", &it.id))
    };
    page.actions(page.files.iter().map(link).collect::<Vec<_>>());

    // A command prints a sentence as a label, a colon and its text.
    let printed = fs::read_to_string(printed).unwrap_or_default();
    let sentences = printed.lines().filter_map(|line| line.split_once(':'));
    let sentences = sentences.map(|(label, text)| (label.trim().into(), text.trim().into()));
    let here = format!("{}/", folder.path().display());
    let notes = sentences.chain(told).map(|(label, text): (String, String)| {
        (if label == "Answer" { "In short".into() } else { label }, text.replace(&here, ""))
    });
    page.notes(notes.filter(|(_, text)| !text.starts_with("wrote ")));
    Ok(())
}

fn downloads(out: &Path, origin: &Address, removals: Option<u64>) -> io::Result<Vec<Download>> {
    let mut paths = match fs::read_dir(out) {
        Ok(files) => files.map(|file| Ok(file?.path())).collect::<io::Result<_>>()?,
        Err(_) => Vec::from_iter(out.exists().then(|| out.to_path_buf())),
    };
    paths.sort();
    let open = |path: &std::path::PathBuf| {
        let (file, name) = (File::open(path)?, path.file_name().unwrap_or_default());
        Ok(Download {
            id: random_hex::<16>(),
            name: name.to_string_lossy().into(),
            origin: origin.to_string(),
            bytes: file.metadata()?.len(),
            file: file.into(),
            removals,
        })
    };
    paths.iter().map(open).collect()
}
