"""Sources that die, hang or forget their session, and calls that are given up."""

import http.client
import json
import os
import signal

import pytest
from harness import eventually, tool_call
from scripted import structured
from stand_in import only

OTHER = """
[sources.other]
kind = "mcp"
url = "{url}"
[tools.other]
source = "other"
effect = "read"
shared = true
fields = ["fine"]
"""


@pytest.fixture
def other(source):
    source.add("other", lambda _: structured({"fine": True}))
    return OTHER.format(url=source.url)


def is_up(deployment, source="app"):
    assert f'exeat_source_up{{source="{source}"}}' in deployment.health("/metrics").body.decode()
    return deployment.metric("exeat_source_up", source=source) == 1


def call_and_hang_up(deployment, app, key, tool):
    connection = http.client.HTTPConnection("127.0.0.1", deployment.port)
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    connection.request("POST", "/mcp", json.dumps(tool_call(tool, {"text": "gate"})), headers)
    eventually(app.calls)
    connection.close()


def cancel(deployment, key):
    params = {"requestId": 1}
    message = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}
    assert deployment.post(key, message).status == 202


@pytest.mark.parametrize("tool", ["echo", "echo_write"])
def test_the_first_call_after_a_sources_restart_works(deployment, app, tool):
    key = deployment.start(app.policy("echo"))
    before = deployment.call(key, tool, {"text": "before"}).data["pid"]
    app.kill()
    app.revive()
    if not app.listener:
        # Until the gateway has seen the exit, it cannot know that a call was not read.
        eventually(lambda: not os.path.exists(f"/proc/{before}"))
    assert deployment.call(key, tool, {"text": "after"}).data["pid"] != before
    assert app.calls() == [("echo", "before"), ("echo", "after")]


@only("legacy-stdio")
def test_a_dead_child_is_started_again_unasked(deployment, app):
    deployment.start(app.policy("echo"))
    app.kill()
    eventually(lambda: len(app.events("start")) == 2 and is_up(deployment))


@only("legacy-http")
@pytest.mark.parametrize("tool", ["echo", "echo_write"])
def test_an_expired_session_is_replaced(deployment, app, tool):
    key = deployment.start(app.policy("echo"))
    app.open(f"expired-{app.events('session')[0]['session']}")
    assert deployment.call(key, tool, {"text": "once"}).data["text"] == "once"
    assert (app.calls(), len(app.events("session"))) == ([("echo", "once")], 2)


@only("legacy-http")
def test_a_session_is_ended_when_the_gateway_stops(deployment, app):
    deployment.start(app.policy("echo"))
    assert deployment.stop() == 0
    assert [event["session"] for event in app.events("delete")] == [
        app.events("session")[0]["session"]
    ]


@pytest.mark.parametrize(
    ("tool", "reason"), [("crash", "source_unavailable"), ("crash_write", "outcome_unknown")]
)
def test_a_call_that_its_source_dies_on_is_not_sent_again(deployment, app, tool, reason):
    key = deployment.start(app.policy("crash", "echo"))
    reply = deployment.call(key, tool)
    assert (reply.reason, deployment.entry(reply)["outcome"]) == (reason, "failed")
    app.revive()
    eventually(lambda: deployment.call(key, "echo").reason is None)
    assert app.calls() == [("crash", None), ("echo", None)]


@only("modern-http", "legacy-http")
def test_a_write_to_a_source_that_is_down_is_known_not_to_have_happened(deployment, app):
    key = deployment.start(app.policy("echo"))
    app.kill()
    assert deployment.call(key, "echo_write").reason == "source_unavailable"


def test_a_timeout_cancels_a_read_and_leaves_a_write_unknown(deployment, app):
    key = deployment.start(app.policy("wait", timeout="400ms") + app.tools("echo"))
    assert deployment.call(key, "wait", {"text": "gate"}).reason == "timeout"
    eventually(lambda: app.calls() and app.was_cancelled())
    assert deployment.call(key, "wait_write", {"text": "gate"}).reason == "outcome_unknown"
    app.open("gate")
    # The late answers are nobody's.
    assert deployment.call(key, "echo", {"text": "mine"}).data["text"] == "mine"
    assert len(app.events("start")) == 1


