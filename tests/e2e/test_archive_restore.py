"""`exeat archive restore`, which never lets one origin sign two histories."""

import shutil
import signal

import pytest
from forgetful import ERASE
from harness import Deployment

pytest_plugins = ["forgetful", "object_store"]

RESTORE = ["archive", "restore"]
BOTH_KEYS = ["--key=ledger.pub", "--key=ledger-retired-1.pub"]


@pytest.mark.parametrize("left", ["no ledger", "an older ledger", "only the guard"])
def test_a_dead_gateways_ledger_is_restored_and_succeeded(office, deployment, archive, store, left):
    archive.turn_on()
    back = office.back_up(deployment.home)
    (office.ledger / "peers").mkdir()
    (office.ledger / "peers" / "west.note").write_text("a peer's checkpoint")
    deployment.serve()
    name = f"Ann of {archive.entries}"
    called = office.call("rare", note=name)
    deployment.exeat("ledger", "hold", "--tenant=south")
    archive.caught_up()
    deployment.stop(signal.SIGKILL)
    origin, before = archive.origin, archive.query()
    back()
    if left != "an older ledger":
        shutil.rmtree(office.ledger)
    if left != "only the guard":
        shutil.rmtree(office.state)

    assert "The new ledger has started" in deployment.exeat(*RESTORE).stdout
    assert archive.origin != origin
    assert deployment.query("--ledger=ledger-retired-1", BOTH_KEYS[1]) == before
    note = deployment.home / "ledger-retired-1" / "peers" / "west.note"
    assert note.read_text() == "a peer's checkpoint"
    (succession,) = office.entries("succession")
    assert (succession["data"]["origin"], succession["data"]["cause"]) == (origin, "restored")
    assert "on tenant south" in deployment.exeat("ledger", "hold", "--list").stdout

    with office.serving():
        assert deployment.call(office.keys["north"], "rare").reason == "budget_spent"
        deployment.exeat(*ERASE, "--containing", name, "--yes")
    assert store.objects_with(name) == []
    reports = {report["origin"]: report for report in archive.verify(*BOTH_KEYS)}
    assert set(reports) == {origin, archive.origin}
    assert (reports[origin]["entries"], reports[origin]["erased"]) == (len(before), 1)
    assert office.erased("ledger-retired-1") == [called]


def test_a_restored_ledger_cannot_be_written_even_if_the_succession_fails(
    office, deployment, archive
):
    archive.turn_on()
    with office.serving():
        office.call("find", 1)
    shutil.rmtree(office.ledger)
    obstacle = deployment.home / "ledger.successor.new"
    obstacle.write_text("")
    deployment.exeat(*RESTORE, code=1)
    office.verify()
    for command in ["serve"], ["ledger", "rotate-key"]:
        assert "was restored from the archive" in deployment.exeat(*command, code=1).stderr
    obstacle.unlink()
    assert "The new ledger has started" in deployment.exeat(*RESTORE).stdout


def test_a_ledger_that_kept_its_end_gets_the_rest_back_and_goes_on(office, deployment, archive):
    archive.turn_on()
    with office.serving():
        for _ in range(2):
            office.call("find", 42)
            deployment.exeat("ledger", "rotate-key")
    files = {file: file.read_bytes() for file in sorted(office.ledger.glob("*.jsonl"))[:-1]}
    deployment.exeat("archive", "drop", "--all")
    min(office.ledger.glob("*.head")).unlink()
    origin = archive.origin
    assert "it can go on" in deployment.exeat(*RESTORE).stdout
    assert files == {file: file.read_bytes() for file in files}
    assert not list(office.ledger.glob("*.head"))
    with office.serving():
        office.call("find", 1)
    assert archive.origin == origin
    office.verify()


def test_the_public_key_is_enough_and_earlier_ledgers_come_too(
    office, deployment, archive, store, tmp_path
):
    with office.serving():
        first = office.call("find", 42)
    archive.turn_on()
    deployment.exeat("ledger", "succeed", "--force")
    with office.serving():
        second = office.call("find", 42)

    fresh = Deployment(tmp_path / "elsewhere")
    store.admit(fresh)
    shutil.rmtree(fresh.home / "ledger")
    shutil.copy(deployment.home / "exeat.toml", fresh.home)
    assert "there is no ledger in" in fresh.exeat(*RESTORE, code=1).stderr
    shutil.copy(deployment.home / "ledger.pub", fresh.home)
    fresh.exeat(*RESTORE)
    assert "Erased the details of 2 entries" in fresh.exeat(*ERASE, "--yes").stdout
    archive.deployment = fresh
    keys = [*BOTH_KEYS, "--key=ledger-retired-2.pub"]
    assert len(archive.verify(*keys)) == 3
    assert [row["seq"] for row in archive.query(*keys) if row.get("erased")] == [first, second]


def test_a_backup_from_before_a_succession_does_not_lose_the_successor(
    office, deployment, archive, store
):
    archive.turn_on()
    back = office.back_up(deployment.home)
    for _ in range(2):
        deployment.exeat("ledger", "succeed", "--force")
    with office.serving():
        office.call("find", 42, note="Ann Later")
        deployment.exeat("ledger", "hold", "--tenant=south")
    origin, key = archive.origin, (deployment.home / "ledger.pub").read_text()
    back()
    shutil.rmtree(office.state)

    assert f"{origin} took over from it" in deployment.exeat(*RESTORE, code=1).stderr
    office.ledger.rename(deployment.root / "moved away")
    (deployment.home / "ledger.pub").write_text(key)
    assert deployment.exeat(*RESTORE).stdout.count("Fetched") == 3
    assert "on tenant south" in deployment.exeat("ledger", "hold", "--list").stdout
    deployment.exeat(*ERASE, "--yes")
    assert store.objects_with("Ann Later") == []


def test_what_a_killed_restore_left_does_not_outlast_an_erasure(office, deployment):
    with office.serving():
        office.call("find", 42, note="Ann Staged")
    shutil.copytree(office.ledger, deployment.home / "ledger.restoring")
    deployment.exeat(*ERASE, "--yes")
    assert office.files_with("Ann Staged") == []


def test_a_copy_that_does_not_verify_is_restored_only_by_force(office, deployment, archive, store):
    archive.turn_on()
    with office.serving():
        office.call("find", 1)
    store.client.remove_object(archive.details, store.names(archive.details)[0])
    shutil.rmtree(office.ledger)
    assert "no signed erasure allows it" in deployment.exeat(*RESTORE, code=1).stderr
    assert not list(deployment.home.glob("ledger*/*.jsonl"))
    assert "The old ledger is damaged" in deployment.exeat(*RESTORE, "--force", code=None).stdout


def test_an_erasure_says_that_the_archive_has_a_lost_predecessor(
    office, deployment, archive, store
):
    archive.turn_on()
    with office.serving():
        office.call("find", 42, note="Ann Earlier")
    shutil.rmtree(office.ledger)
    deployment.exeat("ledger", "succeed")
    with office.serving():
        office.call("find", 7)
    assert "`exeat archive restore`" in deployment.exeat(*ERASE, "--yes", code=1).stderr
    assert "it can go on" in deployment.exeat(*RESTORE).stdout
    assert "Erased the details of 1 entry" in deployment.exeat(*ERASE, "--yes").stdout
    assert store.objects_with("Ann Earlier") == []
