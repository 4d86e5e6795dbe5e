"""Founding a fleet, joining and leaving it, and databases that are not the fleet's."""

import signal

import pytest
from blake3 import blake3
from databases import Postgres
from fleet import TABLE, reasons
from harness import eventually
from scripted import structured
from setups import ALL, at_once, echo, key_id, tool
from test_sql_engines import secured  # noqa: F401


@pytest.fixture
def policy(source):
    source.add("who", lambda _: structured({"email": "ada@example.com"}))
    return (
        source.policy
        + echo(source, 'budget = "5/day"')
        + tool("who", "fields = []", 'pseudonym = ["email"]')
    )


def secrets(gateway, key):
    """As agents and applications see them."""
    return gateway.call(key, "who").data, gateway.request("GET", "/.well-known/jwks.json").json


def statuses(gateway):
    rows = map(str.split, gateway.exeat("fleet", "list").stdout.splitlines()[1:])
    return {name: status for name, _, status, *_ in rows}


def test_gateways_that_start_together_found_one_fleet_and_agree_on_its_secrets(fleet, policy):
    for _ in range(3):
        fleet.add().write_policy(policy + ALL + TABLE)
    assert "no gateway has joined it yet" in fleet[0].exeat("check").stdout
    assert not fleet.sql("SELECT 1 FROM pg_namespace WHERE nspname = 'exeat'")
    at_once(lambda gateway: gateway.serve(), fleet)
    key = fleet[1].mint()
    assert secrets(fleet[0], key) == secrets(fleet[1], key) == secrets(fleet[2], key)
    assert "the fleet's database answers, and has 3 gateways" in fleet[0].exeat("check").stdout
    eventually(lambda: statuses(fleet[2]) == dict.fromkeys("abc", "serving"))
    keys = fleet[0].exeat("fleet", "list", "--keys").stdout.splitlines(keepends=True)
    assert sorted(keys) == sorted((it.home / "ledger.pub").read_text() for it in fleet)

    rotated = fleet[0].exeat("ledger", "rotate-key").stdout.strip()
    eventually(lambda: [rotated] in fleet.sql("SELECT key FROM exeat.gateways"))


def test_a_deployment_keeps_its_keys_ledger_and_spending_and_is_asked_about_pseudonyms(
    fleet, policy
):
    a, b = fleet.add(), fleet.add()
    keys, before = [a.start(policy), b.start(policy)], []
    revoked = b.mint(user="gone")
    b.exeat("key", "revoke", revoked)
    for gateway, key in zip(fleet, keys, strict=True):
        assert [gateway.call(key, "echo").reason for _ in range(2)] == [None] * 2
        before.append(secrets(gateway, key))
        gateway.stop()
        gateway.write_policy(policy + ALL + TABLE)

    a.serve()
    for command in [["serve"], ["check"], ["fleet", "join"]]:
        said = b.exeat(*command, code=1).stderr
        assert "every pseudonym that it gives would change" in said
        assert "exeat fleet join --take-secrets" in said
    assert statuses(a) == {"a": "serving"}
    own = (b.home / "secrets/pseudonym.key").read_text()
    assert "kept its own as" in b.exeat("fleet", "join", "--take-secrets").stderr
    assert [file.read_text() for file in b.home.glob("secrets/pseudonym.key.*.old")] == [own]

    assert [a.call(keys[1], "echo").reason for _ in range(2)] == [None, "budget_spent"]
    assert a.call(revoked, "who").status == 401
    b.serve()
    assert secrets(a, keys[1]) == secrets(b, keys[0]) == before[0] != before[1]
    for gateway in fleet:
        gateway.verify()
    assert len(fleet.query("--tool", "echo", "--outcome", "released")) == 5


