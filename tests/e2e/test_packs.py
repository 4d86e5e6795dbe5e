"""A tenant's pack: complete, of nobody else, and checked with the first public key alone."""

import json

import forge
import pytest
from harness import eventually
from setups import ALL, echo
from test_proofs import install
from verify_pack import verify as second_opinion
from witnesses import Ours

ERASURE = ("ledger", "erase", "--tenant", "north", "--subject", "customer:42", "--yes")


class Desk:
    """Makes packs in a deployment, and checks them where there is only the public key."""

    def __init__(self, deployment):
        self.deployment, self.home = deployment, deployment.home
        self.file = deployment.root / "north.pack"

    def use(self, ledger):
        install(self.deployment, ledger)
        return self

    def export(self, *flags, code=0):
        done = self.deployment.audit(
            "export", "--tenant", "north", "--out", self.file, *flags, code=code
        )
        return done.stderr if code else self.file.read_bytes().splitlines(keepends=True)

    def verify(self, *flags, lines=None, code=0):
        if lines is not None:
            self.file.write_bytes(b"".join(lines))
        (self.home / "ledger").rename(self.home / "away")
        try:
            command = "verify", "--pack", self.file, "--format", "json", *flags
            facts = json.loads(self.deployment.audit(*command, code=code).stdout)
        finally:
            (self.home / "away").rename(self.home / "ledger")
        if not flags:
            status, meaning = second_opinion(self.file, self.home / "ledger.pub")
            assert (status == 0) == (facts["verdict"] in ("complete", "open_ended")), meaning
            end = "complete" if facts.get("mark_time") else "open-ended"
            assert status or meaning.startswith(f"{facts['entries']} entries, {end}")
        return facts

    def problem(self, *flags, lines=None, code=1):
        [problem] = self.verify(*flags, lines=lines, code=code)["problems"]
        return problem

    def keep(self, name, text):
        (self.home / name).write_text(text)
        return name


@pytest.fixture
def desk(deployment):
    return Desk(deployment)


def work(ledger, rounds=2):
    """Each round is one batch: north's entry, then three of south's."""
    for _ in range(rounds):
        ledger.add(tenant="north", detail={"user": "Zoë"})
        for _ in range(3):
            ledger.add(tenant="south", detail={"user": "of-south"})
        ledger.seal()
    return ledger


def begun():
    ledger = forge.Ledger()
    ledger.roll()
    return work(ledger)


def marked():
    ledger = begun()
    ledger.rotate(forge.Key(1))
    ledger.roll()
    work(ledger).batch("mark", tenant="north")
    ledger.batch(tenant="south")
    return ledger


def entries(lines):
    """Each entry, by the index of its line."""
    parsed = enumerate(map(json.loads, lines))
    return {index: line["entry"] for index, line in parsed if "entry" in line}


def hide(lines, ledger, *seqs):
    """As a maker would who wants the root to stay right."""
    lines = list(lines)
    for index, entry in entries(lines).items():
        if entry["seq"] in seqs:
            roots = [forge.b64(forge.root([ledger.leaves[entry["seq"]]]))]
            lines[index] = forge.compact({"hidden": {"entries": 1, "roots": roots}}) + b"\n"
    return lines


def blank(lines, seq, rest=b',"detail":null}\n'):
    [index] = [index for index, entry in entries(lines).items() if entry["seq"] == seq]
    return [*lines[:index], lines[index].split(b',"detail":')[0] + rest, *lines[index + 1 :]]


