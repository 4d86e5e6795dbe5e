"""A real Prometheus scrapes two gateways under mixed traffic.

A new panel, alert or runbook entry is tested as soon as it is there. If it needs a setting or a
kind of call that the gateways lack, add that to `Site`.
"""

import math
import re
import shlex
import subprocess
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from harness import REPOSITORY, Deployment, eventually
from object_store import Archive
from scripted import Source, prose, structured
from setups import echo, key_id, tool
from siem import Forwarder
from watchers import BOARDS, RULES, Prometheus
from witnesses import Standard

pytestmark = pytest.mark.needs("prometheus")

pytest_plugins = ["object_store"]

STORM = 80
# Only with TLS.
ELSEWHERE = {"exeat_tls_certificate_expiry_timestamp_seconds"}
QUERIES = {
    f"{file}: {panel['title']} {target['refId']}": target["expr"]
    for file, board in BOARDS.items()
    for panel in board["panels"]
    for target in panel.get("targets", [])
}
RUNBOOK = dict(
    entry.split("\n", 1)
    for entry in (REPOSITORY / "docs/runbook.md").read_text().split("\n## ")[1:]
)


class Site(Deployment):
    def __init__(self, root, stack, database, store):
        """Each is in a fleet of its own, with one more gateway whose ledger lies elsewhere."""
        super().__init__(root)
        source, witness = Source(), Standard((self.home / "ledger.pub").read_text())
        stack.callback(source.close)
        stack.callback(witness.close)
        (self.home / "witness.pub").write_text(witness.key)
        source.add("broken", lambda _: prose("no", is_error=True))
        source.add("raw", lambda _: structured({"all": 1}))
        tools = [
            echo(source, "max_items = 1", 'subjects.customer = "value"'),
            echo(source, 'budget = "50/day"', name="save", effect="write"),
            tool("broken", "fields = []"),
            tool("raw", 'unfiltered = "for disputes"', 'budget = "5/day"'),
        ]
        fleet = f'\n[fleet]\npostgres = "{database.server.url(database.name)}"\n'
        other = Deployment(root / "other")
        other.write_policy(fleet + 'name = "other"')
        other.exeat("fleet", "join")
        others = witness.policy + fleet + Archive(store, self).policy()
        self.north = self.start('rate = "10000/s"\n' + source.policy + "".join(tools) + others)
        stack.callback(self.stop)
        self.origin = (self.home / "ledger.pub").read_text().split("+")[0]
        self.forwarder = Forwarder(self, "-")
        stack.callback(self.forwarder.close)
        self.at_start = self.health("/metrics").body.decode() + self.forwarder.metrics
        self.south = self.mint("--expires", "3d", tenant="south", agent="planner")

    def traffic(self):
        for key in self.north, self.south:
            for name in ["echo", "save", "broken", "no_such_tool"]:
                for arguments in [{"value": [1, 2]}, {}, {"bad": 1}]:
                    self.call(key, name, arguments)
            self.post(key, b"{")
        for key in [self.north] * 4 + [self.south]:
            assert self.call(key, "raw").reason is None
        assert self.call("exeat_no_key", "echo").status == 401


@pytest.fixture(scope="module")
def world(tmp_path_factory, new_database, minio):
    """The storm, and all of `one`'s traffic, are over before the first scrape."""
    minio.start()
    with ExitStack() as stack:
        sites = {
            name: Site(tmp_path_factory.mktemp(name), stack, new_database("postgres"), minio)
            for name in ["one", "two"]
        }
        sites["one"].traffic()
        newcomer = sites["one"].mint(agent="newcomer")
        for _ in range(STORM):
            assert sites["one"].call(newcomer, "echo", {"bad": 1}).reason == "bad_arguments"
        forwarders = {name: site.forwarder for name, site in sites.items()}
        prometheus = Prometheus(tmp_path_factory.mktemp("prometheus"), sites, forwarders)
        stack.callback(prometheus.close)
        prometheus.wait_until_ready()
        eventually(lambda: len(prometheus.query("exeat_build_info")) == 2, 60)
        eventually(lambda: len(prometheus.query("exeat_forward_lag_seconds")) == 2)
        sites["two"].traffic()
        for name, site in sites.items():
            calls = site.metric("exeat_calls_total")
            door = 'exeat_refusals_total{reason="unauthenticated"}'
            caught_up = (
                f'sum(exeat_calls_total{{instance="{name}"}}) == {calls}'
                f" and count({door} == 1) == 2"
            )
            eventually(lambda query=caught_up: prometheus.query(query))
        yield SimpleNamespace(prometheus=prometheus, sites=sites)


