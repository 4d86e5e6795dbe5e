"""`export` as CSV for a spreadsheet, and as OCSF."""

import csv
import io
import json
import re
from collections import Counter
from datetime import datetime

import forge
import pytest
from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from quarter import HOSTILE, MARKUP
from test_proofs import install

ACTIVE = re.compile("[\0-\t\x0b-\x1f\x7f-\x9f\u200b\u202e]")


def sheet(file, delimiter=","):
    assert file.read_bytes().startswith(b"\xef\xbb\xbf")
    return list(csv.reader(io.StringIO(file.read_text("utf-8-sig")), delimiter=delimiter))


def records(file):
    header, *rows = sheet(file)
    return [dict(zip(header, row, strict=True)) for row in rows]


def events(deployment, *flags):
    """Each has passed the schema of its own class."""
    lines = deployment.audit("export", "--as", "ocsf", *flags).stdout.splitlines()
    found = [json.loads(line) for line in lines]
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.3.0"))
    for uid in {event["class_uid"] for event in found}:
        name = schemas.lookup_class_name_from_uid(class_uid=uid) if uid else "base_event"
        validator = Draft202012Validator(schemas.get_class_schema(class_name=name, profiles=[]))
        for event in (event for event in found if event["class_uid"] == uid):
            validator.validate(event)
            assert event["metadata"]["version"] == "1.3.0"
            assert not validator.is_valid(event | {"actor_name": "x"})
    return found


def one_call_each(details):
    ledger = forge.Ledger()
    ledger.roll()
    for detail in details:
        ledger.batch(tenant="north", detail=detail)
    return ledger


def test_csv_has_the_rows_of_a_query_and_an_agent_s_text_stays_text(quarter, tmp_path):
    file = tmp_path / "south.csv"
    filters = "--tenant", "south", "--on", "2026-Q3"
    said = quarter.audit("export", *filters, "--out", file).stderr
    rows, known = records(file), quarter.query(*filters)
    assert [(int(it["seq"]), it["time"]) for it in rows] == [
        (it["seq"], it["time"]) for it in known
    ]
    assert f"exported: {len(known)} entries" in said and "2026-09-30 23:59:59 UTC" in said
    assert file.stat().st_mode & 0o777 == 0o600
    [row] = [row for row in rows if "script" in row["arguments"]]
    assert json.loads(row["arguments"]) == {"note": MARKUP}
    assert json.loads(row["context"])["claimed"]["purpose"] == HOSTILE
    assert not ACTIVE.search(file.read_text())

    quarter.audit("export", "--tenant", "south", "--out", tmp_path / "pack")
    quarter.audit("prove", row["seq"], "--out", tmp_path / "proof")
    for command in (
        ["export", "--pack", tmp_path / "pack"],
        ["export", "--as", "ocsf"],
        ["verify", "--proof", tmp_path / "proof"],
    ):
        printed = quarter.audit(*command).stdout
        assert "<script>" in printed and not ACTIVE.search(printed) and "\nAnswer" not in printed


