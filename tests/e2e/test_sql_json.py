"""A JSON column keeps its form: what is absent, null, a list or withheld reads as just that."""

import json
import random

import pytest
from databases import WITH_MARIADB, NewPostgresServer, Postgres, PostgresServer
from sql_setups import ask, on, query_tool, rows, serve, shared, statement, table

WITHHELD = "[withheld]"
FLAT = [
    {"coupon": "A"},
    {},
    {"coupon": None},
    {"tags": [], "coupon": "B"},
    {"tags": [1, "a'\"\\", None, True, 0.1234567890123456]},
    {"car": {}},
    {"car": None},
    {"car": {"make": "Kia"}, "coupon": 9007199254740993},
]
LINES = [{"q": 2, "sku": "SECRET", "who": 7}, {"sku": "SECRET", "who": 8}, {"q": None, "who": None}]
DEEP = [
    {"lines": LINES, "card": "SECRET", "mails": ["a@x", None, "a@x"]},
    {"lines": []},
    {"lines": {"q": "SECRET"}, "mails": {"k": "SECRET"}},
    {"lines": [1, [{"q": "SECRET"}], 0.1234567890123456]},
    ["SECRET"],
]
FLAT_KEYS = '["id", "meta.coupon", "meta.tags", "meta.car.make"]'
TOOLS = (
    query_tool(
        f"tables.flat = {{ shared = true, columns = {FLAT_KEYS} }}",
        'tables.deep = { shared = true, columns = ["id", "meta.lines"] }',
    )
    + query_tool(
        'tables.deep = { shared = true, columns = ["id", "meta.lines[].q"], redact = ["meta.card"],'
        ' pseudonym = ["meta.mails"], subjects.driver = "meta.lines[].who" }',
        name="inside",
    )
    + statement(
        "lines", "SELECT meta FROM deep ORDER BY id", "shared = true", 'fields = ["meta.lines"]'
    )
)
CONDITIONS = {
    "sqlite": [
        "json_type(meta, '$.coupon') IS NOT NULL",
        "json_type(meta, '$.coupon') = 'null'",
        "json_type(meta, '$.car') = 'object'",
        "json_type(meta, '$.car.make') IS NULL",
        "meta -> 'coupon' IS NULL",
        "json(meta) = '{}'",
        """json(meta) = '{"tags":[],"coupon":"B"}'""",
        "(SELECT count(*) FROM json_each(meta)) = 1",
        "json_array_length(meta, '$.tags') = 0",
        "meta ->> 'coupon' = 9007199254740993",
    ],
    "postgres": [
        "meta ? 'coupon'",
        "meta ?| ARRAY['tags', 'car']",
        "meta ?& ARRAY['tags', 'coupon']",
        "meta -> 'car' ? 'make'",
        "jsonb_typeof(meta -> 'coupon') = 'null'",
        "meta -> 'coupon' IS NULL",
        "meta = '{}'",
        """meta = '{"coupon": "A"}'""",
        """meta @> '{"coupon": null}'""",
        """meta <@ '{"coupon": "A"}'""",
        "(SELECT count(*) FROM jsonb_object_keys(meta)) = 1",
    ],
    "mysql": [
        "JSON_CONTAINS_PATH(meta, 'one', '$.coupon')",
        "JSON_TYPE(JSON_EXTRACT(meta, '$.coupon')) = 'NULL'",
        "JSON_TYPE(JSON_EXTRACT(meta, '$.car')) = 'OBJECT'",
        "JSON_EXTRACT(meta, '$.car.make') IS NULL",
        "JSON_LENGTH(meta) = 1",
        "JSON_LENGTH(meta, '$.tags') = 0",
        "JSON_UNQUOTE(JSON_EXTRACT(meta, '$.coupon')) = '9007199254740993'",
        """JSON_CONTAINS(meta, '{"coupon": "A"}')""",
    ],
    "clickhouse": [
        "JSONHas(meta, 'coupon')",
        "JSONHas(meta, 'car', 'make')",
        "JSONType(meta, 'car') = 'Object'",
        "JSONLength(meta) = 1",
        "JSONExtractKeys(meta) = ['tags', 'coupon']",
        "JSONExtractRaw(meta, 'coupon') = 'null'",
        "meta = '{}'",
    ],
}


@pytest.fixture(scope="module", params=WITH_MARIADB)
def orders(request, new_database, tmp_path_factory):
    db = new_database(request.param)
    kind = "jsonb" if db.engine == "postgres" else "json"
    for name, documents in [("flat", FLAT), ("deep", DEEP)]:
        texts = [json.dumps(document).replace("'", "''") for document in documents]
        if db.kind in ["clickhouse", "mysql"]:
            texts = [text.replace("\\", "\\\\") for text in texts]
        values = ", ".join(f"({id}, '{text}')" for id, text in enumerate(texts))
        table(db, name, f"id bigint, meta {kind}", values)
    with shared(tmp_path_factory, db, TOOLS) as gateway:
        yield gateway


