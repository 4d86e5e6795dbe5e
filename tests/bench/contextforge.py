"""Runs IBM's ContextForge in the current folder, in front of the source at the given address."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

SECRETS = [
    "JWT_SECRET_KEY",
    "AUTH_ENCRYPTION_SECRET",
    "BASIC_AUTH_PASSWORD",
    "PLATFORM_ADMIN_PASSWORD",
    "DEFAULT_USER_PASSWORD",
]
# At its defaults it refuses a source on loopback, and more than 100 calls a minute.
CHANGED = {"SSRF_ALLOW_LOCALHOST": "true", "RATE_LIMITING_ENABLED": "false"}


def register(port: int, source: str) -> None:
    """Adds the source, and announces the address, key and tool to call."""
    mint = "-m mcpgateway.utils.create_jwt_token --username admin@example.com --admin --exp 60"
    key = subprocess.check_output([sys.executable, *mint.split()], text=True).split()[-1]
    deadline = time.monotonic() + 300
    while not is_listening(port) and time.monotonic() < deadline:
        time.sleep(0.5)
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/gateways",
        json.dumps(
            {"name": "crm", "url": f"http://{source}/mcp", "transport": "STREAMABLEHTTP"}
        ).encode(),
        {"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
    )
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    print(f"mcp=http://127.0.0.1:{port}/mcp key={key} tool=crm-list-bookings-0", file=sys.stderr)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> None:
    os.environ.update(CHANGED | {name: f"Aa1!{secrets.token_urlsafe(32)}" for name in SECRETS})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    if os.fork() == 0:
        return register(port, sys.argv[1])
    # In this process, so that the benchmark reads its memory, and ends it.
    log = os.open("log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    program = Path(sys.executable).with_name("mcpgateway")
    os.execv(program, [program, "--host", "127.0.0.1", "--port", str(port)])


main()
