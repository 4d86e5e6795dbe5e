"""`exeat draft` on MCP servers and databases: what it prints loads, and keeps personal data in."""

import os
import re
import shutil
import sys

import pytest
from drafts import draft, remarks, uncomment, uncomment_held
from harness import REPOSITORY
from scripted import structured
from stand_in import PEERS
from test_real_clients import python_client, typescript_client

pytestmark = pytest.mark.needs("node")

SERVERS = REPOSITORY / "tests/node_modules/.bin"
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
GRANT = ["--tenant", "north", "--agent", "helper", "--user", "ada"]
RENTAL = """
CREATE TABLE tenants (id text PRIMARY KEY, plan text);
CREATE TABLE customers (id int PRIMARY KEY, tenant_id text REFERENCES tenants, name text, "eMail" text, password_hash text, tier text);
CREATE TABLE bookings (id int PRIMARY KEY, tenant_id text, customer_id int REFERENCES customers, total int, notes text, bag json);
CREATE TABLE fines (id int PRIMARY KEY, issuer int REFERENCES customers, booking_id int REFERENCES bookings (id), amount int);
CREATE TABLE appeals (fine_id int REFERENCES fines, account_id int, won int);
CREATE TABLE countries (code text, name text);
INSERT INTO tenants VALUES ('north', 'gold'), ('south', 'free');
INSERT INTO customers VALUES (1, 'north', 'Ada', 'ada@example.com', 'x', 'a'), (2, 'south', 'Bo', 'bo@example.com', 'y', 'b');
INSERT INTO bookings VALUES (1, 'north', 1, 100, 'call Ada', '{}'), (2, 'south', 2, 200, '', '{}');
INSERT INTO fines VALUES (1, 1, 1, 10), (2, 2, 2, 20);
INSERT INTO appeals VALUES (1, 5, 1), (2, 5, 0)
"""  # noqa: E501


@pytest.fixture
def deployment(deployment, tmp_path):
    """The policy as `exeat init` writes it, on free ports; the servers as if installed globally."""
    policy = deployment.home / "exeat.toml"
    policy.write_text(policy.read_text().replace(":8750", ":0").replace(":8751", ":0"))
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "node").symlink_to(shutil.which("node"))
    for server in ["mcp-server-filesystem", "mcp-server-memory"]:
        (programs / server).symlink_to(SERVERS / server)
    deployment.env["PATH"] = f"{programs}:{os.environ['PATH']}"
    return deployment


def record(**properties):
    return {"type": "object", "properties": properties}


def offer(source, name, output=None, annotations=None, answer=None, **more):
    source.add(name, lambda _: structured(answer))
    given = {"outputSchema": output, "annotations": annotations, **more}
    source.tools[name][0].update({key: value for key, value in given.items() if value})


def test_an_mcp_server_is_behind_exeat_in_five_commands(deployment):
    """init, draft, sed, key mint, serve."""
    memory = f"MEMORY_FILE_PATH={deployment.root}/{{tenant}}.jsonl"
    draft(deployment, "--tenant", "north", "--env", memory, "--", "mcp-server-memory")
    policy = uncomment(deployment)
    key = deployment.exeat("key", "mint", *GRANT, "--catalogue", "memory_writer").stdout.strip()
    deployment.serve()

    car = {"name": "Van", "entityType": "car", "observations": ["Ada's phone is 555"]}
    calls = [("create_entities", {"entities": [car]}), ("search_nodes", {"query": "Van"})]
    found = typescript_client(deployment.url, key, calls)["replies"][1]["result"]
    assert found["structuredContent"]["entities"] == [{"name": "Van", "entityType": "car"}]
    assert set(policy["withheld"]) == {"delete_entities", "delete_observations", "delete_relations"}
    assert policy["catalogues"]["memory"]["tools"] == ["read_graph", "search_nodes", "open_nodes"]


