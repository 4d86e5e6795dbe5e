"""People approve and deny in Chromium, at a phone's width and by keyboard alone."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from accounts import NotesServer, at_fixed_port, link_in
from approvers import ask, mint_approver, refund
from chromium import LAPTOP, MARKUP, PHONE, check, chromium, other_site, press, type_in, visitor
from frameworks import FRAMEWORKS, run_agents
from harness import eventually
from operating import change
from setups import ALL, key_id
from test_oidc import Issuer

pytestmark = pytest.mark.needs("chromium", "axe")

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
SIGN_IN = "Sign in to approve calls"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def key(deployment, source):
    return deployment.start(refund(source))


def site(gateway):
    return gateway.url.replace("/mcp", "/approvals")


def heading(page):
    return page.inner_text("h1")


def enter(page, key):
    type_in(page, "approver's key", key)
    press(page, "button", "Continue")


@contextmanager
def signed_in(browser, url, key, device=PHONE, **options):
    with visitor(browser, device, **options) as page:
        page.goto(url)
        enter(page, key)
        yield page


def post(page, url, **form):
    """Sends what no button of the page would."""
    origin = url.partition("/approvals")[0]
    return page.request.post(url, form=form, headers={"Origin": origin})


@pytest.mark.needs("agents")
def test_people_decide_from_a_notice_while_agent_frameworks_wait(
    browser, deployment, source, service
):
    policy = f'approval_wait = "2m"\n{refund(source)}[approvals]\nwebhook = "{service.url}"\n'
    key, grace = deployment.start(policy), mint_approver(deployment)
    calls = [("refund", {"customer": 42, "cents": cents}) for cents in (500, 90000)]
    with ThreadPoolExecutor() as pool, signed_in(browser, site(deployment), grace) as page:
        agents, decided = pool.submit(run_agents, deployment, key, calls), 0
        while eventually(lambda n=decided: agents.done() or service.received[n:], 300) is not True:
            page.goto(json.loads(service.received[decided].body)["text"].split()[-1])
            is_small = "90000" not in page.inner_text("main")
            type_in(page, "Your reason", "Charged twice" if is_small else "Far too much")
            press(page, "button", "Approve" if is_small else "Deny")
            assert heading(page) == f"This call is {'approved' if is_small else 'denied'}"
            decided += 1
    for _, (small, large) in agents.result().values():
        assert "r-1" in small and "denied this call" in large and "Far too much" not in large
    # Each framework needed its own approval, and the one denial held for all.
    assert [arguments["cents"] for _, arguments in source.calls] == [500] * len(FRAMEWORKS)
    entries = deployment.query("--kind", "approval")
    assert sorted(it["note"] for it in entries) == ["Charged twice"] * 3 + ["Far too much"]
    assert all(
        it["approver"] == {"name": "Grace Okafor", "key_id": key_id(grace)} for it in entries
    )
    review = deployment.audit("keys", "--format=json", "--agent=(approver)").stdout
    assert (json.loads(review)["user"], json.loads(review)["concerns"]) == (
        "Grace Okafor",
        ["never expires"],
    )
    deployment.verify()


def test_every_page_on_the_way_to_a_decision(browser, gateways, source):
    key, first, second = gateways(refund(source) + "[approvals]\n")
    lines = [{"booking": 9007199254740993, "nights": 2}]
    arguments = {"customer": 42, "cents": 12950, "memo": "Charged twice.\nSorry!", "lines": lines}
    arguments["password"] = "open sesame"
    meta = {"exeat/context": {"purpose": "The guest was charged twice for one booking"}}
    ticket = first.call(key, "refund", arguments, _meta=meta).meta["exeat/approval"]
    with visitor(browser, PHONE) as page:
        page.goto(ticket["url"])
        assert heading(page) == SIGN_IN and "refund" not in page.content()
        check(page, "sign-in")
        enter(page, key)
        assert "not an approver's key" in page.inner_text("[role=alert]")
        check(page, "wrong-key")
        enter(page, mint_approver(second))
        assert (page.url, heading(page)) == (ticket["url"], "Approve this call?")
        shown = page.inner_text("main")
        for text in ["12950", "9007199254740993", '"EUR"', "u-17", "one booking", "[secret]"]:
            assert text in shown
        assert "Cannot be undone" in shown and "sesame" not in page.content()
        check(page, "call")

        # The sign-in holds at any gateway of a fleet.
        other = ask(first, first.mint(user="Ada Lindqvist"))
        page.goto(site(second))
        assert page.locator("li").count() == 2
        check(page, "list")
        press(page, "link", "refund for u-17")
        press(page, "button", "Approve")
        check(page, "approved")
        assert first.call(key, "refund", arguments).data == {"receipt": "r-1"}
        page.goto(ticket["url"])
        assert heading(page) == "This call is not waiting for you"
        check(page, "gone")

        page.goto(other["url"])
        first.exeat("approve", other["id"])
        type_in(page, "Your reason", "Looks right")
        press(page, "button", "Approve")
        assert "decided already" in page.inner_text("[role=alert]")
        assert page.input_value("textarea") == "Looks right"
        check(page, "decided-already")
        press(page, "button", "Take the approval back")
        check(page, "denied")
        press(page, "link", "See all that waits")
        assert "Nothing waits for you" in page.inner_text("main")
        check(page, "empty")
        press(page, "button", "Sign out")
        assert heading(page) == SIGN_IN and not page.context.cookies()
    assert len(source.calls) == 1


def test_an_approver_sees_only_their_tenants_and_not_their_own_request(browser, deployment, key):
    north, south = ask(deployment, key), ask(deployment, deployment.mint(tenant="south", user="bo"))
    with signed_in(browser, site(deployment), mint_approver(deployment, "U-17")) as page:
        assert page.locator("li").count() == 1 and "south" not in page.content()
        assert page.goto(south["url"]).status == 404
        hidden = page.inner_text("main")
        page.goto(site(deployment) + "/00000000")
        assert page.inner_text("main") == hidden
        for decision in ["approve", "deny"]:
            assert post(page, south["url"], decision=decision).status == 404

        page.goto(north["url"])
        assert "your own request" in page.inner_text("main")
        assert page.get_by_role("button", name="Approve").count() == 0
        check(page, "own")
        assert post(page, north["url"], decision="approve").status == 403
        assert post(page, north["url"], decision="deny", reason="x" * 2001).status == 400
        assert post(page, north["url"]).status == 400
        assert not deployment.query("--kind", "approval")
        change(deployment, "approval = true", "approval = true\nself_approval = true")
        page.goto(ask(deployment, key)["url"])
        press(page, "button", "Approve")
        assert heading(page) == "This call is approved"

    everywhere = mint_approver(deployment, scope="--all-tenants")
    south = ask(deployment, deployment.mint(tenant="south"))
    with signed_in(browser, south["url"], everywhere, LAPTOP, color_scheme="dark") as page:
        assert heading(page) == "Approve this call?"
        check(page, "call-laptop-dark")
        deployment.exeat("user", "stop", "Grace Okafor", "--tenant=south")
        assert post(page, south["url"], decision="approve").status == 404
        assert page.goto(ask(deployment, key, 1)["url"]).status == 200
        page.goto(site(deployment))
        assert "north" in page.inner_text("main") and "south" not in page.inner_text("main")


def test_an_approvers_key_calls_nothing_and_ends_its_sessions(browser, deployment, key):
    grace, ticket = mint_approver(deployment), ask(deployment, key)
    assert deployment.call(grace, "refund").status == 401
    assert "(approver)" in deployment.exeat("key", "list").stdout
    assert "warning" not in deployment.exeat("check").stderr
    assert deployment.query("--kind", "key_minted")[-1]["data"]["approver"]
    vague = deployment.exeat("key", "mint", "--approver", "--user=x", code=1)
    assert "--all-tenants" in vague.stderr
    for credential in (key, grace):
        headers = {"Authorization": f"Bearer {credential}"}
        assert SIGN_IN in deployment.request("GET", "/approvals", headers=headers).body.decode()
    with signed_in(browser, ticket["url"], grace) as page:
        deployment.exeat("user", "stop", "Grace Okafor", "--tenant=north")
        assert page.reload().status == 403
        check(page, "stopped")
        deployment.exeat("user", "resume", "Grace Okafor", "--tenant=north")
        page.reload()
        deployment.exeat("key", "revoke", grace)
        press(page, "button", "Approve")
        assert "nothing was decided" in page.inner_text("[role=alert]")
        enter(page, grace)
        assert heading(page) == SIGN_IN
    assert not deployment.query("--kind", "approval")


def test_markup_in_any_text_stays_text(browser, deployment, source):
    policy = refund(source).replace('"Pays money back to a customer\'s card."', json.dumps(MARKUP))
    deployment.start(policy)
    key = deployment.mint(tenant=MARKUP, user=MARKUP + "2\u202e", role=MARKUP)
    arguments = {"memo": MARKUP + "\u200b" + "w" * 300, "lines": [{MARKUP: MARKUP}]}
    reply = deployment.call(key, "refund", arguments, _meta={"exeat/context": {"purpose": MARKUP}})
    url, id = (reply.meta["exeat/approval"][it] for it in ["url", "id"])
    grace = mint_approver(deployment, MARKUP, f"--tenant={MARKUP}")
    with signed_in(browser, site(deployment), grace) as page:
        assert page.inner_text("main").count(MARKUP) == 3
        check(page, "markup-list")
        page.goto(url)
        shown = page.inner_text("main")
        assert shown.count(MARKUP) == 8 and "\\u200b" in shown and "\\u202e" in shown
        deployment.exeat("approve", id)
        type_in(page, "Your reason", MARKUP)
        press(page, "button", "Approve")
        assert page.input_value("textarea") == MARKUP
        check(page, "markup")
        press(page, "button", "Take the approval back")
    assert deployment.query("--kind", "approval")[-1]["note"] == MARKUP


def test_another_site_can_neither_read_frame_nor_submit_a_page(browser, deployment, source):
    with other_site() as other:
        # Even a site that may call the gateway as an agent.
        key = deployment.start(f'origins = ["{other.url}"]\n' + refund(source))
        url, grace = ask(deployment, key)["url"], mint_approver(deployment)
        with browser.new_page() as page:
            assert other.submit(page, url + "/sign-in", key=grace) == 403
            page.goto(url)
            enter(page, grace)
            [cookie] = page.context.cookies()
            assert cookie["httpOnly"] and cookie["sameSite"] == "Lax"
            assert not other.can_read(page, url) and not other.can_frame(page, url)
            assert other.submit(page, url, decision="approve") == 403
            check(page, "other-site")
            assert other.submit(page, site(deployment) + "/sign-out") == 403
            page.goto(url)
            assert heading(page) == "Approve this call?"

    path, own = (
        url.partition(str(deployment.port))[2],
        {"Cookie": "{name}={value}".format(**cookie)},
    )
    foreign = own | {"Host": "rebound.example", "Origin": "http://rebound.example"}
    assert b"cents" in deployment.request("GET", path, headers=own).body
    assert deployment.request("GET", path, headers=foreign).status == 403
    for headers in [foreign, own, own | {"Origin": "null"}]:
        assert deployment.request("POST", path, "decision=approve", FORM | headers).status == 403
    altered = {"Cookie": own["Cookie"][:-9] + own["Cookie"][-8:]}
    assert SIGN_IN in deployment.request("GET", path, headers=altered).body.decode()
    assert not deployment.query("--kind", "approval")


def test_a_look_alike_is_told_why_and_signing_out_ends_a_session_everywhere(gateways, source):
    key, first, second = gateways(refund(source) + "[approvals]\n")
    path, twin = "/approvals/" + ask(first, key)["id"], mint_approver(first, "u-l7")
    form = FORM | {"Origin": first.url.removesuffix("/mcp")}

    def sign_in():
        entered = first.request("POST", "/approvals/sign-in", f"key={twin}", form)
        return {"Cookie": entered.headers["Set-Cookie"].split(";")[0]}

    def shown(gateway, cookie):
        return gateway.request("GET", path, headers=cookie).body.decode()

    ended, other = sign_in(), sign_in()
    assert "Your name looks like" in shown(second, ended)
    assert first.request("POST", path, "decision=approve", form | ended).status == 403
    assert first.request("POST", "/approvals/sign-out", "", form | ended).status == 303
    second.stop()
    second.serve()
    assert SIGN_IN in shown(second, ended) and "cents" in shown(second, other)


def test_behind_https_links_keep_the_public_path_and_the_cookie_is_the_hosts(deployment, source):
    public = "https://gateway.example.com"
    key = deployment.start(f'public_url = "{public}/exeat"\n' + refund(source))
    ticket = ask(deployment, key)
    path = f"/exeat/approvals/{ticket['id']}"
    assert ticket["url"] == public + path
    headers, form = FORM | {"Host": "gateway.example.com"}, f"key={mint_approver(deployment)}"
    plain = headers | {"Origin": public.replace("https", "http")}
    assert deployment.request("POST", path + "/sign-in", form, plain).status == 403
    entered = deployment.request("POST", path + "/sign-in", form, headers | {"Origin": public})
    cookie = entered.headers["Set-Cookie"]
    assert entered.headers["Location"] == path
    assert cookie.startswith("__Host-") and cookie.endswith("; Secure")
    page = deployment.request("GET", path, headers={"Cookie": cookie.split(";")[0]})
    assert f'action="{path}"' in page.body.decode()


@pytest.mark.needs("node", "node24")
def test_an_approver_signs_in_at_the_issuer_with_a_role(browser, deployment, source):
    """The issuer signs every browser in as u-17, a clerk of north and east."""
    with closing(Issuer("first")) as issuer, visitor(browser, PHONE) as page:
        oidc = f'[oidc]\nissuer = "{issuer.name}"\nscopes = ["mcp"]\ncatalogue = "all"\n'
        oidc += (
            'claims.tenant = "orgs"\n[approvals]\nrole = "manager"\nrole_claim = "realm.roles"\n'
        )
        address = at_fixed_port(deployment, refund(source) + ALL + oidc)
        deployment.serve()

        def token(user, tenant, roles=()):
            claims = {"sub": user, "orgs": [tenant], "realm": {"roles": roles}}
            return issuer.token(aud=f"{address}/mcp", **claims)

        east, _, own, _ = (
            ask(deployment, token(*who))
            for who in [("ada", "east"), ("bo", "north"), ("u-17", "north"), ("cy", "south")]
        )
        page.goto(east["url"])
        check(page, "sign-in-issuer")
        enter(page, token("grace", "east", ["manager"]))
        assert heading(page) == SIGN_IN
        press(page, "link", "Sign in with")
        assert "no role that may approve" in page.inner_text("main")
        check(page, "no-role")

        change(deployment, '"manager"', '["manager", "clerk"]')
        page.goto(east["url"])
        press(page, "link", "Sign in with")
        assert page.url == east["url"]
        press(page, "button", "Approve")
        press(page, "link", "See all that waits")
        assert page.locator("li").count() == 2 and "south" not in page.content()
        assert post(page, own["url"], decision="approve").status == 403
        [entry] = deployment.query("--kind", "approval")
        assert entry["approver"] == {"name": "u-17", "issuer": issuer.name, "role": "clerk"}
        assert entry["user"] == "ada"

        change(deployment, '["manager", "clerk"]', '"manager"')
        page.reload()
        assert heading(page) == SIGN_IN


@pytest.mark.needs("node")
def test_an_account_is_connected_in_the_same_frame_and_not_by_an_approver(browser, deployment):
    with closing(NotesServer()) as notes, visitor(browser, PHONE) as page:
        key = deployment.start(notes.policy)
        for shown in [mint_approver(deployment, "u-17"), key]:
            page.goto(link_in(deployment.call(key, "whoami")))
            check(page, "connect")
            type_in(page, "Your own Exeat key", shown)
            press(page, "button", "Continue")
            assert ("does not accept this key" in page.content()) == (shown != key)
        check(page, "connect-confirm")
        press(page, "link", "Continue to")
        assert heading(page) == "Your notes account is connected"
        check(page, "connected")
