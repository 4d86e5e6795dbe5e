"""Stands in for a public exchange-rate API, with made-up rates: rates.py [PORT]"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

PER_EURO = {"EUR": 1.0, "GBP": 0.8, "USD": 1.25}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        address = urlsplit(self.path)
        base = parse_qs(address.query).get("base", [""])[0]
        if address.path != "/v1/latest" or base not in PER_EURO:
            self.send_error(404)
            return
        rates = {name: rate / PER_EURO[base] for name, rate in PER_EURO.items() if name != base}
        # Such APIs describe the operator's account too, which is not for the agent.
        body = json.dumps({"base": base, "rates": rates, "account": {"plan": "free"}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    port = int(sys.argv[1]) if sys.argv[1:] else 9100
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
