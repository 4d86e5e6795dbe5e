"""exeat-audit and a verifier written from docs/ledger-format.md alone give the page's verdicts."""

import os
import subprocess
import sys
from base64 import b64decode
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import forge
import pytest
import verify
from forge import Key, Ledger

INTACT, BROKEN, UNCHECKED = 0, 1, 2
FIRST = f"{0:020}.jsonl"
ELSEWHERE = "exeat/" + "07" * 16
Files = dict[str, bytes]


def verdicts(files: Files, *anchors: str, key: object = None) -> dict[str, int]:
    with TemporaryDirectory() as scratch:
        ledger, key_file = Path(scratch, "ledger"), Path(scratch, "key")
        forge.write(ledger, files)
        key_file.write_text(f"{key or Key()}\n")
        program = Path(os.environ["EXEAT_BIN"]) / "exeat-audit"
        command: list[str | Path] = [program, "verify", "--ledger", ledger, "--key", key_file]
        paths = [Path(scratch, f"anchor{i}") for i in range(len(anchors))]
        for path, anchor in zip(paths, anchors, strict=True):
            path.write_bytes(anchor.encode())
            command += ["--receipt" if anchor.startswith("{") else "--checkpoint", path]
        env = os.environ | {"XDG_STATE_HOME": str(Path(scratch, "state"))}
        run = subprocess.run(command, env=env, capture_output=True, timeout=60, check=False)
        return {
            "verify.py": verify.verify(ledger, key_file, *paths)[0],
            "exeat-audit": run.returncode,
        }


def expect(code: int, ledger: Ledger | Files, *anchors: str, key: object = None) -> None:
    files = ledger.files() if isinstance(ledger, Ledger) else ledger
    assert verdicts(files, *anchors, key=key) == {"verify.py": code, "exeat-audit": code}


