"""A disk that keeps only what POSIX promises, driven by a real program's system calls.

A file's data is safe once the file is synced, and its name once its folder is. Until then each
sector, the length and each change of a name may or may not have reached the disk. A sync that
fails gives up on what was waiting, as Linux does: it can still be read, and is never written.
"""

import os
from typing import NamedTuple

SECTOR = 512
TRACED = "openat,write,pwrite64,ftruncate,fsync,fdatasync,rename,unlink"


class Change(NamedTuple):
    kind: str
    path: str
    values: tuple = ()


def change_of(call, root):
    """What a system call does to the disk, if anything."""
    path, failed = call.path(root), not call.result[0].isdigit()
    if path and call.name in ("fsync", "fdatasync"):
        return Change("fail_sync" if failed else "sync", path)
    if not path or failed:
        return None
    last = call.arguments.rpartition(", ")[2]
    match call.name:
        case "openat" if "O_CREAT" in call.arguments:
            return Change("create", path, ("O_TRUNC" in call.arguments,))
        case "write" | "pwrite64":
            data = call.strings[1][: int(call.result)]
            return Change("write", path, (data, int(last) if call.name == "pwrite64" else None))
        case "ftruncate":
            return Change("cut", path, (int(last),))
        case "rename":
            return Change("rename", path, (call.path(root, 1),))
        case "unlink":
            return Change("unlink", path)


def resized(data, length):
    return data[:length].ljust(length, b"\0")


class File:
    def __init__(self, contents=b""):
        self.cached = contents
        # What the disk surely has, then what it would have after each change since.
        self.versions = [contents]

    def write(self, data, at):
        end = at + len(data)
        self.cached = resized(self.cached, at) + data + self.cached[end:]
        first, after = at // SECTOR * SECTOR, -(-end // SECTOR) * SECTOR
        old = resized(self.versions[-1], len(self.cached))
        self.versions.append(old[:first] + self.cached[first:after] + old[after:])

    def cut(self, length):
        self.cached = resized(self.cached, length)
        self.versions.append(resized(self.versions[-1], length))

    def torn(self, how, chance):
        old, new = self.versions[0], self.versions[-1]
        if how == "dropped" or len(self.versions) == 1:
            return old
        sectors = [slice(at, at + SECTOR) for at in range(0, len(new), SECTOR)]
        changed = [sector for sector in sectors if old[sector] != new[sector]]
        if how == "whole" or (how != "reordered" and not changed):
            return new
        if how == "cut":
            at = chance.choice(changed).start
            return new[:at] + old[at:]
        if how == "holed":
            hole = chance.choice(changed)
            return new[: hole.start] + resized(old, len(new))[hole] + new[hole.stop :]
        length = len(chance.choice([new, *self.versions]))
        versions = [resized(version, length) for version in self.versions]
        starts = range(0, length, SECTOR)
        return b"".join(chance.choice(versions)[at : at + SECTOR] for at in starts)


class Disk:
    def __init__(self, files):
        self.names = {path: File(contents) for path, contents in files.items()}
        self.safe_names = dict(self.names)
        # Changes of names since their folder was synced. One with `None` takes a name away.
        self.renamings = []

    def apply(self, change):
        getattr(self, change.kind)(change.path, *change.values)

    def create(self, path, truncate):
        if path not in self.names:
            self.name({path: File()})
        elif truncate:
            self.cut(path, 0)

    def write(self, path, data, at):
        file = self.names[path]
        file.write(data, len(file.cached) if at is None else at)

    def cut(self, path, length):
        self.names[path].cut(length)

    def rename(self, path, to):
        assert os.path.dirname(path) == os.path.dirname(to)
        self.name({path: None, to: self.names[path]})

    def unlink(self, path):
        self.name({path: None})

    def name(self, renaming):
        self.names = {path: file for path, file in (self.names | renaming).items() if file}
        self.renamings.append(renaming)

    def sync(self, path):
        if file := self.names.get(path):
            file.versions = file.versions[-1:]
        for renaming in [r for r in self.renamings if os.path.dirname(min(r)) == path]:
            self.safe_names |= renaming
            self.renamings.remove(renaming)

    def fail_sync(self, path):
        if file := self.names.get(path):
            file.versions.append(resized(file.versions[0], len(file.cached)))

    def cached(self):
        return {path: file.cached for path, file in self.names.items()}

    def after_power_cut(self, how, chance):
        """`how` is what befalls unsynced writes: dropped, whole, cut, holed or reordered."""
        names = dict(self.safe_names)
        for renaming in self.renamings:
            if how != "dropped" and (how != "reordered" or chance.random() < 0.5):
                names |= renaming
        return {path: file.torn(how, chance) for path, file in sorted(names.items()) if file}
