//! The index may cost time, but the answer is always the one that reading everything gives.

use std::{cell::Cell, fs, path::PathBuf, process::Command, sync::Arc};

use exeat_ledger::{Approver, Detail, Draft, Entry, Kind, Options, Outcome, Reason, SigningKey};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    book::{Book, administration, march, runtime},
    world::{Ran, World, files},
};

const QUERY: &str = "query --format json --subject customer:7";
#[rustfmt::skip]
const FILTERS: [&str; 11] = [
    "--tenant north", "--tenant south --tenant West", "--agent intern", "--key-id k2",
    "--user person-3", "--user nobody", "--tool refund", "--tool drop_all", "--on 2020-03-02",
    "--since 2020-03-02T03:10:00Z", "--until 2020-03-01T20:00:00Z",
];
#[rustfmt::skip]
const MORE_FILTERS: [&str; 11] = [
    "--subject customer:7", "--subject customer:8 --subject car:1", "--field passport",
    "--field extra", "--field $text", "--field *", "--outcome failed", "--reason rate_limited",
    "--kind intent", "--kind approval,turned_away", "--approver grace",
];

struct Dice(u64);

impl Dice {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % end
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.below(from.len())]
    }
}

/// A quarter of an hour passes with each batch, and now and then the clock steps back.
fn ticking<const DAY: u8>() -> Timestamp {
    thread_local!(static TICKS: Cell<i64> = const { Cell::new(0) });
    let ticks = TICKS.replace(TICKS.get() + 1);
    march::<DAY, 0>() + SignedDuration::from_mins(15 * ticks - 300 * i64::from(ticks % 37 == 36))
}

fn any_entry(dice: &mut Dice, intent: Option<u64>) -> Draft {
    let paths: [&[&str]; 6] =
        [&["rows[].id"], &["rows[].extra.*"], &["a.extra.b"], &["$text"], &["$all"], &[]];
    let subjects = [format!("customer:{}", dice.below(40)), format!("car:{}", dice.below(9))];
    let (user, fields) = (format!("person-{}", dice.below(30)), dice.pick(&paths));
    let reason =
        dice.pick(&[None, None, None, Some(Reason::RateLimited), Some(Reason::OutcomeUnknown)]);
    let returned = ["rows[].extra.passport".to_owned()];
    let unknown_tool = dice.below(25) == 0;
    let data = [
        json!({ "subjects_unknown": true }),
        json!({ "unfiltered": "fraud" }),
        json!({ "fields_unknown": true }),
        json!({ "tables": ["fines"] }),
        json!({ "tables": ["papers"], "columns": ["people.passport"] }),
    ];
    let entry = Entry {
        tenant: Some(dice.pick(&["north", "south"])),
        agent: Some(dice.pick(&["helper", "helper", "intern"])),
        key_id: Some(dice.pick(&["k1", "k2", "k3"])),
        tool: (!unknown_tool).then(|| dice.pick(&["list", "total", "refund"])),
        data: data.get(dice.below(12)).cloned().map(exeat_ledger::Data::Untyped),
        items: Some(1),
        ..Entry::default()
    };
    let detail = Detail {
        user: Some(&user),
        unknown_tool: unknown_tool.then_some("drop_all"),
        subjects: subjects.get(..dice.below(4)),
        returned: if fields == paths[1] { &returned } else { &[] },
        ..Detail::default()
    };
    let approver = Approver { name: "grace".into(), ..Approver::default() };
    let counts = json!({ "counts": [{ "reason": "rate_limited", "key_id": "k2", "count": 3 }] });
    match dice.below(60) {
        0..=3 => Draft::new(Kind::Intent, &entry, &detail),
        4 => Draft::new(Kind::Approval, &entry, &Detail { approver: Some(&approver), ..detail }),
        5 => return administration(Kind::TurnedAway, counts),
        6 => return administration(Kind::Start, json!({})),
        _ => {
            let outcome = Some(reason.map_or(Outcome::Released, Reason::outcome));
            let fields = reason.is_none().then_some(fields);
            Draft::new(Kind::Call, &Entry { outcome, reason, fields, intent, ..entry }, &detail)
        }
    }
    .unwrap()
}

fn grow(book: &Book, clock: fn() -> Timestamp, rounds: usize, dice: &mut Dice) {
    let ledger = Arc::new(book.open(&Options { clock, ..Options::default() }));
    runtime().block_on(async {
        for _ in 0..rounds {
            let (size, mut tasks) = (ledger.checkpoint().size(), tokio::task::JoinSet::new());
            for _ in 0..=dice.below(12) {
                let intent =
                    (dice.below(2) == 0).then(|| size.saturating_sub(dice.below(20) as u64));
                let (ledger, draft) = (ledger.clone(), any_entry(dice, intent));
                tasks.spawn(async move { ledger.append(draft).await.unwrap() });
            }
            tasks.join_all().await;
        }
    });
}

