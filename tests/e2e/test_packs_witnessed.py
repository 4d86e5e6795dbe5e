"""Packs and proofs by an operator who has the signing key, held against what a witness saw."""

from copy import deepcopy

import forge
import pytest
from test_packs import Desk, begun, work
from witnesses import Cosigner

WITNESS = Cosigner("a.example")
KEY_ALONE = ("--witness", "a.pub")
WITH_RECORD = (*KEY_ALONE, "--checkpoint", "record")


@pytest.fixture
def desk(deployment):
    desk = Desk(deployment)
    desk.keep("a.pub", WITNESS.key)
    return desk


def cosigned(ledger):
    return ledger.checkpoint() + WITNESS.line(ledger.checkpoint())


def export(desk, ledger, collected):
    desk.use(ledger).keep("ledger/a.cosigned", collected)
    desk.export()


@pytest.mark.parametrize("last", ["mark", "call"])
@pytest.mark.parametrize("padding", [1, 30], ids=["ends before the record", "hides its end"])
def test_an_old_cosignature_does_not_carry_a_rewritten_end(desk, padding, last):
    ledger = begun()
    old, forged = cosigned(ledger), deepcopy(ledger)
    desk.keep("record", cosigned(work(ledger)))
    for _ in range(padding):
        forged.add(tenant="south")
    end = forged.batch(last, tenant="north")
    export(desk, forged, old)
    unproved = min(end, len(ledger.leaves) - 1)
    assert f"by a.example covers entry {unproved};" in desk.problem(*WITH_RECORD, code=2)
    assert desk.verify(*KEY_ALONE)["witnessed_entries"] == 9


def test_a_witness_that_has_moved_on_still_vouches_up_to_the_mark(desk):
    ledger = begun()
    mark = ledger.batch("mark", tenant="north")
    collected = cosigned(ledger)
    export(desk, work(ledger), collected)
    desk.keep("record", cosigned(work(ledger)))
    facts = desk.verify(*WITH_RECORD)
    assert (facts["verdict"], facts["witnessed_entries"]) == ("complete", mark + 1)


def test_a_rewriting_that_drops_a_rotation_is_caught(desk):
    ledger = begun()
    forged = deepcopy(ledger)
    ledger.rotate(forge.Key(1))
    seq = ledger.batch(tenant="north")
    desk.keep("record", cosigned(ledger))
    for _ in range(2):
        forged.batch(tenant="north")
    desk.use(forged).export()
    assert "another history" in desk.verify(*WITH_RECORD, code=1)["problems"][0]
    assert "proves nothing" in desk.problem("--checkpoint", "record", code=2)

    audit = desk.deployment.audit
    audit("prove", seq, "--out", "proof")
    assert "another history" in audit("verify", "--proof", "proof", *WITH_RECORD, code=1).stdout
