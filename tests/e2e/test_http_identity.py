"""The token that tells an application who is calling, checked by the code in the manual."""

import json
import re

import jwt
import pytest
from harness import REPOSITORY, eventually, free_port, tool_call
from scripted import RpcError, prose, structured
from web_service import tool

MANUAL = (REPOSITORY / "docs" / "http.md").read_text()
JWT = "identity = 'jwt'\n"
WHO = "[tools.who]\nsource = 'app'\neffect = 'read'\nfields = ['id']\nerrors = 'pass'\n"


def block(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.S)[1]


def checker(deployment):
    scope = {}
    exec(block("python").replace(":8750/", f":{deployment.port}/"), scope)
    return scope["caller"]


def names(claims):
    return [claims.get(name) for name in ["sub", "tenant", "role", "agent"]]


def test_the_manuals_policy_sends_a_token_that_its_code_accepts(deployment, service):
    key = deployment.start(block("toml").replace("https://app.internal", service.url))
    call = tool_call("set_price", {"class": "van", "daily": 95})
    service.answers(200, {"class": "van", "daily": 95})
    for _ in range(2):
        assert deployment.post(key, call, {"Cookie": "a=b"}).data == {"class": "van", "daily": 95}

    first, second = [
        checker(deployment)(each.headers["Authorization"]) for each in service.received
    ]
    assert set(first) == {"iss", "aud", "sub", "tenant", "role", "agent", "iat", "exp", "jti"}
    assert names(first) == ["u-17", "north", "clerk", "helper"]
    assert first["exp"] - first["iat"] == 60
    assert first["jti"] != second["jti"]
    sent = service.received[0]
    assert (sent.target, sent.body) == ("/api/prices/van", b'{"daily":95}')
    assert key not in str(sent.headers)
    assert "Cookie" not in sent.headers


def test_the_manuals_code_refuses_other_tokens(deployment, service):
    other = (service.source(JWT) + tool("other", "GET /")).replace("app", "billing")
    key = deployment.start(service.source(JWT) + tool("get", "GET /") + other)
    deployment.call(key, "get")
    deployment.call(key, "other")
    ours, theirs = [each.headers["Authorization"] for each in service.received]
    caller = checker(deployment)
    with pytest.raises(jwt.InvalidAudienceError):
        caller(theirs)
    with pytest.raises(jwt.InvalidSignatureError):
        caller(ours.rpartition(".")[0] + "." + theirs.rpartition(".")[2])
    with pytest.raises(jwt.DecodeError):
        caller(f"Bearer {key}")


def test_the_key_outlives_a_restart_until_it_is_deleted(deployment, service):
    key = deployment.start(service.source(JWT) + tool("get", "GET /"))
    file = deployment.home / "secrets" / "identity.key"
    assert file.stat().st_mode & 0o777 == 0o600

    def key_set():
        return deployment.request("GET", "/.well-known/jwks.json").json

    [first] = key_set()["keys"]
    assert set(first) == {"kty", "crv", "alg", "use", "kid", "x"}
    deployment.stop()
    deployment.serve()
    assert key_set()["keys"] == [first]
    deployment.stop()
    file.unlink()
    deployment.serve()
    assert key_set()["keys"][0]["kid"] != first["kid"]
    deployment.call(key, "get")
    assert checker(deployment)(service.received[0].headers["Authorization"])["sub"] == "u-17"


def test_a_backends_token_names_whom_it_acts_for(deployment, service):
    deployment.start(service.source(JWT) + tool("get", "GET /"))
    key = deployment.mint("--acts-for", "tenants", tenant=None, user=None)
    deployment.post(key, tool_call("get"), {"Exeat-Tenant": "south", "Exeat-User": "u-9"})
    assert deployment.post(key, tool_call("get"), {"Exeat-Tenant": "south"}).reason is not None
    [sent] = service.received
    claims = checker(deployment)(sent.headers["Authorization"])
    assert names(claims) == ["u-9", "south", "clerk", "helper"]
    assert "Exeat-User" not in sent.headers


def test_one_operators_token_has_no_tenant(deployment, service):
    policy = service.source(JWT) + tool("get", "GET /").replace("shared", "#")
    deployment.call(deployment.start(policy, 'tenancy = "single"\n'), "get")
    assert "tenant" not in checker(deployment)(service.received[0].headers["Authorization"])


def test_without_identity_no_credential_is_sent(deployment, service):
    deployment.call(deployment.start(service.source() + tool("get", "GET /")), "get")
    assert "Authorization" not in service.received[0].headers


