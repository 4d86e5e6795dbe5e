"""Calls that wait for a person: what an approval covers, and what the ledger says of it."""

import csv
import getpass
import json
import os
import pty
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
import verify
from harness import BIN, eventually, faketime_library, tool_call
from operating import edit
from scripted import prose, structured

TOOL = """
[tools.{}]
source = "app"
remote = "charge"
effect = "{}"
approval = true
params = ["customer", "cents", "memo"]
bind = {{ tenant = "{{tenant}}" }}
fields = ["receipt"]
subjects.customer = "$args.customer"
""".format
TOOLS = TOOL("charge", "irreversible") + TOOL("preview", "read")
LOGIN = os.environ.get("SUDO_USER") or getpass.getuser()
CHARGE = {"customer": 42, "cents": 500}


@pytest.fixture
def policy(source):
    answer = structured({"receipt": "r-1"})
    source.add("charge", lambda _: answer, customer="integer", cents="number", memo="string")
    return source.policy + TOOLS


@pytest.fixture
def key(deployment, policy):
    return deployment.start(policy)


def waiting(reply):
    """The id that the agent is told to pass on."""
    assert reply.reason == "approval_required", reply.body
    return re.search(r"approval (\w+) is waiting", reply.text)[1]


def approve(deployment, key, tool="charge", arguments=CHARGE):
    id = waiting(deployment.call(key, tool, arguments))
    deployment.exeat("approve", id, "--by", "supervisor-1")
    return id


def test_an_irreversible_tool_must_ask(deployment, policy):
    deployment.write_policy(policy.replace("approval = true", ""))
    assert "must wait for a person's approval" in deployment.exeat("check", code=1).stderr


@pytest.mark.parametrize("tool", ["charge", "preview"])
def test_an_approved_call_runs_once_and_the_ledger_links_it(deployment, source, key, tool):
    assert "a person's approval" in deployment.tools(key)[tool]["description"]
    id = waiting(deployment.call(key, tool, CHARGE))
    assert waiting(deployment.call(key, tool, CHARGE)) == id
    listed = deployment.exeat("approve").stdout
    assert listed.startswith(f"{id}  {tool}\n") and listed.count("arguments") == 1
    assert '{"cents":500,"customer":42}' in listed and re.search("user +u-17", listed)
    deployment.exeat("approve", id, "--by", "supervisor-1")
    assert deployment.exeat("approve").stdout == "Nothing waits for approval.\n"
    assert not source.calls

    reply = deployment.call(key, tool, CHARGE)
    assert reply.data == {"receipt": "r-1"}
    assert waiting(deployment.call(key, tool, CHARGE)) != id
    assert "no call is waiting" in deployment.exeat("approve", id, code=1).stderr
    assert source.calls == [("charge", CHARGE | {"tenant": "north"})]

    [approval], [intent] = (deployment.query("--kind", kind) for kind in ["approval", "intent"])
    call = deployment.entry(reply)
    assert approval["approver"] == {"name": "supervisor-1", "uid": os.getuid(), "login": LOGIN}
    assert (approval["data"]["id"], approval["data"]["decision"]) == (id, "approved")
    for name in ["tenant", "agent", "user", "key_id", "tool", "policy", "subjects"]:
        assert approval[name] == call[name]
    assert json.loads(approval["arguments"]) == CHARGE
    assert intent["data"]["approval"] == call["data"]["approval"] == approval["seq"]
    deployment.verify([reply.receipt])
    assert verify.verify(deployment.home / "ledger", deployment.home / "ledger.pub")[0] == 0


def test_an_approval_covers_one_tool_key_and_exact_arguments(deployment, source, key):
    approve(deployment, key, arguments={"customer": 42, "cents": 9007199254740993, "memo": "é"})
    same = {"memo": "é", "cents": 9007199254740993, "customer": 42}
    others = [
        (key, "charge", same | {"cents": 9007199254740992}),
        (key, "charge", same | {"memo": "e\u0301"}),
        (key, "charge", {"customer": 42, "cents": 9007199254740993}),
        (key, "preview", same),
        (deployment.mint(), "charge", same),
        (deployment.mint(tenant="south"), "charge", same),
    ]
    assert len({waiting(deployment.call(*other)) for other in others}) == len(others)
    assert not source.calls
    respelled = json.dumps(tool_call("charge", same), indent=1, ensure_ascii=False)
    assert deployment.post(key, respelled.encode()).reason is None


