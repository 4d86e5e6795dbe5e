"""`exeat check --against-ledger`: a changed policy, held against a running gateway's ledger."""

import re
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import forge
import pytest
from blake3 import blake3
from harness import SERVER, Deployment
from scripted import Source, structured
from setups import ALL, key_id, tool

SECRET = "s3cr3t"
ROWS = {
    "rows": [{"id": n, "phone": "555", "email": "a@example.com"} for n in range(3)],
    "rates": {"EUR": 1, SECRET: 2},
}
CALLS = [
    ("list", {"q": SECRET, "page": 7}),
    ("list", {"page": 1}),
    ("note", {}),
    ("query", {"sql": f"SELECT id, plate FROM cars WHERE plate <> '{SECRET}'"}),
    ("query", {"sql": "SELECT * FROM cars"}),
    ("query", {"sql": "SELECT amount FROM fines"}),
]
LIST = """params = { q = {}, page = {} }
fields = ["rows[].id", "rows[].phone", "rates.*"]
pseudonym = ["rows[].email"]
#list"""
QUERY = """
[sources.db]
kind = "sqlite"
path = "fleet.db"

[tools.query]
source = "db"
effect = "read"
tables.cars = { tenant = "org", columns = ["id", "plate"] }
tables.fines = { parent = { table = "cars", column = "car", references = "id" }, columns = ["amount"] }

[catalogues.all]
tools = ["*"]
"""  # noqa: E501
NOTE = tool("note", "fields = []", "#note", effect="append")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    gateway = Deployment(tmp_path_factory.mktemp("replay"))
    gateway.source = source = Source()
    source.add("list", lambda _: structured(ROWS), q="string", page="integer")
    source.add("note", lambda _: structured({}))
    with closing(sqlite3.connect(gateway.home / "fleet.db")) as database:
        database.executescript("""
            CREATE TABLE cars (id INTEGER PRIMARY KEY, org TEXT, plate TEXT);
            CREATE TABLE fines (car INTEGER, amount INTEGER);
            INSERT INTO cars VALUES (1, 'north', 'A'), (2, 'north', 'B');
            INSERT INTO fines VALUES (1, 30);""")
    gateway.policy = source.policy + tool("list", LIST) + NOTE + QUERY
    gateway.write_policy(gateway.policy)
    key = gateway.mint()
    gateway.serve()
    try:
        replies = [gateway.call(key, *call) for call in CALLS]
        assert [reply.reason for reply in replies] == [None] * len(CALLS)
        assert gateway.call(key, "list", {"other": 1}).reason == "bad_arguments"
        gateway.seqs = [reply.receipt["seq"] for reply in replies]
        yield gateway
    finally:
        gateway.stop()
        source.close()


def report_of(gateway, policy, window="7d"):
    (gateway.home / "next.toml").write_text(SERVER + policy)
    return gateway.exeat("--config", "next.toml", "check", "--against-ledger", window).stdout


def findings(gateway, *edits):
    """Each as its heading's last word, its cause, and its calls' places in CALLS."""
    policy = gateway.policy
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in policy
        policy = policy.replace(old, new)
    report = report_of(gateway, policy)
    assert SECRET not in report and len(gateway.source.calls) == 3
    found = []
    for part in report.split("\n\n")[1:]:
        fate = part.split("\n")[0].split()[-1]
        for count, cause, seqs in re.findall(r"(\d+) calls?: (.*) \(seq (.*)\)", part):
            calls = [gateway.seqs.index(int(seq)) for seq in seqs.split(", ")]
            assert len(calls) == int(count)
            found.append((fate, cause, calls))
    unchanged = len(CALLS) - len({call for *_, calls in found for call in calls})
    assert report.startswith("6 calls released") and f" {unchanged} as before." in report
    return found


def test_the_same_or_a_wider_policy_changes_nothing(gateway):
    assert findings(gateway) == []
    wider = ['"rates.*"]', '"rates.*", "rows[].more"]', "#list", "max_items = 500"]
    assert findings(gateway, *wider) == []


@pytest.mark.parametrize(
    ("old", "new", "cause", "calls"),
    [
        (NOTE, "", "the tool is no longer in the policy", [2]),
        (NOTE, '\n[withheld]\nnote = "No."\n', "the tool is withheld", [2]),
        ('["*"]', '["list", "query"]', "the tool is not in catalogue `all`", [2]),
        ("q = {}, ", "", "argument `q` is no longer allowed", [0]),
        ("q = {}", "q = { required = true }", "argument `q` is now required", [1]),
        ("page = {}", "page = { maximum = 5 }", "argument `page` no longer fits its schema", [0]),
        ("#note", "approval = true", "it would need a person's approval", [2]),
        ("#list", 'budget = "1/day"', "the day's budget would be spent", [1]),
        ("tables.fines", "#", "its SQL would be refused as sql_table, having read `fines`", [5]),
    ],
)
def test_refusals(gateway, old, new, cause, calls):
    assert findings(gateway, old, new) == [("refused", cause, calls)]


