"""One call's way from the agent to the source and back, and what the ledger says of it."""

import json
from collections import Counter
from decimal import Decimal

import pytest
from blake3 import blake3
from harness import tool_call
from scripted import RpcError, prose, structured
from setups import CLIENT, echo, key_id, modern, raw_call, tool

BOOKINGS = """
[tools.list_bookings]
source = "app"
effect = "read"
params = ["page"]
bind = { tenant = "{tenant}" }
fields = ["bookings[].id"]
"""


def test_a_call_is_filtered_recorded_and_verified(deployment, source):
    source.add(
        "list_bookings", lambda _: structured({"bookings": [{"id": 1, "x": 2}]}), page="integer"
    )
    key = deployment.start(source.policy + BOOKINGS)
    reply = deployment.call(key, "list_bookings", {"page": 2})
    assert reply.data == {"bookings": [{"id": 1}]}
    assert source.calls == [("list_bookings", {"page": 2, "tenant": "north"})]
    assert deployment.entry(reply)["arguments"] == '{"page": 2}'
    assert deployment.metric("exeat_calls_total", outcome="released") == 1
    deployment.verify([reply.receipt])


def fail(error):
    def answer(_):
        raise RpcError(error)

    return answer


def test_an_entry_says_who_asked_for_what_and_what_left(deployment, source):
    rows = [{"id": n, "phone": "555", "customer": 40 + n, "passport": "X"} for n in range(3)]
    source.add("rows", lambda _: structured({"rows": rows, "rates": {"eur": 1}, "next": "b"}))
    lines = [
        'fields = ["rows[].id", "rows[].absent", "rates.*"]',
        'redact = ["rows[].phone"]',
        'subjects.customer = ["rows[].customer"]',
        'cursor = "next"',
        "max_items = 2",
    ]
    key = deployment.start(source.policy + tool("rows", *lines))
    reply = deployment.call(key, "rows")
    assert reply.data == json.loads(reply.text)
    assert reply.data == {
        "rows": [{"id": 0, "phone": "[redacted]"}, {"id": 1, "phone": "[redacted]"}],
        "rates": {"eur": 1},
        "_capped": {"rows": {"shown": 2}},
    }
    [loaded] = deployment.query("--kind", "policy_loaded")
    entry = deployment.entry(reply)
    expected = {
        "tenant": "north",
        "agent": "helper",
        "user": "u-17",
        "role": "clerk",
        "key_id": key_id(key),
        "tool": "rows",
        "outcome": "released",
        "fields": ["rows[].id", "rates.*"],
        "returned": ["rates.eur"],
        "items": 3,
        "capped": ["max_items"],
        "subjects": ["customer:40", "customer:41"],
        "policy": blake3(loaded["policy_text"].encode()).hexdigest(),
    }
    assert {name: entry[name] for name in expected} == expected
    assert set(entry["withheld"]) == {"rows[].phone", "rows[].customer", "rows[].passport", "next"}


def test_numbers_keep_their_digits_both_ways(deployment, source):
    numbers = b"[9007199254740993,123456789012345678901234567890,0.1000000000000000000001,1.10,1E3]"
    source.add("echo", lambda _: b'{"structuredContent":{"value":%s}}' % numbers, value={})
    bodies, respond = [], source.respond
    source.respond = lambda handler, sent: (bodies.append(handler.body), respond(handler, sent))
    key = deployment.start(source.policy + tool("echo", 'params = ["value"]', 'fields = ["value"]'))
    reply = deployment.post(key, raw_call("echo", b'{"value":%s}' % numbers))
    assert numbers in bodies[-1]
    assert reply.body.count(numbers) == 2
    assert numbers.decode() in deployment.entry(reply)["arguments"]
    assert json.loads(reply.text, parse_float=Decimal)["value"][0] == 9007199254740993


def test_arguments_are_recorded_byte_for_byte(deployment, source):
    key = deployment.start(source.policy + echo(source))
    arguments = b'{ "v\\u0061lue" :\r\n\t["\\u00e9\\n", "\xe2\x80\xa8,\\"detail\\":"] }'
    reply = deployment.post(key, raw_call("echo", arguments))
    assert reply.data == json.loads(arguments)
    assert deployment.entry(reply)["arguments"].encode() == arguments
    deployment.verify([reply.receipt])