def expect_all(code: int, cases: Iterable[tuple[object, Files]], *anchors: str) -> None:
    labels, ledgers = zip(*cases, strict=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = zip(labels, pool.map(lambda f: verdicts(f, *anchors), ledgers), strict=True)
    assert [(label, got) for label, got in results if set(got.values()) != {code}] == []


def plain() -> Ledger:
    """Batches of seq 0, 1-2, 3 and 4: the opener, then four calls."""
    ledger = Ledger()
    ledger.roll()
    ledger.seal()
    ledger.add(tenant="acme", detail={"user": "Zoë", "context": {"a": 1, "detail": "}}"}})
    ledger.batch("intent", tenant="bolt")
    ledger.batch(tenant="acme")
    ledger.batch()
    return ledger


def eventful() -> Ledger:
    """Three segments, with every form of line and every kind that a verifier checks."""
    ledger = plain()
    ledger.roll()
    ledger.rotate(Key(1))
    ledger.erase(3, 3)
    ledger.roll()
    ledger.prune(1, 2)
    ledger.batch(tenant="bolt")
    return ledger


# Good ledgers


@pytest.mark.parametrize("build", [plain, eventful])
def test_good_ledger_with_each_of_its_anchors(build: Callable[[], Ledger]) -> None:
    ledger = build()
    expect(INTACT, ledger)
    for checkpoint in ledger.checkpoints.values():
        expect(INTACT, ledger, checkpoint)
    for seq in range(len(ledger.leaves)):
        expect(INTACT, ledger, ledger.checkpoint(), ledger.receipt(seq))


def test_many_segments() -> None:
    ledger, random = plain(), Random(1)
    for _ in range(20):
        ledger.roll(tenants=random.sample(list(ledger.tenants.items()), len(ledger.tenants)))
        for _ in range(random.randrange(6)):
            ledger.add(tenant=random.choice(["acme", "bolt", "cove", None]))
        ledger.seal()
    expect(INTACT, ledger)


def test_unknown_keys_kinds_and_files() -> None:
    ledger = plain()
    ledger.roll(novel=[1.5], budgets=[["2030-01-01", None, "tool", 7]])
    ledger.add(novel={"seq": -1}, detail={"novel": None})
    ledger.add("novel", tenant="acme", data={"ranges": 1, "key": 2, "format": "3"})
    ledger.batch("succession")
    expect(INTACT, ledger.files() | {"torn-5-ab.txt": b"{}\n", "5.jsonl": b"{}\n"})


def test_key_with_a_plus_in_its_base64() -> None:
    ledger = Ledger(next(key for key in map(Key, range(99)) if str(key).count("+") > 2))
    ledger.roll()
    ledger.seal()
    expect(INTACT, ledger, key=ledger.key)


def test_command_line(tmp_path: Path) -> None:
    ledger = eventful()
    ledger.write(tmp_path / "ledger")
    (tmp_path / "key").write_text(str(ledger.first_key))
    (tmp_path / "wrong").write_text(str(Key(9)))
    (tmp_path / "receipt").write_text(ledger.receipt(3))
    for code, arguments in [
        (INTACT, ["ledger", "key", "receipt"]),
        (BROKEN, ["ledger", "wrong"]),
        (UNCHECKED, ["absent", "key"]),
        (UNCHECKED, []),
    ]:
        command = [sys.executable, verify.__file__, *arguments]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        assert (run.returncode, run.stdout.count(b"\n"), run.stderr) == (code, 1, b"")


# Changed bytes and lines


def test_every_changed_byte() -> None:
    ledger, random = Ledger(), Random(2)
    ledger.roll()
    ledger.add()
    ledger.batch(tenant="acme")
    ledger.roll()
    ledger.prune(1, 1)
    files = ledger.files()

    def change(content: bytes, at: int) -> bytes:
        value = random.choice([value for value in range(1, 256) if value != content[at]])
        return content[:at] + bytes([value]) + content[at + 1 :]  # zero is a hole: see the tail

    expect(INTACT, files)
    places = [(name, at) for name in files for at in range(len(files[name]))]
    expect_all(BROKEN, [((n, at), files | {n: change(files[n], at)}) for n, at in places])


def with_lines(ledger: Ledger, lines: list[bytes]) -> Files:
    """The same files, each with as many lines as before. An empty item removes a line."""
    rest = iter(lines)
    return {name: b"".join(next(rest) for _ in old) for name, old in ledger.segments.items()}


def test_every_removed_line() -> None:
    ledger = eventful()
    lines = [line for segment in ledger.segments.values() for line in segment]
    cases = {i: with_lines(ledger, [*lines[:i], b"", *lines[i + 1 :]]) for i in range(len(lines))}
    last_seal = cases.pop(len(lines) - 1)
    expect(INTACT, last_seal)
    expect(BROKEN, last_seal, ledger.checkpoint())
    expect(INTACT, cases.pop(4), ledger.checkpoints[3])  # pruning may drop a seal after a stub
    expect(INTACT, cases.pop(1), ledger.checkpoints[1])  # a stub has no `prev` to miss its seal by
    expect_all(BROKEN, cases.items())


def test_every_swapped_and_repeated_line() -> None:
    ledger = eventful()
    lines = [line for segment in ledger.segments.values() for line in segment]
    cases = {}
    for i, j in combinations(range(len(lines)), 2):
        swapped = lines.copy()
        swapped[i], swapped[j] = lines[j], lines[i]
        cases[f"swap {i} and {j}"] = with_lines(ledger, swapped)
    for i, line in enumerate(lines):
        cases[f"repeat {i}"] = with_lines(ledger, [*lines[:i], line * 2, *lines[i + 1 :]])
    expect_all(BROKEN, cases.items())


def test_last_seal_has_one_spelling() -> None:
    ledger = plain()
    seal = ledger.lines[-1]
    sig = b64decode(seal[-96:-4])
    order = 2**252 + 27742317777372353535851937790883648493
    high_s = sig[:36] + (int.from_bytes(sig[36:], "little") + order).to_bytes(32, "little")
    for old, new in [
        (seal[-96:-4], forge.b64(high_s).encode()),
        (seal[-6:], bytes([seal[-6] + 1]) + seal[-5:]),  # base64's spare bits
        (b'"size":', b'"size": '),
        (b'"size":', b'"size":0'),
        (b"}}", b',"more":1}}'),
        (b"\n", b"\r\n"),
    ]:
        ledger.lines[-1] = seal.replace(old, new)
        expect(BROKEN, ledger)


# What a holder of the key might sign


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("call", {"seq": 6}),
        ("call", {"seq": 5.0}),
        ("call", {"prev": "0" * 64}),
        ("call", {"detail_hash": "0" * 64}),
        ("call", {"tenant": "acme", "tenant_seq": 1}),
        ("call", {"tenant": "acme", "tenant_seq": 3}),
        ("call", {"tenant": "bolt", "tenant_seq": True}),
        ("call", {"tenant": "acme", "tenant_seq": None}),
        ("call", {"tenant_seq": 0}),
        ("stop", {"admin_seq": 2}),
        ("novel", {"admin_seq": None}),
        ("erasure", {}),
        ("erasure", {"data": {"ranges": {}}}),
        ("pruning", {"data": {"ranges": [[1]]}}),
        ("key_rotated", {"data": {"key": "nonsense"}}),
        ("key_rotated", {"data": {"key": str(Key(1, ELSEWHERE))}}),
    ],
)
def test_signed_bad_entry(kind: str, keys: dict[str, Any]) -> None:
    ledger = plain()
    ledger.batch(kind, **keys)
    expect(BROKEN, ledger)


