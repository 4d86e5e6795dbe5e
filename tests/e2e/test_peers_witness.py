"""A fleet's gateways keep a roster of each other, and cosign each other's checkpoints."""

import re
import shutil
import signal
from pathlib import Path

from harness import eventually
from setups import at_once

from peers import Auditor, cosigned, find, note_file, policy, settle, size


def test_each_gateway_cosigns_the_others_and_verify_says_what_that_is_worth(fleet, source):
    key = fleet.start(policy(source))
    a, b, c = fleet
    for gateway in fleet:
        find(gateway, key)
    settle(*fleet)
    lag = lambda: a.metric("exeat_witness_lag_entries", witness="peer:c")  # noqa: E731
    eventually(lambda: a.metric("exeat_witness_entries", witness="peer:c") == size(a))
    assert lag() == 0

    auditor = Auditor(fleet)
    reports, whole = auditor.verify()
    assert whole["verdict"] == "unconfirmed" and whole["missing_gateways"] == []
    for name, report in reports.items():
        peers = {peer["name"]: peer["entries"] for peer in report["peers"]}
        assert peers == dict.fromkeys(set("abc") - {name}, report["entries"])
        assert (report["witnessed_entries"], report["anchored_entries"]) == (0, 0)
    assert auditor.run("verify").stdout.count("the same operator's machines") == 3

    # What a gateway wrote last is cosigned after it has stopped, and one that is down falls behind.
    c.stop()
    find(a, key)
    settle(a, b)
    assert lag() == 1
    for _ in range(2):
        a.exeat("ledger", "rotate-key")
    a.exeat("ledger", "erase", "--tenant=north", "--subject=customer:42", "--yes", code=1)
    b.stop()
    eventually(lambda: cosigned(a, b) == size(b))
    b.serve()
    c.serve()
    eventually(lambda: "pending" not in a.exeat("ledger", "erasures").stdout)
    settle(*fleet)
    assert auditor.verify()[1]["verdict"] == "intact"
    assert a.metric("exeat_witness_failures_total", reason="conflict") == 0

    c.stop()
    c.exeat("fleet", "leave")
    eventually(lambda: b"peer:c" not in a.health("/metrics").body)


def test_a_proof_reads_only_what_was_added_since_the_last(fleet, source):
    key = fleet.start(policy(source))
    a = fleet[0]
    at_once(lambda _: find(a, key, note="x" * 50_000), range(100))
    settle(*fleet)
    io = Path(f"/proc/{a.process.pid}/io")
    read = lambda: int(re.search(r"rchar: (\d+)", io.read_text())[1])  # noqa: E731
    before = read()
    for _ in range(4):
        seq = find(a, key).receipt["seq"]
        eventually(lambda seq=seq: all(cosigned(it, a) > seq for it in fleet[1:]))
    assert read() - before < 1_000_000 < max(it.stat().st_size for it in a.home.glob("ledger/*"))


def test_a_fork_is_refused_and_both_histories_are_kept(fleet, source):
    key = fleet.start(policy(source), size=2)
    a, b = fleet
    settle(a, b)
    a.stop()
    folders = a.home / "ledger", a.root / "state"
    for folder in folders:
        shutil.copytree(folder, folder.with_name("kept"))
    a.serve()
    for _ in range(5):
        find(a, key)
    settle(a, b)
    a.stop(signal.SIGKILL)
    genuine, seen = note_file(b, a).read_text(), cosigned(b, a)
    for folder in folders:
        shutil.rmtree(folder)
        folder.with_name("kept").rename(folder)

    auditor = Auditor(fleet)
    reports, _ = auditor.verify(code=2)
    assert (reports["a"]["verdict"], reports["a"]["missing_entries"]) == ("behind", seen - size(a))

    a.serve()
    eventually(lambda: "THE WITNESS IS AHEAD OF THE LEDGER" in a.log)
    for _ in range(9):
        find(a, key, "7")
    eventually(lambda: "THE WITNESS HAS COSIGNED ANOTHER HISTORY" in a.log)
    assert "A PEER HAS SIGNED ANOTHER HISTORY" in b.log
    assert a.metric("exeat_witness_failures_total", witness="peer:b", reason="conflict") > 0
    assert note_file(b, a).read_text() == genuine
    assert len(list(b.home.glob("ledger/peers/*-refused-*.note"))) >= 1
    reports, _ = auditor.verify(code=1)
    assert reports["a"]["verdict"] == "not_intact"
    assert "which gateway b holds" in reports["a"]["problems"][0]["message"]