def in_mysql(script):
    """MySQL takes no `text` as a key, and ignores a REFERENCES that follows its column."""
    script = script.replace(" text", " varchar(50)").replace('"', "`")
    key = r"(\w+) (\S+) REFERENCES (\w+)( \(id\))?"
    return re.sub(key, r"\1 \2, FOREIGN KEY (\1) REFERENCES \3 (id)", script)


@pytest.mark.parametrize("engine", ["sqlite", "postgres", "mysql", "mariadb"])
def test_a_database_is_behind_exeat_in_five_commands(deployment, new_database, engine):
    """init, draft, sed, key mint, serve."""
    database = new_database(engine)
    database.script(in_mysql(RENTAL) if database.kind == "mysql" else RENTAL)
    address = database.path if engine == "sqlite" else database.server.url(database.name)
    text = draft(deployment, address, "--name", "rental")
    tables = uncomment(deployment)["tools"]["query"]["tables"]
    key = deployment.exeat("key", "mint", *GRANT, "--catalogue", "rental").stdout.strip()
    deployment.serve()

    calls = [("query", {"sql": f"SELECT * FROM {table}"}) for table in ["customers", "appeals"]]
    replies = python_client("auto", deployment.url, key, calls)["replies"]
    rows = [reply["result"]["structuredContent"]["rows"] for reply in replies]
    assert rows == [[[1, "a"]], [[1, 5, 1]]]
    assert tables == {
        "tenants": {"tenant": "id", "columns": ["plan"]},
        "customers": {
            "tenant": "tenant_id",
            "subjects": {"customer": "id"},
            "columns": ["id", "tier"],
        },
        "bookings": {
            "tenant": "tenant_id",
            "subjects": {"customer": "customer_id"},
            "columns": ["id", "customer_id", "total"],
        },
        "fines": {
            "parent": {"table": "bookings", "column": "booking_id", "references": "id"},
            "subjects": {"customer": "issuer"},
            "columns": ["id", "issuer", "booking_id", "amount"],
        },
        "appeals": {
            "parent": {"table": "fines", "column": "fine_id", "references": "id"},
            "columns": ["fine_id", "account_id", "won"],
        },
    }
    assert 'Likely personal, so left out: "name", "eMail"' in remarks(text)
    assert 'Name the keys that may leave: "bag"' in remarks(text)
    assert "# # [tools.query.tables.countries]\n## CHOOSE" in text
    uncomment_held(deployment)
    assert "`countries` is not tied to a tenant" in deployment.exeat("check", code=1).stderr


def test_clickhouse_by_kind_and_by_name(deployment, new_database):
    database = new_database("clickhouse")
    database.script("""
        CREATE TABLE events (org_id String, at DateTime, ip IPv4, tags Map(String, String), n Int32)
            ENGINE = Memory COMMENT 'What happened';
        INSERT INTO events VALUES ('north', 0, '127.0.0.1', {}, 1), ('south', 0, '127.0.0.1', {}, 2)
    """)
    assert "It says: What happened" in draft(deployment, "--kind", "clickhouse", database.url)
    uncomment(deployment)
    assert "[sources" not in draft(deployment, "db")
    tools = uncomment(deployment)["tools"]
    expected = {"events": {"tenant": "org_id", "columns": ["at", "n"]}}
    assert tools["query"]["tables"] == tools["db_query"]["tables"] == expected
    key = deployment.mint(catalogue="db_2")
    deployment.serve()
    assert deployment.call(key, "db_query", {"sql": "SELECT n FROM events"}).data["rows"] == [[1]]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_odd_names_in_a_database_load(deployment, new_database, engine):
    database = new_database(engine)
    database.run('CREATE TABLE "a.b\n[x]" ("c.d" int, "e""f.g" int, "h\ni" int, tenant_id text)')
    if engine == "sqlite":
        database.run("CREATE VIEW broken AS SELECT * FROM gone")
        database.run("CREATE VIRTUAL TABLE search USING fts5(words)")
    else:
        database.script("CREATE SCHEMA sales;\nCREATE TABLE sales.orders (id int)")
    deployment.write_policy(database.policy(), top='tenancy = "single"\n')
    text = draft(deployment, "db")
    tables = uncomment(deployment)["tools"]["query"]["tables"]
    schema, others = ("main", []) if engine == "sqlite" else ("public", ["sales.orders"])
    assert list(tables) == [f"{schema}.a.b\n[x]", *others]
    assert tables[f"{schema}.a.b\n[x]"] == {"columns": ['"c.d"', "h\ni", "tenant_id"]}
    assert ('"broken" cannot be read' in text) == (engine == "sqlite")
    assert "is valid: 1 tool" in deployment.exeat("check").stdout


