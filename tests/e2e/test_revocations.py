"""A key that the ledger or `keys.toml` calls revoked is revoked, whatever the other says."""

import re
import resource
import shutil
import signal
from pathlib import Path

import faults
import pytest
from faults import TRACEABLE, wait_until_ready
from harness import eventually
from setups import echo, key_id
from test_disk import ON_A_SMALL_DISK, fill

pytestmark = pytest.mark.needs("strace", "unshare")

pytest_plugins = ["forgetful", "object_store"]


def keep_keys(deployment):
    """Returns a function that puts `keys.toml` back as it is now."""
    file = deployment.home / "keys.toml"
    text = file.read_bytes()
    return lambda: file.write_bytes(text)


def forget(deployment):
    """Leaves the state folder as releases did that kept no list of revocations there."""
    for file in (deployment.root / "state").glob("exeat/guard/*/revoked-keys"):
        file.unlink()


def recorded(deployment):
    return [entry["key_id"] for entry in deployment.query("--kind", "key_revoked")]


def new_segments(deployment, count=2):
    for _ in range(count):
        deployment.exeat("ledger", "rotate-key")


def assert_only_south_works(office):
    deployment = office.deployment
    assert re.search(
        rf"{key_id(office.keys['north'])} +revoked", deployment.exeat("key", "list").stdout
    )
    with office.serving():
        statuses = {name: deployment.call(key, "jot").status for name, key in office.keys.items()}
    assert statuses == {"north": 401, "south": 200}


def damage(deployment):
    for file in (deployment.root / "state").glob("exeat/guard/*/revoked-keys"):
        file.write_bytes(file.read_bytes().replace(b'["', b"??"))


LOSSES = {
    "nothing": lambda _: None,
    "the list": forget,
    "a line of the list": damage,
    "the state folder": lambda deployment: shutil.rmtree(deployment.root / "state"),
}


@pytest.mark.parametrize("lost", LOSSES)
@pytest.mark.parametrize("later", ["segments", "successors"])
def test_an_older_key_file_brings_no_key_back(office, deployment, later, lost):
    put_back = keep_keys(deployment)
    with office.serving():
        deployment.exeat("key", "revoke", office.keys["north"])
        new_segments(deployment)
    for _ in range(2 if later == "successors" else 0):
        deployment.exeat("ledger", "succeed", "--force")
    put_back()
    LOSSES[lost](deployment)
    assert_only_south_works(office)
    assert len(recorded(deployment)) == (later == "segments")
    assert "[[revoked]]" in (deployment.home / "keys.toml").read_text()


def test_an_older_key_file_under_a_running_gateway_loses_nothing(office, deployment):
    put_back = keep_keys(deployment)
    with office.serving():
        deployment.exeat("key", "revoke", office.keys["north"])
        newer = deployment.mint()
        put_back()
        deployment.process.send_signal(signal.SIGHUP)
        eventually(lambda: "policy loaded" in deployment.log)
        assert deployment.call(office.keys["north"], "jot").status == 401
        newest = deployment.mint()
    assert_only_south_works(office)
    with office.serving():
        assert [deployment.call(key, "jot").status for key in (newer, newest)] == [200, 200]


@pytest.mark.parametrize("past_a_succession", [False, True])
def test_a_restored_deployment_keeps_the_revocations_that_it_lost(
    office, deployment, past_a_succession
):
    with office.serving():
        office.call("jot")
    shutil.copytree(deployment.home, deployment.root / "backup")
    if past_a_succession:
        deployment.exeat("ledger", "succeed", "--force")
    deployment.exeat("key", "revoke", office.keys["north"])
    shutil.rmtree(deployment.home)
    (deployment.root / "backup").rename(deployment.home)
    assert "revoke those again" not in deployment.exeat("ledger", "succeed").stdout
    assert_only_south_works(office)
    assert recorded(deployment) == [key_id(office.keys["north"])]


def test_a_revocation_that_only_the_archive_has_counts(office, deployment, archive, store):
    put_back = keep_keys(deployment)
    archive.turn_on()
    with office.serving():
        deployment.exeat("key", "revoke", office.keys["north"])
        new_segments(deployment)
        deployment.exeat("archive", "drop", "--all")
    assert office.files_with('"kind":"key_revoked"') == []
    put_back()
    forget(deployment)
    store.stop()
    assert "may have revoked any of 2 keys" in deployment.exeat("serve", code=1).stderr
    store.start()
    assert_only_south_works(office)

    put_back()
    store.stop()
    deployment.serve()
    assert deployment.call(office.keys["north"], "jot").status == 401
    deployment.stop(signal.SIGKILL)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_start_reads_no_finished_segment_again(office, deployment, how):
    deployment.serve()
    deployment.exeat("key", "revoke", office.keys["north"])
    new_segments(deployment, 3)
    size = office.call("jot", tenant="south") + 1
    [noted] = office.state.glob("exeat/guard/*/revoked-keys")
    eventually(lambda: int(noted.read_text().split()[0]) >= size)
    # The daily counts are saved on a timer of their own, and a start reads what they lack.
    counts = noted.with_name("counts") / "db"
    eventually(
        lambda: any(int(n) >= size for n in re.findall(rb'"size":(\d+)', counts.read_bytes()))
    )
    deployment.stop(how)
    trace = deployment.root / "trace"
    deployment.serve(["strace", "-f", "-o", trace, "-e", "trace=openat"])
    assert deployment.call(office.keys["north"], "jot").status == 401
    deployment.stop()
    assert set(re.findall(r"\d+\.jsonl", trace.read_text())) == {
        max(office.ledger.glob("*.jsonl")).name
    }