def documents(reply):
    return [json.loads(it) if isinstance(it, str) and it != WITHHELD else it for [it] in reply]


def test_a_column_whose_keys_are_all_named_reads_as_it_is_stored(orders):
    reply = ask(orders, "SELECT meta FROM flat ORDER BY id")
    assert documents(reply.data["rows"]) == FLAT and "_capped" not in reply.data
    assert "fields_unknown" not in orders.entry(reply)["data"]


def test_conditions_on_keys_find_the_rows_that_the_database_finds(orders):
    for condition in CONDITIONS[orders.db.kind]:
        sql = f"SELECT id FROM flat WHERE {condition} ORDER BY id"
        expected = orders.db.run(sql)
        assert 0 < len(expected) < len(FLAT), condition
        assert rows(orders, sql) == expected, condition


def test_objects_stay_in_and_the_model_is_told(orders):
    reply = ask(orders, "SELECT meta FROM deep ORDER BY id")
    assert documents(reply.data["rows"]) == [
        {"lines": [WITHHELD] * 3},
        {"lines": []},
        {"lines": WITHHELD},
        {"lines": [1, WITHHELD, 0.1234567890123456]},
        WITHHELD,
    ]
    assert "withheld" in reply.data["_capped"]["rows[].meta"]["why"]
    assert orders.entry(reply)["capped"] == ["shape"]
    assert WITHHELD in orders.tools(orders.key)["query"]["description"]


def test_the_policy_can_name_into_a_list_of_objects(orders):
    reply = ask(orders, "SELECT meta FROM deep ORDER BY id", tool="inside")
    first, empty, no_list, no_objects, _ = documents(reply.data["rows"])
    ann, null, again = first.pop("mails")
    assert ann == again and ann.startswith("psn_") and null is None
    assert first == {"lines": [{"q": 2}, {}, {"q": None}], "card": "[redacted]"}
    assert (empty, no_list) == ({"lines": []}, {"lines": WITHHELD, "mails": WITHHELD})
    assert no_objects == {"lines": [WITHHELD] * 3}
    assert "SECRET" not in reply.body.decode()
    assert "deep.meta.lines[].q" in orders.entry(reply)["fields"]
    assert "lines[].q" in orders.tools(orders.key)["inside"]["description"]
    total = {
        "sqlite": "sum(l.value ->> 'q') FROM deep, json_each(meta, '$.lines') AS l",
        "postgres": "sum((l ->> 'q')::int) FROM deep, jsonb_array_elements(meta -> 'lines') AS l",
        "mysql": "sum(q) FROM deep, JSON_TABLE(meta, '$.lines[*]' COLUMNS (q int PATH '$.q')) AS l",
        "clickhouse": "sum(JSONExtractInt(l, 'q')) FROM deep"
        " ARRAY JOIN JSONExtractArrayRaw(meta, 'lines') AS l",
    }[orders.db.kind]
    assert rows(orders, f"SELECT {total} WHERE deep.id = 0", tool="inside") == [[2]]


@pytest.mark.parametrize(
    ("id", "drivers", "unknown"), [(0, [7, 8], False), (1, [], False), (2, [], True), (4, [], True)]
)
def test_subjects_inside_a_list(orders, id, drivers, unknown):
    entry = orders.entry(ask(orders, f"SELECT id FROM deep WHERE id = {id}", tool="inside"))
    assert entry["subjects"] == [f"driver:{driver}" for driver in drivers]
    assert entry["data"].get("subjects_unknown", False) == unknown


def test_a_statement_says_that_objects_stayed_in(orders):
    reply = orders.call(orders.key, "lines")
    assert "SECRET" not in reply.body.decode()
    assert reply.data["rows"][-1] == [WITHHELD]
    assert "withheld" in reply.data["_capped"]["rows[].meta.lines"]["why"]


ODD = 'tables.odd = { shared = true, columns = ["id", "meta.a"], subjects.who = "meta.who" }'


@pytest.mark.parametrize(**on("postgres"))
@pytest.mark.parametrize("kind", ["json", "text"])
def test_escapes_that_jsonb_cannot_hold_fail_no_query(deployment, database, kind):
    values = ["\0", "cut \ud83d", "\ude00\ud83d😀", "\\u0000\\\ud83d", "é"]
    texts = [json.dumps({"a\0": "SECRET", "a": it, "who": 7}) for it in values]
    stored = ", ".join(f"({id}, '{text}')" for id, text in enumerate(texts))
    table(database, "odd", f"id bigint, meta {kind}", stored)
    reply = ask(serve(deployment, database, query_tool(ODD)), "SELECT meta FROM odd ORDER BY id")
    mended = ["\ufffd", "cut \ufffd", "\ufffd\ufffd😀", "\\u0000\\\ufffd", "é"]
    assert documents(reply.data["rows"]) == [{"a": it} for it in mended]
    assert deployment.entry(reply)["subjects"] == ["who:7"]
    assert rows(deployment, "SELECT id FROM odd WHERE meta ->> 'a' = 'é'") == [[4]]


