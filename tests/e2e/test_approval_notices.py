"""The webhook that tells people of a call that waits, and the call that waits for them."""

import base64
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from approvers import ask, refund
from harness import Reply, eventually, tool_call
from operating import change, connect, request_bytes
from setups import ALL, at_once
from standardwebhooks import Webhook, WebhookVerificationError
from test_oidc import PUBLIC, Issuer

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
PATH = "/services/plain"
APPROVALS = '[approvals]\nwebhook = "${HOOK}"\nwebhook_secret = "${HOOK_SECRET}"\n'
WAIT = 'approval_wait = "2m"\n'
CALL = {"customer": 42, "cents": 500}


@pytest.fixture
def hook(service):
    service.env = {"HOOK": service.url + PATH, "HOOK_SECRET": SECRET}
    return service


def verified(received):
    return Webhook(SECRET).verify(received.body, dict(received.headers))


def first_waiting(gateway):
    return eventually(lambda: json.loads(gateway.exeat("approve", "--json").stdout))[0]["id"]


def test_a_notice_is_signed_retried_and_sent_once_with_no_arguments(gateways, source, hook):
    key, first, second = gateways(refund(source) + APPROVALS, **hook.env)
    hook.answers(503)
    arguments, meta = CALL | {"memo": "Ann Lee"}, {"exeat/context": {"purpose": "for Ann"}}
    for gateway in (first, second):
        ticket = gateway.call(key, "refund", arguments, _meta=meta).meta["exeat/approval"]
    eventually(lambda: second.metric("exeat_approvals_unnotified") == 1)
    assert "[ExeatApprovalNoticeFailing]" in first.exeat("status", code=None).stdout
    hook.answers(204)
    eventually(lambda: second.metric("exeat_approvals_unnotified") == 0)
    tries = list(hook.received)
    assert len(tries) > 1 and len({it.headers["webhook-id"] for it in tries}) == 1

    for received in tries:
        notice = verified(received)
        assert (received.target, notice["type"]) == (PATH, "approval.requested")
        url = notice["data"]["url"]
        about = {"tool": "refund", "agent": "helper", "tenant": "north", "url": url}
        assert notice["data"] == ticket | about
        assert url in [it.url.replace("mcp", f"approvals/{ticket['id']}") for it in (first, second)]
        assert notice["text"].startswith("helper asks to run refund for north.")
        assert notice["text"].endswith(url)
        assert not [it for it in [b"Ann", b"cents", b"u-17"] if it in received.body]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(received.body.replace(b"north", b"south"), dict(received.headers))

    second.stop()
    second.serve()
    later = ask(second, first.mint(tenant="<!channel> *[a](b)*"))
    notice = verified(eventually(lambda: hook.received[len(tries) :])[0])
    assert notice["data"]["id"] == later["id"] and len(hook.received) == len(tries) + 1
    assert notice["text"].startswith("helper asks to run refund. ")
    assert PATH not in first.log + second.log


def test_no_call_waits_for_the_webhook_and_a_crash_loses_no_notice(deployment, source, hook):
    answering = threading.Event()
    hook.respond = lambda handler: answering.wait(60) and handler.reply(204, b"", None)
    deployment.env |= hook.env
    key = deployment.start(refund(source) + APPROVALS)
    ids = {ask(deployment, key)["id"]}
    eventually(lambda: hook.received)
    ids.add(ask(deployment, key, cents=1)["id"])
    deployment.stop(signal.SIGKILL)
    before = len(hook.received)
    answering.set()
    deployment.serve()
    eventually(lambda: {verified(it)["data"]["id"] for it in hook.received[before:]} == ids)


def test_the_webhook_and_its_secret_are_masked_in_the_ledger(deployment, source, hook):
    typed = APPROVALS.replace("${HOOK}", hook.env["HOOK"]).replace("${HOOK_SECRET}", SECRET)
    ask(deployment, deployment.start(refund(source) + typed))
    assert verified(eventually(lambda: hook.received)[0])
    [loaded] = deployment.query("--kind", "policy_loaded")
    assert 'webhook = "[masked]"\nwebhook_secret = "[masked]"' in loaded["policy_text"]