def test_a_key_that_acts_for_many_gets_an_approval_for_one(deployment, key):
    backend = deployment.mint("--acts-for", "tenants", tenant=None, user=None)

    def call(tenant, user):
        headers = {"Exeat-Tenant": tenant, "Exeat-User": user}
        return deployment.post(backend, tool_call("charge", CHARGE), headers)

    deployment.exeat("approve", waiting(call("north", "u-1")))
    assert waiting(call("north", "u-2")) != waiting(call("south", "u-1"))
    assert call("north", "u-1").reason is None
    [approval] = deployment.query("--kind", "approval")
    assert (approval["tenant"], approval["user"]) == ("north", "u-1")


def test_of_racing_calls_one_uses_the_approval(deployment, source, key):
    approve(deployment, key)
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda _: deployment.call(key, "charge", CHARGE), range(16)))
    assert [reply.reason for reply in replies].count("approval_required") == 15
    assert len(source.calls) == len(deployment.query("--kind", "intent")) == 1


def test_a_call_that_fails_has_used_its_approval(deployment, source, key):
    source.tools["charge"] = (source.tools["charge"][0], lambda _: prose("declined", True))
    id = approve(deployment, key)
    assert deployment.call(key, "charge", CHARGE).reason == "source_error"
    assert waiting(deployment.call(key, "charge", CHARGE)) != id


def kept(deployment):
    [file] = (deployment.root / "state").rglob("approvals.db")
    return file


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_requests_and_decisions_outlive_a_restart(deployment, source, key, how):
    def call(customer):
        return deployment.call(key, "charge", {"customer": customer})

    used, unused = (approve(deployment, key, arguments={"customer": n}) for n in (1, 2))
    pending, denied = waiting(call(3)), waiting(call(4))
    deployment.exeat("deny", denied)
    assert call(1).reason is None
    deployment.stop(how)
    assert "no gateway is running" in deployment.exeat("approve", pending, code=1).stderr
    assert kept(deployment).stat().st_mode & 0o077 == 0
    deployment.serve()
    assert waiting(call(1)) != used and waiting(call(3)) == pending
    assert "denied this call" in call(4).text
    assert call(2).reason is None and waiting(call(2)) != unused
    assert len(source.calls) == 2


def test_an_older_copy_of_the_requests_undoes_nothing_that_the_ledger_shows(deployment, key):
    def call(customer):
        return deployment.call(key, "charge", {"customer": customer})

    used, taken_back = (approve(deployment, key, arguments={"customer": n}) for n in (1, 2))
    used_later, unused = waiting(call(3)), waiting(call(4))
    south = deployment.mint(tenant="south")
    waiting(deployment.call(south, "charge", {"customer": 5, "memo": "Ann Lee"}))
    older = kept(deployment).read_bytes()
    deployment.exeat("deny", taken_back)
    for id in (used_later, unused):
        deployment.exeat("approve", id)
    assert call(1).reason is call(3).reason is None
    deployment.exeat("ledger", "erase", "--tenant=south", "--subject=customer:5", "--yes")
    deployment.stop()
    kept(deployment).write_bytes(older)
    deployment.serve()
    assert "Nothing waits" in deployment.exeat("approve").stdout
    assert waiting(call(1)) != used and waiting(call(3)) != used_later
    assert "denied this call" in call(2).text and call(4).reason is None
    assert b"Ann Lee" not in kept(deployment).read_bytes()


def test_a_damaged_file_or_a_changed_source_makes_the_agent_ask_again(deployment, source, key):
    approve(deployment, key)
    deployment.stop()
    kept(deployment).write_bytes(b"not a database" * 100)
    deployment.serve()
    assert "must be made again" in deployment.log
    approve(deployment, key)
    deployment.stop()
    edit(deployment, "[sources.app]\n", "[sources.app]\nmax_concurrent = 3\n")
    deployment.serve()
    assert waiting(deployment.call(key, "charge", CHARGE)) and not source.calls


def test_no_erasure_misses_the_requests_of_a_stopped_gateway(deployment, key):
    for customer, memo in [(42, "Ann Lee"), (7, "Bo Chen")]:
        waiting(deployment.call(key, "charge", {"customer": customer, "memo": memo}))
    deployment.stop()
    erased = deployment.exeat("ledger", "erase", "--tenant=north", "--subject=customer:42", "--yes")
    assert "Withdrew 1 open request" in erased.stdout
    assert b"Ann Lee" not in kept(deployment).read_bytes()
    deployment.serve()
    assert "Bo Chen" in deployment.exeat("approve").stdout
    deployment.stop()
    deployment.exeat("ledger", "succeed", "--force")
    assert not list((deployment.root / "state").rglob("approvals.db*"))


