//! Databases. The SQL guard is the first defence, and the limits that each engine is given here are
//! the second.

mod binding;
mod clickhouse;
mod definitions;
mod fit;
mod mysql;
mod params;
mod plan;
mod postgres;
mod probe;
mod request;
mod sqlite;
mod survey;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use exeat_core::{Failure, FailureKind, Permit, Row, Rows, Unfiltered, message};
use exeat_ledger::Reason;
use exeat_policy::{Action, Database, Owner, Principal, Problem, Source, Syntax, Tool};
use exeat_sql_guard::{Catalog, Dialect, TableRule};
use rustls::pki_types::CertificateDer;
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

pub use self::sqlite::child as sqlite_child;
use self::{
    plan::{Plan, PreparedSql},
    probe::{Probe, Verdict},
    request::{Access, Fetched, Request, Result, Setup, Trouble},
};
use crate::{
    connection_pool::ConnectionPool,
    contract::Contract,
    link::{Dialed, Dialer, Link, Offer, Prepared, Signals, Survey, WantedTools, unreachable},
    own_files::OwnFiles,
    postgres::{authorities, configure, files_in},
    room::{AnswerLimit, Room},
};

/// The most that a read may give before it has room in memory.
const FIRST_TRY_BYTES: usize = 1 << 20;

/// A source's databases: one for all, or one for each owner whom its address names.
pub(crate) struct Databases {
    source: Arc<Source>,
    settings: Arc<Database>,
    own_files: Arc<OwnFiles>,
    limit: AnswerLimit,
    sqlite: Arc<ConnectionPool<sqlite::OpenFile>>,
    sqlite_readers: Arc<sqlite::Readers>,
    postgres: Arc<ConnectionPool<postgres::Connection>>,
    mysql: Arc<ConnectionPool<mysql::Connection>>,
    /// Requests to cancel a query, which shutdown waits for.
    cancellations: TaskTracker,
}

struct DatabaseLink {
    engine: Engine,
    source: Arc<Source>,
    limit: AnswerLimit,
    database: Arc<Database>,
    own_setup: Setup,
    /// How many calls have found row security to be other than it was when it was checked.
    rule_changes: AtomicU64,
    signals: Signals,
}

/// All that decides whether a database's tools must be fitted again.
#[derive(PartialEq)]
struct Listing {
    catalog: Catalog,
    /// A text that changes with row security. Without it, a change cannot be ruled out.
    rules: Option<String>,
}

enum Engine {
    Sqlite(Arc<sqlite::Sqlite>),
    Postgres(Box<postgres::Postgres>),
    Mysql(mysql::Mysql),
    Clickhouse(clickhouse::Clickhouse),
}

#[async_trait]
impl Dialer for Databases {
    async fn dial(self: Arc<Self>, owner: &Principal, _: Instant) -> Dialed {
        Ok(Arc::new(self.link(owner).map_err(|problem| unreachable(problem.message))?))
    }

    async fn close(&self) {
        self.cancellations.close();
        let _ = timeout(Duration::from_secs(1), self.cancellations.wait()).await;
    }
}

impl Databases {
    pub fn new(
        source: &Arc<Source>,
        settings: &Arc<Database>,
        own: &Arc<OwnFiles>,
    ) -> Result<Self, Problem> {
        // There is one connection more than there are calls, for reading the catalog.
        let connections = source.max_concurrent + 1;
        let databases = Self {
            limit: AnswerLimit::new(source.max_response_bytes),
            source: source.clone(),
            settings: settings.clone(),
            own_files: own.clone(),
            sqlite: ConnectionPool::new(connections),
            sqlite_readers: sqlite::Readers::new(source.max_concurrent, settings.max_memory),
            postgres: ConnectionPool::new(connections),
            mysql: ConnectionPool::new(connections),
            cancellations: TaskTracker::new(),
        };
        // A caller's own file may hold any part of the address, so no made-up one can be tried.
        if settings.address.reads_callers_file() {
            return databases.certificates().map(|_| databases);
        }
        databases.link(&Owner::example()).map(|_| databases)
    }

