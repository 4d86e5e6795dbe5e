"""Too much at once: who waits, who is refused, and that one tenant leaves room for another."""

import contextlib
import select

import pytest
from harness import eventually
from operating import change, connect, edit, reply_on, request_bytes, set_server
from workload import PLATE


@pytest.fixture
def flood(rental, deployment):
    """Sends calls that wait at the source, each on its own connection."""
    with contextlib.ExitStack() as stack:

        def send(count, key=rental.key, note="wait", cut=None):
            request = request_bytes(key, "look", {"note": note})[:cut]
            return [stack.enter_context(connect(deployment.port, request)) for _ in range(count)]

        yield send


def set_source(deployment, settings):
    edit(deployment, 'kind = "mcp"', f'kind = "mcp"\n{settings}')


def answered(connections):
    return select.select(connections, [], [], 0)[0]


def assert_is_shed(deployment, reply):
    assert (reply.reason, reply.meta["exeat/retry_after"]) == ("rate_limited", 1)
    entry = deployment.entry(reply)
    assert (entry["outcome"], entry["tenant"]) == ("refused", "north")
    assert entry["error"].endswith("so nothing was done. Retry in 1 s.")


def in_flight(deployment, count):
    eventually(lambda: deployment.metric("exeat_calls_in_flight") == count)


def test_the_series_are_there_from_the_start(rental, deployment):
    deployment.serve()
    lines = deployment.health("/metrics").body.decode().splitlines()
    for series in [
        'exeat_policy_reloads_total{result="loaded"} 0',
        'exeat_policy_reloads_total{result="rejected"} 0',
        "exeat_policy_last_reload_successful 1",
        "exeat_connections 0",
        "exeat_calls_in_flight 0",
        'exeat_shed_total{cause="source",tenant=""} 0',
    ]:
        assert series in lines
    assert not any("exeat_tls" in line for line in lines)


def test_a_lone_tenant_has_the_whole_source_and_is_not_refused(rental, deployment, source, flood):
    deployment.serve()
    connections = flood(400)
    in_flight(deployment, 400)
    eventually(lambda: len(source.calls) == 64)
    assert deployment.metric("exeat_connections") == 400
    rental.proceed.set()
    assert {reply_on(connection).reason for connection in connections} == {None}
    in_flight(deployment, 0)


def test_a_tenant_whose_calls_hang_leaves_places_for_another(rental, deployment, source, flood):
    set_source(deployment, "max_concurrent = 4\nmax_waiting = 5")
    south = deployment.mint(tenant="south")
    deployment.serve()
    assert deployment.call(south, "look").reason is None
    connections = flood(8)
    in_flight(deployment, 8)
    eventually(lambda: len(source.calls) == 1 + 3)
    assert_is_shed(deployment, rental.call("look"))
    # The queue is the source's, not the policy's.
    change(deployment, "[server]", "#\n[server]")
    assert_is_shed(deployment, rental.call("book"))
    assert [deployment.call(south, "look").data for _ in range(3)] == [{"plate": PLATE}] * 3
    assert deployment.metric("exeat_shed_total", tenant="north", cause="source") == 2
    assert deployment.query("--kind", "intent") == []
    rental.proceed.set()
    assert {reply_on(connection).reason for connection in connections} == {None}


def test_a_newcomer_gets_the_first_free_place(rental, deployment, source, flood):
    set_source(deployment, "max_concurrent = 2")
    south = deployment.mint(tenant="south")
    deployment.serve()
    running = flood(2)
    eventually(lambda: len(source.calls) == 2)
    flood(10)
    in_flight(deployment, 12)
    [newcomer] = flood(1, south, note="")
    in_flight(deployment, 13)
    running[0].close()
    assert reply_on(newcomer).data == {"plate": PLATE}
    assert [arguments["tenant"] for _, arguments in source.calls] == ["north", "north", "south"]


def test_a_newcomers_wait_ends_with_its_timeout_and_keeps_a_place(
    rental, deployment, source, flood
):
    set_source(deployment, "max_concurrent = 4")
    edit(deployment, "[tools.book]\n", '[tools.book]\ntimeout = "2s"\n')
    south = deployment.mint(tenant="south")
    deployment.serve()
    running = flood(4)
    eventually(lambda: len(source.calls) == 4)
    flood(10)
    in_flight(deployment, 14)
    assert deployment.call(south, "book").reason == "timeout"
    running[0].close()
    in_flight(deployment, 13)
    assert deployment.call(south, "book").reason is None
    assert [arguments["tenant"] for _, arguments in source.calls] == ["north"] * 4 + ["south"]


def test_a_flood_of_calls_is_shed_and_leaves_room(rental, deployment, source, flood):
    set_server(deployment, "max_connections = 16")
    south = deployment.mint(tenant="south")
    deployment.serve()
    connections = flood(12)
    eventually(lambda: len(source.calls) == 12)
    assert_is_shed(deployment, rental.call("look"))
    listing = deployment.post(rental.key, {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    assert (listing.status, listing.headers["Retry-After"]) == (429, "1")
    [unfinished] = flood(1, cut=-1)
    assert_is_shed(deployment, reply_on(unfinished))
    assert deployment.call(south, "look").reason is None
    assert deployment.metric("exeat_shed_total", tenant="north", cause="calls") == 3
    rental.proceed.set()
    assert {reply_on(connection).reason for connection in connections} == {None}
    assert rental.call("look").reason is None


def test_a_flood_of_large_requests_is_shed_and_leaves_room(rental, deployment, flood):
    set_server(deployment, 'max_request_bytes = "2MiB"\nclient_timeout = "2min"')
    south = deployment.mint(tenant="south")
    deployment.serve()
    large = "x" * 2_000_000
    # Three quarters of 64 MiB hold 25 of them.
    connections = flood(28, note=large, cut=-1)
    eventually(lambda: len(answered(connections)) >= 3)
    reply = reply_on(answered(connections)[0])
    assert reply.status == 429
    assert_is_shed(deployment, reply)
    assert deployment.metric("exeat_shed_total", tenant="north", cause="bytes") >= 3
    assert rental.call("look").reason is None
    assert deployment.call(south, "look", {"note": large}).reason is None
    for connection in connections:
        connection.close()
    in_flight(deployment, 0)
    assert rental.call("look", large).reason is None
