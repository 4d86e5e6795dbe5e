"""What each key of a table's rule lets an agent see, and what the ledger says of it."""

import json
import re

import pytest
from databases import WITH_MARIADB
from harness import eventually
from scripted import structured
from setups import tool
from sql_setups import ask, on, query_tool, rows, serve, shared, statement, table

UUID = "6f9619ff-8b86-4011-b42d-00c04fc964ff"
WITHHELD = "[withheld]"
EXTRA = {
    "branch": "Hull",
    "passport": "SECRET",
    "tags": [1, "a", None],
    "car": {"make": "Kia", "vin": "SECRET"},
    "card": "SECRET",
    "mail": "ann@x",
    "driver": 71,
}
ODD = {"branch": {"k": "SECRET"}, "tags": [{"k": "SECRET"}], "car": "SECRET"}
TOOLS = query_tool(
    'tables.bookings = { tenant = "tenant_id", columns = ["id", "total"], redact = ["phone"],'
    ' pseudonym = ["email"], subjects.customer = "customer_id", description = "One per rental",'
    ' comments.total = "In pence", computed = { large = "customer_id + total" } }',
    'tables.fines = { parent = { table = "bookings", column = "booking_id", references = "id" },'
    ' columns = ["id", "booking_id"] }',
    'tables.appeals = { parent = { table = "fines", column = "fine_id", references = "id" },'
    ' columns = ["id"] }',
    'tables.cars = { tenant = "tenant_id", where = "deleted IS NULL", columns = ["id"],'
    " subjects = {} }",
    'tables.trips = { parent = { table = "cars", column = "car_id", references = "id" },'
    ' columns = ["id"] }',
    'tables.depots = { tenant = "tenant_id", where = "closed = 0", columns = [] }',
    'tables.bays = { parent = { table = "depots", column = "depot", references = "code" },'
    ' columns = ["id"] }',
    'tables.countries = { shared = true, columns = ["code"] }',
    'tables.by_number = { tenant = "owner", columns = ["id"] }',
    'tables.by_uuid = { tenant = "owner", columns = ["id"] }',
    'tables.dear = { tenant = "tenant_id", columns = ["id"] }',
    *(
        f'tables.{name} = {{ tenant = "tenant_id", redact = ["extra.card"],'
        ' columns = ["id", "extra.branch", "extra.tags", "extra.car.make"],'
        ' pseudonym = ["extra.mail"], subjects.driver = "extra.driver" }'
        for name in ["in_json", "in_text"]
    ),
)


@pytest.fixture(scope="module", params=WITH_MARIADB)
def fleet(request, new_database, tmp_path_factory):
    db = new_database(request.param)
    table(
        db,
        "bookings",
        "id bigint PRIMARY KEY, tenant_id text, total bigint, phone text, email text,"
        " customer_id bigint",
        "(1, 'north', 10, '555', 'ann@x', 41), (2, 'south', 20, '556', 'ann@x', 42),"
        " (3, 'north', 30, NULL, 'ann@x', 43), (4, 'north', 40, '557', NULL, 44),"
        " (5, 'North', 50, '558', 'bob@x', 45), (6, NULL, 60, '559', 'bob@x', 46)",
    )
    table(db, "fines", "id bigint, booking_id bigint", "(11, 1), (12, 2), (13, 9), (14, NULL)")
    table(db, "appeals", "id bigint, fine_id bigint", "(21, 11), (22, 12), (23, 13), (24, 14)")
    cars = "(1, 'north', NULL), (2, 'north', 'then'), (3, 'south', NULL)"
    table(db, "cars", "id bigint PRIMARY KEY, tenant_id text, deleted text", cars)
    table(db, "trips", "id bigint, car_id bigint", "(31, 1), (32, 2), (33, 3)")
    depots = "('a', 'north', 0), ('a', 'north', 0), ('b', 'north', 0), ('b', 'south', 1),"
    table(db, "depots", "code text, tenant_id text, closed bigint", depots + " ('c', 'north', 1)")
    table(db, "bays", "id bigint, depot text", "(1, 'a'), (2, 'b'), (3, 'c')")
    table(db, "countries", "code text, margin bigint", "('GB', 1)")
    table(db, "by_number", "id bigint, owner bigint", "(1, 7), (2, 8)")
    table(db, "by_uuid", "id bigint, owner uuid", f"(1, '{UUID}'), (2, '{UUID[:-1]}0')")
    table(db, "secrets", "id bigint")
    db.run("CREATE VIEW dear AS SELECT id, tenant_id FROM bookings WHERE total > 15")
    for name, kind in [("in_json", "json"), ("in_text", "text")]:
        values = f"(1, 'north', '{json.dumps(EXTRA)}'), (2, 'north', '{json.dumps(ODD)}'),"
        values += " (3, 'north', '[\"SECRET\"]'), (4, 'south', '{}')"
        table(db, name, f"id bigint, tenant_id text, extra {kind}", values)
    db.run("INSERT INTO in_text VALUES (5, 'north', NULL), (6, 'broken', '{\"branch\": SECRET')")
    with shared(tmp_path_factory, db, TOOLS) as gateway:
        yield gateway


