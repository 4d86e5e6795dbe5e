"""An MCP server of either era that misbehaves on request: scripted_server.py FOLDER [PORT]

It speaks over stdio, or over HTTP if given a port, and then prints the port that it got.
FOLDER/script.json says how to behave, and is read afresh for each message. What the server
receives is added to FOLDER/journal. e2e/stand_in.py is the test's side of this.
"""

import contextlib
import json
import os
import queue
import select
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])
MODERN, LEGACY = "2026-07-28", "2025-11-25"
TOOLS = ["echo", "wait", "crash", "big", "raw", "about", "ask", "announce"]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
# Notes a SIGTERM, after a moment of tidying up, and carries on.
GRANDCHILD = """
trap 'sleep 0.1; touch "$0/tidied"' TERM; echo
while [ -d "$0" ]; do sleep 0.05; done
"""

sessions = set()
answers = queue.Queue()


class Refused(Exception):
    """With a JSON-RPC error code."""


def script(name):
    return json.loads((FOLDER / "script.json").read_text()).get(name)


def note(event, **more):
    with (FOLDER / "journal").open("a") as journal:
        journal.write(json.dumps({"event": event, "pid": os.getpid(), **more}) + "\n")


def wait_for(gate, hung_up=lambda: False):
    while not (FOLDER / gate).exists():
        if hung_up():
            note("hang-up")
            raise ConnectionAbortedError
        time.sleep(0.01)


def message(**members):
    return json.dumps({"jsonrpc": "2.0", **members})


def call(name, text, send, hung_up):
    data = {"text": text, "pid": os.getpid()}
    if name == "wait":
        wait_for(text, hung_up)
    elif name == "echo":
        time.sleep(script("echo_delay") or 0)
    elif name == "crash":
        os._exit(1)
    elif name == "big":
        data["padding"] = "x" * int(text)
    elif name == "raw":
        return text
    elif name == "about":
        environment = Path("/proc/self/environ").read_text().split("\0")[:-1]
        data |= {"env": environment, "cwd": os.getcwd(), "argv": sys.argv[1:]}
    elif name == "ask":
        send(message(method="notifications/message", params={"level": "info", "data": "private"}))
        send(message(id=text, method=text))
        data["text"] = json.dumps(answers.get())
    elif name == "announce":
        send(message(method="notifications/tools/list_changed"))
    return json.dumps({"content": [], "structuredContent": data})


def list_tools(cursor):
    schema = script("schema") or SCHEMA
    tools = [json.dumps({"name": name, "inputSchema": schema}) for name in TOOLS]
    tools = (script("more_tools") or []) + tools
    start, size = int(cursor or 0), script("page_size") or len(tools)
    following = str(start + size) if start + size < len(tools) else script("last_cursor")
    page = ",".join(tools[start : start + size])
    kind = '"resultType":"complete",' * (script("era") == "modern")
    return f'{{{kind}"tools":[{page}],"nextCursor":{json.dumps(following)}}}'


def result(method, params, send, hung_up):
    modern = script("era") == "modern"
    time.sleep(script("first_delay") or 0 if method == "initialize" else 0)
    if modern and params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion") != MODERN:
        raise Refused(-32022)
    if method == "initialize":
        return json.dumps({"protocolVersion": script("version") or LEGACY, "capabilities": {}})
    if method == "ping":
        return "{}"
    if method == "tools/list":
        return list_tools(params.get("cursor"))
    if method == "tools/call":
        return call(params["name"], params["arguments"].get("text"), send, hung_up)
    raise Refused(-32601)


def receive(request):
    """Notes a message, and says whether to answer it."""
    method = request.get("method")
    note(method, id=request.get("id"), params=request.get("params"))
    if method is None:
        answers.put(request)
    return method and "id" in request


def answer(request, send, hung_up=lambda: False):
    if request["method"] == "tools/call":
        for line in script("logs") or []:
            send(line.replace("ID", str(request["id"])))
    text = result(request["method"], request.get("params", {}), send, hung_up)
    if script("id_last"):
        return f'{{"result":{text},"jsonrpc":"2.0","id":{request["id"]}}}'
    return f'{{"jsonrpc":"2.0","id":{request["id"]},"result":{text}}}'


def refusal(request, error):
    return message(id=request["id"], error={"code": error.args[0], "message": "refused"})


def serve_stdio():
    lock = threading.Lock()

    def send(line):
        with lock:
            sys.stdout.buffer.write(banner + line.encode() + (b"\r\n" if banner else b"\n"))
            sys.stdout.buffer.flush()

    def respond(request):
        try:
            send(answer(request, send))
        except Refused as error:
            send(refusal(request, error))

    banner = (script("banner") or "").encode("latin-1")
    print(script("stderr") or "", file=sys.stderr, flush=True)
    if script("start_gate"):
        wait_for(script("start_gate"))
    for request in map(json.loads, sys.stdin):
        if receive(request):
            threading.Thread(target=respond, args=[request], daemon=True).start()
    note("end of input")


class Handler(BaseHTTPRequestHandler):
    """Each response ends its connection. A call is answered in events, all else in JSON."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, session = request.get("method"), self.headers["Mcp-Session-Id"]
        if session and (session not in sessions or (FOLDER / f"expired-{session}").exists()):
            return self.reply(404)
        if not receive(request):
            return self.reply(202)
        if script("era") == "legacy" and not session:
            if method != "initialize":
                return self.reply(400, message(id=None, error={"code": -32000, "message": "?"}))
            sessions.add(session := os.urandom(8).hex())
            note("session", session=session)
        if method == "tools/call":
            self.reply(200, content_type="text/event-stream")
            return self.event(answer(request, self.event, self.hung_up))
        try:
            self.reply(200, answer(request, None), session=session)
        except Refused as error:
            self.reply(400, refusal(request, error))

    def do_DELETE(self):
        note("delete", session=self.headers["Mcp-Session-Id"])
        self.reply(200)

    def reply(self, status, body="", content_type="application/json", session=None):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        if session:
            self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        # Even an empty write fails after a hang-up, which would then go unnoted.
        if body:
            self.wfile.write(body.encode())

    def event(self, data):
        self.wfile.write(f"data: {data}\n\n".encode())

    def hung_up(self):
        return bool(select.select([self.connection], [], [], 0)[0])

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


def serve_http(port):
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


note("start")
if script("grandchild"):
    grandchild = subprocess.Popen(
        ["sh", "-c", GRANDCHILD, FOLDER], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    grandchild.stdout.readline()
    note("grandchild", pid=grandchild.pid)
if script("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if sys.argv[2:] and sys.argv[2].isdigit():
    serve_http(int(sys.argv[2]))
serve_stdio()
while script("stubborn"):
    time.sleep(0.05)
