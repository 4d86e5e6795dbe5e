"""examples/fleet: the application's own roles decide, and only named fields leave."""

import socket
import subprocess
import sys

import pytest
from example_client import Agent, install, move_ports
from harness import Deployment


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("fleet"))
    install(deployment, "fleet")
    # Each program needs the other's port, so the application's is opened first.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        deployment.app_port = listener.getsockname()[1]
        move_ports(deployment, deployment.app_port)
        deployment.mint(catalogue="office")
        deployment.serve()
        app = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "app:app", "--fd", str(listener.fileno())],
            cwd=deployment.home,
            env={"GATEWAY": f"http://127.0.0.1:{deployment.port}"},
            pass_fds=[listener.fileno()],
        )
    yield deployment
    app.kill()
    app.wait()
    deployment.stop()
    deployment.verify()


def agent(fleet, role, tenant="north"):
    return Agent(fleet, fleet.mint(role=role, tenant=tenant, user=f"u-{role}", catalogue="office"))


def test_the_application_refuses_a_read_only_key_at_its_first_write(fleet):
    viewer, price = agent(fleet, "viewer"), {"class": "van", "daily": 95}
    assert viewer.reason("set_price", price) == "application_denied"
    assert viewer.data("list_prices")["prices"]["van"] == 89
    [denied] = fleet.query("--reason", "application_denied")
    assert denied["user"] == "u-viewer"
    assert "lacks the permission `price`" in denied["error"]

    assert agent(fleet, "manager").data("set_price", price) == price | {"changed_by": "u-manager"}
    assert viewer.data("list_prices")["prices"]["van"] == 95
    assert agent(fleet, "viewer", "south").data("list_prices")["prices"]["van"] == 89


def test_a_co_drivers_passport_stays_in(fleet):
    viewer = agent(fleet, "viewer")
    shown = {"id": 1, "status": "open", "total": 147, "extra": {"branch": "Airport"}}
    assert viewer.data("list_bookings", {"status": "open"}) == {"bookings": [shown]}
    result = viewer.call("get_booking", {"id": 1})
    assert result.structured_content == shown | {"customer": {"phone": "[redacted]"}}
    assert "X0000001" not in result.model_dump_json()
    entry = fleet.query("--tool", "get_booking", "--subject", "customer:501")[-1]
    assert any(path.startswith("extra.co_driver") for path in entry["withheld"])
    assert "X0000001" not in str(fleet.query()) + fleet.log


def test_a_company_sees_only_its_own_bookings(fleet):
    south = agent(fleet, "manager", "south")
    assert [booking["id"] for booking in south.data("list_bookings")["bookings"]] == [3]
    assert south.reason("get_booking", {"id": 1}) == "source_error"


def test_charging_a_card_is_withheld(fleet):
    async def overview(client):
        return client.instructions, {tool.name for tool in (await client.list_tools()).tools}

    manager = agent(fleet, "manager")
    instructions, tools = manager.session(overview)
    assert "It takes a real person's money." in instructions
    assert tools == {"list_bookings", "get_booking", "list_prices", "set_price"}
    assert manager.call("charge_card", {"id": 1}).code == -32602


def test_an_agents_key_is_worth_nothing_at_the_application(fleet):
    headers = agent(fleet, "manager").headers
    direct = fleet.request("POST", "/bookings/1/charge", None, headers, port=fleet.app_port)
    assert direct.status == 401
