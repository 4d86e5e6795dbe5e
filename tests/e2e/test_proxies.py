"""`trusted_proxies`, behind a real HAProxy. Each party has a loopback address of its own."""

import http.client
import json
import socket
import subprocess
from contextlib import closing

import pytest
from harness import Reply, tool_call
from setups import ALL, echo

CLIENT, FORGED = "127.0.9.9", "203.0.113.66"
TRUSTED = 'trusted_proxies = ["127.0.1.0/24", "::ffff:127.0.2.2", "fd00::/8"]\n'
# Two in a row, as a load balancer and an ingress are.
HAPROXY = """
defaults
  mode http
  option forwardfor
  timeout client 30s
  timeout server 30s
  timeout connect 30s
listen outer
  bind fd@{outer}
  server inner 127.0.0.1:{inner_port} source 127.0.2.2
listen inner
  bind fd@{inner}
  server gateway 127.0.0.1:{gateway} source 127.0.1.1
"""


@pytest.fixture
def recorded(deployment, source):
    """Calls from an address with some headers, and returns the address in the call's entry."""
    key = deployment.start(TRUSTED + source.policy + echo(source))

    def call(address, *headers, port=None):
        body = json.dumps(tool_call("echo")).encode()
        client = http.client.HTTPConnection("127.0.0.1", port or deployment.port, 30, (address, 0))
        with closing(client):
            client.putrequest("POST", "/mcp")
            usual = [("Authorization", f"Bearer {key}"), ("Content-Type", "application/json")]
            for name, value in [*usual, ("Content-Length", len(body)), *headers]:
                client.putheader(name, value)
            client.endheaders(body)
            response = client.getresponse()
            reply = Reply(response.status, response.headers, response.read())
        return deployment.entry(reply)["context"]["address"]

    return call


@pytest.mark.needs("haproxy")
def test_behind_proxies_the_ledger_has_the_client_whatever_it_claims(deployment, recorded):
    outer, inner = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    settings, sockets = deployment.root / "haproxy.cfg", [outer.fileno(), inner.fileno()]
    ports = {"inner_port": inner.getsockname()[1], "gateway": deployment.port}
    settings.write_text(HAPROXY.format(outer=sockets[0], inner=sockets[1], **ports))
    claims = [
        [],
        [("X-Forwarded-For", FORGED)],
        [("X-Forwarded-For", f"{FORGED}, 127.0.1.7"), ("X-Forwarded-For", "127.0.2.2,")],
        [("X-Forwarded-For", b'\xff"')],
        [("Forwarded", f"for={FORGED}"), ("X-Real-IP", FORGED), ("X_Forwarded_For", FORGED)],
    ]
    with (
        outer,
        inner,
        subprocess.Popen(["/usr/sbin/haproxy", "-f", settings], pass_fds=sockets) as proxy,
    ):
        try:
            for headers in claims:
                assert recorded(CLIENT, *headers, port=outer.getsockname()[1]) == CLIENT
                assert recorded(CLIENT, *headers).startswith(f"{CLIENT}:")
        finally:
            proxy.kill()
    events = deployment.audit("export", "--as=ocsf", "--kind=call").stdout.splitlines()
    assert {json.loads(event)["src_endpoint"]["ip"] for event in events} == {CLIENT}


def test_it_reads_what_other_proxies_write(recorded):
    for line, address in [
        (b"\xff\xfe, 198.51.100.1", "198.51.100.1"),
        (f"{FORGED},198.51.100.1:4711 ,\tfd00::1", "198.51.100.1"),
        ("[2001:db8::1]:4711", "2001:db8::1"),
        ("[2001:db8::1]", "2001:db8::1"),
        ("::ffff:198.51.100.1", "198.51.100.1"),
        ("127.0.1.8, 127.0.1.9", "127.0.1.8"),
        (f"{FORGED}, unknown, 127.0.1.9", "127.0.1.9"),
    ]:
        assert recorded("127.0.1.1", ("X-Forwarded-For", line)) == address
    for headers in [], [("X-Forwarded-For", f"{FORGED}, unix:")]:
        assert recorded("127.0.1.1", *headers).startswith("127.0.1.1:")


def test_no_proxy_is_trusted_by_default(deployment, source):
    key = deployment.start(source.policy + echo(source))
    reply = deployment.post(key, tool_call("echo"), {"X-Forwarded-For": FORGED})
    assert deployment.entry(reply)["context"]["address"].startswith("127.0.0.1:")


def test_a_range_that_is_wrong_or_holds_everyone_is_refused(deployment):
    wrong = dict.fromkeys(["proxy.example", "10.0.0.0/33"], "not an IP address")
    for text, why in (wrong | dict.fromkeys(["0.0.0.0/0", "::/0"], "every client")).items():
        deployment.write_policy(f'trusted_proxies = ["{text}"]\n' + ALL)
        assert why in deployment.exeat("check", code=1).stderr
