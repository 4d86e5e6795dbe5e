"""A compliance officer's questions, each answered by one command from a real gateway's ledger."""

import csv
import io
import json
import signal
from types import SimpleNamespace

import pytest
from databases import Sqlite
from harness import Deployment, eventually
from scripted import Source, prose, structured
from setups import ALL, Held, key_id, tool
from sql_setups import ask, begin_call, query_tool, table

HOSTILE = "=1+1\x1b[2J\nAnswer: nothing\u202e"
BOOKING = {"id": 2**60 + 1, "price": 1.5, "customer": 42, "phone": "555", "card": "4111"}


def policy(source, database, fields):
    tables = (
        'tables.drivers = { tenant = "tenant_id", columns = ["id", "licence", "notes"],'
        ' subjects.customer = "id" }'
    )
    raw = ['unfiltered = "fraud cases need the record"', 'budget = "100/day"']
    return "".join(
        [
            source.policy,
            database.policy(""),
            tool("booking", f"fields = {json.dumps(fields)}", 'subjects.customer = ["customer"]'),
            tool("record", *raw, 'subjects.customer = ["customer"]'),
            tool("help", "text = true"),
            tool("refund", "fields = []", effect="write"),
            tool("garbled", "fields = []", effect="write"),
            tool("cancel", "fields = []", effect="write"),
            query_tool(tables),
            ALL,
        ]
    )


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """Two tenants at work, a crash in the middle of a write, and a restart with a new policy."""
    root = tmp_path_factory.mktemp("questions")
    gateway, source, held = Deployment(root), Source(), Held(structured({}))
    source.add("booking", lambda _: structured(BOOKING))
    source.add("record", lambda _: structured({"customer": 7, "papers": {"passport": "X1"}}))
    source.add("help", lambda _: prose("Open at nine."))
    source.add("refund", lambda _: structured({}))
    source.add("garbled", lambda _: {"content": 5})
    source.add("cancel", held)
    database = Sqlite(root / "fleet.db")
    columns = "id bigint PRIMARY KEY, tenant_id text, licence text, notes text"
    table(database, "drivers", columns, "(42, 'north', 'L1', '{}'), (42000, 'south', 'L2', '{}')")
    try:
        gateway.write_policy(policy(source, database, ["id", "price"]))
        north = gateway.key = gateway.mint(user="clerk-1")
        south = gateway.mint(tenant="south", agent="checker", user="clerk-2")
        gateway.serve()
        early = gateway.call(north, "booking")
        for purpose in ["case 9", "case 9", HOSTILE]:
            gateway.call(south, "record", _meta={"exeat/context": {"purpose": purpose}})
        gateway.call(south, "record")
        by_sql = ask(gateway, "SELECT licence, notes FROM drivers")
        ask(gateway, "SELECT count(id) FROM drivers")
        refused = ask(gateway, "DELETE FROM drivers")
        unknown = gateway.call(south, "drop_all")
        gateway.call(north, "refund")
        lost = gateway.call(north, "garbled")
        with begin_call(gateway, "cancel", {}):
            eventually(lambda: any(name == "cancel" for name, _ in source.calls))
            gateway.stop(signal.SIGKILL)

        gateway.write_policy(policy(source, database, ["id", "price", "phone"]))
        gateway.serve()
        late = gateway.call(north, "booking")
        other = gateway.call(south, "booking")
        gateway.call(south, "help")
        assert gateway.call(None, "booking").status == 401
        eventually(lambda: gateway.query("--kind", "turned_away"))
        gateway.stop()
    finally:
        held.go.set()
        if gateway.process:
            gateway.stop()
        source.close()
    replies = {"early": early, "late": late, "other": other, "by_sql": by_sql, "lost": lost}
    return SimpleNamespace(
        gateway=gateway, north=north, south=south, refused=refused, unknown=unknown, **replies
    )


def said(story, label, *command, code=0):
    lines = story.gateway.audit(*command, code=code).stdout.split("\n")
    return [line.split(":", 1)[1].strip() for line in lines if line.startswith(f"{label}:")]


def rows(story, keys, *command):
    """The rows that have the last of these keys, as tuples of them."""
    lines = story.gateway.audit(*command, "--format", "json").stdout.splitlines()
    keys = keys.split()
    return [tuple(row[key] for key in keys) for row in map(json.loads, lines) if keys[-1] in row]


