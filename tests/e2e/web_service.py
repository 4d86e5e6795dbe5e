"""A web service in the test's own process, that notes each request and answers as the test says."""

import json
import sys
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import ThreadingHTTPServer

import pytest
from scripted import Handler


@dataclass
class Received:
    method: str
    target: str
    headers: Message
    body: bytes


class AnyMethod(Handler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append(Received(self.command, self.path, self.headers, body))
        self.server.respond(self)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET


class Service(ThreadingHTTPServer):
    """Call `answers`, or replace `respond`."""

    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), AnyMethod)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        self.answers(200, {"id": 1, "passport": "X123"})
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def answers(self, status, body=b"", headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.respond = lambda handler: handler.reply(status, body, headers)

    def source(self, settings="", path=""):
        return f'[sources.app]\nkind = "http"\nurl = "{self.url}{path}"\n{settings}\n'

    def handle_error(self, request, address):
        """The gateway resets a connection whose answer it has given up."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def close(self):
        self.shutdown()
        self.server_close()


def tool(name, request, settings="", effect=None, release='fields = ["id"]'):
    effect = effect or ("read" if request.startswith("GET") else "write")
    head = f'[tools.{name}]\nsource = "app"\neffect = "{effect}"\nshared = true\n'
    return f"{head}request = '{request}'\n{release}\n{settings}\n"


@pytest.fixture
def service():
    service = Service()
    yield service
    service.close()
