//! PostgreSQL: each statement in a transaction of its own, read-only unless it appends.

mod busy;
mod connect;
mod errors;
mod probe;
mod row_security;
mod session;
mod typing;

use std::{
    error::Error,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::BytesMut;
use exeat_base::json::members;
use exeat_core::FailureKind;
use exeat_policy::Database;
use futures_util::{
    TryStreamExt,
    future::{Either, OptionFuture, join, select, try_join},
};
use tokio::time::Instant;
use tokio_postgres::{
    Client,
    types::{Format, IsNull, ToSql, Type, to_sql_checked},
};
use tokio_util::task::TaskTracker;

pub(super) use self::connect::Connection;
use self::{
    busy::{Prepared, StatementKey},
    connect::Borrowed,
    errors::trouble,
    row_security::{check_stamps, stamps_query},
};
use super::request::{Access, Fetched, Param, Request, Result, Setup, Trouble};
use crate::{
    connection_pool::DatabasePool,
    postgres::{HostRole, Server},
};

pub(super) struct Postgres {
    pub server: Server,
    pub database: Arc<Database>,
    pub pool: DatabasePool<Connection>,
    pub cancellations: TaskTracker,
    /// A session that seemed to be our own has turned out to be a pooler's.
    pub is_pooled: AtomicBool,
}

/// The statement did not run.
enum NotRun {
    /// The fault was the connection's, so another one is worth trying.
    Stale,
    Failed(Trouble),
}

impl Postgres {
    pub async fn fetch(&self, request: &Request, setup: &Setup, time: Duration) -> Result<Fetched> {
        let deadline = Instant::now() + time;
        let wanted = if matches!(request.access, Access::Append) {
            HostRole::Primary
        } else {
            HostRole::Any
        };
        loop {
            let connection = self.borrow(wanted).await?;
            let time = deadline - Instant::now();
            let done = match request.access {
                Access::Append => self.append(connection, request, setup, time).await,
                _ => self.read(connection, request, setup, time).await,
            };
            match done {
                Ok(done) => return done,
                Err(NotRun::Stale) => {}
                Err(NotRun::Failed(trouble)) => return Err(trouble),
            }
        }
    }

    async fn read(
        &self,
        mut connection: Borrowed<'_>,
        request: &Request,
        setup: &Setup,
        time: Duration,
    ) -> Result<Result<Fetched>, NotRun> {
        let sql = as_json_rows(request);
        let key = || {
            let types = params(request).into_iter().map(|(_, it)| it).collect();
            StatementKey { sql: sql.clone(), types, settings: setup.settings.clone() }
        };
        // An agent's queries seldom repeat.
        let busy = connection.busy().filter(|_| matches!(request.access, Access::Read));
        let mut busy = busy.map(std::mem::take);
        let place = busy.as_mut().and_then(|busy| busy.count(key()));
        let is_prepared = place.is_some();

        // All is sent before any of it is answered. If the beginning fails, so does the query.
        let begun = self.begin(&connection, "READ ONLY", setup, time);
        let client = connection.client();
        let fetched = async { Ok(self.rows_and_end(client, request, &sql, place).await) };
        let ((), (fetched, has_ended)) = try_join(begun, fetched).await?;
        // An altered table can make a prepared statement fail where a new one would not.
        let is_stale =
            is_prepared && matches!(fetched, Err(Trouble::Invalid { .. } | Trouble::Failed { .. }));
        if let Some((kept, busy)) = connection.busy().zip(busy).filter(|_| fetched.is_ok()) {
            *kept = busy;
        }
        if has_ended {
            connection.give_back();
        }
        if is_stale {
            return Err(NotRun::Stale);
        }
        // A query that was ended by hand, or that brought the server down, is not run again.
        Ok(fetched.map_err(|trouble| match trouble {
            Trouble::Connection(failure) => Trouble::connection(FailureKind::Lost, failure.cause),
            trouble => trouble,
        }))
    }

    async fn append(
        &self,
        connection: Borrowed<'_>,
        request: &Request,
        setup: &Setup,
        time: Duration,
    ) -> Result<Result<Fetched>, NotRun> {
        self.begin(&connection, "READ WRITE", setup, time).await?;
        let client = connection.client();
        let added = async {
            let added =
                client.execute_typed(&request.sql, &params(request)).await.map_err(trouble)?;
            if !request.stamps.is_empty() {
                let query = stamps_query(request.stamps.keys());
                let row = client.query_typed_one(&query, &[]).await.map_err(trouble)?;
                check_stamps(&request.stamps, Some(&row))?;
            }
            Ok(added)
        };
        let added = added.await;
        // The agent is told that nothing was added, so nothing that a trigger did may stay.
        if matches!(added, Ok(0) | Err(_)) {
            connection.roll_back().await;
        } else if let Err(error) = client.batch_execute(&connection.settings().commit()).await {
            return Ok(Err(match trouble(error) {
                Trouble::Connection(_) | Trouble::Timeout => Trouble::connection(
                    FailureKind::Lost,
                    "the connection to it broke as it committed",
                ),
                refused => refused,
            }));
        } else {
            connection.give_back();
        }
        Ok(added.map(|added| Fetched::added(Some(added))))
    }

    /// Settings are the transaction's, so they hold behind a connection pooler too.
    async fn begin(
        &self,
        connection: &Borrowed<'_>,
        mode: &str,
        Setup { settings, .. }: &Setup,
        time: Duration,
    ) -> Result<(), NotRun> {
        let (client, begin) = (connection.client(), connection.settings().begin(mode, time));
        let settings = Vec::from_iter(self.server.settings.iter().chain(settings));
        let calls =
            (1..=settings.len()).map(|n| format!("set_config(${}, ${}, true)", 2 * n - 1, 2 * n));
        let set = format!("SELECT {}", Vec::from_iter(calls).join(", "));
        let values = settings.iter().flat_map(|(name, value)| [name, value]);
        let values: Vec<_> = values.map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)).collect();
        let set =
            OptionFuture::from((!values.is_empty()).then(|| client.execute_typed(&set, &values)));
        let not_run = |trouble| match trouble {
            // The server closed it while it was idle, as at a restart, or has hung.
            Trouble::Connection(_) if connection.was_idle => NotRun::Stale,
            trouble => NotRun::Failed(trouble),
        };
        let answers = connection.promptly(join(client.batch_execute(&begin), set)).await;
        let (begun, set) = answers.map_err(not_run)?;
        if begun.as_ref().is_err_and(|error| connection.settings().were_lost(error)) {
            self.is_pooled.store(true, Relaxed);
            return Err(NotRun::Stale);
        }
        begun.and(set.transpose()).map(drop).map_err(|error| not_run(trouble(error)))
    }

    /// Sends the end of the transaction right behind the query, and says whether it came to pass.
    /// The query is prepared if there is a `place` for it.
    async fn rows_and_end(
        &self,
        client: &Client,
        request: &Request,
        sql: &str,
        place: Option<&mut Option<Prepared>>,
    ) -> (Result<Fetched>, bool) {
        let end = pin!(client.batch_execute("ROLLBACK"));
        let ready = async {
            self.check_cost(client, request).await?;
            let Some(place) = place else { return Ok(None) };
            if place.is_none() {
                let types: Vec<_> = params(request).into_iter().map(|(_, it)| it).collect();
                *place = Some(Prepared::new(client, sql, &types).await?);
            }
            Ok(place.as_mut())
        };
        let prepared = match ready.await {
            Ok(prepared) => prepared,
            Err(trouble) => return (Err(trouble), end.await.is_ok()),
        };
        match select(pin!(rows(client, request, sql, prepared)), end).await {
            // What is left of a result that was too long is cancelled, not read.
            Either::Left((Ok(fetched), _)) if fetched.too_long => (Ok(fetched), false),
            Either::Left((fetched, end)) => (fetched, end.await.is_ok()),
            Either::Right((ended, rows)) => (rows.await, ended.is_ok()),
        }
    }

    async fn check_cost(&self, client: &Client, request: &Request) -> Result<()> {
        let is_guarded = matches!(request.access, Access::Guarded(_));
        let Some(max_cost) = self.database.max_cost.filter(|_| is_guarded) else { return Ok(()) };
        let explain = format!("EXPLAIN (FORMAT YAML) {}", request.sql);
        let plan = client.query_typed_one(&explain, &params(request)).await.map_err(trouble)?;
        let plan: &str = plan.try_get(0).map_err(Trouble::failed)?;
        let cost = plan
            .lines()
            .find_map(|line| line.trim().strip_prefix("Total Cost: ")?.parse::<f64>().ok());
        if cost.is_none_or(|cost| cost > max_cost as f64) {
            Err(Trouble::TooCostly)
        } else {
            Ok(())
        }
    }
}