def as_grafana_asks(expr, **chosen):
    values = {"__rate_interval": "5m", "__range": "1h", **chosen}
    return re.sub(r"\$(\w+)", lambda variable: values.get(variable[1], ".*"), expr)


@pytest.mark.parametrize("panel", QUERIES)
def test_a_panel_has_data_for_all_gateways_and_for_each(world, panel):
    choices = [{}, {"instance": "one"}, {"instance": "two", "tenant": "north", "agent": "helper"}]
    for chosen in choices:
        found = world.prometheus.query(as_grafana_asks(QUERIES[panel], **chosen))
        assert any(math.isfinite(value) for _, value in found), chosen
        for label, value in chosen.items():
            if f"${label}" in QUERIES[panel]:
                assert {labels.get(label, value) for labels, _ in found} == {value}


def test_a_panels_legend_tells_its_series_apart(world):
    for panel in [panel for board in BOARDS.values() for panel in board["panels"]]:
        for target in panel.get("targets", []) if panel["type"] != "table" else []:
            named = re.findall(r"{{(\w+)}}", target["legendFormat"])
            found = world.prometheus.query(as_grafana_asks(target["expr"]))
            legends = {tuple(labels.get(name) for name in named) for labels, _ in found}
            assert len(legends) == len(found), panel["title"]