@pytest.mark.parametrize(**on("sqlite"))
def test_a_repeated_key_leaves_once_with_the_value_that_sqlite_reads(deployment, database):
    table(database, "odd", "id bigint, meta json", """(1, '{"a": 1, "a": 2, "who": 7}')""")
    serve(deployment, database, query_tool(ODD))
    assert rows(deployment, "SELECT meta, meta ->> 'a' FROM odd") == [['{"a":1}', 1]]


@pytest.mark.parametrize(**on(*WITH_MARIADB))
def test_a_key_that_goes_on_after_a_nul_is_another_key(deployment, database):
    texts = [r'{"a\u0000x": "SECRET", "who\u0000": 9, "a": 1, "who": 7}', r'{"a": "x\u0000"}']
    if database.kind in ["clickhouse", "mysql"]:
        texts = [text.replace("\\", "\\\\") for text in texts]
    kind = "text" if database.kind == "clickhouse" else "json"
    table(database, "odd", f"id bigint, meta {kind}", "(1, '{}'), (2, '{}')".format(*texts))
    serve(deployment, database, query_tool(ODD))
    keys = {"mysql": "JSON_EXTRACT(meta, '$.a')", "clickhouse": "JSONExtractRaw(meta, 'a')"}
    for value in "meta", keys.get(database.kind, "meta -> 'a'"):
        reply = ask(deployment, f"SELECT {value} FROM odd ORDER BY id")
        assert b"SECRET" not in reply.body and "x" in json.dumps(reply.data["rows"][1])
        assert "who:9" not in deployment.entry(reply)["subjects"]


@pytest.mark.parametrize(**on(*WITH_MARIADB))
def test_a_text_that_is_no_json_is_withheld_and_fails_no_query(deployment, database):
    texts = ['{"a": 1, "who": 7}', "SECRET", '{"a": "SECRET", "who": 8', ""]
    stored = ", ".join(f"({id}, '{text}')" for id, text in enumerate(texts))
    table(database, "odd", "id bigint, meta text", stored)
    reply = ask(serve(deployment, database, query_tool(ODD)), "SELECT meta FROM odd ORDER BY id")
    assert documents(reply.data["rows"]) == [{"a": 1}, WITHHELD, WITHHELD, {}]
    entry = deployment.entry(reply)
    assert entry["subjects"] == ["who:7"] and entry["data"]["subjects_unknown"]
    keys = {"mysql": "JSON_EXTRACT(meta, '$.a')", "clickhouse": "JSONExtractRaw(meta, 'a')"}
    key = keys.get(database.kind, "meta ->> 'a'")
    is_there = "<> ''" if database.kind == "clickhouse" else "IS NOT NULL"
    assert rows(deployment, f"SELECT id FROM odd WHERE {key} {is_there}") == [[0]]


def spoilt_documents(count):
    """Each is a sound one with up to two of its pieces added, taken out or swapped."""
    document = r'{ "a" : [ 1 , -2.5e3 , "x\"\u00e9\\" , true , [ ] ] , "b" : { "" : null } }'
    sound = document.split()
    odd = [*' \n\t\f\x01\x02"\\-.0eé', "01", "1e", "nul", "NaN", '"\n"', r'"\x"', r'"\u12"', "'a'"]
    chance = random.Random(1)
    for _ in range(count):
        pieces = sound.copy()
        for _ in range(chance.randrange(3)):
            at, piece = chance.randrange(len(pieces)), chance.choice(sound + odd)
            pieces[at : at + chance.randrange(2)] = [piece] * chance.randrange(2)
        yield "".join(pieces)


@pytest.mark.parametrize("server", [PostgresServer, NewPostgresServer])
def test_postgres_withholds_just_the_texts_that_it_cannot_read(deployment, server):
    with server() as running:
        database = Postgres(running)
        table(database, "odd", "id bigint, meta text")
        texts = [*set(spoilt_documents(3000)), '{"a": 1e999999}', "\x01", " ", '{"b": "\\u0000"}']
        texts[:0] = ["[" * 100_000, '{"a": 0.' + "1" * 20_000 + "}", json.dumps({"b": [[]] * 3000})]
        with database.connection.cursor() as cursor:
            cursor.executemany("INSERT INTO odd VALUES (%s, %s)", enumerate(texts))
        database.run(
            "CREATE FUNCTION is_object(text) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN"
            " RETURN jsonb_typeof($1::jsonb) = 'object';"
            " EXCEPTION WHEN OTHERS THEN RETURN false; END $$"
        )
        sound = database.run("SELECT id FROM odd WHERE is_object(meta) ORDER BY id")
        assert 50 < len(sound) < len(texts) / 2
        serve(deployment, database, query_tool(ODD, "max_items = 3000"))
        found = rows(
            deployment, "SELECT id FROM odd WHERE jsonb_typeof(meta) = 'object' ORDER BY id"
        )
        assert found == [*sound, [len(texts) - 1]]
        deployment.stop()