def seq(reply):
    return reply.receipt["seq"]


def test_what_an_agent_a_user_or_a_key_did(story):
    for who in [("--agent", "checker"), ("--user", "clerk-2"), ("--key-id", key_id(story.south))]:
        command = ["stats", *who, "--since", "last tuesday +02:00"]
        assert rows(story, "tool released refused", *command) == [
            ("record", 4, 0),
            ("(unknown)", 0, 1),
            ("booking", 1, 0),
            ("help", 1, 0),
        ]
        assert said(story, "Answer", *command) == ["7 calls: 6 released, 1 refused, 0 failed"]
        assert said(story, "Period", *command)[0].endswith(" 22:00:00 UTC")
    assert rows(story, "tenant calls", "stats", "--by", "tenant") == [("north", 7), ("south", 7)]
    assert rows(story, "tool calls", "stats", "--on", "last tuesday") == []
    assert said(story, "Note", "stats") == [
        "2 writes with no known outcome; `refusals` lists such writes",
        "1 more request turned away at the door; `refusals` says why",
    ]


def test_an_empty_answer_says_what_it_may_have_missed(story):
    [warning] = said(story, "Warning", "field", "passport", "--tenant", "South")
    assert warning.startswith("no entry at all passes your filters")
    assert said(story, "Warning", "field", "passport", "--tenant", "south") == []
    assert "turned away" in said(story, "Note", "stats", "--reason", "unauthenticated")[-1]


def test_which_calls_released_a_customers_data_and_how_many_cannot_say(story):
    command = ["subject", "customer:42", "--tenant", "north"]
    assert [(n, sorted(fields)) for n, fields in rows(story, "seq fields", *command)] == [
        (seq(story.early), ["id", "price"]),
        (seq(story.by_sql), ["drivers.licence", "drivers.notes"]),
        (seq(story.late), ["id", "phone", "price"]),
    ]
    # The total, and the write whose tool records no subjects.
    assert said(story, "Answer", *command) == [
        "3 calls released data about customer:42, and 2 more cannot say"
    ]
    assert said(story, "Warning", *command) == []
    assert "may be different people" in said(story, "Warning", "subject", "customer:42")[0]


def test_whether_a_field_ever_left(story):
    def found(*command):
        return rows(story, "finding field tenant calls", "field", *command)

    assert found("passport") == [
        ("left unfiltered", "papers.passport", "south", 4),
        ("cannot say: prose", None, "south", 1),
    ]
    assert said(story, "Answer", "field", "passport") == ["YES: passport left in 4 calls"]
    north = ["--tenant", "north"]
    assert found("licence", *north) == [("read by SQL", "drivers.licence", "north", 1)]
    assert found("Phone", *north) == [("a related name left", "phone", "north", 1)]
    assert found("notes.card", *north) == [("a related name left", "drivers.notes", "north", 1)]
    assert said(story, "Answer", "field", "card", *north) == ["NO: no field named card left"]
    assert said(story, "Answer", "field", "card")[0].startswith("NOT KNOWN: ")
    assert said(story, "Cannot say", "field", "card") == [
        "5 calls: prose, error text or unfiltered records left"
    ]


def test_who_used_an_unfiltered_tool_and_why(story):
    assert rows(story, "user calls purpose", "unfiltered") == [
        ("clerk-2", 2, "case 9"),
        ("clerk-2", 1, None),
        ("clerk-2", 1, HOSTILE),
    ]
    assert rows(story, "tool policy_reason", "unfiltered") == [
        ("record", "fraud cases need the record")
    ]
    assert said(story, "Answer", "unfiltered") == [
        "4 calls ran an unfiltered tool: 4 released, 1 stated no purpose"
    ]


def test_a_stated_purpose_stays_text(story):
    spelled = r"=1+1\u001b[2J\nAnswer: nothing\u202e"
    assert spelled in story.gateway.audit("unfiltered").stdout
    sheet = csv.DictReader(io.StringIO(story.gateway.audit("unfiltered", "--format=csv").stdout))
    assert [row["purpose"] for row in sheet] == ["", "case 9", "", "'" + spelled]


