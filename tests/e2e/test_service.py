"""packaging/exeat.service, as far as it can be checked with no systemd running."""

import os
import re
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from harness import BIN, REPOSITORY
from object_store import Archive
from setups import ALL, echo
from systems import LANDLOCK
from test_confinement import SHELL
from test_files import BUDGET, READ, SOURCE, pdf

pytestmark = pytest.mark.needs("strace", "systemd", "unshare")

pytest_plugins = ["object_store"]

UNIT = REPOSITORY / "packaging/exeat.service"
EXAMPLE = REPOSITORY / "examples/sql"


def analyze(*arguments):
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def settings(name):
    return re.findall(rf"^{name}=(.*)$", UNIT.read_text(), re.M)


def system_calls(names):
    """With systemd's groups written out."""
    calls = {name for name in names if name[0] != "@"}
    if groups := set(names) - calls:
        listed = analyze("syscall-filter", *groups).stdout
        calls |= system_calls(re.findall(r"^ +([@\w-]+)$", listed, re.M))
    return calls


def test_systemd_finds_no_fault_and_little_exposure(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/local/bin", str(BIN)))
    assert UNIT.name not in analyze("verify", unit).stderr
    analyze("security", "--offline=true", "--threshold=19", unit)


def test_the_gateway_does_nothing_that_the_unit_forbids(deployment, source, fleet, store):
    with closing(sqlite3.connect(deployment.home / "fleet.db")) as database:
        database.executescript((EXAMPLE / "fleet.sql").read_text())
    (deployment.home / "uploads/north").mkdir(parents=True)
    (deployment.home / "uploads/north/a.pdf").write_bytes(pdf("A page"))
    # By name, so that the resolver runs.
    remote = source.policy.replace("127.0.0.1", "localhost") + echo(source)
    files = SOURCE + READ + BUDGET + SHELL.replace("SETTINGS", "")
    archive = Archive(store, deployment)
    shared = f'\n[fleet]\npostgres = "{fleet.url}"\n' + archive.policy()
    deployment.write_policy(remote + files + (EXAMPLE / "exeat.toml").read_text() + ALL + shared)
    key, trace = deployment.mint(), deployment.root / "trace"
    # As under the unit, it has no capabilities and gets no namespace.
    deployment.serve([*LANDLOCK["user-landlock"], "strace", "--follow-forks", "--output", trace])
    tracer = deployment.process.pid
    gateway = int(Path(f"/proc/{tracer}/task/{tracer}/children").read_text())

    for name, arguments in [
        ("echo", {"value": 1}),
        ("run", {"script": "true"}),
        ("read", {"path": "a.pdf"}),
        ("query", {"sql": "SELECT id FROM bookings"}),
        ("add_note", {"id": 1, "body": "seen"}),
    ]:
        assert deployment.call(key, name, arguments).reason is None
    deployment.exeat(*settings("ExecReload")[0].removeprefix("/usr/local/bin/exeat ").split())
    assert deployment.metric("exeat_policy_reloads_total") == 1
    deployment.exeat("ledger", "erase", "--tenant=north", "--subject=customer:41", "--yes")
    deployment.exeat("ledger", "rotate-key")
    os.kill(gateway, signal.SIGTERM)
    assert deployment.process.wait(60) == 0
    assert archive.pieces()

    traced = trace.read_text()
    allowed, denied = settings("SystemCallFilter")
    allowed = system_calls(allowed.split()) - system_calls(denied.removeprefix("~").split())
    made = set(re.findall(r"^\d+ +(\w+)\(", traced, re.M))
    assert {"fdatasync", "execve", "accept4", "landlock_restrict_self"} <= made
    assert made <= allowed
    # The C library sorts a name's addresses with netlink's help, and does without if refused.
    families = set(re.findall(r"socket\((AF_\w+)", traced)) - {"AF_NETLINK"}
    assert families <= set(settings("RestrictAddressFamilies")[0].split())
    assert not re.search(r"mmap\(.*PROT_WRITE\|PROT_EXEC|mprotect\(.*PROT_EXEC", traced)
