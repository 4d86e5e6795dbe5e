"""Erasures and holds reach every gateway of a fleet."""

import re
import shutil
import signal
from contextlib import suppress

import pytest
import verify as second_verifier
from fleet import waiting
from harness import eventually
from scripted import structured

from peers import Auditor, find, policy, settle

pytest_plugins = ["object_store"]

WHO, ADDRESS = "ab-4242", "zoe.ohara@example.com"
ERASE = [
    "ledger",
    "erase",
    "--tenant=north",
    f"--subject=customer:{WHO}",
    f"--containing={ADDRESS}",
]


def traces(gateway):
    """The files of the gateway, its state and its log that name the person."""

    def names_them(file):
        # A running gateway renames its temporary files.
        with suppress(FileNotFoundError):
            return re.search(f"{WHO}|{ADDRESS}".encode(), file.read_bytes())

    return [file for file in gateway.root.rglob("*") if file.is_file() and names_them(file)]


def hold(gateway, *flags, code=0):
    said = gateway.exeat("ledger", "hold", *flags, code=code).stdout
    assert ("on any gateway" in said) == (code == 0)
    return re.search(r"Placed hold (\w+)", said)[1]


def holds(gateway):
    return [(it["data"]["action"], it.get("note")) for it in gateway.query("--kind=hold")]


def test_an_erasure_is_pending_until_every_gateway_has_recorded_it(fleet, source):
    key = fleet.start(policy(source))
    a, b, c = fleet
    find(b, key, WHO)
    find(c, key, "7", note=f"write to {ADDRESS}")
    kept = find(c, key, "7")
    waiting(b.call(key, "pay", {"id": "8", "note": ADDRESS}))
    other = waiting(b.call(key, "pay", {"id": "9"}))
    c.stop(signal.SIGKILL)
    auditor = Auditor(fleet)

    assert "Every other gateway" in a.exeat(*ERASE, code=1).stdout
    assert fleet.sql("SELECT id FROM exeat.erasures") == []
    done = a.exeat(*ERASE, "--yes", code=1)
    assert "pending on c; recorded by a, b" in done.stdout and "is pending on c" in done.stderr
    assert "pending on c" in b.exeat("ledger", "erasures").stdout
    [erasure] = auditor.rows("erasures")
    assert [erasure[it] for it in ("state", "recorded_by", "pending_on")] == [
        "pending",
        ["a", "b"],
        ["c"],
    ]
    assert "is pending on c" in auditor.run("verify").stdout
    assert auditor.rows("erasures", ledgers=[a, b])[0]["not_checked"] == ["c"]
    assert (traces(a), traces(b)) == ([], []) and traces(c)
    assert fleet.sql("SELECT id FROM exeat.approvals") == [[other]]
    assert WHO in fleet.dump()

    c.serve()
    eventually(lambda: "done: recorded by a, b, c" in b.exeat("ledger", "erasures").stdout)
    assert not re.search(f"{WHO}|{ADDRESS}", fleet.dump())
    assert traces(c) == [] and "arguments" in c.entry(kept)
    assert auditor.rows("erasures")[0]["state"] == "done"
    recorded = auditor.rows("query", "--kind=erasure_order")
    assert [(it["gateway"], "erasure" in it["data"]) for it in recorded] == [
        ("a", False),
        ("b", True),
        ("c", True),
    ]
    settle(*fleet)
    assert auditor.verify()[1]["pending_erasures"] == []
    for gateway in fleet:
        assert second_verifier.verify(gateway.home / "ledger", gateway.home / "ledger.pub")[0] == 0