def ids(gateway, name, tenant=None):
    key = tenant and gateway.mint(tenant=tenant)
    return [id for [id] in rows(gateway, f"SELECT id FROM {name} ORDER BY id", key)]


def as_object(value):
    return json.loads(value) if isinstance(value, str) and value != WITHHELD else value


def test_a_tenant_matches_its_own_spelling_only(fleet):
    assert ids(fleet, "bookings") == [1, 3, 4]
    assert ids(fleet, "bookings", "North") == [5]
    assert ids(fleet, "by_number", "7") == ids(fleet, "by_uuid", UUID) == [1]
    others = [("by_number", "007"), ("by_number", "north"), ("by_uuid", UUID.upper())]
    for name, tenant in [*others, ("by_uuid", UUID.replace("-", ""))]:
        reply = ask(fleet, f"SELECT id FROM {name}", fleet.mint(tenant=tenant))
        assert reply.reason or reply.data["rows"] == []
        assert "owner" not in reply.text and tenant not in reply.text


@pytest.mark.parametrize(**on("sqlite", "postgres"))
def test_a_column_that_ignores_case_does_not_merge_tenants(deployment, database):
    kind = "text COLLATE NOCASE"
    if database.engine == "postgres":
        database.run("CREATE EXTENSION citext")
        kind = "citext"
    table(database, "t", f"id bigint, owner {kind}", "(1, 'north'), (2, 'North')")
    serve(deployment, database, query_tool('tables.t = { tenant = "owner", columns = ["id"] }'))
    assert ids(deployment, "t") == [1]


def test_a_row_belongs_to_whom_its_parent_does(fleet):
    assert (ids(fleet, "fines"), ids(fleet, "appeals")) == ([11], [21])
    assert ids(fleet, "appeals", "south") == [22]


def test_where_hides_rows_and_their_children(fleet):
    assert (ids(fleet, "cars"), ids(fleet, "trips")) == ([1], [31])


def test_the_children_of_a_key_that_two_tenants_have_are_nobodys(fleet):
    assert (ids(fleet, "bays"), ids(fleet, "bays", "south")) == ([1], [])


def test_a_parent_without_columns_reads_like_a_table_that_does_not_exist(fleet):
    names = ["depots", "secrets", "absent"]
    replies = [ask(fleet, f"SELECT count(*) FROM {name}") for name in names]
    assert {reply.reason for reply in replies} == {"sql_table"}
    assert len({r.text.replace(name, "") for r, name in zip(replies, names, strict=True)}) == 1


