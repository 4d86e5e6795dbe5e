"""An auditor of a whole fleet, and the policy that the tests of peers share."""

import json
import os
import subprocess

from harness import BIN, Deployment, eventually
from scripted import structured
from setups import tool

FAST = 'rate = "100000/s"\n'


def policy(source):
    """`find` and `pay` answer with the customer `id`, and `pay` needs approval."""
    for name in "find", "pay":
        source.add(name, lambda it: structured({"id": it["id"]}), id="string", note="string")
    usual = 'params = ["id", "note"]', 'fields = ["id"]', 'subjects.customer = ["id"]'
    pay = tool("pay", *usual, "approval = true", effect="write")
    return FAST + source.policy + tool("find", *usual) + pay


def find(gateway, key, id="42", note=""):
    reply = gateway.call(key, "find", {"id": id, "note": note})
    assert reply.reason is None, reply.body
    return reply


def size(gateway):
    return int(gateway.audit("checkpoint").stdout.splitlines()[1])


def note_file(witness, gateway):
    return witness.home / "ledger/peers" / (gateway.origin.replace("/", "-") + ".note")


def cosigned(witness, gateway):
    """How many of the gateway's entries the witness has cosigned."""
    file = note_file(witness, gateway)
    return int(file.read_text().splitlines()[1]) if file.exists() else 0


def settle(*gateways):
    """Waits until each has cosigned all that the others have written."""
    pairs = [(one, other) for one in gateways for other in gateways if one is not other]
    eventually(lambda: all(cosigned(one, other) == size(other) for one, other in pairs))


class Auditor:
    """Has a folder and a memory of its own, and every gateway's key in one file."""

    def __init__(self, fleet, root=None, keys=None):
        """With `root` and `keys`, `fleet` need only be the ledgers' places."""
        self.fleet, self.home = fleet, (root or fleet.root) / "auditor"
        self.home.mkdir()
        self.env = os.environ | {f"XDG_{it}_HOME": str(self.home) for it in ("STATE", "CACHE")}
        self.take_keys(keys)

    def take_keys(self, keys=None):
        keys = keys or self.fleet[0].exeat("fleet", "list", "--keys").stdout
        (self.home / "fleet.pub").write_text(keys)

    def run(self, *arguments, code=0, ledgers=None):
        """`ledgers` are gateways, folders or addresses. By default, every gateway's present one."""
        places = [
            it.home / "ledger" if isinstance(it, Deployment) else it for it in ledgers or self.fleet
        ]
        flags = ["--key=fleet.pub", *[f"--ledger={place}" for place in places]]
        command = [BIN / "exeat-audit", *flags, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.home, env=self.env, capture_output=True, text=True, timeout=120
        )
        assert code in (None, done.returncode), f"{done.returncode}: {done.stdout}{done.stderr}"
        return done

    def rows(self, *arguments, **more):
        lines = self.run(*arguments, "--format=json", **more).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def verify(self, *arguments, **more):
        """The reports by gateway, and the fleet's."""
        *reports, fleet = self.rows("verify", *arguments, **more)
        return {report["gateway"]: report for report in reports}, fleet