    /// Fills in one owner's address. Connections are made later, as they are needed.
    fn link(&self, owner: &Owner) -> Result<DatabaseLink, Problem> {
        let settings = &self.settings;
        let syntax = if settings.dialect.is_embedded() { Syntax::Path } else { Syntax::Url };
        let address = settings.address.fill_for(owner, syntax)?;
        let wrong = |(message, help): (String, &str)| settings.address.problem(message, help);
        let files = |address: &str| (files_in(address), mysql::files_in(address));
        let engine = match settings.dialect {
            Dialect::Sqlite if self.own_files.holds(&self.own_files.home.join(&address)) => {
                let message = "this is among the deployment's own files, and not a database".into();
                return Err(wrong((
                    message,
                    "keep the database outside secrets/, ledger/ and the state folder",
                )));
            }
            Dialect::Sqlite => {
                let (path, pool) = (self.own_files.home.join(address).into(), self.sqlite.part());
                Engine::Sqlite(
                    sqlite::Sqlite {
                        path,
                        max_memory: settings.max_memory,
                        pool,
                        readers: self.sqlite_readers.clone(),
                        appends: Default::default(),
                    }
                    .into(),
                )
            }
            Dialect::Postgres | Dialect::Mysql
                if files(&address)
                    != files(&settings.address.fill_for(&Owner::example(), syntax)?) =>
            {
                let message = "a caller's name would change the files that `url` names".into();
                return Err(wrong((message, "keep placeholders out of the names of files")));
            }
            Dialect::Postgres => Engine::Postgres(Box::new(postgres::Postgres {
                server: configure("url", &address, self.certificates()?, &self.own_files.home)
                    .map_err(wrong)?,
                database: settings.clone(),
                pool: self.postgres.part(),
                is_pooled: false.into(),
                cancellations: self.cancellations.clone(),
            })),
            Dialect::Mysql => Engine::Mysql(mysql::Mysql {
                server: mysql::Server::new(&address, self.certificates()?, &self.own_files.home)
                    .map_err(wrong)?
                    .into(),
                max_memory: settings.max_memory,
                is_callers: mysql::database_in(&address)
                    != mysql::database_in(&settings.address.fill_for(&Owner::example(), syntax)?),
                pool: self.mysql.part(),
                cancellations: self.cancellations.clone(),
            }),
            Dialect::Clickhouse => Engine::Clickhouse(
                clickhouse::Clickhouse::new(&address, settings.max_memory, self.certificates()?)
                    .map_err(wrong)?,
            ),
        };
        Ok(DatabaseLink {
            engine,
            source: self.source.clone(),
            limit: self.limit.clone(),
            database: settings.clone(),
            own_setup: Setup::own(&settings.settings)?,
            rule_changes: AtomicU64::new(0),
            signals: Signals::default(),
        })
    }

    fn certificates(&self) -> Result<Option<Vec<CertificateDer<'static>>>, Problem> {
        let file = self.settings.ca_file.as_ref();
        file.map(|file| authorities(file, &self.own_files.home)).transpose()
    }
}

#[async_trait]
impl Link for DatabaseLink {
    fn speaks(&self) -> &str {
        self.dialect().name()
    }

    fn signals(&self) -> &Signals {
        &self.signals
    }

    /// Each database checks the statements for itself, so links do not share their offers.
    async fn offer(
        &self,
        wanted: &WantedTools,
        _: &Owner,
        known: Option<&Arc<Offer>>,
    ) -> Result<Arc<Offer>, Failure> {
        let listing = self.list(&wanted.tools).await?;
        // A statement may have been mended by a change to a table that the listing leaves out.
        let known =
            known.filter(|known| listing.rules.is_some() && known.misfits().next().is_none());
        match known.filter(|known| known.is_fitted_to(&listing)) {
            Some(known) => Ok(known.clone()),
            None => self.fit(wanted, listing).await.map(Arc::new),
        }
    }

    async fn survey(&self, deadline: Instant) -> Result<Survey, Failure> {
        self.all_tables(deadline).await.map(Survey::Tables)
    }

