"""Usage: verify.py LEDGER_DIR KEY_FILE [ANCHOR_FILE...]. Written from ledger-format.md alone."""

import json
import re
import sys
from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

FAULTS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)  # from bad input


def need(holds: object, fault: str, error: type[Exception] = ValueError) -> None:
    if not holds:
        raise error(fault)  # an OSError means "could not check"


def number(value: Any) -> int:
    need(type(value) is int and 0 <= value < 2**63, "not a number")
    return int(value)


def fold(nodes: list[bytes]) -> bytes:
    return sha256(b"\1" + nodes[0] + fold(nodes[1:])).digest() if nodes[1:] else nodes[0]


def origin_of(key: str) -> str:
    origin, raw = key.split("+")[0], b64decode(key[-44:])
    key_id = sha256(origin.encode() + b"\n" + raw).hexdigest()[:8]
    need(key == f"{origin}+{key_id}+{b64encode(raw).decode()}" and raw[0] == 1, "bad key")
    return origin


def signed(key: str, size: object, root: str, sig: str) -> bool:
    with suppress(Exception):
        raw, note = b64decode(sig), f"{origin_of(key)}\n{size}\n{root}\n"
        Ed25519PublicKey.from_public_bytes(b64decode(key[-44:])[1:]).verify(raw[4:], note.encode())
        return raw[:4].hex() == key.split("+")[1] and b64encode(raw).decode() == sig
    return False


