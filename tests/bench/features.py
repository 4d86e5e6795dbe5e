"""Each feature's call beside a plain one of the same size. docs/performance.md has the method."""

import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from databases import Database, Mysql, MysqlServer, Postgres, PostgresServer, Sqlite
from harness import BIN
from pairs import (
    BOOKINGS,
    CALLED,
    FIRST,
    HEADING,
    SELECT,
    Gateway,
    add_bookings,
    compare,
    scratch,
    source,
    statement,
)
from test_oidc import FIXED, PUBLIC, Issuer
from test_pdf import document, shown
from test_tls import CHAIN, OWN, ROOT
from watchers import Collector

CONNECTIONS, ROUND_SECONDS = 64, 0.5
SIZES = 10, 1000
BUDGET = 'budget = "1000000000/day"'
PEOPLE = 'max_subjects = "1000000000/day"'
# Each is a tool of the MCP server over HTTP, unless it names another source.
TOOLS = {
    "plain": BOOKINGS,
    "toon": BOOKINGS,
    "pseudonym": BOOKINGS.replace("redact", "pseudonym"),
    "scrub": BOOKINGS + 'scrub = ["email", "phone", "card", "iban", "secret"]',
    "text": "text = true\nmax_chars = 1000000",
    "unfiltered": f'unfiltered = "It is measured."\n{BUDGET}',
    "budget": BOOKINGS + BUDGET,
    "max_subjects": BOOKINGS + PEOPLE,
    "approval": BOOKINGS + "approval = true",
    "write": BOOKINGS + 'effect = "write"',
    "signed": BOOKINGS + 'source = "signed"',
    "child": BOOKINGS + 'source = "child"',
}
USUAL = 'defaults = { effect = "read", max_items = 1000, max_bytes = "1MiB" }'
APPEND = "INSERT INTO notes (tenant_id, body) VALUES (:tenant, 'Called back.')"
TABLE = '{ tenant = "tenant_id", columns = ["id", "customer_id", "status", "starts", "total"],'
TABLE += ' subjects.customer = "customer_id" }'


def servers_policy(address: str, rows: int) -> str:
    mcp, child = f'url = "http://{address}/mcp"', [str(BIN / "exeat-bench"), "child", str(rows)]
    sources = {
        "crm": f'kind = "mcp"\n{mcp}',
        "signed": f'kind = "mcp"\n{mcp}\nidentity = "jwt"',
        "child": f'kind = "mcp"\ncommand = {json.dumps(child)}',
        "app": f'kind = "http"\nurl = "http://{address}"',
        "folder": 'kind = "files"\nroot = "../../files"\ntypes = ["txt", "pdf"]',
    }
    policy = "".join(f"[sources.{name}]\n{it}\n{USUAL}\n" for name, it in sources.items())
    for name, lines in TOOLS.items():
        usual = 'source = "crm"\n' * ("source =" not in lines)
        policy += f"[tools.{name}]{CALLED}{usual}{lines}\n"
    return f"""{policy}
[tools.web]
source = "app"
description = "List bookings."
request = "GET /bookings?tenant={{tenant}}"
params = {{ status = {{ type = "string" }}, page = {{ type = "integer" }} }}{BOOKINGS}
[tools.file]
source = "folder"
description = "Read a note."
shared = true
text = true
max_chars = 1000000
[catalogues.toon]
tools = ["toon"]
encoding = "toon"
"""


def database_policy(database: Database, rows: int) -> str:
    name = database.engine
    head = f'source = "{name}"\ndescription = "It is measured."'
    return f"""{database.policy(USUAL).replace("sources.db", f"sources.{name}")}
{statement(f"{name}_statement", name, rows)}
[tools.{name}_query]
{head}
tables.bookings = {TABLE}
[tools.{name}_append]
{head}
effect = "append"
sql = "{APPEND}"
"""


def write_files(folder: Path, rows: int) -> None:
    line = "On 2026-03-01 booking 1001 was confirmed at the Harbour branch for 129.50 euros."
    (folder / "note.txt").write_text(f"{line}\n" * rows * 2)
    page = shown(f"({line}) Tj 0 -14 Td " * 20)
    (folder / "note.pdf").write_bytes(document(*[page] * (rows // 10)))


def measure(
    folder: Path, rows: int, databases: list[Database], fleet: str, only: list[str]
) -> None:
    with source(rows) as address, ExitStack() as stack:
        policy = servers_policy(address, rows)
        policy += "".join(database_policy(database, rows) for database in databases)
        issuer = stack.enter_context(closing(Issuer("first")))
        collector = stack.enter_context(closing(Collector()))
        oidc = f'[oidc]\nissuer = "{issuer.name}"\n{FIXED.replace("desk", "all")}'
        (folder / "files").mkdir(parents=True)
        write_files(folder / "files", rows)
        (folder / "chain.pem").write_bytes(CHAIN)
        (folder / "key.pem").write_bytes(OWN.key_pem())
        tls = f'tls = {{ certificate = "{folder}/chain.pem", key = "{folder}/key.pem" }}\n'

        def start(name: str, policy: str, **environment: str) -> Gateway:
            return stack.enter_context(Gateway(folder / name, policy, **environment))

        lone, servers = start("lone", PUBLIC + policy + oidc), servers_policy(address, rows)
        member, secure = start("member", servers + fleet), start("secure", tls + servers)
        traced = start("traced", servers, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)

        sql = SELECT.replace("tenant_id = {tenant} AND ", "").format(rows=rows, **FIRST)
        arguments = {"file": {"path": "note.txt"}}
        for name in (database.engine for database in databases):
            arguments |= {f"{name}_statement": FIRST, f"{name}_query": {"sql": sql}}
            arguments |= {f"{name}_append": {}} if rows == SIZES[0] else {}
        more = {
            "toon": {"key": lone.mint(catalogue="toon")},
            "approval": {"proof": "exeat/approval"},
        }
        calls = [(lone, lone.call_of(it, it, **more.get(it, {}))) for it in [*TOOLS, "web"]]
        calls += [(lone, lone.call_of(name, name, arguments=it)) for name, it in arguments.items()]
        calls += [
            (lone, lone.call_of("pdf", "file", arguments={"path": "note.pdf"})),
            (lone, lone.call_of("oidc", "plain", key=issuer.token())),
            (secure, secure.call_of("tls", "plain", authority=ROOT.pem.decode())),
            (traced, traced.call_of("traces", "plain")),
        ]
        shared = ["plain", "budget", "max_subjects"]
        calls += [(member, member.call_of(f"fleet_{it}", it)) for it in shared]

        print(f"\n{rows} rows\n\n{HEADING}")
        (_, plain), *others = calls
        for gateway, call in others:
            if not only or any(word in call.name for word in only):
                theirs, ours = compare(CONNECTIONS, plain, call, ROUND_SECONDS)
                lone.replies += theirs
                # Nobody approves, so those calls are refused.
                gateway.replies += 0 if call.name == "approval" else ours


def main(only: list[str]) -> None:
    with scratch() as name, PostgresServer() as postgres, MysqlServer() as mysql:
        folder = Path(name)
        databases = [Sqlite(folder / "app.db"), Postgres(postgres), Mysql(mysql)]
        for database in databases:
            add_bookings(database)
            database.run("CREATE TABLE notes (tenant_id varchar(9), body text)")
        for rows in SIZES:
            fleet = f'[fleet]\npostgres = "{postgres.url(Postgres(postgres).name)}"\n'
            measure(folder / str(rows), rows, databases, fleet, only)


if __name__ == "__main__":
    main(sys.argv[1:])
