"""What tests/soak runs: heavy loads, then rounds of upsets each measured at rest."""

import argparse
import contextlib
import itertools
import json
import random
import re
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loads
from harness import BIN, Deployment, eventually
from operating import connect, reload, reply_on, request_bytes
from sql_setups import children
from stand_in import StandIn

ROUNDS = 4
# Threads' stacks and the allocator's pages fill for about this many turns of the upsets. That
# would read as a leak.
WARM_UP_TURNS = 8
CALLERS, PAUSE_SECONDS = 6, 0.04
MEMORY_CAP_MIB, LOADS_MIB = 256, 512
# What the allocator may gain after the first round.
MEMORY_SLACK_MIB = 8
TENANTS = ["north", "south"]
# `steady` has a child for each tenant, and is only ever replaced by reloads. The others are killed.
SOURCES = {"steady": "legacy-stdio", "child": "modern-stdio", "server": "legacy-http"}
# Each tenant's one user has a child at two sources, and each child has a watchdog.
CHILDREN = 2 * 2 * len(TENANTS)
OF_A_DYING_SOURCE = {None, "source_unavailable", "outcome_unknown"}


class Soak:
    def __init__(self, root):
        self.gateway = Deployment(root)
        # Each thread's stack counts against the cap, so their number must not follow the machine's.
        self.gateway.env |= {"EXEAT_LOG": "info", "TOKIO_WORKER_THREADS": "2"}
        self.apps = {name: StandIn(root / name, kind) for name, kind in SOURCES.items()}
        self.numbers, self.random = itertools.count(), random.Random(1)
        self.receipts, self.lock = (root / "receipts.jsonl").open("w"), threading.Lock()
        self.done, self.answers = Counter(), Counter()
        self.argument, self.max_items = 0, 50
        self.write_policy()
        self.keys = [self.gateway.mint(tenant=tenant) for tenant in TENANTS]

    def write_policy(self, spoil=lambda text: text):
        text = 'rate = "1000/s"\nmax_request_bytes = "512KiB"\nclient_timeout = "5s"\n'
        for name, app in self.apps.items():
            arguments = ["{tenant}", f"a{self.argument}"] if name == "steady" else []
            settings = f'max_response_bytes = "256KiB"\ndefaults.max_items = {self.max_items}'
            tools = ["echo", "wait", "crash", "big"]
            part = app.policy(*tools, settings=settings, arguments=arguments)
            part = part.replace("shared = true", "") if arguments else part
            part = part.replace("sources.app", f"sources.{name}").replace('"app"', f'"{name}"')
            text += part.replace("[tools.", f"[tools.{name}_")
        self.gateway.write_policy(spoil(text + '\n[catalogues.all]\ntools = ["*"]\n'))

    def unique(self):
        return f"call-{next(self.numbers)}"

    def keep(self, reply):
        assert reply.receipt, reply.body
        with self.lock:
            self.receipts.write(json.dumps(reply.receipt) + "\n")
            self.answers[reply.reason or "released"] += 1
        return reply

    def call(self, tool, text, key=None):
        return self.keep(self.gateway.call(key or self.keys[0], tool, {"text": text}))

    def keep_calling(self, key, over):
        """On one connection, which must never break."""
        with connect(self.gateway.port) as connection:
            for name, ending in itertools.cycle(itertools.product(SOURCES, ["", "_write"])):
                if over.wait(PAUSE_SECONDS):
                    return
                text = self.unique()
                connection.sendall(request_bytes(key, f"{name}_echo{ending}", {"text": text}))
                reply = self.keep(reply_on(connection))
                assert reply.reason in ({None} if name == "steady" else OF_A_DYING_SOURCE), reply
                assert reply.reason or reply.data["text"] == text, reply

    def reload_tools(self):
        self.max_items = self.random.randrange(10, 1000)
        self.write_policy()
        assert reload(self.gateway)

    def reload_source(self):
        self.argument += 1
        self.write_policy()
        assert reload(self.gateway)

    def reload_unparsable(self):
        self.write_policy(lambda text: text + "[[[")
        assert not reload(self.gateway)

    def reload_misfit(self):
        """Its source is new too, so children are started to try it."""
        self.argument += 1
        self.write_policy(lambda text: text.replace('remote = "big"', 'remote = "absent"', 1))
        self.argument -= 1
        assert not reload(self.gateway)

    def kill_child(self):
        assert self.call("child_crash", self.unique()).reason == "source_unavailable"

    def kill_server(self):
        self.apps["server"].revive()

    def hang_up(self):
        for name, ending in itertools.product(SOURCES, ["", "_write"]):
            gate = self.unique()
            request = request_bytes(self.keys[1], f"{name}_wait{ending}", {"text": gate})
            sent = self.random.choice([len(request), self.random.randrange(len(request))])
            with connect(self.gateway.port, request[:sent]):
                time.sleep(self.random.uniform(0, 0.03))
            self.apps[name].open(gate)

    def send_too_much(self):
        assert self.call("steady_echo", "x" * (600 << 10)).reason == "too_large"
        assert self.call("steady_big", str(300_000 + next(self.numbers))).reason == "too_large"
        head = b"POST /mcp HTTP/1.1\r\nPadding: " + b"x" * (80 << 10)
        with contextlib.suppress(ConnectionError), connect(self.gateway.port, head) as connection:
            assert reply_on(connection).status == 431

    def round(self, seconds):
        upsets = [self.reload_tools, self.kill_child, self.reload_source, self.hang_up]
        upsets += [self.reload_unparsable, self.kill_server, self.reload_misfit, self.send_too_much]
        over, end = threading.Event(), time.monotonic() + seconds
        with ThreadPoolExecutor(CALLERS) as pool:
            keys = itertools.islice(itertools.cycle(self.keys), CALLERS)
            callers = [pool.submit(self.keep_calling, key, over) for key in keys]
            try:
                for number, upset in enumerate(itertools.cycle(upsets)):
                    is_over = number >= len(upsets) and time.monotonic() > end
                    if is_over or any(caller.done() for caller in callers):
                        break
                    upset()
                    self.done[upset.__name__] += 1
                    time.sleep(0.3)
            finally:
                over.set()
        for caller in callers:
            caller.result()

    def wait_for(self, source, key):
        eventually(lambda: self.call(f"{source}_echo", self.unique(), key).reason is None)

    def at_rest(self, most_descriptors):
        """Memory in MiB, descriptors and children, once every source is back."""
        for name, key in itertools.product(SOURCES, self.keys):
            self.wait_for(name, key)
        with contextlib.suppress(AssertionError):
            eventually(lambda: self.children() == CHILDREN)
            eventually(lambda: self.descriptors() <= most_descriptors)
        return self.mebibytes("RssAnon"), self.descriptors(), self.children()

    def mebibytes(self, name):
        status = (self.process / "status").read_text()
        return int(re.search(rf"{name}:\s+(\d+)", status)[1]) / 1024

    def descriptors(self):
        """The least of a few looks, since a chore may have a file open."""
        looks = (time.sleep(0.02) or len(list((self.process / "fd").iterdir())) for _ in range(10))
        return min(looks)

    def children(self):
        """Those that were not reaped count too."""
        return len(children(self.gateway))

    def check_the_ledger(self):
        self.receipts.close()
        self.gateway.audit("verify", "--receipt", self.receipts.name)
        print(f"{self.answers.total()} receipts verify: {dict(self.answers.most_common())}")
        command = [BIN / "exeat-audit", "query", "--kind=call", "--format=json"]
        options = {"cwd": self.gateway.home, "env": self.gateway.env, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, **options) as query:
            entries = map(json.loads, query.stdout)
            recorded = Counter(entry["arguments"] for entry in entries if "tool" in entry)
        reached = [text for app in self.apps.values() for _, text in app.calls()]
        lost = [text for text in reached if recorded[json.dumps({"text": text})] != 1]
        print(f"{len(reached)} calls reached a source, and {len(lost)} of them lack their entry")
        assert reached and not lost, lost[:10]

    def run(self, minutes):
        self.gateway.serve(["prlimit", f"--data={MEMORY_CAP_MIB << 20}"])
        self.process = Path(f"/proc/{self.gateway.process.pid}")
        print(f"{minutes:g} minutes of {BIN / 'exeat'}, under a cap of {MEMORY_CAP_MIB} MiB")
        print("round  replies  heap MiB  descriptors  children")
        for _ in range(WARM_UP_TURNS):
            self.round(seconds=0)
        rests = []
        for number in range(1, ROUNDS + 1):
            self.round(minutes * 60 / ROUNDS)
            rests.append(self.at_rest(rests[0][1] if rests else float("inf")))
            line = "{:5} {:8} {:9.1f} {:12} {:9}".format(number, self.answers.total(), *rests[-1])
            print(line, flush=True)
        print(f"peak resident memory: {self.mebibytes('VmHWM'):.1f} MiB")
        print(f"upsets: {dict(self.done)}")
        assert self.gateway.metric("exeat_calls_in_flight") == 0
        assert self.gateway.stop() == 0 and "panicked" not in self.gateway.log
        self.check_the_ledger()
        memory, descriptors, children = zip(*rests, strict=True)
        assert memory[-1] <= memory[0] + MEMORY_SLACK_MIB, "memory has grown"
        assert max(descriptors) == descriptors[0], "descriptors have grown"
        assert set(children) == {CHILDREN}, "children were left"
        assert not self.apps["steady"].running() + self.apps["child"].running()
        print("flat, and nothing lost")

    def close(self):
        if self.gateway.process:
            print(*self.gateway.log.splitlines()[-20:], sep="\n")
            self.gateway.stop()
        self.apps["server"].listener.close()


