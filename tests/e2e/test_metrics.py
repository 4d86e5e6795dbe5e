"""`/metrics` as scrapers see it."""

import http.client
import re
import signal

from harness import eventually
from setups import ALL, echo, key_id


def scrape(deployment, name, address="127.0.0.1"):
    """As a Prometheus at that address."""
    connection = http.client.HTTPConnection(
        "127.0.0.1", deployment.metrics_port, source_address=(address, 0)
    )
    connection.request("GET", "/metrics", headers={"X-Prometheus-Scrape-Timeout-Seconds": "10"})
    text = connection.getresponse().read().decode()
    connection.close()
    return [int(count) for count in re.findall(rf'^{name}.*"helper".* (\d+)$', text, re.M)]


def test_each_prometheus_sees_a_new_series_start_from_zero(deployment, source):
    key = deployment.start(source.policy + echo(source))
    assert scrape(deployment, "exeat_refusals_total") == []
    for _ in range(3):
        deployment.call(key, "nothing")
    assert deployment.metric("exeat_refusals_total") == 3
    for address in ["127.0.0.1", "127.0.0.2"]:
        assert [scrape(deployment, "exeat_refusals_total", address) for _ in "ab"] == [[0], [3]]


def test_names_that_run_together_alike_are_counted_apart(deployment, source):
    deployment.start(source.policy + echo(source))
    for tenant, agent in [("t1", "1a"), ("t11", "a")]:
        deployment.call(deployment.mint(tenant=tenant, agent=agent), "echo")
        assert deployment.metric("exeat_calls_total", tenant=tenant, agent=agent) == 1


def test_a_budget_is_read_from_the_ledger_after_a_restart(deployment, source):
    key = deployment.start(source.policy + echo(source, 'budget = "9/day"'))
    assert deployment.metric("exeat_budget_limit_calls", tool="echo", unfiltered="false") == 9
    for _ in range(2):
        deployment.call(key, "echo")
    deployment.stop(signal.SIGKILL)
    deployment.serve()
    assert deployment.metric("exeat_budget_spent_calls", tenant="north", tool="echo") == 2


def test_only_working_keys_that_expire_soon_are_shown(deployment, source):
    deployment.start(source.policy + echo(source))
    soon, revoked, *_ = [deployment.mint("--expires", it) for it in ["20d", "9d", "40d", "1d"]]
    deployment.exeat("key", "revoke", key_id(revoked))
    text = deployment.health("/metrics").body.decode()
    assert re.findall(r'key_id="(\w+)"', text) == [key_id(soon)]
    assert deployment.metric("exeat_keys_expiring") == 1


def test_gauges_go_with_what_a_reload_removes(deployment, source):
    kept = source.policy + echo(source)
    more = echo(source, 'budget = "9/day"', name="gone_tool").replace('"app"', '"gone_source"')
    more += source.policy.replace("sources.app", "sources.gone_source")
    key = deployment.start(kept + more)
    assert deployment.call(key, "gone_tool").reason is None

    def named():
        text = deployment.health("/metrics").body.decode()
        return set(re.findall(r'^(\w+)\{.*"gone_\w+"', text, re.M))

    assert {"exeat_source_up", "exeat_budget_spent_calls", "exeat_budget_limit_calls"} < named()
    deployment.write_policy(kept + ALL)
    deployment.process.send_signal(signal.SIGHUP)
    eventually(lambda: named() == {"exeat_calls_total"})
