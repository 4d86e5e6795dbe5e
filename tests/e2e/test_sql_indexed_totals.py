"""Where an index answers a count alone, its people are looked up afterwards, and are the same."""

import itertools
import random

import pytest
from databases import MYSQLS
from sql_setups import ask, query_tool, serve, shared, table

# Keys too large for a float.
BASE = 2**62
RERUN = "is run again"


def rules(kind):
    return [
        f'tables.{kind}_orders = {{ tenant = "tenant_id", where = "gone = 0",'
        ' columns = ["id", "slot", "total"], subjects = { person = "person", clerk = "clerk" } }',
        f'tables.{kind}_lines = {{ columns = ["id", "order_id", "qty"],'
        f' parent = {{ table = "{kind}_orders", column = "order_id", references = "id" }} }}',
    ]


@pytest.fixture(scope="module", params=["sqlite", *MYSQLS])
def shop(request, new_database, tmp_path_factory):
    """The `plain` tables have the rows of the `quick` ones, and no index but their key."""
    db, rng = new_database(request.param), random.Random(0)
    # Slot n has the nth way to fill up to three rows with two people and nobody.
    slots = [it for n in (1, 2, 3) for it in itertools.product(["1", "2", "NULL"], repeat=n)]
    orders = [
        (owner, gone, slot, person)
        for slot, people in enumerate(slots)
        for owner, gone, person in [
            ("south", 0, 3),
            *(("north", 0, it) for it in people),
            ("north", 1, 4),
        ]
    ]
    order_rows = ", ".join(
        f"({BASE + n}, '{owner}', {gone}, {slot}, {person}, '{rng.choice('kkkK')}', {n % 7})"
        for n, (owner, gone, slot, person) in enumerate(orders)
    )
    lines = (f"({n}, {BASE + rng.randrange(len(orders))}, {rng.randrange(60)})" for n in range(200))
    line_rows = ", ".join(lines)
    key = f"id {'integer' if db.kind == 'sqlite' else 'bigint'} PRIMARY KEY"
    for kind in "plain", "quick":
        columns = (
            "tenant_id varchar(9), gone int, slot int, person int, clerk varchar(9), total int"
        )
        table(db, f"{kind}_orders", f"{key}, {columns}", order_rows)
        table(db, f"{kind}_lines", "id bigint PRIMARY KEY, order_id bigint, qty int", line_rows)
    db.run("CREATE INDEX by_slot ON quick_orders (tenant_id, slot, gone)")
    table(db, "slots", "n int", ", ".join(f"({n})" for n in range(100)))
    slots = 'tables.slots = { shared = true, columns = ["n"] }'
    tool = query_tool("max_items = 500", *rules("plain"), *rules("quick"), slots)
    with shared(tmp_path_factory, db, tool) as gateway:
        yield gateway


def outcome(shop, sql, kind):
    reply = ask(shop, sql.replace("ORDERS", f"{kind}_orders").replace("LINES", f"{kind}_lines"))
    entry = shop.entry(reply)
    marks = {name: entry.get("data", {}).get(name) for name in ("total", "subjects_unknown")}
    return (reply.data["rows"], sorted(entry["subjects"]), marks), "#row`" in entry["sql"]


def compare(shop, sql, is_looked_up=True):
    reruns = shop.log.count(RERUN)
    expected, _ = outcome(shop, sql, "plain")
    assert outcome(shop, sql, "quick") == (expected, is_looked_up), sql
    assert shop.log.count(RERUN) == reruns, sql
    return expected


