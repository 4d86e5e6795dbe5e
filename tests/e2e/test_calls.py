"""One call's way from the agent to the source and back, and what the ledger says of it."""

from scripted import structured

BOOKINGS = """
[tools.list_bookings]
source = "app"
effect = "read"
params = ["page"]
bind = { tenant = "{tenant}" }
fields = ["bookings[].id"]
"""


def test_a_call_is_filtered_recorded_and_verified(deployment, source):
    source.add(
        "list_bookings", lambda _: structured({"bookings": [{"id": 1, "x": 2}]}), page="integer"
    )
    key = deployment.start(source.policy + BOOKINGS)
    reply = deployment.call(key, "list_bookings", {"page": 2})
    assert reply.data == {"bookings": [{"id": 1}]}
    assert source.calls == [("list_bookings", {"page": 2, "tenant": "north"})]
    assert deployment.entry(reply)["arguments"] == '{"page": 2}'
    assert deployment.metric("exeat_calls_total", outcome="released") == 1
    deployment.verify([reply.receipt])