def test_a_token_that_the_service_repeats_goes_no_further(deployment, service):
    key = deployment.start(service.source(JWT) + tool("get", "GET /", "errors = 'pass'"))
    for status in [200, 403, 500]:
        service.respond = lambda handler, status=status: handler.reply(
            status, b'{"id": "%s \xff"}' % handler.headers["Authorization"].encode()
        )
        reply = deployment.call(key, "get")
        seen = reply.body.decode() + str(deployment.entry(reply))
        assert "Bearer [masked]" in seen
        assert service.received[-1].headers["Authorization"].split(".")[2] not in seen


@pytest.fixture
def heard(source):
    """Each request to the MCP source, as its method and its Authorization header."""
    heard, respond = [], source.respond

    def note(handler, request):
        heard.append((request["method"], handler.headers["Authorization"]))
        respond(handler, request)

    source.respond = note
    return heard


def test_an_mcp_server_gets_the_callers_token_for_calls_alone(deployment, source, heard):
    source.add("who", lambda _: structured({"id": 1}))
    keys = [deployment.start(source.policy + JWT + WHO)]
    keys += [deployment.mint(user="u-2", role="boss"), deployment.mint(tenant="south")]
    assert [deployment.call(key, "who").data for key in keys] == [{"id": 1}] * 3
    caller = checker(deployment)
    said = [(method, names(caller(header))) for method, header in heard]
    assert [who for method, who in said if method == "tools/call"] == [
        ["u-17", "north", "clerk", "helper"],
        ["u-2", "north", "boss", "helper"],
        ["u-17", "south", "clerk", "helper"],
    ]
    assert {tuple(who) for method, who in said if method != "tools/call"} == {
        ("exeat", tenant, None, "exeat") for tenant in ["north", "south"]
    }


def test_a_source_can_fetch_the_key_while_the_gateway_starts(deployment, source):
    source.add("who", lambda _: structured({"id": 1}))
    deployment.port = free_port()
    respond = source.respond

    def checking(handler, request):
        checker(deployment)(handler.headers["Authorization"])
        respond(handler, request)

    source.respond = checking
    deployment.write_policy(source.policy + JWT + WHO + '[catalogues.all]\ntools = ["*"]\n')
    policy = deployment.home / "exeat.toml"
    policy.write_text(policy.read_text().replace(":0", f":{deployment.port}", 1))
    deployment.mint()
    deployment.serve()
    assert deployment.log.index("source connected") < deployment.log.index("listening")


def test_a_session_is_opened_and_kept_with_the_gateways_own_token(deployment, source):
    source.add("who", lambda _: structured({"id": 1}))
    heard = []

    def legacy(handler, request):
        method = request["method"]
        heard.append((method, handler.headers["Authorization"]))
        if method != "initialize" and not handler.headers["Mcp-Session-Id"]:
            return handler.reply(400)
        if method.startswith("tools/"):
            return handler.reply(200, source.answer(request))
        result = {"protocolVersion": "2025-11-25"} if method == "initialize" else {}
        answer = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": result})
        handler.reply(200, answer.encode(), {"Mcp-Session-Id": "s-1"})

    source.respond = legacy
    key = deployment.start(source.policy + JWT + WHO.replace("read", "write"))
    assert deployment.call(key, "who").data == {"id": 1}
    caller = checker(deployment)
    upkeep = ["initialize", "notifications/initialized", "tools/list", "ping"]
    assert {(method, caller(header)["sub"]) for method, header in heard} == {
        *[(method, "exeat") for method in upkeep],
        ("tools/call", "u-17"),
    }


def test_a_token_that_an_mcp_server_repeats_goes_no_further(deployment, source, heard):
    def fail(token):
        raise RpcError({"code": -32000, "message": token})

    source.add("who", None)
    key = deployment.start(source.policy + JWT + WHO)
    for answer in [lambda token: structured({"id": token}), lambda token: prose(token, True), fail]:
        source.add("who", lambda _, answer=answer: answer(heard[-1][1]))
        assert "Bearer [masked]" in deployment.call(key, "who").text

    source.respond = lambda handler, _: handler.reply(
        403, handler.headers["Authorization"].encode()
    )
    reply = deployment.call(key, "who")
    assert reply.reason == "application_denied"
    assert deployment.entry(reply)["error"].endswith("403: Bearer [masked]")


def test_an_mcp_server_can_fetch_the_key_once_the_gateway_serves(deployment, source):
    source.add("who", lambda _: structured({"id": 1}))
    respond = source.respond
    source.respond = lambda handler, _: handler.reply(401)
    key = deployment.start(source.policy + JWT + WHO)
    caller = checker(deployment)
    source.respond = lambda handler, request: (
        caller(handler.headers["Authorization"]) and respond(handler, request)
    )
    assert eventually(lambda: deployment.call(key, "who").reason is None)