fn indexed() -> (World, Book, Dice) {
    let (world, mut dice) = (World::new(), Dice(5));
    let book = Book::new(&world, "ledger", SigningKey::generate());
    grow(&book, ticking::<1>, 150, &mut dice);
    assert!(!same(&world, QUERY).seqs().is_empty());
    assert!(catalogue(&world).exists());
    (world, book, dice)
}

fn catalogue(world: &World) -> PathBuf {
    let name = files(&world.path("home/.cache/exeat-audit")).remove(0);
    world.path("state/exeat-audit").join(name.with_extension("index").file_name().unwrap())
}

fn secrets(world: &World) -> Vec<String> {
    let stored: serde_json::Value =
        serde_json::from_slice(&fs::read(catalogue(world)).unwrap()[32..]).unwrap();
    stored["parts"].as_array().unwrap().iter().map(|part| part["secret"].to_string()).collect()
}

fn index_files(world: &World) -> Vec<PathBuf> {
    files(&files(&world.path("home/.cache/exeat-audit")).remove(0))
}

fn segments(world: &World) -> Vec<String> {
    let segments = exeat_ledger::LedgerStore::local(world.path("ledger")).segments().unwrap();
    segments.into_iter().map(|(_, path)| path.to_str().unwrap().into()).collect()
}

#[track_caller]
fn same(world: &World, line: &str) -> Ran {
    let (with, without) = (world.run(line), world.run(&format!("{line} --no-index")));
    let said = |ran: &Ran| {
        let notes = ran.stderr.lines().filter(|note| !note.contains("without the index"));
        let notes = notes.filter(|note| !note.starts_with("progress:"));
        (ran.code, ran.stdout.clone(), notes.map(String::from).collect::<Vec<_>>())
    };
    assert_eq!(said(&with), said(&without), "{line}");
    with
}

fn ask_at_random(world: &World, dice: &mut Dice, times: usize) {
    for _ in 0..times {
        let command = dice.pick(&[
            "query",
            "query",
            "stats",
            "stats",
            "refusals",
            "unfiltered",
            "field passport",
            "subject customer:7",
        ]);
        let mut filters = vec![dice.pick(&FILTERS), dice.pick(&FILTERS[..8])];
        filters.truncate(dice.below(3));
        if ["query", "stats"].contains(&command) {
            filters.extend((0..dice.below(3)).map(|_| dice.pick(&MORE_FILTERS)));
        }
        let ran = same(world, &format!("{command} --format json {}", filters.join(" ")));
        assert!(ran.code == 0 && !ran.stderr.contains("without the index"), "{ran:?}");
    }
}

/// Of every `nth` call or intent in the file. Gives their numbers, as ranges.
fn remove(world: &World, file: &str, nth: usize, how: fn(&World, &str, usize)) -> Vec<[u64; 2]> {
    let text = world.read(file);
    let entries = text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let calls = (1..).zip(entries).filter(|(_, it)| it["entry"]["tool"].is_string());
    let calls = calls.filter(|(_, it)| it["entry"]["kind"] != "approval").step_by(nth);
    calls
        .inspect(|&(line, _)| how(world, file, line))
        .map(|(_, it)| [it["entry"]["seq"].as_u64().unwrap(); 2])
        .collect()
}

#[test]
fn answers_are_the_same_as_the_ledger_grows_and_forgets() {
    let (world, book, mut dice) = indexed();
    ask_at_random(&world, &mut dice, 30);

    fn late() -> Timestamp {
        march::<9, 9>()
    }
    grow(&book, late, 110, &mut dice);
    same(&world, QUERY);
    for (rounds, new_parts) in [(2, 0), (110, 1)] {
        let before = secrets(&world);
        grow(&book, late, rounds, &mut dice);
        same(&world, QUERY);
        let after = secrets(&world);
        assert_eq!((&after[..before.len()], after.len()), (&*before, before.len() + new_parts));
    }

    let (before, mut files) = (secrets(&world), segments(&world));
    files.sort_by_key(|file| fs::metadata(file).unwrap().len());
    let [.., pruned, erased, _] = files.as_slice() else { panic!("too few segments") };
    let (erased, pruned) =
        (remove(&world, erased, 3, World::erase), remove(&world, pruned, 2, World::prune));
    assert_eq!(world.run(QUERY).code, 1);
    let orders = [(Kind::Erasure, erased), (Kind::Pruning, pruned)];
    book.append(late, orders.map(|(kind, it)| administration(kind, json!({ "ranges": it }))));
    ask_at_random(&world, &mut dice, 50);
    assert_eq!(before.iter().filter(|old| !secrets(&world).contains(old)).count(), 2);
}

