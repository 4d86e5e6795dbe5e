"""Stopping: each call under way ends on record, before the `stop` entry."""

import signal
import socket

import faults
import pytest
from harness import eventually
from operating import connect, reply_on, request_bytes, set_server
from workload import PLATE


def ask_to_stop(deployment, how=signal.SIGTERM):
    deployment.process.send_signal(how)
    eventually(lambda: deployment.health("/readyz").status == 503)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
def test_calls_under_way_finish_before_the_stop(rental, deployment, how):
    deployment.serve()
    calls = [rental.begin("look"), rental.begin("book")]
    ask_to_stop(deployment, how)
    rental.proceed.set()
    replies = [call.result() for call in calls]
    assert deployment.process.wait(60) == 0
    assert [reply.data for reply in replies] == [{"plate": PLATE}] * 2
    assert [entry["kind"] for entry in deployment.query()[-3:]] == ["call", "call", "stop"]
    deployment.verify([reply.receipt for reply in replies])


def test_calls_that_outlast_the_wait_are_recorded_before_the_stop(rental, deployment):
    deployment.serve()
    with socket.create_connection(("127.0.0.1", deployment.port)) as silent:
        silent.sendall(b"POST /mcp HTTP/1.1\r\n")
        calls = [rental.begin("look"), rental.begin("book")]
        assert deployment.stop() == 0
    read, write = (call.result() for call in calls)
    assert (read.reason, write.reason) == ("cancelled", "outcome_unknown")
    *_, intent, first, second, stop = deployment.query()
    assert {(call["reason"], call["outcome"], call.get("intent")) for call in (first, second)} == {
        ("cancelled", "failed", None),
        ("outcome_unknown", "failed", intent["seq"]),
    }
    assert stop["kind"] == "stop"
    deployment.verify([read.receipt, write.receipt])


def test_a_body_that_is_still_to_come_does_not_hold_up_the_stop(rental, deployment):
    set_server(deployment, 'client_timeout = "10min"')
    deployment.serve()
    with connect(deployment.port, request_bytes(rental.key, "look")[:-1]) as unfinished:
        eventually(lambda: deployment.metric("exeat_calls_in_flight") == 1)
        assert deployment.stop() == 0
        reply = reply_on(unfinished)
    *_, call, stop = deployment.query()
    assert (reply.status, call["reason"], stop["kind"]) == (503, "cancelled", "stop")
    deployment.verify([reply.receipt])


def test_under_load_every_call_that_reached_the_source_is_recorded(rental, deployment, source):
    for _ in range(5):
        deployment.serve()
        with rental.load(callers=6) as replies:
            eventually(lambda: len(replies) >= 10)
            assert deployment.stop() == 0
        assert deployment.query()[-1]["kind"] == "stop"
        deployment.verify([reply.receipt for reply in replies])
    assert len(deployment.query("--outcome", "released")) == len(source.calls)
    assert deployment.query("--kind", "recovered") == []


def test_requests_turned_away_just_before_the_stop_are_counted(rental, deployment):
    deployment.serve()
    assert deployment.call("wrong", "look").status == 401
    eventually(lambda: deployment.query("--kind", "turned_away"))
    assert deployment.call("wrong", "look").status == 401
    assert deployment.stop() == 0
    *_, summary, stop = deployment.query()
    assert (summary["kind"], stop["kind"]) == ("turned_away", "stop")
    assert len(deployment.query("--kind", "turned_away")) == 2


def test_a_stop_while_a_summary_is_being_written_is_not_recorded_as_a_fault(rental, deployment):
    deployment.serve(faults.TRACEABLE)
    with faults.injected(rental, "fdatasync", "delay_enter=300s"):
        assert deployment.call("wrong", "look").status == 401
        eventually(lambda: b"turned_away" in rental.segment.read_bytes())
        deployment.process.terminate()
        eventually(lambda: not (deployment.home / "secrets/admin.sock").exists())
    assert deployment.process.wait(60) == 0
    assert [entry["kind"] for entry in deployment.query()[-2:]] == ["turned_away", "stop"]