def test_a_quarter_s_pack_has_all_of_one_tenant_and_nothing_else(quarter, tmp_path):
    desk = Desk(quarter.copy(tmp_path))
    desk.export()
    assert desk.verify()["verdict"] == "open_ended"
    desk.deployment.exeat("ledger", "mark", "--tenant", "north")
    pack, north = desk.export(), desk.deployment.query("--tenant", "north")
    receipts = desk.keep("receipts", json.dumps([quarter.early.receipt, quarter.late.receipt]))
    facts = desk.verify("--receipt", receipts)
    assert (facts["entries"], facts["open_ended_entries"]) == (len(north), 0)
    assert facts["anchored_entries"] > quarter.late.receipt["seq"]
    assert desk.verify()["verdict"] == "complete"
    said = desk.deployment.audit("verify", "--pack", desk.file).stdout
    assert said.startswith("COMPLETE up to the mark of 2026-10-02 09:00:")
    assert desk.file.stat().st_mode & 0o777 == 0o600

    others = [entry["kind"] for entry in entries(pack).values() if entry.get("tenant") != "north"]
    assert others == ["key_rotated"]
    for text in b'"south"', b"rota-south", b"checker", b"clerk-2", b"policy_text", b"frontier":
        assert text not in desk.file.read_bytes()
    read = desk.deployment.audit("export", "--pack", desk.file, "--as", "json")
    rows = [json.loads(line) for line in read.stdout.splitlines()]
    assert [{key: row[key] for key in row if key != "hash"} for row in rows] == north
    assert "COMPLETE up to the mark" in read.stderr

    assert b"clerk-1" not in b"".join(desk.export("--no-details"))
    assert (desk.verify()["details"], desk.verify()["verdict"]) == (False, "complete")
    table = desk.deployment.audit("export", "--pack", desk.file, "--tool", "booking").stdout
    assert table.count("released") == 2 and "erased" not in table
    said = desk.deployment.audit("export", "--pack", desk.file, "--user", "clerk-1").stderr
    assert f"cannot say: {len(north)} entries: the pack has no details" in said


def test_a_pack_verifies_after_a_real_erasure_and_pruning(quarter, tmp_path):
    desk = Desk(quarter.copy(tmp_path))
    gateway = desk.deployment
    gateway.exeat(*ERASURE)
    before = len(desk.export()), desk.verify()
    assert before[1]["erased"] == len([it for it in gateway.query() if it.get("erased")]) > 0
    assert b"customer:42" not in desk.file.read_bytes()

    with (desk.home / "exeat.toml").open("a") as policy:
        policy.write('\n[ledger]\nkeep_details = "10d"\nkeep_entries = "20d"\n')
    gateway.exeat("ledger", "prune", "--yes")
    gateway.exeat("ledger", "mark", "--tenant", "north")
    pack, facts = desk.export(), desk.verify()
    assert facts["verdict"] == "complete" and len(pack) < before[0]
    assert facts["pruned"] > 100 and facts["erased"] > 100
    assert facts["entries"] + facts["pruned"] == gateway.query("--kind=mark")[0]["tenant_seq"] + 1
    assert b'"south"' not in b"".join(pack)


@pytest.mark.parametrize("seq, number", [(1, 0), (5, 1), (11, 2), (15, 3)])
def test_an_entry_that_is_left_out_is_caught(desk, seq, number):
    ledger = marked()
    pack = desk.use(ledger).export()
    assert f"left out: the tenant's number {number}," in desk.problem(lines=hide(pack, ledger, seq))
    dropped = [line for line in pack if not line.startswith(b'{"entry":{"seq":%d,' % seq)]
    assert desk.verify(lines=dropped, code=1)["verdict"] == "not_intact"


def test_hiding_the_end_leaves_a_pack_open_and_a_receipt_notices(desk):
    ledger = marked()
    pack = desk.use(ledger).export()
    facts = desk.verify(lines=hide(pack, ledger, 15, 19))
    assert (facts["verdict"], facts["entries"]) == ("open_ended", 3)
    receipt = desk.keep("receipt", ledger.receipt(15))
    assert "left out" in desk.problem("--receipt", receipt, code=2)

    desk.use(work(ledger)).export()
    assert [desk.verify()[key] for key in ("verdict", "open_ended_entries")] == ["complete", 2]


def test_every_line_that_is_altered_dropped_repeated_or_last_is_caught(desk):
    pack = desk.use(marked()).export()
    for index, line in enumerate(pack):
        before, after = pack[:index], pack[index + 1 :]
        at = len(line) * 2 // 3
        altered = line[:at] + (b"1" if line[at:].startswith(b"0") else b"0") + line[at + 1 :]
        forms = [[*before, altered, *after], before + after, before, [*before, line[:at]]]
        if not line.startswith(b'{"checkpoint"'):
            forms.append([*before, line, line, *after])
        for lines in forms:
            facts = desk.verify(lines=lines, code=1 if index else None)
            assert facts["problems"] and "entries" not in facts


