"""A fleet that shares one archive, through the store's outage and a gateway's loss."""

import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet import TABLE, reasons
from harness import eventually
from object_store import Archive
from setups import ALL, echo

from peers import Auditor, find, policy, settle

pytest_plugins = ["object_store"]

BUDGET = 30


@pytest.fixture
def auditor(fleet, source, store):
    """Of three gateways that serve. It has the archive's `url` and an agent's `key`."""
    archive = Archive(store, fleet.add(), locked=True)
    tools = policy(source) + echo(source, f'budget = "{BUDGET}/day"')
    for gateway in fleet[0], fleet.add(), fleet.add():
        store.admit(gateway)
        gateway.write_policy(tools + ALL + TABLE + archive.policy(every="200ms"))
    key = fleet[0].mint()
    for gateway in fleet:
        gateway.serve()
    auditor = Auditor(fleet)
    auditor.env = {it: value for it, value in auditor.env.items() if not it.startswith("AWS_")}
    auditor.env |= store.environment()
    auditor.url, auditor.key = archive.url, key
    return auditor


def copy(*gateways):
    settle(*gateways)
    for gateway in gateways:
        gateway.exeat("archive", "copy")


def test_with_the_store_stopped_and_started_under_load_every_reply_reaches_the_archive(
    auditor, fleet, store
):
    done, replies = threading.Event(), []

    def load(gateway):
        while not done.wait(0.01):
            replies.append(find(gateway, auditor.key))

    def spend(calls):
        replies.extend(spent := fleet.call_each(auditor.key, "echo", calls))
        return reasons(spent)

    def wait_for(metric, value):
        eventually(lambda: all(gateway.metric(metric) == value for gateway in fleet), 60)

    with ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(load, gateway) for gateway in fleet]
        try:
            assert spend(10) == {None: 10}
            store.stop()
            wait_for("exeat_archive_up", 0)
            assert spend(BUDGET) == {None: BUDGET - 10, "budget_spent": 10}
            store.start()
            wait_for("exeat_archive_up", 1)
            assert spend(6) == {"budget_spent": 6}
        finally:
            done.set()
        [each.result() for each in loads]
    wait_for("exeat_archive_lag_entries", 0)

    (auditor.home / "receipts").write_text(json.dumps([reply.receipt for reply in replies]))
    reports, whole = auditor.verify("--receipt=receipts", ledgers=[auditor.url])
    assert whole["verdict"] == "intact"
    assert sum(report["receipts"] for report in reports.values()) == len(replies)
    counts = auditor.rows("stats", ledgers=[auditor.url])
    released = {row["tool"]: row["released"] for row in counts}
    assert released == {"echo": BUDGET, "find": len(replies) - BUDGET - 16}
    said = auditor.run("stats", ledgers=[auditor.url, fleet[0]], code=2).stderr
    assert "are copies of one ledger" in said


def test_a_lost_gateway_is_restored_rejoins_and_is_reached_by_an_erasure(auditor, fleet, store):
    a, b, c = fleet
    backup = fleet.root / "backup"
    shutil.copytree(c.home, backup, ignore=shutil.ignore_patterns("*.sock", "ledger", "*.new"))
    name = f"Ann of {auditor.url}"
    seq = find(c, auditor.key, note=name).receipt["seq"]
    copy(*fleet)
    c.stop(signal.SIGKILL)
    shutil.rmtree(c.root)

    shutil.copytree(backup, c.home)
    c.exeat("archive", "restore")
    earlier = f"c@{c.origin.removeprefix('exeat/')[:8]}"
    c.origin = (c.home / "ledger.pub").read_text().split("+")[0]
    c.serve()
    assert store.objects_with(name)
    a.exeat("ledger", "erase", "--tenant=north", "--subject=customer:42", "--yes")
    assert store.objects_with(name) == []

    copy(*fleet)
    auditor.take_keys()
    reports, whole = auditor.verify(ledgers=[auditor.url])
    assert (set(reports), whole["pending_erasures"]) == ({"a", "b", "c", earlier}, [])
    [call] = auditor.rows("query", "--tool=find", ledgers=[auditor.url])
    assert (call["gateway"], call["seq"], call["erased"]) == (earlier, seq, True)