@pytest.mark.parametrize(
    "settings, complaint",
    [
        ('webhook = "${UNSET_HOOK}"', "`UNSET_HOOK` is not set"),
        ('webhook = "hooks.example.com"', "not an http or https address"),
        ('webhook = "http://127.0.0.1:1"\nwebhook_secret = "whsec_YQ=="', "16 or more bytes"),
        (f'webhook_secret = "{SECRET}"', "add `webhook`"),
        ('role = "supervisor"', "add [oidc]"),
        ('role_claim = "groups"', "add `role`"),
    ],
)
def test_a_mistake_under_approvals_is_named(deployment, source, settings, complaint):
    deployment.write_policy(f"{refund(source)}{ALL}[approvals]\n{settings}\n")
    for command in ["check", "serve"]:
        assert complaint in deployment.exeat(command, code=1).stderr


def test_a_held_call_runs_or_is_denied_as_soon_as_a_person_decides(gateways, source):
    budget = refund(source) + 'budget = "1/day"\ntimeout = "2s"\n'
    key, first, second = gateways(WAIT + budget)
    with ThreadPoolExecutor() as pool:
        denied = pool.submit(first.call, key, "refund", CALL | {"cents": 900})
        id = first_waiting(second)
        eventually(lambda: first.query("--reason", "approval_required"))
        # The held call has given its share of the budget back.
        approved = pool.submit(first.call, key, "refund", CALL)
        eventually(lambda: second.metric("exeat_approvals_waiting") == 2)
        eventually(lambda: len(first.query("--reason", "approval_required")) == 2)
        second.exeat("deny", id)
        assert "denied this call" in denied.result().text
        second.exeat("approve", first_waiting(second))
        assert approved.result().data == {"receipt": "r-1"}
    assert len(source.calls) == 1
    first.verify([denied.result().receipt, approved.result().receipt])


def test_a_repeated_call_takes_the_held_ones_place(gateways, source, hook):
    key, first, second = gateways(WAIT + refund(source) + APPROVALS, **hook.env)
    hook.answers(204)
    with ThreadPoolExecutor() as pool:
        earlier = pool.submit(ask, first, key)
        id = first_waiting(first)
        eventually(lambda: hook.received)
        later = pool.submit(second.call, key, "refund", CALL)
        assert earlier.result(30)["id"] == id
        first.exeat("approve", id)
        assert later.result().data == {"receipt": "r-1"}
    assert len(source.calls) == len(hook.received) == 1
    assert json.loads(first.exeat("approve", "--json").stdout) == []


def test_racing_held_calls_make_one_request_one_notice_and_one_run(gateways, source, hook):
    key, *both = gateways(WAIT + refund(source) + APPROVALS, **hook.env)
    hook.answers(204)
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(it.call, key, "refund", CALL) for it in both * 4]
        eventually(lambda: sum(call.done() for call in calls) == 7 and hook.received)
        [id] = {call.result().meta["exeat/approval"]["id"] for call in calls if call.done()}
        both[0].exeat("approve", id)
    assert [call.result().reason for call in calls].count(None) == 1
    assert len(source.calls) == len(hook.received) == 1
    assert json.loads(both[0].exeat("approve", "--json").stdout) == []


def test_a_held_call_whose_approval_has_just_gone_asks_for_no_other(fleet, source):
    key = fleet.start(WAIT + refund(source) + 'budget = "5/day"\n', size=1)
    [gateway] = fleet
    with ThreadPoolExecutor() as pool:
        held = pool.submit(gateway.call, key, "refund", CALL)
        id = first_waiting(gateway)
        eventually(lambda: gateway.query("--reason", "approval_required"))
        # The call has been woken when it takes its share of the budget, and has not asked yet.
        fleet.sql(
            """CREATE FUNCTION exeat.use_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                DELETE FROM exeat.approvals WHERE state = 'approved'; RETURN NEW; END $$;
            CREATE TRIGGER use_up AFTER INSERT OR UPDATE ON exeat.budgets
                FOR EACH ROW EXECUTE FUNCTION exeat.use_up()"""
        )
        gateway.exeat("approve", id)
        assert "another call has used it" in held.result().text
    assert not source.calls and not fleet.sql("SELECT id FROM exeat.approvals")


