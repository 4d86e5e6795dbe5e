//! What several gateways share through one PostgreSQL database. Recording a call never waits for it.

mod accounts;
mod approvals;
mod budgets;
mod contact;
mod coordinator;
mod database;
pub mod gateways;
mod joining;
pub mod keys;
mod known;
mod membership;
mod orders;
mod peers;
mod queues;
mod rates;
mod schema;
mod secrets;
mod settings;
mod subjects;

use std::sync::Arc;

use exeat_base::{Deployment, Error, Result};
use exeat_ledger::VerifierKey;
use tokio_postgres::Row;

use self::{
    budgets::ShareQueues,
    contact::Contact,
    database::{Params, Transaction, only_row},
    joining::Joined,
    queues::TenantQueues,
    rates::Rates,
    secrets::Secrets,
};
pub use self::{
    contact::{News, RETRY},
    coordinator::FleetCoordinator,
    database::{Away, Database},
    joining::JoinOptions,
    membership::Membership,
    orders::{ErasureOrder, HoldOrder},
    peers::{Cosigned, Exchange},
    settings::FleetSettings,
    subjects::{Charge, Judge, SeenSubjects, Standing, report_subjects},
};

/// The connections for calls and commands. Keeping in touch and leasing rates take one more each.
const CONNECTIONS: usize = 8;
/// One tenant's calls use no more of them, apart from one that gives shares back.
const CONNECTIONS_A_TENANT: usize = 2;

/// One gateway's place in its fleet.
pub struct Fleet {
    pub database: Database,
    pub contact: Contact,
    pub membership: Membership,
    pub name: String,
    queues: TenantQueues,
    share_queues: ShareQueues,
    rates: Rates,
    deployment: Deployment,
}

pub enum JoinError {
    /// The database gave no answer, which may pass.
    Away(Away),
    /// The gateway was refused, and the operator must act.
    Refused(Error),
}

impl Fleet {
    /// The first time joins, and needs the database. A member comes up without it, and out of touch.
    pub async fn enter(deployment: &Deployment, settings: FleetSettings) -> Result<Arc<Self>> {
        let options = JoinOptions { take_first_secrets: true, ..JoinOptions::default() };
        let database = Database::new(settings.postgres.clone(), CONNECTIONS);
        let (membership, away) =
            match joining::join(&database, deployment, &settings.name, options).await {
                Ok(Joined { membership, is_new, set_aside }) => {
                    if is_new {
                        let took_secrets = !set_aside.is_empty();
                        tracing::info!(fleet = membership.fleet, took_secrets, "joined the fleet");
                    }
                    (membership, None)
                }
                Err(JoinError::Away(away)) => {
                    let origin = deployment.volume()?.key.origin().to_owned();
                    let known = Membership::load(deployment)?.filter(|it| it.origin == origin);
                    (known.ok_or_else(|| away.clone())?, Some(away))
                }
                Err(JoinError::Refused(error)) => return Err(error),
            };
        Ok(Self::new(deployment, settings, database, membership, away))
    }

    /// Joins as [`Self::enter`] does, with the operator's options, and needs the database.
    pub async fn join(
        deployment: &Deployment,
        settings: FleetSettings,
        options: JoinOptions,
    ) -> Result<(Arc<Self>, Joined)> {
        let database = Database::new(settings.postgres.clone(), CONNECTIONS);
        let joined = joining::join(&database, deployment, &settings.name, options).await?;
        Ok((Self::new(deployment, settings, database, joined.membership.clone(), None), joined))
    }

    /// Connects without joining, and returns `None` if there is no fleet. A member must find its own.
    pub async fn visit(
        deployment: &Deployment,
        settings: FleetSettings,
    ) -> Result<Option<Database>, JoinError> {
        let database = Database::new(settings.postgres, 1);
        Ok(joining::look(&database, deployment).await?.then_some(database))
    }

    /// Fails if joining would have to replace secrets that the deployment has used.
    pub async fn check_secrets(
        deployment: &Deployment,
        database: &Database,
    ) -> Result<(), JoinError> {
        if !deployment.is_initialised() || !secrets::has_served(deployment)? {
            return Ok(());
        }
        let read = "SELECT pseudonym_key, identity_key FROM exeat.fleet";
        let row = only_row(database.query(read, &[]).await?)?;
        Ok(Secrets::of(deployment)?.check(&Secrets([row.try_get(0)?, row.try_get(1)?]))?)
    }