@pytest.mark.parametrize(
    "data",
    [
        {"key": str(Key(1))},
        {"frontier": []},
        {"tenants": [["acme", 2]]},
        {"tenants": [["acme", 3], ["bolt", 1]]},
        {"tenants": [["acme", 2], ["bolt", 1], ["cove", 1]]},
    ],
)
def test_signed_bad_opener(data: dict[str, Any]) -> None:
    ledger = plain()
    ledger.roll(**data)
    ledger.seal()
    expect(BROKEN, ledger)


def test_opener_inside_a_segment() -> None:
    ledger = plain()
    ledger.batch("segment", data=ledger.opener())
    expect(BROKEN, ledger)


def test_seal_after_a_seal() -> None:
    ledger = plain()
    ledger.seal()
    expect(BROKEN, ledger)


def test_rotation_ends_its_batch() -> None:
    ledger = plain()
    ledger.add("key_rotated", data={"key": str(Key(1))})
    ledger.batch()
    expect(BROKEN, ledger)


def test_only_the_key_in_force_seals() -> None:
    late, early = plain(), plain()
    late.batch("key_rotated", data={"key": str(Key(1))})
    late.batch()
    expect(BROKEN, late)
    early.key = Key(1)
    early.rotate(Key(1))
    expect(BROKEN, early)


# Erasure and pruning

REMOVALS = pytest.mark.parametrize(
    ("kind", "remove"), [("erasure", Ledger.blank), ("pruning", Ledger.stub)]
)


@REMOVALS
@pytest.mark.parametrize(
    ("code", "data"),
    [
        (INTACT, {"ranges": [[3, 3]]}),
        (INTACT, {"ranges": [[4, 1], [1, 3], [2, 2**63 - 1]]}),
        (BROKEN, {"ranges": []}),
        (BROKEN, {"ranges": [[1, 2], [4, 4]]}),
        (BROKEN, {"ranges": [[4, 2]]}),
        (BROKEN, {"ranges": [[3, 3]], "origin": ELSEWHERE}),
    ],
)
def test_ranges(kind: str, remove: Callable[..., None], code: int, data: object) -> None:
    ledger = plain()
    ledger.batch(kind, data=data)
    expect(INTACT, ledger)
    remove(ledger, 3)
    expect(code, ledger)


