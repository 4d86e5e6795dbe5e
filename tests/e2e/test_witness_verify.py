"""What `verify` says of witnesses, and what it can demand of them."""

import json
import shutil
from copy import deepcopy
from datetime import UTC, datetime

import pytest
from forge import Key, Ledger
from witnesses import Cosigner, Ours, add_checkpoint


class Desk:
    """A ledger of 7 entries, two witnesses' keys, and an auditor with no memory."""

    def __init__(self, deployment):
        self.deployment, self.home = deployment, deployment.home
        self.ledger, self.a, self.b = Ledger(), Cosigner("a.example"), Cosigner("b.example")
        self.ledger.roll()
        for _ in range(6):
            self.ledger.batch(time="2020-01-01T00:00:00Z")
        self.publish(self.ledger)
        (self.home / "ledger.pub").write_text(str(Key()))
        (self.home / "a.pub").write_text(f"\ufeff{self.a.key} \r\n")
        (self.home / "b.pub").write_text(self.b.key)

    def publish(self, ledger):
        shutil.rmtree(self.home / "ledger")
        ledger.write(self.home / "ledger")

    def cosign(self, file, witness, size=7, age=0):
        note = self.ledger.checkpoints[size]
        (self.home / file).write_text(note + witness.line(note, age))

    def verify(self, flags="", code=0):
        shutil.rmtree(self.deployment.root / "state", ignore_errors=True)
        return self.deployment.audit("verify", *flags.split(), code=code).stdout

    def facts(self, flags="", code=0):
        return json.loads(self.verify(f"{flags} --format json", code))


@pytest.fixture
def desk(deployment):
    return Desk(deployment)


def test_it_says_who_vouches_how_far_and_when(desk):
    assert "Witness:  none vouches for it" in desk.verify()
    desk.cosign("ledger/a.cosigned", desk.a, 5, age=3600)
    desk.cosign("ledger/b.cosigned", desk.b)
    (desk.home / "ledger/junk.cosigned").write_text("junk")
    facts = desk.facts()
    assert (facts["verdict"], facts["witnesses"]) == ("unconfirmed", [])
    assert facts["unchecked_witnesses"] == ["a.example", "b.example"]

    facts, words = desk.facts("--witness a.pub"), desk.verify("--witness a.pub")
    (vouch,) = facts["witnesses"]
    when = datetime.fromisoformat(vouch.pop("time"))
    assert (datetime.now(UTC) - when).total_seconds() >= 3600
    file = "ledger/a.cosigned"
    assert vouch == {"name": "a.example", "key": desk.a.key, "entries": 5, "file": file}
    assert (facts["verdict"], facts["anchored_entries"]) == ("intact", 5)
    assert f"a.example vouches for entries 0 to 4, as of {when:%F %T} UTC by its own clock" in words
    assert "not checked: a cosignature in the name of b.example" in words


def test_all_must_have_cosigned_unless_a_quorum_is_given(desk):
    desk.cosign("ledger/a.cosigned", desk.a, 5)
    both = "--witness a.pub b.pub"
    assert "no cosignature of this ledger by b.example" in desk.verify(both, 2)
    assert desk.facts(f"{both} --quorum 1")["witnessed_entries"] == 5
    desk.cosign("kept", desk.b)
    both += " --checkpoint kept"
    assert desk.facts(both)["witnessed_entries"] == 5
    assert desk.facts(f"{both} --quorum 1")["witnessed_entries"] == 7

    alias = Cosigner("alias.example", desk.a.private)
    (desk.home / "alias.pub").write_text(alias.key)
    desk.cosign("ledger/alias.cosigned", alias)
    assert "you gave 1 witness" in desk.verify("--witness a.pub alias.pub --quorum 2", 2)
    assert "signs a ledger" in desk.verify("--witness ledger.pub", 2)
    assert "cannot use ledger/witness.pub" in desk.verify("--witness ledger", 2)


def test_a_cosignature_that_was_moved_to_another_checkpoint_is_false(desk):
    moved = desk.ledger.checkpoints[7] + desk.a.line(desk.ledger.checkpoints[5])
    (desk.home / "ledger/a.cosigned").write_text(moved)
    facts = desk.facts("--witness a.pub", 2)
    assert (facts["witnesses"], facts["anchored_entries"]) == ([], 0)
    assert "false cosignature of a.example" in facts["problems"][0]["message"]


def test_freshness_takes_a_recent_cosignature_of_a_recent_checkpoint(desk):
    within = "--witness a.pub --witnessed-within"
    desk.cosign("ledger/a.cosigned", desk.a, age=2 * 86400)
    assert "a.example vouches for every entry" in desk.verify(f"{within} 1w")
    assert "a.example last cosigned at" in desk.verify(f"{within} 1d", 2)
    desk.cosign("ledger/a.cosigned", desk.a, 5)
    assert "has not cosigned entry 5" in desk.verify(f"{within} 1d", 2)
    desk.ledger.batch(time=datetime.now(UTC).isoformat())
    desk.publish(desk.ledger)
    desk.cosign("ledger/a.cosigned", desk.a, 7)
    assert "vouches for entries 0 to 6" in desk.verify(f"{within} 1d")


def test_a_cosignature_beyond_the_ledger_shows_a_cut(desk):
    desk.ledger.batch()
    desk.cosign("ledger/a.cosigned", desk.a, 8)
    assert desk.facts("", 2)["verdict"] == "behind"
    assert "entry 7 is missing" in desk.verify("--witness a.pub", 1)


@pytest.mark.parametrize("entries", [1, 2, 5])
def test_a_rewriting_that_drops_a_rotation_is_caught(desk, entries):
    rewritten = deepcopy(desk.ledger)
    desk.ledger.rotate(Key(1))
    desk.ledger.batch()
    desk.cosign("kept", desk.a, 9)
    for _ in range(entries):
        rewritten.batch()
    desk.publish(rewritten)
    assert desk.facts("--witness a.pub --checkpoint kept", 1)["witnesses"] == []


def test_the_witness_folder_holds_other_ledgers_and_evidence(desk, deployment):
    other, fork = Ledger(Key(1, "exeat/other")), deepcopy(desk.ledger)
    other.roll()
    other.seal()
    (desk.home / "other.pub").write_text(str(other.key))
    desk.ledger.batch(tool="honest")
    fork.batch(tool="forged")
    desk.publish(desk.ledger)
    witness = Ours(deployment).start("--key", "ledger.pub", "--key", "other.pub", "--name", "ours")
    flag = f"--witness {witness.dir}"
    try:
        for ledger in [other, desk.ledger]:
            assert witness.post(add_checkpoint(ledger, 0)).status == 200
        # A stranger's false proof of a true checkpoint accuses nobody.
        assert (
            witness.post(
                add_checkpoint(desk.ledger, 8).replace("\n", "\n" + "A" * 43 + "=\n", 1)
            ).status
            == 422
        )
        assert "ours vouches for every entry" in desk.verify(flag)
        assert witness.post(add_checkpoint(fork, 8)).status == 422
        assert "which the witness refused" in desk.verify(flag, 1)
    finally:
        witness.stop()
    shutil.rmtree(desk.home / "ledger")
    assert "it was removed or moved" in desk.verify(flag, 1)
