"""The guard: a gateway never writes on a ledger that has lost entries, or that another writes."""

import copy
import shutil
import signal

import pytest
from harness import eventually

MINT = ["key", "mint", "--tenant=north", "--agent=a", "--user=u", "--catalogue=all"]


def guard(deployment):
    (file,) = deployment.root.glob("state/exeat/guard/*/checkpoint")
    return file


def serve_calls(rental, calls=2, deployment=None):
    """Starts, calls and stops a gateway, and returns the last receipt."""
    deployment = deployment or rental.deployment
    deployment.serve()
    try:
        return [deployment.call(rental.key, "look") for _ in range(calls)][-1].receipt
    finally:
        assert deployment.stop() == 0


def clone(deployment, state=None):
    """A copy of the deployment. With a `state` folder of its own, it is as on another machine."""
    other = copy.copy(deployment)
    other.home, other.process = deployment.root / "copy", None
    shutil.copytree(deployment.home, other.home, ignore=shutil.ignore_patterns("*.sock"))
    if state:
        other.env = deployment.env | {"XDG_STATE_HOME": str(deployment.root / state)}
    return other


def restore(deployment, backup):
    shutil.rmtree(deployment.home)
    shutil.copytree(backup.home, deployment.home)


def cut_at_a_seal(rental):
    serve_calls(rental)
    lines = rental.segment.read_bytes().splitlines(keepends=True)
    rental.segment.write_bytes(b"".join(lines[:-2]))


def cut_within_a_line(rental):
    serve_calls(rental)
    rental.segment.write_bytes(rental.segment.read_bytes()[:-20])


def zeroed_at_the_end(rental):
    serve_calls(rental)
    rental.segment.write_bytes(rental.segment.read_bytes()[:-20] + bytes(20))


def restored_from_a_backup(rental):
    backup = clone(rental.deployment)
    serve_calls(rental)
    restore(rental.deployment, backup)


def forked(rental):
    elsewhere = clone(rental.deployment, state="other-state")
    serve_calls(rental)
    serve_calls(rental, calls=5, deployment=elsewhere)
    restore(rental.deployment, elsewhere)


def snapshot(deployment):
    files = [*deployment.home.rglob("*"), guard(deployment)]
    return {file: file.read_bytes() for file in files if file.is_file()}


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (cut_at_a_seal, "the ledger has 6 entries, but it is known to have had 7"),
        (cut_within_a_line, "the ledger has 6 entries, but it is known to have had 7"),
        (zeroed_at_the_end, "the ledger has 6 entries, but it is known to have had 7"),
        (restored_from_a_backup, "the ledger has 2 entries, but it is known to have had 7"),
        (forked, "first 7 entries are not the ones that it is known to have had"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_ledger_that_does_not_extend_its_guard_is_left_alone(rental, deployment, harm, words):
    harm(rental)
    before = snapshot(deployment)
    for command in ["serve"], MINT, ["key", "revoke", rental.key]:
        refused = deployment.exeat(*command, code=1)
        assert refused.stdout == ""
        for part in words, str(guard(deployment)), "Put the newest files back", "ledger succeed":
            assert part in refused.stderr
    assert snapshot(deployment) == before


def test_putting_the_newest_files_back_is_enough(rental, deployment):
    older = rental.segment.read_bytes()
    receipt = serve_calls(rental)
    newest = rental.segment.read_bytes()
    rental.segment.write_bytes(older)
    deployment.exeat("serve", code=1)
    rental.segment.write_bytes(newest)
    deployment.verify([receipt, serve_calls(rental)])


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda folder: max(folder.iterdir()).unlink()])
def test_a_missing_ledger_is_not_replaced_by_a_new_one(rental, deployment, remove):
    remove(rental.ledger)
    assert "there is no ledger" in deployment.exeat("serve", code=1).stderr
    assert "is there already" in deployment.exeat("init", ".", code=1).stderr
    assert list(rental.ledger.glob("*")) == []


def test_init_starts_a_new_ledger_once_the_old_one_is_moved_away(rental, deployment):
    cut_at_a_seal(rental)
    kept = {name: (deployment.home / name) for name in ("exeat.toml", "secrets/pseudonym.key")}
    before = [file.read_bytes() for file in kept.values()]
    evidence = deployment.root / "evidence"
    evidence.mkdir()
    for name in "ledger", "ledger.pub", "secrets/ledger.key":
        shutil.move(deployment.home / name, evidence)
    deployment.exeat("init", ".")

    deployment.verify([serve_calls(rental)])
    assert [file.read_bytes() for file in kept.values()] == before
    assert (evidence / "ledger.pub").read_text() != (deployment.home / "ledger.pub").read_text()
    deployment.audit("verify", "--ledger", evidence / "ledger", "--key", evidence / "ledger.pub")


def test_a_clean_stop_leaves_the_last_checkpoint_and_the_next_start_names_it(rental, deployment):
    serve_calls(rental)
    assert guard(deployment).read_text() == deployment.audit("checkpoint").stdout
    size = len(deployment.query())
    deployment.serve()
    assert deployment.query("--kind", "start")[-1]["data"]["guard"] == size


def test_a_key_command_moves_the_guard_on(rental, deployment):
    deployment.mint()
    assert guard(deployment).read_text() == deployment.audit("checkpoint").stdout


def test_the_guard_follows_a_running_gateway_so_a_cut_after_a_crash_shows(rental, deployment):
    deployment.serve()
    older = rental.segment.read_bytes()
    checkpoint = rental.call("look").receipt["checkpoint"]
    eventually(lambda: guard(deployment).read_text() == checkpoint)
    deployment.stop(signal.SIGKILL)
    rental.segment.write_bytes(older)
    assert "known to have had" in deployment.exeat("serve", code=1).stderr


def test_a_lost_guard_shows_in_the_start_entry(rental, deployment):
    guard(deployment).unlink()
    deployment.serve()
    assert deployment.query("--kind", "start")[-1]["data"]["guard"] is None


@pytest.mark.parametrize("text", ["", "lowered"])
def test_a_damaged_guard_stops_the_gateway(rental, deployment, text):
    file = guard(deployment)
    file.write_text(text and file.read_text().replace("\n2\n", "\n1\n"))
    assert f"the guard in {file} is damaged" in deployment.exeat("serve", code=1).stderr


@pytest.mark.parametrize("second", ["same folder", "other state folder", "copy"])
def test_a_second_gateway_is_refused_and_the_first_goes_on(rental, deployment, second):
    deployment.serve()
    other = clone(deployment) if second == "copy" else copy.copy(deployment)
    if second == "other state folder":
        other.env = deployment.env | {"XDG_STATE_HOME": str(deployment.root / "other-state")}
    assert "stop the other gateway first" in other.exeat("serve", code=1).stderr
    assert len(other.query("--kind", "start")) == 1
    deployment.mint()
    deployment.verify([rental.call("look").receipt])


def test_a_fork_on_another_machine_is_caught_by_a_receipt(rental, deployment):
    elsewhere = clone(deployment, state="other-state")
    ours, theirs = serve_calls(rental), serve_calls(rental, deployment=elsewhere)
    deployment.verify([ours])
    deployment.verify([theirs], code=1)
