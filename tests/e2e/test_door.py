"""Host, Origin and key: what is checked before a request's body is read."""

import json
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually, tool_call
from scripted import prose, structured
from setups import Held, echo, key_id, shared_gateway, tool

LISTED = 'hosts = ["gateway.example"]\norigins = ["https://app.example"]\n'
CALL = tool_call("echo", {"value": 1})


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with shared_gateway(tmp_path_factory, lambda app: LISTED + app.policy + echo(app)) as gateway:
        yield gateway


def assert_turned_away(reply, status, reason):
    assert (reply.status, reply.reason, reply.receipt) == (status, reason, None)


def turned_away(deployment):
    counts = Counter()
    for entry in deployment.query("--kind", "turned_away"):
        for count in entry["data"]["counts"]:
            counts[count["reason"], count.get("key_id")] += count["count"]
    return counts


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "localhost:8750"},
        {"Host": "[::1]:8750"},
        {"Host": "Gateway.Example:443"},
        {"Origin": "https://app.example"},
    ],
    ids=str,
)
def test_an_address_and_a_listed_name_or_origin_pass(gateway, headers):
    assert gateway.post(gateway.key, CALL, headers).data == {"value": 1}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Host": "gateway.example.other.example"},
        {"Host": "other.example@localhost"},
        {"Origin": "https://other.example"},
        {"Origin": "http://app.example"},
        {"Origin": "https://app.example:8443"},
        {"Origin": "http://localhost"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_any_other_host_or_origin_is_turned_away_even_with_a_key(gateway, headers):
    calls = len(gateway.source.calls)
    assert_turned_away(gateway.post(gateway.key, CALL, headers), 403, "bad_origin")
    assert len(gateway.source.calls) == calls


@pytest.mark.parametrize(
    "header", ["Host: localhost", "Origin: https://app.example", "Authorization: Bearer KEY"]
)
def test_a_repeated_header_opens_nothing(gateway, header):
    lines = ["POST /mcp HTTP/1.0", "Host: localhost", "Origin: https://app.example"]
    lines += ["Authorization: Bearer KEY", header, "", ""]
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        connection.sendall("\r\n".join(lines).replace("KEY", gateway.key).encode())
        assert connection.makefile("rb").readline().split()[1] in (b"401", b"403")


def test_a_missing_or_wrong_key_gets_the_same_401(gateway):
    key = gateway.key
    almost = key[:-1] + ("0" if key[-1] != "0" else "1")
    wrong = [None, "Bearer", "Bearer ", key, f"Basic {key}", f"Bearer {almost}", "Bearer \xe9"]
    stored = (gateway.home / "keys.toml").read_text().split('hash = "')[1][:64]
    wrong += [f"Bearer {key_id(key)}", f"Bearer {stored}"]
    replies = [gateway.post(None, CALL, {"Authorization": value}) for value in wrong]
    for reply in replies:
        assert_turned_away(reply, 401, "unauthenticated")
        assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert len({reply.body for reply in replies}) == 1


def test_the_scheme_may_be_in_any_case(gateway):
    assert gateway.post(None, CALL, {"Authorization": f"bearer {gateway.key}"}).data


def test_a_client_that_is_still_sending_reads_why_it_was_turned_away(gateway):
    for _ in range(3):
        assert_turned_away(gateway.post("wrong", b" " * (8 << 20)), 401, "unauthenticated")


@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT"])
def test_only_post_is_allowed(gateway, method):
    reply = gateway.request(method, "/mcp", headers={"Authorization": f"Bearer {gateway.key}"})
    assert (reply.status, reply.headers["Allow"]) == (405, "POST")


def test_another_path_says_where_the_endpoint_is(gateway):
    for path in ["/", "/sse", "/metrics"]:
        reply = gateway.request("GET", path)
        assert reply.status == 404 and b"/mcp" in reply.body


def test_a_revoked_key_stops_at_once_and_others_go_on(gateway):
    key = gateway.mint()
    assert gateway.post(key, CALL).data
    gateway.exeat("key", "revoke", key_id(key))
    assert_turned_away(gateway.post(key, CALL), 401, "unauthenticated")
    assert gateway.post(gateway.key, CALL).data


def test_a_key_stops_when_it_expires(gateway):
    lasting, brief = gateway.mint("--expires", "30d"), gateway.mint("--expires", "1s")
    eventually(lambda: gateway.request("GET", "/mcp", None, bearer(brief)).status == 401)
    assert_turned_away(gateway.post(brief, CALL), 401, "unauthenticated")
    assert f"{key_id(brief)}  expired" in gateway.exeat("key", "list").stdout
    assert gateway.post(lasting, CALL).data


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    ("effect", "answer", "reason"),
    [
        ("read", structured({"value": "SECRET"}), "unauthenticated"),
        ("read", prose("SECRET", is_error=True), "unauthenticated"),
        ("write", structured({"value": "SECRET"}), None),
        ("write", prose("SECRET", is_error=True), "source_error"),
    ],
)
def test_a_key_revoked_during_its_call_gets_nothing_of_the_source(
    deployment, source, effect, answer, reason
):
    source.add("slow", held := Held(answer))
    policy = tool("slow", 'fields = ["value"]', 'errors = "pass"', effect=effect)
    key = deployment.start(source.policy + policy)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(deployment.call, key, "slow")
        eventually(lambda: source.calls)
        deployment.exeat("key", "revoke", key_id(key))
        held.go.set()
    reply = call.result()
    assert reply.reason == reason and b"SECRET" not in reply.body
    assert reason or reply.data == {"ok": True}
    assert not deployment.entry(reply).get("fields")


def test_a_key_revoked_while_its_body_arrives_learns_nothing(gateway):
    key = gateway.mint()
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    lines = ["POST /mcp HTTP/1.1", "Host: localhost", f"Authorization: Bearer {key}"]
    lines += ["Content-Type: application/json", f"Content-Length: {len(body)}"]
    lines += ["Expect: 100-continue", "Connection: close", "", ""]
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        connection.sendall("\r\n".join(lines).encode())
        answer = connection.makefile("rb")
        assert b" 100 " in answer.readline()
        gateway.exeat("key", "revoke", key_id(key))
        connection.sendall(body.encode())
        rest = answer.read()
    assert b"unauthenticated" in rest and b"echo" not in rest


def test_what_is_turned_away_is_counted_into_a_few_entries(deployment, source):
    key = deployment.start(source.policy + echo(source))
    deployment.exeat("key", "revoke", key_id(key))
    deployment.post(None, CALL)
    eventually(lambda: turned_away(deployment))
    for _ in range(40):
        deployment.post("wrong", CALL)
        deployment.post(key, CALL)
        deployment.post(key, CALL, {"Origin": "https://other.example"})
    assert deployment.metric("exeat_refusals_total", reason="unauthenticated") == 81
    assert deployment.metric("exeat_refusals_total", reason="bad_origin") == 40
    assert deployment.stop() == 0
    assert turned_away(deployment) == {
        ("unauthenticated", None): 41,
        ("unauthenticated", key_id(key)): 40,
        ("bad_origin", None): 40,
    }
    assert len(deployment.query("--kind", "turned_away")) < 20
    assert deployment.query("--kind", "call") == source.calls == []