def test_an_erasure_finds_a_request_by_its_bound_values(deployment, policy):
    bound = policy.replace(', "memo"]', "]").replace("bind = {", 'bind = { memo = "{user}@a.test",')
    waiting(deployment.call(deployment.start(bound), "charge", CHARGE))
    whom = ["--tenant=north", "--subject=staff:1", "--containing=u-17@a.test"]
    assert "Withdrew 1 open request" in deployment.exeat("ledger", "erase", *whom, "--yes").stdout
    assert b"u-17@a.test" not in kept(deployment).read_bytes()


def test_a_name_that_looks_like_the_users_can_deny_and_not_approve(deployment, policy):
    deployment.start(policy)
    for user, twin in [("bob", "\u0412\u03bfb"), ("li\u0455a", "Lisa"), ("jburns", "jbums")]:
        id = waiting(deployment.call(deployment.mint(user=user), "charge", CHARGE))
        said = deployment.exeat("approve", id, "--by", twin, code=1).stderr
        assert "looks like that of the call's user" in said and "made for you" not in said
        deployment.exeat("approve", id, "--by", "Иван")
        deployment.exeat("deny", id, "--by", twin)


def test_nobody_approves_their_own_request_unless_the_tool_says_so(deployment, source, policy):
    key = deployment.start(policy.replace('"read"', '"read"\nself_approval = true'))
    id = waiting(deployment.call(key, "charge", CHARGE))
    for name in ["u-17", " U-17", "\uff55-17"]:
        assert (
            "self_approval = true" in deployment.exeat("approve", id, "--by", name, code=1).stderr
        )
    for name in ["u-17\u200b", "u\u200d-17", "u-17\u2800", " "]:
        mint = ["key", "mint", "--approver", "--tenant=north", "--user"]
        for command in ["approve", id, "--by"], mint:
            assert "invisible character" in deployment.exeat(*command, name, code=1).stderr
    hidden = waiting(deployment.call(deployment.mint(user="fay\u200b"), "charge", CHARGE))
    assert "made for you" in deployment.exeat("approve", hidden, "--by", "Fay", code=1).stderr
    deployment.env["SUDO_USER"] = "u-17"
    assert "made for you" in deployment.exeat("approve", id, "--by", "someone", code=1).stderr
    assert not deployment.query("--kind", "approval")
    deployment.exeat("deny", id, "--reason", "Asked by mistake")
    deployment.exeat("approve", waiting(deployment.call(key, "preview", CHARGE)))
    assert deployment.call(key, "preview", CHARGE).reason is None
    denial, approval = deployment.query("--kind", "approval")
    assert denial["note"] == "Asked by mistake"
    assert approval["approver"] == {"name": "u-17", "uid": os.getuid()}


def test_what_waits_shows_in_the_refusal_the_list_the_status_and_the_metrics(deployment, policy):
    key = deployment.start('approval_lifetime = "7d"\n' + policy)
    assert deployment.exeat("approve", "--json").stdout == "[]\n"
    reply = deployment.call(key, "charge", CHARGE)
    ticket, id = reply.meta["exeat/approval"], waiting(reply)
    [listed] = json.loads(deployment.exeat("approve", "--json").stdout)
    url = deployment.url.replace("/mcp", f"/approvals/{id}")
    assert ticket == {"id": id, "url": url, "expires": listed["expires"]} and url in reply.text
    asked, expires = (datetime.fromisoformat(listed[it]) for it in ["asked", "expires"])
    assert expires - asked == timedelta(days=7)
    assert (json.loads(listed["bound"]), listed["url"]) == ({"tenant": "north"}, url)
    assert deployment.metric("exeat_approvals_waiting", tenant="north", tool="charge") == 1
    assert "1 waiting, tool charge of north" in deployment.exeat("status").stdout

    deployment.stop()
    deployment.env |= {"LD_PRELOAD": faketime_library(), "FAKETIME": "+4d"}
    deployment.env |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    deployment.serve()
    assert "[ExeatApprovalWaiting]" in deployment.exeat("status", code=None).stdout
    deployment.exeat("deny", id)
    assert deployment.metric("exeat_approvals_waiting") == 0
    assert deployment.call(key, "charge", CHARGE).meta["exeat/approval"]["denied"]
    edit(deployment, '"7d"', '"169h"')
    assert "from 1ms to 7d" in deployment.exeat("check", code=1).stderr


def test_requests_and_approvals_expire(deployment, source, policy):
    key = deployment.start('approval_lifetime = "1s"\n' + policy)

    def decided():
        id = waiting(deployment.call(key, "charge", CHARGE))
        return deployment.exeat("approve", id, code=None).returncode == 0

    eventually(decided)
    # This request is younger than the approval, so it expires after it.
    later = waiting(deployment.call(key, "preview", CHARGE))
    eventually(lambda: later not in deployment.exeat("approve").stdout)
    assert "may have expired" in deployment.exeat("approve", later, code=1).stderr
    assert waiting(deployment.call(key, "charge", CHARGE)) and not source.calls


