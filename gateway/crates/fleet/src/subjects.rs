//! The people whom each user has seen today. Each is counted in the database before the reply leaves.

use exeat_base::{Result, days::day_of};
use exeat_ledger::{Hash, counts::SubjectSet};
use jiff::{Timestamp, civil::Date};
use tokio_postgres::Row;

use super::{Away, Database, Fleet, Params, Transaction, budgets::uncounted};

/// How many sets and people one transaction reports.
const PAGE: usize = 5_000;

/// In a new life of the database nothing is decided until the gateways have reported, as for budgets.
const READ: &str = "
    WITH fleet AS (
        SELECT coalesce(bool_or(origin = $1 AND life = current) AND (
            bool_and(life = current)
            OR min(reported) FILTER (WHERE life = current) < now() - interval '5 seconds'
        ), false) AS has_reported
        FROM exeat.gateways, exeat.life() AS current WHERE departed IS NULL
    )
    SELECT has_reported, coalesce(people, 0), coalesce(refusals, 0), (
        SELECT count(*) FROM exeat.subjects_seen AS seen
        WHERE seen.day = $2::text::date AND subject_set = asked.id AND person = ANY ($4::bigint[])
    )
    FROM fleet, unnest($3::bigint[]) WITH ORDINALITY AS asked (id, place)
    LEFT JOIN exeat.subject_sets AS kept ON kept.day = $2::text::date AND kept.id = asked.id
    ORDER BY place";

/// How a set stands towards one reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub people: u64,
    pub refusals: u64,
    /// How many of the reply's people are not in it.
    pub unseen: u64,
}

/// What a reply adds to its sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charge {
    Nothing,
    /// Its people, to all of them.
    People,
    /// One refusal, to this one.
    Refusal(SubjectSet),
}

/// Decides from how a reply's sets stand, in their order.
pub type Judge<'a> = &'a (dyn Fn(&[Standing]) -> Charge + Sync);

/// What this gateway has itself let each user see, which follows from its ledger.
pub trait SeenSubjects: Send + Sync {
    /// Returns a day's sets, in order.
    fn sets(&self, day: Date) -> Result<Vec<SubjectSet>>;

    /// Returns a set's counts, and those of its people who are known. An erased one may not be.
    fn seen(&self, set: SubjectSet) -> Result<(Standing, Vec<u64>)>;
}

/// People to add to sets of one day.
#[derive(Default)]
struct Additions {
    /// Each set, with what its count of refusals must then be at least.
    sets: Vec<(i64, i64)>,
    people: Vec<(i64, i64)>,
}

impl Fleet {
    /// Charges one day's `sets` as `judge` says, and returns how they stood before. `people` has no
    /// repeats. If the database's answer is lost, what it counted stays counted.
    pub async fn count_subjects(
        &self,
        tenant: Option<&str>,
        sets: &[SubjectSet],
        people: &[u64],
        judge: Judge<'_>,
    ) -> Result<Vec<Standing>, Away> {
        let day = sets.first().map(|set| set.day.to_string()).unwrap_or_default();
        let ids: Vec<_> = sets.iter().map(|set| set.id.cast_signed()).collect();
        let people: Vec<_> = people.iter().map(|person| person.cast_signed()).collect();
        let params: Params<'_> = &[&self.origin(), &day, &ids, &people];
        let count = async {
            // Most replies add nothing, and take no lock.
            let standings = standings_in(self.database.query(READ, params).await?, people.len())?;
            if judge(&standings) == Charge::Nothing {
                return Ok(standings);
            }
            let mut transaction = self.database.begin().await?;
            lock(&mut transaction, &day, &ids).await?;
            let standings = standings_in(transaction.query(READ, params).await?, people.len())?;
            let (charge, mut additions) = (judge(&standings), Additions::default());
            for (set, standing) in sets.iter().zip(&standings) {
                let id = set.id.cast_signed();
                if charge == Charge::People {
                    additions.sets.push((id, 0));
                    additions.people.extend(people.iter().map(|person| (id, *person)));
                } else if charge == Charge::Refusal(*set) {
                    additions.sets.push((id, standing.refusals.cast_signed() + 1));
                }
            }
            additions.commit(transaction, &day).await.map(|()| standings)
        };
        self.in_turn(tenant, count).await
    }

