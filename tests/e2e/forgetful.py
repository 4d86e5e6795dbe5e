"""A gateway with two tenants whose calls concern customers, for the tests of `exeat ledger`.

Tests import it before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import json
import shutil
from contextlib import contextmanager, suppress

import pytest
import verify as second_verifier
from harness import faketime_library
from scripted import prose, structured
from setups import ALL, tool

ERASE = ["ledger", "erase", "--tenant=north", "--subject=customer:42"]
SUBJECTS = 'subjects.customer = ["people[].id"]'


class Office:
    """`find` and `book` answer with the customers `ids`. `jot` and `fail` record no subjects."""

    def __init__(self, deployment, source):
        self.deployment, self.source, self.receipts = deployment, source, []
        self.ledger, self.state = deployment.home / "ledger", deployment.root / "state"
        for name in "find", "book", "jot":
            source.add(name, self.answer, ids="array", note="string")
        source.add("fail", lambda _: prose("no licence for Zoë O'Hara", True), note="string")
        self.keep("")
        self.keys = {tenant: deployment.mint(tenant=tenant) for tenant in ("north", "south")}

    @staticmethod
    def answer(arguments):
        return structured({"people": [{"id": id} for id in arguments.get("ids", [])]})

    def keep(self, retention):
        usual = 'params = ["ids", "note"]', 'fields = ["people[].id"]'
        tools = [
            tool("find", *usual, SUBJECTS),
            tool("book", *usual, SUBJECTS, effect="write"),
            tool("jot", *usual, 'budget = "1000/day"'),
            tool("rare", *usual, 'remote = "jot"', 'budget = "1/day"'),
            tool("fail", 'params = ["note"]', "fields = []"),
        ]
        policy = f"{self.source.policy}{''.join(tools)}{ALL}[ledger]\n{retention}\n"
        self.deployment.write_policy('rate = "100000/s"\n' + policy)

    def call(self, name, *ids, note="", tenant="north"):
        """Returns the entry's number, and keeps the receipt."""
        arguments = {"note": note} | ({"ids": ids} if ids else {})
        reply = self.deployment.call(self.keys[tenant], name, arguments)
        self.receipts.append(reply.receipt)
        return reply.receipt["seq"]

    @contextmanager
    def serving(self):
        self.deployment.serve()
        yield
        assert self.deployment.stop() == 0

    @contextmanager
    def days_from_now(self, days):
        usual = self.deployment.env
        fake = {"FAKETIME": f"{days:+}d", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        self.deployment.env = usual | fake | {"LD_PRELOAD": faketime_library()}
        yield
        self.deployment.env = usual

    def lines(self, ledger="ledger"):
        """Entries and stubs by their number, straight from the files."""
        segments = sorted((self.deployment.home / ledger).glob("*.jsonl"))
        lines = [json.loads(line) for file in segments for line in file.read_bytes().splitlines()]
        return [line for line in lines if "seal" not in line]

    def entries(self, kind):
        entries = [line["entry"] for line in self.lines() if "entry" in line]
        return [entry for entry in entries if entry["kind"] == kind]

    def erased(self, ledger="ledger"):
        lines = enumerate(self.lines(ledger))
        return [seq for seq, line in lines if "entry" in line and line["detail"] is None]

    def pruned(self, ledger="ledger"):
        return [seq for seq, line in enumerate(self.lines(ledger)) if "pruned" in line]

    def files_with(self, text):
        """In the deployment, its state folder and its log."""
        places = self.deployment.home, self.state
        files = [file for place in places for file in place.rglob("*") if file.is_file()]
        files += self.deployment.root.glob("log")
        holding = []
        for file in files:
            # A running gateway renames its temporary files.
            with suppress(FileNotFoundError):
                holding += [file.name] if text.encode() in file.read_bytes() else []
        return holding

    def verify(self, code=0):
        """With both verifiers, against every receipt so far."""
        self.deployment.verify(self.receipts, code=code)
        files = [self.deployment.root / f"receipt-{n}" for n in range(len(self.receipts))]
        for file, receipt in zip(files, self.receipts, strict=True):
            file.write_text(json.dumps(receipt))
        key = self.deployment.home / "ledger.pub"
        verdict = second_verifier.verify(self.ledger, key, *files)
        assert verdict[0] == code, verdict

    def back_up(self, *folders):
        """Returns a function that puts them back as they are now."""
        backup = self.deployment.root / "backup"
        for folder in folders:
            shutil.copytree(folder, backup / folder.name, ignore=shutil.ignore_patterns("*.sock"))

        def restore():
            for folder in folders:
                shutil.rmtree(folder)
                shutil.copytree(backup / folder.name, folder)

        return restore


@pytest.fixture
def office(deployment, source):
    """Has a policy and keys, and is not serving yet."""
    return Office(deployment, source)