def test_a_new_label_is_caught(desk):
    ledger = marked()
    first, *rest = desk.use(ledger).export()
    south, plain = first.replace(b"north", b"south"), first.replace(b"true", b"false")
    assert "not of the tenant" in desk.problem(lines=[south, *rest])
    assert "holds no entry" in desk.problem(lines=[south, *hide(rest, ledger, 1, 5, 11, 15, 19)])
    assert "details" in desk.problem(lines=[plain, *rest])
    assert "lacks details" in desk.problem(lines=[first, *blank(rest, 5, b"}\n")])
    assert "newer release" in desk.problem(lines=[first.replace(b"1", b"2"), *rest], code=2)
    (desk.home / "ledger.pub").write_text(str(forge.Key(7)))
    assert "the public key that you gave" in desk.problem(lines=[first, *rest])


def test_a_key_counts_only_between_its_handovers(desk):
    ledger = marked()
    pack = desk.use(ledger).export()
    assert "public key" in desk.problem(
        lines=[it for it in hide(pack, ledger, 9) if b"\\n10\\n" not in it]
    )
    ledger.key = ledger.first_key
    ledger.seal()
    by_old_key = forge.compact({"checkpoint": ledger.checkpoint()}) + b"\n"
    assert "the key that was in force" in desk.problem(lines=[*pack[:-2], by_old_key, pack[-1]])

    ledger = begun()
    ledger.rotate(forge.Key(1))
    desk.use(ledger).export()
    assert desk.verify()["entries"] == 2


def test_a_removal_needs_a_signed_entry_that_covers_it(desk):
    ledger = work(begun(), 3)
    ledger.batch("erasure", tenant="north", data={"ranges": [[5, 5]]})
    ledger.batch("erasure", tenant="south", data={"ranges": [[13, 14]]})
    ledger.batch("erasure", data={"ranges": [[13, 13]], "origin": "exeat/another"})
    ledger.batch("pruning", tenant="north", data={"ranges": [[1, 1]], "tenant_ranges": [[0, 0]]})
    ledger.batch("pruning", tenant="south", data={"ranges": [[2, 2]], "tenant_ranges": [[0, 9]]})
    ledger.erase(9, 10)
    ledger.blank(5)
    ledger.stub(1)
    pack = desk.use(ledger).export()
    assert [desk.verify()[key] for key in ("entries", "erased", "pruned")] == [6, 2, 1]
    assert b"south" not in b"".join(pack)
    assert "entry 13 were removed" in desk.problem(lines=blank(pack, 13))
    assert "entry 9 were removed" in desk.problem(lines=hide(pack, ledger, 26))
    assert "number 3," in desk.problem(lines=hide(pack, ledger, 13))

    ledger.prune(17, 17)
    desk.file.unlink()
    assert "would not verify: an entry was left out" in desk.use(ledger).export(code=2)
    assert not list(desk.file.parent.glob("*.pa[cr]*"))


def test_a_pack_shows_only_the_erasures_that_took_its_tenant_s_details(desk):
    ledger = begun()
    for first, last in (2, 4), (4, 5), (6, 8):
        ledger.erase(first, last)
    for flags, expected in ([], [[[4, 5]]]), (["--no-details"], []):
        shown = entries(desk.use(ledger).export(*flags)).values()
        assert [it["data"]["ranges"] for it in shown if it["kind"] == "erasure"] == expected
        assert desk.verify()["entries"] == 2


@pytest.mark.parametrize("lost", [False, True])
def test_a_tenant_is_told_of_the_ledger_before(desk, source, lost):
    gateway, old = desk.deployment, (desk.home / "ledger.pub").read_text().split("+")[0]
    [segment] = (desk.home / "ledger").glob("*.jsonl")
    backup = segment.read_bytes()
    gateway.write_policy(source.policy + echo(source) + ALL)
    gateway.mint()
    desk.export()
    assert desk.verify()["predecessor"] is None
    if lost:
        segment.write_bytes(backup)
    gateway.exeat("ledger", "succeed", "--force")
    gateway.mint()
    desk.export()
    assert desk.verify()["predecessor"] == old
    said = gateway.audit("verify", "--pack", desk.file).stdout
    assert f"Before:   this ledger took over from {old}" in said
    assert ("known to have lost entries" in said) == lost

    gateway.audit("report", "--tenant=north", "--out=report.html")
    page = (desk.home / "report.html").read_text()
    assert f"an earlier one: {old}" in page and ("which has lost" in page) == lost


