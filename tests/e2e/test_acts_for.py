"""Keys whose holder names the user, or the tenant too, in each request."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually, tool_call
from scripted import structured
from setups import ALL, Held, at_once, initialize, key_id, rpc, shared_gateway, tool

BIND = '{ tenant = "{tenant}", user = "{user}" }'


def policy(source):
    source.add("whoami", structured, user="string")
    return source.policy + tool("whoami", 'fields = ["tenant", "user"]', bind=BIND)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with shared_gateway(tmp_path_factory, policy) as gateway:
        gateway.keys = {
            "plain": gateway.key,
            "users": gateway.mint("--acts-for=users", user=None),
            "tenants": gateway.mint("--acts-for=tenants", tenant=None, user=None),
            "users, or its own": gateway.mint("--acts-for=users", user="batch"),
        }
        yield gateway


def named(tenant=None, user=None):
    return {"Exeat-Tenant": tenant, "Exeat-User": user and user.encode()}


@pytest.mark.parametrize(
    ("kind", "headers", "tenant", "user"),
    [
        ("users", named(user="Zoë Ng"), "north", "Zoë Ng"),
        ("tenants", named("south", "u-2"), "south", "u-2"),
        ("users, or its own", named(user="u-2"), "north", "u-2"),
        ("users, or its own", {}, "north", "batch"),
    ],
)
def test_the_source_and_the_ledger_get_those_who_were_named(gateway, kind, headers, tenant, user):
    reply = gateway.post(gateway.keys[kind], tool_call("whoami"), headers)
    assert reply.data == {"tenant": tenant, "user": user}
    entry = gateway.entry(reply)
    assert (entry["tenant"], entry["user"], entry["role"]) == (tenant, user, "clerk")
    assert entry["key_id"] == key_id(gateway.keys[kind])


@pytest.mark.parametrize(
    ("kind", "headers"),
    [
        ("plain", [("Exeat-User", "u-2")]),
        ("plain", [("Exeat-User", "u-17")]),
        ("plain", [("Exeat-User", "")]),
        ("plain", [("exeat-tenant", "south")]),
        ("users", []),
        ("users", [("Exeat-User", "u-2"), ("Exeat-Tenant", "south")]),
        ("users", [("Exeat-User", "u-2"), ("Exeat-Tenant", "north")]),
        ("users", [("Exeat-User", "u" * 257)]),
        ("users", [("Exeat-User", "a\tb")]),
        ("users, or its own", [("Exeat-User", "")]),
        ("users, or its own", [("Exeat-User", b"\xff")]),
        ("users, or its own", [("Exeat-User", "u-2"), ("Exeat-User", "u-3")]),
        ("tenants", [("Exeat-User", "u-2")]),
        ("tenants", [("Exeat-Tenant", "south")]),
        ("tenants", [("Exeat-User", "u-2"), ("Exeat-Tenant", "../south")]),
        ("tenants", [("Exeat-User", "u-2"), ("Exeat-Tenant", "north, south")]),
        ("tenants", [("Exeat-User", "u-2"), ("Exeat-Tenant", "north"), ("Exeat-Tenant", "south")]),
    ],
    ids=lambda value: str(value)[:70],
)
def test_headers_that_do_not_fit_the_key_are_refused_and_recorded(gateway, kind, headers):
    key, calls = gateway.keys[kind], len(gateway.source.calls)
    for request in initialize(), rpc("tools/list"), tool_call("whoami"):
        body = json.dumps(request).encode()
        connection = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=60)
        connection.putrequest("POST", "/mcp")
        usual = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        for header in [*usual.items(), ("Content-Length", len(body)), *headers]:
            connection.putheader(*header)
        connection.endheaders(body)
        response = connection.getresponse()
        error = json.load(response)["error"]
        connection.close()
        assert response.status == 400 and "Exeat-" in error["message"]
    assert len(gateway.source.calls) == calls
    seq = error["data"]["exeat/receipt"]["seq"]
    entry = json.loads(gateway.audit("show", seq, "--format", "json").stdout)
    assert (entry["reason"], entry["key_id"]) == ("bad_request", key_id(key))
    assert entry.get("tenant") == (None if kind == "tenants" else "north")


def test_calls_at_the_same_time_do_not_cross(gateway):
    people = [{"tenant": f"t{n % 7}", "user": f"u-{n}"} for n in range(64)]
    key = gateway.keys["tenants"]
    replies = at_once(lambda each: gateway.post(key, tool_call("whoami"), named(**each)), people)
    assert [reply.data for reply in replies] == people
    recorded = {entry["seq"]: entry for entry in gateway.query("--key-id", key_id(key))}
    assert all(recorded[each.receipt["seq"]].items() >= each.data.items() for each in replies)


def test_the_model_still_cannot_choose(gateway):
    call = tool_call("whoami", {"tenant": "south"})
    reply = gateway.post(gateway.keys["tenants"], call, named("north", "u-2"))
    assert reply.reason == "bad_arguments"


def test_budgets_and_pseudonyms_are_the_tenants_and_the_rate_is_the_keys(deployment, source):
    source.add("look", lambda _: structured({"email": "a@example.com"}))
    look = tool("look", "fields = []", 'pseudonym = ["email"]', 'budget = "1/day"')
    deployment.start('rate = "3/day"\n' + source.policy + look)
    key = deployment.mint("--acts-for=tenants", tenant=None, user=None)
    people = [("north", "u-1"), ("north", "u-2"), ("south", "u-1"), ("west", "u-3")]
    replies = [deployment.post(key, tool_call("look"), named(*each)) for each in people]
    assert [reply.reason for reply in replies] == [None, "budget_spent", None, "rate_limited"]
    assert replies[0].data["email"] != replies[2].data["email"]


def test_only_its_own_person_cancels_a_call_and_revoking_stops_it(deployment, source):
    source.add("wait", held := Held(structured({"id": 1})))
    deployment.start(source.policy + tool("wait", 'fields = ["id"]'))
    key = deployment.mint("--acts-for=tenants", tenant=None, user=None)
    cancel = rpc("notifications/cancelled", id=None, requestId=1)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(deployment.post, key, tool_call("wait"), named("north", "u-1"))
        eventually(lambda: source.calls)
        for other in named("south", "u-1"), named("north", "u-2"):
            assert deployment.post(key, cancel, other).status == 202
        deployment.exeat("key", "revoke", key)
        held.go.set()
        assert waiting.result().reason == "unauthenticated"


def test_exeat_call_names_them(gateway):
    def call(kind, *flags, code):
        key = gateway.keys[kind]
        return gateway.exeat(
            "call", "whoami", "--url", gateway.url, "--key", key, *flags, code=code
        )

    done = call("tenants", "--tenant=south", "--user=Zoë Ng", code=0)
    assert json.loads(done.stdout) == {"tenant": "south", "user": "Zoë Ng"}
    assert "cannot send Exeat-User" in call("plain", "--user=u-2", code=1).stderr
    assert "control character" in call("users", "--user=a\nb", code=1).stderr


def test_the_power_is_recorded_and_listed(gateway):
    key = key_id(gateway.keys["tenants"])
    [entry] = gateway.query("--kind", "key_minted", "--key-id", key)
    assert entry["data"]["acts_for"] == "tenants"
    [row] = [row for row in gateway.exeat("key", "list").stdout.splitlines() if key in row]
    assert row.split()[-1] == "tenants"


@pytest.mark.parametrize(
    ("top", "flags", "advice"),
    [
        ("", ["--acts-for=tenants", "--tenant=north"], "without --tenant"),
        ("", ["--acts-for=users"], "with --tenant"),
        ('tenancy = "single"\n', ["--acts-for=tenants"], "--acts-for users"),
    ],
)
def test_a_key_that_could_not_work_is_not_minted(deployment, source, top, flags, advice):
    look = tool("look", "fields = []", *([] if top else ["shared = true"]), bind=None)
    deployment.write_policy(source.policy + look + ALL, top)
    done = deployment.exeat("key", "mint", "--agent=a", "--catalogue=all", *flags, code=1)
    assert advice in done.stderr and done.stdout == ""