def test_shared_tables_views_and_computed_columns(fleet):
    assert rows(fleet, "SELECT * FROM countries", fleet.mint(tenant="west")) == [["GB"]]
    assert ids(fleet, "dear") == [3, 4]
    assert rows(fleet, "SELECT large FROM bookings WHERE large < 60") == [[51]]


def test_no_condition_can_probe_what_is_redacted_or_a_pseudonym(fleet):
    assert rows(fleet, "SELECT DISTINCT phone FROM bookings") == [["[redacted]"]]
    for probe in ["phone = '555'", "phone IS NULL", "email = 'ann@x'", "email LIKE '%@%'"]:
        assert rows(fleet, f"SELECT id FROM bookings WHERE {probe}") == []


def test_pseudonyms_join_and_group_within_a_tenant_only(fleet):
    grouped = dict(rows(fleet, "SELECT email, count(*) FROM bookings GROUP BY email"))
    assert grouped.pop(None) == 1
    [(ann, count)] = grouped.items()
    assert count == 2 and re.fullmatch("psn_[0-9a-f]{32}", ann)
    joined = "SELECT b.id FROM bookings a JOIN bookings b ON a.email = b.email AND a.id < b.id"
    assert rows(fleet, joined) == [[3]]
    assert rows(fleet, f"SELECT count(*) FROM bookings WHERE email = '{ann}'") == [[2]]
    assert rows(fleet, "SELECT email FROM bookings", fleet.mint(tenant="south")) != [[ann]]


@pytest.mark.parametrize("name", ["in_json", "in_text"])
def test_a_json_column_is_an_object_of_its_named_keys(fleet, name):
    [[ann]] = rows(fleet, "SELECT email FROM bookings WHERE id = 1")
    reply = ask(fleet, f"SELECT extra FROM {name} ORDER BY id")
    first, odd, no_object, *null = [as_object(extra) for [extra] in reply.data["rows"]]
    named = {"branch": "Hull", "tags": [1, "a", None], "car": {"make": "Kia"}, "mail": ann}
    assert first == named | {"card": "[redacted]"}
    assert odd == {"branch": WITHHELD, "tags": [WITHHELD], "car": WITHHELD}
    assert no_object == WITHHELD
    assert null == ([None] if name == "in_text" else [])
    entry = fleet.entry(reply)
    assert entry["subjects"] == ["driver:71"]
    assert {f"{name}.extra.branch", f"{name}.extra.car.make"} <= set(entry["fields"])
    assert entry["withheld"] == [f"{name}.extra.card"]
    text = "extra::text" if fleet.db.engine == "postgres" else "extra"
    assert rows(fleet, f"SELECT id FROM {name} WHERE {text} LIKE '%SECRET%'") == []
    assert rows(fleet, f"SELECT id FROM {name} WHERE {text} LIKE '%Hull%'") == [[1]]


def test_text_that_is_not_json_lets_nothing_out(fleet):
    reply = ask(fleet, "SELECT extra FROM in_text", fleet.mint(tenant="broken"))
    assert "SECRET" not in reply.body.decode() + fleet.log
    assert as_object(reply.data["rows"][0][0]) == WITHHELD


@pytest.mark.parametrize(
    ("engine", "kind", "value"),
    [
        ("sqlite", "JSONB", None),
        ("postgres", "jsonb", None),
        ("postgres", "hstore", "'branch=>Hull, passport=>SECRET'"),
        ("postgres", "pair", "ROW('Hull', 'SECRET')"),
        ("mysql", "json", None),
        ("mariadb", "json", None),
        ("clickhouse", "JSON", None),
        ("clickhouse", "Map(String, String)", "{'branch': 'Hull', 'passport': 'SECRET'}"),
        ("clickhouse", "Tuple(branch String, passport String)", "('Hull', 'SECRET')"),
    ],
)
def test_every_type_with_keys_is_named_by_them(deployment, new_database, engine, kind, value):
    db = new_database(engine)
    if engine == "postgres":
        db.script("CREATE EXTENSION hstore;\nCREATE TYPE pair AS (branch text, passport text)")
    table(db, "t", f"extra {kind}", f"""({value or "'" + json.dumps(EXTRA) + "'"})""")
    whole = query_tool('tables.t = { shared = true, columns = ["extra"] }')
    for tools in [whole, statement("get", "SELECT extra FROM t", "shared = true")]:
        deployment.write_policy(db.policy() + tools)
        assert "named whole" in deployment.exeat("check", code=1).stderr
    serve(deployment, db, whole.replace('"extra"', '"extra.branch"'))
    assert as_object(rows(deployment, "SELECT extra FROM t")[0][0]) == {"branch": "Hull"}


