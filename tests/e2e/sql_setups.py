"""Tables, tools and gateways that the tests of databases start from."""

import json
import re
import socket
import subprocess
from contextlib import contextmanager

from harness import Deployment, tool_call

CLICKHOUSE_TYPES = {
    "bigint": "Nullable(Int64)",
    "text": "Nullable(String)",
    "uuid": "UUID",
    "json": "String",
    "float8": "Float64",
}


def table(database, name, columns, rows=None):
    """The columns have PostgreSQL's types, and `rows` is what follows VALUES."""
    engine = ""
    if database.engine == "clickhouse":
        columns = re.sub(r"\w+", lambda word: CLICKHOUSE_TYPES.get(word[0], word[0]), columns)
        columns, engine = columns.replace(" PRIMARY KEY", ""), "ENGINE = MergeTree ORDER BY ()"
    if database.engine == "mysql":
        columns = re.sub(r"\buuid\b", "char(36)", columns)
    database.run(f"CREATE TABLE {name} ({columns}) {engine}")
    if rows:
        database.run(f"INSERT INTO {name} VALUES {rows}")


def query_tool(*lines, name="query"):
    return "\n".join(["", f"[tools.{name}]", 'source = "db"', 'effect = "read"', *lines, ""])


def statement(name, sql, *lines, effect="read"):
    head = [f"[tools.{name}]", 'source = "db"', f'effect = "{effect}"', f"sql = {json.dumps(sql)}"]
    return "\n".join(["", *head, *lines, ""])


def ask(gateway, sql, key=None, tool="query"):
    return gateway.call(key or gateway.key, tool, {"sql": sql})


def rows(gateway, sql, key=None, tool="query"):
    return ask(gateway, sql, key, tool).data["rows"]


def serve(gateway, database, tools, source="", top=""):
    gateway.db = database
    gateway.key = gateway.start('rate = "10000/s"\n' + database.policy(source) + tools, top)
    return gateway


@contextmanager
def shared(tmp_path_factory, database, tools, source=""):
    """For a module's tests that do not disturb each other."""
    gateway = Deployment(tmp_path_factory.mktemp("shared"))
    try:
        yield serve(gateway, database, tools, source)
        assert "panicked" not in gateway.log
        gateway.verify()
    finally:
        if gateway.process:
            gateway.stop()


def begin_call(gateway, name, arguments):
    """Sends a call, and gives its socket. Closing that is a hang-up."""
    body = json.dumps(tool_call(name, arguments))
    head = ["POST /mcp HTTP/1.1", "Host: localhost", f"Authorization: Bearer {gateway.key}"]
    head += ["Content-Type: application/json", f"Content-Length: {len(body)}", "", body]
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=60)
    connection.sendall("\r\n".join(head).encode())
    return connection


def on(*engines):
    """For `pytest.mark.parametrize`: the `database` fixture, of these engines only."""
    return {"argnames": "database", "argvalues": engines, "indirect": True}


def children(gateway):
    """The ids of its processes."""
    command = ["ps", "-o", "pid=", "--ppid", str(gateway.process.pid)]
    return [int(it) for it in subprocess.run(command, capture_output=True).stdout.split()]