@REMOVALS
def test_forged_removal(kind: str, remove: Callable[..., None]) -> None:
    ledger = plain()
    remove(ledger, 3)
    expect(BROKEN, ledger)
    ledger.batch("pruning" if kind == "erasure" else "erasure", data={"ranges": [[3, 3]]})
    expect(BROKEN, ledger)
    ledger.add(kind, data={"ranges": [[3, 99]]})
    expect(BROKEN, ledger)  # not yet sealed
    ledger.seal()
    expect(INTACT, ledger)
    remove(ledger, ledger.add())
    expect(INTACT, ledger)  # nothing in the tail counts
    ledger.seal()
    expect(BROKEN, ledger)  # ranges do not reach forward


def test_erasure_does_not_cover_itself() -> None:
    ledger = plain()
    ledger.erase(0, 5)
    expect(BROKEN, ledger)
    ledger.erase(5, 5)
    expect(INTACT, ledger)


@pytest.mark.parametrize("kind", ["key_minted", "novel"])
def test_hidden_administration_line(kind: str) -> None:
    ledger = plain()
    seq = ledger.batch(kind)
    ledger.prune(seq, seq)
    expect(BROKEN, ledger)


def test_opener_is_never_a_stub() -> None:
    ledger = plain()
    ledger.admin = 0
    ledger.prune(0, 0)
    expect(BROKEN, ledger)


def test_tenant_counts_after_a_stub() -> None:
    def pruned() -> Ledger:
        ledger = plain()
        ledger.prune(2, 3)
        return ledger

    for code, tenants in [(INTACT, [["acme", 9]]), (BROKEN, [["acme", 0]]), (BROKEN, [])]:
        ledger = pruned()
        ledger.roll(tenants=tenants)
        ledger.seal()
        expect(code, ledger)
    ledger = pruned()
    ledger.roll()
    ledger.batch(tenant="acme", tenant_seq=3)  # the opener ended the slack
    expect(BROKEN, ledger)


# The tail


@pytest.mark.parametrize("new_segment", [False, True])
def test_torn_tail(new_segment: bool) -> None:
    ledger, random = plain(), Random(3)
    kept = ledger.checkpoint()
    start = 0 if new_segment else len(ledger.files()[FIRST])
    if new_segment:
        ledger.roll()
    ledger.add(tenant="acme")
    ledger.rotate(Key(1))
    files = ledger.files()
    name, content = max(files.items())
    ends = {
        at + step for at in range(start, len(content)) for step in (-1, 0, 1) if content[at] == 10
    }
    places = {start, *ends, *random.sample(range(start, len(content)), 20)} - {len(content)}
    cases = {}
    for at in sorted(places):
        hole = bytes(min(random.choice([1, 64, 512]), len(content) - at))
        cases[f"cut at {at}"] = files | {name: content[:at]}
        cases[f"hole at {at}"] = files | {name: content[:at] + hole + content[at + len(hole) :]}
    expect_all(INTACT, cases.items(), kept)


@pytest.mark.parametrize(
    ("code", "tail"),
    [
        (INTACT, b"\n"),
        (INTACT, b"noise\n{}"),
        (INTACT, b"{\0}\n{}\n"),
        (INTACT, b'{"seal":{}}'),
        (INTACT, b'\0\n{"seal":{}}\n'),
        (BROKEN, b"{\n"),
        (BROKEN, b"noise\n}\n"),
        (BROKEN, b'{"seal":{}} '),
        (BROKEN, b'\0\n{"seal":\n\0'),
    ],
)
def test_what_a_crash_can_leave(code: int, tail: bytes) -> None:
    expect(code, {FIRST: plain().files()[FIRST] + tail})


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("call", {"seq": 6}),
        ("call", {"prev": "0" * 64}),
        ("call", {"detail_hash": "0" * 64}),
    ],
)
def test_complete_bad_entry_in_the_tail(kind: str, keys: dict[str, Any]) -> None:
    ledger = plain()
    ledger.add(kind, **keys)
    expect(BROKEN, ledger)


def test_hole_before_the_last_batch() -> None:
    ledger = plain()
    ledger.lines[-4] = ledger.lines[-4].replace(b"acme", bytes(4))
    expect(BROKEN, ledger)