def heavy_loads(root, kinds):
    """Each of them twice, on one gateway that has the default settings."""
    gateway = Deployment(root)
    with loads.Crowd(gateway, *kinds) as crowd:
        for load in crowd.loads * 2:
            with watching_health(gateway) as waits:
                said = load.run()
            print(
                f"{said}. Peak: {crowd.peak_mebibytes():.0f} MiB; /healthz: {max(waits):.2f} s",
                flush=True,
            )
        assert crowd.peak_mebibytes() < LOADS_MIB, "the loads took too much memory"
    gateway.verify()


@contextlib.contextmanager
def watching_health(gateway):
    """Gives how long each answer of /healthz took."""
    waits, over = [], threading.Event()

    def watch():
        while not (waits and over.wait(0.05)):
            start = time.monotonic()
            assert gateway.health("/healthz").status == 200
            waits.append(time.monotonic() - start)

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield waits
        finally:
            over.set()
    watcher.result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="tests/soak")
    parser.add_argument("minutes", type=float, nargs="?", default=20)
    parser.add_argument("--no-loads", action="store_true", help="leave out the heavy loads")
    options = parser.parse_args()
    for kinds in [] if options.no_loads else [loads.LONE, loads.IN_A_FLEET]:
        with tempfile.TemporaryDirectory() as folder:
            heavy_loads(Path(folder), kinds)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Soak(Path(folder))) as soak:
        soak.run(options.minutes)