def test_the_variables_have_choices(world):
    choices = {}
    for variable in BOARDS["refusals.json"]["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        match = {"match[]": as_grafana_asks(series)}
        choices[label] = world.prometheus.get(f"label/{label}/values", **match)
    assert choices == {
        "instance": ["one", "two"],
        "tenant": ["north", "south"],
        "agent": ["helper", "newcomer", "planner"],
        "tool": ["broken", "echo", "raw", "save"],
    }


def test_a_new_agents_storm_before_the_first_scrape_fires_its_alert(world):
    def firing(alert, *labels):
        found = world.prometheus.query(f'ALERTS{{alertname="{alert}", alertstate="firing"}}')
        return sorted(tuple(have[label] for label in labels) for have, _ in found)

    storms = eventually(lambda: firing("ExeatRefusalStorm", "instance", "tenant", "agent"))
    assert storms == [("one", "north", "newcomer")]
    budgets = [("one", "north", "raw"), ("two", "north", "raw")]
    eventually(lambda: firing("ExeatUnfilteredBudget", "instance", "tenant", "tool") == budgets)
    keys = [(name, key_id(site.south)) for name, site in world.sites.items()]
    eventually(lambda: firing("ExeatKeyExpiring", "instance", "key_id") == keys)
    others = {it["alertname"] for it, _ in world.prometheus.query('ALERTS{alertstate="firing"}')}
    assert others == {"ExeatRefusalStorm", "ExeatUnfilteredBudget", "ExeatKeyExpiring"}
    rules = [rule for group in world.prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(RULES, "ok")


@pytest.mark.parametrize("name", ["one", "two"])
def test_the_counters_equal_the_ledgers_counts(world, name):
    site = world.sites[name]
    calls, door = (
        site.query("--kind", "call"),
        eventually(lambda: site.query("--kind", "turned_away")),
    )
    turned_away = [it for e in door for it in e["data"]["counts"] for _ in range(it["count"])]
    unfiltered = [call for call in calls if "unfiltered" in call.get("data", {})]
    spent = [e for e in site.query() if "budget_day" in e.get("data", {})]
    entries = {
        "exeat_calls_total": (calls, "tenant agent tool outcome"),
        "exeat_refusals_total": (
            [call for call in calls if "reason" in call] + turned_away,
            "tenant agent tool reason",
        ),
        "exeat_caps_total": (
            [call | {"cap": cap} for call in calls for cap in call.get("capped", [])],
            "tenant tool cap",
        ),
        "exeat_unfiltered_total": (unfiltered, "tenant agent tool"),
        "exeat_budget_spent_calls": (spent, "tenant tool"),
        "exeat_call_duration_seconds_count": (calls, ""),
    }
    for metric, (counted, labels) in entries.items():
        expected = Counter(tuple(map(entry.get, labels.split())) for entry in counted)
        assert expected

        def scraped(metric=metric, labels=labels):
            found = world.prometheus.query(f'{metric}{{instance="{name}"}} > 0')
            return {tuple(map(have.get, labels.split())): value for have, value in found}

        eventually(lambda scraped=scraped, expected=expected: scraped().keys() == expected.keys())
        assert scraped() == expected, metric

    ran = [call for call in calls if call.get("reason") in (None, "source_error")]
    steps = {"admit": len(calls) - 2, "source": len(ran), "present": len(ran), "ledger": len(calls)}
    for step, count in steps.items():
        assert site.metric("exeat_step_duration_seconds_count", step=step) == count, step
    assert 0 < site.metric("exeat_ledger_batch_entries_count") <= len(site.query())


def test_what_alerts_and_panels_need_exists_from_the_start(world):
    at_start = world.sites["one"].at_start
    there = set(re.findall(r"^exeat_\w+", at_start, re.M))
    queries = [*QUERIES.values(), *(rule["expr"] for rule in RULES.values())]
    needed = set(re.findall(r"exeat_\w+", " ".join(queries)))
    # No key was about to expire yet.
    assert needed - there == ELSEWHERE | {"exeat_key_expiry_timestamp_seconds"}
    for reasons in re.findall(r'exeat_refusals_total\{\s*reason=~?"(.+?)"', " ".join(queries)):
        for reason in reasons.split("|"):
            assert re.search(rf'^exeat_refusals_total.*reason="{reason}".* 0$', at_start, re.M)


def test_every_metric_is_well_formed_and_in_the_manual(world):
    text = world.sites["one"].health("/metrics").body.decode()
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    manual = (REPOSITORY / "docs/monitoring.md").read_text()
    served = set(re.findall(r"^# TYPE (\w+)", text, re.M))
    assert set(re.findall(r"`(exeat_\w+)", manual)) == served | ELSEWHERE


@pytest.mark.parametrize("alert", RULES)
def test_a_runbook_entry_ends_in_a_command_that_answers(world, alert):
    site = world.sites["one"]
    (command,) = re.findall(
        r"```sh\nexeat-audit (.+)\n```\s*\Z", RUNBOOK[alert].replace("\\\n", "")
    )
    labels = {"TENANT": "north", "AGENT": "newcomer", "KEY_ID": key_id(site.south)}
    labels |= {"ORIGIN": site.origin}
    labels |= {"TOOL": "raw" if "Unfiltered" in alert else "broken", "WITNESS": "witness.pub"}
    answer = site.audit(*[labels.get(word, word) for word in shlex.split(command)])
    behind = {
        "ExeatRefusalStorm": rf"bad_arguments.*newcomer +echo +{STORM}\b",
        "ExeatUnauthenticatedStorm": "turned_away",
        "ExeatUnfilteredBudget": r"north +helper.* 4\b",
        "ExeatCallsFailing": "source_error",
        "ExeatSourceDown": "source_error",
        "ExeatKeyExpiring": "u-17",
        "ExeatWitnessConflict": "INTACT",
    }
    assert re.search(behind.get(alert, r"\w"), answer.stdout + answer.stderr)
