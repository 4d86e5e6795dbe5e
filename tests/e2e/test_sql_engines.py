"""The second wall, and what becomes of a call when its database is slow, locked or gone."""

import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from databases import WITH_MARIADB, Postgres, PostgresServer, Sqlite
from harness import eventually
from setups import at_once, echo
from sql_setups import ask, begin_call, children, on, query_tool, rows, serve, statement, table

pytestmark = pytest.mark.needs("openssl")

RULE = 'tables.t = { tenant = "hidden_owner", columns = ["id", "note"] }'
COUNT = "SELECT count(*) FROM t"
ENDLESS = {
    "sqlite": "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT max(n) FROM r",
    "postgres": "SELECT max(a + b) FROM generate_series(1, 100000) a, generate_series(1, 100000) b",
    "mysql": "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 999)"
    " SELECT max(a.n + b.n + c.n + d.n) FROM r a, r b, r c, r d",
    "clickhouse": "SELECT max(number) FROM numbers(1000000000000000)",
}


def fill(database):
    values = "(1, 'SECRET', 'north'), (2, 'SECRET', 'north'), (3, 'SECRET', 'south')"
    table(database, "t", "id bigint, note text, hidden_owner text", values)
    return database


def adder(value="1", *lines):
    sql = f"INSERT INTO t (id, hidden_owner) SELECT ({value}), :tenant"
    return statement("add", sql, *lines, effect="append")


def is_runnable(thread):
    try:
        return ") R " in (thread / "stat").read_text()
    except OSError:
        return False


def is_working(gateway):
    db = gateway.db
    if db.engine == "postgres":
        mine = f"application_name = 'exeat' AND datname = '{db.name}' AND state = 'active'"
        return db.run(f"SELECT 1 FROM pg_stat_activity WHERE {mine} AND query !~ 'pg_class'") != []
    if db.kind == "mysql":
        mine = "db = database() AND id <> connection_id() AND info LIKE '%RECURSIVE%'"
        return db.run(f"SELECT 1 FROM information_schema.processlist WHERE {mine}") != []
    if db.engine == "clickhouse":
        return db.run("SELECT 1 FROM system.processes WHERE query LIKE '%1000000' || '000%'") != []
    # A thread that has work is runnable at every look, however busy the machine is.
    processes = [gateway.process.pid, *children(gateway)]
    threads = {thread for it in processes for thread in Path("/proc").glob(f"{it}/task/*")}
    for _ in range(10):
        threads = set(filter(is_runnable, threads))
        time.sleep(0.02)
    return bool(threads)


@pytest.mark.parametrize(**on(*WITH_MARIADB))
def test_a_timeout_stops_the_query(deployment, database):
    serve(deployment, fill(database), query_tool(RULE, 'timeout = "1s"'), "max_concurrent = 1")
    assert ask(deployment, ENDLESS[database.kind]).reason == "timeout"
    eventually(lambda: not is_working(deployment))
    assert eventually(lambda: ask(deployment, COUNT).reason is None)


@pytest.mark.parametrize(**on(*WITH_MARIADB))
def test_a_hang_up_stops_the_query(deployment, database):
    serve(deployment, fill(database), query_tool(RULE, 'timeout = "120s"'), "max_concurrent = 1")
    with begin_call(deployment, "query", {"sql": ENDLESS[database.kind]}):
        eventually(lambda: is_working(deployment))
    eventually(lambda: not is_working(deployment))
    assert eventually(lambda: deployment.query("--reason", "cancelled"))[0]["sql"]
    assert rows(deployment, COUNT) == [[2]]


@pytest.mark.parametrize(**on(*WITH_MARIADB))
def test_an_append_that_runs_out_of_time_is_honest(deployment, database):
    serve(deployment, fill(database), adder(ENDLESS[database.kind], 'timeout = "1s"'))
    reply = deployment.call(deployment.key, "add")
    # ClickHouse has no transaction to undo. The others can say so, unless they are slow to.
    assert reply.reason in ["outcome_unknown", *["timeout"] * (database.engine != "clickhouse")]
    eventually(lambda: not is_working(deployment))
    assert database.run(COUNT) == [[3]]


