"""Runs the real programs in a temporary deployment, on loopback."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
BIN = Path(os.environ["EXEAT_BIN"])
NODE_24 = BIN.parent / "node" / "bin" / "node"
# Lines that follow this in a policy, up to its first table, are more [server] settings.
SERVER = '[server]\nlisten = "127.0.0.1:0"\nmetrics = "127.0.0.1:0"\n'


@cache
def install(*tools):
    """Has tests/setup install those of the tools that are missing."""
    env = os.environ | {"CARGO_TARGET_DIR": str(BIN.parent)}
    subprocess.run([REPOSITORY / "tests/setup", *tools], env=env, check=True)


def faketime_library():
    """The `faketime` command would take the signals that are meant for the gateway. It also fails
    if a killed process with the same id left its semaphore behind."""
    install("faketime")
    found = sorted(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    assert found, "libfaketime is not installed"
    return str(found[0])


def free_port():
    """A port for a server that cannot choose its own. It stays bound here, so the system gives it
    to nobody else, even while that server restarts. A server with SO_REUSEADDR can listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    holder.detach()
    return port


def eventually(condition, seconds=30):
    """Returns the condition's first true value. The limit only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def tool_call(name, arguments=None, id=1, **params):
    params = {"name": name, "arguments": {} if arguments is None else arguments, **params}
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def result(self):
        assert "result" in self.json, self.body
        return self.json["result"]

    @property
    def meta(self):
        return self.json["error"]["data"] if "error" in self.json else self.result["_meta"]

    @property
    def reason(self):
        return self.meta.get("exeat/reason")

    @property
    def receipt(self):
        return self.meta.get("exeat/receipt")

    @property
    def text(self):
        return self.result["content"][0]["text"]

    @property
    def data(self):
        assert self.reason is None, self.body
        return self.result["structuredContent"]


class Deployment:
    def __init__(self, root):
        self.root = root
        self.home = root / "deployment"
        folders = {"XDG_STATE_HOME": str(root / "state"), "XDG_CACHE_HOME": str(root / "cache")}
        self.env = {**os.environ, **folders, "EXEAT_LOG": "debug"}
        self.process = None
        self.home.mkdir(parents=True)
        self.exeat("init", ".")

    def run(self, program, *arguments, code=0):
        """`code=None` accepts any exit code."""
        command = [BIN / program, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.home, env=self.env, capture_output=True, text=True, timeout=120
        )
        assert code in (None, done.returncode), f"{done.returncode}: {done.stdout}{done.stderr}"
        return done

    def exeat(self, *arguments, code=0):
        return self.run("exeat", *arguments, code=code)

    def audit(self, *arguments, code=0):
        return self.run("exeat-audit", *arguments, code=code)

    def write_policy(self, text, top=""):
        (self.home / "exeat.toml").write_text(top + SERVER + text)

    def mint(
        self, *more, tenant="north", agent="helper", user="u-17", role="clerk", catalogue="all"
    ):
        grant = {"tenant": tenant, "agent": agent, "user": user, "role": role}
        flags = [f"--{name}={value}" for name, value in grant.items() if value is not None]
        return self.exeat("key", "mint", *flags, "--catalogue", catalogue, *more).stdout.strip()

    def start(self, policy, top=""):
        """Serves the policy with a catalogue `all` of every tool, and returns a key to it."""
        self.write_policy(policy + '\n[catalogues.all]\ntools = ["*"]\n', top)
        key = self.mint(tenant=None if "single" in top else "north")
        self.serve()
        return key

    def serve(self, wrapper=(), seconds=30):
        """`wrapper` is a command to run the gateway under, such as strace."""
        with (self.root / "log").open("ab") as log:
            earlier = log.tell()
            self.process = subprocess.Popen(
                [*wrapper, BIN / "exeat", "serve"],
                cwd=self.home,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            )

        def listening():
            log = (self.root / "log").read_bytes()[earlier:].decode()
            assert self.process.poll() is None, log
            return re.search(r"mcp\W+https?://[\d.]+:(\d+)/mcp\W+metrics\W+\S+?:(\d+)/", log)

        self.port, self.metrics_port = map(int, eventually(listening, seconds).groups())
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def stop(self, how=signal.SIGTERM):
        """Signals the process group that `serve` started, and returns the exit code."""
        process, self.process = self.process, None
        if process.poll() is None:
            os.killpg(process.pid, how)
        return process.wait(timeout=60)

    @property
    def log(self):
        return (self.root / "log").read_text()

    def request(self, method, path, body=None, headers=None, port=None):
        connection = http.client.HTTPConnection("127.0.0.1", port or self.port, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def post(self, key, body, headers=None):
        """`body` is bytes, or a value to send as JSON. A header that is None is left out."""
        usual = {"Authorization": key and f"Bearer {key}", "Content-Type": "application/json"}
        headers = {name: value for name, value in (usual | (headers or {})).items() if value}
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.request("POST", "/mcp", body, headers)

    def call(self, key, name, arguments=None, **more):
        return self.post(key, tool_call(name, arguments, **more))

    def tools(self, key):
        listed = self.post(key, {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
        return {tool["name"]: tool for tool in listed.result["tools"]}

    def health(self, path):
        return self.request("GET", path, port=self.metrics_port)

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        series = re.findall(
            rf"^{name}(\{{.*\}})? (\S+)$", self.health("/metrics").body.decode(), re.M
        )
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for have, value in series if all(pair in have for pair in wanted))

    def query(self, *filters):
        lines = self.audit("query", "--format", "json", *filters).stdout.split("\n")
        return [json.loads(line) for line in lines if line]

    def entry(self, reply):
        """The entry that a reply's receipt names."""
        return json.loads(self.audit("show", reply.receipt["seq"], "--format", "json").stdout)

    def verify(self, receipts=(), code=0):
        file = self.root / "receipts.jsonl"
        file.write_text("".join(json.dumps(receipt) + "\n" for receipt in receipts))
        flags = ["--receipt", file] if receipts else []
        if (self.home / "secrets/fleet.json").exists():
            flags += ["--gateway", (self.home / "ledger.pub").read_text().split("+")[0]]
        return self.audit("verify", *flags, code=code)
