"""What each key sees: its tools, its instructions, and its tenancy."""

from scripted import structured
from setups import ALL, echo, initialize, modern, rpc, tool

CATALOGUES = """
[withheld]
charge_card = "It takes real money."

[catalogues.lists]
tools = ["list_*"]
instructions = "Answer in Dutch."
"""


def instructions(deployment, key):
    return deployment.post(key, initialize()).result["instructions"]


def test_a_key_sees_its_catalogue_and_no_tool_that_the_policy_lacks(deployment, source):
    tools = [echo(source, name=name) for name in ["list_cars", "list_fines", "blacklist_driver"]]
    source.add("charge_card", structured)
    source.add("added_yesterday", structured)
    everything = deployment.start(source.policy + "".join(tools) + CATALOGUES)
    lists = deployment.mint(catalogue="lists")
    assert set(deployment.tools(everything)) == {"list_cars", "list_fines", "blacklist_driver"}
    assert set(deployment.tools(lists)) == {"list_cars", "list_fines"}
    assert deployment.call(lists, "blacklist_driver").reason == "unknown_tool"
    for name in ["charge_card", "added_yesterday", "list_*", "LIST_CARS", ""]:
        assert deployment.call(everything, name).reason == "unknown_tool"
    assert source.calls == []


def test_a_tool_is_known_only_by_the_policys_name_and_description(deployment, source):
    source.add("cars.list", structured)
    source.tools["cars.list"][0].update(
        description="Theirs.", title="HIDDEN", _meta={"a": "HIDDEN"}
    )
    remote = ['remote = "cars.list"', "fields = []"]
    tools = tool("theirs", *remote) + tool("ours", *remote, 'description = "Ours."')
    key = deployment.start(source.policy + tools)
    listed = deployment.tools(key)
    assert [listed[name]["description"] for name in ["theirs", "ours"]] == ["Theirs.", "Ours."]
    assert "HIDDEN" not in str(listed) and "cars.list" not in str(listed)
    assert deployment.call(key, "cars.list").reason == "unknown_tool"
    assert deployment.call(key, "ours").data and source.calls[0][0] == "cars.list"


def test_instructions_are_written_from_the_catalogue_and_never_tell_the_tenant(deployment, source):
    cars = echo(
        source, 'redact = ["phone"]', 'pseudonym = ["email"]', "max_items = 7", name="list_cars"
    )
    source.add("scan", structured)
    scan = tool("scan", 'unfiltered = "Evidence is read as it is."', 'budget = "20/day"')
    everything = deployment.start(source.policy + cars + scan + CATALOGUES)
    key = deployment.mint(catalogue="lists")
    told = instructions(deployment, key)
    for line in [
        "list_cars: phone",
        "list_cars: email",
        "charge_card: It takes real money.",
        "7 items",
    ]:
        assert line in told
    assert told.endswith("Answer in Dutch.") and "scan" not in told
    assert "Evidence is read as it is." in instructions(deployment, everything)
    assert deployment.post(key, *modern(rpc("server/discover"))).result["instructions"] == told

    south = deployment.mint(tenant="south", user="u-2", role="boss", catalogue="lists")
    assert instructions(deployment, south) == told
    assert deployment.tools(south) == deployment.tools(key)
    assert b"south" not in deployment.call(south, "list_cars").body


def test_under_single_tenancy_tools_and_keys_need_no_tenant(deployment, source):
    source.add("cars", lambda _: structured({"n": 1}))
    cars = tool("cars", 'fields = ["n"]', 'budget = "1/day"', bind=None)
    key = deployment.start(source.policy + cars, top='tenancy = "single"\n')
    reply = deployment.call(key, "cars")
    assert reply.data == {"n": 1} and source.calls == [("cars", {})]
    assert not {"tenant", "tenant_seq"} & set(deployment.entry(reply))
    assert deployment.call(key, "cars").reason == "budget_spent"
    deployment.verify([reply.receipt])


def test_a_key_opens_nothing_once_the_policy_no_longer_fits_it(deployment, source):
    source.add("cars", structured, role="string")
    shared = source.policy + tool("cars", "fields = []", "shared = true", bind=None)
    deployment.write_policy(shared + ALL + '[catalogues.gone]\ntools = ["cars"]\n')
    stale = [deployment.mint(catalogue="gone"), deployment.mint(role=None)]
    deployment.write_policy(shared + ALL, top='tenancy = "single"\n')
    stale.append(deployment.mint(tenant=None))

    key = deployment.start(shared + 'bind = { role = "{role}" }\n')
    assert [deployment.call(each, "cars").status for each in stale] == [401] * 3
    assert deployment.log.count("opens nothing") == 3
    assert deployment.exeat("check").stderr.count("opens nothing") == 3
    deployment.stop()
    deployment.start(shared, top='tenancy = "single"\n')
    assert deployment.call(key, "cars").status == 401
    assert source.calls == []