/// The server writes each row as JSON, which keeps every type's digits and zone, and cuts it short
/// before it can fill our memory.
fn as_json_rows(Request { sql, max_rows, max_bytes, stamps, .. }: &Request) -> String {
    /// The longest `varchar`. A cast to one leaves a short text alone, where `left` counts it all.
    const MAX_VARCHAR: usize = 10 << 20;
    let row = match *max_bytes {
        1..=MAX_VARCHAR => format!("to_json(result.*)::varchar({max_bytes})::text"),
        _ => format!("left(to_json(result.*)::text, {max_bytes})"),
    };
    let sql = format!("SELECT {row} FROM ({sql}) AS result LIMIT {max_rows}");
    // Within one statement the tables are locked, so no rule changes between check and read.
    if stamps.is_empty() {
        sql
    } else {
        format!("({}) UNION ALL ({sql})", stamps_query(stamps.keys()))
    }
}

/// The query must be sent at the first poll.
async fn rows(
    client: &Client,
    request: &Request,
    sql: &str,
    prepared: Option<&mut Prepared>,
) -> Result<Fetched> {
    let rows = match &prepared {
        Some(prepared) => client.query_raw(&prepared.statement, &request.params).await,
        None => client.query_typed_raw(sql, params(request)).await,
    };
    let mut rows = pin!(rows.map_err(trouble)?);
    if let Some(prepared) = prepared {
        prepared.check(rows.try_next().await.map_err(trouble)?.as_ref())?;
    }
    if !request.stamps.is_empty() {
        check_stamps(&request.stamps, rows.try_next().await.map_err(trouble)?.as_ref())?;
    }
    let mut fetched = Fetched::default();
    while let Some(row) = rows.try_next().await.map_err(trouble)? {
        let json: &str = row.try_get(0).map_err(Trouble::failed)?;
        fetched.too_long = json.len() >= request.max_bytes;
        if !fetched.too_long {
            let cells = members(json).ok_or_else(|| Trouble::failed("a row is not JSON"))?;
            fetched.push(cells.into_iter().map(|(_, cell)| cell.into()).collect(), request);
        }
        if fetched.too_long {
            break;
        }
    }
    Ok(fetched)
}

/// Binds each parameter as text, and most with no type, which the server reads as whatever the
/// statement needs there.
fn params(request: &Request) -> Vec<(&(dyn ToSql + Sync), Type)> {
    let typed = request.params.iter().enumerate().map(|(at, param)| {
        let told = request.bindings.get(at).map(|binding| binding.postgres_type(param));
        (param as &(dyn ToSql + Sync), told.unwrap_or(Type::UNKNOWN))
    });
    typed.collect()
}

impl ToSql for Param {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Bool(flag) => out.extend_from_slice(flag.to_string().as_bytes()),
            Self::Number(text) | Self::Text(text) | Self::Typed(_, text) => {
                out.extend_from_slice(text.as_bytes())
            }
            Self::Bytes(bytes) => out.extend_from_slice(
                format!("\\x{}", base16ct::lower::encode_string(bytes)).as_bytes(),
            ),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
