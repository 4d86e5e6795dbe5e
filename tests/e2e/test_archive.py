"""The gateway copies its ledger to a real object store, through crashes and outages."""

import json
import re
import shutil
import signal
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness import eventually
from minio.commonconfig import COMPLIANCE, ENABLED
from minio.objectlockconfig import DAYS, ObjectLockConfig
from minio.versioningconfig import VersioningConfig
from object_store import PASSWORD, USER, Archive

pytest_plugins = ["forgetful", "object_store"]


def more_of(replies, count=40):
    enough = len(replies) + count
    eventually(lambda: len(replies) >= enough)


def test_an_existing_ledger_is_copied_from_its_start_and_a_stop_copies_the_end(
    office, deployment, archive
):
    with office.serving():
        office.call("find", 1, note="before the archive")
    deployment.exeat("ledger", "rotate-key")
    archive.turn_on(every="1h")
    with office.serving():
        deployment.exeat("archive", "copy")
        office.call("book", 2)
        assert deployment.metric("exeat_archive_lag_entries") == 2
    assert archive.query() == deployment.query()
    assert archive.query()[-1]["kind"] == "stop"
    # One for each segment's backlog, the command and the stop, however many batches there were.
    assert len(archive.pieces()) <= len(list(office.ledger.glob("*.jsonl"))) + 2
    held = b"".join(archive.store.get(archive.entries, name) for name in archive.pieces())
    assert b"before the archive" not in held
    assert b"salt" not in held


def test_a_killed_gateway_whose_disk_is_deleted_verifies_up_to_its_last_copy(
    rental, deployment, archive, tmp_path
):
    archive.turn_on()
    deployment.serve()
    with rental.load(4) as replies:
        more_of(replies)
        early = [reply.receipt for reply in replies[:40]]
        last = max(receipt["seq"] for receipt in early)
        eventually(lambda: archive.verify(code=None)[0]["entries"] > last)
        more_of(replies)
        deployment.stop(signal.SIGKILL)
    shutil.rmtree(rental.ledger)
    shutil.rmtree(deployment.root / "state")

    (report,) = archive.verify()
    assert report["details_checked"]
    copied = [it.receipt for it in replies if it.receipt["seq"] < report["entries"]]
    (tmp_path / "receipts").write_text(json.dumps(copied))
    assert archive.verify("--receipt", tmp_path / "receipts")[0]["receipts"] == len(copied) >= 40


def test_calls_go_on_while_the_store_or_the_gateway_is_killed_and_the_archive_catches_up(
    rental, deployment, archive, store
):
    archive.turn_on()
    deployment.serve()
    with rental.load(3) as replies:
        more_of(replies)
        store.stop()
        eventually(lambda: deployment.metric("exeat_archive_up") == 0)
        more_of(replies)
        assert deployment.metric("exeat_archive_lag_entries") >= 40
        eventually(lambda: deployment.metric("exeat_archive_lag_seconds") > 1)
        status = deployment.exeat("status", code=1).stdout
        assert "the archive cannot be written" in status
        assert re.search(r"Archive +is behind by \d+", status)
        deployment.stop(signal.SIGKILL)
        deployment.serve()
        more_of(replies)
        store.start()
        eventually(lambda: deployment.metric("exeat_archive_up") == 1)
        for _ in range(3):
            more_of(replies)
            deployment.stop(signal.SIGKILL)
            deployment.serve()
    archive.caught_up()
    assert deployment.metric("exeat_archive_lag_seconds") == 0
    assert {reply.reason for reply in replies} == {None, "unknown_tool"}
    assert archive.query() == deployment.query()
    assert len(store.names(archive.details)) == len(archive.pieces()) + 1


def test_a_store_that_lost_its_newest_objects_unnoticed_gets_them_again(
    office, deployment, archive, store
):
    archive.turn_on()
    with office.serving():
        for prompt in lambda: office.call("find", 1), lambda: deployment.exeat("archive", "copy"):
            office.call("find", 2)
            archive.caught_up()
            store.client.remove_object(archive.entries, archive.pieces()[-1])
            prompt()
            archive.caught_up()
            assert archive.query() == deployment.query()


def test_a_stop_does_not_wait_for_ever_for_a_store_that_hangs(office, deployment, archive, store):
    archive.turn_on()
    with office.serving():
        archive.caught_up()
        store.process.send_signal(signal.SIGSTOP)
        try:
            office.call("find", 1)
            deployment.process.terminate()
            deployment.process.wait(25)
        finally:
            store.process.send_signal(signal.SIGCONT)
    assert "stopping before the archive has caught up" in deployment.log
    assert f"holds {len(office.lines())} entries" in deployment.exeat("archive", "copy").stdout
    assert archive.query() == deployment.query()


def test_nothing_is_overwritten_or_deleted_in_a_locked_bucket(office, deployment, store):
    archive = Archive(store, deployment, locked=True)
    store.client.set_object_lock_config(archive.entries, ObjectLockConfig(COMPLIANCE, 1, DAYS))
    archive.turn_on()
    (office.ledger / "peers").mkdir()
    folder = f"audit/{archive.origin}/files/peers/west.note/"
    store.put(archive.entries, f"{folder}.DS_Store", b"left by a copy")
    for note in "first", "first", "second":
        (office.ledger / "peers" / "west.note").write_text(note)
        with office.serving():
            office.call("find", 42)
            deployment.exeat("ledger", "erase", "--tenant=north", "--subject=customer:42", "--yes")
    assert archive.verify()[0]["erased"] == 3
    versions = list(
        store.client.list_objects(archive.entries, recursive=True, include_version=True)
    )
    assert set(Counter(it.object_name for it in versions).values()) == {1}
    assert not any(it.is_delete_marker for it in versions)
    assert (
        store.client.get_object_retention(archive.entries, archive.pieces()[0]).mode == COMPLIANCE
    )
    notes = store.names(archive.entries, f"{folder}0")
    assert [store.get(archive.entries, name) for name in notes] == [b"second", b"first"]


