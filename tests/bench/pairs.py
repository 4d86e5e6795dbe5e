"""What the benchmarks of calls share: a gateway, its sources, and two calls measured in turns."""

import json
import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from databases import Database
from harness import BIN, Deployment, eventually

HEADING = (
    "| connections | path | calls/s | median | p99 | worst | ratio (range) |\n" + "|---" * 7 + "|"
)
BOOKING_FIELDS = ["id", "status", "from", "total", "extra.branch"]
BOOKINGS = f"""
fields = {json.dumps([f"bookings[].{name}" for name in BOOKING_FIELDS])}
redact = ["bookings[].phone"]
subjects.customer = ["bookings[].customer_id"]
cursor = "next_page"
"""
CALLED = """
remote = "list_bookings_0"
params = ["status", "page"]
bind = { tenant_id = "{tenant}" }
"""
SELECT = (
    "SELECT id, customer_id, status, starts, total FROM bookings"
    " WHERE tenant_id = {tenant} AND id >= {first} ORDER BY id LIMIT {rows}"
)
FIRST = {"first": 5000}


@dataclass
class Call:
    name: str
    address: str
    tool: str
    # Every reply must hold this.
    proof: str
    arguments: dict[str, Any] = field(default_factory=lambda: {"status": "confirmed", "page": 1})
    key: str = "k" * 83
    # If the gateway speaks TLS, its authority's certificate as PEM.
    authority: str | None = None


def compare(connections: int, theirs: Call, ours: Call, seconds: float) -> list[int]:
    """Prints both calls' rows, and returns how many replies each got."""
    seconds = float(os.environ.get("ROUND_SECONDS", seconds))
    pair = {"connections": connections, "seconds": seconds}
    text = json.dumps(pair | {"theirs": asdict(theirs), "ours": asdict(ours)})
    output = subprocess.check_output([BIN / "exeat-bench", "pair", text], text=True)
    *rows, replies = output.splitlines()
    print(*rows, sep="\n", flush=True)
    return list(map(int, replies.split()))


def scratch() -> tempfile.TemporaryDirectory[str]:
    """Beside the build, since the temporary folder may be in memory, where a sync is free."""
    return tempfile.TemporaryDirectory(dir=BIN)


class Gateway(Deployment):
    """On leaving, the verified ledger must have a released call for each reply."""

    def __init__(self, root: Path, policy: str, **environment: str) -> None:
        super().__init__(root)
        self.env |= {"EXEAT_LOG": "info", **environment}
        self.key, self.replies = self.start(f'rate = "1000000/s"\n{policy}'), 0

    def call_of(self, name: str, tool: str, **more: Any) -> Call:
        more = {"key": self.key, "proof": '"isError":false', **more}
        return Call(name, f"127.0.0.1:{self.port}", tool, **more)

    def __enter__(self) -> "Gateway":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.stop()
        if failure is None:
            query = [BIN / "exeat-audit", "query", "--no-index", "--outcome=released"]
            command = [*query, "--format=json"]
            with subprocess.Popen(command, cwd=self.home, env=self.env, stdout=-1) as reader:
                recorded = sum(1 for _ in reader.stdout or [])
            assert (reader.returncode, recorded) == (0, self.replies), "the ledger does not match"


def peak_mib(process: int) -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) >> 10


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(port: int, *command: str | Path) -> Iterator[int]:
    """Runs a peer until the end of the block, and gives its process id."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: is_listening(port))
            yield process.pid
        finally:
            process.terminate()


@contextmanager
def source(rows: int) -> Iterator[str]:
    """Gives the address of an MCP server and web service that answers with so many bookings."""
    command = [BIN / "exeat-bench", "source", str(rows), "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(iter(process.stderr or [])).split("/")[2]
        finally:
            process.kill()


def add_bookings(database: Database) -> None:
    """100,000 bookings, of which every tenth is the tenant north's."""
    database.run(
        "CREATE TABLE bookings (id integer PRIMARY KEY, tenant_id varchar(9), customer_id integer,"
        " status varchar(9), starts date, total numeric(8, 2), phone varchar(9))"
    )
    for start in range(0, 100_000, 10_000):
        rows = (
            f"({n}, '{n % 10 or 'north'}', {n % 997}, 'confirmed', '2026-03-01', 129.5, '555-0100')"
            for n in range(start, start + 10_000)
        )
        database.run(f"INSERT INTO bookings VALUES {', '.join(rows)}")
    database.run("CREATE INDEX by_tenant ON bookings (tenant_id, id)")
    database.run("ANALYZE" + " TABLE bookings" * (database.kind == "mysql"))


def statement(name: str, source: str, rows: int) -> str:
    sql = SELECT.format(tenant=":tenant", first=":first", rows=rows)
    return f"""
[tools.{name}]
source = "{source}"
effect = "read"
sql = "{sql}"
params.first = {{ type = "integer" }}
subjects.customer = "customer_id"
max_items = {rows}
"""
