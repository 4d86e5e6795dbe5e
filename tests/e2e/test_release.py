"""What packaging/release makes of the programs under test, installed as docs/installing.md says."""

import asyncio
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import harness
import pytest
from harness import BIN, REPOSITORY, Deployment
from manual import commands
from stand_in import PEERS
from test_confinement import SHELL
from test_init_from import Imported, as_the_client
from test_real_clients import python_client

pytestmark = pytest.mark.needs("wheel")

PROGRAMS = "exeat", "exeat-audit"
RELEASE = REPOSITORY / "packaging/release"
TOOLS = BIN.parent / "wheel/bin"


def run(*command, cwd=None, **env):
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    programs, dist = tmp_path_factory.mktemp("programs"), tmp_path_factory.mktemp("dist")
    # A debug build is large, so its symbols are dropped and little is compressed.
    for name in PROGRAMS:
        run("strip", "-o", programs / name, BIN / name)
    env = {"CARGO_TARGET_DIR": BIN.parent, "AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "0", "GZIP": "-1"}
    run(RELEASE, "--programs", programs, "--out", dist, "wheel", "tarball", **env)
    shutil.rmtree(programs)
    yield dist
    shutil.rmtree(dist)


def test_the_wheel_says_what_it_is_and_where_it_runs(dist):
    [wheel] = dist.glob("*.whl")
    version = run(BIN / "exeat", "--version").split()[1]
    with zipfile.ZipFile(wheel) as archive:
        read = {Path(name).name: name for name in archive.namelist() if name[-1] != "/"}
        licences = {"LICENSE-MIT", "LICENSE-APACHE", "LICENSE-THIRD-PARTY"}
        assert set(read) == {*PROGRAMS, *licences, "METADATA", "WHEEL", "RECORD"}
        metadata = message_from_bytes(archive.read(read["METADATA"]))
        tags = message_from_bytes(archive.read(read["WHEEL"])).get_all("Tag")
        notices = archive.read(read["LICENSE-THIRD-PARTY"]).decode()
    assert (metadata["Name"], metadata["Version"]) == ("exeat", version)
    assert (
        f'license = "{metadata["License-Expression"]}"' in (REPOSITORY / "Cargo.toml").read_text()
    )
    assert "Tokio Contributors" in notices and "\naws-lc-sys v" in notices

    needs = run("readelf", "--version-info", *[BIN / name for name in PROGRAMS])
    newest = max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", needs)))
    assert tags
    for tag in tags:
        claimed = re.fullmatch(rf"py3-none-manylinux_2_(\d+)_{platform.machine()}", tag)
        assert int(claimed[1]) >= newest and tag.removeprefix("py3-none-") in wheel.name


def test_pip_installs_real_programs_that_do_the_main_job(dist, tmp_path, monkeypatch):
    fresh = tmp_path / "fresh"
    run(sys.executable, "-m", "venv", "--without-pip", fresh)
    [line] = re.findall(r"^pip .*", commands("installing.md", "## From a wheel"), re.M)
    run("sh", "-ec", f"{TOOLS}/{line}", cwd=dist, PIP_PYTHON=fresh / "bin/python", PIP_NO_INDEX="1")
    monkeypatch.setattr(harness, "BIN", fresh / "bin")

    deployment = Deployment(tmp_path)
    key = deployment.start(SHELL.replace("SETTINGS", ""))
    try:
        assert Path(f"/proc/{deployment.process.pid}/exe").readlink() == fresh / "bin/exeat"
        scripts = "echo released", f"cat {deployment.home}/keys.toml"
        calls = [("run", {"script": script}) for script in scripts]
        replies = python_client("auto", deployment.url, key, calls)["replies"]
    finally:
        assert deployment.stop() == 0
    echoed, confined = [reply["result"] for reply in replies]
    assert echoed["structuredContent"] == {"ran": True, "output": "released\n"}
    assert "[[keys]]" not in str(confined) and confined["structuredContent"]["ran"] is False
    assert deployment.verify([echoed["_meta"]["exeat/receipt"]]).stdout.startswith("INTACT: ")


def test_uvx_records_a_clients_server_and_the_client_outlasts_its_cache(
    dist, tmp_path, monkeypatch
):
    # The harness starts each program through the manual's uvx line for it.
    launchers, cache = tmp_path / "launchers", tmp_path / "uv-cache"
    launchers.mkdir()
    for name, source in zip(PROGRAMS, ["", "--from exeat "], strict=True):
        (launchers / name).write_text(f'#!/bin/sh\nexec {TOOLS}/uvx {source}{name} "$@"\n')
        (launchers / name).chmod(0o755)
        assert f"uvx {source}{name} " in commands("installing.md", "With uv")
    monkeypatch.setattr(harness, "BIN", launchers)
    uv = {
        "UV_FIND_LINKS": dist,
        "UV_OFFLINE": "1",
        "UV_CACHE_DIR": cache,
        "UV_PYTHON": sys.executable,
    }

    server = {"command": sys.executable, "args": ["-S", str(PEERS / "shell_server.py")]}
    gateway = Imported(tmp_path, "mcp.json", json.dumps({"mcpServers": {"shell": server}}), uv)
    [entry] = gateway.settings["mcpServers"].values()
    shutil.rmtree(cache)
    assert Path(entry["command"]).is_file()
    gateway.serve()
    try:
        [reply] = asyncio.run(as_the_client(entry, [("run", {"script": "expr 6 '*' 7"})]))
    finally:
        assert gateway.stop() == 0
    result = json.loads(reply)
    assert result["structured_content"]["output"] == "42\n"
    assert gateway.verify([result["meta"]["exeat/receipt"]]).stdout.startswith("INTACT: ")


def test_the_tarball_installs_and_the_checksums_cover_every_file(dist, tmp_path):
    made = [file.name for file in dist.iterdir() if file.suffix != ".sha256"]
    script = commands("installing.md", "## From a tarball").replace("sudo ", "")
    script = script.replace("/usr/local/bin", shlex.quote(str(tmp_path)))
    checked = run("sh", "-ec", script, cwd=dist, LC_ALL="C")
    assert sorted(checked.splitlines()) == sorted(f"{name}: OK" for name in made)
    for name in PROGRAMS:
        assert run(tmp_path / name, "--version") == run(BIN / name, "--version")


def test_docker_is_given_every_file_that_the_build_reads():
    ignored = (REPOSITORY / ".dockerignore").read_text()
    allowed = [REPOSITORY.glob(pattern) for pattern in re.findall(r"^!(.*)", ignored, re.M)]
    allowed = {path for paths in allowed for path in paths}
    metadata = run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=REPOSITORY)
    read = [crate["manifest_path"] for crate in json.loads(metadata)["packages"]]
    # Cargo lists each program's sources beside it.
    for name in PROGRAMS:
        read += shlex.split((BIN / f"{name}.d").read_text())[1:]
    read = {Path(os.path.normpath(REPOSITORY / file)) for file in read}
    assert REPOSITORY / "ledger/src/lib.rs" in read
    assert not [file for file in read if allowed.isdisjoint([file, *file.parents])]
