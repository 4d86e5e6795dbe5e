"""Usage: verify_pack.py PACK KEY_FILE. Written from pack-format.md and ledger-format.md."""

import json
import sys
from base64 import b64decode, b64encode
from hashlib import sha256
from pathlib import Path
from typing import Any

from blake3 import blake3
from verify import FAULTS, fold, need, number, origin_of, signed


class Pack:
    def __init__(self, key: str, header: dict[str, Any]) -> None:
        need(set(header) == {"exeat_pack", "tenant", "details"}, "bad first line")
        self.key, self.next_key = key, ""
        self.tenant, self.details = header["tenant"], header["details"]
        self.subtrees: list[tuple[int, bytes]] = []  # each one's leaves, and its root
        self.size = self.checked = self.due = self.own = 0
        self.mark = ""
        self.gone: dict[str, set[int]] = {"erasure": set(), "pruning": set()}  # in no range yet

    def add(self, leaves: int, node: bytes) -> None:
        if self.next_key:
            need(self.checked == self.size, "a rotation lacks its checkpoint")
            self.key, self.next_key = self.next_key, ""
        self.size += leaves
        while self.subtrees and self.subtrees[-1][0] == leaves:
            leaves, node = 2 * leaves, fold([self.subtrees.pop()[1], node])
        self.subtrees.append((leaves, node))

    def hidden(self, entries: int, roots: list[str]) -> None:
        end = self.size + number(entries)
        for root in roots:
            node = b64decode(root)
            need(self.size < end and b64encode(node).decode() == root, "bad root")
            leaves = 1 << (end - self.size).bit_length() - 1
            while self.size % leaves:
                leaves //= 2
            self.add(leaves, node)
        need(entries and self.size == end, "too few roots")

    def checkpoint(self, note: str) -> None:
        origin = origin_of(self.key)
        root = b64encode(fold([node for _, node in self.subtrees])).decode()
        text, signatures = note.split("\n\n")
        need(text == f"{origin}\n{self.size}\n{root}" and note.endswith("\n"), "another tree")
        own = [
            line.split()[2] for line in signatures.split("\n") if line.startswith(f"— {origin} ")
        ]
        need(any(signed(self.key, self.size, root, sig) for sig in own), "bad signature")
        self.checked = self.size

    def entry(self, e: str, d: str | None) -> None:
        entry, seq = json.loads(e), self.size
        kind, data, own = entry["kind"], entry.get("data", {}), entry.get("tenant") == self.tenant
        need(entry["seq"] == seq, "out of place")
        self.add(1, sha256(b"\0" + blake3(e.encode()).digest()).digest())
        shared = "tenant" not in entry and kind in ("key_rotated", "erasure", "succession")
        need(own or shared, "not own")
        need((d is not None) == (own and self.details), "mislabelled")
        if kind == "key_rotated":
            need(origin_of(data["key"]) == origin_of(self.key), "another origin")
            self.next_key = data["key"]
        if own:
            if d == "null":
                self.gone["erasure"].add(seq)
            elif d is not None:
                need(blake3(d.encode()).hexdigest() == entry["detail_hash"], "detail changed")
            need(self.due <= number(entry["tenant_seq"]) <= seq, "bad tenant_seq")
            self.gone["pruning"].update(range(self.due, entry["tenant_seq"]))
            self.due, self.own = entry["tenant_seq"] + 1, self.own + 1
            self.mark = entry["time"] if kind == "mark" else self.mark
        if kind in self.gone and "origin" not in data:
            ranges = data["ranges"] if kind == "erasure" else data.get("tenant_ranges", [])
            earlier = [n for n in self.gone[kind] if n < seq]
            self.gone[kind] -= {n for n in earlier if any(a <= n <= b for a, b in ranges)}


def verify(pack_file: Path, key_file: Path) -> tuple[int, str]:
    """The exit status, and what it means."""
    try:
        lines = [line.strip() for line in pack_file.read_bytes().decode("utf-8-sig").split("\n")]
        first, *middle, last = filter(None, lines)
        if json.loads(first)["exeat_pack"] != 1:
            return 2, "another format"
        pack = Pack(key_file.read_text().strip(), json.loads(first))
        for line in middle:
            if line.startswith('{"entry":') and line.endswith("}"):
                e, has_detail, d = line[9:-1].partition(',"detail":')
                pack.entry(e, d if has_detail else None)
                continue
            ((form, value),) = json.loads(line).items()
            need(form in ("hidden", "checkpoint"), "unknown line")
            pack.hidden(**value) if form == "hidden" else pack.checkpoint(value)
        need(json.loads(last) == {"end": {}} and pack.checked == pack.size, "cut short")
        need(pack.own and not any(pack.gone.values()), "something was left out")
    except FAULTS as fault:
        return 1, f"not intact: {fault}"
    end = f"complete up to {pack.mark}" if pack.mark else "open-ended"
    return 0, f"{pack.own} entries, {end}"


if __name__ == "__main__":
    status, meaning = verify(Path(sys.argv[1]), Path(sys.argv[2]))
    print(meaning)
    sys.exit(status)