    /// What the fleet knows this gateway by: its ledger's origin.
    pub fn origin(&self) -> &str {
        &self.membership.origin
    }

    /// Runs one statement. It fails at once while the database is away, or as soon as that is found.
    async fn query(&self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>, Away> {
        self.contact.unless_away(self.database.query(sql, params)).await
    }

    /// Runs a statement whose rows are not wanted. It fails as [`Self::query`] does.
    async fn execute(&self, sql: &'static str, params: Params<'_>) -> Result<(), Away> {
        self.query(sql, params).await.map(drop)
    }

    /// Does a call's work on the database once its tenant's turn has come. It fails as [`Self::query`].
    async fn in_turn<T>(
        &self,
        tenant: Option<&str>,
        work: impl Future<Output = Result<T, Away>>,
    ) -> Result<T, Away> {
        let in_turn = async {
            let _turn = self.queues.enter(tenant).await?;
            work.await
        };
        self.contact.unless_away(in_turn).await
    }

    /// Deletes what nobody needs any more. Every gateway does, so rows that are busy are left.
    pub async fn sweep(&self) -> Result<(), Away> {
        self.rates.forget_idle();
        let sweep = "
            WITH approvals AS (
                DELETE FROM exeat.approvals WHERE covered IN
                    (SELECT covered FROM exeat.approvals WHERE expires < now() FOR UPDATE SKIP LOCKED)
            ), budgets AS (
                DELETE FROM exeat.budgets WHERE (day, tenant, tool) IN
                    (SELECT day, tenant, tool FROM exeat.budgets
                     WHERE day < (now() AT TIME ZONE 'UTC')::date - 1 FOR UPDATE SKIP LOCKED)
            ), subject_sets AS (
                DELETE FROM exeat.subject_sets WHERE (day, id) IN
                    (SELECT day, id FROM exeat.subject_sets
                     WHERE day < (now() AT TIME ZONE 'UTC')::date - 1 LIMIT 20000 FOR UPDATE SKIP LOCKED)
            ), subjects_seen AS (
                DELETE FROM exeat.subjects_seen WHERE ctid = ANY (ARRAY
                    (SELECT ctid FROM exeat.subjects_seen
                     WHERE day < (now() AT TIME ZONE 'UTC')::date - 1 LIMIT 50000 FOR UPDATE SKIP LOCKED))
            ), rates AS (
                DELETE FROM exeat.rates WHERE name IN
                    (SELECT name FROM exeat.rates
                     WHERE level + per_second * date_part('epoch', now() - as_of) >= capacity
                     LIMIT 50000 FOR UPDATE SKIP LOCKED)
            )
            UPDATE exeat.keys SET person = NULL WHERE hash IN
                (SELECT hash FROM exeat.keys WHERE person IS NOT NULL AND expires < now() FOR UPDATE SKIP LOCKED)";
        self.execute(sweep, &[]).await
    }

    /// Tells the fleet this gateway's new key after a rotation.
    pub async fn publish_signing_key(&self, key: &VerifierKey) -> Result<(), Away> {
        let publish = "UPDATE exeat.gateways SET key = $2 WHERE origin = $1";
        self.execute(publish, &[&self.origin(), &key.to_string()]).await
    }

    fn new(
        deployment: &Deployment,
        FleetSettings { name, grace, .. }: FleetSettings,
        database: Database,
        membership: Membership,
        away: Option<Away>,
    ) -> Arc<Self> {
        let (contact, deployment) = (Contact::new(grace, away), deployment.clone());
        let (queues, rates) =
            (TenantQueues::new(CONNECTIONS_A_TENANT, CONNECTIONS - 2), Rates::default());
        let share_queues = ShareQueues::default();
        Arc::new(Self {
            database,
            contact,
            membership,
            name,
            queues,
            share_queues,
            rates,
            deployment,
        })
    }
}

impl From<Away> for JoinError {
    fn from(away: Away) -> Self {
        Self::Away(away)
    }
}

impl From<tokio_postgres::Error> for JoinError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Away(error.into())
    }
}

impl From<Error> for JoinError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<JoinError> for Error {
    fn from(trouble: JoinError) -> Self {
        match trouble {
            JoinError::Away(away) => away.into(),
            JoinError::Refused(error) => error,
        }
    }
}