def test_a_missing_ledger_is_noticed_whatever_the_database_says(fleet, source):
    key = fleet.start(policy(source))
    a, b, c = fleet
    for gateway in fleet:
        find(gateway, key)
    settle(*fleet)
    auditor = Auditor(fleet)
    c.stop()
    fleet.sql("DELETE FROM exeat.gateways WHERE name = 'c'")
    for gateway in a, b:
        gateway.stop()
        (gateway.home / "secrets/fleet-gateways.json").unlink()
        gateway.serve()
        gateway.exeat("ledger", "rotate-key")

    reports, whole = auditor.verify(ledgers=[a, b], code=2)
    assert {report["verdict"] for report in reports.values()} == {"unconfirmed"}
    assert (whole["verdict"], whole["missing_gateways"]) == ("could_not_check", ["c"])
    assert f"has cosigned {size(c)} entries" in whole["problems"][0]["message"]
    assert "(the fleet)" in auditor.run("verify", "--format=csv", ledgers=[a, b], code=2).stdout
    questions = (
        ["query", "--tool=find"],
        ["tail"],
        ["stats"],
        ["field", "id"],
        ["gaps"],
        ["erasures"],
    )
    for question in *questions, ["export", "--as=csv"], ["report", "--out=page.html"]:
        done = auditor.run(*question, ledgers=[a, b], code=2 if "report" in question else 0)
        assert re.search("lacks (the ledger of )?gateway c", done.stdout + done.stderr), question

    assert (
        "leaves out part of the fleet: c"
        in auditor.run("verify", "--without=c", ledgers=[a, b]).stdout
    )
    assert "COULD NOT CHECK: the fleet" in a.audit("verify", code=2).stdout
    assert ": part of the fleet" in a.audit("verify", "--gateway=a").stdout
    assert "it has a, b, c" in auditor.run("verify", "--without=d", code=2).stderr

    # The roster names a key, and does not make it trusted.
    (auditor.home / "fleet.pub").write_text(
        "".join((it.home / "ledger.pub").read_text() for it in (a, b))
    )
    assert auditor.run("verify", code=None).returncode != 0


def test_a_gateway_that_was_succeeded_keeps_both_its_ledgers_in_the_roster(fleet, source):
    key = fleet.start(policy(source), size=2)
    a, b = fleet
    find(b, key)
    settle(a, b)
    b.stop()
    b.exeat("ledger", "succeed", "--force")
    old, b.origin = b.origin, (b.home / "ledger.pub").read_text().split("+")[0]
    b.serve()
    find(b, key)
    settle(a, b)

    auditor, earlier = Auditor(fleet), f"b@{old.removeprefix('exeat/')[:8]}"
    assert auditor.verify(code=2)[1]["missing_gateways"] == [earlier]
    ledgers = [a, b, b.home / "ledger-retired-1"]
    reports, whole = auditor.verify(ledgers=ledgers)
    assert set(reports) == {"a", "b", earlier}
    assert ["left" in member for member in whole["fleet"]] == [False, True, False]
    calls = auditor.rows("query", "--kind=call", ledgers=ledgers)
    assert [call["gateway"] for call in calls] == [earlier, "b"]

    said = a.exeat("ledger", "erase", "--tenant=north", "--subject=customer:42", "--yes").stdout
    assert "is done: recorded by a, b" in said
    [erasure] = auditor.rows("erasures", ledgers=ledgers)
    assert (erasure["state"], erasure["recorded_by"]) == ("done", ["a", "b", earlier])
    assert auditor.rows("query", "--subject=customer:42", ledgers=ledgers) == []
