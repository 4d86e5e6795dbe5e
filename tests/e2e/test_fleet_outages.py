"""A fleet whose database stops, hangs, or goes back in time."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet import UNKNOWN_KEY, reasons, waiting
from harness import eventually
from setups import at_once, echo, rpc

from peers import Auditor, settle

pytest_plugins = ["object_store"]

FAST = 'rate = "100000/s"\n'


@pytest.fixture
def policy(source):
    tools = [("free",), ("rationed", 'budget = "20/day"'), ("asks", "approval = true")]
    return FAST + source.policy + "".join(echo(source, *more, name=name) for name, *more in tools)


def answer(gateway, key, tool):
    """The first reply that is not for want of the database."""
    replies = (gateway.call(key, tool) for _ in itertools.count())
    return eventually(lambda: (it := next(replies)).reason != "source_unavailable" and it)


@pytest.mark.parametrize("outage", ["database_stopped", "database_hanging"])
def test_exact_answers_stop_at_once_the_rest_after_the_grace_and_all_recovers(
    fleet, source, policy, outage
):
    key = fleet.start(policy, size=1, settings='grace = "6s"')
    gateway = fleet[0]
    assert gateway.call(key, "rationed").reason is None
    with getattr(fleet, outage)():
        refused = [gateway.call(key, "rationed"), gateway.call(key, "asks")]
        assert gateway.call(key, "free").reason is None
        assert gateway.health("/readyz").status == 200
        eventually(lambda: gateway.metric("exeat_fleet_up") == 0)
        assert gateway.metric("exeat_fleet_cut_off") == 0
        unknown = gateway.call(UNKNOWN_KEY, "free")
        assert (unknown.status, unknown.headers["Retry-After"]) == (503, "5")
        assert gateway.call("not a key", "free").status == 401

        eventually(lambda: gateway.health("/readyz").status == 503)
        refused.append(gateway.call(key, "free"))
        assert gateway.post(key, rpc("tools/list")).status == 503
        assert gateway.metric("exeat_fleet_cut_off") == 1
        assert "ExeatFleetCutOff" in gateway.exeat("status", "--json", code=None).stdout
        assert "warning: the fleet's database cannot be used" in gateway.exeat("check").stderr
    for reply in refused:
        assert reply.reason == "source_unavailable"
        assert reply.text.endswith("so nothing was done. Retry in 5 s.")
        assert "the fleet's database cannot be used" in gateway.entry(reply)["error"]
    assert [name for name, _ in source.calls] == ["rationed", "free"]

    eventually(lambda: gateway.health("/readyz").status == 200)
    assert answer(gateway, key, "rationed").reason is None
    assert gateway.call(key, "asks").reason == "approval_required"
    assert "1 gateway, and its database answers" in gateway.exeat("status", code=None).stdout


def test_a_member_starts_without_the_database_and_serves_nobody_until_it_is_back(fleet, policy):
    key = fleet.start(policy, size=1)
    member, newcomer = fleet[0], fleet.add()
    newcomer.write_policy(fleet.policy)
    member.stop()
    with fleet.database_stopped():
        assert "the fleet's database cannot be used" in newcomer.exeat("serve", code=1).stderr
        member.serve()
        assert member.call(key, "free").reason == "source_unavailable"
    assert answer(member, key, "free").reason is None


def test_without_the_database_each_gateway_has_its_part_of_what_was_left_of_a_rate(fleet, source):
    policy = FAST + source.policy + echo(source, 'rate = "12/day"')
    key = fleet.start(policy + echo(source, 'rate = "6/day"', name="used"), settings='grace = "5m"')
    fleet.wait_until_in_touch()
    assert reasons(fleet.call_each(key, "used", 30))[None] == 6
    with fleet.database_stopped():
        assert reasons(fleet.call_each(key, "echo", 30)) == {None: 12, "rate_limited": 18}
        assert reasons(fleet.call_each(key, "used", 30)) == {"rate_limited": 30}


def test_stopped_and_started_under_load_nothing_is_unrecorded_or_overspent(fleet, source, store):
    budget, callers = 300, 9
    tools = echo(source, name="free") + echo(source, f'budget = "{budget}/day"', name="rationed")
    key = fleet.start_archiving(FAST + source.policy + tools, store, settings='grace = "5m"')
    done, replies = threading.Event(), []

    def load(gateway):
        while not done.is_set():
            for tool in ["rationed", "free"]:
                replies.append((gateway, tool, gateway.call(key, tool)))

    def wait_for(count, tool, reason):
        start = len(replies)
        seen = lambda: sum((t, it.reason) == (tool, reason) for _, t, it in replies[start:])  # noqa: E731
        eventually(lambda: seen() >= count, seconds=90)

    with ThreadPoolExecutor(callers) as pool:
        loads = [pool.submit(load, fleet[n % 3]) for n in range(callers)]
        try:
            # The store is away from the first outage of the database until the second.
            for step in store.stop, store.start:
                wait_for(10, "rationed", None)
                with fleet.database_stopped():
                    step()
                    wait_for(20, "rationed", "source_unavailable")
                    wait_for(20, "free", None)
            wait_for(30, "rationed", "budget_spent")
        finally:
            done.set()
        [each.result() for each in loads]

    released = [(tool, reply) for _, tool, reply in replies if reply.reason is None]
    spent = sum(tool == "rationed" for tool, _ in released)
    # Each stop may leave the fate of each caller's share unknown.
    assert budget - 2 * callers <= spent <= budget
    assert {reply.reason for _, tool, reply in replies if tool == "free"} == {None}
    assert len(released) == len(source.calls) == len(fleet.query("--outcome", "released"))
    for gateway in fleet:
        gateway.verify([reply.receipt for at, _, reply in replies if at is gateway])

    settle(*fleet)
    eventually(lambda: all(it.metric("exeat_archive_lag_entries") == 0 for it in fleet), 60)
    auditor = Auditor(fleet)
    auditor.env |= store.environment()
    assert auditor.verify(ledgers=[fleet.archive.url])[1]["problems"] == []
    archived = auditor.rows("query", "--outcome=released", ledgers=[fleet.archive.url])
    assert {(row["gateway"], row["seq"]) for row in archived} == {
        (at.name, reply.receipt["seq"]) for at, _, reply in replies if reply.reason is None
    }


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_a_restore_brings_back_no_revoked_key_spent_budget_or_used_approval(
    fleet, source, policy, running
):
    key = fleet.start(policy)
    a, b, c = fleet
    revoked = b.mint(user="gone")
    a.exeat("approve", waiting(a.call(key, "asks")))
    assert reasons(fleet.call_each(key, "rationed", 3)) == {None: 3}
    backup = fleet.dump()

    assert c.call(key, "asks").reason is None
    assert reasons(fleet.call_each(key, "rationed", 12)) == {None: 12}
    minted = c.mint(user="new")
    b.exeat("key", "revoke", revoked)
    eventually(lambda: all(gateway.call(revoked, "free").status == 401 for gateway in fleet))
    for gateway in [] if running else fleet:
        gateway.stop()
    fleet.restore(backup)
    if not running:
        at_once(lambda gateway: gateway.serve(), fleet)

    assert answer(a, key, "asks").reason == "approval_required"
    spent = [answer(fleet[n % 3], key, "rationed") for n in range(9)]
    assert reasons(spent) == {None: 5, "budget_spent": 4}
    eventually(lambda: fleet.sql("SELECT count(*), count(revoked) FROM exeat.keys") == [[3, 1]])
    newcomer = fleet.add()
    newcomer.write_policy(fleet.policy)
    newcomer.serve()
    for gateway in fleet:
        assert gateway.call(revoked, "free").status == 401
        assert gateway.call(minted, "free").reason is None


def test_a_gateway_that_the_backup_lacks_is_waited_for(fleet, policy):
    key = fleet.start(policy, size=1)
    a, backup, b = fleet[0], fleet.dump(), fleet.add()
    b.write_policy(fleet.policy)
    b.serve()
    assert b.call(key, "rationed", {"value": "customer:42"}).reason is None
    eventually(lambda: b.origin in str(a.query("--kind=roster")))
    for gateway in fleet:
        gateway.stop()
    fleet.restore(backup)

    erase = ["ledger", "erase", "--tenant=north", "--subject=customer:42", "--yes"]
    assert "pending on b" in a.exeat(*erase, code=1).stderr
    a.serve()
    # However slow this machine is, the time that budgets wait has only just begun.
    fleet.sql("UPDATE exeat.gateways SET reported = now() + interval '1 hour'")
    assert a.call(key, "rationed").reason == "source_unavailable"
    b.serve()
    assert reasons(fleet.call_each(key, "rationed", 24)) == {None: 19, "budget_spent": 5}
    eventually(lambda: "done: recorded by a, b" in a.exeat("ledger", "erasures").stdout)


def test_a_restart_of_the_database_forgets_an_approval_since_it_may_be_an_older_copy(fleet, policy):
    key = fleet.start(policy, size=1)
    gateway = fleet[0]
    gateway.exeat("approve", waiting(gateway.call(key, "asks")))
    pending = waiting(gateway.call(key, "asks", {"value": 1}))
    with fleet.database_stopped():
        assert "cannot be used" in gateway.exeat("approve", pending, code=1).stderr
    assert answer(gateway, key, "asks").reason == "approval_required"
    gateway.exeat("approve", pending)
    assert gateway.call(key, "asks", {"value": 1}).reason is None