def test_a_tool_without_a_likely_tie_waits_for_the_operator(deployment):
    text = draft(deployment, "--", sys.executable, PEERS / "rental_server.py", "stdio")
    policy = uncomment(deployment)
    assert policy["tools"] == {
        "list_bookings": {
            "source": "rental",
            "effect": "read",
            "bind": {"tenant": "{tenant}"},
            "params": ["count"],
            "fields": ["bookings[].id", "bookings[].branch"],
        }
    }
    assert list(policy["withheld"]) == ["cancel_booking"]
    assert 'left out: "bookings[].phone", "bookings[].passport"' in remarks(text)
    assert "is valid: 1 tool" in deployment.exeat("check").stdout
    uncomment_held(deployment)
    assert "`list_cars` is not tied to a tenant" in deployment.exeat("check", code=1).stderr


def test_a_folder_for_each_tenant_is_found_from_the_policys_folder(deployment):
    (deployment.home / "files/north").mkdir(parents=True)
    command = ["--", "mcp-server-filesystem", "./files/{tenant}"]
    assert "--tenant" in deployment.exeat("draft", *command, code=1).stderr
    draft(deployment, "--tenant", "north", *command)
    policy = uncomment(deployment)
    assert policy["sources"]["filesystem"]["command"] == command[1:]
    assert policy["tools"]["read_text_file"]["text"] is True
    assert "write_file" not in policy["catalogues"]["filesystem"]["tools"]
    deployment.mint(catalogue="filesystem")
    assert "answers" in deployment.exeat("check").stdout


def test_fields_come_from_schemas_that_refer_to_themselves(deployment, source):
    person = {"$ref": "#/$defs/Customer"}
    definitions = {
        "Base": record(id=INTEGER, tenantId=STRING),
        "Customer": {"allOf": [{"$ref": "#/$defs/Base"}, record(name=STRING, referrer=person)]},
        "Loop": {"$ref": "#/$defs/Loop"},
    }
    output = record(
        rows={"type": "array", "items": {"anyOf": [person, {"type": "null"}]}},
        branch=record(code=STRING, **{"@odata.count": INTEGER}),
        billingAddress=record(line1=STRING),
        reach={"type": "string", "format": "email"},
        tags={"type": "array", "items": STRING},
        extra={"type": "object"},
        loop={"$ref": "#/$defs/Loop"},
        elsewhere={"$ref": "other.json#/Thing"},
        apiKey=STRING,
        next_cursor=STRING,
    )
    offer(source, "list_rows", output | {"$defs": definitions})
    many = {
        str(n): record(id=INTEGER, **{f"to{m}": {"$ref": f"#/$defs/{m}"} for m in range(30)})
        for n in range(30)
    }
    offer(source, "get_web", {"$ref": "#/$defs/0", "$defs": many})
    text = draft(deployment, source.url)
    tools = uncomment(deployment)["tools"]
    expected = {"rows[].id", "branch.code", 'branch."@odata.count"', "tags"}
    assert set(tools["list_rows"]["fields"]) == expected
    assert tools["list_rows"]["cursor"] == "next_cursor"
    assert 0 < len(tools["get_web"]["fields"]) < 500
    assert remarks(text).count("deeper fields are not listed") == 2
    deployment.exeat("check")


