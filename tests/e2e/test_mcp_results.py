"""Results in embedded resources, and beside blocks that stay in."""

import base64
import json

import pytest
from scripted import structured
from setups import shared_gateway, tool

RECORD = json.dumps({"id": 7, "passport": "X123"})


def text(text):
    return {"type": "text", "text": text}


def resource(**content):
    return {"type": "resource", "resource": {"uri": "file:///private/X123", **content}}


def policy(source):
    source.add("say", lambda arguments: arguments["result"].encode("latin-1"), result="string")
    lines = 'remote = "say"', 'params = ["result"]'
    return (
        source.policy
        + tool("id", *lines, 'fields = ["id"]')
        + tool("help", *lines, "text = true")
        + tool("list", *lines, 'fields = ["items[].id"]')
        + tool("raw", *lines, 'unfiltered = "All."', 'budget = "9/day"', "max_items = 1")
    )


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with shared_gateway(tmp_path_factory, policy) as gateway:
        yield gateway


@pytest.mark.parametrize(
    "result",
    [
        {"content": [text("Here it is."), resource(text=RECORD)]},
        {
            "content": [
                resource(
                    blob=base64.b64encode(RECORD.encode()).decode(), mimeType="application/json"
                )
            ]
        },
        {"content": [text('{"took": 3}'), resource(text=RECORD)]},
        {"content": [text(RECORD), resource(text='{"id": 8}')]},
        {"content": [text(RECORD), text('{"took": 3}'), text(RECORD)]},
        {"content": [text(RECORD), {"type": "image", "mimeType": 5}, {"type": 7}, None, "X123"]},
        {"content": [text(RECORD), {"type": "resource_link", "uri": "X123", "resource": "x"}]},
        {"content": "X123", "structuredContent": {"id": 7}, "isError": None},
        {"content": [text('{"id": 7, "score": NaN}')]},
        '{"structuredContent": {"id": 7, "score": -Infinity, "name": "Zo\xeb"}}',
        r'{"content": [{"type": "text", "text": "cut \ud83d"}], "structuredContent": {"id": 7}}',
    ],
    ids=range(11),
)
def test_the_named_field_leaves_and_nothing_else(gateway, result):
    result = result if isinstance(result, str) else json.dumps(result)
    reply = gateway.call(gateway.key, "id", {"result": result})
    assert reply.data == {"id": 7} and b"X123" not in reply.body


def test_two_different_records_are_not_guessed_between(gateway):
    result = json.dumps({"content": [text(RECORD), text('{"id": 8}')]})
    assert gateway.call(gateway.key, "id", {"result": result}).reason == "unfilterable"


def test_a_list_in_a_resource_is_found_behind_other_json(gateway):
    result = json.dumps({"content": [text('{"took": 3}'), resource(text=f"[{RECORD}]")]})
    reply = gateway.call(gateway.key, "list", {"result": result})
    assert reply.data == {"items": [{"id": 7}]}


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_list_reads_the_same_whether_or_not_a_python_server_declares_its_type(gateway, count):
    untyped = {"content": [text(RECORD)] * count}
    typed = untyped | {"structuredContent": {"result": [json.loads(RECORD)] * count}}
    for result in untyped, typed:
        reply = gateway.call(gateway.key, "list", {"result": json.dumps(result)})
        assert reply.data == {"items": [{"id": 7}] * count}


def test_a_typed_lists_one_item_is_not_taken_for_the_list(gateway):
    item = {"id": 1, "items": [{"id": 9}]}
    result = {
        "content": [text(json.dumps(item, indent=2))],
        "structuredContent": {"result": [item]},
    }
    reply = gateway.call(gateway.key, "list", {"result": json.dumps(result)})
    assert reply.data == {"items": [{"id": 1}]}


def test_a_key_that_is_the_sources_own_is_no_wrapper(gateway):
    whole = {"result": {"id": 7}}
    for content in [], [text("Found it.")], [text("7")], [text(json.dumps(whole, indent=2))]:
        result = json.dumps({"content": content, "structuredContent": whole})
        assert gateway.call(gateway.key, "id", {"result": result}).data == {}


def test_a_copy_with_other_escapes_does_not_bring_back_what_was_cut(gateway):
    copy = text(json.dumps({"rows": ["a/b", "X123"]}).replace("/", "\\/"))
    result = json.dumps({"content": [copy], "structuredContent": {"rows": ["a/b", "X123"]}})
    reply = gateway.call(gateway.key, "raw", {"result": result})
    assert reply.data["rows"] == ["a/b"] and b"X123" not in reply.body


def test_an_embedded_text_is_prose_like_any_other_and_its_address_stays_in(gateway):
    result = json.dumps({"content": [resource(text="Open at nine."), resource(blob="AAAA")]})
    reply = gateway.call(gateway.key, "help", {"result": result})
    assert reply.text == "Open at nine." and b"X123" not in reply.body
    assert "cannot be shown" in reply.result["content"][1]["text"]


def test_a_read_is_sent_again_if_its_server_asks_only_for_that(deployment, source):
    answer, states = source.answer, []

    def later(request):
        if request.get("method") == "tools/call":
            states.append(request["params"].get("requestState"))
        return answer(request)

    turns = iter([{"resultType": "input_required", "requestState": "s1"}, structured({"id": 7})])
    source.answer = later
    source.add("get", lambda _: next(turns))
    key = deployment.start(source.policy + tool("get", 'fields = ["id"]'))
    assert (deployment.call(key, "get").data, states) == ({"id": 7}, [None, "s1"])
