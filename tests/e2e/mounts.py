"""Folders as Kubernetes mounts them, and disks that can really be filled."""

import errno
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


def project(folder, files, mode=0o644, group=-1):
    """Writes a ConfigMap's or Secret's files as the kubelet does, by swapping a link."""
    folder.mkdir(parents=True, exist_ok=True)
    version, current = Path(tempfile.mkdtemp(prefix="..", dir=folder)), folder / "..data"
    version.chmod(0o755)
    for name, text in files.items():
        (version / name).write_text(text)
        (version / name).chmod(mode)
        os.chown(version / name, -1, group)
    old = current.resolve() if current.exists() else None
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").rename(current)
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    if old:
        shutil.rmtree(old)


class SmallDisk:
    """A file system in a namespace of its own. `enter` runs a command there, in `folder`."""

    def __init__(self, folder, holder):
        self.enter = ["nsenter", f"--target={holder}", "--user", "--mount", "--wd"]
        self.enter += ["--preserve-credentials"]
        self.seen = Path(f"/proc/{holder}/root{folder}")

    def fill(self):
        ballast = self.seen / "ballast"
        with ballast.open("ab", buffering=0) as file, pytest.raises(OSError) as full:
            while True:
                file.write(bytes(4096))
        assert full.value.errno == errno.ENOSPC
        assert os.statvfs(self.seen).f_bavail == 0


@contextmanager
def small_disk(folder, size):
    folder.mkdir()
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && cd "$0" && echo ready && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield SmallDisk(folder, holder.pid)