@pytest.mark.parametrize(
    ("sql", "customers"),
    [
        ("SELECT total FROM bookings WHERE id < 4", [41, 43]),
        ("SELECT total FROM bookings ORDER BY total DESC LIMIT 1", [44]),
        ("SELECT total FROM bookings WHERE id = 2", []),
        ("SELECT f.id, b.total FROM fines f JOIN bookings b ON b.id = f.booking_id", [41]),
        ("SELECT b.total FROM trips t LEFT JOIN bookings b ON b.id = t.id", []),
        ("SELECT a.id, b.id FROM bookings a JOIN bookings b ON b.id = a.id + 2", [41, 43]),
        ("SELECT x FROM (SELECT total AS x FROM bookings) AS s WHERE x = 30", [43]),
        ("WITH c AS (SELECT id FROM bookings) SELECT * FROM c WHERE id = 4", [44]),
        ("SELECT DISTINCT total FROM bookings", [41, 43, 44]),
        ("SELECT (SELECT total FROM bookings ORDER BY id LIMIT 1) FROM cars", None),
    ],
)
def test_subjects_are_those_of_the_rows_that_left_or_are_unknown(fleet, sql, customers):
    reply = ask(fleet, sql)
    assert all(len(row) == len(reply.data["columns"]) for row in reply.data["rows"])
    entry = fleet.entry(reply)
    assert entry.get("data", entry).get("subjects_unknown", False) == (customers is None)
    assert sorted(entry.get("subjects", [])) == [f"customer:{id}" for id in customers or []]


def test_the_ledger_has_both_queries_and_the_source_columns(fleet):
    sql = "SELECT n + 1 AS code FROM (SELECT total AS n, phone FROM bookings) s ORDER BY phone"
    reply = ask(fleet, sql)
    entry = fleet.entry(reply)
    assert json.loads(entry["arguments"]) == {"sql": sql}
    assert (entry["fields"], entry["withheld"]) == (["bookings.total"], ["bookings.phone"])
    assert entry["items"] == 3
    assert sorted(row[:1] for row in fleet.db.run(entry["sql"])) == sorted(reply.data["rows"])
    for flag, value, found in [
        ("--field", "bookings.total", True),
        ("--field", "countries.code", False),
        ("--subject", "customer:43", True),
        ("--subject", "customer:42", False),
    ]:
        assert (entry["seq"] in [each["seq"] for each in fleet.query(flag, value)]) == found


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELEKT 1", "sql_syntax"),
        ("DROP TABLE cars", "sql_not_read_only"),
        ("SELECT id FROM secrets", "sql_table"),
        ("SELECT customer_id FROM bookings", "sql_column"),
        ("SELECT file('x')", "sql_function"),
    ],
)
def test_a_refusal_is_recorded_and_counted(fleet, sql, reason):
    before = fleet.metric("exeat_refusals_total", reason=reason, tool="query")
    reply = ask(fleet, sql)
    entry = fleet.entry(reply)
    assert (reply.reason, entry["reason"], entry["outcome"]) == (reason, reason, "refused")
    assert json.loads(entry["arguments"]) == {"sql": sql} and "sql" not in entry
    assert fleet.metric("exeat_refusals_total", reason=reason, tool="query") == before + 1


