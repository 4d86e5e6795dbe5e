"""ClickHouse's HTTP interface in front of chdb, which is the real engine but cannot listen.

Prints its port. As the real server does, it takes settings, `database` and `param_NAME` from the
URL, applies the settings as one change, gives each request its own, and cancels a read-only query
whose client has gone. The users are `default`, with no password, and `exeat`, with `p@ss word`.
"""

import base64
import json
import re
import select
import sys
import threading
import uuid
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb

# These belong to the HTTP server, and the engine does not know them.
HTTP_ONLY = {"default_format", "wait_end_of_query", "database"}
USERS = [
    None,
    *("Basic " + base64.b64encode(u).decode() for u in [b"default:", b"exeat:p@ss word"]),
]
# By error code. The rest are 500.
STATUS = {6: 400, 36: 400, 62: 400, 516: 403, 46: 404, 47: 404, 60: 404, 81: 404, 159: 408}


def literal(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def run(sql, options):
    connection = chdb.connect(sys.argv[1])
    try:
        connection.query(f"USE `{options.get('database', 'default')}`")
        params = {k.removeprefix("param_"): v for k, v in options.items() if k.startswith("param_")}
        settings = [
            f"{name} = {literal(value)}"
            for name, value in options.items()
            if name not in HTTP_ONLY and not name.startswith("param_")
        ]
        if settings:
            connection.query("SET " + ", ".join(settings))
        return connection.query(sql, options.get("default_format", "TabSeparated"), params=params)
    finally:
        connection.close()


@contextmanager
def cancelled_on_close(client, options):
    """Gives the options, with a mark to find the query by."""
    readonly = options.get("readonly", "0") != "0"
    if not (readonly and options.get("cancel_http_readonly_queries_on_client_close") == "1"):
        yield options
        return
    mark, done = str(uuid.uuid4()), threading.Event()

    def watch():
        # A client that waits for its answer sends nothing, so what can be read is its leaving.
        while not done.wait(0.1):
            with suppress(ValueError, OSError):
                if select.select([client], [], [], 0)[0]:
                    with closing(chdb.connect(sys.argv[1])) as killer:
                        killer.query(f"KILL QUERY WHERE Settings['log_comment'] = '{mark}'")

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield options | {"log_comment": mark}
    finally:
        done.set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        sql = self.rfile.read(int(self.headers["Content-Length"])).decode()
        options = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        try:
            if self.headers["Authorization"] not in USERS:
                raise PermissionError("Code: 516. DB::Exception: Authentication failed")
            with cancelled_on_close(self.connection, options) as marked:
                result = run(sql, marked)
            status, body, headers = 200, result.bytes(), {}
            if hasattr(result, "rows_written"):
                summary = {"written_rows": str(result.rows_written())}
                headers["X-ClickHouse-Summary"] = json.dumps(summary)
        except Exception as error:
            code = re.search(r"Code: (\d+)", str(error))
            status = STATUS.get(code and int(code[1]), 500)
            body = str(error)[code.start() if code else 0 :].encode()
            headers = {"X-ClickHouse-Exception-Code": code[1] if code else "0"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


# The engine stops with its last connection.
keeper = chdb.connect(sys.argv[1])
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