def test_an_order_for_a_gateway_that_never_comes_back_says_so_for_good(fleet, source):
    key = fleet.start(policy(source), size=2)
    a, b = fleet
    find(b, b.mint(tenant="west"), WHO)
    find(b, key, WHO)
    assert "did you mean `north`" in a.exeat(*ERASE[:2], "--tenant=nort", *ERASE[3:], code=1).stderr
    assert "name one with --tenant" in a.exeat(*ERASE[:2], *ERASE[3:], "--yes", code=1).stderr
    west = [*ERASE[:2], "--tenant=west", *ERASE[3:], "--yes"]
    eventually(lambda: a.exeat(*west, code=None).returncode == 0)
    b.stop()

    # It also works where no gateway runs.
    a.stop()
    a.exeat(*ERASE, "--yes", code=1)
    a.exeat("fleet", "leave", "b")
    a.serve()
    eventually(lambda: WHO not in fleet.dump())
    unreached = f"did not reach b ({b.origin})"
    assert f"{unreached}, which left the fleet" in a.exeat("ledger", "erasures").stdout
    assert unreached in a.exeat(*ERASE, "--yes", code=1).stderr
    erasures = Auditor(fleet).rows("erasures")
    assert [(it["state"], it["not_reached"]) for it in erasures] == [
        ("done", []),
        ("incomplete", ["b"]),
        ("incomplete", ["b"]),
    ]


def approve_and_pay(source, key, asker, decider, payer):
    """Only the result says whom the call is about."""
    source.add("pay", lambda _: structured({"id": WHO}), id="string", note="string")
    arguments = {"id": "1", "note": ADDRESS}
    decider.exeat("approve", waiting(asker.call(key, "pay", arguments)))
    return lambda: payer.call(key, "pay", dict(reversed(arguments.items())))


@pytest.mark.parametrize("orderer", [0, 2], ids=["where_it_was_asked", "where_it_ran"])
def test_an_approval_on_another_gateway_goes_with_its_call(fleet, source, orderer):
    key = fleet.start(policy(source))
    a, b, c = fleet
    pay = approve_and_pay(source, key, a, b, c)
    assert pay().reason is None
    waiting(pay())
    kept = a.call(key, "pay", {"id": "2", "note": "Bo Lee"})
    assert all(map(traces, fleet))

    fleet[orderer].stop()
    assert "is done" in fleet[orderer].exeat(*ERASE[:4], "--yes").stdout
    assert [*map(traces, fleet)] == [[], [], []] and "Bo Lee" in a.entry(kept)["arguments"]
    assert fleet.sql("SELECT id FROM exeat.approvals") == [[waiting(kept)]]
    assert fleet.sql("SELECT words, cardinality(granted) FROM exeat.erasures") == [[None, 0]]
    assert Auditor(fleet).rows("erasures")[0]["state"] == "done"


def test_a_gateway_owes_an_erasure_again_once_another_finds_an_approved_call(fleet, source):
    key = fleet.start(policy(source), size=2)
    a, b = fleet
    assert approve_and_pay(source, key, a, a, b)().reason is None
    for gateway in fleet:
        gateway.stop()
    assert "pending on b; recorded by a" in a.exeat(*ERASE[:4], "--yes", code=1).stdout
    b.serve()
    eventually(lambda: "pending on a; recorded by b" in b.exeat("ledger", "erasures").stdout)
    auditor = Auditor(fleet)
    assert auditor.rows("erasures")[0]["pending_on"] == ["a"] and traces(a)

    a.exeat("fleet", "leave")
    assert "done" in b.exeat("ledger", "erasures").stdout
    assert auditor.rows("erasures")[0]["state"] == "done" and traces(a) == []


def test_an_approval_in_an_earlier_ledger_goes_with_its_call(fleet, source):
    key = fleet.start(policy(source), size=1)
    gateway = fleet[0]
    pay = approve_and_pay(source, key, gateway, gateway, gateway)
    gateway.stop()
    gateway.exeat("ledger", "succeed", "--force")
    gateway.serve()
    assert pay().reason is None
    gateway.exeat(*ERASE[:4], "--yes")
    assert traces(gateway) == []