def test_the_description_shows_what_is_allowed_and_nothing_else(fleet):
    [listed] = fleet.tools(fleet.key).values()
    assert list(listed["inputSchema"]["properties"]) == listed["inputSchema"]["required"] == ["sql"]
    for shown in ["bookings(id", "In pence", "One per rental", "large", "car.make", "[redacted]"]:
        assert shown in listed["description"]
    hidden = "tenant_id|customer_id|depot|deleted|secrets|margin|owner|north|driver"
    assert not re.search(hidden, json.dumps(listed))


@pytest.mark.parametrize(**on("postgres", "clickhouse", "mysql", "mariadb"))
def test_a_table_in_another_schema_with_the_databases_comments(deployment, database):
    postgres, schema = database.engine == "postgres", f"sales_{database.name}"
    database.run(f"CREATE {'SCHEMA' if postgres else 'DATABASE'} {schema}")
    name = f"{schema}.t"
    table(database, name, "id bigint, owner text", "(1, 'north'), (2, 'south')")
    table(database, "t", "id bigint, owner text", "(3, 'north')")
    kinds = {"id": "bigint", "owner": "text"}
    for column, text in [("id", "Its number"), ("owner", "SECRET")]:
        form = "COMMENT ON COLUMN {}.{} IS" if postgres else "ALTER TABLE {} COMMENT COLUMN {}"
        if database.kind == "mysql":
            form = f"ALTER TABLE {{}} MODIFY {{}} {kinds[column]} COMMENT"
        database.run(f"{form.format(name, column)} '{text}'")
    form = "COMMENT ON TABLE {} IS" if postgres else "ALTER TABLE {} MODIFY COMMENT"
    form = form.replace("MODIFY ", "") if database.kind == "mysql" else form
    database.run(f"{form.format(name)} 'All sales'")
    rule = '{ tenant = "owner", columns = ["id"] }'
    serve(deployment, database, query_tool(f'tables."{name}" = {rule}', f"tables.t = {rule}"))
    assert (ids(deployment, name), ids(deployment, "t")) == ([1], [3])
    description = deployment.tools(deployment.key)["query"]["description"]
    assert "Its number" in description and "All sales" in description
    assert "SECRET" not in description


@pytest.mark.parametrize(**on("postgres"))
def test_a_parent_may_have_its_childs_name_in_another_schema(deployment, database):
    database.run("CREATE SCHEMA archive")
    table(database, "t", "id bigint PRIMARY KEY, owner text", "(1, 'north'), (2, 'south')")
    table(database, "archive.t", "id bigint", "(1), (2)")
    tools = query_tool(
        'tables.t = { tenant = "owner", columns = [] }',
        'tables."archive.t" = { parent = { table = "t", column = "id", references = "id" },'
        ' columns = ["id"] }',
    )
    assert ids(serve(deployment, database, tools), "archive.t") == [1]


def test_a_large_schema_is_described_by_a_companion_tool(deployment, database):
    names = [f"c{n}" for n in range(201)]
    table(database, "wide", ", ".join(f"{name} bigint" for name in [*names, "hidden"]))
    table(database, "secrets", "id bigint")
    rule = f"tables.wide = {{ shared = true, columns = {json.dumps(names)} }}"
    serve(deployment, database, query_tool(rule))
    listed = deployment.tools(deployment.key)
    assert sorted(listed) == ["query", "query_describe"]
    description = listed["query"]["description"]
    assert "wide" in description and "query_describe" in description and "c200" not in description
    described = deployment.call(deployment.key, "query_describe", {"table": "wide"})
    assert deployment.entry(described)["subjects"] == []
    assert "c200" in described.text and "hidden" not in described.text
    assert deployment.entry(described)["outcome"] == "released"
    hidden = deployment.call(deployment.key, "query_describe", {"table": "secrets"})
    assert hidden.reason == "sql_table"