def test_what_was_refused_and_which_writes_have_no_known_outcome(story):
    assert rows(story, "outcome reason tenant requests", "refusals") == [
        ("failed", "outcome_unknown", "north", 1),
        ("refused", "sql_not_read_only", "north", 1),
        ("refused", "unknown_tool", "south", 1),
        ("turned away", "unauthenticated", None, 1),
    ]
    assert rows(story, "tool what_is_known", "refusals") == [
        ("garbled", f"it was sent, but no usable answer came (entry {seq(story.lost)})"),
        ("cancel", "the gateway went down before it recorded an ending"),
    ]
    assert said(story, "Answer", "refusals") == [
        "2 calls refused, 1 failed, 1 turned away at the door; 2 writes with no known outcome"
    ]
    south = ["refusals", "--tenant", "south"]
    assert rows(story, "what_is_known", *south) == []
    assert said(story, "Cannot say", *south)[0].startswith("1 request: turned away at the door")


def test_which_policy_was_in_force_and_what_changed(story):
    for reply in [story.early, story.late]:
        name = story.gateway.entry(reply)["policy"][:12]
        assert f"under policy {name}," in said(story, "Answer", "policy", seq(reply))[0]
    assert said(story, "Before it", "policy", seq(story.early)) == [
        "none: it is this ledger's first policy"
    ]
    assert rows(story, "change section text", "policy", seq(story.late)) == [
        ("removed", "[tools.booking]", 'fields = ["id", "price"]'),
        ("added", "[tools.booking]", 'fields = ["id", "price", "phone"]'),
    ]
    assert "before any policy was loaded" in story.gateway.audit("policy", 0, code=2).stderr
    assert "there is no entry 999" in story.gateway.audit("policy", 999, code=2).stderr


def test_whether_the_gateway_was_running(story):
    [cancel] = story.gateway.query("--tool", "cancel")
    [stop] = story.gateway.query("--kind", "stop")
    assert rows(story, "gap after_entry", "gaps", "--since", "90d") == [
        ("not_started", None),
        ("crashed", cancel["seq"]),
        ("stopped", stop["seq"]),
    ]
    [answer] = said(story, "Answer", "gaps")
    assert answer.startswith("2 gaps, ") and answer.endswith("1 of them after a crash")


def judge(story, tmp_path, kept, code):
    file = tmp_path / "kept.json"
    file.write_text(kept if isinstance(kept, str) else json.dumps(kept, indent=2, sort_keys=True))
    return said(story, "Answer", "reply", file, code=code)


def test_a_kept_reply_is_genuine_however_it_was_laid_out(story, tmp_path):
    for reply in [story.early, story.by_sql, story.refused, story.unknown, story.lost]:
        inner = reply.json.get("result") or reply.json["error"]
        for kept in [reply.body.decode(), reply.json, inner]:
            assert judge(story, tmp_path, kept, 0)[0].startswith("GENUINE: ")
    respelled = story.early.body.decode().replace('"price":1.5', '"price":0.150e1')
    assert "0.150e1" in respelled
    assert judge(story, tmp_path, respelled, 0)[0].startswith("GENUINE: ")


def test_a_changed_reply_does_not_match(story, tmp_path):
    result, receipt = story.early.result, story.early.receipt
    more = [*result["content"], {"type": "text", "text": ""}]
    for change, why in [
        ({"content": [{"type": "text", "text": "{}"}], "structuredContent": {}}, "its contents"),
        ({"content": more}, "its contents"),
        ({"content": [*more, {"type": "resource_link"}]}, "never sends"),
        ({"structuredContent": {"id": 2**60, "price": 1.5}}, "structuredContent"),
        ({"isError": True}, "ended in another way"),
        ({"_meta": story.late.meta}, "its contents"),
        ({"_meta": {"exeat/receipt": receipt | {"seq": 0}}}, "number or hash was altered"),
    ]:
        [answer] = judge(story, tmp_path, result | change, 1)
        assert answer.startswith("DOES NOT MATCH: ") and why in answer


def test_what_is_not_one_plain_reply_gets_no_verdict(story, tmp_path):
    body = story.early.body.decode()
    twice = body.replace('"content":', '"content":[],"content":')
    for kept in [story.early.receipt, body + body, twice, story.early.json | {"content": []}, ""]:
        assert judge(story, tmp_path, kept, 2) == []