    /// Whether the database may lack what this gateway has counted in it.
    pub(crate) async fn is_in_new_life(&self, database: &Database) -> Result<bool, Away> {
        let known = "SELECT FROM exeat.gateways WHERE origin = $1 AND life = exeat.life()";
        Ok(database.query(known, &[&self.origin()]).await?.is_empty())
    }
}

/// Tells the database of all whom this gateway has let out today. Repeating it changes nothing.
///
/// Those whom it can no longer name get stand-ins. The database cannot tell whether it has them
/// already, or whether another gateway saw them too, so they count as new.
pub async fn report_subjects(
    database: &Database,
    origin: &str,
    own: &dyn SeenSubjects,
) -> Result<(), Away> {
    let (today, mut page) = (day_of(Timestamp::now()), Additions::default());
    let day = today.to_string();
    for set in own.sets(today).map_err(uncounted)? {
        let (id, (standing, people)) = (set.id.cast_signed(), own.seen(set).map_err(uncounted)?);
        let nameless = standing.people.saturating_sub(people.len() as u64);
        let stand_ins = (0..nameless).map(|number| stand_in(origin, number));
        for person in people.into_iter().chain(stand_ins) {
            page.people.push((id, person.cast_signed()));
            if page.is_full() {
                page.sets.push((id, 0));
                std::mem::take(&mut page).send(database, &day).await?;
            }
        }
        page.sets.push((id, standing.refusals.cast_signed()));
        if page.is_full() {
            std::mem::take(&mut page).send(database, &day).await?;
        }
    }
    page.send(database, &day).await
}

fn stand_in(origin: &str, number: u64) -> u64 {
    let hash = Hash::of(format!("{origin} {number}"));
    u64::from_be_bytes(hash.as_bytes().first_chunk().copied().unwrap_or_default())
}

impl Additions {
    fn is_full(&self) -> bool {
        self.sets.len() + self.people.len() >= PAGE
    }

    async fn send(self, database: &Database, day: &str) -> Result<(), Away> {
        if self.sets.is_empty() {
            return Ok(());
        }
        let mut transaction = database.begin().await?;
        lock(&mut transaction, day, &Vec::from_iter(self.sets.iter().map(|set| set.0))).await?;
        self.commit(transaction, day).await
    }

    /// The transaction must hold the sets' locks.
    async fn commit(self, mut transaction: Transaction<'_>, day: &str) -> Result<(), Away> {
        let add = "
            WITH added AS (
                INSERT INTO exeat.subjects_seen
                SELECT $1::text::date, * FROM unnest($2::bigint[], $3::bigint[])
                ON CONFLICT DO NOTHING RETURNING subject_set AS id
            )
            UPDATE exeat.subject_sets AS kept
            SET people = kept.people + coalesce(joined, 0),
                refusals = greatest(kept.refusals, given.refusals)
            FROM unnest($4::bigint[], $5::bigint[]) AS given (id, refusals)
            LEFT JOIN (SELECT id, count(*) AS joined FROM added GROUP BY id) AS sums USING (id)
            WHERE kept.day = $1::text::date AND kept.id = given.id";
        let (whose, people): (Vec<_>, Vec<_>) = self.people.into_iter().unzip();
        let (ids, refusals): (Vec<_>, Vec<_>) = self.sets.into_iter().unzip();
        transaction.query(add, &[&day, &whose, &people, &ids, &refusals]).await?;
        transaction.commit().await
    }
}

/// Locks the sets in the order of their ids, so that two gateways do not wait for each other.
async fn lock(transaction: &mut Transaction<'_>, day: &str, ids: &[i64]) -> Result<(), Away> {
    let lock = "
        INSERT INTO exeat.subject_sets AS kept (day, id)
        SELECT $1::text::date, id FROM unnest($2::bigint[]) AS id ORDER BY id
        ON CONFLICT (day, id) DO UPDATE SET people = kept.people WHERE false";
    transaction.query(lock, &[&day, &ids]).await.map(drop)
}

fn standings_in(rows: Vec<Row>, shown: usize) -> Result<Vec<Standing>, Away> {
    let standing = |row: Row| {
        if !row.try_get::<_, bool>(0)? {
            return Err(Away("it has restarted, and waits for whom the gateways let out".into()));
        }
        let count = |column| row.try_get::<usize, i64>(column).map(i64::unsigned_abs);
        let unseen = (shown as u64).saturating_sub(count(3)?);
        Ok(Standing { people: count(1)?, refusals: count(2)?, unseen })
    };
    rows.into_iter().map(standing).collect()
}
