"""A statement that is run again and again is kept ready, and still gives today's answer."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually
from setups import at_once
from sql_setups import serve, statement

OFTEN = 12
ID = 'params.id = { type = "string" }'


def repeated(deployment, tool, arguments=None, key=None):
    """The rows of the last of many calls, which must all be the same."""
    replies = [deployment.call(key or deployment.key, tool, arguments) for _ in range(OFTEN)]
    assert len({reply.text for reply in replies}) == 1
    return replies[-1].data["rows"]


def test_postgres_prepares_a_busy_statement(deployment, new_database):
    count = "SELECT count(*) AS n FROM pg_prepared_statements"
    serve(deployment, new_database("postgres"), statement("count", count, "shared = true"))
    counts = [deployment.call(deployment.key, "count").data["rows"] for _ in range(3 * OFTEN)]
    assert counts[0] == [[0]]
    assert [[1]] in counts


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_table_that_is_made_anew_is_read_at_once(deployment, new_database, engine):
    database = new_database(engine)
    database.script("CREATE TABLE t (id int, name text);\nINSERT INTO t VALUES (1, 'old')")
    tool = statement("name", "SELECT name FROM t WHERE id = :id", ID, "shared = true")
    serve(deployment, database, tool)
    assert repeated(deployment, "name", {"id": "1"}) == [["old"]]
    database.script(
        "DROP TABLE t;\nCREATE TABLE t (name text, id text);\nINSERT INTO t VALUES ('new', '1')"
    )
    assert repeated(deployment, "name", {"id": "1"}) == [["new"]]


def test_one_tenants_plan_does_not_serve_another(deployment, new_database):
    database = new_database("postgres")
    database.run(
        "CREATE FUNCTION tenant() RETURNS text IMMUTABLE LANGUAGE plpgsql"
        " AS $$ BEGIN RETURN current_setting('app.tenant'); END $$"
    )
    tool = statement("whose", "SELECT tenant() AS name", "shared = true")
    serve(deployment, database, tool, 'settings = { "app.tenant" = "{tenant}" }')
    south = deployment.mint(tenant="south")
    assert repeated(deployment, "whose") == [["north"]]
    assert repeated(deployment, "whose", key=south) == [["south"]]


def test_the_literal_now_does_not_stand_still(deployment, new_database):
    tool = statement("time", "SELECT 'now'::timestamptz AS at", "shared = true")
    serve(deployment, new_database("postgres"), tool)
    assert len({deployment.call(deployment.key, "time").text for _ in range(OFTEN)}) == OFTEN


def test_no_statement_changes_the_settings_of_the_next(deployment, new_database):
    database = new_database("postgres")
    change = "set_config('bytea_output', 'escape', false)"
    database.run("CREATE TABLE t (said text)")
    tools = statement("read", f"SELECT {change} AS said", "shared = true")
    tools += statement("add", f"INSERT INTO t VALUES ({change})", "shared = true", effect="append")
    tools += statement("bytes", "SELECT 'A'::bytea AS a", "shared = true")
    serve(deployment, database, tools)
    for tool in "read", "add":
        assert deployment.call(deployment.key, tool).reason is None
        assert repeated(deployment, "bytes") == [["\\x41"]]


def test_sqlite_takes_appends_and_reads_at_once(deployment, new_database):
    database = new_database("sqlite")
    database.run("CREATE TABLE t (owner text, id text UNIQUE)")
    tools = statement("add", "INSERT INTO t VALUES (:tenant, :id)", ID, effect="append")
    tools += statement("count", "SELECT count(*) AS n FROM t WHERE owner = :tenant")
    serve(deployment, database, tools)

    def add_and_count(number):
        added = deployment.call(deployment.key, "add", {"id": str(number % 40)})
        assert deployment.call(deployment.key, "count").data["rows"][0][0] > 0
        return added.reason

    reasons = at_once(add_and_count, range(50))
    assert (reasons.count(None), reasons.count("source_error")) == (40, 10)
    # No lock is left behind.
    database.run("DELETE FROM t")


def test_a_refused_append_takes_no_other_of_its_group_along(deployment, new_database):
    database = new_database("sqlite")
    database.run("CREATE TABLE t (owner text, id text)")
    refuse = "WHEN NEW.id = '3' BEGIN SELECT RAISE(ROLLBACK, 'no'); END"
    database.run(f"CREATE TRIGGER refuse AFTER INSERT ON t {refuse}")
    add = statement("add", "INSERT INTO t VALUES (:tenant, :id)", ID, effect="append")
    serve(deployment, database, add)

    def append(number):
        return deployment.call(deployment.key, "add", {"id": str(number)}).reason

    # The lock makes them wait together.
    database.run("BEGIN IMMEDIATE")
    with ThreadPoolExecutor(8) as pool:
        reasons = pool.map(append, range(8))
        eventually(lambda: len(deployment.query("--kind=intent")) == 8)
        database.run("ROLLBACK")
    assert list(reasons) == [None] * 3 + ["source_error"] + [None] * 4
    assert sorted(int(id) for [id] in database.run("SELECT id FROM t")) == [0, 1, 2, 4, 5, 6, 7]


def test_an_argument_takes_a_columns_new_type_at_once(deployment, new_database):
    database = new_database("postgres")
    database.script("CREATE TABLE t (at date);\nINSERT INTO t VALUES ('2026-03-05')")
    since = "SELECT count(*) AS n FROM t WHERE at >= :id"
    serve(deployment, database, statement("since", since, ID, "shared = true"))
    noon = {"id": "2026-03-05T12:00:00"}
    assert repeated(deployment, "since", noon) == [[1]]
    database.run("ALTER TABLE t ALTER at TYPE timestamp")
    assert repeated(deployment, "since", noon) == [[0]]


def test_an_append_commits_under_a_role_with_fewer_rights(deployment, new_database):
    database = new_database("postgres")
    role = f"clerk_{database.name}"
    database.run(f"CREATE ROLE {role}; CREATE TABLE t (owner text); GRANT ALL ON t TO {role}")
    add = statement("add", "INSERT INTO t VALUES (:tenant)", effect="append")
    serve(deployment, database, add, f'settings = {{ role = "{role}" }}')
    assert deployment.call(deployment.key, "add").reason is None
    assert database.run("SELECT owner FROM t") == [["north"]]
