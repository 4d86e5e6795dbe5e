"""A receiver, written from Splunk's pages on HEC and from the OTLP specification, and a forwarder.

Run as a program, the receiver writes each event that it keeps to a file, and can be killed.
Tests import it before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import BIN, eventually
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

TOKEN = "3f1c2a9e-token-of-the-siem"
PROTOBUF = {"Content-Type": "application/x-protobuf"}


def hec(status, code, text, **more):
    body = json.dumps({"text": text, "code": code} | more).encode()
    return status, {"Content-Type": "application/json"}, body


class Siem(ThreadingHTTPServer):
    """With `acks`, Splunk's events are only in memory until the second question about them.

    `script` holds answers to give first, and `rejects` says which events are refused.
    """

    allow_reuse_port, block_on_close = True, False

    def __init__(self, port=0, acks=False, keep=None):
        self.events, self.envelopes, self.requests, self.script = [], [], [], []
        self.acks, self.keep, self.lock = acks, keep or self.events.extend, threading.Lock()
        self.rejects, self.max_bytes, self.indexing = lambda _: False, 1_000_000, True
        self.channels = defaultdict(list)
        siem = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, wbufsize = "HTTP/1.1", -1

            def do_POST(self):
                body = self.rfile.read(length := int(self.headers["Content-Length"]))
                if len(body) < length:
                    return
                with siem.lock:
                    siem.requests.append((time.monotonic(), self.path, self.headers))
                    status, headers, body = siem.answer(self.path, self.headers, body)
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(*arguments)

    def answer(self, path, headers, body):
        if self.script:
            return self.script.pop(0)
        if len(body) > self.max_bytes:
            return 413, {}, b""
        if path == "/v1/logs":
            return self.logs(headers, body)
        if path not in ("/services/collector/event", "/services/collector/ack"):
            return 404, {}, b""
        if headers["Authorization"] != f"Splunk {TOKEN}":
            return hec(403, 4, "Invalid token")
        channel = self.channels[uuid.UUID(headers["X-Splunk-Request-Channel"])]
        return (self.confirm if path.endswith("ack") else self.collect)(channel, body.decode())

    def collect(self, channel, body):
        events, at = [], 0
        while at < len(body.rstrip()):
            envelope, at = json.JSONDecoder().raw_decode(body, at + (body[at] == "\n"))
            if self.rejects(envelope["event"]):
                # Splunk has indexed those before it.
                self.keep(events)
                return hec(400, 6, "Invalid data format", **{"invalid-event-number": len(events)})
            self.envelopes.append(envelope)
            events.append(envelope["event"])
        if not self.acks:
            self.keep(events)
            return hec(200, 0, "Success")
        channel.append({"events": events, "asked": 0})
        return hec(200, 0, "Success", ackId=len(channel) - 1)

    def confirm(self, channel, body):
        acks = {}
        for number in json.loads(body)["acks"]:
            request = channel[number] if number < len(channel) else {"asked": 2}
            request["asked"] += self.indexing
            acks[number] = request["asked"] == 2 and "events" in request
            self.keep(request.pop("events") if acks[number] else [])
        return 200, {"Content-Type": "application/json"}, json.dumps({"acks": acks}).encode()

    def logs(self, headers, body):
        if headers["Content-Type"] != PROTOBUF["Content-Type"]:
            return 415, {}, b""
        (resource,) = ExportLogsServiceRequest.FromString(body).resource_logs
        records = [record for scope in resource.scope_logs for record in scope.log_records]
        self.envelopes += [(resource.resource, record) for record in records]
        events = [json.loads(record.body.string_value) for record in records]
        self.keep(kept := [event for event in events if not self.rejects(event)])
        response = ExportLogsServiceResponse()
        if len(kept) < len(events):
            response.partial_success.rejected_log_records = len(events) - len(kept)
            response.partial_success.error_message = "a record is too long"
        return 200, PROTOBUF, response.SerializeToString()


class SiemProcess:
    """Its port stays reserved while it is down, so that no other test's server can take it."""

    def __init__(self, file, acks):
        self.file, self.acks, self.reserved = file, acks, socket.socket()
        self.reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.reserved.bind(("127.0.0.1", 0))
        self.port = self.reserved.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        file.touch()
        self.start()

    def start(self):
        command = [sys.executable, __file__, str(self.port), self.file, "acks" * self.acks]
        self.process = subprocess.Popen(command)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        self.reserved.close()


class Forwarder:
    """`exeat-audit forward`, until it is stopped. Its stdout is added to the file `out`."""

    def __init__(self, deployment, to, *flags):
        self.deployment, self.flags = deployment, [f"--to={to}", "--cursor=cursor", *flags]
        self.out, self.log_file = deployment.root / "forwarded", deployment.root / "forwarder.log"
        self.start()

    def start(self):

        command = [BIN / "exeat-audit", "forward", *self.flags, "--metrics=127.0.0.1:0"]
        home, env = self.deployment.home, self.deployment.env
        with self.out.open("a") as out, self.log_file.open("w") as log:
            self.process = subprocess.Popen(command, cwd=home, env=env, stdout=out, stderr=log)
        found = eventually(lambda: re.search(r":(\d+)/metrics|error", self.log))
        assert found[1], self.log
        self.metrics_port = int(found[1])

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def metrics(self):
        assert self.process.poll() is None, self.log
        return self.deployment.request("GET", "/metrics", port=self.metrics_port).body.decode()

    def metric(self, name):
        return float(re.search(rf"^exeat_forward_{name} (.+)", self.metrics, re.M)[1])

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(timeout=30)

    def close(self):
        self.stop(signal.SIGKILL)


def whole_lines(file):
    """A writer that is killed may leave part of a line."""
    found = []
    for line in file.read_text().split("\n"):
        try:
            found.append(json.loads(line))
        except ValueError:
            continue
    return found


@pytest.fixture
def closing():
    with ExitStack() as stack:
        yield lambda thing: stack.callback(thing.close) and thing


@pytest.fixture
def siem(deployment):
    deployment.env["EXEAT_FORWARD_TOKEN"] = TOKEN
    with Siem() as siem:
        threading.Thread(target=siem.serve_forever, args=[0.01], daemon=True).start()
        yield siem
        siem.shutdown()


if __name__ == "__main__":
    with open(sys.argv[2], "ab", buffering=0) as file:

        def keep(events):
            file.write("".join("\n" + json.dumps(event) for event in events).encode())

        Siem(int(sys.argv[1]), bool(sys.argv[3]), keep).serve_forever()