def test_hanging_up_cancels_a_read_at_the_source(deployment, app):
    call_and_hang_up(deployment, app, deployment.start(app.policy("wait")), "wait")
    eventually(app.was_cancelled, seconds=20)
    assert eventually(lambda: deployment.query("--kind", "call"))[0]["reason"] == "cancelled"


def test_a_notification_cancels_a_read_at_the_source(deployment, app, background):
    key = deployment.start(app.policy("wait"))
    waiting = background(deployment.call, key, "wait", {"text": "gate"})
    eventually(app.calls)
    cancel(deployment, key)
    assert waiting.result().reason == "cancelled"
    eventually(app.was_cancelled)


def test_a_write_outlives_a_hang_up_and_a_cancellation(deployment, app):
    key = deployment.start(app.policy("wait", "echo"))
    call_and_hang_up(deployment, app, key, "wait_write")
    cancel(deployment, key)
    assert deployment.call(key, "echo").reason is None
    app.open("gate")
    [entry] = eventually(lambda: deployment.query("--kind", "call", "--tool", "wait_write"))
    assert entry["outcome"] == "released"
    assert not app.was_cancelled()


@only("modern-http", "legacy-stdio")
def test_a_dead_source_keeps_its_tools_listed_and_leaves_others_working(deployment, app, other):
    key = deployment.start(app.policy("echo") + other)
    assert is_up(deployment)
    app.script(start_gate="repaired")
    app.kill()
    if app.listener:
        assert deployment.call(key, "echo").reason == "source_unavailable"
    eventually(lambda: not is_up(deployment))
    assert deployment.tools(key).keys() == {"echo", "echo_write", "other"}
    assert deployment.call(key, "other").data == {"fine": True}
    assert is_up(deployment, "other") and deployment.health("/readyz").status == 200

    app.open("repaired")
    app.revive()
    eventually(lambda: is_up(deployment))
    assert deployment.call(key, "echo").reason is None


@only("legacy-http", "modern-stdio")
def test_a_source_that_freezes_is_soon_shown_down_or_replaced(deployment, app, other):
    policy = app.policy("echo", timeout="300ms", settings='start_timeout = "1s"')
    key = deployment.start(policy + other)
    eventually(lambda: is_up(deployment))
    [frozen] = app.running()
    app.script(start_gate="repaired")
    os.kill(frozen, signal.SIGSTOP)
    assert deployment.call(key, "echo").reason == "timeout"
    assert deployment.tools(key).keys() == {"echo", "echo_write", "other"}
    assert deployment.call(key, "other").data == {"fine": True}
    # Sooner than the 30 s after which a list is read again in any case.
    eventually(lambda: not is_up(deployment), seconds=20)

    app.open("repaired")
    if app.listener:
        os.kill(frozen, signal.SIGCONT)
    eventually(lambda: deployment.call(key, "echo").reason is None)
    eventually(lambda: len(app.running()) == 1)


@only("legacy-stdio")
def test_a_source_that_hangs_from_the_start_joins_when_it_answers(deployment, app, other):
    app.script(start_gate="repaired")
    key = deployment.start(app.policy("echo", settings='start_timeout = "1s"') + other)
    assert deployment.tools(key).keys() == {"other"}
    assert deployment.call(key, "echo").reason == "source_unavailable"
    assert deployment.call(key, "other").data == {"fine": True}
    assert not is_up(deployment)
    app.open("repaired")
    eventually(lambda: "echo" in deployment.tools(key))


@only("modern-http", "legacy-stdio")
def test_calls_past_max_concurrent_wait_within_their_timeout(deployment, app, background):
    policy = app.policy("wait", settings="max_concurrent = 2") + app.tools("echo", timeout="200ms")
    key = deployment.start(policy)
    waiting = [background(deployment.call, key, "wait", {"text": f"gate{n}"}) for n in range(5)]
    eventually(lambda: len(app.calls()) == 2)
    assert deployment.call(key, "echo_write").reason == "timeout"
    assert len(app.calls()) == 2 and not deployment.query("--kind", "intent")
    for n in reversed(range(5)):
        app.open(f"gate{n}")
    assert [call.result().data["text"] for call in waiting] == [f"gate{n}" for n in range(5)]