def test_a_stolen_secret_is_replaced_on_every_gateway_and_never_silently(fleet, policy):
    key = fleet.start(policy, size=2)
    a, b = fleet
    before = secrets(a, key)
    a.stop()
    (a.home / "secrets/pseudonym.key").write_text("5" * 64)
    assert "--give-secrets" in a.exeat("serve", code=1).stderr
    a.exeat("fleet", "join", "--give-secrets")
    eventually(lambda: "secrets/pseudonym.key is not the fleet's" in b.log)
    b.stop()
    b.exeat("fleet", "join", "--take-secrets")
    at_once(lambda gateway: gateway.serve(), fleet)
    assert secrets(a, key) == secrets(b, key) != before


def test_thousands_of_keys_join_and_are_revoked_together(fleet, policy):
    fleet.start(policy, size=1)
    a, b = fleet[0], fleet.add()
    b.write_policy(fleet.policy)
    keys = [f"exeat_{n:012}_{n:064}" for n in range(2_100)]
    grant = '{ tenant = "south", agent = "helper", user = "u-1", catalogue = "all" }'
    (b.home / "keys.toml").write_text(
        "".join(
            f'[[keys]]\nid = "{key_id(key)}"\nhash = "{blake3(key.encode()).hexdigest()}"\n'
            f'minted = "2026-01-01T00:00:00Z"\ngrant = {grant}\n'
            for key in keys
        )
    )
    b.exeat("fleet", "join")
    assert {a.call(key, "who").reason for key in keys[::-100]} == {None}
    assert b.exeat("key", "revoke", "--tenant", "south").stdout.count("Revoked") == len(keys)
    eventually(lambda: {a.call(key, "who").status for key in keys[::-100]} == {401})


def test_another_fleets_database_or_an_empty_one_or_none_is_noticed(fleet, policy):
    key = fleet.start(policy, size=1)
    a, stranger, other = fleet[0], fleet.add(), Postgres(fleet.server)
    other.connection.close()
    a.stop()
    a.env["FLEET_URL"] = stranger.env["FLEET_URL"] = fleet.server.url(other.name)
    for command in ["serve", "check"]:
        assert "the database holds no fleet" in a.exeat(command, code=1).stderr
    stranger.write_policy(fleet.policy)
    stranger.exeat("fleet", "join")
    for command in [["serve"], ["check"], ["fleet", "join", "--rebuild"], ["key", "revoke", key]]:
        assert "and the database holds fleet" in a.exeat(*command, code=1).stderr
    assert len(stranger.exeat("key", "list").stdout.splitlines()) == 1

    a.write_policy(policy + ALL)
    for command in ["serve", "check"]:
        assert "is in a fleet, and its policy has no [fleet]" in a.exeat(command, code=1).stderr

    a.env["FLEET_URL"] = fleet.url
    a.write_policy(fleet.policy)
    fleet.sql("INSERT INTO exeat.steps DEFAULT VALUES")
    assert "a later release" in a.exeat("serve", code=1).stderr


def test_a_lost_database_is_rebuilt_from_what_the_gateways_know(fleet, policy):
    key = fleet.start(policy)
    a, b, c = fleet
    revoked = a.mint(user="gone")
    assert reasons(fleet.call_each(key, "echo", 3)) == {None: 3}
    c.stop()
    b.exeat("key", "revoke", revoked)
    fleet.sql("DROP SCHEMA exeat CASCADE")
    eventually(lambda: "the database holds no fleet" in a.log)
    assert a.call(key, "echo").reason == "source_unavailable"

    c.exeat("fleet", "join", "--rebuild")
    fleet.wait_until_in_touch()
    c.serve()
    eventually(lambda: c.call(revoked, "who").status == 401)
    assert reasons(fleet.call_each(key, "echo", 9)) == {None: 2, "budget_spent": 7}