def test_a_pack_is_held_against_checkpoints_and_receipts(desk):
    ledger = begun()
    for _ in range(5):
        ledger.batch(tenant="south")
    work(ledger)
    kept = desk.keep("kept", ledger.checkpoints[11])
    desk.use(ledger).export()
    assert "made again" in desk.problem("--checkpoint", kept, code=2)
    desk.export("--checkpoint", kept)
    assert desk.verify("--checkpoint", kept)["anchored_entries"] == 11
    assert desk.verify("--receipt", desk.keep("r", ledger.receipt(14)))["anchored_entries"] == 18
    wrong = desk.keep("r", ledger.receipt(14, hash=ledger.leaves[1]))
    assert "another entry" in desk.problem("--receipt", wrong)
    later = desk.keep("later", work(ledger).checkpoint())
    assert "past the end" in desk.problem("--checkpoint", later, code=2)
    assert "known to have had 30" in desk.export("--checkpoint", later, code=1)

    fork = begun()
    fork.add(tenant="north")
    fork.batch(tenant="north")
    desk.use(fork).export()
    assert "another history" in desk.problem("--checkpoint", kept)
    assert "not the ones" in desk.export("--checkpoint", kept, code=1)


def test_witnesses_vouch_for_a_pack_and_a_proof(desk, source):
    gateway, witness = desk.deployment, Ours(desk.deployment).start()
    try:
        key = gateway.start(source.policy + echo(source) + witness.policy)
        seq = gateway.call(key, "echo", {"value": 1}).receipt["seq"]
        eventually(lambda: gateway.metric("exeat_witness_entries") > seq)
        gateway.stop()
    finally:
        witness.stop()
    public, pack = witness.dir / "witness.pub", desk.export()
    for flags in [public], [witness.dir], [public, "--witnessed-within", "1d"]:
        assert desk.verify("--witness", *flags)["witnessed_entries"] > seq
    bare = [line for line in pack if line.count("—".encode()) < 2]
    assert "no good cosignature" in desk.problem("--witness", public, lines=bare, code=2)

    gateway.exeat("ledger", "mark", "--tenant", "north")
    desk.export()
    said = gateway.audit("verify", "--pack", desk.file, "--witness", public).stdout
    assert "vouches only to entry" in said
    assert "covers" in desk.problem("--witness", public, "--witnessed-within", "1d", code=2)
    for flags, code in ([], 2), (["--checkpoint", "ledger/auditor.cosigned"], 0):
        gateway.audit("prove", seq, "--out", "proof", *flags)
        gateway.audit("verify", "--proof", "proof", "--witness", public, code=code)


def test_a_pack_grows_with_its_tenant_and_survives_the_mail(desk):
    ledger = begun()
    for _ in range(5000):
        ledger.add(tenant="south")
    pack = desk.use(work(ledger, 1)).export()
    assert len(b"".join(pack)) < 3000
    mailed = [b"\xef\xbb\xbf", *(line.replace(b"\n", b" \r\n") for line in pack), b"\r\n"]
    assert desk.verify(lines=mailed)["entries"] == 3
    assert "UTF-16" in desk.problem(lines=[b"".join(pack).decode().encode("utf-16")], code=2)


def test_rows_come_only_from_a_pack_that_verifies(desk):
    pack = desk.use(marked()).export()
    desk.file.write_bytes(b"".join(pack[:-1]))
    for flags in [], ["--as", "ocsf"], ["--out", "rows.csv"]:
        done = desk.deployment.audit("export", "--pack", desk.file, *flags, code=1)
        assert done.stdout == "" and "cut short" in done.stderr
    assert not (desk.home / "rows.csv").exists()


def test_what_cannot_be_a_complete_pack_is_refused(desk):
    desk.use(marked())
    for flag in "--on=2030-Q1", "--agent=helper", "--kind=call", "--subject=customer:1":
        assert f"takes no {flag.split('=')[0]};" in desk.export(flag, code=2)
    assert "one --tenant" in desk.export("--tenant=south", code=2)
    said = desk.deployment.audit("export", "--tenant=North", "--out=x", code=2).stderr
    assert "spelling" in said and not (desk.home / "x").exists()
    said = desk.deployment.audit("verify", "--pack=x", "--ledger=other", code=2).stderr
    assert "leave out --ledger" in said

    single = forge.Ledger()
    single.roll()
    single.batch()
    assert "copy of its folder" in desk.use(single).export(code=2)