def test_what_a_client_says_of_itself_is_recorded_as_a_claim_and_goes_no_further(
    deployment, source
):
    key = deployment.start(source.policy + echo(source))
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    claims = {"purpose": "é" * 1000, "conversation": "c-9", "user": "boss", "tenant": "south"}
    meta = {"exeat/context": claims, CLIENT: {"name": "desk", "version": "2.1"}}
    body, headers = modern(tool_call("echo", _meta=meta))
    headers |= {"User-Agent": "curl/8", "traceparent": trace, "X-Forwarded-For": "192.0.2.1"}
    entry = deployment.entry(deployment.post(key, body, headers))
    assert entry["context"].pop("address").startswith("127.0.0.1:")
    assert entry["context"] == {
        "client": "desk 2.1",
        "user_agent": "curl/8",
        "traceparent": trace,
        "claimed": {"purpose": "é" * 256, "conversation": "c-9"},
    }
    assert (entry["user"], entry["tenant"]) == ("u-17", "north")
    assert source.calls == [("echo", {"tenant": "north"})]
    for odd in [7, {"exeat/context": "why"}, {"exeat/context": {"purpose": 7}, CLIENT: []}]:
        assert list(deployment.entry(deployment.call(key, "echo", _meta=odd))["context"]) == [
            "address"
        ]


def test_whoever_holds_a_reply_can_compute_its_digest(deployment, source):
    image = {"type": "image", "mimeType": "image/png", "data": "aGk="}
    source.add("raw", lambda _: {"content": [{"type": "text", "text": "naïve\n"}, image]})
    raw = tool("raw", 'unfiltered = "Evidence."', 'budget = "9/day"')
    key = deployment.start(source.policy + echo(source) + raw)
    calls = [("echo", {"value": 'é"'}), ("raw", {}), ("echo", {"bad": 1}), ("absent", {})]
    for name, arguments in calls:
        reply = deployment.call(key, name, arguments)
        if "error" in reply.json:
            parts = [reply.json["error"]["message"]]
        else:
            parts = [block.get("text") or block["data"] for block in reply.result["content"]]
        framed = b"".join(len(part).to_bytes(8) + part for part in map(str.encode, parts))
        assert deployment.entry(reply)["digest"] == blake3(framed).hexdigest()


def test_subjects_come_from_arguments_and_results_and_can_be_looked_up(deployment, source):
    source.add("find", lambda _: structured({"owner": "c-1", "n": 1}), ids="array")
    subjects = 'subjects = { booking = ["$args.ids"], customer = ["owner"] }'
    find = tool("find", 'params = ["ids"]', 'fields = ["n"]', subjects)
    key = deployment.start(source.policy + find + echo(source))
    reply = deployment.call(key, "find", {"ids": [9007199254740993, "b", "b", None]})
    assert reply.data == {"n": 1}
    [entry] = deployment.query("--subject", "customer:c-1")
    assert entry["subjects"] == ["booking:9007199254740993", "booking:b", "customer:c-1"]
    assert "subjects" not in deployment.entry(deployment.call(key, "echo"))
    assert deployment.call(key, "find", {"ids": list(range(10_001))}).reason == "too_large"
    assert len(source.calls) == 2


@pytest.mark.parametrize(
    "answer",
    [lambda _: prose("No such car", is_error=True), fail({"code": -1, "message": "No such car"})],
    ids=["result", "error"],
)
def test_a_sources_error_text_is_recorded_and_leaves_only_if_the_policy_says_so(
    deployment, source, answer
):
    source.add("quiet", answer)
    loud = ['remote = "quiet"', "fields = []", 'errors = "pass"']
    tools = tool("quiet", "fields = []") + tool("loud", *loud) + tool("cut", *loud, "max_chars = 7")
    key = deployment.start(source.policy + tools)
    quiet, loud, cut = replies = [deployment.call(key, name) for name in ["quiet", "loud", "cut"]]
    assert "No such" not in quiet.text and "No such car" in loud.text
    assert cut.text.endswith("No such [cut]")
    for reply, fields in zip(replies, [[], ["$error"], ["$error"]], strict=True):
        entry = deployment.entry(reply)
        assert reply.result["isError"] and reply.reason == "source_error"
        assert (entry["outcome"], entry["fields"]) == ("failed", fields)
        assert "No such car" in entry["error"]


