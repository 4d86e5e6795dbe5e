"""ClickHouse's HTTP interface in front of chdb, which is the real engine but cannot listen.

Prints its port. As the real server does, it takes settings, `database` and `param_NAME` from the
URL, and gives each request settings of its own.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb

# These belong to the HTTP server, and the engine does not know them.
HTTP_ONLY = {"default_format", "wait_end_of_query", "database"}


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


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        sql = self.rfile.read(int(self.headers["Content-Length"])).decode()
        options = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        try:
            result = run(sql, options)
            status, body, headers = 200, result.bytes(), {}
            if hasattr(result, "rows_written"):
                summary = {"written_rows": str(result.rows_written())}
                headers["X-ClickHouse-Summary"] = json.dumps(summary)
        except Exception as error:
            code = re.search(r"Code: (\d+)", str(error))
            status, body = 500, str(error)[code.start() if code else 0 :].encode()
            headers = {"X-ClickHouse-Exception-Code": code[1] if code else "0"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


# The engine stops with its last connection.
keeper = chdb.connect(sys.argv[1])
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
