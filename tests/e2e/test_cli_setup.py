"""`exeat init`, `check`, `serve` and `demo`: an operator's first minutes."""

import json
import shutil
import socket

import pytest
from harness import eventually
from setups import ALL, echo, tool


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_points_at(deployment, message, text):
    lines = (deployment.home / "exeat.toml").read_text().split("\n")
    line = next(n for n, line in enumerate(lines, 1) if text in line)
    assert f"error: exeat.toml:{line}:" in message and "help: " in message


def test_init_closes_secrets_and_the_ledger_to_other_users(deployment):
    home = deployment.home
    private = [home / "keys.toml", *home.glob("secrets/*"), *home.glob("ledger/*")]
    assert {file.stat().st_mode & 0o777 for file in private} == {0o600}
    assert {(home / name).stat().st_mode & 0o777 for name in ["secrets", "ledger"]} == {0o700}
    assert (home / "ledger.pub").read_text().startswith("exeat/")
    assert "is valid" in deployment.exeat("check").stdout
    deployment.verify()


def test_init_never_replaces_a_ledger_or_its_keys(deployment):
    for code in 0, 1:
        before = contents(deployment.home)
        done = deployment.exeat("init", ".", code=code)
        assert "already" in done.stdout + done.stderr
        assert contents(deployment.home) == before
        shutil.rmtree(deployment.home / "ledger", ignore_errors=True)


def test_init_keeps_a_policy_and_makes_missing_folders(deployment):
    folder = deployment.root / "mine"
    folder.mkdir()
    (folder / "exeat.toml").write_text("# mine\n")
    deployment.exeat("init", folder)
    assert (folder / "exeat.toml").read_text() == "# mine\n"
    deployment.exeat("init", "a/b é/c")
    deployment.exeat("--config", "a/b é/c/exeat.toml", "check")


def test_the_example_in_a_new_policy_works_once_it_is_uncommented(deployment, source):
    file = deployment.home / "exeat.toml"
    head, example = file.read_text().split("# [sources.crm]")
    example = example.replace("\n# ", "\n").replace("http://127.0.0.1:9000/mcp", source.url)
    file.write_text(head + "[sources.crm]" + example)
    source.add("list_bookings", None, status="string", page="integer", tenant_id="string")
    assert "valid: 1 tool, 1 catalogue\n" in deployment.exeat("check").stdout


@pytest.mark.parametrize("command", [["check"], ["serve"], ["key", "list"], ["key", "revoke", "a"]])
def test_outside_a_deployment_each_command_says_how_to_make_one(deployment, command):
    done = deployment.exeat("--config", deployment.root / "exeat.toml", *command, code=1)
    assert "exeat init" in done.stderr and done.stdout == ""


