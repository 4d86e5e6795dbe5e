"""Runs a folder of examples/ as it is, but for its ports, and calls it with the official client."""

import asyncio
import re
import shutil

import httpx2
from harness import REPOSITORY
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client


def install(deployment, name):
    shutil.copytree(REPOSITORY / "examples" / name, deployment.home, dirs_exist_ok=True)


def move_ports(deployment, source_port):
    """The gateway takes free ones, and its one web service is at `source_port`."""
    file = deployment.home / "exeat.toml"
    text = re.sub(r'"127.0.0.1:\d+"', '"127.0.0.1:0"', file.read_text())
    file.write_text(re.sub(r"//127.0.0.1:\d+", f"//127.0.0.1:{source_port}", text))


class Agent:
    def __init__(self, deployment, key, headers=None):
        self.url = deployment.url
        self.headers = {"Authorization": f"Bearer {key}", **(headers or {})}

    def session(self, work):
        """`work` takes the client. A JSON-RPC error is returned."""

        async def run():
            http = httpx2.AsyncClient(headers=self.headers, timeout=60, trust_env=False)
            async with http, Client(streamable_http_client(self.url, http_client=http)) as client:
                try:
                    return await work(client)
                except MCPError as error:
                    return error.error

        return asyncio.run(run())

    def call(self, name, arguments=None):
        return self.session(lambda client: client.call_tool(name, arguments or {}))

    def data(self, name, arguments=None):
        result = self.call(name, arguments)
        assert not result.is_error, result
        return result.structured_content

    def reason(self, name, arguments=None):
        return self.call(name, arguments).meta.get("exeat/reason")