#[test]
fn a_selective_query_reads_little_and_the_index_holds_no_personal_data() {
    let (world, ..) = indexed();
    let bytes_read = |line: &str| {
        let ours = world.command(line);
        let mut traced = Command::new("strace");
        traced.args(["-fy", "-e", "trace=read"]).arg(ours.get_program()).args(ours.get_args());
        traced.envs(ours.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let log = Ran::from(traced.env_remove("XDG_CACHE_HOME").current_dir(world.path(""))).stderr;
        let reads = log.lines().filter(|line| line.contains(".jsonl>") && !line.ends_with("...>"));
        reads.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>()
    };
    let line = "query --subject customer:nobody";
    assert!(4 * bytes_read(line) < bytes_read(&format!("{line} --no-index")));

    for file in index_files(&world).into_iter().chain([catalogue(&world)]) {
        let text = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        let personal = ["person-", "customer:", "grace", "passport", "drop_all"];
        assert!(personal.iter().all(|word| !text.contains(word)));
    }
}

#[test]
fn a_damaged_index_is_noticed_and_built_again() {
    let (world, _book, mut dice) = indexed();
    let (line, mut noticed) = ("query --format json --tenant north --field id", 0);
    let right = world.run(&format!("{line} --no-index")).stdout;
    let rounds = std::env::var("EXEAT_DAMAGE_ROUNDS").map_or(25, |it| it.parse().unwrap());
    for round in 0..rounds {
        let files: Vec<_> = index_files(&world).into_iter().chain([catalogue(&world)]).collect();
        let file = &files[dice.below(files.len())];
        let mut bytes = fs::read(file).unwrap();
        let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
        let at = dice.pick(&used);
        match dice.below(6) {
            0 => bytes.truncate(at),
            1 => bytes.iter_mut().skip(at).take(512).for_each(|byte| *byte = 0xff),
            _ => bytes[at] ^= 1 << dice.below(8),
        }
        fs::write(file, bytes).unwrap();

        let ran = world.run(line);
        assert_eq!((ran.code, &ran.stdout), (0, &right), "round {round}: {}", ran.stderr);
        assert!(ran.stderr.lines().all(|line| line.starts_with("note: ")), "{}", ran.stderr);
        noticed += usize::from(ran.stderr.contains("without the index"));
        assert_eq!(world.run(line).stdout, right);
        if !catalogue(&world).exists() {
            world.run(line);
        }
    }
    assert!(noticed > 0);
}

#[test]
fn a_locked_lost_or_unwritable_index_only_costs_time() {
    let (world, book, mut dice) = indexed();
    let folder = files(&world.path("home/.cache/exeat-audit")).remove(0);
    let lock = exeat_ledger::files::lock_dir(&folder).unwrap();
    grow(&book, ticking::<5>, 110, &mut dice);
    same(&world, QUERY);
    drop(lock);

    world.remove_dir("home");
    assert!(same(&world, QUERY).stderr.contains("it is damaged, and will be built again"));
    world.remove_dir("home");
    world.write("home", "not a folder");
    assert!(
        same(&world, QUERY).stderr.contains("without the index, which is slower: cannot create")
    );
}

#[test]
fn the_keys_to_what_is_gone_are_deleted_even_if_the_index_is_locked() {
    let (world, ..) = indexed();
    let folder = files(&world.path("home/.cache/exeat-audit")).remove(0);
    let lock = exeat_ledger::files::lock_dir(&folder).unwrap();
    world.run("verify");
    assert!(catalogue(&world).exists());
    remove(&world, &segments(&world)[1], 3, World::erase);
    world.run("report --out page.html");
    assert!(!catalogue(&world).exists());
    drop(lock);

    let (world, ..) = indexed();
    world.remove_dir("ledger");
    world.run("verify");
    assert_eq!((secrets(&world), index_files(&world)), (vec![], vec![]));
}

#[test]
fn the_cache_and_the_memory_may_be_in_one_folder() {
    let (world, ..) = indexed();
    world.remove_dir("state");
    let ran = Ran::from(world.command(QUERY).env("XDG_CACHE_HOME", world.path("state")));
    assert!(ran.code == 0 && !ran.stderr.contains("without the index"), "{ran:?}");
}

#[test]
fn a_ledger_that_changed_under_its_index_is_judged_afresh() {
    type Change = fn(&World, &[String]);
    let changes: [(Change, i32); 5] = [
        (|world, files| world.replace(&files[1], "person-", "Person-"), 1),
        (|_, files| fs::remove_file(&files[1]).unwrap(), 1),
        (|_, files| fs::remove_file(&files[0]).unwrap(), 1),
        (|world, _| world.write("ledger.pub", SigningKey::generate().verifier().to_string()), 1),
        (|_, files| files[2..].iter().for_each(|file| fs::remove_file(file).unwrap()), 0),
    ];
    for (change, code) in changes {
        let (world, ..) = indexed();
        change(&world, &segments(&world));
        assert_eq!([same(&world, QUERY).code, same(&world, QUERY).code], [code; 2]);
    }

    let (world, ..) = indexed();
    world.remove_dir("ledger");
    grow(&Book::new(&world, "ledger", SigningKey::generate()), ticking::<1>, 150, &mut Dice(6));
    assert!(!same(&world, QUERY).seqs().is_empty());
}
