"""The dashboards, alert rules and runbook as files. test_prometheus.py runs their queries."""

import copy
import enum
import json
import re
import runpy
import subprocess
import sys
import typing

import pytest
import yaml
from grafana_foundation_sdk.cog import plugins, runtime
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import Dashboard
from harness import REPOSITORY
from watchers import BOARDS, DASHBOARDS, RULES

pytestmark = pytest.mark.needs("prometheus")

plugins.register_default_plugins()


def fits(value, kind):
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Union:
        return any(fits(value, choice) for choice in inner)
    if origin is typing.Literal:
        return value in inner
    if origin is list:
        return isinstance(value, list) and all(fits(item, inner[0]) for item in value)
    if isinstance(kind, enum.EnumType):
        return value in list(kind)
    # The models leave some of their parts unread.
    if hasattr(kind, "from_json") and isinstance(value, dict):
        return not faults_in(value, kind)
    return isinstance(value, (int, float) if kind is float else origin or kind)


def wrong_types(model):
    """The models take any value, so they are held against their own annotations."""
    if isinstance(model, list):
        return [fault for item in model for fault in wrong_types(item)]
    if not hasattr(model, "to_json"):
        return []
    faults = []
    for name, kind in typing.get_type_hints(type(model)).items():
        value = getattr(model, name)
        faults += wrong_types(value) if fits(value, kind) else [f"{name} = {value!r}"]
    return faults


def unknown_keys(written, understood):
    if isinstance(written, list):
        return [
            key for pair in zip(written, understood, strict=True) for key in unknown_keys(*pair)
        ]
    if not isinstance(written, dict):
        return []
    found = [key for key, value in written.items() if key not in understood and value is not None]
    shared = written.keys() & understood.keys()
    return found + [key for name in shared for key in unknown_keys(written[name], understood[name])]


def faults_in(written, kind):
    model = kind.from_json(written)
    return unknown_keys(written, json.loads(JSONEncoder().encode(model))) + wrong_types(model)


def schema_faults(board):
    """By the models that Grafana generates from its schemas, with those of panels and queries."""
    kinds = {panel["type"] for panel in board["panels"]} - {"row"}
    unknown_kinds = [kind for kind in kinds if not runtime.panelcfg_config(kind)]
    return unknown_kinds + faults_in(board, Dashboard)


@pytest.mark.parametrize("name", ["health.json", "refusals.json"])
def test_a_dashboard_passes_grafanas_schema(name):
    assert schema_faults(BOARDS[name]) == []


@pytest.mark.parametrize(
    "path, value",
    [
        (["refesh"], "1m"),
        (["schemaVersion"], "41"),
        (["templating", "list", 1, "type"], "labels"),
        (["panels", 0, "type"], "stats"),
        (["panels", 0, "gridPos", "w"], "wide"),
        (["panels", 0, "options", "graphMode"], "off"),
        (["panels", 0, "options", "colour"], "red"),
        (["panels", 0, "targets", 0, "instant"], "yes"),
        (["panels", 0, "targets", 0, "expression"], "up"),
        (["panels", 0, "fieldConfig", "defaults", "thresholds", "mode"], "relative"),
        (["panels", 7, "fieldConfig", "defaults", "custom", "showPoints"], "no"),
    ],
)
def test_the_schema_check_finds_a_fault(path, value):
    board = inner = copy.deepcopy(BOARDS["health.json"])
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    (fault,) = schema_faults(board)
    assert value in fault or path[-1] == fault


def test_the_dashboards_are_what_their_script_writes():
    assert runpy.run_path(DASHBOARDS / "build.py")["DASHBOARDS"] == BOARDS


@pytest.mark.parametrize("name", BOARDS)
def test_every_query_follows_the_chosen_data_source_and_gateways(name):
    variables = {it["name"]: it for it in BOARDS[name]["templating"]["list"]}
    assert variables["datasource"]["type"] == "datasource"
    for panel in BOARDS[name]["panels"]:
        for target in panel.get("targets", []):
            assert panel["datasource"]["uid"] == target["datasource"]["uid"] == "${datasource}"
            assert 'instance=~"$instance"' in target["expr"]
            assert set(re.findall(r"\$([a-z]+)", target["expr"])) <= variables.keys()


def test_each_alert_is_tested_both_quiet_and_firing():
    for command in ["check rules --lint-fatal alerts.yml", "test rules alerts_test.yml"]:
        subprocess.run(["promtool", *command.split()], cwd=DASHBOARDS, check=True)
    tests = yaml.safe_load((DASHBOARDS / "alerts_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    tested = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert tested == {(alert, fires) for alert in RULES for fires in (False, True)}


def test_each_alert_links_to_its_entry_in_the_runbook():
    entries = re.findall(r"^## (.+)", (REPOSITORY / "docs/runbook.md").read_text(), re.M)
    assert sorted(entries) == sorted(RULES)
    for alert, rule in RULES.items():
        link = r"http://\{\{.*instance.*\}\}/runbook#" + alert.lower()
        assert re.fullmatch(link, rule["annotations"]["runbook_url"])
    # An alert that had no `instance` would link to no host.
    assert "http:///" not in (DASHBOARDS / "alerts_test.yml").read_text()


def test_the_gateway_serves_the_runbook_that_alerts_link_to(deployment):
    deployment.write_policy("")
    deployment.serve()
    for reply in deployment.health("/runbook"), deployment.request("GET", "/runbook"):
        page = reply.body.decode()
        assert reply.headers["Content-Type"].startswith("text/html")
        entries = dict(re.findall(r'<h2 id="(\w+)">(\w+)</h2>', page))
        assert entries == {alert.lower(): alert for alert in RULES}
        links = set(re.findall(r'<a href="(.*?)"', page))
        assert links <= {f"#{entry}" for entry in entries}
        assert "exeat-audit gaps" in page and "(docs/" in page


def test_the_links_can_be_pointed_at_another_copy():
    build = [sys.executable, DASHBOARDS / "build.py", "--runbook"]
    groups = yaml.safe_load(subprocess.check_output([*build, "https://wiki.example/exeat"]))
    links = [
        it["annotations"]["runbook_url"] for group in groups["groups"] for it in group["rules"]
    ]
    assert links == [f"https://wiki.example/exeat#{alert.lower()}" for alert in RULES]
    assert subprocess.run([*build, "docs/runbook.md"], capture_output=True).returncode == 2


def test_status_knows_each_alert_of_a_gateway_that_needs_no_history():
    concerns = (REPOSITORY / "gateway/src/status/concerns.rs").read_text()
    known = set(re.findall(r'"(Exeat\w+)"', concerns))
    assert known == RULES.keys() - {"ExeatDown", "ExeatDiskFilling", "ExeatForwarderBehind"}
