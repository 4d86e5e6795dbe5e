"""`[ledger]` in the policy, applied by `exeat ledger prune` and by the running gateway."""

import pytest
from harness import eventually
from operating import reload

pytest_plugins = ["forgetful"]

PRUNE = ["ledger", "prune", "--yes"]


def day_of_calls(office, days):
    """The numbers of a read and a write of north's, with its intent, and of a read of south's."""
    with office.days_from_now(days), office.serving():
        read, write = office.call("find", 1), office.call("book", 2)
        return [read, write - 1, write, office.call("find", 3, tenant="south")]


@pytest.mark.parametrize("running", [True, False])
def test_details_go_first_and_entries_later(office, deployment, running):
    oldest, older, _ = (day_of_calls(office, days) for days in (0, 400, 700))
    office.keep('keep_details = "6mo"\nkeep_entries = "1y"')
    with office.days_from_now(701):
        if running:
            deployment.serve()
        shown = deployment.exeat("ledger", "prune", code=1).stdout
        assert "would erase 4 details, and prune 4 entries" in shown
        assert "Check today's date" in shown
        assert office.erased() == office.pruned() == []
        deployment.exeat(*PRUNE)
        assert "Nothing is due" in deployment.exeat("ledger", "prune").stdout
    assert (office.pruned(), office.erased()) == (oldest, older)
    prunings = {entry.get("tenant"): entry["data"] for entry in office.entries("pruning")}
    assert prunings == {
        "north": {"ranges": [], "tenant_ranges": [[1, 3]], "cause": "retention"},
        "south": {"ranges": [], "tenant_ranges": [[1, 1]], "cause": "retention"},
        None: {"ranges": [[oldest[0], oldest[-1]]], "cause": "retention"},
    }
    assert all(office.lines()[it["seq"]]["detail"] for it in office.entries("policy_loaded"))
    office.verify()


def test_a_gateway_applies_it_by_itself_and_heeds_holds(office, deployment):
    *north, south = day_of_calls(office, 0)
    deployment.exeat("ledger", "hold", "--tenant=north")
    deployment.exeat("ledger", "hold")
    of_north, of_all = (entry["seq"] for entry in office.entries("hold"))
    office.keep('keep_entries = "2d"')
    with office.days_from_now(4):
        with office.serving():
            assert f"hold {of_all} on the whole" in deployment.exeat(*PRUNE, code=1).stderr
        assert office.pruned() == []
        for hold, gone in (of_all, [south]), (of_north, [*north, south]):
            deployment.exeat("ledger", "hold", "--release", hold)
            with office.serving():
                eventually(lambda gone=gone: office.pruned() == gone)
    office.verify()


def test_it_follows_a_reload(office, deployment):
    calls = day_of_calls(office, 0)
    office.keep('keep_entries = "1y"')
    with office.days_from_now(4), office.serving():
        assert "Nothing is due" in deployment.exeat(*PRUNE).stdout
        office.keep('keep_entries = "2d"')
        assert reload(deployment)
        deployment.exeat(*PRUNE)
    assert office.pruned() == calls


def test_a_clock_that_leaps_ahead_destroys_nothing(office, deployment):
    day_of_calls(office, 0)
    office.keep('keep_entries = "2d"')
    with office.days_from_now(3650), office.serving():
        eventually(lambda: "If the clock is right" in deployment.log)
    with office.serving():
        assert "Nothing is due" in deployment.exeat(*PRUNE).stdout
    assert office.pruned() == office.erased() == []


def test_calls_under_a_clock_that_was_behind_are_not_old(office, deployment):
    day_of_calls(office, -3650)
    office.keep('keep_entries = "2d"')
    assert "Nothing is due" in deployment.exeat(*PRUNE).stdout


def test_the_settings_are_checked_and_explained(office, deployment):
    assert "for ever" in deployment.exeat(*PRUNE, code=1).stderr
    for wrong in '"6m"', '"0d"', '"-1d"', "400", '"400"', '"1.5y"', '"99999999999y"':
        office.keep(f"keep_details = {wrong}")
        assert "from 1 day to 1000 years" in deployment.exeat("check", code=1).stderr
    office.keep('keep_details = "400d"\nkeep_entries = "1y"')
    assert "longer than `keep_entries`" in deployment.exeat("check", code=1).stderr
    office.keep('keep_details = " 400 Days"\nkeep_entries = "7y"')
    explained = deployment.exeat("check", "--explain").stdout
    assert "details for 400 days, and their entries for 7 years" in explained
