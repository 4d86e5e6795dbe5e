"""A proxy in front of a gateway. Its address is known before the gateway starts."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

END_OF_REQUEST_LINE = b" HTTP/1.1\r\n"


class Relay(BaseRequestHandler):
    def handle(self):
        def copy(source, sink, headers=b""):
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    sink.sendall(data.replace(END_OF_REQUEST_LINE, END_OF_REQUEST_LINE + headers))
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self.server.gateway.port)) as onward:
            threading.Thread(target=copy, args=[onward, self.request], daemon=True).start()
            copy(self.request, onward, self.server.headers)


class Front(ThreadingTCPServer):
    """Set `gateway` before use. It adds `headers` to each request, and changes no other byte."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Relay)
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.url = f"{self.origin}/mcp"
        self.headers = b""
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