@pytest.mark.parametrize(**on("sqlite", "postgres", "mysql"))
def test_bytes_name_one_subject_and_have_one_pseudonym(deployment, database):
    kind = "bytea" if database.kind == "postgres" else "blob"
    value = r"'\x00ff'" if database.kind == "postgres" else "x'00ff'"
    table(database, "t", f"id {kind}, card {kind}", f"({value}, {value})")
    rule = 'columns = ["id"], pseudonym = ["card"], subjects.c = "id"'
    tools = query_tool(f"tables.t = {{ shared = true, {rule} }}")
    lines = ["shared = true", 'pseudonym = ["card"]', 'subjects.c = "id"']
    serve(deployment, database, tools + statement("own", "SELECT id, card FROM t", *lines))
    agents, own = ask(deployment, "SELECT * FROM t"), deployment.call(deployment.key, "own")
    assert agents.data["rows"] == own.data["rows"] and own.data["rows"][0][0] == r"\x00ff"
    assert [deployment.entry(it)["subjects"] for it in (agents, own)] == [[r"c:\x00ff"]] * 2


def test_a_pseudonym_is_the_same_from_every_source(deployment, new_database, source):
    source.add("get", lambda _: structured({"mail": "zoë@x", "number": 42}))
    policy = source.policy + tool("get", "fields = []", 'pseudonym = ["mail", "number"]')
    for engine in WITH_MARIADB:
        db = new_database(engine)
        table(db, "t", "mail text, number bigint", "('zoë@x', 42)")
        hide = 'pseudonym = ["mail", "number"]'
        own = query_tool(f"tables.t = {{ shared = true, {hide} }}", name=engine)
        own += statement(f"{engine}_own", "SELECT mail, number FROM t", "shared = true", hide)
        policy += (db.policy() + own).replace(".db]", f".{engine}]").replace('"db"', f'"{engine}"')
    seen = []
    for key in [deployment.start(policy), deployment.mint(tenant="south")]:
        seen.append([list(deployment.call(key, "get").data.values())])
        for engine in WITH_MARIADB:
            assert rows(deployment, "SELECT * FROM t", key, engine) == seen[-1]
            assert deployment.call(key, f"{engine}_own").data["rows"] == seen[-1]
            assert ask(deployment, "SELECT lower(mail, 1, 2) FROM t", key, engine).reason
    assert len({pseudonym for [row] in seen for pseudonym in row}) == 4
    # A padded key ends in 32 bytes of padding, and ClickHouse's errors quote their query.
    recorded = json.dumps(deployment.query()) + deployment.log
    assert "36" * 32 not in recorded and "5c" * 32 not in recorded.lower()


def test_each_tenant_may_have_a_database_of_its_own(deployment, database, new_database):
    tenants = []
    for id, db in enumerate([database, new_database(database.engine)]):
        table(db, "t", "id bigint", f"({id})")
        tenants.append(db.path.parent.name if db.engine == "sqlite" else db.name)
    database.address = re.sub(rf"\b{tenants[0]}\b", "{tenant}", database.address)
    serve(deployment, database, query_tool('tables.t = { columns = ["id"] }'))
    assert [ids(deployment, "t", tenant) for tenant in tenants] == [[0], [1]]
    homeless = ask(deployment, "SELECT id FROM t")
    assert homeless.reason == "source_unavailable" and "north" not in homeless.text


def test_with_one_operator_a_table_needs_no_tie(deployment, database):
    table(database, "t", "id bigint, mail text", "(1, 'a'), (2, 'b')")
    tools = query_tool('tables.t = { columns = ["id"], pseudonym = ["mail"], where = "id > 1" }')
    serve(deployment, database, tools, top='tenancy = "single"\n')
    [[id, mail]] = rows(deployment, "SELECT * FROM t")
    assert id == 2 and mail.startswith("psn_")


