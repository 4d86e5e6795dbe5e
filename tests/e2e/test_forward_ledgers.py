"""`exeat-audit forward` and its cursor, through all that can happen to a ledger."""

import json
import re
import shutil
import subprocess
import time

import forge
import pytest
from forgetful import ERASE
from harness import BIN, eventually
from setups import echo
from siem import Forwarder, hec, whole_lines
from test_exports import events as exported
from test_proofs import install

pytestmark = pytest.mark.needs("strace")

pytest_plugins = ["forgetful", "object_store", "siem"]

ONCE = ["forward", "--to=-", "--cursor=cursor", "--once"]


def forward(deployment, *flags):
    lines = deployment.audit(*ONCE, "--format=json", *flags).stdout.splitlines()
    return [json.loads(line) for line in lines]


def seqs(events):
    return [event["seq"] for event in events]


def three_segments(last_tenant="north"):
    """Entries 0 to 11, of which 0, 4 and 8 are openers."""
    ledger = forge.Ledger()
    for segment in range(3):
        ledger.roll()
        for _ in range(3):
            ledger.batch(tenant=last_tenant if segment == 2 else "north", detail={"user": "Zoë"})
    return ledger


def test_events_are_the_exports_with_an_origin_and_a_checkpoint(office, deployment):
    with office.serving():
        for tool in "find", "book", "fail", "no_such_tool":
            office.call(tool)
    sent = deployment.audit(*ONCE, "--format=ocsf", "--details").stdout.splitlines()
    origin = (deployment.home / "ledger.pub").read_text().split("+")[0]
    for event, expected in zip(map(json.loads, sent), exported(deployment), strict=True):
        assert event["unmapped"].pop("origin") == event["metadata"].pop("log_name") == origin
        assert event["unmapped"].pop("checkpoint").startswith(origin)
        if intent := expected["metadata"].get("correlation_uid"):
            expected["metadata"]["correlation_uid"] = f"{origin}:{intent}"
        assert event == expected


def test_details_go_only_if_asked_for(deployment):
    install(deployment, three_segments())
    assert "Zoë" not in str(forward(deployment))
    assert forward(deployment) == []
    (deployment.home / "cursor").unlink()
    assert forward(deployment, "--details")[1]["user"] == "Zoë"


@pytest.mark.parametrize("format", ["ocsf", "json"])
def test_any_event_is_an_anchor(deployment, format):
    ledger = three_segments()
    install(deployment, ledger)
    last = deployment.audit(*ONCE, "--format", format).stdout.splitlines()[-1]
    (deployment.home / "event").write_text(last)
    (deployment.home / "note").write_text(
        json.loads(last).get("unmapped", json.loads(last))["checkpoint"]
    )
    for code in 0, 1:
        for anchor in "--receipt=event", "--checkpoint=note":
            shutil.rmtree(deployment.root / "state", ignore_errors=True)
            deployment.audit("verify", anchor, code=code)
        del ledger.lines[-2:]
        install(deployment, ledger)


def test_an_unsealed_tail_waits_and_the_rest_is_synced_first(deployment):
    ledger = three_segments()
    ledger.add()
    install(deployment, ledger)
    calls = traced(deployment, "fdatasync,write,rename,renameat,renameat2")
    steps = re.findall(r"fdatasync\(\d+<.*8\.jsonl|write\(1<|rename", calls)
    assert [step[:5] for step in steps if step != "rename"][:2] == ["fdata", "write"]
    assert steps[-1] == "rename"
    ledger.seal()
    install(deployment, ledger)
    assert seqs(forward(deployment)) == [12]


