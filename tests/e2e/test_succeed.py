"""`exeat ledger succeed`."""

import shutil

import pytest
from forgetful import ERASE

pytest_plugins = ["forgetful"]

SUCCEED = ["ledger", "succeed"]
OLD = "ledger-retired-1"


def verify_as_told(deployment, told):
    deployment.audit(*told.splitlines()[-1].split()[1:])


def test_after_a_restore_what_was_erased_held_and_spent_stays_so(office, deployment):
    with office.serving():
        erased, later = office.call("find", 42), office.call("find", 7)
        office.call("rare")
    deployment.exeat("ledger", "hold", "--tenant=south", "--reason=case 17")
    restore, size = office.back_up(deployment.home), len(office.lines())
    old_key = (deployment.home / "ledger.pub").read_text()
    deployment.exeat(*ERASE, "--yes")
    deployment.exeat("ledger", "hold")
    known = len(office.lines())
    restore()
    assert "exeat ledger succeed" in deployment.exeat("serve", code=1).stderr

    told = deployment.exeat(*SUCCEED).stdout
    assert office.erased(OLD) == [erased]
    assert office.files_with("customer:42") == []
    assert (deployment.home / f"{OLD}.pub").read_text() == old_key
    data = office.entries("succession")[0]["data"]
    assert (data["origin"], data["cause"]) == (old_key.split("+")[0], "behind")
    assert data["missing"] == [[size, known - 1]]
    assert data["checkpoint"].split("\n")[1] == str(size)
    south, whole = deployment.exeat("ledger", "hold", "--list").stdout.splitlines()
    assert "tenant south" in south and "case 17" in south and "whole ledger" in whole
    deployment.exeat("ledger", "hold", "--release", whole.split()[1])

    deployment.exeat("ledger", "erase", "--tenant=north", "--subject=customer:7", "--yes")
    assert office.erased(OLD) == [erased, later]
    assert {entry["data"]["origin"] for entry in office.entries("erasure")} == {data["origin"]}
    deployment.serve()
    assert deployment.call(office.keys["north"], "rare").reason == "budget_spent"
    verify_as_told(deployment, told)


def damage(office):
    segment = min(office.ledger.iterdir())
    segment.write_bytes(segment.read_bytes().replace(b"helper", b"HELPER", 1))


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda office: (office.deployment.home / "secrets/ledger.key").unlink(), "lost_key"),
        (lambda office: shutil.rmtree(office.ledger), "lost"),
        (damage, "broken"),
    ],
)
def test_the_gateway_serves_again_whatever_was_lost(office, deployment, harm, cause):
    harm(office)
    assert "exeat ledger succeed" in deployment.exeat("serve", code=1).stderr
    deployment.exeat(*SUCCEED)
    assert office.entries("succession")[0]["data"]["cause"] == cause
    deployment.serve()
    seq = office.call("find", 42)
    done = deployment.exeat(*ERASE, "--yes", code=int(cause == "broken"))
    assert ("were left as they are" in done.stderr) == (cause == "broken")
    assert ("were not searched" in done.stdout) == (cause == "lost")
    assert office.erased() == [seq]
    office.verify()


def test_a_sound_ledger_is_retired_only_by_force_and_still_ages(office, deployment):
    with office.serving():
        seq = office.call("find", 42)
        assert "stop it first" in deployment.exeat(*SUCCEED, "--force", code=1).stderr
    assert "--force" in deployment.exeat(*SUCCEED, code=1).stderr
    deployment.exeat(*SUCCEED, "--force")
    told = deployment.exeat(*SUCCEED, "--force").stdout
    office.keep('keep_entries = "1d"')
    with office.days_from_now(3):
        deployment.exeat("ledger", "prune", "--yes")
    assert office.pruned(OLD) == [seq]
    assert told.count("--ledger") == 3
    verify_as_told(deployment, told)


def test_deleting_the_guard_does_not_bring_erased_details_back(office, deployment):
    with office.serving():
        office.call("find", 42)
    restore = office.back_up(deployment.home)
    deployment.exeat(*ERASE, "--yes")
    restore()
    next(office.state.rglob("checkpoint")).unlink()
    assert "an erasure or pruning" in deployment.exeat("serve", code=1).stderr
    deployment.exeat(*SUCCEED)
    assert office.files_with("customer:42") == []


def test_a_restore_from_before_a_succession_loses_no_erasure_or_hold(office, deployment):
    with office.serving():
        office.call("find", 42)
    restore = office.back_up(deployment.home)
    deployment.exeat(*SUCCEED, "--force")
    deployment.exeat(*ERASE, "--yes")
    deployment.exeat("ledger", "hold", "--tenant=south")
    restore()
    assert "this ledger was retired" in deployment.exeat("serve", code=1).stderr
    deployment.exeat(*SUCCEED)
    assert office.files_with("customer:42") == []
    assert "tenant south" in deployment.exeat("ledger", "hold", "--list").stdout
