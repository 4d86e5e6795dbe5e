"""Traces over OTLP, decoded with OpenTelemetry's own messages, and logs as JSON."""

import itertools
import json
import time

import pytest
from harness import eventually, tool_call
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from scripted import prose
from setups import at_once, echo, key_id, tool
from watchers import Collector, attributes

SECRET = "canary-7731"
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
STEPS = ["admit", "source", "present", "ledger"]


@pytest.fixture
def collector(deployment):
    collector = Collector()
    deployment.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "NO_PROXY": "127.0.0.1"}
    yield collector
    collector.close()


def traced(collector, reply):
    """The span of that call, and those under it."""
    spans, seq = collector.spans, reply.receipt["seq"]
    (whole,) = [span for span in spans if attributes(span).get("exeat.seq") == seq]
    steps = [span for span in spans if span.parent_span_id == whole.span_id]
    assert {step.trace_id for step in steps} == {whole.trace_id}
    return whole, steps


def test_a_call_continues_the_callers_trace_with_a_span_for_each_step(
    deployment, source, collector
):
    deployment.env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-team=agents"
    key = deployment.start(source.policy + echo(source))
    before = time.time_ns()
    by_header = deployment.post(key, tool_call("echo"), {"traceparent": TRACEPARENT})
    after = time.time_ns()
    other = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
    by_meta = deployment.post(key, tool_call("echo", _meta={"traceparent": TRACEPARENT}), other)
    assert deployment.stop() == 0

    for reply in by_meta, by_header:
        whole, steps = traced(collector, reply)
        assert (whole.trace_id.hex(), whole.parent_span_id.hex()) == (TRACE, PARENT)
        assert (whole.name, whole.kind) == ("tools/call echo", Span.SPAN_KIND_SERVER)
        assert attributes(whole) == {
            "mcp.method.name": "tools/call",
            "gen_ai.tool.name": "echo",
            "exeat.source": "app",
            "exeat.tenant": "north",
            "exeat.agent": "helper",
            "exeat.key_id": key_id(key),
            "exeat.outcome": "released",
            "exeat.origin": reply.receipt["checkpoint"].splitlines()[0],
            "exeat.seq": reply.receipt["seq"],
        }
        assert [step.name for step in steps] == STEPS
        starts = [step.start_time_unix_nano for step in steps] + [whole.end_time_unix_nano]
        ends = [whole.start_time_unix_nano] + [step.end_time_unix_nano for step in steps]
        assert starts == ends and all(a < b for a, b in itertools.pairwise(starts))
    assert before < whole.start_time_unix_nano < whole.end_time_unix_nano < after
    assert attributes(collector.resources[0].resource)["service.name"] == "exeat"
    path, headers, _ = collector.exports[0]
    assert (path, headers["x-team"]) == ("/v1/traces", "agents")


def test_traces_tell_how_a_call_ended_and_hold_nothing_of_it(deployment, source, collector):
    deployment.env["OTEL_SERVICE_NAME"] = "front-door"
    source.add("broken", lambda _: prose(SECRET, is_error=True))
    deployment.start(source.policy + echo(source) + tool("broken", "fields = []"))
    key = deployment.mint(user=SECRET)
    meta = {"exeat/context": {"purpose": SECRET}, "baggage": f"a={SECRET}"}
    headers = {"User-Agent": SECRET, "traceparent": TRACEPARENT, "tracestate": f"a={SECRET}"}
    cases = [
        (tool_call("echo", {"value": SECRET}, SECRET, _meta=meta), "tools/call echo", STEPS),
        (tool_call("broken"), "tools/call broken", STEPS),
        (tool_call("echo", {SECRET: 1}), "tools/call echo", ["admit", "ledger"]),
        (tool_call(SECRET), "tools/call", ["admit", "ledger"]),
        (SECRET.encode(), "request", ["ledger"]),
    ]
    replies = [deployment.post(key, request, headers) for request, *_ in cases]
    assert deployment.stop() == 0
    for reply, (_, name, taken) in zip(replies, cases, strict=True):
        (whole, steps), entry = traced(collector, reply), deployment.entry(reply)
        assert (whole.name, [step.name for step in steps]) == (name, taken)
        told = attributes(whole)
        assert (told["exeat.outcome"], told.get("exeat.reason")) == (entry["outcome"], reply.reason)
        assert (whole.status.code == Status.STATUS_CODE_ERROR) == (entry["outcome"] == "failed")
    assert attributes(collector.resources[0].resource)["service.name"] == "front-door"
    for *_, body in collector.exports:
        assert SECRET.encode() not in body and key[-32:].encode() not in body