@pytest.mark.needs("node", "node24")
def test_a_held_call_ends_with_its_token_and_the_next_token_has_its_request(deployment, source):
    with closing(Issuer("first")) as issuer:
        oidc = (
            f'[oidc]\nissuer = "{issuer.name}"\nclaims = {{ tenant = "org" }}\ncatalogue = "all"\n'
        )
        deployment.start(PUBLIC + WAIT + refund(source) + oidc)
        deployment.tools(issuer.token())
        # A token is taken for five seconds past its end, since clocks differ.
        short = issuer.token(exp=int(time.time()) - 2)
        batch = [tool_call("refund", CALL), tool_call("refund", CALL | {"cents": 1}, id=2)]
        held, behind = deployment.post(short, batch).json
        held, behind = (Reply(200, {}, json.dumps(it).encode()) for it in (held, behind))
        assert (held.reason, behind.reason) == ("approval_required", "unauthenticated")
        deployment.exeat("approve", held.meta["exeat/approval"]["id"])
        assert not source.calls
        assert deployment.call(issuer.token(), "refund", CALL).data == {"receipt": "r-1"}


def test_a_held_call_is_refused_in_the_end_and_its_request_stays(deployment, source):
    key = deployment.start(WAIT + refund(source))

    def held(cents, end):
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(ask, deployment, key, cents)
            eventually(lambda: deployment.metric("exeat_approvals_waiting") == cents)
            end()
            return reply.result()["id"]

    ids = [held(1, deployment.stop)]
    deployment.serve()
    ids.append(held(2, lambda: change(deployment, '"2m"', '"50ms"')))
    ids.append(held(3, lambda: None))
    assert [it["id"] for it in json.loads(deployment.exeat("approve", "--json").stdout)] == ids


def test_a_held_call_does_not_run_for_a_client_that_has_hung_up(deployment, source):
    key = deployment.start(WAIT + refund(source))
    with connect(deployment.port, request_bytes(key, "refund", CALL)):
        id = first_waiting(deployment)
    eventually(lambda: deployment.metric("exeat_calls_in_flight") == 0)
    deployment.exeat("approve", id)
    assert not source.calls and not deployment.query("--kind", "intent")


def test_a_held_call_ends_as_soon_as_its_caller_is_shut_out(gateways, source):
    revoked, first, second = gateways(WAIT + refund(source))
    keys = [revoked, first.mint(user="bo"), first.mint("--expires=5s", user="cy")]
    with ThreadPoolExecutor() as pool:
        held = pool.submit(at_once, lambda key: ask(first, key), keys)
        eventually(lambda: second.metric("exeat_approvals_waiting") == 3)
        second.exeat("key", "revoke", revoked)
        second.exeat("user", "stop", "bo")
        for ticket in held.result(30):
            second.exeat("approve", ticket["id"])
    assert not source.calls and not first.query("--kind", "intent")


def test_a_fleets_database_gains_notices_and_keeps_an_older_gateways_requests(fleet, source, hook):
    key = fleet.start(refund(source), size=1)
    [gateway] = fleet
    older = ask(gateway, key)["id"]
    gateway.stop()
    # An older gateway kept the hash of its whole policy, and no bound values.
    [[text]] = fleet.sql("SELECT request FROM exeat.approvals")
    request = {it: value for it, value in json.loads(text).items() if it != "bound"}
    request["policy"] = "0" * 64
    fleet.go_back_to_before("notices.sql")
    fleet.sql(
        f"""INSERT INTO exeat.approvals
            (covered, id, policy, key_id, tenant, person, request, expires)
        VALUES ('older', '{older}', repeat('0', 64), 'k', 'north', 'u-17',
            '{json.dumps(request)}', now() + '1h')"""
    )
    gateway.env |= hook.env
    gateway.write_policy(fleet.policy + APPROVALS)
    gateway.serve()
    newer = ask(gateway, key)["id"]
    assert verified(eventually(lambda: hook.received)[0])["data"]["id"] == newer != older
    assert "no call is waiting" in gateway.exeat("approve", older, code=1).stderr
    erased = gateway.exeat("ledger", "erase", "--tenant=north", "--subject=customer:42", "--yes")
    assert "Withdrew 2 open requests" in erased.stdout
