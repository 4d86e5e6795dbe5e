"""`exeat key`, with and without a running gateway."""

import re
import signal

import pytest
from harness import Deployment
from setups import ALL, at_once, echo, key_id

GRANT = {"tenant": "north", "agent": "helper", "user": "u-17", "catalogue": "all"}


@pytest.fixture(params=["offline", "online"])
def either(request, deployment, source):
    """A deployment with one key, whose gateway runs or does not."""
    deployment.write_policy(source.policy + echo(source) + ALL)
    deployment.key = deployment.mint()
    if request.param == "online":
        deployment.serve()
    return deployment


def statuses(deployment):
    rows = deployment.exeat("key", "list").stdout.splitlines()[1:]
    return dict(row.split()[:2] for row in rows)


def works(deployment, key):
    if not deployment.process:
        deployment.serve()
    return deployment.call(key, "echo").status == 200


def test_a_minted_key_is_alone_on_stdout_stored_as_a_hash_and_recorded(either):
    flags = [f"--{name}={value}" for name, value in (GRANT | {"user": "Zoë Ng"}).items()]
    done = either.exeat("key", "mint", *flags, "--expires", "2999-03-01")
    assert re.fullmatch(r"exeat_[0-9a-f]{12}_[0-9a-f]{64}\n", done.stdout)
    key = done.stdout.strip()
    listed = either.exeat("key", "list").stdout
    assert re.search(
        rf"{key_id(key)} +active +north +helper +Zoë Ng +- +all .* 2999-03-01T", listed
    )
    assert key[-64:] not in done.stderr + listed + (either.home / "keys.toml").read_text()
    assert (either.home / "keys.toml").stat().st_mode & 0o777 == 0o600
    [entry] = either.query("--kind", "key_minted", "--key-id", key_id(key))
    assert (entry["tenant"], entry["agent"], entry["user"]) == ("north", "helper", "Zoë Ng")
    assert entry["data"] == {"catalogue": "all", "expires": "2999-03-01T00:00:00Z"}
    assert works(either, key)


def test_a_revoked_key_is_recorded_and_stays_revoked_over_a_kill(either):
    other = either.mint()
    done = either.exeat("key", "revoke", f" {other}\n")
    assert done.stdout == f"Revoked key {key_id(other)}.\n"
    assert statuses(either) == {key_id(either.key): "active", key_id(other): "revoked"}
    assert [entry["key_id"] for entry in either.query("--kind", "key_revoked")] == [key_id(other)]
    assert not works(either, other)
    either.stop(signal.SIGKILL)
    assert not works(either, other) and works(either, either.key)


def test_a_mistake_in_the_policy_does_not_keep_a_key_alive(either):
    (either.home / "exeat.toml").write_text("[broken")
    either.exeat("key", "revoke", key_id(either.key))
    assert statuses(either) == {key_id(either.key): "revoked"}


def test_revoking_an_unknown_id_fails_and_says_where_the_ids_are(either):
    assert "exeat key list" in either.exeat("key", "revoke", "0123456789ab", code=1).stderr
    assert either.query("--kind", "key_revoked") == []


def test_commands_at_the_same_time_lose_no_key(either):
    def work(n):
        key = either.mint(user=f"u-{n}")
        if n % 2:
            either.exeat("key", "revoke", key_id(key))
        return key_id(key), "revoked" if n % 2 else "active"

    expected = dict(at_once(work, range(8)))
    assert statuses(either) == {key_id(either.key): "active"} | expected
    assert len(either.query("--kind", "key_minted")) == 9
    either.verify()


@pytest.mark.parametrize(
    ("wrong", "code", "advice"),
    [
        ({"tenant": None}, 1, "--tenant"),
        ({"tenant": "../south"}, 1, "letters, digits"),
        ({"tenant": ""}, 1, "letters, digits"),
        ({"agent": "a" * 65}, 1, "1 to 64"),
        ({"role": "two\nlines"}, 1, "letters, digits"),
        ({"user": "two\nlines"}, 1, "one line"),
        ({"catalogue": "al"}, 1, "did you mean `all`?"),
        ({"expires": "2001-01-01"}, 2, "passed"),
        ({"expires": "soon"}, 2, "30d"),
        ({"expires": "2999-01-01T09:00"}, 2, "09:00:00Z"),
    ],
    ids=str,
)
def test_a_key_that_could_not_work_is_not_minted(deployment, source, wrong, code, advice):
    deployment.write_policy(source.policy + echo(source) + ALL)
    flags = [f"--{name}={value}" for name, value in (GRANT | wrong).items() if value is not None]
    done = deployment.exeat("key", "mint", *flags, code=code)
    assert advice in done.stderr and done.stdout == ""
    assert statuses(deployment) == {}


def test_a_key_for_a_policy_that_is_not_yet_in_force_is_not_minted(deployment, source):
    policy = source.policy + echo(source)
    deployment.start(policy)
    deployment.write_policy(policy + ALL.replace("all", "new"))
    flags = [f"--{name}={value}" for name, value in (GRANT | {"catalogue": "new"}).items()]
    assert "exeat reload" in deployment.exeat("key", "mint", *flags, code=1).stderr


def test_the_socket_is_private_and_one_left_by_a_kill_is_no_obstacle(deployment, source):
    deployment.start(source.policy + echo(source))
    socket = deployment.home / "secrets" / "admin.sock"
    assert socket.stat().st_mode & 0o777 == 0o600
    deployment.stop(signal.SIGKILL)
    assert works(deployment, deployment.mint()) and works(deployment, deployment.mint())
    deployment.stop()
    assert not socket.exists()


def test_keys_work_in_a_folder_too_deep_for_a_sockets_address(tmp_path, source):
    deep = Deployment(tmp_path / ("deep" * 40))
    try:
        first = deep.start(source.policy + echo(source))
        second = deep.mint()
        deep.exeat("key", "revoke", key_id(first))
        assert works(deep, second) and not works(deep, first)
    finally:
        if deep.process:
            deep.stop()


def test_a_damaged_key_file_is_shown_with_its_line(deployment):
    (deployment.home / "keys.toml").write_text("\n\n[[keys]\n")
    assert "keys.toml:3:" in deployment.exeat("key", "list", code=1).stderr
