//! Has the real writer write a long ledger, with an exact number of entries under each seal.

use std::{
    path::Path,
    sync::{
        Arc, Barrier,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
};

use exeat_ledger::{
    Context, Detail, Draft, Entry, Hash, Kind, Ledger, Options, Outcome, Reason, SigningKey,
};
use jiff::Timestamp;
use tokio::task::JoinSet;

use crate::Result;

/// So that a million entries span a week.
const MILLISECONDS_AN_ENTRY: i64 = 600;
const START_MS: i64 = 1_790_812_800_000;
/// Each is in this many calls, however long the ledger.
pub const CALLS_A_CUSTOMER: u64 = 5;

static GATE: Barrier = Barrier::new(2);
static NOW_MS: AtomicI64 = AtomicI64::new(0);

/// Makes `ledger` and `ledger.pub` in the folder.
pub fn write(folder: &Path, entries: u64, a_seal: u64) -> Result<()> {
    let (dir, key) = (folder.join("ledger"), SigningKey::generate());
    std::fs::write(folder.join("ledger.pub"), key.verifier().to_string())?;
    Ledger::create(&dir, &key)?;
    let ledger = Arc::new(Ledger::open(&dir, key, &Options { clock, ..Options::default() })?.0);
    let runtime = tokio::runtime::Builder::new_current_thread().event_interval(u32::MAX).build()?;
    runtime.block_on(async {
        let mut appending = JoinSet::new();
        let starts = (1..entries).step_by(a_seal as usize);
        for batch in std::iter::once(0..1).chain(starts.map(|at| at..entries.min(at + a_seal))) {
            for number in batch.clone() {
                let (ledger, draft) = (ledger.clone(), call(number, entries)?);
                appending.spawn(async move { ledger.append(draft).await });
            }
            tokio::spawn(async {}).await?;
            if batch.start > 0 {
                GATE.wait();
            }
            GATE.wait();
            NOW_MS.store(START_MS + batch.start as i64 * MILLISECONDS_AN_ENTRY, SeqCst);
            while let Some(appended) = appending.try_join_next() {
                appended??;
            }
        }
        GATE.wait();
        appending.join_all().await.into_iter().try_for_each(|it| Ok(it.map(drop)?))
    })
}

/// The writer asks the time once it has taken a batch, and is held until the next is queued.
fn clock() -> Timestamp {
    GATE.wait();
    GATE.wait();
    Timestamp::from_millisecond(NOW_MS.load(SeqCst)).unwrap_or_default()
}

/// 20 tenants, 100 keys and 2,000 users. One call in 20 is a total, and one in 50 is refused.
pub fn call(number: u64, entries: u64) -> Result<Draft> {
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
    let (key, is_total, is_refused) = (mixed % 100, number % 20 == 7, number % 50 == 49);
    let (tenant, key_id) = (format!("tenant-{}", key % 20), format!("{key:012x}"));
    let customer = number % (entries / CALLS_A_CUSTOMER).max(1);
    let fields = ["bookings[].id", "bookings[].status", "bookings[].total"];
    let entry = Entry {
        tenant: Some(&tenant),
        agent: Some("helper"),
        key_id: Some(&key_id),
        role: Some("clerk"),
        tool: Some(if is_total { "monthly_total" } else { "list_bookings" }),
        outcome: Some(if is_refused { Outcome::Refused } else { Outcome::Released }),
        reason: is_refused.then_some(Reason::RateLimited),
        fields: (!is_refused).then_some(&fields),
        items: (!is_refused).then_some(10),
        policy: Some(Hash::of("policy")),
        ..Entry::default()
    };
    let (user, arguments) = (format!("u-{}", mixed % 2000), format!(r#"{{"id":{customer}}}"#));
    let (context, subjects) = (
        Context { address: "10.0.0.7".into(), ..Context::default() },
        [format!("customer:{customer}")],
    );
    let detail = Detail {
        user: Some(&user),
        context: Some(&context),
        arguments: Some(&arguments),
        subjects: (!is_total).then_some(&subjects),
        digest: Some(Hash::of(&arguments)),
        ..Detail::default()
    };
    Ok(Draft::new(Kind::Call, &entry, &detail)?)
}
