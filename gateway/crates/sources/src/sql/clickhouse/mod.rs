//! ClickHouse, over its HTTP interface. The limits travel as settings with each statement.

mod settings;

use std::{sync::Arc, time::Duration};

use exeat_base::json::{items, pick};
use exeat_core::{Failure, FailureKind, Row, message};
use exeat_ledger::Reason;
use parking_lot::Mutex;
use reqwest::{Response, Url};
use rustls::{ClientConfig, crypto::aws_lc_rs, pki_types::CertificateDer};
use serde_json::Value;

use self::settings::{Constraints, TIME, is_refusal};
use super::{
    probe::{self, Probe, Probed, Unfit, Verdict},
    request::{Access, Fetched, Param, Request, Result, Setup, Trouble},
};
use crate::{
    trust::Trust,
    wire::{self, root_cause},
};

/// This query's result changes with the row policies. It takes the right SHOW ROW POLICIES.
pub(super) const ROW_POLICIES: &str =
    "SELECT toString(sum(cityHash64(formatRow('TSV', *)))) FROM system.row_policies";
const ROW_POLICY_STEPS: [&str; 2] = ["Row level filter", "Row-level security filter"];
/// The server refuses one setting at a time.
const MAX_REFUSED_SETTINGS: usize = 16;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// Parameters travel in the URL, and the HTTP client sends none much longer.
const MAX_URL_BYTES: usize = 63 << 10;
/// The errors of a statement's text, rights or values. An INSERT is no transaction, so after any
/// other, such as a limit's or a replica's, it may have added rows.
const REFUSALS: [u32; 34] = [
    6, 8, 10, 16, 20, 26, 27, 36, 38, 41, 42, 43, 44, 46, 47, 48, 53, 60, 62, 69, 70, 72, 81, 115,
    164, 202, 349, 376, 386, 407, 452, 457, 469, 497,
];

pub(super) struct Clickhouse {
    client: reqwest::Client,
    url: Url,
    max_memory: usize,
    constraints: Mutex<Constraints>,
}

/// An answer that is an error.
struct Refused {
    status: u16,
    code: Option<u32>,
    said: String,
}

impl Clickhouse {
    pub fn new(
        url: &str,
        max_memory: usize,
        trusted: Option<Vec<CertificateDer<'static>>>,
    ) -> Result<Self, (String, &'static str)> {
        let url = wire::http_url(url).ok_or((
            "`url` is not an http or https address".into(),
            "for example, \"http://127.0.0.1:8123/?database=app\"",
        ))?;
        let mut builder = wire::http_client(url.scheme() == "https")
            .tcp_nodelay(true)
            .pool_idle_timeout(Duration::from_secs(2));
        let no_tls = |why: String| {
            (
                format!("cannot set up TLS: {why}"),
                "install the system's root certificates, or give `ca_file`",
            )
        };
        if let Some(authorities) = trusted {
            let trust = Trust { authorities, revoked: Vec::new(), checks_name: true };
            let tls = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
            let tls = tls.with_safe_default_protocol_versions().and_then(|tls| trust.apply(tls));
            builder = builder.tls_backend_preconfigured(
                tls.map_err(|error| no_tls(error.to_string()))?.with_no_client_auth(),
            );
        }
        let client = builder.build().map_err(|error| no_tls(root_cause(error)))?;
        Ok(Self { client, url, max_memory, constraints: Mutex::default() })
    }

