#!/usr/bin/env python3
"""Counts the tokens that `encoding = "toon"` saves, on replies from the real gateway.

Run `cargo build` first. The tokenizer and TOON's reference decoder go in a temporary folder.
"""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
os.environ.setdefault("EXEAT_BIN", str(HERE.parents[1] / "target" / "debug"))
sys.path.insert(0, str(HERE.parent / "e2e"))

from harness import Deployment  # noqa: E402
from scripted import Source, structured  # noqa: E402
from setups import initialize  # noqa: E402

PACKAGES = ["gpt-tokenizer@4.1.2", "@toon-format/toon@4.4.0"]
POLICY = """
[tools.say]
source = "app"
effect = "read"
shared = true
params = ["it"]
unfiltered = "Made-up data."
budget = "100/day"

[sources.db]
kind = "sqlite"
path = "fleet.db"

[tools.query]
source = "db"
effect = "read"
tables.bookings = { shared = true, columns = ["id", "day", "status", "branch", "total", "paid"] }

[catalogues.json]
tools = ["*"]

[catalogues.toon]
tools = ["*"]
encoding = "toon"
"""
WORDS = ["the", "car", "was", "returned", "late", "with", "a", "scratch,", "and", "no", "fuel."]
AWKWARD = ["", " a", "007", "+1", "1e5", ".5", "true", "null", "-", "- a", "#", "a,b", "a: b"]
AWKWARD += ["[2]", "{a}", '"', "\\", "a\nb", "\t", "\0", "\x85", "\xa0a", "\u2028", "\ufeff", "🚗"]

Json = dict[str, Any]


def booking(chance: random.Random, number: int) -> Json:
    return {
        "id": 1000 + number,
        "day": f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
        "status": chance.choice(["open", "closed", "cancelled"]),
        "branch": chance.choice(["Airport", "Harbour", "Old Town"]),
        "total": chance.randint(2000, 90000) / 100,
        "paid": chance.random() < 0.7,
    }


def shapes(chance: random.Random, rows: list[Json]) -> dict[str, Json]:
    nested = [row | {"car": {"class": "compact", "seats": chance.randint(2, 7)}} for row in rows]
    ragged = [{k: v for k, v in row.items() if k == "id" or chance.random() < 0.7} for row in rows]
    listing = [row | {"extras": chance.sample(["gps", "seat", "chains"], 2)} for row in rows]
    notes = [{"id": n, "body": " ".join(chance.choices(WORDS, k=80))} for n in range(10)]
    return {
        "50 like objects, 6 fields": {"bookings": rows},
        "5 of them": {"bookings": rows[:5]},
        "50, each with an object inside": {"bookings": nested},
        "50, each with a list inside": {"bookings": listing},
        "50 with differing keys": {"bookings": ragged},
        "one object": rows[0],
        "10 notes of 80 words": {"notes": notes},
        "awkward texts and keys": {"a": [rows[0] | {"v": it} for it in AWKWARD]}
        | {"b": dict.fromkeys(AWKWARD, 1), "c": AWKWARD},
    }


def replies(root: Path) -> dict[str, list[str]]:
    """For each shape, its text as JSON and as TOON."""
    chance = random.Random(1)
    rows = [booking(chance, number) for number in range(50)]
    gateway, source = Deployment(root), Source()
    source.add("say", lambda sent: structured(sent["it"]), it="object")
    with closing(sqlite3.connect(gateway.home / "fleet.db")) as database, database:
        database.execute("CREATE TABLE bookings (id, day, status, branch, total, paid)")
        database.executemany(
            "INSERT INTO bookings VALUES (:id, :day, :status, :branch, :total, :paid)", rows
        )
    gateway.write_policy(source.policy + POLICY)
    keys = [gateway.mint(catalogue=name) for name in ["json", "toon"]]
    calls: dict[str, tuple[str, Json]] = {
        name: ("say", {"it": value}) for name, value in shapes(chance, rows).items()
    }
    calls["SQL: 50 rows, 6 columns"] = ("query", {"sql": "SELECT * FROM bookings"})
    gateway.serve()
    try:
        texts = {name: [gateway.call(k, *call).text for k in keys] for name, call in calls.items()}
        # Rows stay JSON. To show why, the same values also go through as objects.
        columns, cells = json.loads(texts["SQL: 50 rows, 6 columns"][0]).values()
        named = {"rows": [dict(zip(columns, row, strict=True)) for row in cells]}
        texts["those rows as objects"] = [gateway.call(k, "say", {"it": named}).text for k in keys]
        told = [gateway.post(key, initialize()).result["instructions"] for key in keys]
        return texts | {"instructions": told}
    finally:
        gateway.stop()
        source.close()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        pairs = [
            {"name": name, "json": a, "toon": b, "decodes": a != b and name != "instructions"}
            for name, (a, b) in replies(Path(folder)).items()
        ]
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder]
        subprocess.run([*install, *PACKAGES], check=True)
        script = shutil.copy(HERE / "tokens.mjs", folder)
        counts = subprocess.check_output(["node", script], input=json.dumps(pairs).encode())
    print("| result | JSON | TOON | change |\n|---|--:|--:|--:|")
    for pair, count in zip(pairs, json.loads(counts), strict=True):
        if pair["decodes"] and count["decoded"] != json.loads(str(pair["json"])):
            sys.exit(f"{pair['name']}: the reference decoder reads another value")
        change = f"{count['toon'] / count['json'] - 1:+.0%}"
        change = "stays JSON" if pair["json"] == pair["toon"] else change
        print(f"| {pair['name']} | {count['json']} | {count['toon']} | {change} |")


if __name__ == "__main__":
    main()
