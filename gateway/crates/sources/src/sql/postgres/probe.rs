//! Has the server check many statements without running them. All are sent before any is answered,
//! so their number adds no round trips. Nothing outlasts the transaction, as a pooler requires.

use std::{collections::BTreeSet, time::Duration};

use exeat_ledger::random_hex;
use exeat_policy::Variable;
use futures_util::future::{OptionFuture, try_join_all};
use tokio_postgres::{
    Client, Error, Row, SimpleQueryMessage,
    types::{ToSql, Type},
};

use super::{
    NotRun, Postgres,
    errors::trouble,
    row_security::{RULES_QUERY, Rules, Use, read_stamps, stamps_query},
    typing::{self, Taken, Told, Trial},
};
use crate::{
    postgres::HostRole,
    sql::{
        probe::{Probe, Probed, Unfit, Verdict},
        request::{Request, Result, Setup, Stamps, Trouble},
    },
};

/// Reading a statement locks what it names, and what views and row security bring in. Planning it
/// would lock partitions too, whose own rules do not apply.
const LOCKS: &str = "SELECT relation, mode = 'RowExclusiveLock' FROM pg_locks \
    WHERE pid = pg_backend_pid() AND locktype = 'relation' ORDER BY 1, 2";
const TYPES: &str = include_str!("types.sql");

impl Postgres {
    pub async fn probe_all(
        &self,
        probes: &[Probe],
        setup: &Setup,
        time: Duration,
    ) -> Result<Vec<Verdict>> {
        let connection = loop {
            let connection = self.borrow(HostRole::Any).await?;
            match self.begin(&connection, "READ ONLY", setup, time).await {
                Ok(()) => break connection,
                Err(NotRun::Stale) => {}
                Err(NotRun::Failed(trouble)) => return Err(trouble),
            }
        };
        let client = connection.client();
        client.batch_execute("SAVEPOINT probe").await.map_err(trouble)?;
        let seen = try_join_all(probes.iter().map(|probe| self.probe(client, probe))).await?;
        let uses = seen.iter().flatten().flat_map(|(_, uses)| uses);
        let (stamps, rules) = rules(client, uses.map(|it| it.oid).collect()).await?;
        connection.roll_back().await;
        let verdicts = seen.into_iter().zip(probes).map(|(seen, probe)| {
            let (probed, uses) = seen?;
            rules.check(&uses, &self.database.settings, probe.is_tie)?;
            let stamps = uses.iter().filter_map(|it| Some((it.oid, stamps.get(&it.oid)?.clone())));
            Ok(Probed { stamps: stamps.collect(), ..probed })
        });
        Ok(verdicts.collect())
    }

    async fn probe(
        &self,
        client: &Client,
        probe: &Probe,
    ) -> Result<Result<(Probed, Vec<Use>), Unfit>> {
        match typing::settle(&probe.request.bindings, |told| self.trial(client, probe, told))
            .await?
        {
            Ok((bindings, taken, uses)) => {
                let has_keys = taken.iter().skip(bindings.len()).map(Taken::has_keys).collect();
                Ok(Ok((Probed { has_keys, bindings, ..Probed::default() }, uses)))
            }
            Err(error) => Unfit::of(trouble(error)).map(Err),
        }
    }