def test_a_gateway_leaves_or_is_taken_out_and_can_come_back(fleet, policy):
    key = fleet.start(policy, settings='grace = "3s"')
    a, b, c = fleet
    assert "stop this gateway first" in a.exeat("fleet", "leave", code=1).stderr
    assert 'no gateway "d"' in a.exeat("fleet", "leave", "d", code=1).stderr
    a.exeat("fleet", "leave", "c")
    assert c.call(key, "echo").reason == "source_unavailable"
    eventually(lambda: c.call(key, "who").reason == "source_unavailable")
    c.stop()
    assert "has left the fleet" in c.exeat("serve", code=1).stderr
    c.exeat("fleet", "join")
    c.serve()
    eventually(lambda: c.call(key, "echo").reason is None)

    b.stop()
    b.exeat("fleet", "leave")
    assert "To go on alone, remove [fleet]" in b.exeat("serve", code=1).stderr
    eventually(lambda: statuses(a) == {"a": "serving", "b": "left", "c": "serving"})
    b.write_policy(policy + ALL)
    b.serve()
    assert secrets(b, key) == secrets(a, key)


@pytest.mark.parametrize("remembers", [True, False], ids=["with_backup", "without"])
def test_a_successor_takes_its_ledgers_place_and_spends_nothing_twice(fleet, policy, remembers):
    key = fleet.start(policy, size=1)
    gateway = fleet[0]
    assert reasons(fleet.call_each(key, "echo", 2)) == {None: 2}
    gateway.stop(signal.SIGKILL)
    gateway.exeat("ledger", "succeed", "--force")
    for file in [] if remembers else gateway.home.glob("secrets/fleet*.json"):
        file.unlink()
    gateway.serve()
    assert reasons(fleet.call_each(key, "echo", 9)) == {None: 3, "budget_spent": 6}
    rows = map(str.split, gateway.exeat("fleet", "list").stdout.splitlines()[1:])
    assert [(row[1] == gateway.origin, row[2] == "left") for row in rows] == [
        (True, True),
        (False, False),
    ]


def test_a_user_needs_only_a_schema_and_its_password_stays_out_of_the_ledger(fleet, policy):
    user = f"own_{fleet.database.name}"
    fleet.sql(f"CREATE USER {user}; CREATE SCHEMA exeat AUTHORIZATION {user}")
    gateway, url = fleet.add(), fleet.server.url(fleet.database.name, f"{user}:hunter2-pass")
    key = gateway.start(f'{policy}\n[fleet]\npostgres = "{url}"\n')
    assert gateway.call(key, "echo").reason is None
    (loaded,) = gateway.query("--kind", "policy_loaded")
    assert "postgres://[masked]@127.0.0.1" in loaded["policy_text"]
    assert "hunter2" not in gateway.log


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("", "`postgres` is missing here"),
        ('postgres = "${UNSET_URL}"', "`UNSET_URL` is not set"),
        ('postgres = "mysql://a:hunter2@localhost/b"', "not a PostgreSQL address"),
        ('postgres = "${FLEET_URL}"\ngrace = "1s"', "from 3s to 10m"),
        ('postgres = "${FLEET_URL}"\nname = "two words"', "cannot be a gateway's name"),
        ('postgres = "${FLEET_URL}"\nca_file = "ledger.pub"', "holds no certificate"),
    ],
)
def test_a_mistake_in_the_table_is_named(deployment, policy, settings, complaint):
    deployment.env["FLEET_URL"] = "postgres://localhost/unused"
    deployment.write_policy(f"{policy}{ALL}[fleet]\n{settings}")
    said = deployment.exeat("check", code=1).stderr
    assert "error: exeat.toml:" in said
    assert complaint in said
    assert "hunter2" not in said


def test_the_database_is_reached_over_verified_tls(secured, deployment, policy):  # noqa: F811
    database = Postgres(secured)
    database.run("CREATE SCHEMA exeat AUTHORIZATION app")
    deployment.env["FLEET_URL"] = secured.url(database.name, "app:p%40ss%20word")
    table = '\n[fleet]\npostgres = "${{FLEET_URL}}"\nca_file = "{}"\n'.format
    deployment.write_policy(policy + ALL + table(secured.stranger))
    assert "certificate" in deployment.exeat("serve", code=1).stderr
    key = deployment.start(policy + table(secured.authority))
    assert deployment.call(key, "echo").reason is None
    connections = "pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE usename = 'app'"
    assert database.run(f"SELECT DISTINCT ssl FROM {connections}") == [[True]]
