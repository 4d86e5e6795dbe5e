"""One agent's query in SQLite keeps no core, lock or memory from other callers."""

import os
import signal
import sqlite3
import subprocess
import sys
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
# Another program's read of a file, which waits this many seconds for the lock.
READ = f"import sqlite3, sys; sqlite3.connect(sys.argv[1], int(sys.argv[2])).execute('{COUNT}')"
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
        eventually(lambda: any(mebibytes(it) > 90 for it in children(deployment)))
        assert not larger.done()
        with begin_call(deployment, "query", {"sql": holding(50)}):
            assert larger.result().reason == "sql_too_costly"
            assert rows(deployment, COUNT) == [[2]]
            assert len(deployment.query("--kind", "call")) == 2


def test_a_slow_read_keeps_neither_reads_nor_appends_out(deployment, database):
    slow = query_tool(RULE, 'timeout = "120s"', name="slow")
    serve(deployment, database, slow + query_tool(RULE, 'timeout = "5s"') + ADD + 'timeout = "9s"')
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


def test_an_append_in_a_hurry_does_not_wait_for_one_with_time(deployment, database):
    quick = ADD.replace("tools.add", "tools.quick") + 'timeout = "8s"'
    serve(deployment, database, query_tool(RULE, 'timeout = "120s"') + ADD + quick)
    with begin_call(deployment, "query", {"sql": SLOW_ROW}), ThreadPoolExecutor() as pool:
        eventually(lambda: is_being_read(database))
        patient = pool.submit(deployment.call, deployment.key, "add")
        eventually(lambda: deployment.query("--kind", "intent"))
        assert deployment.call(deployment.key, "quick").reason is None
        assert patient.result().reason is None and rows(deployment, COUNT) == [[4]]


def test_an_append_keeps_its_place_among_another_programs_long_reads(deployment, database):
    serve(deployment, database, ADD)
    database.script(f"BEGIN;\n{COUNT}")
    later = [sys.executable, "-c", READ, database.path]
    with ThreadPoolExecutor() as pool:
        append = pool.submit(deployment.call, deployment.key, "add")
        eventually(lambda: subprocess.run([*later, "0"], capture_output=True).returncode)
        assert b"locked" in subprocess.run([*later, "1"], capture_output=True).stderr
        database.run("COMMIT")
    assert append.result().reason is None and database.run(COUNT) == [[4]]


def test_behind_a_backup_reads_go_on_and_an_append_adds_nothing(deployment, database):
    serve(deployment, database, query_tool(RULE, 'timeout = "9s"') + ADD + 'timeout = "12s"')
    database.script(f"BEGIN;\n{COUNT}")
    with ThreadPoolExecutor() as pool:
        append = pool.submit(deployment.call, deployment.key, "add")
        while not append.done():
            assert rows(deployment, COUNT) == [[2]]
    database.run("COMMIT")
    assert append.result().reason in ["timeout", "outcome_unknown"]
    assert rows(deployment, COUNT) == [[2]]


def test_a_query_follows_a_path_that_is_changed_to_a_file_of_the_same_shape(
    deployment, database, new_database, tmp_path
):
    other, pointer = new_database("sqlite"), tmp_path / "pointer"
    table(other, "t", "id bigint, owner text", "(7, 'north')")
    pointer.write_text(str(database.path))
    database.address = f'path = "${{file:{pointer}}}"'
    assert rows(serve(deployment, database, query_tool(RULE)), COUNT) == [[2]]
    pointer.write_text(str(other.path))
    eventually(lambda: rows(deployment, COUNT) == [[1]])


def test_the_child_has_the_gateways_time_zone_and_no_other_variable(deployment, database):
    deployment.env = {**deployment.env, "TZ": "EAST-9", "TZDIR": "/"}
    serve(deployment, database, query_tool(RULE))
    assert rows(deployment, "SELECT time('12:00', 'localtime')") == [["21:00:00"]]
    [child] = children(deployment)
    assert Path(f"/proc/{child}/environ").read_text() == "TZ=EAST-9\0TZDIR=/\0"