    pub async fn fetch(&self, request: &Request, setup: &Setup, time: Duration) -> Result<Fetched> {
        let sql = match request.access {
            Access::Read => format!("SELECT * FROM ({}) LIMIT {}", request.sql, request.max_rows),
            Access::Guarded(_) | Access::Append => request.sql.clone(),
        };
        let mut response = self.send(sql, request, setup, time).await?;
        if matches!(request.access, Access::Append) {
            let summary = response
                .headers()
                .get("x-clickhouse-summary")
                .and_then(|summary| serde_json::from_slice::<Value>(summary.as_bytes()).ok());
            return Ok(Fetched::added(
                summary.and_then(|summary| summary.get("written_rows")?.as_str()?.parse().ok()),
            ));
        }
        let (mut fetched, mut line) = (Fetched::default(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(lost)? {
            for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(piece);
                if line.len() > request.max_bytes {
                    fetched.too_long = true;
                    return Ok(fetched);
                } else if line.ends_with(b"\n") {
                    let row = row_in(&line)?;
                    line.clear();
                    if row.is_some_and(|row| !fetched.push(row, request)) && fetched.too_long {
                        return Ok(fetched);
                    }
                }
            }
        }
        if line.is_empty() {
            Ok(fetched)
        } else {
            Err(Trouble::connection(FailureKind::Lost, "its answer broke off"))
        }
    }

    pub async fn probe_all(
        &self,
        probes: &[Probe],
        setup: &Setup,
        accepts_policies: bool,
        time: Duration,
    ) -> Result<Vec<Verdict>> {
        let check = |request| self.probe(request, setup, accepts_policies, time);
        let mut verdicts = probe::each(probes, check).await?;
        if let Some((name, value)) = self.constraints.lock().lacking_for_agents() {
            let such = if name == TIME { "a limit such as " } else { "" };
            let message = format!(
                "an agent's SQL needs {such}{name} = {value}, which the database's user may not set"
            );
            let help = "put that in the user's settings profile, or give it readonly = 2";
            for (verdict, _) in verdicts.iter_mut().zip(probes).filter(|(_, probe)| probe.is_table)
            {
                *verdict = Err(Unfit { message: message.clone(), help: Some(help.into()) });
            }
        }
        Ok(verdicts)
    }

    /// An INSERT cannot be checked without running it.
    async fn probe(
        &self,
        request: &Request,
        setup: &Setup,
        accepts_policies: bool,
        time: Duration,
    ) -> Result<Probed> {
        if matches!(request.access, Access::Append) {
            return Ok(Probed::default());
        }
        let ask = async |about: &str| {
            let sql = format!("{about} ({})", request.sql);
            self.send(sql, request, setup, time).await?.text().await.map_err(lost)
        };
        let described = ask("DESCRIBE").await?;
        if !accepts_policies {
            // A plan shows row policies behind views too, and takes no right to list them.
            match ask("EXPLAIN actions = 1, optimize = 0 SELECT * FROM").await {
                Ok(plan) if ROW_POLICY_STEPS.iter().any(|step| plan.contains(step)) => {
                    let said = "a row policy applies to the database's user".into();
                    return Err(Trouble::RowSecurity { said });
                }
                // Planning works out more than describing does, and may fail on sample values.
                Ok(_) | Err(Trouble::Invalid { .. } | Trouble::Failed { .. }) => {}
                Err(trouble) => return Err(trouble),
            }
        }
        let has_keys = |line: &str| {
            let column: Vec<Value> = serde_json::from_str(line).unwrap_or_default();
            let mut words = column
                .get(1)
                .and_then(Value::as_str)
                .unwrap_or_default()
                .split(|c: char| !c.is_ascii_alphanumeric());
            words.any(|word| ["JSON", "Object", "Map", "Tuple", "Nested"].contains(&word))
        };
        Ok(Probed { has_keys: described.lines().map(has_keys).collect(), ..Probed::default() })
    }

    /// Sends a statement, and once more if it was turned down for a setting that can be left out.
    async fn send(
        &self,
        sql: String,
        request: &Request,
        setup: &Setup,
        time: Duration,
    ) -> Result<Response> {
        let known = self.constraints.lock().clone();
        let mut answer = self.send_with(&known, &sql, request, setup, time).await?;
        let is_refused = |answer: &Result<Response, Refused>| {
            answer.as_ref().is_err_and(|refused| is_refusal(refused.code))
        };
        // Only if the settings alone are refused is it sure that the statement did not run.
        if is_refused(&answer) && is_refused(&self.ask(&known, "SELECT 1", setup, time).await?) {
            let learnt = self.learn_constraints(setup, time).await?;
            if learnt != known {
                answer = self.send_with(&learnt, &sql, request, setup, time).await?;
            }
        }
        answer.map_err(|mut refused| {
            // A message quotes its query with the pseudonym key filled in, so only its code is kept.
            if matches!(request.access, Access::Guarded(_)) && !request.params.is_empty() {
                refused.said =
                    refused.code.map(|code| format!("Code: {code}.")).unwrap_or_default();
            }
            trouble(refused, matches!(request.access, Access::Append))
        })
    }

    /// A profile that is loosened refuses nothing, so the settings that are left out would stay so.
    pub async fn review_constraints(&self, setup: &Setup, time: Duration) -> Result<()> {
        if *self.constraints.lock() != Constraints::default() {
            self.learn_constraints(setup, time).await?;
        }
        Ok(())
    }

    /// Asks with a query of our own, since an agent's could word its error.
    async fn learn_constraints(&self, setup: &Setup, time: Duration) -> Result<Constraints> {
        let mut constraints = Constraints::default();
        for _ in 0..MAX_REFUSED_SETTINGS {
            let answer = self.ask(&constraints, "SELECT 1", setup, time).await?;
            if !answer.is_err_and(|it| is_refusal(it.code) && constraints.learn(&it.said)) {
                break;
            }
        }
        if constraints.is_fixed(TIME) {
            let sql = format!("SELECT throwIf(getSetting('{TIME}') = 0)");
            constraints.is_untimed = self.ask(&constraints, &sql, setup, time).await?.is_err();
        }
        let before = std::mem::replace(&mut *self.constraints.lock(), constraints.clone());
        if before.missed() != constraints.missed() && !constraints.missed().is_empty() {
            let settings = constraints.missed().join(", ");
            tracing::warn!(
                settings,
                "ClickHouse's user may not change these, so its profile's values hold"
            );
        }
        Ok(constraints)
    }

    async fn ask(
        &self,
        constraints: &Constraints,
        sql: &str,
        setup: &Setup,
        time: Duration,
    ) -> Result<Result<Response, Refused>> {
        self.send_with(constraints, sql, &Request::default(), setup, time).await
    }

    async fn send_with(
        &self,
        constraints: &Constraints,
        sql: &str,
        request: &Request,
        setup: &Setup,
        time: Duration,
    ) -> Result<Result<Response, Refused>> {
        let mut url = self.url.clone();
        let appends = matches!(request.access, Access::Append);
        let limits = [time.as_millis() as f64 / 1000.0, self.max_memory as f64];
        // The server refuses this, and so the agent's SQL.
        let lacking = constraints.lacking_for_agents();
        let lacking = lacking.filter(|_| matches!(request.access, Access::Guarded(_)));
        url.query_pairs_mut()
            .extend_pairs(&setup.settings)
            .extend_pairs(constraints.settings(limits, appends))
            .extend_pairs(lacking)
            .extend_pairs(
                (1..)
                    .zip(&request.params)
                    .map(|(place, param)| (format!("param_p{place}"), escaped(param))),
            );
        if appends {
            // Without a token, a row that equals an earlier one is taken for a retry, and dropped
            // as added.
            let mut token = [0; 16];
            getrandom::fill(&mut token).map_err(Trouble::failed)?;
            url.query_pairs_mut()
                .append_pair("insert_deduplication_token", &base16ct::lower::encode_string(&token));
        }
        if url.as_str().len() > MAX_URL_BYTES {
            let advice =
                message!("The arguments are too long for this database. Send shorter ones.");
            return Err(Trouble::Connection(Failure::rejected(Reason::TooLarge, advice)));
        }
        let mut response = self.client.post(url).body(sql.to_owned()).send().await.map_err(lost)?;
        let header = response.headers().get("x-clickhouse-exception-code").cloned();
        if response.status().is_success() && header.is_none() {
            return Ok(Ok(response));
        }
        let mut said = Vec::new();
        while let Some(chunk) =
            response.chunk().await.ok().flatten().filter(|_| said.len() < MAX_ERROR_BYTES)
        {
            said.extend_from_slice(&chunk);
        }
        let said = String::from_utf8_lossy(&said).into_owned();
        // The text may be wrapped in the result's format, and a proxy may drop the header.
        let code =
            said.strip_prefix("Code: ").and_then(|rest| rest.split_once('.')?.0.parse().ok());
        let code = code.or_else(|| header?.to_str().ok()?.parse().ok().filter(|code| *code > 0));
        Ok(Err(Refused { status: response.status().as_u16(), code, said }))
    }
}

pub(super) fn type_of(param: &Param, appends: bool) -> String {
    let name = match param {
        // Only this NULL can stand for a value of any type.
        Param::Null => "Nullable(Nothing)",
        Param::Bool(_) => "Bool",
        Param::Number(digits) if digits.parse::<i64>().is_ok() => "Int64",
        Param::Number(digits) if digits.parse::<i128>().is_ok() => "Int128",
        Param::Number(digits) if digits.len() <= 76 && !digits.contains(['e', 'E']) => {
            match digits.split_once('.') {
                None => "Int256",
                // As a float, 1.15 would be stored in a decimal column as 1.14.
                Some((_, fraction)) if appends => {
                    return format!("Decimal(76, {})", fraction.len());
                }
                Some(_) => "Float64",
            }
        }
        Param::Number(_) => "Float64",
        Param::Text(_) | Param::Bytes(_) => "String",
        Param::Typed(name, _) => name,
    };
    name.into()
}

/// A parameter is read as one field of tab-separated text.
fn escaped(param: &Param) -> String {
    match param {
        Param::Null => "\\N".into(),
        Param::Bool(flag) => flag.to_string(),
        Param::Number(text) | Param::Text(text) => text
            .replace('\\', "\\\\")
            .replace('\t', "\\t")
            .replace('\n', "\\n")
            .replace('\r', "\\r"),
        Param::Typed(_, text) => text.clone(),
        Param::Bytes(bytes) => base16ct::lower::encode_string(bytes),
    }
}

/// ClickHouse's messages quote the whole query, with the tenant and hidden names, so the model
/// gets our words for an error's code.
fn trouble(Refused { status, code, said }: Refused, appends: bool) -> Trouble {
    let invalid = |advice| Trouble::Invalid { advice, said: said.clone() };
    let advice = match code {
        Some(192..=194 | 516) => {
            return Trouble::connection(
                FailureKind::Unreachable,
                "it refused the user or password",
            );
        }
        _ if appends && code.is_none_or(|code| !REFUSALS.contains(&code)) => {
            return Trouble::Connection(
                Failure::new(FailureKind::Lost, "it stopped the statement").quoting(&said),
            );
        }
        None => {
            return Trouble::Connection(
                Failure::new(FailureKind::Lost, format!("it answered with HTTP status {status}"))
                    .quoting(&said),
            );
        }
        Some(159 | 160) => return Trouble::Timeout,
        Some(128 | 131 | 158 | 167 | 168 | 191 | 241 | 306 | 307 | 396) => {
            return Trouble::TooCostly;
        }
        Some(62) => return invalid(message!("its syntax is not ClickHouse's")),
        Some(46 | 63) => {
            return invalid(message!("a function is unknown; their names are case-sensitive"));
        }
        Some(35 | 42) => return invalid(message!("a function has the wrong number of arguments")),
        Some(43 | 44 | 50 | 53 | 70 | 386) => {
            return invalid(message!(
                "a function or comparison has arguments of the wrong type; convert them"
            ));
        }
        Some(184) => {
            return invalid(message!(
                "an aggregate stands in WHERE or inside another; an alias hides the column of its name"
            ));
        }
        Some(215) => {
            return invalid(message!("a column is neither in GROUP BY nor under an aggregate"));
        }
        Some(1 | 48 | 403) => {
            return invalid(message!("ClickHouse does not support this form of join or subquery"));
        }
        Some(6 | 27 | 38 | 41 | 72 | 376) => Some(message!(
            "a value cannot be read as the type that it is converted to; use an OrNull function"
        )),
        Some(349) => {
            Some(message!("NULL is converted to a type that has none; cast to Nullable(…)"))
        }
        Some(153) => Some(message!("it divides by zero")),
        Some(125) => Some(message!("a subquery that stands for one value gave more than one row")),
        Some(36 | 69 | 407 | 427) => {
            Some(message!("a function was given a value that it does not take"))
        }
        Some(_) => None,
    };
    Trouble::Failed { advice, said }
}

fn lost(error: reqwest::Error) -> Trouble {
    Trouble::Connection(crate::endpoint::failure(error))
}

/// A line is a row. Where a query has totals, each line is an event, and only some are rows.
fn row_in(line: &[u8]) -> Result<Option<Row>> {
    let not_rows = || Trouble::failed("its answer is not rows of JSON");
    let line = str::from_utf8(line).map_err(|_| not_rows())?;
    let row = if line.starts_with('{') {
        let [exception, row, totals] =
            pick(line, ["exception", "row", "totals"]).ok_or_else(not_rows)?;
        if exception.is_some() {
            return Err(Trouble::failed("it failed as it sent its rows"));
        }
        row.or(totals)
    } else {
        Some(line)
    };
    let cells = |row| Some(items(row)?.into_iter().map(Box::from).collect());
    row.map(|row| cells(row).ok_or_else(not_rows)).transpose()
}