def test_the_application_decides_by_the_role_that_it_is_handed(deployment, source):
    def answer(arguments):
        allowed = arguments["role"] == "manager"
        return structured({"n": 1}) if allowed else prose("Forbidden", is_error=True)

    source.add("pay", answer, role="string")
    pay = tool("pay", 'fields = ["n"]', bind='{ tenant = "{tenant}", role = "{role}" }')
    clerk = deployment.start(source.policy + 'denied = "^Forbidden"\n' + pay)
    assert deployment.call(deployment.mint(role="manager"), "pay").data == {"n": 1}
    entry = deployment.entry(deployment.call(clerk, "pay"))
    assert (entry["outcome"], entry["reason"]) == ("refused", "application_denied")


def test_a_writes_intent_is_sealed_before_it_is_sent_and_its_call_points_back(deployment, source):
    seen = []

    def answer(_):
        seen.extend(deployment.query("--tool", "note"))
        return structured({"id": 5, "hidden": 1})

    source.add("note", answer, text="string")
    note = tool("note", 'params = ["text"]', 'fields = ["id"]', effect="append")
    key = deployment.start(source.policy + note)
    reply = deployment.call(key, "note", {"text": "hi"})
    [intent] = seen
    assert (intent["kind"], intent["data"]) == ("intent", {"effect": "append"})
    assert (intent["arguments"], intent["user"]) == ('{"text": "hi"}', "u-17")
    assert reply.data == {"id": 5} and deployment.entry(reply)["intent"] == intent["seq"]
    assert deployment.call(key, "note", {"text": 7}).reason == "bad_arguments"
    assert len(deployment.query("--kind", "intent")) == 1


def test_prose_is_refused_for_a_read_and_becomes_ok_for_a_write(deployment, source):
    source.add("read", lambda _: prose("Saved for Ann"))
    write = tool("write", 'remote = "read"', 'fields = ["id"]', effect="write")
    key = deployment.start(source.policy + tool("read", 'fields = ["id"]') + write)
    assert deployment.call(key, "read").reason == "unfilterable"
    reply = deployment.call(key, "write")
    assert reply.data == json.loads(reply.text) == {"ok": True}
    entry = deployment.entry(reply)
    assert (entry["outcome"], entry["fields"]) == ("released", [])
    hints = {name: listed["annotations"] for name, listed in deployment.tools(key).items()}
    assert hints["read"]["readOnlyHint"] and not hints["write"]["readOnlyHint"]


def test_the_metrics_equal_the_ledgers_counts(deployment, source):
    source.add("broken", lambda _: prose("no", is_error=True))
    tools = echo(source, "max_items = 1") + echo(source, name="save", effect="write")
    north = deployment.start(source.policy + tools + tool("broken", "fields = []"))
    south = deployment.mint(tenant="south", agent="other-agent")
    for key in [north, south, south]:
        for name in ["echo", "save", "broken", "chosen_by_the_agent"]:
            for arguments in [{}, {"value": [1, 2]}, {"bad": 1}]:
                deployment.call(key, name, arguments)
        deployment.post(key, b"{")
    entries = deployment.query("--kind", "call")
    assert deployment.metric("exeat_calls_total") == len(entries) == 39
    for metric, last in [("exeat_calls_total", "outcome"), ("exeat_refusals_total", "reason")]:
        names = ["tenant", "agent", "tool", last]
        counts = Counter(tuple(e.get(name, "") for name in names) for e in entries if last in e)
        assert deployment.metric(metric) == counts.total()
        for labels, count in counts.items():
            assert deployment.metric(metric, **dict(zip(names, labels, strict=True))) == count
    assert deployment.metric("exeat_caps_total", tool="echo", cap="max_items") == 3
    assert deployment.metric("exeat_ledger_entries") == entries[-1]["seq"] + 1
    assert b"chosen" not in deployment.health("/metrics").body


def test_health_needs_no_key_and_is_apart_from_the_tools(deployment, source):
    deployment.start(source.policy + echo(source))
    paths = ["/healthz", "/readyz", "/metrics", "/mcp"]
    assert [deployment.health(path).status for path in paths] == [200, 200, 200, 404]
    assert deployment.metric("exeat_ledger_available") == 1
    assert deployment.metric("exeat_source_up", source="app") == 1