def test_a_spreadsheet_changes_no_cell(deployment):
    marked = ["=1+1", "+49 30 1234", "@SUM(A1)", "007", "12e34567", "9007199254740993", "1.10"]
    marked += ["3-4", "MAR1", "2026-10-01", "12:30", "5%"]
    plain = ["Zoë 李", "42", "u-17", "k1e5", 'a "b", c', "a@example.com"]
    long = "😀" * 16_380 + ",=1+1;=2" * 9
    users = [*marked, *plain, "a;=1+1", long]
    install(deployment, one_call_each({"user": user} for user in users))
    file = deployment.home / "rows.csv"
    deployment.audit("export", "--kind", "call", "--out", file)
    *cells, _, cut = [row["user"] for row in records(file)]
    assert cells == ["'" + user for user in marked] + plain
    assert len(cut.encode("utf-16-le")) < 2 * 32_767 and cut.endswith("JSON has all of it)")
    for delimiter in ",;":
        cells = [cell.lstrip('" ') for row in sheet(file, delimiter) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    assert long in deployment.audit("export", "--as", "json").stdout


@pytest.mark.parametrize("kind", ["csv", "json", "ocsf"])
def test_without_details_none_is_left(quarter, kind):
    secrets = "clerk-1", "customer:42", "127.0.0.1", "supervisor-1", "SELECT", "[tools", "drop_all"
    whole = quarter.audit("export", "--as", kind).stdout
    plain = quarter.audit("export", "--as", kind, "--no-details").stdout
    assert [text for text in secrets if text in whole] == list(secrets)
    assert [text for text in secrets if text in plain] == []
    assert whole.count("\n") == plain.count("\n") == len(quarter.query()) + (kind == "csv")


def test_a_real_ledger_passes_the_ocsf_schema(quarter):
    found, known = events(quarter), quarter.query()
    assert [event["unmapped"]["seq"] for event in found] == [entry["seq"] for entry in known]
    call = found[quarter.early.receipt["seq"]]
    assert (call["type_uid"], call["status"], call["api"]) == (
        600302,
        "Success",
        {"operation": "booking"},
    )
    assert (call["actor"]["user"], call["src_endpoint"]["ip"]) == ({"name": "clerk-1"}, "127.0.0.1")
    assert call["resources"] == [{"type": "subject", "uid": "customer:42"}]
    assert call["metadata"]["uid"] == quarter.early.receipt["hash"]
    time = datetime.fromisoformat(call["unmapped"]["time"])
    assert abs(call["time"] - time.timestamp() * 1000) <= 1
    refusal = found[quarter.refused.receipt["seq"]]
    assert (refusal["status"], refusal["status_detail"]) == ("Failure", "sql_not_read_only")
    writes = [event for event in found if event["type_uid"] == 600303]
    assert [event["api"]["operation"] for event in writes] == ["refund", "invoice", "cancel"]
    assert len(events(quarter, "--no-details", "--since", "2026-09-29")) > 24


def test_every_kind_has_an_ocsf_class(deployment):
    said = deployment.audit("query", "--kind", "?", code=2).stderr
    kinds = re.search(r"possible values: (.*)\]", said)[1].split(", ") + ["of_a_later_release"]
    ledger = one_call_each([{"context": {"address": "[::1]:80"}}, {}, {}])
    ledger.erase(2, 2)
    ledger.prune(3, 3)
    for kind in sorted(set(kinds) - {"segment", "key_rotated", "erasure", "pruning", "succession"}):
        ledger.batch(kind)
    ledger.batch("succession", data={"origin": "exeat/old"})
    ledger.rotate(forge.Key(1))
    install(deployment, ledger)
    found = events(deployment)
    assert {event["metadata"]["event_code"] for event in found} == set(kinds)
    assert [it["metadata"]["event_code"] for it in found if not it["class_uid"]] == kinds[-1:]
    assert Counter(it["type_uid"] // 100 == it["class_uid"] for it in found) == {True: len(found)}
    said = deployment.audit("export", "--as", "json", "--user", "u-17").stderr
    assert "1 entry: pruned" in said and "1 call: details erased" in said


def test_a_file_is_written_whole_and_over_nothing_else(deployment):
    ledger = one_call_each([{"user": "ada"}] * 3)
    install(deployment, ledger)
    home = deployment.home
    commands = {
        "pack": ["export", "--tenant", "north"],
        "proof": ["prove", 1],
        **{kind: ["export", "--as", kind] for kind in ("csv", "json", "ocsf")},
    }
    for kind, command in commands.items():
        deployment.audit(*command, "--out", kind)
    (home / "link").symlink_to("ledger")
    (home / "receipt").write_text(forge.compact(json.loads(ledger.receipt(1))).decode())

    def files():
        return {file: file.read_bytes() for file in home.rglob("*") if file.is_file()}

    before = files()
    for kind, command in commands.items():
        deployment.audit(*command, "--out", kind)
        for other in {*commands, "ledger.pub", "receipt", "secrets"} - {kind}:
            assert "another kind" in deployment.audit(*command, "--out", other, code=2).stderr
        for inside in "ledger/new", "link/new":
            assert "ledger's folder" in deployment.audit(*command, "--out", inside, code=2).stderr
    assert files() == before

    ledger.blank(1)
    install(deployment, ledger)
    before = files()
    for kind, command in commands.items():
        assert "not intact" in deployment.audit(*command, "--out", kind, code=1).stderr
    assert files() == before