def test_a_new_column_stays_in_and_a_dropped_one_stops_the_tool(deployment, database):
    table(database, "t", "id bigint, n bigint, owner text", "(1, 2, 'north')")
    rule = 'tables.t = { tenant = "owner", columns = ["id", "n"] }'
    serve(deployment, database, query_tool(rule))
    database.run("ALTER TABLE t ADD COLUMN ssn text")
    assert ask(deployment, "SELECT * FROM t").data == {"columns": ["id", "n"], "rows": [[1, 2]]}
    assert ask(deployment, "SELECT ssn FROM t").reason == "sql_column"
    database.run("ALTER TABLE t DROP COLUMN owner")
    reply = ask(deployment, "SELECT id FROM t")
    assert reply.reason and "owner" not in reply.text and "north" not in reply.text
    eventually(lambda: ask(deployment, "SELECT id FROM t").reason == "source_unavailable")


def test_a_view_may_be_redefined_while_it_is_served(deployment, database):
    table(database, "t", "id bigint, gone bigint", "(1, 0), (2, -1)")
    database.run("CREATE VIEW v AS SELECT id FROM t")
    serve(deployment, database, query_tool('tables.v = { shared = true, columns = ["id"] }'))
    assert ids(deployment, "v") == [1, 2]
    database.script("DROP VIEW v;\nCREATE VIEW v AS SELECT id FROM t WHERE abs(gone) = 0")
    assert ids(deployment, "v") == [1]


def test_the_operator_can_allow_more_functions(deployment, database):
    table(database, "t", "id bigint", "(1)")
    name = "sqlite_version" if database.engine == "sqlite" else "version"
    rule = 'tables.t = { shared = true, columns = ["id"] }'
    more = query_tool(rule, f'functions = ["{name}"]', name="more")
    serve(deployment, database, query_tool(rule) + more)
    assert ask(deployment, f"SELECT {name}() FROM t").reason == "sql_function"
    assert "." in rows(deployment, f"SELECT {name}() FROM t", tool="more")[0][0]
    assert name in deployment.tools(deployment.key)["more"]["description"]


@pytest.mark.parametrize(**on("clickhouse"))
def test_a_row_that_the_engine_makes_up_has_no_subject(deployment, database):
    table(database, "people", "id Int64", "(1), (3)")
    tool = query_tool('tables.people = { shared = true, columns = ["id"], subjects.person = "id" }')
    gateway = serve(deployment, database, tool)
    for sql in [
        "SELECT id FROM numbers(4) n LEFT JOIN people p ON id = toInt64(number)",
        "SELECT id FROM people ORDER BY id WITH FILL FROM 0",
    ]:
        reply = ask(gateway, sql)
        assert len(reply.data["rows"]) == 4
        assert sorted(gateway.entry(reply)["subjects"]) == ["person:1", "person:3"]


def test_a_table_that_no_longer_fits_takes_no_other_down(deployment, database):
    for name in "good", "odd":
        table(database, name, "id bigint, n bigint, owner text", "(1, 2, 'north')")
    database.run("CREATE VIEW seen AS SELECT id FROM good")
    rules = [
        f'tables.{it} = {{ tenant = "owner", columns = ["id", "n"] }}' for it in ["good", "odd"]
    ]
    rules += ['tables.seen = { shared = true, columns = ["id"] }']
    serve(deployment, database, query_tool(*rules))
    database.script("ALTER TABLE odd DROP COLUMN n;\nDROP VIEW seen")
    if database.engine == "sqlite":
        database.run("CREATE VIEW seen AS SELECT id FROM gone")
    eventually(lambda: ask(deployment, "SELECT n FROM odd").reason == "sql_table")
    assert ids(deployment, "good") == [1] and "does not fit" in deployment.log
    assert "no column `n`" in deployment.exeat("check", code=1).stderr
