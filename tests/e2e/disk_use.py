"""Measures the figures of docs/backup.md, which has the command."""

import gzip
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from harness import REPOSITORY, Deployment, faketime_library

EXAMPLE = REPOSITORY / "examples/sql"
READ = "query", {"sql": "SELECT id, country, total FROM bookings WHERE total > 5000 ORDER BY id"}
WORK = [
    ("an agent's SQL, 1 caller", 1, 1000, READ),
    ("an agent's SQL, 32 callers", 32, 16000, READ),
    ("a statement that reads", 1, 1000, ("list_notes", {"id": 2})),
    ("a write", 1, 1000, ("add_note", {"id": 1, "body": "x" * 100})),
    ("a refusal", 1, 1000, ("query", {"sql": "SELECT passport FROM bookings"})),
]


def measure(deployment):
    def ledger():
        files = sorted(deployment.home.glob("ledger/*.jsonl"))
        return b"".join(file.read_bytes().rstrip(b"\0") for file in files)

    with closing(sqlite3.connect(deployment.home / "fleet.db")) as database:
        database.executescript((EXAMPLE / "fleet.sql").read_text())
    key = deployment.start('rate = "100000/s"\n' + (EXAMPLE / "exeat.toml").read_text())
    try:
        for name, callers, calls, call in WORK:
            before = len(ledger())
            with ThreadPoolExecutor(callers) as pool:
                list(pool.map(lambda call: deployment.call(key, *call), [call] * calls))
            print(f"{name}: {(len(ledger()) - before) / calls:.0f} bytes a call")
    finally:
        deployment.stop()

    whole = ledger()
    entries = whole.count(b'{"entry":')
    print(f"all {entries} entries: {len(whole) / entries:.0f} bytes each")
    print(f"with gzip: {len(gzip.compress(whole, 6)) / entries:.0f}")
    deployment.audit("stats", "--subject=customer:41")
    index = sum(file.stat().st_blocks * 512 for file in (deployment.root / "cache").rglob("*"))
    print(f"the index: {index / entries:.0f}")

    deployment.env |= {"LD_PRELOAD": faketime_library(), "FAKETIME": "+3d"}
    deployment.env |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    for setting in "keep_details", "keep_entries":
        retention = f'\n[ledger]\n{setting} = "1d"\n'
        deployment.write_policy((EXAMPLE / "exeat.toml").read_text() + retention)
        deployment.exeat("ledger", "prune", "--yes")
        print(f"after {setting}: {len(ledger()) / entries:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        measure(Deployment(Path(root)))
