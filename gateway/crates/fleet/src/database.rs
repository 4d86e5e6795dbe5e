//! Connections to the fleet's database. Every wait for it has an end.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use exeat_sources::{
    connection_pool::{ConnectionSlot, DatabasePool},
    postgres::{self, HostRole, NotConnected, Server},
};
use tokio::time::timeout;
use tokio_postgres::{
    Row, Statement,
    types::{ToSql, Type},
};

/// How long the gateway waits for a connection, and again for each statement.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
/// The server gives up when we do, so a gateway that hangs holds no lock for long. A commit that
/// was acknowledged must outlive a crash, whatever the server's default.
const SESSION: &str = "
    SET statement_timeout = '2s';
    SET idle_in_transaction_session_timeout = '5s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
/// Behind a pooler the session is not ours, so each transaction says the same for itself.
const POOLED_BEGIN: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = '2s';
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";
/// The types of all parameters. Each is the first that takes the value.
const TYPES: [Type; 14] = [
    Type::TEXT,
    Type::INT8,
    Type::INT4,
    Type::FLOAT8,
    Type::BOOL,
    Type::BYTEA,
    Type::TIMESTAMPTZ,
    Type::TEXT_ARRAY,
    Type::INT8_ARRAY,
    Type::INT4_ARRAY,
    Type::FLOAT8_ARRAY,
    Type::BOOL_ARRAY,
    Type::BYTEA_ARRAY,
    Type::TIMESTAMPTZ_ARRAY,
];

pub(crate) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Why the database gave no answer. A statement that ends so may or may not have taken effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the fleet's database cannot be used: {0}")]
pub struct Away(pub String);

pub struct Database {
    server: Server,
    pool: DatabasePool<Connection>,
    statements: Arc<AtomicU64>,
}

/// Dropping a transaction that is not committed closes its connection, which rolls it back.
pub(crate) struct Transaction<'a> {
    database: &'a Database,
    connection: Connection,
    slot: ConnectionSlot,
}

struct Connection {
    session: postgres::Connection,
    /// Behind a pooler, nothing may outlast a transaction: no setting, and no prepared statement.
    is_pooled: bool,
    prepared: HashMap<&'static str, Statement>,
}

impl Database {
    /// Connects only when it is used.
    pub(super) fn new(server: Server, connections: usize) -> Self {
        Self { server, pool: DatabasePool::lasting(connections), statements: Arc::default() }
    }

    /// Returns the same database with one connection of its own, which nothing else waits for.
    pub fn apart(&self) -> Self {
        Self { statements: self.statements.clone(), ..Self::new(self.server.clone(), 1) }
    }

    pub(crate) async fn query(
        &self,
        sql: &'static str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, Away> {
        let mut single = self.borrow().await?;
        let rows = match single.connection.is_pooled {
            true => single.query_and_commit(sql, params).await?,
            // One statement is a transaction by itself.
            false => single.query(sql, params).await?,
        };
        self.pool.give_back(single.connection, single.slot);
        Ok(rows)
    }

    pub(crate) async fn begin(&self) -> Result<Transaction<'_>, Away> {
        let mut transaction = self.borrow().await?;
        transaction
            .script(if transaction.connection.is_pooled { POOLED_BEGIN } else { "BEGIN" })
            .await?;
        Ok(transaction)
    }

    /// How many statements have been sent.
    pub fn statements(&self) -> u64 {
        self.statements.load(Relaxed)
    }

    /// After a network's failure, idle connections would look open, and each cost a call its
    /// answer.
    pub(super) fn close_idle(&self) {
        self.pool.close_idle(|_| true);
    }

    async fn borrow(&self) -> Result<Transaction<'_>, Away> {
        in_time(async {
            let slot = self.pool.slot().await;
            self.pool.close_idle(|connection| connection.session.client.is_closed());
            let connection = match self.pool.take(&slot, |_| true) {
                Some(connection) => connection,
                None => Box::pin(self.connect()).await?,
            };
            Ok(Transaction { database: self, connection, slot })
        })
        .await
    }

    async fn connect(&self) -> Result<Connection, Away> {
        let session = self.server.connect(HostRole::Primary, PATIENCE).await?;
        let is_pooled = self.server.is_pooled(&session).await?;
        if !is_pooled {
            session.client.batch_execute(SESSION).await?;
        }
        Ok(Connection { session, is_pooled, prepared: HashMap::new() })
    }
}

impl Transaction<'_> {
    /// Runs any number of statements, which take no parameters.
    pub async fn script(&mut self, sql: &'static str) -> Result<(), Away> {
        self.database.statements.fetch_add(1, Relaxed);
        in_time(async { Ok(self.connection.session.client.batch_execute(sql).await?) }).await
    }

    pub async fn commit(mut self) -> Result<(), Away> {
        self.script("COMMIT").await?;
        self.database.pool.give_back(self.connection, self.slot);
        Ok(())
    }

    pub async fn query(&mut self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>, Away> {
        self.database.statements.fetch_add(1, Relaxed);
        let Connection { session: postgres::Connection { client, .. }, is_pooled, prepared } =
            &mut self.connection;
        in_time(async {
            if *is_pooled {
                return Ok(client.query_typed(sql, &typed(params)).await?);
            }
            let statement = match prepared.get(sql) {
                Some(statement) => statement.clone(),
                None => {
                    client
                        .prepare_typed(sql, &Vec::from_iter(params.iter().map(|it| type_of(*it))))
                        .await?
                }
            };
            prepared.insert(sql, statement.clone());
            Ok(client.query(&statement, params).await?)
        })
        .await
    }

    /// Makes a statement a transaction by itself, in one round trip.
    async fn query_and_commit(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>, Away> {
        self.database.statements.fetch_add(1, Relaxed);
        let (client, params) = (&self.connection.session.client, typed(params));
        in_time(async {
            let (begun, rows, committed) = tokio::join!(
             biased;
             client.batch_execute(POOLED_BEGIN),
             client.query_typed(sql, &params),
             client.batch_execute("COMMIT"),
            );
            Ok(begun.and(rows).and_then(|rows| committed.map(|()| rows))?)
        })
        .await
    }
}

fn typed(params: Params<'_>) -> Vec<(&(dyn ToSql + Sync), Type)> {
    params.iter().map(|param| (*param, type_of(*param))).collect()
}

fn type_of(param: &dyn ToSql) -> Type {
    let takes = |it: &Type| param.to_sql_checked(it, &mut Default::default()).is_ok();
    TYPES.into_iter().find(takes).unwrap_or(Type::UNKNOWN)
}

/// The one row of a statement that always gives one.
pub(crate) fn only_row(rows: Vec<Row>) -> Result<Row, Away> {
    rows.into_iter().next().ok_or_else(|| Away("it does not hold this fleet any more".into()))
}

async fn in_time<T>(work: impl Future<Output = Result<T, Away>>) -> Result<T, Away> {
    let late = |_| Away(format!("it did not answer within {} s", PATIENCE.as_secs()));
    timeout(PATIENCE, work).await.map_err(late)?
}

impl From<tokio_postgres::Error> for Away {
    fn from(error: tokio_postgres::Error) -> Self {
        Self(postgres::describe(&error))
    }
}

impl From<NotConnected> for Away {
    fn from(why: NotConnected) -> Self {
        match why {
            NotConnected::Failed(error) => error.into(),
            NotConnected::OnlyStandbys | NotConnected::NoStandby => Self(why.to_string()),
        }
    }
}