def test_effects_come_from_annotations_and_verbs(deployment, source):
    expected = {
        "getRefund": ("read", None),
        "weather": ("read", {"readOnlyHint": True}),
        "frobnicate": ("write", None),
        "get_or_create_user": ("append", None),
        "get_ticket": ("write", {"readOnlyHint": False}),
        "add_note": ("append", None),
        "update_check": ("read", {"readOnlyHint": True}),
        "git_log": ("read", None),
        "add_log": ("append", None),
        "cancel_draft": ("append", {"readOnlyHint": False, "destructiveHint": False}),
        "send_email": (None, {"readOnlyHint": False}),
        "create_payment": (None, None),
    }
    for name, (_, annotations) in expected.items():
        offer(source, name, annotations=annotations)
    draft(deployment, source.url)
    policy = uncomment(deployment)
    effects = {name: tool["effect"] for name, tool in policy["tools"].items()}
    assert effects | dict.fromkeys(policy["withheld"]) == {k: v for k, (v, _) in expected.items()}
    assert policy["catalogues"]["app"]["tools"] == [
        "getRefund",
        "weather",
        "update_check",
        "git_log",
    ]
    assert source.calls == []


def test_a_sources_text_stays_text(deployment, source):
    odd = (
        'x"\n[tools.more]\r\n# shared = true\x1b[2J\x7f\x85\u2028\u202e\u200b\U000e0041😀\\ ${HOME}'
    )
    names = [f"get {odd}", "get.a", "get/a", "get_" + "long" * 40, "取得"]
    for name in names:
        offer(source, name, record(**{odd: INTEGER, "a\nb": INTEGER}), description=odd * 9)
        source.tools[name][0]["inputSchema"]["properties"][odd] = STRING
    draft(deployment, source.url)
    uncomment(deployment)
    tools = uncomment_held(deployment)["tools"]
    assert [tool["remote"] for tool in tools.values()] == names
    assert list(tools)[1:3] == ["get_a", "get_a_2"]
    assert all(tool["params"] == [odd] and "shared" not in tool for tool in tools.values())
    assert "is valid: 5 tools" in deployment.exeat("check").stdout


def test_two_drafts_fit_in_one_policy(deployment, source):
    offer(source, "get_car", record(id=INTEGER))
    offer(source, "delete_car")
    draft(deployment, source.url)
    assert "Add these to your [withheld]" in draft(deployment, source.url)
    assert list(uncomment(deployment)["tools"]) == ["get_car", "app_2_get_car"]
    deployment.exeat("check")


def test_a_later_draft_leaves_the_comments_of_an_earlier_one(deployment, source):
    offer(source, "get_car", record(id=INTEGER))
    draft(deployment, source.url)
    uncomment(deployment)
    policy = deployment.home / "exeat.toml"
    policy.write_text(policy.read_text().replace('\ntools = ["get', '\ntools = []\n# old = ["get'))
    draft(deployment, source.url)
    catalogues = uncomment(deployment)["catalogues"]
    assert catalogues == {"app": {"tools": []}, "app_2": {"tools": ["app_2_get_car"]}}


def test_a_declared_source_keeps_its_defaults(deployment, source):
    offer(source, "get_car", record(id=INTEGER))
    deployment.write_policy(source.policy + 'defaults = { bind = { tenant = "{tenant}" } }')
    draft(deployment, "app")
    tool = uncomment(deployment)["tools"]["get_car"]
    assert tool == {"source": "app", "effect": "read", "fields": ["id"]}
    deployment.exeat("check")