@pytest.mark.parametrize(**on("sqlite", "postgres"))
def test_an_append_waits_for_a_lock_and_outlives_a_hang_up(deployment, database):
    serve(deployment, fill(database), adder())
    database.script("BEGIN EXCLUSIVE" if database.engine == "sqlite" else "BEGIN;\nLOCK t")
    with begin_call(deployment, "add", {}):
        eventually(lambda: deployment.query("--kind", "intent"))
    assert deployment.query("--kind", "call") == []
    database.run("COMMIT")
    [entry] = eventually(lambda: deployment.query("--kind", "call"))
    assert (entry["outcome"], entry["items"], database.run(COUNT)) == ("released", 1, [[4]])


@pytest.mark.parametrize(**on("postgres"))
@pytest.mark.parametrize("when", ["NOT DEFERRABLE", "INITIALLY DEFERRED"])
def test_an_append_whose_connection_dies_is_not_sent_again(deployment, database, when):
    fill(database).script(
        "CREATE SEQUENCE tries;\nCREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        " PERFORM nextval('tries'), pg_terminate_backend(pg_backend_pid()), pg_sleep(9); END $$;\n"
        f"CREATE CONSTRAINT TRIGGER d AFTER INSERT ON t {when} FOR EACH ROW EXECUTE FUNCTION die()"
    )
    reply = serve(deployment, database, adder()).call(deployment.key, "add")
    # Only once COMMIT was sent can the row be there.
    assert reply.reason == ("outcome_unknown" if "INITIALLY" in when else "source_unavailable")
    assert database.run("SELECT nextval('tries')") == [[2]]


@pytest.mark.parametrize(**on("postgres"))
def test_a_query_that_is_ended_by_hand_is_not_run_again(deployment, database):
    serve(deployment, fill(database), query_tool(RULE))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, deployment, ENDLESS["postgres"])
        end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE state = 'active' AND"
        end += f" datname = '{database.name}' AND application_name = 'exeat' AND query ~ '100000'"
        eventually(lambda: database.run(end))
        assert reply.result().reason == "source_unavailable"
    assert rows(deployment, COUNT) == [[2]]


@pytest.mark.parametrize(**on("postgres"))
def test_an_allowed_function_can_neither_write_nor_quote_data(deployment, database):
    fill(database).script(
        "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING 1';\n"
        "CREATE SEQUENCE s;\nCREATE FUNCTION clumsy() RETURNS void LANGUAGE plpgsql AS"
        " $$ BEGIN EXECUTE format('SELECT %L::int', (SELECT note FROM t WHERE id = 3)); END $$"
    )
    own = statement("own", "SELECT wipe() AS n", "shared = true")
    serve(deployment, database, query_tool(RULE, 'functions = ["wipe", "nextval", "clumsy"]') + own)
    replies = [ask(deployment, f"SELECT {call}") for call in ["wipe()", "nextval('s')"]]
    for reply in [*replies, deployment.call(deployment.key, "own")]:
        assert reply.reason == "source_error" and "read-only" in deployment.entry(reply)["error"]
    assert database.run(COUNT) == [[3]]
    reply = ask(deployment, "SELECT clumsy()")
    assert reply.reason == "source_error" and "SECRET" not in reply.text


@pytest.mark.parametrize(**on("sqlite", "clickhouse"))
def test_the_engine_is_told_to_only_read(deployment, database):
    fill(database)
    if database.engine == "clickhouse":
        serve(deployment, database, query_tool(RULE, 'functions = ["getSetting"]'))
        assert rows(deployment, "SELECT getSetting('readonly')") == [[1]]
        return
    database.run("CREATE VIRTUAL TABLE words USING fts4(body)")
    database.script("INSERT INTO words VALUES ('a');\nINSERT INTO words VALUES ('b')")
    own = statement("own", "SELECT optimize(words) AS n FROM words", "shared = true")
    before = database.path.read_bytes()
    assert serve(deployment, database, own).call(deployment.key, "own").reason == "source_error"
    assert database.path.read_bytes() == before


