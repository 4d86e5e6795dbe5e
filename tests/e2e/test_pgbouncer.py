"""Sources and a fleet behind a real PgBouncer in transaction mode."""

import time
from contextlib import ExitStack

import psycopg
import pytest
from databases import pgbouncer
from fleet import reasons, waiting
from harness import eventually
from relay import Relay
from setups import at_once, echo
from sql_setups import ask, begin_call, query_tool, rows, serve, statement

SCHEMA = """
CREATE TYPE mood AS ENUM ('glad', 'sad');
CREATE TABLE t (id int, owner text, mood mood);
INSERT INTO t VALUES (1, 'north', 'glad'), (2, 'south', 'sad')
"""
LIST = 'params.moods = { type = "array", items = { type = "string" } }'
TOOLS = query_tool('tables.t = { tenant = "owner", columns = ["id", "mood"] }', 'timeout = "2s"')
TOOLS += statement("by", "SELECT mood FROM t WHERE owner = :tenant AND mood IN (:moods)", LIST)
TOOLS += statement("add", "INSERT INTO t VALUES (3, :tenant, 'sad')", effect="append")
TOOLS += statement("told", "SELECT current_setting('app.tenant') AS name", "shared = true")
LEFT_BEHIND = """
    SELECT name FROM pg_prepared_statements
    UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
    UNION ALL SELECT it FROM current_setting('app.tenant', true) AS it WHERE it <> ''"""


def assert_clean(url):
    """Each transaction gets the pool's next connection."""
    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as other:
        assert [other.execute(LEFT_BEHIND).fetchall() for _ in range(4)] == [[]] * 4


def test_a_source_works_and_leaves_nothing_in_the_pools_sessions(deployment, new_database):
    database = new_database("postgres")
    database.script(SCHEMA)
    with pgbouncer(database.server) as port:
        url = f"postgres://postgres@127.0.0.1:{port}/{database.name}"
        database.address = f'url = "{url}"'
        serve(deployment, database, TOOLS, 'settings = { "app.tenant" = "{tenant}" }')
        keys = {"north": deployment.key, "south": deployment.mint(tenant="south")}
        for _ in range(3):
            assert "unavailable" not in deployment.exeat("check").stdout

        def calls(tenant):
            told = deployment.call(keys[tenant], "told").data["rows"]
            by = deployment.call(keys[tenant], "by", {"moods": ["glad", "sad"]}).data["rows"]
            return told + by + rows(deployment, "SELECT id FROM t", keys[tenant])

        expected = [[["north"], ["glad"], [1]], [["south"], ["sad"], [2]]]
        assert at_once(calls, list(keys) * 10) == expected * 10
        assert ask(deployment, "SELECT 1 / (id - 1) FROM t").reason == "source_error"
        endless = "SELECT max(a + b) FROM generate_series(1, 99999) a, generate_series(1, 99999) b"
        assert ask(deployment, endless).reason == "timeout"
        assert deployment.call(deployment.key, "add").data == {"ok": True}
        assert rows(deployment, "SELECT count(*) FROM t") == [[2]]
        assert "tables.t]" in deployment.exeat("draft", url, "--tenant-column=owner").stdout
        assert_clean(url)


@pytest.mark.parametrize(
    "option",
    ["schema={tenant}", "options=-c%20search_path%3D{tenant}", "options=--role%3D{tenant}"],
)
def test_a_tenants_schema_or_role_holds_where_the_pooler_drops_options(
    deployment, new_database, option
):
    database = new_database("postgres")
    database.run("CREATE TABLE t AS SELECT 'public' AS name")
    database.run("CREATE SCHEMA north; CREATE TABLE north.t (name text)")
    tenants = [f"{it}_{database.name}" for it in ["east", "west"]]
    for it in tenants:
        database.run(f"CREATE ROLE {it}; CREATE SCHEMA AUTHORIZATION {it}")
        database.run(f"CREATE TABLE {it}.t AS SELECT '{it}' AS name; GRANT ALL ON {it}.t TO {it}")
    with pgbouncer(database.server) as port:
        url = f"postgres://postgres@127.0.0.1:{port}/{database.name}"
        database.address = f'url = "{url}?{option}"'
        serve(deployment, database, statement("own", "SELECT name FROM t"))
        for it in tenants:
            assert deployment.call(deployment.mint(tenant=it), "own").data["rows"] == [[it]]
        assert_clean(url)


def test_a_pooler_that_passes_for_the_server_is_found_out(deployment, new_database):
    database = new_database("postgres")
    database.run(f"ALTER DATABASE {database.name} SET bytea_output = escape")
    with pgbouncer(database.server, size=3, more="application_name=exeat") as port:
        url = f"postgres://postgres@127.0.0.1:{port}/{database.name}"
        # Three transactions at once fill the pool, whose sessions then take turns.
        with ExitStack() as stack:
            for _ in range(3):
                other = stack.enter_context(psycopg.connect(url, application_name="exeat"))
                other.execute("SELECT 1")
        database.address = f'url = "{url}"'
        serve(deployment, database, statement("bytes", "SELECT 'A'::bytea AS a", "shared = true"))
        for _ in range(20):
            assert deployment.call(deployment.key, "bytes").data["rows"] == [["\\x41"]]


def test_a_hang_up_stops_the_query_behind_the_pooler(deployment, new_database):
    database = new_database("postgres")
    running = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = '{}'"
    with pgbouncer(database.server) as port:
        database.address = f'url = "postgres://postgres@127.0.0.1:{port}/{database.name}"'
        slow = "SELECT pg_sleep(300)::text AS slept", "shared = true", 'timeout = "300s"'
        serve(deployment, database, statement("slow", *slow))
        with begin_call(deployment, "slow", {}):
            eventually(lambda: database.run(running.format(database.name)))
        eventually(lambda: not database.run(running.format(database.name)))
        assert_clean(f"postgres://postgres@127.0.0.1:{port}/{database.name}")


def test_a_read_takes_one_round_trip(deployment, new_database):
    database = new_database("postgres")
    database.script(SCHEMA)
    with Relay(database.server.port, delay=0.25) as relay:
        database.address = database.address.replace(f":{database.server.port}/", f":{relay.port}/")
        serve(deployment, database, TOOLS, 'settings = { "app.tenant" = "{tenant}" }')

        def seconds():
            start = time.monotonic()
            assert deployment.call(deployment.key, "by", {"moods": ["glad"]}).data["rows"]
            return time.monotonic() - start

        assert any(seconds() < 0.5 for _ in range(10))


def test_a_fleet_shares_keys_budgets_and_approvals(fleet, source):
    tools = echo(source, 'budget = "5/day"')
    tools += echo(source, 'subjects.customer = "value"', 'max_subjects = "2/day"', name="find")
    tools += echo(source, "approval = true", name="pay", effect="irreversible")
    with pgbouncer(fleet.server, size=3) as port:
        fleet.url = fleet.url.replace(f":{fleet.server.port}/", f":{port}/")
        key = fleet.start(source.policy + tools, size=2)
        fleet.wait_until_in_touch()
        assert reasons(fleet.call_each(key, "echo", 12)) == {None: 5, "budget_spent": 7}
        found = [fleet[n % 2].call(key, "find", {"value": n % 3}).reason for n in range(4)]
        assert found == [None, None, "subject_limit", None]
        fleet[1].exeat("approve", waiting(fleet[0].call(key, "pay")))
        assert fleet[1].call(key, "pay").reason is None
        assert_clean(fleet.url)
        for gateway in fleet:
            gateway.stop()