    /// Its messages are all sent at its first poll, so no other trial's come between them.
    ///
    /// The driver's own way to prepare leaves statements on the server, under names that clash
    /// behind a pooler. So it is done in SQL, where more parameters take the types of the columns.
    async fn trial(&self, client: &Client, probe: &Probe, told: Told) -> Result<Trial<Vec<Use>>> {
        let (Request { sql, params, .. }, settings) = (&probe.request, &self.database.settings);
        // A table may not use the pseudonym key, and then nothing tells the server its type.
        let types: Vec<_> = match probe.is_table {
            true => vec![Type::BYTEA; params.len()],
            false => told.into_iter().map(|told| told.unwrap_or(Type::UNKNOWN)).collect(),
        };
        let columns = (1..=probe.columns).map(|column| format!("${}", params.len() + column));
        let read = match Vec::from_iter(columns).join(", ") {
            _ if probe.is_table => format!("SELECT FROM ({sql}) AS probe"),
            columns if columns.is_empty() => sql.clone(),
            columns => format!("SELECT * FROM ({sql}) AS probe UNION ALL SELECT {columns}"),
        };
        let listed =
            Vec::from_iter(types.iter().map(|it| format!("pg_catalog.{}", it.name()))).join(", ");
        let listed = if listed.is_empty() { listed } else { format!("({listed})") };
        let name = format!("exeat_{}", random_hex::<8>());
        let (prepare, deallocate) =
            (format!("PREPARE {name} {listed} AS {read}"), format!("DEALLOCATE {name}"));
        let params: Vec<_> = params.iter().map(|it| it as &(dyn ToSql + Sync)).zip(types).collect();
        let (explain, named) =
            (format!("EXPLAIN {sql}"), [(&name as &(dyn ToSql + Sync), Type::TEXT)]);
        let (prepared, locks, taken, _, planned, undone) = tokio::join!(
         biased;
         client.execute_typed(&prepare, &[]),
         OptionFuture::from(settings.accept_row_security.then(|| client.simple_query(LOCKS))),
         OptionFuture::from((!probe.is_table).then(|| client.query_typed(TYPES, &named))),
         client.execute_typed(&deallocate, &[]),
         // Rights are checked only when a statement is planned.
         client.execute_typed(&explain, &params),
         client.batch_execute("ROLLBACK TO probe"),
        );
        undone.map_err(trouble)?;
        let names_caller = settings.uses(Variable::Tenant) || settings.uses(Variable::User);
        let planned = planned.or_else(|error| match names_caller && is_about_a_value(&error) {
            true => Ok(0),
            false => Err(error),
        });
        let outcome = prepared.and_then(|_| {
            let uses = locks.transpose()?.iter().flatten().filter_map(used).collect();
            let taken =
                taken.transpose()?.iter().flatten().map(taken_for).collect::<Result<_, _>>()?;
            planned.map(|_| (taken, uses))
        });
        Ok(Trial { sql: prepare, outcome })
    }
}

/// The stamps are read first, so that a change in between shows at the first call.
async fn rules(client: &Client, oids: BTreeSet<u32>) -> Result<(Stamps, Rules)> {
    if oids.is_empty() {
        return Ok((Stamps::new(), Rules::new([])));
    }
    let stamps = client.query_typed_one(&stamps_query(&oids), &[]).await.map_err(trouble)?;
    let stamps = read_stamps(&stamps).ok_or_else(|| Trouble::failed("a row is not JSON"))?;
    let oids = Vec::from_iter(oids);
    let rows =
        client.query_typed(RULES_QUERY, &[(&oids, Type::OID_ARRAY)]).await.map_err(trouble)?;
    let tables = rows.iter().map(|row| {
        serde_json::from_str(row.try_get(0).map_err(Trouble::failed)?).map_err(Trouble::failed)
    });
    tables.collect::<Result<Vec<_>, _>>().map(|tables| (stamps, Rules::new(tables)))
}

fn used(message: &SimpleQueryMessage) -> Option<Use> {
    let SimpleQueryMessage::Row(row) = message else { return None };
    Some(Use { oid: row.get(0)?.parse().ok()?, inserts: row.get(1)? == "t" })
}

/// The planner tries a table's rules on the sample caller, whom they may well turn down.
fn is_about_a_value(error: &Error) -> bool {
    error.code().is_some_and(|code| ["22", "P0"].iter().any(|it| code.code().starts_with(it)))
}

fn taken_for(row: &Row) -> Result<Taken, Error> {
    Ok(Taken { name: row.try_get(0)?, is_record: row.try_get(1)?, is_array: row.try_get(2)? })
}