def test_a_query_that_needs_too_much_memory_is_too_costly(deployment, database):
    serve(deployment, fill(database), query_tool(RULE), 'max_memory = "32MiB"')
    greedy = {
        "sqlite": "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r)"
        " SELECT count(DISTINCT printf('%.*c', 9000, 'x') || n) FROM r",
        "postgres": "SELECT count(*) FROM generate_series(1, 1000000000)",
        "mysql": "SELECT length(repeat(note, 100000000)) FROM t",
        "clickhouse": "SELECT uniqExact(number) FROM numbers(10000000000)",
    }
    assert ask(deployment, greedy[database.engine]).reason == "sql_too_costly"
    assert rows(deployment, COUNT) == [[2]]
    assert deployment.metric("exeat_refusals_total", reason="sql_too_costly") == 1


@pytest.mark.parametrize(**on("postgres"))
def test_max_cost_refuses_a_query_before_it_runs(deployment, database):
    rule = RULE.replace('"id", "note"]', '"id"], pseudonym = ["note"]')
    serve(deployment, fill(database), query_tool(rule), "max_cost = 10000")
    assert ask(deployment, ENDLESS["postgres"]).reason == "sql_too_costly"
    assert len(rows(deployment, "SELECT note FROM t")) == 2


@pytest.mark.parametrize(**on("sqlite"))
def test_sqlites_limit_on_patterns(deployment, database):
    serve(deployment, fill(database), query_tool(RULE))
    for length, reason in [(1000, None), (1001, "sql_too_costly")]:
        sql = f"SELECT note LIKE printf('%.*c', {length}, 'x') FROM t"
        assert ask(deployment, sql).reason == reason


def test_an_engines_error_shows_no_data_hidden_name_or_tenant(deployment, database):
    serve(deployment, fill(database), query_tool(RULE))
    on_data = {"sqlite": "json_extract('{}', note)", "postgres": "note::int"}
    on_data["mysql"] = on_data["sqlite"]
    for value in [
        on_data.get(database.engine, "CAST(note AS Int8)"),
        "lower(note, 1, 2)",
        "max(max(id))",
    ]:
        reply = ask(deployment, f"SELECT {value} FROM t")
        assert reply.reason in ["source_error", "sql_syntax", "sql_unsupported"]
        assert not any(word in reply.text for word in ["SECRET", "hidden_owner", "north"])
    assert "SECRET" not in deployment.log and "hidden_owner" not in deployment.log


