"""A car rental back office with roles of its own. Run it with: uvicorn app:app --port 9000

All that it knows of Exeat is in `staff`. Its data is made up, and lives in memory.
"""

import os
from dataclasses import dataclass
from typing import Any

import jwt
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

GATEWAY = os.environ.get("GATEWAY", "http://127.0.0.1:8750")
KEYS = jwt.PyJWKClient(f"{GATEWAY}/.well-known/jwks.json")
PERMISSIONS = {"viewer": {"read"}, "manager": {"read", "price", "charge"}}


def booking(number: int, status: str, total: float, branch: str) -> dict[str, Any]:
    return {
        "id": number,
        "status": status,
        "total": total,
        "customer": {"id": 500 + number, "phone": f"555-01{number:02}"},
        # Whatever the front desk's forms have collected over the years.
        "extra": {"branch": branch, "co_driver": {"age": 34, "passport": f"X00000{number:02}"}},
    }


BOOKINGS = {
    "north": [booking(1, "open", 147.0, "Airport"), booking(2, "closed", 98.5, "Harbour")],
    "south": [booking(3, "open", 310.0, "Station")],
}
PRICES = {tenant: {"compact": 49.0, "van": 89.0} for tenant in BOOKINGS}


@dataclass
class Staff:
    user: str
    tenant: str


async def staff(request: Request, permission: str) -> Staff:
    """Who is calling, if their role has this permission."""
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    try:
        key = await run_in_threadpool(KEYS.get_signing_key_from_jwt, token)
        claims = jwt.decode(token, key, ["EdDSA"], audience="fleet", issuer="exeat", leeway=10)
    except jwt.PyJWTError as error:
        raise HTTPException(401) from error
    if claims.get("tenant") not in BOOKINGS:
        raise HTTPException(403, "no such company")
    if permission not in PERMISSIONS.get(claims.get("role", ""), ()):
        raise HTTPException(403, f"this role lacks the permission `{permission}`")
    return Staff(claims["sub"], claims["tenant"])


def own_booking(request: Request, caller: Staff) -> dict[str, Any]:
    for each in BOOKINGS[caller.tenant]:
        if each["id"] == request.path_params["id"]:
            return each
    raise HTTPException(404)


async def list_bookings(request: Request) -> JSONResponse:
    caller = await staff(request, "read")
    status = request.query_params.get("status")
    found = [each for each in BOOKINGS[caller.tenant] if status in (None, each["status"])]
    return JSONResponse({"bookings": found})


async def get_booking(request: Request) -> JSONResponse:
    return JSONResponse(own_booking(request, await staff(request, "read")))


async def charge_card(request: Request) -> JSONResponse:
    charged = own_booking(request, await staff(request, "charge"))
    charged["status"] = "closed"
    return JSONResponse({"charged": charged["total"]})


async def list_prices(request: Request) -> JSONResponse:
    return JSONResponse({"prices": PRICES[(await staff(request, "read")).tenant]})


async def set_price(request: Request) -> JSONResponse:
    caller = await staff(request, "price")
    name, daily = request.path_params["name"], (await request.json()).get("daily")
    if name not in PRICES[caller.tenant]:
        raise HTTPException(404)
    if not isinstance(daily, int | float) or daily <= 0:
        raise HTTPException(422)
    PRICES[caller.tenant][name] = daily
    return JSONResponse({"class": name, "daily": daily, "changed_by": caller.user})


app = Starlette(
    routes=[
        Route("/bookings", list_bookings),
        Route("/bookings/{id:int}", get_booking),
        Route("/bookings/{id:int}/charge", charge_card, methods=["POST"]),
        Route("/prices", list_prices),
        Route("/prices/{name}", set_price, methods=["PUT"]),
    ]
)
