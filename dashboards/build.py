#!/usr/bin/env python3
"""Writes refusals.json and health.json. To add a panel, add a line to a list below and run this.

In a query, `{@}` stands for the label filters that the dashboard's variables give.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

Json = dict[str, Any]

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
LABELS = {"instance": "Gateway", "tenant": "Tenant", "agent": "Agent", "tool": "Tool"}
WIDTH = 24


def panel(kind: str, title: str, about: str, queries: dict[str, str], **field: Any) -> Json:
    """`queries` are by their legend."""
    is_now = kind != "timeseries"
    targets = [
        {"refId": chr(ord("A") + n), "datasource": DATASOURCE, "expr": expr}
        | {"legendFormat": legend, "instant": is_now, "range": not is_now}
        for n, (legend, expr) in enumerate(queries.items())
    ]
    head = {"type": kind, "title": title, "description": about, "datasource": DATASOURCE}
    return head | {"targets": targets, "fieldConfig": {"defaults": field, "overrides": []}}


def colours(base: str, **from_value: float) -> Json:
    steps = [{"color": colour, "value": value} for colour, value in from_value.items()]
    thresholds = {"mode": "absolute", "steps": [{"color": base, "value": None}, *steps]}
    return {"color": {"mode": "thresholds"}, "thresholds": thresholds}


def graph(title: str, about: str, unit: str, queries: dict[str, str]) -> Json:
    custom = {"fillOpacity": 10, "showPoints": "never"}
    made = panel("timeseries", title, about, queries, unit=unit, min=0, custom=custom)
    legend = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}
    return made | {"options": {"legend": legend, "tooltip": {"mode": "multi", "sort": "desc"}}}


def stat(title: str, about: str, query: str, unit: str = "short", **field: Any) -> Json:
    field = colours("text") | {"unit": unit, "decimals": 0} | field
    options = {"reduceOptions": {"calcs": ["lastNotNull"]}, "graphMode": "none"}
    return panel("stat", title, about, {title: query}, **field) | {"options": options}


def bars(title: str, about: str, unit: str, legend: str, query: str, **field: Any) -> Json:
    field = colours("blue") | {"unit": unit, "min": 0, "decimals": 0, "noValue": "none"} | field
    made = panel("bargauge", title, about, {legend: query}, **field)
    # Grafana leaves a lone bar unnamed unless it is told a name.
    made["fieldConfig"]["defaults"]["displayName"] = "${__series.name}"
    options = {"orientation": "horizontal", "displayMode": "basic"}
    return made | {"options": options | {"reduceOptions": {"calcs": ["lastNotNull"]}}}


def table(title: str, about: str, query: str) -> Json:
    made = panel("table", title, about, {"": query}, decimals=0, noValue="-")
    made["targets"][0]["format"] = "table"
    tidy = {"excludeByName": {"Time": True}, "renameByName": {"Value": "count"}}
    options = {"showHeader": True, "sortBy": [{"displayName": "count", "desc": True}]}
    return made | {"options": options, "transformations": [{"id": "organize", "options": tidy}]}


def rate(metric: str, by: str) -> str:
    return f"sum by ({by}) (rate({metric}[$__rate_interval]))"


def total(metric: str, by: str = "") -> str:
    return f"sum{by and f' by ({by}) '}(increase({metric}[$__range]))"


def quantile(share: float, histogram: str, by: str) -> str:
    return f"histogram_quantile({share}, {rate(histogram + '_bucket{@}', by + ', le')})"


def refusals_by(label: str, about: str) -> Json:
    query = rate("exeat_refusals_total{@}", label) + " > 0"
    return graph(f"Refusals by {label}", about, "reqps", {f"{{{{{label}}}}}": query})


def median_and_p99(histogram: str) -> dict[str, str]:
    shares = {"median": 0.5, "p99": 0.99}
    return {
        "{{instance}} " + name: quantile(q, histogram, "instance") for name, q in shares.items()
    }


def each_gateway(query: str) -> dict[str, str]:
    return {"{{instance}}": query}


RED_IF_ANY = colours("green", red=1)
ORANGE_IF_ANY = colours("green", orange=1)
BUDGET_USED = (
    'max by (instance, tenant, tool) (exeat_budget_spent_calls{unfiltered="%s", @}'
    " / ignoring (tenant) group_left exeat_budget_limit_calls)"
)
BUDGET_BARS = colours("green", orange=0.8, red=1) | {"max": 1}
BUDGET_LEGEND = "{{tenant}} {{tool}} on {{instance}}"
AGENT_LEGEND = "{{tenant}} {{agent}} on {{instance}}"

# Each list is a line of panels, and each text is a heading.
REFUSALS: list[str | list[Json]] = [
    [
        stat(
            "Released", "Calls in this period.", total('exeat_calls_total{outcome="released", @}')
        ),
        stat("Refused", "Someone said no.", total('exeat_calls_total{outcome="refused", @}')),
        stat(
            "Failed",
            "Something went wrong.",
            total('exeat_calls_total{outcome="failed", @}'),
            **ORANGE_IF_ANY,
        ),
        stat("Cuts", "Times that a cap cut a result, by any agent.", total("exeat_caps_total{@}")),
        stat(
            "Unfiltered",
            "Results released with no allow-list.",
            total("exeat_unfiltered_total{@}"),
            **ORANGE_IF_ANY,
        ),
        stat(
            "Sources observed",
            "Their tools pass unfiltered without being named, until `observe_until`.",
            "sum(max by (source) (exeat_observation_end_timestamp_seconds{@} > bool time()))"
            " or vector(0)",
            **ORANGE_IF_ANY,
        ),
    ],
    "Refusals",
    [
        graph(
            "Calls by outcome",
            "Call entries in the ledger.",
            "reqps",
            {"{{outcome}}": rate("exeat_calls_total{@}", "outcome")},
        ),
        refusals_by("reason", "With failures, and requests that were turned away at the door."),
    ],
    [
        refusals_by("tool", "No name: a tool that the policy lacks, or no tool call at all."),
        refusals_by("tenant", "No name: no valid key, or a gateway with a single tenant."),
        refusals_by("agent", "No name: no valid key."),
    ],
    [
        table(
            "Most refused",
            "`exeat-audit refusals` has the exact counts, and `exeat-audit query` the calls.",
            f"topk(50, {total('exeat_refusals_total{@}', 'reason, tenant, agent, tool')} > 0)",
        )
    ],
    "People",
    [
        graph(
            "People read today",
            "Different people since 00:00 UTC, through any tool that has `subjects`.",
            "short",
            {AGENT_LEGEND: "topk(15, exeat_subjects_seen{@})"},
        ),
        bars(
            "People read against the alert",
            "ExeatMassRead fires past 100%: over 100 people, and three times the usual day.",
            "percentunit",
            AGENT_LEGEND,
            "topk(15, exeat_subjects_seen{@} / clamp_min(3 * exeat_subjects_usual, 100))",
            **BUDGET_BARS,
        ),
    ],
    "Caps",
    [
        graph(
            f"Cuts by {label}",
            "Results that were released in part, by any agent.",
            "reqps",
            {f"{{{{{label}}}}}": rate("exeat_caps_total{@}", label) + " > 0"},
        )
        for label in ["cap", "tool", "tenant"]
    ],
    "Unfiltered tools and budgets",
    [
        bars(
            "Unfiltered use against budget",
            "Each tenant's own, which renews at 00:00 UTC. A fleet's gateways show the same one.",
            "percentunit",
            BUDGET_LEGEND,
            f"topk(15, {BUDGET_USED % 'true'})",
            **BUDGET_BARS,
        ),
        table(
            "Unfiltered releases",
            "`exeat-audit unfiltered` adds the users, and the purposes that they claimed.",
            f"topk(50, {total('exeat_unfiltered_total{@}', 'tenant, agent, tool')} > 0)",
        ),
        bars(
            "Other budgets",
            "Filtered tools that have a daily budget.",
            "percentunit",
            BUDGET_LEGEND,
            f"topk(15, {BUDGET_USED % 'false'})",
            **BUDGET_BARS,
        ),
    ],
    "Approvals",
    [
        graph(
            "Calls that wait for a person",
            "Overdue ones have waited for over half of their time. The webhook has not taken the"
            " notices of unnotified ones. A fleet's gateways report the same calls.",
            "short",
            {
                state: f"sum(max by (tenant, tool) (exeat_approvals_{state}{{@}})) or vector(0)"
                for state in ["waiting", "overdue", "unnotified"]
            },
        ),
    ],
]

HEALTH: list[str | list[Json]] = [
    [
        stat("Gateways", "Those that answer scrapes.", "count(exeat_build_info{@})", noValue="0"),
        stat(
            "Ledgers failing",
            "These gateways refuse every call.",
            "sum(1 - exeat_ledger_available{@})",
            **RED_IF_ANY,
        ),
        stat("Sources down", "On any gateway.", "sum(1 - exeat_source_up{@})", **RED_IF_ANY),
        stat(
            "Policies rejected",
            "Gateways whose last reload failed, and which keep the policy before it.",
            "sum(1 - exeat_policy_last_reload_successful{@})",
            **ORANGE_IF_ANY,
        ),
        stat(
            "Least disk left",
            "On a ledger's file system.",
            "min(exeat_ledger_disk_free_bytes{@} / exeat_ledger_disk_size_bytes)",
            "percentunit",
            **colours("red", orange=0.05, green=0.15),
        ),
        stat(
            "Keys expiring",
            "Within 30 days, on the gateway with most. A fleet's gateways have the same keys.",
            "max(exeat_keys_expiring{@})",
        ),
    ],
    "Calls",
    [
        graph(
            "Calls",
            "Call entries in each ledger.",
            "reqps",
            each_gateway(rate("exeat_calls_total{@}", "instance")),
        ),
        graph(
            "Latency",
            "From a request that has been read to a reply that can be sent.",
            "s",
            median_and_p99("exeat_call_duration_seconds"),
        ),
    ],
    [
        graph(
            f"Latency by step, {name}",
            "`admit` includes the wait for a place at the source, and a write's intent.",
            "s",
            {"{{step}}": quantile(share, "exeat_step_duration_seconds", "step")},
        )
        for name, share in [("median", 0.5), ("p99", 0.99)]
    ],
    [
        graph(
            "Load",
            "Open connections, and calls under way.",
            "short",
            {
                "{{instance}} connections": "exeat_connections{@}",
                "{{instance}} calls": "exeat_calls_in_flight{@}",
            },
        ),
        graph(
            "Load shed",
            "Work that was refused at once, because too much was under way.",
            "reqps",
            {"{{cause}}": rate("exeat_shed_total{@}", "cause")},
        ),
        graph(
            "Sources",
            "1 is up. A source that runs for each tenant is down while any of its children is.",
            "short",
            {"{{source}} on {{instance}}": "exeat_source_up{@}"},
        ),
    ],
    "Ledger",
    [
        graph(
            "Sync time",
            "To write and sync one batch. Every reply waits for one.",
            "s",
            median_and_p99("exeat_ledger_sync_duration_seconds"),
        ),
        graph(
            "Batch size",
            "Mean entries for one sync. It grows with load, and with a slow disk.",
            "short",
            each_gateway(
                rate("exeat_ledger_batch_entries_sum{@}", "instance")
                + " / "
                + rate("exeat_ledger_batch_entries_count{@}", "instance")
            ),
        ),
        graph(
            "Queue",
            "Entries that wait for the disk, as a share of the bytes that may.",
            "percentunit",
            each_gateway("exeat_ledger_queue_bytes{@} / exeat_ledger_queue_limit_bytes"),
        ),
    ],
    [
        graph(
            "Disk left",
            "On the ledger's file system. At 0, every call is refused.",
            "bytes",
            each_gateway("exeat_ledger_disk_free_bytes{@}"),
        ),
        graph(
            "Witness lag",
            "Entries that a witness, or a peer in a fleet, has not cosigned. Empty without one.",
            "short",
            {"{{witness}} on {{instance}}": "exeat_witness_lag_entries{@}"},
        ),
        graph(
            "Archive lag",
            "How long the oldest entry that is not copied has waited. Empty without an archive.",
            "s",
            each_gateway("exeat_archive_lag_seconds{@}"),
        ),
        graph(
            "SIEM lag",
            "How long the oldest entry that `exeat-audit forward` has not delivered has waited."
            " Choose all gateways, unless a forwarder is scraped as its gateway's instance.",
            "s",
            {"{{job}} on {{instance}}": "exeat_forward_lag_seconds{@}"},
        ),
    ],
    "Fleet",
    [
        graph(
            "Fleet's database",
            "1 while it answers the gateway. Empty if the policy has no [fleet].",
            "short",
            each_gateway("exeat_fleet_up{@}"),
        ),
        graph(
            "Cut off",
            "1 while the database has been away so long that the gateway refuses every call.",
            "short",
            each_gateway("exeat_fleet_cut_off{@}"),
        ),
        graph(
            "Members",
            "Gateways that have joined and not left, whether they run or not.",
            "short",
            each_gateway("exeat_fleet_gateways{@}"),
        ),
        graph(
            "Statements sent to the database",
            "About 13 a second at rest. Budgets, approvals and small rates add more.",
            "ops",
            each_gateway("rate(exeat_fleet_statements_total{@}[$__rate_interval])"),
        ),
    ],
    "Keys and versions",
    [
        bars(
            "Keys about to expire",
            "Time left, for the first of those that expire within 30 days.",
            "dtdurations",
            "{{key_id}} {{tenant}} {{agent}}",
            "bottomk(15, min by (key_id, tenant, agent) (exeat_key_expiry_timestamp_seconds{@})"
            " - time())",
            max=30 * 86400,
            **colours("red", orange=86400, green=7 * 86400),
        ),
        bars(
            "Uptime",
            "With each gateway's version.",
            "dtdurations",
            "{{instance}} {{version}}",
            "exeat_build_info{@} * ignoring (version) group_left ()"
            " (time() - exeat_start_timestamp_seconds)",
        ),
    ],
]


def filtered(expr: str, labels: list[str]) -> str:
    """Caps and budgets are not counted by agent, nor people by tool."""
    has_agent = "exeat_caps" not in expr and "exeat_budget" not in expr
    kept = [label for label in labels if has_agent or label != "agent"]
    kept = [label for label in kept if "exeat_subjects" not in expr or label != "tool"]
    return expr.replace("@", ", ".join(f'{label}=~"${label}"' for label in kept))


def laid_out(lines: list[str | list[Json]], labels: list[str]) -> list[Json]:
    panels: list[Json] = []
    top = 0
    for line in lines:
        if isinstance(line, str):
            line = [{"type": "row", "title": line, "collapsed": False, "panels": []}]
        height, width = {"row": 1, "stat": 4}.get(line[0]["type"], 8), WIDTH // len(line)
        for n, made in enumerate(line):
            reach = width if n + 1 < len(line) else WIDTH - n * width
            place = {"x": n * width, "y": top, "w": reach, "h": height}
            panels.append({"id": len(panels) + 1, **made, "gridPos": place})
            for target in made.get("targets", []):
                target["expr"] = filtered(target["expr"], labels)
        top += height
    return panels


def variable(label: str) -> Json:
    series = "exeat_build_info"
    if label != "instance":
        series = 'exeat_calls_total{instance=~"$instance"}'
    query = f"label_values({series}, {label})"
    head = {"type": "query", "name": label, "label": LABELS[label], "datasource": DATASOURCE}
    # `.*` also takes the series that lack the label.
    choice = {"multi": True, "includeAll": True, "allValue": ".*", "refresh": 2, "sort": 1}
    return head | {"query": query, "current": {"text": "All", "value": "$__all"}} | choice


def dashboard(name: str, title: str, labels: list[str], lines: list[str | list[Json]]) -> Json:
    source = {"type": "datasource", "name": "datasource", "label": "Data source"}
    others = {"type": "dashboards", "title": "Exeat", "tags": ["exeat"], "keepTime": True}
    return {
        "uid": f"exeat-{name}",
        "title": f"Exeat: {title}",
        "tags": ["exeat"],
        "schemaVersion": 41,
        "timezone": "utc",
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "1m",
        "graphTooltip": 1,
        "links": [others | {"includeVars": True}],
        "templating": {"list": [source | {"query": "prometheus"}, *map(variable, labels)]},
        "panels": laid_out(lines, labels),
    }


DASHBOARDS = {
    "refusals.json": dashboard("refusals", "refusals and caps", list(LABELS), REFUSALS),
    "health.json": dashboard("health", "health", ["instance"], HEALTH),
}


def alerts_linking_to(runbook: str) -> str:
    if not re.fullmatch(r'https?://[^\s"\\{}#]+', runbook):
        raise argparse.ArgumentTypeError("give an absolute http or https address, with no #")
    alerts = Path(__file__).with_name("alerts.yml").read_text()
    return re.sub(r"http://\{\{.*\}\}/runbook", runbook, alerts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the dashboards.")
    about = "instead, print alerts.yml with links to the runbook at this address"
    parser.add_argument("--runbook", type=alerts_linking_to, metavar="URL", help=about)
    if alerts := parser.parse_args().runbook:
        print(alerts, end="")
    else:
        for file, made in DASHBOARDS.items():
            Path(__file__).with_name(file).write_text(json.dumps(made, indent=2) + "\n")