@pytest.mark.parametrize("kind", ["versioned", "locked"])
def test_details_are_never_put_where_a_deletion_removes_nothing(
    office, deployment, archive, store, kind
):
    bucket = store.bucket(locked=kind == "locked")
    store.client.set_bucket_versioning(bucket, VersioningConfig(ENABLED))
    archive.turn_on(details=bucket)
    said = deployment.exeat("serve", code=1).stderr
    assert f"the bucket `{bucket}` keeps old versions or is locked" in said
    assert store.names(bucket) == [f"personal/{archive.origin}/obeyed.txt"]
    assert store.names(archive.entries) == []


def test_details_cannot_be_left_behind_by_naming_another_place(office, deployment, archive, store):
    archive.turn_on()
    deployment.exeat("archive", "copy")
    archive.turn_on(details=store.bucket())
    said = deployment.exeat("serve", code=1).stderr
    assert f"details are in s3://{archive.details}/personal" in said


def test_a_ledger_that_is_behind_its_archive_or_forked_from_it_is_not_served(
    office, deployment, archive
):
    archive.turn_on()
    restore = office.back_up(deployment.home, office.state)
    with office.serving():
        office.call("find", 1)
    before = archive.query()
    restore()
    assert "`exeat archive restore` fetches the rest" in deployment.exeat("serve", code=1).stderr
    for _ in before:
        deployment.mint()
    assert "holds other entries" in deployment.exeat("serve", code=1).stderr
    assert "holds other entries" in deployment.exeat("archive", "restore", code=1).stderr
    assert archive.query() == before


def test_a_store_that_comes_back_and_refuses_the_ledger_is_heard(
    office, deployment, archive, store
):
    archive.turn_on()
    deployment.exeat("archive", "copy")
    archive.turn_on(details=store.bucket())
    store.stop()
    with office.serving():
        eventually(lambda: "the archive is falling behind" in deployment.log)
        store.start()
        eventually(lambda: f"details are in s3://{archive.details}/personal" in deployment.log)


def test_a_damaged_line_is_not_copied(office, deployment, archive):
    with office.serving():
        office.call("find", 1, note="private")
    deployment.exeat("ledger", "rotate-key")
    first = min(office.ledger.glob("*.jsonl"))
    lines = first.read_text().splitlines(keepends=True)
    first.write_text(
        "".join(it.replace(',"detail":', "") if "private" in it else it for it in lines)
    )
    archive.turn_on()
    assert f"{first} is damaged" in deployment.exeat("archive", "copy", code=1).stderr
    assert not any(b"private" in archive.store.get(archive.entries, it) for it in archive.pieces())


def test_credentials_must_be_given_and_are_not_recorded(office, deployment, archive):
    file = deployment.home / "exeat.toml"
    archive.turn_on()
    policy = file.read_text()
    del deployment.env["AWS_SECRET_ACCESS_KEY"]
    for command in "serve", "check":
        assert "`AWS_SECRET_ACCESS_KEY` is not set" in deployment.exeat(command, code=1).stderr

    deployment.env["AWS_SECRET_ACCESS_KEY"] = "a wrong one"
    assert "SignatureDoesNotMatch" in deployment.exeat("archive", "copy", code=1).stderr

    typed = policy.replace("${AWS_ACCESS_KEY_ID}", USER)
    file.write_text(typed.replace("${AWS_SECRET_ACCESS_KEY}", PASSWORD))
    with office.serving():
        archive.caught_up()
    (loaded,) = deployment.query("--kind=policy_loaded")
    assert 'secret_access_key = "[masked]"' in loaded["policy_text"]
    assert office.files_with(USER) == ["exeat.toml"]


@pytest.fixture
def asked_for_role(deployment, archive):
    """The paths asked of a stand-in for the machine's metadata service, on loopback."""
    asked = []
    keys = {"AccessKeyId": USER, "SecretAccessKey": PASSWORD, "Token": ""}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            role = json.dumps(keys | {"Expiration": "2999-01-01T00:00:00Z"})
            self.send_response(200)
            self.end_headers()
            self.wfile.write((role if self.path.endswith("/name") else "name").encode())

        do_PUT = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        deployment.env["AWS_METADATA_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        del deployment.env["AWS_ACCESS_KEY_ID"], deployment.env["AWS_SECRET_ACCESS_KEY"]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield asked
        server.shutdown()


def test_the_machines_role_is_used_only_when_asked_for(deployment, archive, asked_for_role):
    policy = "".join(it for it in archive.policy().splitlines(True) if "${AWS_" not in it)
    deployment.write_policy(policy)
    assert "the archive has no credentials" in deployment.exeat("archive", "copy", code=1).stderr
    assert "no credentials for the archive" in archive.audit("verify", code=2).stderr
    assert asked_for_role == []
    deployment.write_policy(policy + "use_role = true")
    deployment.exeat("archive", "copy")
    assert archive.verify("--aws-role")[0]["entries"] == 1
    assert asked_for_role


def test_a_reload_cannot_change_it(office, deployment, archive):
    archive.turn_on()
    with office.serving():
        archive.turn_on(every="2s")
        deployment.process.send_signal(signal.SIGHUP)
        eventually(lambda: "only a restart can change `[archive]`" in deployment.log)
