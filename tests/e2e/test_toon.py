"""`encoding = "toon"`. `bench/tokens.py` also holds replies to TOON's reference decoder."""

import json
import sqlite3
from contextlib import closing

import pytest
from blake3 import blake3
from harness import Deployment
from scripted import Source, prose
from setups import tool
from test_real_clients import CLIENTS

POLICY = """
[sources.db]
kind = "sqlite"
path = "fleet.db"

[tools.query]
source = "db"
effect = "read"
max_items = 2
tables.cars = { shared = true, columns = ["id", "plate"] }

[catalogues.toon]
tools = ["*"]
encoding = "toon"

[catalogues.json]
tools = ["*"]
"""
FIELDS = 'fields = ["rows[].id", "rows[].v", "map.*"]\nredact = ["rows[].phone"]\nmax_items = 3'


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    gateway, source = Deployment(tmp_path_factory.mktemp("toon")), Source()
    source.add("say", lambda sent: b'{"structuredContent":%s}' % sent["it"].encode(), it="string")
    source.add("help", lambda _: prose('{"a": [1, 2]}'))
    with closing(sqlite3.connect(gateway.home / "fleet.db")) as database:
        database.executescript("""
            CREATE TABLE cars (id INTEGER PRIMARY KEY, plate TEXT);
            INSERT INTO cars VALUES (1, 'A, B'), (9007199254740993, NULL), (9007199254740995, 'C');
        """)
    tools = tool("say", 'params = ["it"]', FIELDS) + tool("help", "text = true")
    gateway.write_policy(source.policy + tools + POLICY)
    gateway.key, gateway.json_key = gateway.mint(catalogue="toon"), gateway.mint(catalogue="json")
    gateway.serve()
    yield gateway
    gateway.stop()
    source.close()


def rows(value):
    return f'{{"rows":[{{"id":1,"v":{value}}},{{"id":2,"v":0}}]}}'


def say(gateway, text):
    reply = gateway.call(gateway.key, "say", {"it": text})
    assert reply.reason is None and "structuredContent" not in reply.result
    return reply.text


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *[(same, same) for same in ["null", "true", "-7", "19.99", "0.30000000000000004"]],
        *[(same, same) for same in ["9007199254740993", "18446744073709551615"]],
        *[(same, same) for same in ['""', '"007"', '"1e5"', '"true"', '"null"', '" a"', '"- a"']],
        *[(same, same) for same in ['"a,b"', '"a\\nrows[9]: 1"', '"\\"1e400\\\\"', '"#1"']],
        ("1.10", "1.1"),
        ("100.0", "100"),
        ('"naïve words"', "naïve words"),
    ],
)
def test_a_value_keeps_its_meaning(gateway, value, cell):
    assert say(gateway, rows(value)) == f"rows[2]{{id,v}}:\n  1,{cell}\n  2,0"


@pytest.mark.parametrize(
    "text",
    [
        rows("123456789012345678901234567890"),
        rows("0.1000000000000000000001"),
        rows("9007199254740993.0"),
        rows("1.5e300"),
        rows("1e-400"),
        rows('"\\ud83d"'),
        "{}",
    ],
)
def test_what_toon_would_change_stays_json(gateway, text):
    assert say(gateway, text) == text


def test_the_filter_and_caps_hold_and_the_ledger_has_what_was_sent(gateway):
    sent = {"it": json.dumps({"rows": [{"id": n, "phone": "5", "pin": 9} for n in range(5)]})}
    reply, plain = (gateway.call(key, "say", sent) for key in [gateway.key, gateway.json_key])
    lines = [f'  {n},"[redacted]"' for n in range(3)]
    assert reply.text.split("\n") == [
        *["rows[3]{id,phone}:", *lines],
        *["_capped:", "  rows:", "    shown: 3"],
    ]
    entry, other, text = gateway.entry(reply), gateway.entry(plain), reply.text.encode()
    assert entry["digest"] == blake3(len(text).to_bytes(8) + text).hexdigest()
    for key in ["fields", "items", "capped", "withheld"]:
        assert entry[key] == other[key]
    assert plain.data["_capped"] == {"rows": {"shown": 3}}


def test_a_databases_rows_stay_json(gateway):
    reply = gateway.call(gateway.key, "query", {"sql": "SELECT * FROM cars ORDER BY id"})
    assert "structuredContent" not in reply.result
    assert json.loads(reply.text) == {
        "columns": ["id", "plate"],
        "rows": [[1, "A, B"], [9007199254740993, None]],
        "_capped": {"rows": {"shown": 2}},
    }


def test_prose_is_left_alone(gateway):
    assert gateway.call(gateway.key, "help").text == '{"a": [1, 2]}'


@pytest.mark.parametrize("client", CLIENTS)
def test_official_clients_take_it_and_the_model_is_told(gateway, client):
    run, calls = CLIENTS[client][0], [["say", {"it": rows(1)}], ["say", {"it": "{}"}]]
    seen = run(gateway.url, gateway.key, calls)
    texts = [reply["result"]["content"][0]["text"] for reply in seen["replies"]]
    assert texts == ["rows[2]{id,v}:\n  1,1\n  2,0", "{}"]
    assert "TOON" in seen["instructions"]
    assert "TOON" not in run(gateway.url, gateway.json_key, [])["instructions"]
