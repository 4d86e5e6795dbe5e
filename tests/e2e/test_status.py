"""`exeat status`."""

import json
import re
import shlex
import shutil
import signal

import faults
from fleet import UNKNOWN_KEY
from harness import eventually
from manual import commands
from scripted import prose, structured
from setups import ALL, echo, key_id, tool
from witnesses import Standard


def status(deployment):
    done = deployment.exeat("status", "--json", code=None)
    answer = json.loads(done.stdout)
    assert done.returncode == bool(answer["attention"])
    return answer


def alerts(deployment):
    """Without those that depend on the machine that runs the tests."""
    found = [concern["alert"] for concern in status(deployment)["attention"]]
    return [alert for alert in found if alert not in ("ExeatDiskLow", "ExeatLedgerSlow")]


def test_it_says_when_no_gateway_runs(deployment, source):
    assert deployment.exeat("status", code=3).stdout.startswith("No gateway is running in ")
    deployment.start(source.policy + echo(source))
    deployment.stop(signal.SIGKILL)
    assert json.loads(deployment.exeat("status", "--json", code=3).stdout) == {"running": False}
    elsewhere = deployment.exeat("status", "--config", deployment.root / "exeat.toml", code=1)
    assert "there is no deployment in" in elsewhere.stderr


def test_a_healthy_gateway_at_a_glance(deployment, source):
    key = deployment.start(source.policy + echo(source, "max_items = 1", 'budget = "10/day"'))
    for arguments in [{"value": [1, 2]}, {"value": 1}, {"bad": 1}]:
        deployment.call(key, "echo", arguments)
    assert alerts(deployment) == []
    now = status(deployment)
    assert now["running"] and now["calls"] == {"released": 2, "refused": 1}
    who = {"tenant": "north", "tool": "echo"}
    assert now["refusals"] == [who | {"agent": "helper", "reason": "bad_arguments", "count": 1}]
    assert now["caps"] == [who | {"cap": "max_items", "count": 1}]
    assert now["budgets"] == [who | {"unfiltered": False, "spent": 2, "limit": 10}]
    assert [step["step"] for step in now["steps"]] == ["admit", "source", "present", "ledger"]
    assert all(0 < step["median_seconds"] <= step["p99_seconds"] for step in now["steps"])
    assert now["ledger"]["entries"] == len(deployment.query())
    disk = shutil.disk_usage(deployment.home)
    assert 0 < now["ledger"]["disk_free_bytes"] < now["ledger"]["disk_size_bytes"] == disk.total

    shown = deployment.exeat("status", code=None)
    assert shown.stdout.startswith("Nothing needs attention.") == (shown.returncode == 0)
    for line in [
        r"Sources +1 of 1 up",
        r"Budgets +2 of 10 today, tool echo of north",
        r"Calls +2 released, 1 refused, 0 failed",
        r"Refusals +1 bad_arguments, tenant north, agent helper, tool echo",
        r"Cut +1 max_items, tenant north, tool echo",
        r"Syncs +median [\d.]+ m?s, p99 [\d.]+ m?s, 1.0 entries a batch",
    ]:
        assert re.search(rf"^  {line}$", shown.stdout, re.M), shown.stdout


def test_what_needs_attention_comes_first_and_the_worst_on_top(deployment, source):
    witness = Standard((deployment.home / "ledger.pub").read_text())
    witness.answer = lambda _: (409, "1000000\n")
    source.add("raw", lambda _: structured({}))
    source.add("broken", lambda _: prose("no", is_error=True))
    tools = tool("raw", 'unfiltered = "for disputes"', 'budget = "1/day"') + tool(
        "broken", "fields = []"
    )
    key = deployment.start('rate = "10000/s"\n' + source.policy + tools + witness.policy)
    expiring = key_id(deployment.mint("--expires", "3d"))
    for name in ["raw", *["broken"] * 6, *["nothing"] * 51]:
        deployment.call(key, name)
    eventually(lambda: "ExeatWitnessConflict" in alerts(deployment))
    assert alerts(deployment) == [
        "ExeatWitnessConflict",
        "ExeatCallsFailing",
        "ExeatRefusalStorm",
        "ExeatUnfilteredBudget",
        "ExeatKeyExpiring",
    ]
    first = deployment.exeat("status", code=1).stdout.split("\n\n")[0]
    assert first.startswith("Needs attention") and "CRITICAL   witness second" in first
    assert "agent helper of north was refused 51 times [ExeatRefusalStorm]" in first
    assert f"key {expiring} for agent helper of north expires in 2 days" in first
    witness.close()


def test_it_answers_while_the_ledger_fails(rental, deployment):
    deployment.serve()
    with faults.folder_is_away(rental):
        assert rental.call("look").reason == "ledger_unavailable"
        assert alerts(deployment) == ["ExeatLedgerUnavailable"]
        assert "CANNOT BE WRITTEN" in deployment.exeat("status", code=1).stdout
    faults.wait_until_ready(deployment)
    assert "could not be written for 1 call" in deployment.exeat("status", code=1).stdout


def test_it_tells_of_keys_that_could_not_be_checked_and_the_runbook_finds_them(fleet, source):
    fleet.start(source.policy + echo(source), size=1)
    (gateway,) = fleet
    with fleet.database_stopped():
        assert [gateway.call(UNKNOWN_KEY, "echo").status for _ in range(6)] == [503] * 6
    said = "the keys or tokens of 6 requests could not be checked [ExeatCallsFailing]"
    assert said in gateway.exeat("status", code=1).stdout
    assert gateway.stop() == 0
    command = commands("runbook.md", "## ExeatCallsFailing").replace("--tool TOOL", "")
    command = command.replace("\\\n", "")
    found = [json.loads(line) for line in gateway.run(*shlex.split(command)).stdout.splitlines()]
    assert sum(count["count"] for entry in found for count in entry["data"]["counts"]) == 6


def test_it_tells_of_a_rejected_policy_until_one_loads(deployment, source):
    policy = source.policy + echo(source)
    deployment.start(policy)
    for text, expected in [("[nonsense]", ["ExeatPolicyRejected"]), (policy + ALL, [])]:
        deployment.write_policy(text)
        deployment.process.send_signal(signal.SIGHUP)
        eventually(lambda expected=expected: alerts(deployment) == expected)
