"""An agent's SQL beside the hand-written tenant query. docs/performance.md has the method."""

import json
import re
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from databases import Postgres, PostgresServer, Sqlite
from harness import Deployment
from sql_answers import agree, share, tables
from sql_corpora import CORPORA
from test_sql_corpora import TPCH_INDEXES, in_sqlite, load_tpch, queries

ROUNDS = 5
ROWS = 1_000_000
LOOKUPS = 200


def lookups(database):
    """The rules, and each query as an agent and as a person would write it."""
    database.run(
        "CREATE TABLE bookings (id integer PRIMARY KEY, tenant_id text, total integer, hidden text)"
    )
    database.run(
        f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ROWS})"
        " INSERT INTO bookings SELECT i, CASE i % 2 WHEN 0 THEN 'north' ELSE 'south' END, i % 997,"
        " 'secret' FROM n"
    )
    database.run("CREATE INDEX by_tenant ON bookings (tenant_id)")
    keys = range(2, ROWS, ROWS // LOOKUPS)
    texts = [f"SELECT id, total FROM bookings WHERE id = {key}" for key in keys]
    rules = 'tables.bookings = { tenant = "tenant_id", columns = ["id", "total"] }'
    return rules, [(sql, f"{sql} AND tenant_id = :tenant") for sql in texts]


def tpch(database):
    rules = share(load_tpch(database))
    for n, index in enumerate(TPCH_INDEXES):
        database.run(f"CREATE INDEX index{n} ON {index}")
    names = "|".join(name for name, _, _ in tables(database))

    def own_rows(table):
        # The planners flatten this into `tenant_id = …` beside the query's own conditions.
        lead, name, alias = table.groups()
        return f"{lead} (SELECT * FROM {name} WHERE tenant_id = :tenant) AS {alias or name}"

    def by_hand(sql):
        # An operator's statement names every column.
        sql = re.sub(r"(sum\(l_quantity\))(\s+FROM)", r"\1 AS quantity\2", sql, count=1)
        return re.sub(rf"(FROM|JOIN|,)\s+({names})\b(?: (\w\d))?", own_rows, sql)

    texts = [q["sql"].strip().rstrip(";") for q in queries("tpch")]
    texts = map(in_sqlite, texts) if database.engine == "sqlite" else texts
    return rules, [(sql, by_hand(sql)) for sql in texts]


def compare(pairs):
    """The two take turns at each query. Gives the median round's times, and the ratios' range."""
    rounds = []
    for turn in range(ROUNDS):
        totals = [0.0, 0.0]
        for pair in pairs:
            for side in (0, 1) if turn % 2 else (1, 0):
                started = time.perf_counter()
                pair[side]()
                totals[side] += time.perf_counter() - started
        rounds.append(totals)
    ratios = [ours / theirs for ours, theirs in rounds]
    _, theirs = rounds[ratios.index(statistics.median(ratios))]
    return theirs, f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def measure(folder, database, workload):
    rules, texts = workload(database)
    database.run("ANALYZE")
    usual = 'source = "db"\neffect = "read"\nmax_items = 10000\nmax_bytes = "1MiB"\n'
    statements = "".join(
        f"[tools.by_hand{n}]\n{usual}sql = {json.dumps(sql)}\n" for n, (_, sql) in enumerate(texts)
    )
    gateway = Deployment(folder)
    gateway.env["EXEAT_LOG"] = "info"
    key = gateway.start(
        f'rate = "100000/s"\n{database.policy()}{statements}[tools.query]\n{usual}{rules}'
    )

    def call(*request):
        return gateway.call(key, *request).data["rows"]

    calls, runs = [], []
    try:
        for n, (sql, by_hand) in enumerate(texts):
            reply = gateway.call(key, "query", {"sql": sql})
            assert agree(sql, reply.data["rows"], call(f"by_hand{n}")), sql
            calls.append((partial(call, "query", {"sql": sql}), partial(call, f"by_hand{n}")))
            sent = gateway.entry(reply)["sql"], by_hand.replace(":tenant", "'north'")
            runs.append([partial(database.run, sql) for sql in sent])
        (seconds, in_engine), (_, whole) = compare(runs), compare(calls)
    finally:
        gateway.stop()
    each = f"{seconds * 1000 / (LOOKUPS if workload is lookups else 1):.3g} ms"
    print(f"| {workload.__name__} | {database.engine} | {each} | {in_engine} | {whole} |")


def main():
    print("| queries | engine | by hand | in the engine | through the gateway |")
    print("|---|---|---|---|---|")
    with PostgresServer() as server:
        for workload in [lookups, tpch] if CORPORA.is_dir() else [lookups]:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                for database in Sqlite(folder / "app.db"), Postgres(server):
                    measure(folder / database.engine, database, workload)


if __name__ == "__main__":
    main()
