"""Clients that are slow, idle or too many."""

import contextlib
import os
import re
import resource
import socket
import threading
from pathlib import Path

import pytest
from harness import eventually
from operating import connect, is_closed, reply_on, request_bytes, set_server

QUICK = 'client_timeout = "500ms"'
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def crowd():
    with contextlib.ExitStack() as stack:
        yield lambda port, count, first=b"": [
            stack.enter_context(connect(port, first)) for _ in range(count)
        ]


def ask(connection, key):
    connection.sendall(request_bytes(key, "look"))
    return reply_on(connection)


@pytest.mark.parametrize("port", ["port", "metrics_port"])
def test_headers_that_never_end_are_not_waited_for(rental, deployment, crowd, port):
    def drips_until_closed():
        try:
            dripping.sendall(b"x")
        except ConnectionError:
            return True

    set_server(deployment, QUICK)
    deployment.serve()
    port = getattr(deployment, port)
    [silent], [dripping] = crowd(port, 1), crowd(port, 1, b"GET / HTTP/1.1\r\nSlow: ")
    [second] = crowd(port, 1, HEALTH)
    reply_on(second)
    second.sendall(b"GET /")
    eventually(drips_until_closed)
    eventually(lambda: is_closed(silent) and is_closed(second))


def test_a_body_that_never_ends_is_refused_on_record(rental, deployment):
    set_server(deployment, QUICK)
    deployment.serve()
    with connect(deployment.port, request_bytes(rental.key, "look")[:-1]) as connection:
        assert "more than 0.5 s" in deployment.entry(reply_on(connection))["error"]
        eventually(lambda: is_closed(connection))


def test_large_headers_are_refused(rental, deployment):
    deployment.serve()
    start = b"GET /.well-known/jwks.json HTTP/1.1\r\nPadding: "
    with connect(deployment.port, start + b"x" * 60_000 + b"\r\n\r\n") as connection:
        assert reply_on(connection).status == 200
    with connect(deployment.port, start.ljust(64 << 10, b"x")) as connection:
        assert reply_on(connection).status == 431


def test_an_idle_connection_is_closed_and_one_with_a_slow_call_is_not(rental, deployment, crowd):
    set_server(deployment, 'idle_timeout = "500ms"\nclient_timeout = "2s"')
    deployment.serve()
    [busy] = crowd(deployment.port, 1, request_bytes(rental.key, "look", {"note": "wait"}))
    eventually(lambda: rental.source.calls)
    [idle], [silent] = crowd(deployment.port, 1), crowd(deployment.port, 1)
    assert ask(idle, rental.key).reason is None
    eventually(lambda: is_closed(idle) and is_closed(silent))
    rental.proceed.set()
    assert reply_on(busy).reason is None


def test_a_connection_outlasts_the_time_for_headers_between_requests(rental, deployment, crowd):
    set_server(deployment, QUICK)
    deployment.serve()
    [kept] = crowd(deployment.port, 1, request_bytes(rental.key, "look"))
    assert reply_on(kept).reason is None
    [silent] = crowd(deployment.port, 1)
    eventually(lambda: is_closed(silent))
    assert ask(kept, rental.key).reason is None


@pytest.fixture
def slow_reader(rental, deployment):
    """Makes a call, and leaves the reading to the test."""
    rental.answer_at_length()

    def call():
        connection = stack.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", deployment.port))
        connection.sendall(request_bytes(rental.key, "look"))
        connection.recv(1, socket.MSG_PEEK)
        return connection

    with contextlib.ExitStack() as stack:
        yield call


def test_a_client_that_does_not_read_its_reply_is_dropped(rental, deployment, slow_reader):
    set_server(deployment, 'client_timeout = "2s"')
    deployment.serve()
    slow_reader()
    eventually(lambda: deployment.metric("exeat_connections") == 0)
    assert deployment.metric("exeat_calls_in_flight") == 0
    assert len(rental.call("look").data["plate"]) == 5000


def test_a_tenant_that_reads_slowly_leaves_connections_for_another(deployment, slow_reader):
    set_server(deployment, 'max_connections = 4\nclient_timeout = "1h"')
    south = deployment.mint(tenant="south")
    deployment.serve()
    *slow, one_more = [slow_reader() for _ in range(4)]
    assert reply_on(one_more).reason == "rate_limited"
    assert deployment.call(south, "look").reason is None
    assert [len(reply_on(connection).data["plate"]) for connection in slow] == [5000] * 3
    eventually(lambda: deployment.metric("exeat_calls_in_flight") == 0)


def test_strangers_make_room_for_callers(rental, deployment, crowd):
    set_server(deployment, 'max_connections = 8\nclient_timeout = "1h"')
    deployment.serve()
    [busy] = crowd(deployment.port, 1, request_bytes(rental.key, "look", {"note": "wait"}))
    [keyless] = crowd(deployment.port, 1)
    assert ask(keyless, "wrong").status == 401
    silent = crowd(deployment.port, 12)
    assert rental.call("look").reason is None
    assert deployment.metric("exeat_connections") <= 8
    assert deployment.metric("exeat_shed_total", cause="connections") >= 1
    assert is_closed(keyless) and is_closed(silent[0])
    rental.proceed.set()
    assert reply_on(busy).reason is None


def test_callers_that_keep_every_connection_busy_take_turns_with_others(rental, deployment):
    def keep_calling():
        with connect(deployment.port) as connection:
            started.release()
            while not done.is_set() and not ask(connection, rental.key).headers["Connection"]:
                pass

    set_server(deployment, "max_connections = 2")
    south = deployment.mint(tenant="south")
    deployment.serve()
    done, started = threading.Event(), threading.Semaphore(0)
    for _ in range(2):
        rental.pool.submit(keep_calling)
        started.acquire()
    try:
        assert deployment.call(south, "look").reason is None
    finally:
        done.set()


def test_a_crowd_does_not_lock_out_health_checks(rental, deployment, crowd):
    set_server(deployment, 'client_timeout = "1h"')
    deployment.serve()
    strangers = crowd(deployment.metrics_port, 40)
    assert deployment.health("/readyz").status == 200
    assert is_closed(strangers[0])


def test_connections_leave_descriptors_for_the_ledger_and_sources(rental, deployment, crowd):
    set_server(deployment, 'client_timeout = "1h"')
    deployment.serve(["prlimit", "--nofile=100:200"])
    assert resource.prlimit(deployment.process.pid, resource.RLIMIT_NOFILE) == (200, 200)
    assert re.search("room for fewer than max_connections.*connections=52", deployment.log)
    crowd(deployment.port, 210)
    assert rental.call("book").reason is None
    assert "cannot be accepted" not in deployment.log


def test_running_out_of_descriptors_is_waited_out(rental, deployment):
    def cpu_seconds():
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    deployment.serve()
    pid = deployment.process.pid
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    with connect(deployment.port, request_bytes(rental.key, "look")) as connection:
        eventually(lambda: "cannot be accepted" in deployment.log)
        before = cpu_seconds()
        threading.Event().wait(1)
        assert cpu_seconds() - before < 0.1, "it spins"
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
        assert reply_on(connection).status == 200
    assert deployment.log.count("cannot be accepted") == 1
