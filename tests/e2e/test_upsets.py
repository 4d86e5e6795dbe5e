"""Under load, the ledger's folder is moved, the clock steps back, and a second gateway starts."""

import copy
from datetime import timedelta

import pytest
from faults import folder_is_away, wait_until_ready
from harness import eventually
from workload import TOOLS
from write_path import NOON, assert_starts_and_verifies, receipts_of, set_clock

MIDNIGHT = NOON + timedelta(hours=12)
HOUR = timedelta(hours=1)


def wait_for_receipts(replies):
    before = len(replies)
    eventually(lambda: sum(bool(reply.receipt) for reply in replies[before:]) >= 12)


def assert_lost_nothing(rental, replies):
    assert rental.deployment.stop() == 0
    booked = [arguments["note"] for tool, arguments in rental.source.calls if tool == "book"]
    assert len(set(booked)) == len(booked) > 0
    assert_starts_and_verifies(rental, receipts_of(replies), booked)


@pytest.mark.parametrize("days", [0, 1], ids=["same segment", "new segment"])
@pytest.mark.parametrize("replaced", [False, True], ids=["missing", "empty"])
def test_the_folder_is_moved_away_and_back(rental, deployment, days, replaced):
    set_clock(deployment, NOON)
    deployment.serve()
    with rental.load(callers=4, pause=0.005) as replies:
        wait_for_receipts(replies)
        read = rental.begin("look")
        with folder_is_away(rental):
            if replaced:
                rental.ledger.mkdir()
            set_clock(deployment, NOON + timedelta(days=days))
            rental.proceed.set()
            eventually(lambda: deployment.health("/readyz").status == 503)
            assert rental.call("look").reason == "ledger_unavailable"
            assert list(rental.ledger.glob("*")) == []
        wait_until_ready(deployment)
        wait_for_receipts(replies)
    assert_lost_nothing(rental, [*replies, read.result()])


@pytest.mark.parametrize(
    "back", [HOUR / 2, 2 * HOUR, 72 * HOUR], ids=["minutes", "over midnight", "days"]
)
def test_the_clock_steps_back(rental, deployment, back):
    set_clock(deployment, MIDNIGHT + HOUR)
    deployment.serve()
    with rental.load(callers=4) as replies:
        for step in back, timedelta(0), back:
            wait_for_receipts(replies)
            set_clock(deployment, MIDNIGHT + HOUR - step)
        wait_for_receipts(replies)
    assert {reply.reason for reply in replies} == {None, "unknown_tool"}
    assert_lost_nothing(rental, replies)

    calls = deployment.query("--kind", "call")
    middle = f"{MIDNIGHT + HOUR - back / 2:%FT%TZ}"
    early = [call for call in calls if call["time"] < middle]
    late = [call for call in calls if call["time"] > middle]
    assert early and late
    assert deployment.query("--kind", "call", "--until", middle) == early
    assert deployment.query("--kind", "call", "--since", middle) == late


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_a_clock_that_steps_over_midnight_renews_no_budget(rental, deployment, source, restart):
    policy = deployment.home / "exeat.toml"
    policy.write_text(policy.read_text().replace(TOOLS, TOOLS + 'budget = "5/day"\n'))
    set_clock(deployment, MIDNIGHT - HOUR)
    deployment.serve()
    replies, booked = [], []
    for step in -HOUR, HOUR, -HOUR, HOUR:
        set_clock(deployment, MIDNIGHT + step)
        if restart:
            assert deployment.stop() == 0
            deployment.serve()
        notes = [f"note-{next(rental.numbers)}" for _ in range(8)]
        replies += rental.pool.map(lambda note: rental.call("book", note), notes)
        booked.append(len(source.calls))
    assert booked == [5, 10, 10, 10]
    assert {reply.reason for reply in replies} == {None, "budget_spent"}
    assert_lost_nothing(rental, replies)


@pytest.mark.parametrize("state", ["state", "another-users-state"])
def test_a_second_gateway_is_started(rental, deployment, state):
    deployment.serve()
    other = copy.copy(deployment)
    other.env = deployment.env | {"XDG_STATE_HOME": str(deployment.root / state)}
    with rental.load(callers=4, pause=0.005) as replies:
        wait_for_receipts(replies)
        assert "stop the other gateway first" in other.exeat("serve", code=1).stderr
        wait_for_receipts(replies)
    assert {reply.reason for reply in replies} == {None, "unknown_tool"}
    assert len(deployment.query("--kind", "start")) == 1
    assert_lost_nothing(rental, replies)