class Chain:
    def __init__(self, key: str) -> None:
        self.origin, self.keys, self.next_key = origin_of(key), [key], ""
        self.prev, self.sealed, self.admin = "0" * 64, 0, 0
        self.after_stub = self.tenants_hidden = self.newer = self.unexcused = self.tail = False
        self.leaves: list[tuple[str, str]] = []  # each hash, and the root up to it
        self.frontier: list[bytes] = []
        self.tenants: dict[str, int] = {}
        self.gone: dict[str, set[int]] = {"erasure": set(), "pruning": set()}  # in no range yet

    def line(self, text: str, opens: int | None) -> None:
        seq, self.tail = len(self.leaves), True  # until a seal passes
        need(opens is None or (opens == seq and text.startswith('{"entry":')), "no opener")
        if text.startswith('{"seal":') and seq > self.sealed:
            root, sig = self.leaves[-1][1], text[-96:-4]
            seal = f'{{"seal":{{"prev":"{self.prev}","size":{seq},"root":"{root}","sig":"{sig}"}}}}'
            need(text == seal + "\n" and signed(self.keys[-1], seq, root, sig), "bad seal")
            need(not self.newer, "a newer format", OSError)
            self.keys += [self.next_key] if self.next_key else []
            self.prev, self.sealed, self.next_key = blake3(seal.encode()).hexdigest(), seq, ""
            self.after_stub, self.tail, self.unexcused = False, False, any(self.gone.values())
            return
        need(not self.next_key, "a rotation must end its batch")
        if entry := re.fullmatch(r'\{"entry":(\{.*?),"detail":(null|\{.*\})\}\n', text):
            self.entry(json.loads(entry[1], parse_constant=number), entry[2], seq, opens)
            self.prev, self.after_stub = blake3(entry[1].encode()).hexdigest(), False
        else:
            need(re.fullmatch(r'\{"pruned":"[0-9a-f]{64}"\}\n', text), "bad line")
            self.prev, self.after_stub, self.tenants_hidden = text[11:75], True, True
            self.gone["pruning"].add(seq)
        nodes = [*self.frontier, sha256(b"\0" + bytes.fromhex(self.prev)).digest()]
        self.frontier = [*nodes[: (keep := (seq + 1).bit_count() - 1)], fold(nodes[keep:])]
        self.leaves.append((self.prev, b64encode(fold(nodes)).decode()))

    def entry(self, e: Any, detail: str, seq: int, opens: int | None) -> None:
        kind, data = e["kind"], e.get("data")
        need(number(e["seq"]) == seq and (e["prev"] == self.prev or self.after_stub), "bad link")
        need(e["detail_hash"] == blake3(detail.encode()).hexdigest() or detail == "null", "detail")
        need((opens is not None) == (kind == "segment"), "misplaced opener")
        if kind == "segment":
            need(data["key"] == self.keys[-1], "not the key in force")
            need(data["frontier"] == [b64encode(n).decode() for n in self.frontier], "bad frontier")
            ours, self.tenants = self.tenants, {name: number(n) for name, n in data["tenants"]}
            no_lower = all(self.tenants.get(name, 0) >= n for name, n in ours.items())
            need(no_lower if self.tenants_hidden else self.tenants == ours, "bad tenants")
            self.tenants_hidden, self.newer = False, number(data["format"]) != 1
        if "tenant" in e or "tenant_seq" in e:
            gap = number(e["tenant_seq"]) - self.tenants.get(e["tenant"], 0)
            need(gap >= 0 if self.tenants_hidden else gap == 0, "bad tenant_seq")
            self.tenants[e["tenant"]] = e["tenant_seq"] + 1
        need(kind in ("call", "intent") or number(e["admin_seq"]) == self.admin, "bad admin_seq")
        self.admin += kind not in ("call", "intent")
        self.next_key = data["key"] if kind == "key_rotated" else ""
        need(kind != "key_rotated" or origin_of(self.next_key) == self.origin, "foreign key")
        if kind in self.gone:
            need(isinstance(data["ranges"], list), "no ranges")
            covered = [range(number(a), min(number(b) + 1, seq)) for a, b in data["ranges"]]
            self.gone[kind].difference_update(*([] if "origin" in data else covered))
        self.gone["erasure"] |= {seq} if detail == "null" else set()

    def segment(self, path: Path) -> None:
        need(not self.tail, f"no seal ends the segment before {path.name}")
        lines, self.tail = re.findall(rb".*\n|.+", path.read_bytes()), True
        for i, line in enumerate(lines):
            try:
                self.line(line.decode(errors="surrogateescape"), None if i else int(path.stem))
            except FAULTS as fault:
                rest, why = b"".join(lines[i:]), f"{path.name}:{i + 1}: {fault}"
                need(not re.search(rb'(?m)^\{"seal":.*\n[\s\S]', rest), why)
                need(0 in rest or not re.search(rb'(?m)^\{.*\n|\}\n|^\{"seal":.*\}\}.', rest), why)
                return

    def proves(self, path: Path) -> bool:
        try:
            receipt = json.loads(text) if (text := path.read_text("utf-8")).startswith("{") else {}
            seq, leaf = (number(receipt["seq"]), receipt["hash"]) if receipt else (0, None)
            origin, size, root, _, *lines = receipt.get("checkpoint", text).split("\n")
        except (OSError, *FAULTS):
            return False
        need(origin == self.origin, "an anchor of another ledger")
        sigs = [line.split(" ")[-1] for line in lines if line.startswith(f"— {origin} ")]
        if proof := any(signed(key, size, root, sig) for key in self.keys for sig in sigs):
            need(int(size) <= self.sealed and self.leaves[int(size) - 1][1] == root, "cut or fork")
            need(not receipt or (seq < int(size) and self.leaves[seq][0] == leaf), "wrong receipt")
        return proof


def verify(ledger: Path, key_file: Path, *anchors: Path) -> tuple[int, str]:
    chain = None  # a fault before there is one lies in the key file
    try:
        chain = Chain(key_file.read_text("utf-8").strip())
        for path in sorted(p for p in ledger.iterdir() if p.match("[0-9]" * 20 + ".jsonl")):
            chain.segment(path)
        need(chain.tail or chain.sealed or anchors, "no segment", OSError)
        need(chain.sealed and not chain.unexcused, "no seal, or a removal that no entry allows")
        need(sum(map(chain.proves, anchors)) == len(anchors), "an anchor proves nothing", OSError)
    except (OSError, *FAULTS) as e:
        return (2, f"unknown: {e}") if not chain or isinstance(e, OSError) else (1, f"broken: {e}")
    return 0, f"intact: {chain.sealed} entries" + (", then an unsealed tail" if chain.tail else "")


if __name__ == "__main__":
    code, report = verify(*map(Path, sys.argv[1:])) if len(sys.argv) > 2 else (2, __doc__)
    print(report)
    sys.exit(code)
