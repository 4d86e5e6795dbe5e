"""A running `exeat-audit serve`, and a plain client of it."""

import html
import http.client
import re
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from harness import BIN, Reply, eventually


class Console:
    def __init__(self, addresses, tls):
        self.addresses, self.tls = addresses, tls
        self.first = next(iter(addresses.values()))
        self.url = self.first.partition("/?")[0]
        self.cookie = ""
        self.cookie = self.sign_in(self.first)

    def sign_in(self, address, **headers):
        reply = self.request("/?" + urlsplit(address).query, **headers)
        assert (reply.status, reply.headers["Location"]) == (303, "/")
        self.set_cookie = reply.headers["Set-Cookie"]
        return self.set_cookie.split(";")[0]

    def request(self, path, body=None, **headers):
        place = urlsplit(self.url).netloc
        connection = (
            http.client.HTTPSConnection(place, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(place)
        )
        with closing(connection):
            method = "GET" if body is None else "POST"
            connection.request(method, path, body, {"Cookie": self.cookie} | headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def html(self, path, status=200):
        """Waits for as long as the console shows progress."""
        reply = eventually(lambda: (it := self.request(path)).status != 202 and it, 90)
        assert status in (None, reply.status), reply.body
        return reply.body.decode()

    def text(self, path, status=200):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", self.html(path, status))).split())

    def links(self, path, start):
        found = re.findall(r'href="([^"]*)"', self.html(path))
        return [html.unescape(it) for it in found if it.startswith(start)]

    def files(self, path):
        return [self.request(link).body for link in self.links(path, "/file")]


@contextmanager
def serve(deployment, *flags, tls=None):
    """`deployment` is anything with a `home` and an `env`."""
    command = [BIN / "exeat-audit", "serve", "--listen=127.0.0.1:0", *map(str, flags)]
    with subprocess.Popen(
        command, cwd=deployment.home, env=deployment.env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            addresses = {}
            for line in process.stdout:
                addresses |= dict(re.findall(r"  (.*): (http.*)", line))
                if line.startswith("Who looks"):
                    break
            assert addresses, "the console did not start"
            yield Console(addresses, tls)
        finally:
            process.terminate()
    assert process.returncode == 0
