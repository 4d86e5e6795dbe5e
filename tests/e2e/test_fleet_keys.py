"""Agents' keys, across a fleet."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet import IDLE, UNKNOWN_KEY
from harness import eventually
from scripted import structured
from setups import Held, at_once, echo, key_id, tool
from test_key_api import ADMIN, GRANT, api


@pytest.fixture
def policy(source):
    return source.policy + echo(source)


def listed(gateway):
    lines = gateway.exeat("key", "list").stdout.splitlines()
    heading = lines[0].lower().split()
    return {line.split()[0]: dict(zip(heading, line.split(), strict=True)) for line in lines[1:]}


def test_a_key_works_on_all_at_once_and_stops_on_all_within_two_seconds(
    fleet, source, policy, monkeypatch
):
    held = Held(structured({"secret": "s-1"}))
    source.add("slow", held)
    first = fleet.start(policy + tool("slow", 'fields = ["secret"]'))
    a, b, c = fleet
    monkeypatch.chdir(b.home)
    keys = []
    for _ in range(5):
        keys.append(api("/v1/keys", GRANT | {"user": "u-18"}, at=ADMIN).json["key"])
        assert [gateway.call(keys[-1], "echo").reason for gateway in (c, a, b)] == [None] * 3

    with ThreadPoolExecutor() as pool:
        under_way = [pool.submit(gateway.call, keys[0], "slow") for gateway in fleet]
        eventually(lambda: [name for name, _ in source.calls].count("slow") == 3)
        assert c.exeat("key", "revoke", "--user", "u-18").stdout.count("Revoked") == 5
        time.sleep(2)
        assert {gateway.call(key, "echo").status for gateway in fleet for key in keys} == {401}
        held.go.set()
        assert [call.result().reason for call in under_way] == ["unauthenticated"] * 3

    assert [gateway.call(first, "echo").reason for gateway in fleet] == [None] * 3
    ids = sorted(map(key_id, keys))
    assert [len(gateway.query("--kind", "key_minted")) for gateway in fleet] == [1, 5, 0]
    assert sorted(entry["key_id"] for entry in c.query("--kind", "key_revoked")) == ids
    assert sorted(id for id, key in listed(a).items() if key["status"] == "revoked") == ids
    dump = fleet.dump()
    assert "u-17" in dump
    assert "u-18" not in dump
    assert first not in dump


def test_key_commands_work_on_a_gateway_that_is_not_running(fleet, policy):
    first = fleet.start(policy, size=1)
    a, b = fleet[0], fleet.add()
    b.write_policy(fleet.policy)
    assert listed(b)[key_id(first)]["last_use"] == "-"
    second = b.mint(user="u-18")
    assert a.call(second, "echo").reason is None

    # A mistake elsewhere in the policy does not keep a leaked key alive.
    b.write_policy(fleet.policy + "[tools.broken]\n")
    b.exeat("key", "revoke", key_id(first))
    eventually(lambda: a.call(first, "echo").status == 401)
    assert "no key with the id" in b.exeat("key", "revoke", "0" * 12, code=1).stderr

    a.stop()
    keys = listed(b)
    assert (keys[key_id(first)]["status"], keys[key_id(second)]["status"]) == ("revoked", "active")
    assert keys[key_id(second)]["last_use"] != "-"


def test_a_revocation_without_the_database_stops_the_key_here_and_is_passed_on(fleet, policy):
    first = fleet.start(policy, settings='grace = "5m"')
    a, b, c = fleet
    c.stop()
    unheard_of = a.mint(user="u-18")
    assert b.call(unheard_of, "echo").reason is None
    with fleet.database_stopped():
        said = b.exeat("key", "revoke", key_id(first), code=1).stderr
        assert "1 key stopped on this gateway, and the others have not been told" in said
        assert (b.call(first, "echo").status, a.call(first, "echo").reason) == (401, None)
        assert "0 keys stopped" in c.exeat("key", "revoke", "--user", "u-18", code=1).stderr
        assert "database cannot be used" in b.exeat("key", "mint", *MINT, code=1).stderr
        assert "as this gateway last knew them" in b.exeat("key", "list").stderr
        b.stop(9)
        b.serve()
    eventually(lambda: a.call(first, "echo").status == 401)
    later = a.mint(user="u-18")
    c.serve()
    eventually(lambda: a.call(unheard_of, "echo").status == 401)
    assert [gateway.call(later, "echo").reason for gateway in (a, c)] == [None] * 2
    revoked = [[entry["key_id"] for entry in it.query("--kind", "key_revoked")] for it in fleet]
    assert revoked == [[], [key_id(first)], [key_id(unheard_of)]]
    assert not b.query("--kind", "key_minted")
    assert not list(fleet.root.glob("*/deployment/secrets/deferred*"))


MINT = ["--tenant=north", "--agent=helper", "--user=u-19", "--catalogue=all"]


def test_a_flood_of_wrong_keys_shares_its_look_ups(fleet, policy):
    fleet.start(policy, size=1)
    gateway = fleet[0]
    began, before = time.monotonic(), gateway.metric("exeat_fleet_statements_total")
    wrong = (UNKNOWN_KEY[:-4] + f"{n:04}" for n in range(640))
    assert {reply.status for reply in at_once(lambda key: gateway.call(key, "echo"), wrong)} == {
        401
    }
    statements = gateway.metric("exeat_fleet_statements_total") - before
    assert 0 < statements <= 10 + (IDLE + 16) * (time.monotonic() - began)
