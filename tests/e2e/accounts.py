"""What a person does to connect an account, and a server that wants one."""

import html
import re

import httpx2
from harness import free_port
from stand_in import PEERS, Listener


class NotesServer(Listener):
    def __init__(self):
        super().__init__("node", PEERS / "oauth_server.mjs")
        self.origin = self.url.removesuffix("/mcp")
        self.source = f'[sources.notes]\nkind = "mcp"\nurl = "{self.url}"\n'
        self.policy = f"""{self.source}oauth = {{ flow = "user" }}
            [tools.whoami]
            source = "notes"
            effect = "read"
            fields = ["account", "token"]
            [tools.add_note]
            source = "notes"
            effect = "append"
            params = ["text"]
            fields = ["count"]
            """

    @property
    def state(self):
        return httpx2.get(f"{self.origin}/state", trust_env=False).json()

    def forget(self, *kinds):
        for kind in kinds:
            httpx2.post(f"{self.origin}/forget/{kind}", trust_env=False).raise_for_status()


class Browser(httpx2.Client):
    def __init__(self):
        super().__init__(follow_redirects=True, trust_env=False, timeout=60)

    def show_key(self, link, key, origin=None):
        origin = origin or link.partition("/connect/")[0]
        return self.post(link, data={"key": key}, headers={"Origin": origin})

    def go_on(self, page, **options):
        return self.get(way_on(page), **options)


def way_on(page):
    assert page.status_code == 200, page.text
    return html.unescape(re.search('class="go" href="(.*?)"', page.text)[1])


def link_in(reply):
    assert reply.reason == "no_credential", reply.body
    return re.search(r"http\S+$", reply.text)[0]


def connect(link, key):
    with Browser() as browser:
        page = browser.go_on(browser.show_key(link, key))
    assert "is connected" in page.text, page.text


def at_fixed_port(gateway, policy):
    """Writes a policy that gives the gateway's address, and returns that address."""
    address = f"127.0.0.1:{free_port()}"
    gateway.write_policy(f'public_url = "http://{address}"\n' + policy)
    file = gateway.home / "exeat.toml"
    file.write_text(file.read_text().replace("127.0.0.1:0", address, 1))
    return f"http://{address}"
