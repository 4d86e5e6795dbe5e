"""A small source and policy for the durability tests, and callers that keep a gateway busy."""

import http.client
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from harness import eventually
from operating import edit
from scripted import structured

PLATE = "KX-4471"
TOOLS = """
[sources.app.defaults]
params = ["note"]
bind = { tenant = "{tenant}" }
fields = ["plate"]

[tools.look]
source = "app"
effect = "read"

[tools.book]
source = "app"
effect = "write"
"""


class Rental:
    """A gateway's source with a read, `look`, and a write, `book`. Both take a `note`.

    A call whose note starts with "wait" is answered only after `proceed` is set.
    """

    def __init__(self, deployment, source):
        self.deployment, self.source = deployment, source
        self.proceed, self.numbers = threading.Event(), itertools.count()
        self.pool = ThreadPoolExecutor(8)
        for tool in "look", "book":
            source.add(tool, self.answer, note="string")
        catalogue = '[catalogues.all]\ntools = ["*"]\n'
        deployment.write_policy('rate = "100000/s"\n' + source.policy + TOOLS + catalogue)
        self.key = deployment.mint()
        self.ledger = deployment.home / "ledger"

    def answer(self, arguments):
        if arguments.get("note", "").startswith("wait"):
            self.proceed.wait(120)
        return structured({"plate": PLATE})

    def answer_at_length(self):
        """`look` then gives 5,000 plates, which is more than the sockets hold."""
        self.source.add("look", lambda _: structured({"plate": ["x" * 1000] * 5000}), note="string")
        edit(self.deployment, "[tools.look]", '[tools.look]\nmax_bytes = "8MiB"\nmax_items = 5000')
        edit(self.deployment, '["plate"]', '["plate[]"]')

    def call(self, tool, note=""):
        return self.deployment.call(self.key, tool, {"note": note})

    def begin(self, tool):
        """Starts a call that waits for `proceed`, and returns its future once the source has it."""
        before = len(self.source.calls)
        future = self.pool.submit(self.call, tool, "wait")
        eventually(lambda: len(self.source.calls) > before)
        return future

    @property
    def segment(self):
        return max(self.ledger.glob("*.jsonl"))

    @contextmanager
    def load(self, callers, pause=0):
        """Reads, writes and refused calls, each with its own note, until the block ends.

        Yields the list that their replies are added to. The gateway may come and go meanwhile.
        """
        replies, done = [], threading.Event()

        def keep_calling():
            while not done.wait(pause):
                number = next(self.numbers)
                tool = ("look", "book", "no_such_tool")[number % 3]
                try:
                    replies.append(self.call(tool, f"note-{number}"))
                except (ConnectionError, http.client.HTTPException):
                    done.wait(0.02)

        threads = [threading.Thread(target=keep_calling) for _ in range(callers)]
        for thread in threads:
            thread.start()
        try:
            yield replies
        finally:
            done.set()
            for thread in threads:
                thread.join()


@pytest.fixture
def rental(deployment, source):
    """Has a policy and a key, and is not serving yet."""
    rental = Rental(deployment, source)
    yield rental
    rental.proceed.set()
    rental.pool.shutdown()