def test_each_group_is_told_apart_by_itself(shop):
    found = set()
    for slot in range(40):
        sql = "SELECT n, count(o.id) FROM slots LEFT JOIN ORDERS o ON o.slot = n"
        _, people, _ = compare(shop, f"{sql} GROUP BY n ORDER BY n LIMIT 1 OFFSET {slot}")
        found.add(tuple(it for it in people if it.startswith("person")))
    assert found == {(), ("person:1",), ("person:2",)}


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM ORDERS WHERE slot = {}",
        "SELECT slot, count(*) FROM ORDERS WHERE slot < 3 + {} GROUP BY 1"
        " ORDER BY 2 DESC, 1 LIMIT 2",
        "SELECT count(*), sum(CASE WHEN slot = {} THEN 1 ELSE 0 END) FROM ORDERS WHERE slot >= 0",
        "SELECT qty, count(*) FROM LINES WHERE qty IN ({}, 50) GROUP BY qty ORDER BY 1",
        "SELECT slot, sum(qty) FROM ORDERS o LEFT JOIN LINES l ON l.order_id = o.id AND qty < 20"
        " GROUP BY slot HAVING slot = {}",
        "SELECT n, count(l.id) FROM slots LEFT JOIN LINES l ON qty = n WHERE n = {} GROUP BY n",
        "WITH RECURSIVE d (n) AS (SELECT {} UNION ALL SELECT n + 1 FROM d WHERE n < 4)"
        " SELECT n, count(o.id) FROM d LEFT JOIN ORDERS o ON slot BETWEEN n AND n"
        " GROUP BY 1 ORDER BY 1",
        "WITH c AS (SELECT slot, count(*) AS k FROM ORDERS GROUP BY slot)"
        " SELECT sum(k) FROM c WHERE slot IN (0, {})",
        "SELECT count(*) FROM ORDERS WHERE slot = {}"
        " UNION SELECT n FROM slots WHERE n < 3 ORDER BY 1",
    ],
)
def test_the_same_people_with_and_without_an_index(shop, sql):
    for slot in 1, 3, 4, 15, 18, 32:
        compare(shop, sql.format(slot))


def test_a_case_that_picks_one_row_is_no_way_round(shop):
    sql = f"SELECT sum(CASE WHEN id = {BASE + 4} THEN slot END) FROM ORDERS WHERE slot >= 0"
    rows, people, _ = compare(shop, sql)
    assert rows == [[1]] and "person:2" in people and "person:1" not in people


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT slot, sum(total) FROM ORDERS GROUP BY 1 ORDER BY 1",
        "SELECT slot, count(*), max(id) FROM ORDERS GROUP BY 1 ORDER BY 1",
        "SELECT order_id, count(*) FROM LINES GROUP BY 1 ORDER BY 1",
        "SELECT slot, count(*), lag(count(*)) OVER (ORDER BY slot) FROM ORDERS"
        " GROUP BY 1 ORDER BY 1",
        "SELECT sum(x) FROM (SELECT CASE WHEN slot = 1 THEN count(*) END AS x FROM ORDERS"
        " GROUP BY slot) s",
    ],
)
def test_other_groups_read_their_people_at_once(shop, sql):
    compare(shop, sql, is_looked_up=False)


def test_a_group_with_more_keys_than_a_list_can_hold(shop):
    sql = "SELECT count(*) FROM ORDERS, slots a, slots b, slots c WHERE slot = 1 AND a.n < 90"
    (rows, people, _), _ = outcome(shop, sql, "quick")
    assert rows == [[900_000]] and "person:2" in people
    assert RERUN in shop.log


def test_a_new_column_is_not_taken_for_sqlites_row_key(deployment, new_database):
    db = new_database("sqlite")
    table(db, "t", "tenant_id text, slot int, person int", "('north', 1, 7), ('north', 2, 8)")
    db.run("CREATE INDEX by_slot ON t (tenant_id, slot)")
    rule = 'tables.t = { tenant = "tenant_id", columns = ["slot"], subjects.person = "person" }'
    serve(deployment, db, query_tool(rule))
    for change in "SELECT 1", "ALTER TABLE t ADD COLUMN _rowid_ int DEFAULT 1":
        db.run(change)
        entry = deployment.entry(ask(deployment, "SELECT slot, count(*) FROM t GROUP BY slot"))
        assert sorted(entry["subjects"]) == ["person:7", "person:8"]
