"""What watches a gateway: a real Prometheus, and a collector of traces."""

import json
import re
import subprocess
import threading
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError

import yaml
from harness import REPOSITORY, eventually
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

DASHBOARDS = REPOSITORY / "dashboards"
GROUPS = yaml.safe_load((DASHBOARDS / "alerts.yml").read_text())["groups"]
RULES = {rule["alert"]: rule for group in GROUPS for rule in group["rules"]}
BOARDS = {file.name: json.loads(file.read_text()) for file in sorted(DASHBOARDS.glob("*.json"))}


class Prometheus:
    """Scrapes the gateways and forwarders, which are by `instance`, and evaluates the rules."""

    def __init__(self, folder, gateways, forwarders=None):
        targets = [
            {"targets": [f"127.0.0.1:{it.metrics_port}"], "labels": {"instance": name, "job": job}}
            for job, programs in [("exeat", gateways), ("siem", forwarders or {})]
            for name, it in programs.items()
        ]
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(DASHBOARDS / "alerts.yml")],
            "scrape_configs": [{"job_name": "exeat", "static_configs": targets}],
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        self.log = folder / "log"
        with self.log.open("w") as log:
            command = ["prometheus", *flags, "--web.listen-address=127.0.0.1:0"]
            self.process = subprocess.Popen(command, cwd=folder, stderr=log)

    def wait_until_ready(self):
        def log():
            assert self.process.poll() is None, self.log.read_text()
            return self.log.read_text()

        eventually(lambda: "ready to receive web requests" in log(), 60)
        self.port = eventually(lambda: re.search(r'"Listening on" address=[\d.]+:(\d+)', log()))[1]

    def get(self, path, **parameters):
        url = f"http://127.0.0.1:{self.port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
                return json.load(reply)["data"]
        except HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read()}") from None

    def query(self, expr):
        """Pairs of labels and value."""
        result = self.get("query", query=expr)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def close(self):
        self.process.kill()
        self.process.wait()


class Collector(ThreadingHTTPServer):
    """Takes OTLP over HTTP. It answers with `status`, and only while `awake` is set."""

    block_on_close = False

    def __init__(self):
        self.exports, self.status, self.awake = [], 200, threading.Event()
        self.awake.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.exports.append((self.path, self.headers, body))
                collector.awake.wait()
                self.send_response(collector.status)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *_):
        """The gateway gives up on a collector that hangs."""

    @property
    def resources(self):
        requests = [ExportTraceServiceRequest.FromString(body) for *_, body in self.exports]
        return [resource for request in requests for resource in request.resource_spans]

    @property
    def spans(self):
        return [span for it in self.resources for scope in it.scope_spans for span in scope.spans]

    def close(self):
        self.awake.set()
        self.shutdown()
        self.server_close()


def attributes(holder):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in holder.attributes}