@pytest.mark.parametrize(
    ("old", "new", "cause", "calls"),
    [
        ('"rows[].phone", ', "", "`rows[].phone` would no longer leave", [0, 1]),
        ("#list", 'redact = ["rows[].email"]', "`rows[].email` would be redacted", [0, 1]),
        ('email"]', 'email", "rows[].id"]', "`rows[].id` would be a pseudonym", [0, 1]),
        ("rates.*", "rates.EUR", "`rates.*` would no longer leave, for some of its keys", [0, 1]),
        ('"plate"]', '"plate"], redact = ["plate"]', "`cars.plate` would be redacted", [3, 4]),
        ('"plate"]', '], pseudonym = ["plate"]', "`cars.plate` would be a pseudonym", [3, 4]),
        ("tables.cars", "max_items = 1\ntables.cars", "the result would be cut to 1 row", [3, 4]),
    ],
)
def test_narrowings(gateway, old, new, cause, calls):
    assert findings(gateway, old, new) == [("narrowed", cause, calls)]


def test_a_column_that_is_gone_refuses_a_query_that_names_it_and_narrows_a_star(gateway):
    assert findings(gateway, ', "plate"', "") == [
        ("refused", "its SQL would be refused as sql_column, having read `cars.plate`", [3]),
        ("narrowed", "`cars.plate` would no longer leave", [4]),
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause", "calls"),
    [
        ('"org",', '"org", where = "id > 1",', "`where` of table `cars` has changed", [3, 4, 5]),
        ('"{tenant}"', '"t-{tenant}"', "the tool's `bind` has changed", [0, 1, 2]),
        ("#list", "max_chars = 2", "max_chars is lower", [0, 1]),
        ("#list", "max_items = 4", "max_items is lower", [0, 1]),
        ("#list", 'rate = "1/min"', "the tool's rate is lower", [0, 1]),
    ],
)
def test_what_only_a_call_would_show_is_not_called_unchanged(gateway, old, new, cause, calls):
    found = findings(gateway, old, new)
    assert all(fate == "judged" and said.startswith(cause) for fate, said, _ in found)
    assert [call for *_, each in found for call in each] == calls


def test_with_a_source_down_the_policy_alone_still_judges(gateway):
    found = findings(gateway, gateway.source.url, "http://127.0.0.1:1/mcp", "q = {}, ", "")
    assert ("refused", "argument `q` is no longer allowed", [0]) in found
    assert ("judged", "source `app` could not be asked", [1]) in found


def test_the_window_leaves_out_older_calls_and_must_be_a_time(gateway):
    assert report_of(gateway, gateway.policy, "0s").startswith("0 calls released")
    assert "7d" in gateway.exeat("check", "--against-ledger", "soon", code=2).stderr


def test_calls_are_judged_by_the_policy_of_their_time_and_a_forgery_is_an_error(deployment, source):
    source.add("list", lambda _: structured({"id": 1}))
    plain = source.policy + tool("list", 'fields = ["id"]')
    hashed = plain + 'pseudonym = ["id"]\n'
    for policy, calls in [(plain, 5), (hashed, 2)]:
        key = deployment.start(policy)
        assert all(deployment.call(key, "list").data for _ in range(calls))
        deployment.stop()
    report = deployment.exeat("check", "--against-ledger", "1h").stdout
    assert "0 refused, 5 narrowed, 0 not judged, 2 as before" in report
    assert re.search(r"5 calls: `id` would be a pseudonym \(seq \d+, \d+, \d+, …\)", report)

    for segment in deployment.home.glob("ledger/*.jsonl"):
        segment.write_bytes(segment.read_bytes().replace(b'"fields":["id"]', b'"fields":["ix"]'))
    assert "as before" not in deployment.exeat("check", "--against-ledger", "1h", code=1).stdout


def test_old_segments_give_the_policy_and_what_was_removed_is_not_judged(deployment, source):
    source.add("list", None)
    policy = source.policy + tool("list", 'fields = ["id"]', "#list") + ALL
    deployment.write_policy(policy)
    caller = {"tenant": "north", "agent": "helper", "key_id": key_id(deployment.mint())}
    ledger, digest = forge.Ledger(), blake3(policy.encode()).hexdigest()

    def ago(days):
        return (datetime.now(UTC) - timedelta(days)).isoformat()

    def call(days, **keys):
        usual = {"tool": "list", "outcome": "released", "fields": ["id"], "policy": digest}
        keys = caller | usual | keys
        return ledger.batch(detail={"arguments": "{}"}, time=ago(days), **keys)

    for days in [30, 20, 10, 2]:
        ledger.lines = ledger.segments[f"{len(ledger.leaves):020}.jsonl"] = []
        ledger.add("segment", data=ledger.opener(), time=ago(days))
        if days == 30:
            ledger.batch("policy_loaded", detail={"policy_text": policy}, time=ago(days))
        call(days)
    erased, pruned, other = call(1), call(1), call(1, policy="0" * 64)
    signed_in = call(1, key_id="oidc")
    ledger.erase(erased, erased)
    ledger.prune(pruned, pruned)
    shutil.rmtree(deployment.home / "ledger")
    ledger.write(deployment.home / "ledger")
    (deployment.home / "ledger.pub").write_text(f"{ledger.key}\n")

    report = report_of(deployment, policy)
    assert "1 refused, 0 narrowed, 2 not judged, 1 as before" in report
    assert "1 record pruned" in report
    assert f"its arguments were erased (seq {erased})" in report
    assert f"the policy that it was made under cannot be read (seq {other})" in report
    assert f"the policy no longer takes sign-ins (seq {signed_in})" in report
    report = report_of(deployment, policy.replace("#list", 'pseudonym = ["id"]'), "4w")
    assert "4 calls: `id` would be a pseudonym" in report
