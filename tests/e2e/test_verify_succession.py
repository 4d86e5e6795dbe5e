"""What `verify` remembers of a ledger goes with it when a successor takes its place."""

import json
import shutil
from copy import deepcopy

import forge
import pytest
from test_packs import begun, work
from test_proofs import install

OLD = ("--ledger", "ledger-retired-1", "--key", "ledger-retired-1.pub")
BOTH = (*OLD, "--ledger", "ledger", "--key", "ledger.pub")


def verdicts(deployment, *flags, code=0):
    lines = deployment.audit("verify", "--format=json", *flags, code=code).stdout.splitlines()
    return [json.loads(line)["verdict"] for line in lines]


@pytest.mark.parametrize("old_one_first", [False, True])
def test_after_a_succession_both_ledgers_verify(deployment, old_one_first):
    assert verdicts(deployment) == ["unconfirmed"]
    deployment.exeat("ledger", "rotate-key")
    deployment.exeat("ledger", "succeed", "--force")
    said = deployment.audit("verify", code=1).stdout
    assert "it was replaced" in said and "give both ledgers" in said
    if old_one_first:
        assert verdicts(deployment, *OLD) == ["unconfirmed"]
    assert verdicts(deployment, *BOTH) == ["intact", "unconfirmed"]
    assert verdicts(deployment) == ["intact"]


@pytest.mark.parametrize("old_one_first", [False, True])
@pytest.mark.parametrize("added, verdict", [(0, "behind"), (9, "not_intact")])
def test_a_succession_does_not_hide_a_cut_or_a_rewriting(deployment, added, verdict, old_one_first):
    ledger, home = begun(), deployment.home
    altered = deepcopy(ledger)
    for _ in range(added):
        altered.batch(tenant="south")
    install(deployment, work(ledger))
    assert verdicts(deployment) == ["unconfirmed"]

    altered.write(home / "ledger-retired-1")
    shutil.copy(home / "ledger.pub", home / "ledger-retired-1.pub")
    successor = forge.Ledger(forge.Key(1, "exeat/successor"))
    successor.roll()
    successor.batch("succession", data={"origin": ledger.key.origin})
    install(deployment, successor)
    expected = [verdict, "unconfirmed"]
    if old_one_first:
        verdicts(deployment, *OLD)
    for _ in range(2):
        found = verdicts(deployment, *BOTH, code=1 if "not_intact" in expected else 2)
        assert found == expected
        expected = [it.replace("unconfirmed", "intact") for it in expected]
