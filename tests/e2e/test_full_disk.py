"""On a disk with no byte left, keys can still be revoked and the ledger pruned."""

import os
import shutil
import signal
import subprocess

import pytest
from harness import BIN, eventually
from mounts import small_disk

pytestmark = pytest.mark.needs("unshare")

pytest_plugins = ["forgetful"]

# It is in the part of a segment that pruning keeps, so the copy needs room.
NOTE = "x" * 100_000


class Cramped:
    """The office's data and guard, moved to a disk of 8 MiB. Its policy stays where it is."""

    def __init__(self, office, disk):
        self.office, self.deployment, self.disk = office, office.deployment, disk
        root = self.deployment.root
        shutil.copytree(self.deployment.home, disk.seen / "data")
        shutil.copytree(office.state, disk.seen / "state")
        self.deployment.env |= {
            "EXEAT_CONFIG": str(self.deployment.home / "exeat.toml"),
            "EXEAT_DATA": str(root / "small/data"),
            "XDG_STATE_HOME": str(root / "small/state"),
        }

    def exeat(self, *arguments):
        command = [*self.disk.enter, BIN / "exeat", *arguments]
        done = subprocess.run(command, env=self.deployment.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def call(self):
        return self.deployment.call(self.office.keys["south"], "jot", {"note": NOTE})

    def verify(self):
        shutil.rmtree(self.office.ledger)
        shutil.copytree(self.disk.seen / "data/ledger", self.office.ledger)
        self.office.verify()


@pytest.fixture
def cramped(office, deployment):
    with office.serving():
        for _ in range(10):
            office.call("jot", note=NOTE)
            office.call("jot", note=NOTE, tenant="south")
    deployment.exeat("ledger", "hold", "--tenant=south")
    with office.days_from_now(3), small_disk(deployment.root / "small", "8m") as disk:
        yield Cramped(office, disk)


@pytest.mark.parametrize("running", [True, False], ids=["running", "killed"])
def test_when_something_else_fills_the_disk(office, deployment, cramped, running):
    deployment.serve(cramped.disk.enter)
    cramped.disk.fill()
    assert cramped.call().reason == "ledger_unavailable"
    if not running:
        deployment.stop(signal.SIGKILL)

    cramped.disk.fill()
    cramped.exeat("key", "revoke", office.keys["north"])
    office.keep('keep_details = "1d"')
    if running:
        # The room that was lent is taken back, and no call gets any of it.
        assert cramped.call().reason == "ledger_unavailable"
        assert deployment.health("/readyz").status == 503
        cramped.disk.fill()
        cramped.exeat("reload")
    cramped.disk.fill()
    assert "Erased 10 details" in cramped.exeat("ledger", "prune", "--yes")

    if not running:
        deployment.serve(cramped.disk.enter)
    office.receipts.append(eventually(lambda: cramped.call().receipt))
    assert deployment.call(office.keys["north"], "jot").status == 401
    assert deployment.stop() == 0
    cramped.verify()
    assert len(office.entries("key_revoked")) == 1


def test_calls_cannot_take_the_last_room_even_after_a_restart(office, deployment, cramped):
    deployment.serve(cramped.disk.enter)
    while (reply := cramped.call()).receipt:
        office.receipts.append(reply.receipt)
    assert reply.reason == "ledger_unavailable"
    assert deployment.stop() == 0
    deployment.serve(cramped.disk.enter)
    assert cramped.call().reason == "ledger_unavailable"
    assert deployment.metric("exeat_ledger_available") == 0
    # A backup finds an empty file.
    assert os.path.getsize(cramped.disk.seen / "data/.reserve") == 0

    cramped.exeat("key", "revoke", office.keys["north"])
    office.keep('keep_details = "1d"')
    cramped.exeat("reload")
    cramped.exeat("ledger", "prune", "--yes")
    office.receipts.append(eventually(lambda: cramped.call().receipt))
    assert deployment.stop() == 0
    cramped.verify()