def traced(deployment, calls):
    command = ["strace", "-fy", "-e", f"trace={calls}", BIN / "exeat-audit", *ONCE]
    done = subprocess.run(command, cwd=deployment.home, env=deployment.env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stderr.decode()


def test_it_reads_again_only_the_last_segment_and_those_that_changed(deployment):
    install(deployment, three_segments())
    # Files that changed within a second of a check are checked once more.
    time.sleep(1.1)
    forward(deployment)
    # Of the first, it reads the opening batch, to learn of a predecessor.
    assert set(re.findall(r"0+(\d+)\.jsonl", traced(deployment, "read"))) == {"0", "8"}
    second = deployment.home / "ledger" / f"{4:020}.jsonl"
    second.write_bytes(second.read_bytes().replace("Zoë".encode(), b"Zoey", 1))
    for _ in range(2):
        assert "entry 5: this entry's details" in deployment.audit(*ONCE, code=1).stderr


def cut(ledger):
    del ledger.lines[-2:]


def without(first):
    return lambda ledger: ledger.segments.pop(f"{first:020}.jsonl") and None


HARMS = {
    "cut": (cut, "has 11 entries, but it is known to have had 12"),
    "forked": (lambda _: three_segments("south"), "first 12 entries are not the ones"),
    "last file gone": (without(8), "known to have had 12"),
    "middle file gone": (without(4), "to entry 7 are missing"),
    "first file gone": (without(0), "to entry 3 are missing"),
    "blanked": (lambda ledger: ledger.blank(2), "no signed erasure"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_harm_behind_the_cursor_stops_it(deployment, harm):
    ledger, (do, said) = three_segments(), HARMS[harm]
    install(deployment, ledger)
    forward(deployment)
    install(deployment, do(ledger) or ledger)
    for _ in range(2):
        done = deployment.audit(*ONCE, code=1)
        assert said in done.stderr and done.stdout == ""


@pytest.mark.parametrize("harm", ["cut", "forked"])
def test_a_running_forwarder_sees_its_file_overwritten(deployment, closing, harm):
    ledger, (do, said) = three_segments(), HARMS[harm]
    install(deployment, ledger)
    forwarder = closing(Forwarder(deployment, "-"))
    eventually(lambda: forwarder.metric("entries_total") == 12)
    time.sleep(0.1)
    max((deployment.home / "ledger").iterdir()).write_bytes(b"".join((do(ledger) or ledger).lines))
    assert forwarder.process.wait(30) == 1
    assert said in forwarder.log


@pytest.mark.parametrize("remove", [forge.Ledger.blank, forge.Ledger.stub])
def test_nothing_passes_that_was_removed_without_an_order(deployment, remove):
    ledger = three_segments()
    remove(ledger, 6)
    install(deployment, ledger)
    done = deployment.audit(*ONCE, "--format=json", code=1)
    assert "entry 6" in done.stderr and len(done.stdout.splitlines()) == 6
    install(deployment, three_segments())
    assert seqs(forward(deployment)) == list(range(6, 12))


@pytest.mark.parametrize("fault", ["blanked", "misnumbered"])
def test_all_before_a_fault_is_sent_though_one_signature_covers_both(deployment, fault):
    ledger = forge.Ledger()
    ledger.roll()
    for seq in range(1, 12):
        ledger.tenants["north"] += fault == "misnumbered" and seq == 8
        ledger.batch(tenant="north")
    # A lawful erasure is no fault, though the search for its order meets one.
    if fault == "blanked":
        ledger.erase(3, 3)
        ledger.blank(8)
    install(deployment, ledger)
    for expected in range(8), []:
        done = deployment.audit(*ONCE, "--format=json", code=1)
        assert "entry 8" in done.stderr
        assert seqs(map(json.loads, done.stdout.splitlines())) == list(expected)


def test_an_order_counts_wherever_it_stands(deployment):
    ledger = three_segments()
    ledger.erase(1, 1)
    ledger.prune(5, 6)
    install(deployment, ledger)
    sent = forward(deployment)
    assert [event["hash"] for event in sent] == ledger.leaves
    assert sent[1]["erased"] and sent[5]["pruned"] and sent[6]["pruned"]


def test_a_cursor_has_one_ledger_and_one_user(deployment, closing):
    forwarder = closing(Forwarder(deployment, "-"))
    assert "another forwarder is using" in deployment.audit(*ONCE, code=2).stderr
    eventually(lambda: forwarder.metric("entries_total"))
    assert forwarder.stop() == 0
    install(deployment, three_segments())
    assert "use another cursor for another ledger" in deployment.audit(*ONCE, code=2).stderr
    wrong = {"ledger.pub": "no cursor", "ledger/c": "a ledger's folder", "none/c": "No such file"}
    for cursor, said in wrong.items():
        done = deployment.audit(*ONCE[:2], "--cursor", cursor, code=2)
        assert said in done.stderr and done.stdout == ""


def test_stdout_that_fails_or_ends_in_half_a_line(deployment):
    def run(stdout):
        command, home = [BIN / "exeat-audit", *ONCE], deployment.home
        return subprocess.run(command, cwd=home, env=deployment.env, stdout=stdout).returncode

    install(deployment, three_segments())
    file = deployment.root / "events"
    file.write_text('{"metadata":{"pro')
    with open("/dev/full", "w") as full, file.open("a") as out:
        assert (run(full), run(out)) == (2, 0)
    assert len(whole_lines(file)) == 12


def test_the_cursor_outlasts_rotation_erasure_and_pruning(office, deployment):
    with office.serving():
        office.call("find", 42)
        office.call("find", 7)
        sent = forward(deployment)
        office.call("find", 8)
        deployment.exeat("ledger", "rotate-key")
        unsent = office.call("find", 42)
        deployment.exeat(*ERASE, "--yes")
    office.keep('keep_entries = "1y"')
    with office.days_from_now(400):
        deployment.exeat("ledger", "prune", "--yes")
    # The seal at the cursor is gone.
    assert {len(sent) - 1, len(sent), unsent} <= set(office.pruned())
    sent += forward(deployment)
    assert seqs(sent) == list(range(len(office.lines())))
    assert sent[unsent]["pruned"] and forward(deployment) == []


def test_what_is_erased_during_an_outage_is_not_sent_after_it(office, deployment, siem, closing):
    with office.serving():
        erased, kept = office.call("find", 42), office.call("find", 7)
        siem.script = [hec(503, 9, "Server is busy")] * 1000
        flags = "--details", "--format=json"
        forwarder = closing(Forwarder(deployment, f"splunk+{siem.url}", *flags))
        eventually(lambda: forwarder.metric("failures_total"))
        deployment.exeat(*ERASE, "--yes")
        failures = forwarder.metric("failures_total")
        eventually(lambda: forwarder.metric("failures_total") > failures)
        siem.script.clear()
    eventually(lambda: len(siem.events) == len(office.lines()))
    assert siem.events[erased]["erased"] and siem.events[kept]["subjects"] == ["customer:7"]
    assert "customer:42" not in str(siem.events)


@pytest.mark.parametrize("running", [False, True])
def test_it_finishes_a_ledger_and_goes_on_with_its_successors(office, deployment, closing, running):
    forwarder = closing(Forwarder(deployment, "-", "--format=json"))
    eventually(lambda: forwarder.metric("entries_total"))
    if not running:
        forwarder.stop()
    for _ in range(2):
        with office.serving():
            office.call("find", 42)
        deployment.exeat("ledger", "succeed", "--force")
    if not running:
        retired = deployment.home / "ledger-retired-2"
        retired.rename(deployment.home / "away")
        deployment.audit(*ONCE, code=2)
        (deployment.home / "away").rename(retired)
        forwarder.start()
    sizes = [len(office.lines(name)) for name in ("ledger-retired-1", "ledger-retired-2", "ledger")]
    eventually(lambda: len(whole_lines(forwarder.out)) >= sum(sizes) or not forwarder.metrics)
    assert forwarder.stop() == 0
    assert seqs(whole_lines(forwarder.out)) == [seq for size in sizes for seq in range(size)]
    assert forward(deployment) == []


def test_a_new_cursor_starts_with_retired_ledgers_or_says_that_they_are_gone(office, deployment):
    with office.serving():
        office.call("find", 42)
    deployment.exeat("ledger", "succeed", "--force")
    sizes = [len(office.lines(name)) for name in ("ledger-retired-1", "ledger")]
    assert seqs(forward(deployment)) == [seq for size in sizes for seq in range(size)]
    (deployment.home / "cursor").unlink()
    retired = deployment.home / "ledger-retired-1"
    away = retired.rename(deployment.home / "away")
    done = deployment.audit(*ONCE)
    assert "are not here" in done.stderr and len(done.stdout.splitlines()) == sizes[1]
    assert "are not here" not in deployment.audit(*ONCE).stderr
    # Its entries would now come after later ones.
    away.rename(retired)
    assert forward(deployment) == []


def test_after_a_restore_it_waits_for_a_successor(office, deployment):
    restore = office.back_up(office.ledger)
    with office.serving():
        office.call("find", 42)
    forward(deployment)
    restore()
    assert "was cut or replaced" in deployment.audit(*ONCE, code=1).stderr
    deployment.exeat("ledger", "succeed")
    done = deployment.audit(*ONCE)
    assert "holds those that it lost" in done.stderr and '"succession"' in done.stdout


def rewrite(office, seq, pattern, replacement):
    """Changes the line of one entry."""
    for file in office.ledger.glob("*.jsonl"):
        lines = file.read_bytes().splitlines(keepends=True)
        for index, line in enumerate(lines):
            if line.startswith(b'{"entry":{"seq":%d,' % seq):
                lines[index] = re.sub(pattern, replacement, line, count=1)
                assert lines[index] != line
                return file.write_bytes(b"".join(lines))
    raise AssertionError(seq)


def damage(office, seq):
    rewrite(office, seq, rb'"time":"2', b'"time":"1')


def calls(office, count=3):
    with office.serving():
        return [office.call("find", 7) for _ in range(count)]


def rotate(office):
    """Starts a segment under a new key, and returns its first entry's number."""
    office.deployment.exeat("ledger", "rotate-key")
    return office.entries("key_rotated")[-1]["seq"] - 1


def after_succession(office, deployment):
    """Returns the numbers that are sent of the retired ledger, and the warnings."""
    deployment.exeat("ledger", "succeed")
    done = deployment.audit(*ONCE, "--format=json")
    sent = seqs(map(json.loads, done.stdout.splitlines()))
    successor = list(range(len(office.lines())))
    assert sent[-len(successor) :] == successor and forward(deployment) == []
    return sent[: -len(successor)], done.stderr


@pytest.mark.parametrize("segments", [1, 2])
def test_a_damaged_last_segment_is_sent_up_to_the_damage(office, deployment, segments):
    if segments == 2:
        rotate(office)
    calls(office)
    cursor = len(forward(deployment))
    damage(office, damaged := calls(office, 4)[2])
    sent, warnings = after_succession(office, deployment)
    assert sent == list(range(cursor, damaged))
    assert f"entry {damaged}" in warnings and "holds those" not in warnings


@pytest.mark.parametrize("harm", ["opener", "call", "call after a rotation", "file gone"])
def test_damage_to_an_earlier_segment_costs_nothing_after_the_cursor(office, deployment, harm):
    first = calls(office)[0]
    rotate(office)
    second = calls(office)[0]
    rotate(office)
    calls(office)
    cursor = len(forward(deployment))
    calls(office)
    size = len(office.lines())
    if harm == "file gone":
        min(office.ledger.glob("*.jsonl")).unlink()
    else:
        damage(office, {"opener": 0, "call": first}.get(harm, second))
    deployment.audit(*ONCE, code=1)
    sent, warnings = after_succession(office, deployment)
    assert sent == list(range(cursor, size)) and "cannot be sent" not in warnings


@pytest.mark.parametrize("behind", [False, True])
def test_the_segments_after_a_damaged_one_are_sent(office, deployment, behind):
    old = calls(office)[1]
    cursor = len(forward(deployment))
    new = calls(office)[1]
    later = rotate(office)
    calls(office)
    size = len(office.lines())
    damage(office, old if behind else new)
    sent, warnings = after_succession(office, deployment)
    lost = cursor if behind else new
    assert sent == [*range(cursor, lost), *range(later, size)]
    assert f"entries {lost} to {later - 1} of" in warnings


def test_a_removal_without_an_order_costs_only_that_entry(office, deployment):
    old = calls(office)[1]
    cursor = len(forward(deployment))
    new = calls(office)[1]
    size = len(office.lines())
    for seq in old, new, size - 1:
        rewrite(office, seq, rb',"detail":.*', b',"detail":null}')
    sent, warnings = after_succession(office, deployment)
    assert sent == [seq for seq in range(cursor, size - 1) if seq != new]
    assert f"entry {new}: this entry's details were removed" in warnings


def test_a_damaged_ledger_with_unsent_entries_is_waited_for(office, deployment):
    calls(office)
    cursor = len(forward(deployment))
    damage(office, damaged := calls(office)[2])
    deployment.exeat("ledger", "succeed")
    (deployment.home / "ledger-retired-1").rename(deployment.home / "away")
    assert "give that ledger too" in deployment.audit(*ONCE, code=2).stderr
    (deployment.home / "away").rename(deployment.home / "ledger-retired-1")
    assert seqs(forward(deployment))[: damaged - cursor + 1] == [*range(cursor, damaged), 0]


def test_a_ledger_of_which_nothing_verifies_is_given_up(office, deployment):
    forward(deployment)
    calls(office)
    damage(office, 0)
    sent, warnings = after_succession(office, deployment)
    assert sent == [] and "cannot be sent" in warnings


def test_one_cursor_follows_a_fleet_in_its_folders_or_its_archive(fleet, source, store):
    key = fleet.start_archiving(source.policy + echo(source), store, size=2)
    a, b = fleet
    # Each learns of the other a moment after both have started.
    for one, other in (a, b), (b, a):
        eventually(lambda one=one, other=other: other.origin in str(one.query("--kind=roster")))
    keys = ["--key=ledger.pub", "--key", b.home / "ledger.pub"]
    both = [*keys, "--ledger=ledger", "--ledger", b.home / "ledger"]
    sent = forward(a) + forward(a, *both)
    assert "--without b" in a.audit(*ONCE, code=2).stderr
    sent += forward(a, "--without=b")
    fleet.call_each(key, "echo", 6)
    for gateway in fleet:
        gateway.stop()
    sent += forward(a, *keys, f"--ledger={fleet.archive.url}") + forward(a, *both)
    for gateway in fleet:
        own = [event for event in sent if event["origin"] == gateway.origin]
        assert seqs(own) == seqs(gateway.query())
        assert {event["gateway"] for event in own} == {gateway.name}
