"""One agent's query in SQLite keeps no core, lock or memory from other callers."""

import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import eventually
from sql_setups import ask, begin_call, children, query_tool, rows, serve, statement, table

RULE = 'tables.t = { tenant = "owner", columns = ["id"] }'
COUNT = "SELECT count(*) FROM t"
ADD = statement("add", "INSERT INTO t VALUES (9, :tenant)", effect="append")
# SQLite cannot interrupt these searches, which take minutes for one row.
SEARCH = "printf('%.*c', 16000000 + id + {}, 'a') LIKE '%' || printf('%.*c', 990, 'a') || 'b'"
SLOW_ROW = f"SELECT {', '.join(map(SEARCH.format, range(8)))} FROM t"
NUMBERS = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r)"


@pytest.fixture
def database(new_database):
    database = new_database("sqlite")
    table(database, "t", "id bigint, owner text", "(1, 'north'), (2, 'north'), (3, 'south')")
    return database


def is_being_read(database):
    """Outside WAL mode, as here, a read keeps the application from writing."""
    database.run("PRAGMA busy_timeout = 0")
    try:
        database.script("BEGIN EXCLUSIVE;\nROLLBACK")
    except sqlite3.OperationalError:
        return True
    return False


def holding(mebibytes):
    """A query that takes about so much memory, and then goes on."""
    rows = f"SELECT printf('%.*c', 100000, 'x') || n AS big FROM r LIMIT {mebibytes * 10}"
    return f"{NUMBERS}, h AS MATERIALIZED ({rows}) SELECT max(n + length(big)) FROM h CROSS JOIN r"


def test_a_timeout_ends_a_query_in_the_middle_of_a_row(deployment, database):
    serve(deployment, database, query_tool(RULE, 'timeout = "2s"'), "max_concurrent = 1")
    assert ask(deployment, SLOW_ROW).reason == "timeout"
    eventually(lambda: not children(deployment))
    assert not is_being_read(database)
    assert eventually(lambda: ask(deployment, COUNT).reason is None)


def test_a_query_ends_with_a_gateway_that_is_killed(deployment, database):
    serve(deployment, database, query_tool(RULE, 'timeout = "120s"'))
    with begin_call(deployment, "query", {"sql": SLOW_ROW}):
        eventually(lambda: is_being_read(database))
        deployment.stop(signal.SIGKILL)
        eventually(lambda: not is_being_read(database))


def test_one_process_serves_query_after_query_and_is_replaced_if_it_dies(deployment, database):
    serve(deployment, database, query_tool(RULE))
    assert rows(deployment, COUNT) == [[2]]
    [child] = children(deployment)
    assert ask(deployment, "SELECT abs(-9223372036854775807 - 1)").reason == "source_error"
    assert rows(deployment, "SELECT char(9, 10, 13), x'0a09', NULL") == [
        ["\t\n\r", "\\x0a09", None]
    ]
    assert children(deployment) == [child]
    os.kill(child, signal.SIGKILL)
    assert rows(deployment, COUNT) == [[2]]


def test_of_queries_that_pass_max_memory_together_the_largest_is_refused(deployment, database):
    serve(deployment, database, query_tool(RULE, 'timeout = "120s"'), 'max_memory = "128MiB"')

    def mebibytes(child):
        return (
            int(Path(f"/proc/{child}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
            >> 20
        )

    with ThreadPoolExecutor() as pool:
        larger = pool.submit(ask, deployment, holding(110))
        eventually(lambda: any(mebibytes(it) > 110 for it in children(deployment)))
        assert not larger.done()
        with begin_call(deployment, "query", {"sql": holding(50)}):
            assert larger.result().reason == "sql_too_costly"
            assert rows(deployment, COUNT) == [[2]]
            assert len(deployment.query("--kind", "call")) == 2


def test_a_slow_read_keeps_neither_reads_nor_appends_out(deployment, database):
    slow = query_tool(RULE, 'timeout = "120s"', name="slow")
    serve(deployment, database, slow + query_tool(RULE, 'timeout = "3s"') + ADD + 'timeout = "8s"')
    south, answered = deployment.mint(tenant="south"), 0
    with begin_call(deployment, "slow", {"sql": SLOW_ROW}), ThreadPoolExecutor() as pool:
        eventually(lambda: is_being_read(database))
        append = pool.submit(deployment.call, deployment.key, "add")
        while not append.done():
            assert rows(deployment, COUNT, south) == [[1]]
            answered += 1
        assert append.result().reason is None and answered > 3
        assert rows(deployment, COUNT) == [[3]]
        # The slow read has started again, and was not refused.
        eventually(lambda: is_being_read(database))
        assert "slow" not in [it["tool"] for it in deployment.query("--kind", "call")]


def test_an_append_that_another_programs_read_keeps_out_adds_nothing(deployment, database):
    serve(deployment, database, query_tool(RULE, 'timeout = "2s"') + ADD + 'timeout = "4s"')
    database.script(f"BEGIN;\n{COUNT}")
    with ThreadPoolExecutor() as pool:
        append = pool.submit(deployment.call, deployment.key, "add")
        while not append.done():
            assert rows(deployment, COUNT) == [[2]]
    database.run("COMMIT")
    assert append.result().reason in ["timeout", "outcome_unknown"]
    assert rows(deployment, COUNT) == [[2]]