@pytest.mark.parametrize(
    ("right", "wrong", "advice"),
    [
        ('fields = ["value"]', 'feilds = ["value"]', "did you mean `fields`?"),
        ('effect = "read"', 'effect = "reed"', "read"),
        ('effect = "read"', "effect = “read”", "straight"),
        ('source = "app"', 'source = "ap"', "did you mean `app`?"),
        ('tools = ["*"]', 'tools = ["ecko"]', "did you mean `echo`?"),
        ('params = ["value"]', 'params = ["valeu"]', "did you mean `value`?"),
        ("max_items = 5", 'remote = "ecko"', "did you mean `echo`?"),
        ('kind = "mcp"', 'headers = { A = "${EXEAT_TEST_UNSET}" }\nkind = "mcp"', "TEST_UNSET"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_policy_is_shown_with_its_line_and_nothing_is_served(
    deployment, source, right, wrong, advice
):
    policy = source.policy + echo(source, "max_items = 5") + ALL
    deployment.write_policy(policy)
    deployment.mint()
    deployment.write_policy(policy.replace(right, wrong))
    for command in ["check", "serve"]:
        message = deployment.exeat(command, code=1).stderr
        assert_points_at(deployment, message, wrong.split("\n")[0])
        assert advice in message and "listening" not in message
    assert deployment.query("--kind", "start") == []


def test_a_tool_that_is_tied_to_no_tenant_or_is_also_withheld_does_not_load(deployment, source):
    loose = tool("loose", "fields = []", bind=None)
    withheld = echo(source) + '[withheld]\necho = "No."\n'
    for tools, advice in [(loose, "shared = true"), (withheld, "also withheld")]:
        deployment.write_policy(source.policy + tools)
        message = deployment.exeat("check", code=1).stderr
        assert_points_at(deployment, message, "[tools.")
        assert advice in message


def test_check_warns_of_what_does_not_stop_the_gateway_and_writes_nothing(deployment, source):
    deployment.write_policy(source.policy + echo(source))
    source.respond = lambda handler, _: handler.reply(503)
    before = contents(deployment.root)
    done = deployment.exeat("check")
    assert "source `app` is unavailable" in done.stderr and "in no catalogue" in done.stderr
    assert "1 source could not be tried" in done.stdout
    assert contents(deployment.root) == before


def test_a_policy_with_a_bom_and_crlf_is_the_same_policy(deployment, source):
    key = deployment.start(source.policy + echo(source, 'description = """\nOne\nTwo"""'))
    deployment.stop()
    file = deployment.home / "exeat.toml"
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    deployment.serve()
    assert deployment.tools(key)["echo"]["description"] == "One\nTwo"
    first, second = deployment.query("--kind", "policy_loaded")
    assert first["policy"] == second["policy"]


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_a_policy_in_another_encoding_is_told_to_be_utf_8(deployment, encoding):
    (deployment.home / "exeat.toml").write_text("# café\n", encoding=encoding)
    message = deployment.exeat("check", code=1).stderr
    assert "exeat.toml" in message and "UTF-8" in message


def test_it_serves_before_there_is_a_key(deployment, source):
    deployment.write_policy(source.policy + echo(source) + ALL)
    deployment.serve()
    eventually(lambda: "exeat key mint" in deployment.log)
    assert deployment.health("/readyz").status == 200
    assert deployment.call(None, "echo").status == 401
    assert deployment.call(deployment.mint(), "echo", {"value": 1}).data == {"value": 1}


def test_a_port_that_is_taken_is_named_with_its_setting(deployment, source):
    deployment.write_policy(source.policy + echo(source) + ALL)
    deployment.mint()
    file = deployment.home / "exeat.toml"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        file.write_text(file.read_text().replace("127.0.0.1:0", address, 1))
        message = deployment.exeat("serve", code=1).stderr
    assert address in message and "`listen`" in message


def test_wrong_usage_exits_2(deployment):
    for arguments in [[], ["sevre"], ["init"], ["key", "mint"]]:
        assert "Usage" in deployment.exeat(*arguments, code=2).stderr


def test_the_demo_needs_nothing_shows_everything_and_leaves_nothing(deployment):
    deployment.home = deployment.root / "empty"
    deployment.home.mkdir()
    deployment.env = {"TMPDIR": str(deployment.home), "HOME": str(deployment.home), "PATH": ""}
    shown = deployment.exeat("demo").stdout
    replies = [line for line in shown.split("\n") if "and gets" in line]
    assert len(replies) == 6 and "passport" in shown and "passport" not in str(replies)
    for sign in ["Harbour", "[redacted]", "_capped", "sql_column", "sql_not_read_only"]:
        assert sign in str(replies)
    assert replies[3].endswith('"rows":[[101,"hatchback"]]}') and "7 bookings still" in shown
    assert shown.index("   INTACT") < shown.index("   NOT INTACT")
    assert list(deployment.home.iterdir()) == []


def test_a_kept_demo_verifies_and_is_never_written_over(deployment):
    kept = deployment.root / "kept"
    deployment.exeat("demo", "--keep", kept)
    before = contents(kept)
    assert "not empty" in deployment.exeat("demo", "--keep", kept, code=1).stderr
    assert contents(kept) == before
    deployment.home = kept
    deployment.verify()
    [refused] = deployment.query("--reason", "sql_not_read_only")
    assert json.loads(refused["arguments"]) == {"sql": "DROP TABLE bookings"}