@pytest.mark.parametrize("was_approved", [False, True])
def test_a_denial_holds_and_takes_an_approval_back(deployment, source, key, was_approved):
    id = waiting(deployment.call(key, "charge", CHARGE))
    if was_approved:
        deployment.exeat("approve", id)
    assert "Denied." in deployment.exeat("deny", id).stdout
    reply = deployment.call(key, "charge", CHARGE)
    assert reply.reason == "approval_required" and "denied this call" in reply.text
    deployment.exeat("approve", id, code=1)
    assert deployment.query("--kind", "approval")[-1]["data"]["decision"] == "denied"
    assert not source.calls


def test_what_waits_is_bounded_and_fits_its_schema(deployment, key):
    def ask(key=key, **arguments):
        return deployment.call(key, "charge", CHARGE | arguments)

    assert ask(cents="many").reason == "bad_arguments"
    assert ask(memo="x" * (16 << 10)).reason == "too_large"
    ids = [waiting(ask(cents=cents)) for cents in range(20)]
    assert ask().reason == "rate_limited"
    assert waiting(ask(cents=0)) == ids[0] and waiting(ask(deployment.mint()))
    deployment.exeat("deny", ids[0])
    assert waiting(ask())


def test_the_agents_text_cannot_fake_or_hide_a_line(deployment, key):
    breaks = "\n\r\x0b\x85\u2028\x1b[1A\t"
    unseen = "\u202e\u200b\U000e0041\U000e0100\u3164\u00a0\u3000"
    text = f"Größe हिंदी{breaks}{unseen}{' ' * 81}tenant     south"
    meta = {"exeat/context": {"purpose": text}}
    id = waiting(deployment.call(key, "charge", {"memo": text}, _meta=meta))
    for shown in [deployment.exeat("approve").stdout, deployment.exeat("approve", id).stdout]:
        rows = [line for line in shown.splitlines() if line.startswith("  ")]
        labels = [row[:13].strip() for row in rows]
        assert labels[:5] == ["tenant", "agent", "user", "role", "expires"]
        assert labels[5:] == ["it claims", "arguments", "bound"]
        for value in [row[13:] for row in rows[5:7]]:
            assert not set(value) & set(breaks + unseen) - set("[1A") and "  " not in value
            assert "Größe हिंदी" in value
        assert json.loads(rows[6][13:]) == {"memo": text}


def test_at_a_terminal_the_call_is_shown_and_asked_about(deployment, key):
    id = waiting(deployment.call(key, "charge", CHARGE))

    def answer(typed):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed)
        command = [BIN / "exeat", "approve", id]
        done = subprocess.run(command, cwd=deployment.home, stdin=terminal, capture_output=True)
        os.close(keyboard)
        os.close(terminal)
        assert b'{"cents":500,"customer":42}' in done.stderr and b"[y/N]" in done.stderr
        return done.returncode

    assert answer(b"\n") == 1 and waiting(deployment.call(key, "charge", CHARGE)) == id
    assert answer(b"y\n") == 0 and deployment.call(key, "charge", CHARGE).reason is None


def test_an_auditor_sees_who_decided_what(deployment, key):
    approve(deployment, key)
    deployment.env |= {"SUDO_USER": "supervisor-2"}
    deployment.exeat("deny", waiting(deployment.call(key, "charge", {"customer": 7})))
    table = deployment.audit("query", "--kind", "approval").stdout
    assert re.search(r'u-17 +charge +approved by supervisor-1\n +arguments: {"cents":500,', table)
    assert "denied by supervisor-2" in table
    [denial] = deployment.query("--approver", "supervisor-2")
    assert deployment.query("--kind=approval", "--subject=customer:7") == [denial]
    assert re.search("approver.name +supervisor-2", deployment.audit("show", denial["seq"]).stdout)
    [row] = csv.DictReader(
        deployment.audit("show", denial["seq"], "--format=csv").stdout.split("\n")
    )
    assert json.loads(row["approver"]) == denial["approver"]


def test_nobody_is_asked_about_a_call_that_has_no_budget(deployment, policy):
    key = deployment.start(policy.replace("approval = true", 'approval = true\nbudget = "1/day"'))
    approve(deployment, key)
    assert deployment.call(key, "charge", CHARGE).data == {"receipt": "r-1"}
    assert deployment.call(key, "charge", CHARGE).reason == "budget_spent"
    assert "Nothing waits" in deployment.exeat("approve").stdout