def test_a_revocation_that_only_the_key_file_has_is_recorded(office, deployment):
    file, id = deployment.home / "keys.toml", key_id(office.keys["north"])
    stopped = "2026-05-01T09:00:00Z"
    file.write_text(file.read_text().replace(f'id = "{id}"', f'id = "{id}"\nrevoked = "{stopped}"'))
    for _ in "records it", "knows that it has":
        assert_only_south_works(office)
    [entry] = deployment.query("--kind", "key_revoked")
    assert (entry["key_id"], entry["tenant"], entry["data"]["stopped"]) == (id, "north", stopped)


@pytest.mark.parametrize("then", ["recovers", "is killed"])
def test_an_entry_that_could_not_be_written_is_written_once_later(rental, deployment, then):
    deployment.serve(TRACEABLE)
    with faults.write_fails(rental):
        for _ in range(2):
            assert "has stopped" in deployment.exeat("key", "revoke", rental.key, code=1).stderr
        if then == "is killed":
            deployment.stop(signal.SIGKILL)
    if then == "recovers":
        wait_until_ready(deployment)
        assert deployment.stop() == 0
    deployment.serve()
    assert rental.call("look").status == 401
    assert recorded(deployment) == [key_id(rental.key)]
    deployment.verify()


def test_a_key_file_that_could_not_be_written_is_written_later(rental, deployment):
    deployment.serve(TRACEABLE)
    process, file = deployment.process.pid, deployment.home / "keys.toml"
    usual = resource.prlimit(process, resource.RLIMIT_FSIZE)
    resource.prlimit(process, resource.RLIMIT_FSIZE, (file.stat().st_size + 20, usual[1]))
    assert "has stopped" in deployment.exeat("key", "revoke", rental.key, code=1).stderr
    resource.prlimit(process, resource.RLIMIT_FSIZE, usual)
    eventually(lambda: re.search(r'\[\[revoked]]\nid = "\w+"\ntime = ".*"\n$', file.read_text()))
    eventually(lambda: recorded(deployment))
    assert deployment.stop() == 0
    assert file.read_text().count("[[revoked]]") == 1
    assert recorded(deployment) == [key_id(rental.key)]


def test_revocations_on_a_disk_that_is_really_full_outlast_a_kill(rental, deployment):
    keys = [deployment.mint(user="leaver") for _ in range(3)]
    # Its last page is then full, so that the file has no room of its own.
    with (deployment.home / "keys.toml").open("a") as file:
        file.write("\n" * (-file.tell() % 4096))
    # No room can be set aside, as on a file system that does not allocate ahead.
    for reserve in list(deployment.root.rglob(".reserve")):
        reserve.unlink()
        reserve.mkdir()
    (deployment.root / "small").mkdir()
    deployment.serve(["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK, "sh"])
    small = Path(f"/proc/{deployment.process.pid}/root{deployment.root}/small")
    checkpoint = rental.call("look").receipt["checkpoint"]
    (guard,) = small.glob("state/exeat/guard/*/checkpoint")
    eventually(lambda: guard.read_text() == checkpoint)
    fill(small / "ballast")
    assert rental.call("look", "more than a page " * 500).reason == "ledger_unavailable"
    config = f"--config={small}/deployment/exeat.toml"
    deployment.exeat(config, "key", "revoke", "--user=leaver", code=1)

    deployment.process.send_signal(signal.SIGSTOP)
    for name in "deployment", "state":
        skip = shutil.ignore_patterns("*.sock")
        shutil.copytree(small / name, deployment.root / name, dirs_exist_ok=True, ignore=skip)
    deployment.stop(signal.SIGKILL)
    assert "revoked" not in (deployment.home / "keys.toml").read_text()
    deployment.serve()
    assert [deployment.call(key, "look").status for key in keys] == [401] * 3
    assert sorted(recorded(deployment)) == sorted(map(key_id, keys))
    assert rental.call("look").data


def test_a_fleet_hears_of_a_revocation_that_only_a_ledger_has(fleet, source):
    fleet.start(source.policy + echo(source), size=2)
    a, b = fleet
    key, dump = a.mint(), fleet.dump()
    assert b.call(key, "echo").status == 200
    b.stop()
    put_back = keep_keys(a)
    a.exeat("key", "revoke", key)
    a.stop()
    put_back()
    forget(a)
    fleet.restore(dump)
    for gateway in fleet:
        gateway.serve()
    assert [gateway.call(key, "echo").status for gateway in fleet] == [401, 401]
    assert [recorded(gateway) for gateway in fleet] == [[key_id(key)], []]