def test_a_result_too_large_to_record_is_traced_as_its_entry_has_it(deployment, source, collector):
    # They fit the filter's own limit, and swell sixfold as the entry escapes them.
    rows = [{"n": 1, "id": "\1" * 240 + str(n)} for n in range(6500)]
    source.add("all", lambda _: {"content": [], "structuredContent": {"rows": rows}})
    caps = "max_items = 6500"
    table = tool("all", 'fields = ["rows[].n"]', 'subjects.customer = ["rows[].id"]', caps)
    key = deployment.start(source.policy + 'max_response_bytes = "16MiB"' + table)
    reply = deployment.call(key, "all")
    assert deployment.stop() == 0
    entry, told = deployment.entry(reply), attributes(traced(collector, reply)[0])
    assert entry["reason"] == "too_large" and "max_response_bytes" not in entry["error"]
    assert (told["exeat.outcome"], told.get("exeat.reason")) == (entry["outcome"], "too_large")


def test_a_bad_traceparent_starts_a_trace_and_an_unsampled_one_is_left_out(
    deployment, source, collector
):
    key = deployment.start(source.policy + echo(source))
    bad = [None, SECRET, "00-1-2-01", f"00-{'0' * 32}-{PARENT}-01", TRACEPARENT.upper()]
    replies = [deployment.post(key, tool_call("echo"), {"traceparent": it}) for it in bad]
    deployment.post(key, tool_call("echo"), {"traceparent": f"00-{TRACE}-{PARENT}-00"})
    deployment.stop()
    assert [traced(collector, reply)[0].parent_span_id for reply in replies] == [b""] * len(bad)
    assert len({span.trace_id for span in collector.spans}) == len(bad)


@pytest.mark.parametrize(
    "name, value, complaint",
    [
        ("OTEL_SDK_DISABLED", "TRUE", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", ""),
        ("OTEL_TRACES_EXPORTER", "zipkin", "must be otlp or none"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "must be http/protobuf"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "ADDRESS", "must start with http://"),
    ],
)
def test_settings_that_leave_traces_off(deployment, source, collector, name, value, complaint):
    deployment.env[name] = value.replace("ADDRESS", collector.url.removeprefix("http://"))
    key = deployment.start(source.policy + echo(source))
    assert deployment.call(key, "echo").reason is None
    assert deployment.stop() == 0
    assert collector.exports == [] and "traces are on" not in deployment.log
    assert complaint in deployment.log and ("traces are off" in deployment.log) == bool(complaint)


def test_a_hanging_collector_holds_up_no_call_and_its_queue_is_bounded(
    deployment, source, collector
):
    deployment.env |= {"OTEL_EXPORTER_OTLP_TIMEOUT": "600000", "OTEL_BSP_SCHEDULE_DELAY": "10"}
    collector.awake.clear()
    key = deployment.start('rate = "10000/s"\n' + source.policy + echo(source))
    deployment.call(key, "echo")
    eventually(lambda: collector.exports)
    replies = at_once(lambda _: deployment.call(key, "nothing"), range(1000))
    assert all(reply.receipt for reply in replies) and len(collector.exports) == 1
    held = len(collector.spans)
    collector.awake.set()
    eventually(lambda: len(collector.spans) >= held + 2048)
    assert len(collector.spans) == held + 2048

    collector.awake.clear()
    deployment.call(key, "echo")
    assert deployment.stop() == 0


def test_a_failing_collector_is_logged_once(deployment, source, collector):
    deployment.env["OTEL_BSP_SCHEDULE_DELAY"] = "10"
    collector.status = 401
    key = deployment.start('rate = "10000/s"\n' + source.policy + echo(source))
    eventually(lambda: deployment.call(key, "echo") and len(collector.exports) > 2)
    collector.status = 200
    eventually(lambda: deployment.call(key, "echo") and "takes traces again" in deployment.log)
    assert deployment.log.count("takes no traces") == 1 and "status code: 401" in deployment.log


def test_json_logs_are_one_flat_object_a_line_to_the_last(deployment, source):
    deployment.env["EXEAT_LOG_FORMAT"] = "json"
    key = deployment.start(source.policy + echo(source))
    reply = deployment.call(key, "echo", {SECRET: SECRET})
    deployment.stop()
    lines = [json.loads(line) for line in deployment.log.splitlines()]
    (refusal,) = [line for line in lines if line.get("seq") == reply.receipt["seq"]]
    assert refusal.pop("timestamp").endswith("Z") and SECRET not in deployment.log
    assert refusal == {
        "level": "INFO",
        "message": "call refused",
        "seq": reply.receipt["seq"],
        "tenant": "north",
        "agent": "helper",
        "tool": "echo",
        "reason": "bad_arguments",
    }

    deployment.write_policy("[nonsense]")
    last = json.loads(deployment.exeat("serve", code=1).stderr)
    assert last["level"] == "ERROR" and "nonsense" in last["message"]
    deployment.env["EXEAT_LOG_FORMAT"] = "yaml"
    assert "use text or json" in deployment.exeat("serve", code=1).stderr
