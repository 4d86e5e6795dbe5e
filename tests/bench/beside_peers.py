"""Exeat beside nginx and Google's MCP Toolbox. docs/performance.md has the method."""

import json
import sys
from pathlib import Path

from databases import Database, Postgres, PostgresServer, Sqlite
from harness import BIN, free_port
from pairs import (
    BOOKINGS,
    CALLED,
    FIRST,
    HEADING,
    SELECT,
    Call,
    Gateway,
    add_bookings,
    compare,
    peak_mib,
    scratch,
    serving,
    source,
    statement,
)

ROUND_SECONDS = 3
NGINX = """
daemon off;
worker_processes auto;
pid FOLDER/pid;
events { worker_connections 4096; }
http {
    access_log FOLDER/access.log;
    keepalive_requests 100000000;
    upstream source { server SOURCE; keepalive 256; keepalive_requests 100000000; }
    server {
        listen 127.0.0.1:PORT reuseport;
        location / {
            proxy_pass http://source;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }
    }
}
"""


def beside_nginx(folder: Path) -> None:
    with source(10) as address:
        port, settings = free_port(), folder / "nginx.conf"
        text = NGINX.replace("SOURCE", address).replace("PORT", str(port))
        settings.write_text(text.replace("FOLDER", str(folder)))
        policy = f'[sources.crm]\nkind = "mcp"\nurl = "http://{address}/mcp"\n'
        policy += f'[tools.list]\nsource = "crm"\neffect = "read"{CALLED}{BOOKINGS}'
        nginx = serving(port, "/usr/sbin/nginx", "-e", "stderr", "-c", settings)
        with nginx, Gateway(folder / "exeat", policy) as gateway:
            theirs = Call("nginx", f"127.0.0.1:{port}", "list", "Harbour")
            ours = gateway.call_of("Exeat", "list")
            for connections in 1, 16, 256:
                gateway.replies += compare(connections, theirs, ours, ROUND_SECONDS)[1]
            print(f"Exeat's peak resident memory: {peak_mib(gateway.process.pid)} MiB")


def beside_toolbox(folder: Path, database: Database, connection: dict[str, str]) -> None:
    add_bookings(database)
    engine, port = database.engine, free_port()
    first = "$1" if engine == "postgres" else "?"
    tool = {
        "type": f"{engine}-sql",
        "source": "db",
        "description": "List bookings.",
        "statement": SELECT.format(tenant="'north'", first=first, rows=10),
        "parameters": [{"name": "first", "type": "integer", "description": "The first id."}],
    }
    parts = [
        {"kind": "source", "name": "db", "type": engine, **connection},
        {"kind": "tool", "name": "list", **tool},
    ]
    settings = folder / f"{engine}.yaml"
    settings.write_text("\n---\n".join(map(json.dumps, parts)))
    # The package's own command would run this in a child.
    [program] = BIN.parent.glob("toolbox/lib/*/site-packages/toolbox_server/bin/toolbox")
    flags = ["--disable-version-check", f"--port={port}", f"--config={settings}"]
    flags += ["--allowed-origins=http://127.0.0.1", "--allowed-hosts=127.0.0.1"]
    policy = database.policy() + statement("list", "db", 10)
    with serving(port, program, *flags) as toolbox, Gateway(folder / engine, policy) as gateway:
        last = {"arguments": FIRST, "proof": "5090,"}
        theirs = Call(f"Toolbox, {engine}", f"127.0.0.1:{port}", "list", **last)
        ours = gateway.call_of(f"Exeat, {engine}", "list", **last)
        for connections in 1, 64:
            gateway.replies += compare(connections, theirs, ours, ROUND_SECONDS)[1]
        peaks = peak_mib(gateway.process.pid), peak_mib(toolbox)
        print("Peak resident memory: Exeat {} MiB, Toolbox {} MiB".format(*peaks))


def main(parts: list[str]) -> None:
    print(HEADING)
    with scratch() as name:
        folder = Path(name)
        if "nginx" in parts:
            beside_nginx(folder)
        if "sqlite" in parts:
            beside_toolbox(folder, Sqlite(folder / "app.db"), {"database": f"{folder}/app.db"})
        if "postgres" in parts:
            with PostgresServer() as server:
                database = Postgres(server)
                address = {"host": "127.0.0.1", "port": str(server.port), "database": database.name}
                beside_toolbox(folder, database, address | {"user": "postgres", "password": "-"})


if __name__ == "__main__":
    main(sys.argv[1:] or ["nginx", "sqlite", "postgres"])