def test_secrets_are_printed_as_variables(deployment, source, new_database):
    database = new_database("postgres")
    database.run("CREATE TABLE cars (id int, tenant_id text)")
    url = database.server.url(database.name, user="postgres:hunter%402")
    offer(source, "get_car")
    server = ["mcp-server-memory", "--api-key", "hunter2", "--token=hunter2"]
    text = (
        draft(deployment, url)
        + draft(
            deployment, source.url + "/@a?token=hunter2", "--header=Authorization: Bearer hunter2"
        )
        + draft(deployment, "--env", "SECRET=hunter2", "--env", "PASS=${HOME}", "--", *server)
    )
    assert "hunter" not in text
    sources = uncomment(deployment)["sources"]
    assert sources["db"]["url"] == url.replace("hunter%402", "${DB_PASSWORD}")
    assert sources["memory"]["env"] == {"SECRET": "${MEMORY_SECRET}", "PASS": "${HOME}"}
    assert sources["app"]["url"] == source.url + "/@a?token=${APP_TOKEN}"
    assert sources["app"]["headers"] == {"Authorization": "Bearer ${APP_TOKEN_2}"}
    assert "Set DB_PASSWORD where exeat runs" in text


def test_secrets_within_a_commands_words_are_printed_as_variables(deployment):
    words = {
        "Authorization: Token hunter2": "Authorization: ${MEMORY_AUTHORIZATION}",
        "--header=Cookie: a=hunter2; b=hunter2": "--header=Cookie: ${MEMORY_COOKIE}",
        "--pwd=two hunter2&hunter2": "--pwd=${MEMORY_PWD}",
        "GITHUB_PAT=hunter2": "GITHUB_PAT=${MEMORY_GITHUB_PAT}",
        "Server=a;Secret=hunter2;Port=1": "Server=a;Secret=${MEMORY_SECRET};Port=1",
        '{{"apiKey": "hunter2", "n": "1"}}': '{{"apiKey": "${MEMORY_API_KEY}", "n": "1"}}',
        "postgres://u:a@hunter2@h/d redis://:hunter2@h": (
            "postgres://u:${MEMORY_PASSWORD}@h/d redis://:${MEMORY_PASSWORD_2}@h"
        ),
        "--key-file=/keys/{tenant}.pem": "--key-file=/keys/{tenant}.pem",
        "@hunter2hunter2hunter2/a": "${MEMORY_SECRET_2}",
    }
    package = "modelcontextprotocol/server-memory"
    words |= {
        it: it for it in (f"@{package}@2026.8.31", f"--from=@{package}", f"ghcr.io/{package}")
    }
    draft(deployment, "--tenant", "north", "--", "mcp-server-memory", *words)
    assert uncomment(deployment)["sources"]["memory"]["command"][1:] == list(words.values())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["crm"], "there is no source or file `crm`"),
        (["absent.db"], "cannot read absent.db"),
        (["."], "Is a directory"),
        (["ledger.pub"], "neither a SQLite database nor an OpenAPI document"),
        (["--kind", "sqlite", "exeat.toml"], "not a database"),
        (["mongodb://root:hunter2@localhost/app"], "no kind of source has a mongodb:// address"),
        (["--name", "a b", "x"], "--name is not a valid name"),
        (["--", "no-such-program"], "cannot be started"),
        (["--", "sh", "-c", "echo no licence >&2"], "| no licence"),
        (["--env", "X=${NOT_SET}", "--", "true"], "`NOT_SET` is not set"),
    ],
)
def test_bad_input_is_named_and_prints_no_draft(deployment, arguments, cause):
    done = deployment.exeat("draft", *arguments, code=1)
    assert cause in done.stderr
    assert (done.stdout, "hunter2" in done.stderr) == ("", False)


def test_no_read_is_drafted_that_releases_nothing(deployment, source):
    offer(source, "get_page")
    offer(source, "get_contact", record(email=STRING, phone=STRING))
    text = draft(deployment, source.url)
    tools = uncomment(deployment)["tools"]
    assert tools["get_page"]["scrub"] == ["email", "phone", "card", "iban", "secret"]
    assert tools["get_page"]["text"] and "All of that text leaves" in remarks(text)
    assert tools["get_contact"]["redact"] == ["email", "phone"]