def test_an_erasure_is_pending_while_the_archive_has_the_subject(fleet, source, store):
    key = fleet.start_archiving(policy(source), store, size=1)
    gateway, stands = fleet[0], lambda: fleet[0].exeat("ledger", "erasures").stdout
    find(gateway, key, WHO)
    gateway.exeat("archive", "copy")
    store.stop()
    assert "pending in the archive" in gateway.exeat(*ERASE, "--yes", code=1).stderr
    assert "pending on a" in stands() and store.objects_with(WHO)
    store.start()
    eventually(lambda: "done" in stands(), 90)
    assert store.objects_with(WHO) == []

    # So it is while a ledger that was lost with its disk is only there.
    find(gateway, key, WHO)
    gateway.stop()
    shutil.rmtree(gateway.home / "ledger")
    gateway.exeat("ledger", "succeed")
    gateway.serve()
    said = gateway.exeat(*ERASE, "--yes", code=1).stderr
    assert "`exeat archive restore`, and start it again" in said
    gateway.stop()
    store.stop()
    assert "was not searched: " in gateway.exeat(*ERASE, code=1).stderr
    store.start()
    assert "has yet to carry out erasure" in gateway.exeat("fleet", "leave", code=1).stderr
    gateway.exeat("archive", "restore")
    gateway.serve()
    eventually(lambda: stands().count("done") == 2)
    assert store.objects_with(WHO) == []


def test_a_gateway_that_leaves_passes_its_holds_on(fleet, source):
    fleet.start(policy(source), size=2)
    a, b = fleet
    a.stop()
    with fleet.database_stopped():
        hold(a, "--reason=audit", code=1)
    a.exeat("fleet", "leave")
    eventually(lambda: holds(b) == [("placed", "audit")])


def test_a_hold_reaches_a_gateway_that_is_down_and_one_that_joins_later(fleet, source):
    key = fleet.start(policy(source), size=2)
    a, b = fleet
    find(b, key, WHO)
    b.stop()
    a.exeat(*ERASE, "--yes", code=1)
    id = hold(a, "--tenant=north", "--reason=case 9")
    assert "not yet recorded by b" in a.exeat("ledger", "hold", "--list").stdout
    assert f"under hold {id}" in b.exeat(*ERASE, "--yes", code=1).stderr

    # The hold came later than the erasure, and still stops what is left of it.
    b.serve()
    eventually(lambda: "waits for a hold" in b.log)
    assert traces(b)
    c = fleet.add()
    c.write_policy(fleet.policy)
    c.serve()
    eventually(lambda: holds(c))
    b.stop()
    b.exeat("ledger", "succeed", "--force")
    b.serve()
    number = c.query("--kind=hold")[0]["seq"]
    assert "no open hold" in c.exeat("ledger", "hold", f"--release={number}", code=1).stderr

    c.exeat("ledger", "hold", f"--release={id}", "--reason=case closed")
    eventually(lambda: "done" in a.exeat("ledger", "erasures").stdout)
    assert traces(b) == []
    for gateway in fleet:
        eventually(
            lambda it=gateway: holds(it) == [("placed", "case 9"), ("released", "case closed")]
        )
    eventually(lambda: not re.search("case (9|closed)", fleet.dump()))


def test_nothing_is_removed_while_holds_cannot_be_read_and_none_is_lost_with_the_database(
    fleet, source
):
    key = fleet.start(policy(source) + '\n[ledger]\nkeep_details = "1d"\n', size=2)
    a, b = fleet
    find(b, key, WHO)
    backup = fleet.dump()
    with fleet.database_stopped():
        for _ in "running", "stopped":
            for command in ERASE, ["ledger", "prune"]:
                assert "holds cannot be read" in b.exeat(*command, "--yes", code=1).stderr
            if b.process:
                b.stop()
        b.serve()
        eventually(lambda: re.search("retention cannot be applied.*holds cannot be read", b.log))
        id = hold(a, "--reason=audit", code=1)
    eventually(lambda: holds(b) == [("placed", "audit")])

    fleet.restore(backup)
    eventually(lambda: fleet.sql("SELECT id::text, reason FROM exeat.holds") == [[id, "audit"]])
    fleet.wait_until_in_touch()
    assert f"under hold {id}" in b.exeat(*ERASE, "--yes", code=1).stderr
    assert traces(b) and holds(a) == holds(b)
