"""`exeat call`: trying a tool from a shell, as an agent would."""

import json
import socket

import pytest
from scripted import prose, structured
from setups import echo, shared_gateway, tool

ODD = ["9007199254740993", "1e400", '"half \\ud83d"']


def policy(source):
    source.add("find", structured, page="integer", code="string", tags="array")
    source.add("help", lambda _: prose("\x1b[2JPlain"))
    source.add(
        "odd", lambda sent: b'{"structuredContent":{"v":%s}}' % sent["v"].encode(), v="string"
    )
    find = ['description = "Find a car.\\nMore."', 'params = ["page", "code", "tags"]']
    tools = tool("find", *find, 'fields = ["page", "code", "tags"]') + tool("help", "text = true")
    odd = tool("odd", 'params = ["v"]', 'fields = ["v"]')
    return source.policy + tools + odd + echo(source)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with shared_gateway(tmp_path_factory, policy) as gateway:
        gateway.env["EXEAT_KEY"] = gateway.key
        file = gateway.home / "exeat.toml"
        file.write_text(file.read_text().replace(':0"', f':{gateway.port}"', 1))
        yield gateway


def test_without_a_tool_it_lists_them(gateway):
    assert "find(page, code, tags)  Find a car.\n" in gateway.exeat("call").stdout


def test_pairs_take_the_types_of_the_tools_schema(gateway):
    done = gateway.exeat("call", "find", "page=2", "code=007", 'tags=["a=b"]')
    assert json.loads(done.stdout) == {"page": 2, "code": "007", "tags": ["a=b"]}
    assert gateway.exeat("call", "find", "code=7").stdout == '{"code":"7"}\n'


def test_a_json_object_is_sent_as_it_is_with_its_purpose(gateway):
    arguments = '{"value": 9007199254740993}'
    done = gateway.exeat("call", "echo", arguments, "--purpose", "a test")
    assert done.stdout == '{"value":9007199254740993}\n'
    entry = gateway.query("--tool", "echo")[-1]
    assert (entry["arguments"], entry["context"]["claimed"]) == (arguments, {"purpose": "a test"})
    assert f"entry {entry['seq']}" in done.stderr


@pytest.mark.parametrize("value", ODD)
def test_whatever_the_gateway_releases_is_shown(gateway, value):
    assert gateway.exeat("call", "odd", f"v={value}").stdout == f'{{"v":{value}}}\n'


def test_the_json_reply_serves_as_a_receipt(gateway):
    file = gateway.root / "reply.json"
    for name, code in [("echo", 0), ("absent", 1)]:
        file.write_text(gateway.exeat("call", name, "--json", code=code).stdout)
        gateway.audit("verify", "--receipt", file)


def test_a_source_cannot_steer_the_terminal(gateway):
    assert gateway.exeat("call", "help").stdout == "\\u001b[2JPlain\n"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["find", "page=two"], "bad_arguments: "),
        (["absent"], "unknown_tool: "),
        (["échec"], "unknown_tool: "),
        (["echo", "--key", "wrong"], "unauthenticated: "),
        (["--key", "wrong"], "unauthenticated: "),
        (["echo", "--key", "two\nlines"], "key"),
        (["find", "page"], "NAME=VALUE"),
        (["find", "{page: 2}"], "JSON"),
        (["echo", "--url", "nonsense"], "http://"),
    ],
    ids=str,
)
def test_a_refusal_or_mistake_exits_1_with_nothing_on_stdout(gateway, arguments, said):
    done = gateway.exeat("call", *arguments, code=1)
    assert said in done.stderr and done.stdout == ""


def test_an_address_where_no_gateway_answers_is_explained(gateway):
    wrong_path = gateway.url.removesuffix("mcp")
    assert "/mcp" in gateway.exeat("call", "--url", wrong_path, code=1).stderr
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/mcp"
        assert "exeat serve" in gateway.exeat("call", "--url", url, code=1).stderr


def test_a_policy_that_lets_the_system_choose_the_port_needs_a_url(deployment):
    deployment.write_policy("")
    assert "--url" in deployment.exeat("call", "--key", "any", code=1).stderr


def test_the_help_does_not_show_the_key(gateway):
    assert gateway.key not in gateway.exeat("call", "--help").stdout