    async fn run(
        &self,
        call: &dyn Prepared,
        _: &Contract,
        permit: &Permit<'_>,
    ) -> Result<Unfiltered, Failure> {
        let (request, columns, guarded, lineage) = match call.downcast()? {
            PreparedSql::Described(text) => return Ok(Unfiltered::text(text.clone())),
            PreparedSql::Run { request, columns, guarded, lineage } => {
                (request, columns.clone(), guarded.clone(), lineage.clone())
            }
        };
        let setup = Setup::of_call(&self.database.settings, permit.grant())?;
        let mut room = self.limit.room();
        let mut fetched = self.fetch_within(&mut room, request, &setup, permit.deadline()).await;
        if let Some(sql) = guarded.as_ref().and_then(|it| it.fallback.as_ref())
            && let Err(Trouble::TooCostly | Trouble::Invalid { .. } | Trouble::Failed { .. }) =
                fetched
        {
            tracing::info!("a query failed, and is run again in its slower form");
            let slower = Request { sql: sql.clone(), ..request.clone() };
            fetched = self.fetch_within(&mut room, &slower, &setup, permit.deadline()).await;
        }
        let trouble = match fetched {
            Ok(Fetched { added: Some(0), .. }) => {
                let message = message!(
                    "Nothing was added: the statement found no row to add to. Check the arguments."
                );
                return Err(Failure::rejected(Reason::SourceError, message));
            }
            Ok(Fetched { added, .. }) if matches!(request.access, Access::Append) => {
                return Ok(Unfiltered::added(added));
            }
            // The table was changed under the statement, and its values would be misnamed.
            Ok(Fetched { rows, .. })
                if guarded.is_none() && rows.iter().any(|row| row.len() != columns.len()) =>
            {
                Trouble::failed("the statement gives more columns than it names")
            }
            Ok(Fetched { rows, too_long, .. }) => {
                let rows = Rows { columns, rows, too_long, guarded, lineage };
                return Ok(Unfiltered::rows(rows, room));
            }
            Err(trouble) => trouble,
        };
        self.take_note(&trouble);
        match trouble {
            // The operator's statement fails as any tool does, under `errors` and `denied`.
            Trouble::Invalid { said, .. } | Trouble::Failed { said, .. } if guarded.is_none() => {
                Ok(Unfiltered::error(said))
            }
            trouble => Err(trouble.into()),
        }
    }

    async fn look_up(&self, call: &dyn Prepared, permit: &Permit<'_>) -> Result<Vec<Row>, Failure> {
        let PreparedSql::Run { request, .. } = call.downcast()? else { return Ok(Vec::new()) };
        let setup = Setup::of_call(&self.database.settings, permit.grant())?;
        let fetched = self.fetch(request, &setup, permit.deadline()).await;
        let fetched = fetched.inspect_err(|it| self.take_note(it)).map_err(Trouble::unreachable)?;
        if fetched.too_long { Err(Failure::too_large(request.max_bytes)) } else { Ok(fetched.rows) }
    }
}

impl DatabaseLink {
    fn dialect(&self) -> Dialect {
        self.database.dialect
    }

    /// What the database says of the tables that these tools name.
    async fn list(&self, tools: &[Arc<Tool>]) -> Result<Listing, Failure> {
        if let Engine::Clickhouse(engine) = &self.engine {
            let reviewed = engine.review_constraints(&self.own_setup, self.source.start_timeout);
            reviewed.await.map_err(Trouble::unreachable)?;
        }
        let rules = match self.engine {
            Engine::Clickhouse(_) if !self.database.settings.accept_row_security => {
                let deadline = Instant::now() + self.source.start_timeout;
                let rows = self.texts(clickhouse::ROW_POLICIES, deadline).await;
                rows.ok().map(|rows| rows.concat().concat())
            }
            _ => Some(self.rule_changes.load(Relaxed).to_string()),
        };
        Ok(Listing { catalog: self.catalog(tools).await?, rules })
    }

    async fn catalog(&self, tools: &[Arc<Tool>]) -> Result<Catalog, Failure> {
        let tables = tools.iter().filter_map(|tool| {
            if let Action::Query(tables) = &tool.action { Some(tables) } else { None }
        });
        let rules: Vec<_> = tables.flat_map(|tables| &tables.rules).collect();
        let mut catalog =
            self.catalog_of(&rules, Instant::now() + self.source.start_timeout).await?;
        catalog.definitions = self.definitions(tools).await?;
        Ok(catalog)
    }

