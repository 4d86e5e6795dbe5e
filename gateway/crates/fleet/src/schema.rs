//! The schema `exeat`, which holds all that a fleet shares.

use exeat_base::Error;

use super::{JoinError, Transaction, only_row};

/// A database has had the first so many of these. One that was released is never changed.
const STEPS: &[&str] = &[
    include_str!("schema/gateways.sql"),
    include_str!("schema/limits.sql"),
    include_str!("schema/peers.sql"),
    include_str!("schema/near_matches.sql"),
    include_str!("schema/tenant_names.sql"),
    include_str!("schema/accounts.sql"),
    include_str!("schema/subjects.sql"),
    include_str!("schema/notices.sql"),
    include_str!("schema/turns.sql"),
];

/// Locks the schema until the transaction ends, and returns how many steps it has had.
pub(super) async fn lock(transaction: &mut Transaction<'_>) -> Result<usize, JoinError> {
    // The number is "exeat" in ASCII.
    transaction.script("SELECT pg_advisory_xact_lock(435811606900)").await?;
    let exists = "SELECT FROM pg_tables WHERE schemaname = 'exeat' AND tablename = 'steps'";
    if transaction.query(exists, &[]).await?.is_empty() {
        return Ok(0);
    }
    let taken = only_row(transaction.query("SELECT count(*) FROM exeat.steps", &[]).await?)?;
    let taken = usize::try_from(taken.try_get::<_, i64>(0)?).ok().filter(|n| *n <= STEPS.len());
    let later = Error::new("the fleet's database was set up by a later release of Exeat");
    Ok(taken.ok_or(later.help("upgrade this gateway"))?)
}

pub(super) async fn bring_up_to_date(
    transaction: &mut Transaction<'_>,
    taken: usize,
) -> Result<(), JoinError> {
    if taken == 0 {
        // `IF NOT EXISTS` would need the right to create schemas even where there is one.
        let exists = "SELECT FROM pg_namespace WHERE nspname = 'exeat'";
        if transaction.query(exists, &[]).await?.is_empty() {
            transaction.script("CREATE SCHEMA exeat").await?;
        }
        transaction.script("CREATE TABLE exeat.steps (taken timestamptz DEFAULT now())").await?;
    }
    for step in STEPS.iter().skip(taken) {
        transaction.script(step).await?;
        transaction.script("INSERT INTO exeat.steps DEFAULT VALUES").await?;
    }
    Ok(())
}
