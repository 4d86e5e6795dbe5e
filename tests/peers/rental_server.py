"""A server on the official Python SDK: rental_server.py stdio | http [CERTIFICATE KEY]

Over HTTP it prints its port.
"""

import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

server = MCPServer("rental", log_level="ERROR")


class Booking(BaseModel):
    id: int
    branch: str
    phone: str
    passport: str


class Bookings(BaseModel):
    bookings: list[Booking]


@server.tool()
def list_bookings(
    tenant: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Tenant"})], count: int = 1
) -> Bookings:
    """Lists bookings."""
    rows = [Booking(id=n, branch=tenant, phone="555-0100", passport="X123") for n in range(count)]
    return Bookings(bookings=rows)


@server.tool()
def list_cars():
    """Has no return type, so each item is sent as a text block of its own."""
    return [{"plate": "AB-1", "cost": 9}, {"plate": "CD-2", "cost": 8}]


@server.tool()
def cancel_booking(id: int, role: str) -> str:
    """Cancels a booking."""
    if id == 0:
        raise ToolError(f"Forbidden: a {role} may not cancel the booking of passport X123")
    return "Cancelled the booking of passport X123."


def serve_http(certificate=None, key=None):
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = server.streamable_http_app()
    config = uvicorn.Config(app, log_level="error", ssl_certfile=certificate, ssl_keyfile=key)
    uvicorn.Server(config).run([listener])


if sys.argv[1] == "stdio":
    server.run()
else:
    serve_http(*sys.argv[2:])
