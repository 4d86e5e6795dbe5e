"""A gateway whose clock the test sets, copies of it, and strace's account of what it does."""

import copy
import http.client
import os
import re
import shutil
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from harness import faketime_library
from workload import PLATE

THOROUGH = bool(os.environ.get("EXEAT_THOROUGH"))
NOON = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
KEPT = "deployment", "state"


def set_clock(deployment, now):
    """It runs on from there. After the first call, it steps in a running gateway too."""
    clock, new = deployment.root / "clock", deployment.root / "clock.new"
    new.write_text(f"{now.timestamp() - time.time():+.3f}\n")
    new.replace(clock)
    deployment.env = deployment.env | {
        "FAKETIME_TIMESTAMP_FILE": str(clock),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
    }
    if "LD_PRELOAD" not in deployment.env:
        deployment.env["LD_PRELOAD"] = faketime_library()


def files_of(deployment):
    """The contents of the deployment and its state folder, by path from the root."""
    paths = [path for folder in KEPT for path in (deployment.root / folder).rglob("*")]
    return {str(p.relative_to(deployment.root)): p.read_bytes() for p in paths if p.is_file()}


@contextmanager
def twin(rental, files, now):
    """The same gateway in a folder of its own, which holds `files`. It stays if the block fails."""
    root = Path(tempfile.mkdtemp(dir=rental.deployment.root.parent))
    for name, contents in files.items():
        (root / name).parent.mkdir(0o700, parents=True, exist_ok=True)
        (root / name).touch(0o600)
        (root / name).write_bytes(contents)
    other, deployment = copy.copy(rental), copy.copy(rental.deployment)
    deployment.root, deployment.home, deployment.process = root, root / "deployment", None
    folders = {"XDG_STATE_HOME": str(root / "state"), "XDG_CACHE_HOME": str(root / "cache")}
    deployment.env = deployment.env | folders
    other.deployment, other.ledger = deployment, deployment.home / "ledger"
    set_clock(deployment, now)
    try:
        yield other
    finally:
        if deployment.process:
            deployment.stop(signal.SIGKILL)
    shutil.rmtree(root)


def failures(trial, cases):
    """Runs a few trials at a time, and returns what went wrong in each that failed."""

    def attempt(case):
        try:
            trial(case)
        except (AssertionError, OSError, http.client.HTTPException) as error:
            return f"{case}: {error!r}"

    with ThreadPoolExecutor(4) as pool:
        return list(filter(None, pool.map(attempt, cases)))


def receipts_of(replies):
    """Only a refusal for want of a ledger may lack one, and it holds nothing from the source."""
    for reply in replies:
        if not reply.receipt:
            assert reply.reason in ("ledger_unavailable", "outcome_unknown"), reply.body
            assert PLATE.encode() not in reply.body
    return [reply.receipt for reply in replies if reply.receipt]


def assert_starts_and_verifies(rental, receipts, booked):
    """`booked` has the notes of writes that reached the source. Each must have its intent."""
    deployment = rental.deployment
    deployment.serve()
    after = rental.call("look")
    assert after.data == {"plate": PLATE}
    assert deployment.stop() == 0
    deployment.verify([*receipts, after.receipt])
    lines = b"".join(file.read_bytes() for file in rental.ledger.glob("*.jsonl")).splitlines()
    intents = b"".join(line for line in lines if b'"kind":"intent"' in line)
    assert [note for note in booked if f'\\"{note}\\"'.encode() not in intents] == []


@dataclass
class Syscall:
    thread: str
    name: str
    arguments: str
    result: str
    began: int
    ended: int

    @property
    def strings(self):
        """Its descriptors' paths and its strings, in order, without empty ones."""
        arguments = re.sub("AT_FDCWD<[^>]*>", "", self.arguments)
        found = re.findall(r'[<"]((?:\\x\w\w)+)[>"]', arguments)
        return [bytes.fromhex(text.replace("\\x", "")) for text in found]

    def path(self, root, position=0):
        """From `root`, if that string is a path in the deployment or its state folder."""
        text = b"".join(self.strings[position : position + 1]).decode(errors="replace")
        return next((text[len(f"{root}/") :] for k in KEPT if text.startswith(f"{root}/{k}")), None)


def syscalls(trace):
    """Reads the output of `strace -y -xx`, in the order in which the calls returned."""
    begun = {}
    for number, line in enumerate(trace.read_text().splitlines()):
        thread, text = re.match(r"(\d*) *(.*)", line).groups()
        began = number
        if text.endswith(" <unfinished ...>"):
            begun[thread] = number, text.removesuffix(" <unfinished ...>")
            continue
        if resumed := re.match(r"<\.\.\. \w+ resumed>(.*)", text):
            began, start = begun.pop(thread, (number, ""))
            text = start + resumed[1]
        if call := re.match(r"(\w+)\((.*)\) += (.*)", text):
            yield Syscall(thread, *call.groups(), began, number)
