"""An honest ledger never raises an alarm, whatever its gateway is doing."""

import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import faults
from harness import BIN, eventually


class Auditor:
    """Reads the ledger over and over. What it saw once, it must see every time after."""

    def __init__(self, deployment, replies):
        self.deployment, self.replies = deployment, replies
        self.entries, self.checkpoint = [], deployment.root / "checkpoint"
        self.rounds = {self.verify: 0, self.query: 0}

    def verify(self):
        receipts = [reply.receipt for reply in self.replies[-5:] if reply.receipt]
        self.checkpoint.write_text(self.deployment.audit("checkpoint").stdout)
        self.deployment.audit("verify", "--checkpoint", self.checkpoint)
        self.deployment.verify(receipts)

    def query(self):
        earlier, self.entries = self.entries, self.deployment.query()
        assert self.entries[: len(earlier)] == earlier
        assert [entry["seq"] for entry in self.entries] == list(range(len(self.entries)))

    @contextmanager
    def at_work(self):
        done = threading.Event()

        def repeat(check):
            while not done.is_set():
                check()
                self.rounds[check] += 1

        with ThreadPoolExecutor() as pool:
            self.loops = [pool.submit(repeat, check) for check in self.rounds]
            try:
                yield self
            finally:
                done.set()
        self.raise_any_alarm()

    def raise_any_alarm(self):
        for loop in self.loops:
            if loop.done():
                loop.result()

    def look_again(self):
        """Waits for a whole round of each check."""
        before = dict(self.rounds)

        def looked():
            self.raise_any_alarm()
            return all(self.rounds[check] >= rounds + 2 for check, rounds in before.items())

        eventually(looked, seconds=120)


@contextmanager
def following(deployment):
    """Yields a function that gives the entries which `tail --follow` has printed."""
    output = deployment.root / "followed"
    command = [BIN / "exeat-audit", "tail", "--follow", "-n", "100000", "--format", "json"]
    with (
        output.open("w") as file,
        subprocess.Popen(
            command, cwd=deployment.home, env=deployment.env, stdout=file, stderr=subprocess.PIPE
        ) as tail,
    ):

        def followed():
            assert tail.poll() is None, tail.stderr.read()
            return [json.loads(line) for line in output.read_text().split("\n")[:-1]]

        try:
            yield followed
        finally:
            tail.kill()
        assert tail.stderr.read() == b""


def test_readers_raise_no_alarm_under_load_or_across_stops_crashes_and_repairs(rental, deployment):
    deployment.serve()
    with following(deployment) as followed:
        with (
            rental.load(callers=2, pause=0.05) as replies,
            Auditor(deployment, replies).at_work() as auditor,
        ):
            for how in [signal.SIGTERM, signal.SIGKILL] * 3:
                wanted = len(replies) + 10
                eventually(lambda wanted=wanted: len(replies) >= wanted)
                auditor.look_again()
                deployment.stop(how)
                deployment.serve()

        with Auditor(deployment, replies).at_work() as auditor:
            for room in 1, 200, 800:
                faults.crash_in_mid_write(rental, room)
                auditor.look_again()
                deployment.serve()
            with faults.write_is_short(rental):
                assert rental.call("look").reason == "ledger_unavailable"
                auditor.look_again()
            faults.wait_until_ready(deployment)
            auditor.look_again()
            assert deployment.stop() == 0

        entries = deployment.query()
        eventually(lambda: len(followed()) >= len(entries))
        assert followed() == entries
    deployment.verify([reply.receipt for reply in replies])