def test_tail_only_in_the_last_segment() -> None:
    ledger = plain()
    ledger.roll()
    ledger.seal()
    files = ledger.files()
    expect(BROKEN, files | {FIRST: files[FIRST] + b"\0"})
    expect(BROKEN, files | {f"{3:020}.jsonl": b""})
    ledger.add()
    ledger.roll()
    ledger.seal()
    expect(BROKEN, ledger)


# Segments, keys and formats


def test_missing_or_renamed_segment() -> None:
    ledger = eventful()
    for name in ledger.segments:
        files = ledger.files()
        content = files.pop(name)
        expect(BROKEN, files)  # the last one holds the pruning entry
        expect(BROKEN, files | {f"{int(name[:20]) + 1:020}.jsonl": content})


def test_no_segment() -> None:
    expect(UNCHECKED, {})


def test_no_seal() -> None:
    expect(BROKEN, {FIRST: b""})
    expect(BROKEN, {FIRST: plain().lines[0]})


def test_wrong_key() -> None:
    ledger = eventful()
    expect(BROKEN, ledger, key=Key(9))
    expect(BROKEN, ledger, key=ledger.key)
    expect(BROKEN, ledger, key=Key(0, ELSEWHERE))
    expect(UNCHECKED, ledger, key="nonsense")
    expect(UNCHECKED, ledger, key=str(Key()).replace(Key().id.hex(), "0" * 8))


def test_newer_format() -> None:
    ledger = plain()
    ledger.roll(format=2)
    expect(INTACT, ledger)  # still a tail
    ledger.seal()
    expect(UNCHECKED, ledger)
    ledger.lines.append(b'{"unheard":"of"}\n')
    expect(UNCHECKED, ledger)
    forged = plain()
    forged.roll(format=2)
    forged.key = Key(9)
    forged.seal()
    expect(BROKEN, forged)


# Anchors


def test_cut_tail() -> None:
    ledger = plain()
    for _ in range(2):  # the seal, then its entry
        ledger.lines.pop()
        expect(INTACT, ledger, ledger.receipt(3))
        expect(BROKEN, ledger, ledger.receipt(4))
        expect(BROKEN, ledger, ledger.checkpoint())


def test_cut_that_takes_a_rotation() -> None:
    ledger = plain()
    cut = ledger.files()
    ledger.rotate(Key(1))
    ledger.batch()
    expect(BROKEN, cut, ledger.checkpoints[6])
    expect(UNCHECKED, cut, ledger.checkpoint())
    del ledger.lines[-3:]  # the rotation is there, but unsealed
    expect(UNCHECKED, ledger, ledger.checkpoint())


def test_fork() -> None:
    ledger, fork = plain(), plain()
    ledger.batch(tool="one")
    fork.batch(tool="another")
    fork.batch()
    expect(INTACT, fork, ledger.receipt(4))
    expect(BROKEN, fork, ledger.receipt(5))
    expect(BROKEN, fork, ledger.checkpoint())


def test_bad_anchors() -> None:
    ledger, stranger, other = plain(), plain(), Ledger(Key(0, ELSEWHERE))
    stranger.key = Key(9)
    stranger.batch()
    other.roll()
    other.seal()
    good, unsigned = ledger.checkpoint(), stranger.checkpoint()
    witness = f"— witness.example {forge.b64(bytes(68))}\n"
    expect(INTACT, ledger, good + witness)
    expect(INTACT, ledger, good.replace("\n\n", "\n\n" + witness))
    expect(BROKEN, ledger, other.checkpoint())
    expect(BROKEN, ledger, other.receipt(0))
    expect(BROKEN, ledger, ledger.receipt(1, hash=ledger.leaves[2]))
    expect(BROKEN, ledger, ledger.receipt(3, checkpoint=ledger.checkpoints[3]))
    for anchor in [unsigned, stranger.receipt(5), good.replace("\n5\n", "\n4\n"), "nonsense", "{}"]:
        expect(UNCHECKED, ledger, anchor)
    expect(BROKEN, ledger, unsigned, ledger.receipt(1, seq=2))
    ledger.blank(1)
    expect(BROKEN, ledger, unsigned)  # a broken chain outranks it