    async fn catalog_of(
        &self,
        rules: &[&TableRule],
        deadline: Instant,
    ) -> Result<Catalog, Failure> {
        let dialect = self.dialect();
        let query = |rules: &[&TableRule]| Catalog::query(dialect, rules.iter().copied());
        let mut rows = match self.texts(&query(rules), deadline).await {
            // In SQLite, one view of a table that is gone fails the query for all.
            Err(_) if dialect.is_embedded() => {
                let mut rows = self.texts(&query(&[]), deadline).await?;
                for rule in rules {
                    rows.extend(self.texts(&query(&[rule]), deadline).await.unwrap_or_default());
                }
                rows
            }
            rows => rows?,
        };
        self.find_json(&mut rows, Catalog::COLUMN_PLACES).await?;
        let mut catalog = Catalog::from_rows(dialect, rows);
        if let Some(query) = Catalog::stored_functions_query(dialect) {
            catalog.stored_functions.extend(self.texts(query, deadline).await?.concat());
        }
        if let Some(query) = Catalog::json_test_query(dialect) {
            catalog.tests_json = !self.texts(query, deadline).await?.is_empty();
        }
        Ok(catalog)
    }

    /// Corrects the types in rows of the catalog, where the engine calls JSON text.
    async fn find_json(&self, rows: &mut [Vec<String>], places: [usize; 4]) -> Result<(), Failure> {
        let Engine::Mysql(engine) = &self.engine else { return Ok(()) };
        engine
            .find_json(rows, places, self.source.start_timeout)
            .await
            .map_err(Trouble::unreachable)
    }

    fn take_note(&self, trouble: &Trouble) {
        match trouble {
            Trouble::Connection(failure) if failure.kind == FailureKind::Unreachable => {
                self.signals.closed.cancel()
            }
            // A table or column that the policy names may be gone.
            Trouble::Failed { advice: None, .. } => self.signals.relist.store(true, Relaxed),
            Trouble::RowSecurity { .. } => {
                self.rule_changes.fetch_add(1, Relaxed);
                self.signals.relist.store(true, Relaxed);
            }
            _ => {}
        }
    }

    async fn texts(&self, sql: &str, deadline: Instant) -> Result<Vec<Vec<String>>, Failure> {
        let request = Request::own(sql.into());
        let fetched = self.fetch(&request, &self.own_setup, deadline).await;
        let fetched = fetched.map_err(Trouble::unreachable)?;
        if fetched.too_long {
            return Err(Failure::too_large(request.max_bytes));
        }
        Ok(fetched.texts().collect())
    }

    /// Most results are short, so a read waits for room only once it has proved long, and runs again.
    async fn fetch_within(
        &self,
        room: &mut Room,
        request: &Request,
        setup: &Setup,
        deadline: Instant,
    ) -> Result<Fetched> {
        if !matches!(request.access, Access::Append) && request.max_bytes > FIRST_TRY_BYTES {
            let short = Request { max_bytes: FIRST_TRY_BYTES, ..request.clone() };
            let fetched = self.fetch(&short, setup, deadline).await?;
            if !fetched.too_long {
                return Ok(fetched);
            }
            drop(fetched);
            room.grow_to(request.max_bytes).await;
        }
        self.fetch(request, setup, deadline).await
    }

    async fn fetch(&self, request: &Request, setup: &Setup, deadline: Instant) -> Result<Fetched> {
        // The engine gives up a little earlier than we do, so that a write's outcome is known.
        let time = deadline
            .saturating_duration_since(Instant::now())
            .mul_f32(0.95)
            .max(Duration::from_millis(1));
        match &self.engine {
            Engine::Sqlite(engine) => engine.fetch(request, time).await,
            Engine::Postgres(engine) => engine.fetch(request, setup, time).await,
            Engine::Mysql(engine) => engine.fetch(request, time).await,
            Engine::Clickhouse(engine) => engine.fetch(request, setup, time).await,
        }
    }

    /// Has the database check statements without running them, and gives a verdict for each.
    async fn probe(&self, probes: &[Probe]) -> Result<Vec<Verdict>> {
        let (setup, time) = (&self.own_setup, self.source.start_timeout);
        match &self.engine {
            Engine::Sqlite(engine) => probe::each(probes, |request| engine.probe(request)).await,
            Engine::Postgres(engine) => engine.probe_all(probes, setup, time).await,
            Engine::Mysql(engine) => engine.probe_all(probes, time).await,
            Engine::Clickhouse(engine) => {
                let accepts = self.database.settings.accept_row_security;
                engine.probe_all(probes, setup, accepts, time).await
            }
        }
    }
}