def certificate(folder, name):
    """A new authority, and from it a certificate for 127.0.0.1."""
    new = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt"]
    new += ["ec_paramgen_curve:P-256", "-days", "2"]
    authority = ["-subj", f"/CN={name}", "-keyout", "ca.key", "-out", f"{name}.pem"]
    signed = ["-subj", "/CN=db", "-CA", f"{name}.pem", "-CAkey", "ca.key"]
    signed += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    for more in [authority, [*signed, "-keyout", "server.key", "-out", "server.crt"]]:
        subprocess.run([*new, *more], cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem"


@pytest.fixture(scope="module")
def secured():
    """A server of these tests' own, with TLS, and a user who has a password and few rights."""
    server = PostgresServer()
    data = server.folder / "data"
    server.stranger, server.authority = certificate(data, "stranger"), certificate(data, "ours")
    for name in ["server.key", "server.crt"]:
        os.chown(data / name, data.stat().st_uid, -1)
    server.configure("ssl = on")
    rules = "host all postgres 127.0.0.1/32 trust\nhost all app 127.0.0.1/32 scram-sha-256\n"
    (data / "pg_hba.conf").write_text(rules)
    with server:
        Postgres(server).run("CREATE USER app PASSWORD 'p@ss word'")
        yield server


@pytest.fixture
def guarded(secured, deployment):
    db = fill(Postgres(secured))
    db.run("GRANT SELECT, INSERT ON t TO app")
    deployment.env["PASSWORD"] = "p%40ss%20word"
    db.address = f'url = "{secured.url(db.name, "app:${PASSWORD}")}"'
    db.trust = f'ca_file = "{secured.authority}"\n'
    return db


def sessions(db):
    joined = "pg_stat_activity JOIN pg_stat_ssl USING (pid)"
    return db.run(f"SELECT pid, ssl FROM {joined} WHERE usename = 'app' AND datname = '{db.name}'")


def test_postgres_over_tls_with_a_password_and_a_few_reused_connections(deployment, guarded):
    serve(deployment, guarded, query_tool(RULE) + adder(), guarded.trust + "max_concurrent = 3")
    assert at_once(lambda _: rows(deployment, COUNT), range(60)) == [[[2]]] * 60
    before = sessions(guarded)
    # One more reads the tables' definitions.
    assert 1 <= len(before) <= 4 and all(ssl for _, ssl in before)
    assert ask(deployment, "SELECT 1 / 0").reason == "source_error"
    assert deployment.call(deployment.key, "add").data == {"ok": True}
    assert sorted(sessions(guarded)) == sorted(before)
    assert "p%40ss" not in deployment.log + deployment.audit("query", "--format", "json").stdout


def test_postgres_is_not_used_with_a_wrong_certificate_password_or_right(deployment, guarded):
    def check(policy, code=0):
        deployment.write_policy(policy + query_tool(RULE) + '[catalogues.all]\ntools = ["*"]\n')
        done = deployment.exeat("check", code=code)
        assert code or "`db` is unavailable" in done.stdout + done.stderr
        return done.stdout + done.stderr

    good = guarded.policy(guarded.trust)
    assert "certificate" in check(good.replace("ours.pem", "stranger.pem"))
    assert "certificate" in check(good.replace("127.0.0.1", "localhost"))
    assert "certificate" in check(guarded.policy().replace('"\n\n', '?sslmode=require"\n'))
    assert "password" in check(good.replace("${PASSWORD}", "wrong"))
    assert "ca_file" in check(good.replace("ours.pem", "absent.pem"), code=1)
    guarded.run("REVOKE SELECT ON t FROM app")
    assert "permission denied" in check(good, code=1)


@pytest.mark.parametrize(**on("postgres"))
def test_a_server_without_tls_is_not_used_in_the_clear(deployment, database, secured):
    serve(deployment, fill(database), query_tool(RULE), f'ca_file = "{secured.authority}"')
    assert ask(deployment, COUNT).reason == "source_unavailable"


def test_a_dead_database_leaves_other_sources_working_and_comes_back(deployment, guarded, source):
    tools = query_tool(RULE) + adder() + source.policy + echo(source)
    serve(deployment, guarded, tools, guarded.trust)
    at_once(lambda _: rows(deployment, COUNT), range(20))
    guarded.server.stop()
    guarded.server.start()
    assert deployment.call(deployment.key, "add").data == {"ok": True}
    guarded.server.stop()
    try:
        assert ask(deployment, COUNT).reason == "source_unavailable"
        assert deployment.call(deployment.key, "add").reason == "source_unavailable"
        assert deployment.call(deployment.key, "echo", {"value": 1}).data == {"value": 1}
        assert "query" in deployment.tools(deployment.key)
    finally:
        guarded.server.start()
    eventually(lambda: ask(deployment, COUNT).reason is None)
    assert rows(deployment, COUNT) == [[3]]


@pytest.mark.parametrize(**on("clickhouse"))
@pytest.mark.parametrize("password", ["p%40ss%20word", "wrong"])
def test_clickhouse_is_sent_the_urls_user_and_password(deployment, database, password):
    fill(database).address = database.address.replace("//", f"//exeat:{password}@")
    reply = ask(serve(deployment, database, query_tool(RULE)), COUNT)
    assert reply.reason == ("source_unavailable" if password == "wrong" else None)
    assert password not in deployment.log + deployment.audit("query", "--format", "json").stdout


@pytest.mark.parametrize("url", ["postgres://app@{}/app", "http://{}/"])
def test_a_database_that_is_down_at_the_start_stops_nothing_else(deployment, source, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        kind, url = "clickhouse" if "http" in url else "postgres", url.format("127.0.0.1:%d")
        policy = f'[sources.db]\nkind = "{kind}"\nurl = "{url % closed.getsockname()[1]}"\n'
        key = deployment.start(policy + query_tool(RULE) + source.policy + echo(source))
        assert ask(deployment, COUNT, key).reason == "source_unavailable"
        assert deployment.call(key, "echo", {"value": 1}).data == {"value": 1}


@pytest.mark.parametrize(**on("sqlite"))
def test_a_sqlite_file_may_be_locked_replaced_or_missing(deployment, database, tmp_path):
    serve(deployment, fill(database), query_tool(RULE, 'timeout = "1s"') + adder())
    database.run("BEGIN EXCLUSIVE")
    assert ask(deployment, COUNT).reason == "timeout"
    database.run("COMMIT")
    assert rows(deployment, COUNT) == [[2]]
    newer = fill(Sqlite(tmp_path / "newer.db"))
    newer.run("DELETE FROM t WHERE id = 1")
    newer.path.replace(database.path)
    assert rows(deployment, COUNT) == [[1]]
    database.path.replace(newer.path)
    assert deployment.call(deployment.key, "add").reason == "source_unavailable"
    assert ask(deployment, COUNT).reason == "source_unavailable" and not database.path.exists()
    newer.path.replace(database.path)
    eventually(lambda: ask(deployment, COUNT).reason is None)


@pytest.mark.parametrize(**on("sqlite"))
def test_sqlite_in_wal_mode_is_read_while_the_application_writes(deployment, database):
    database.run("PRAGMA journal_mode = WAL")
    serve(deployment, fill(database), query_tool(RULE) + adder())
    database.script("BEGIN IMMEDIATE;\nDELETE FROM t")
    assert rows(deployment, COUNT) == [[2]]
    database.run("COMMIT")
    replies = at_once(lambda _: deployment.call(deployment.key, "add"), range(20))
    assert {reply.reason for reply in replies} == {None} and rows(deployment, COUNT) == [[20]]


def as_user(database, user):
    fill(database).address = database.address.replace("//", f"//{user}:@")
    return database


@pytest.mark.parametrize(**on("clickhouse"))
@pytest.mark.parametrize(
    ("user", "level", "memory"),
    [("readonly2", 2, 512 << 20), ("capped", 2, 300_000_000), ("uncached", 1, 0)],
)
def test_a_read_only_clickhouse_user_connects(deployment, database, user, level, memory):
    tools = query_tool(RULE, 'functions = ["getSetting"]') + adder()
    serve(deployment, as_user(database, user), tools)
    told = "SELECT getSetting('readonly'), getSetting('max_memory_usage'), count(*) FROM t"
    assert rows(deployment, told) == [[level, memory, 2]]
    assert deployment.call(deployment.key, "add").reason == "source_error"
    assert ("may not change these" in deployment.log) == (user != "readonly2")


@pytest.mark.parametrize(**on("clickhouse"))
def test_a_clickhouse_profile_that_could_give_wrong_answers_is_named(deployment, database):
    def check(user, tools, code=0):
        policy = database.policy().replace("//", f"//{user}:@") + tools
        deployment.write_policy(policy + '[catalogues.all]\ntools = ["*"]\n')
        done = deployment.exeat("check", code=code)
        return done.stdout + done.stderr

    fill(database)
    own = statement("own", "SELECT id FROM t WHERE hidden_owner = :tenant")
    assert "unavailable" not in check("readonly1", own)
    assert "needs use_query_condition_cache = 0" in check("readonly1", query_tool(RULE), code=1)
    assert "such as max_execution_time" in check("untimed", query_tool(RULE), code=1)
    assert "result_overflow_mode" in check("cut", own)


@pytest.mark.parametrize(**on("clickhouse"))
def test_a_clickhouse_profile_does_not_cut_groups_in_silence(deployment, database):
    groups = "SELECT toString(number) AS n FROM numbers(9) GROUP BY n"
    serve(deployment, as_user(database, "grouped"), statement("groups", groups, "shared = true"))
    assert deployment.call(deployment.key, "groups").reason == "sql_too_costly"


@pytest.mark.parametrize(**on("clickhouse"))
def test_the_limits_come_back_when_a_clickhouse_profile_is_loosened(deployment, database):
    def change(profile):
        database.run(f"ALTER DATABASE {database.name} MODIFY COMMENT '{profile}'")

    def told():
        return deployment.call(deployment.key, "told").data["rows"][0]

    sql = "SELECT getSetting('readonly') AS a, toString(getSetting('max_memory_usage')) AS b"
    change("readonly = 2")
    tools = statement("told", sql, "shared = true") + adder()
    serve(deployment, as_user(database, "changing"), tools)
    change("readonly = 0")
    assert told()[0] > 0
    change("readonly = 1")
    assert told() == [1, "0"]
    change("readonly = 0")
    # A failure has the definitions read again, as they also are every 30 s.
    database.run("DROP TABLE t")
    assert deployment.call(deployment.key, "add").reason
    eventually(lambda: told() == [1, str(512 << 20)])
