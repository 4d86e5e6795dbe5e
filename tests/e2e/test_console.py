"""`exeat-audit serve`: who gets in, what it records, and that it agrees with the commands."""

import fcntl
import html
import itertools
import json
import re
import shutil
import ssl
from urllib.parse import urlencode

import pytest
from console import serve
from harness import Deployment, eventually
from operating import change
from scripted import prose, structured
from setups import echo, tool
from test_tls import CHAIN, OWN, ROOT, install

pytest_plugins = ["object_store"]

ABOUT = 'subjects.customer = "value"'
TICKET = "exeat/approval"


@pytest.fixture
def demo(deployment):
    deployment.exeat("demo", "--keep", deployment.root / "kept")
    deployment.home = deployment.root / "kept"
    return deployment


def test_only_a_token_and_our_own_name_get_in(deployment):
    with serve(deployment) as console:
        assert "HttpOnly; SameSite=Strict" in console.set_cookie
        assert "frame-ancestors 'none'" in console.request("/").headers["Content-Security-Policy"]
        for path in ["/", "/search", "/state", "/file?id=1", "/?token=" + "0" * 64]:
            for cookie in ["", console.cookie[:-1]]:
                refused = console.request(path, Cookie=cookie)
                assert refused.status == 401 and b"ledger is" not in refused.body
        assert console.request("/", Host="audit.example.com").status == 421
        assert console.request("/evidence", Host="localhost:1234").status == 200
        assert console.request("/check", "text=1").status == 403
        assert console.request("/check", "text=1", Origin=console.url).status == 303
        assert "no filter named “tennant”" in console.text("/search?tennant=north", 400)
        for path in ["/csv?out=x", "/pack?tenant=a&checkpoint=x", "/report?receipt=x"]:
            assert "no filter named" in console.text(path, 400)
        assert "no such page" in console.text("/nothing", 404)


def test_signing_out_ends_that_session_and_no_other(deployment):
    with serve(deployment) as console:
        other = console.sign_in(console.first, Cookie="")
        assert console.first.partition("=")[2] not in console.cookie + other
        assert console.request("/sign-out", "", Origin=console.url).status == 303
        assert console.request("/state").status == 401
        assert console.request("/state", Cookie=other).status == 200


def test_each_person_has_a_token_over_tls_and_is_logged(deployment):
    install(deployment, CHAIN, OWN.key_pem())
    trust = ssl.create_default_context(cadata=ROOT.pem.decode())
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    flags = ["--tls-certificate=cert.pem", "--tls-key=key.pem", "--host=localhost", "--log=seen"]
    with serve(deployment, *flags, "--person=ana", "--person=bo", tls=trust) as console:
        assert console.set_cookie.startswith("__Host-") and "Secure" in console.set_cookie
        [file] = console.links("/csv?kind=segment", "/file")
        assert console.request(file).status == 200
        console.cookie = console.sign_in(console.addresses["bo"])
        assert console.request(file).status == 404
        assert "Signed in as bo" in console.text("/person?subject=customer:7")
        key = "exeat_0123456789ab_" + "5" * 64
        for pasted in [key, f"Bearer+%22{key}%22", key[6:], key[:-9]]:
            clean = console.request(f"/breach?key-id={pasted}").headers["Location"]
            assert clean == "/breach?key-id=0123456789ab"
        moved = console.request(f"/search?user=a+{key}.&{key}=1").headers["Location"]
        assert moved == "/search?user=a+0123456789ab.&0123456789ab=1"
        assert console.request(f"/{key}").headers["Location"] == "/"
        console.text(clean)

        log = deployment.home / "seen"
        lines = [json.loads(line) for line in log.read_text().splitlines()]
        assert [(it["person"], it["action"], it["what"]) for it in lines] == [
            ("ana", "signed_in", ""),
            ("ana", "looked", "/csv?kind=segment"),
            ("ana", "downloaded", "/csv?kind=segment"),
            ("bo", "signed_in", ""),
            ("bo", "looked", "/person?subject=customer%3A7"),
            ("bo", "looked", "/breach?key-id=0123456789ab"),
        ]
        assert log.stat().st_mode & 0o777 == 0o600
        log.unlink()
        log.mkdir()
        assert "cannot record who looks" in console.text("/search", 503)


def test_figures_pages_and_files_are_those_of_the_commands(demo):
    def answer(*command):
        return demo.audit(*command).stdout.partition("Answer:")[2].splitlines()[0].strip()[1:]

    with serve(demo) as console:
        overview = console.text("/")
        people = re.search(r"(\d+) people", answer("breach"))[1]
        assert f"People {people} at least" in overview and "details erased" in overview
        assert f"Calls {len(demo.query('--kind=call')):,} " in overview
        assert answer("unusual") in console.text("/unusual")
        assert answer("keys") in console.text("/access")

        path, seen = "/search?user=amira", []
        while path:
            seen += [int(it.partition("=")[2]) for it in console.links(path, "/entry")]
            older = re.search(r'href="([^"]*)">Older', console.html(path))
            path = older and re.sub("&(amp|#38);", "&", older[1])
        assert len(seen) > 100
        assert seen[::-1] == [entry["seq"] for entry in demo.query("--user=amira")]

        exported = demo.audit("export", "--as=csv", "--user=amira").stdout
        assert console.files("/csv?user=amira") == [exported.encode()]
        assert console.files("/access/keys") == [demo.audit("keys", "--format=csv").stdout.encode()]
        [report] = console.files("/report?tenant=northcar")
        assert b"northcar" in report and b"southdrive" not in report
        (demo.root / "pack").write_bytes(*console.files("/pack?tenant=northcar"))
        demo.audit("verify", "--pack", demo.root / "pack")

        # The console must leave the index to commands.
        console.text("/search?user=amira")
        for catalogue in (demo.root / "state").rglob("*.index"):
            catalogue.unlink()
        demo.query("--user=amira")
        assert list((demo.root / "state").rglob("*.index"))


def test_a_change_to_an_old_segment_is_noticed_and_so_is_its_repair(demo):
    with serve(demo) as console:
        assert "Day by day" in console.text("/")
        old = sorted((demo.home / "ledger").glob("*.jsonl"))[3]
        true = old.read_bytes()
        with old.open("r+b") as file:
            file.write(true.replace(b"amira", b"jonas", 1))
        eventually(lambda: "NOT INTACT" in console.text("/evidence"))
        assert "Day by day" not in console.text("/")
        old.write_bytes(true)
        eventually(lambda: "Day by day" in console.text("/"))
        assert "NOT INTACT" not in console.text("/")


def test_it_follows_a_live_ledger_and_forgets_what_is_erased(deployment, source):
    key = deployment.start(source.policy + echo(source, ABOUT))
    with serve(deployment) as console:
        assert "No call is on record" in console.text("/")
        for name in ["ida-berg", "bo-lind"]:
            deployment.call(key, "echo", {"value": name})
        eventually(lambda: "People 2 " in console.text("/"))
        assert "ida-berg" in console.text("/search")
        [file] = console.links("/csv?tenant=north", "/file")
        assert b"ida-berg" in console.request(file).body
        deployment.exeat(
            "ledger", "erase", "--tenant=north", "--subject=customer:ida-berg", "--yes"
        )
        assert console.request(file).status == 404
        eventually(lambda: "People 1 at least" in console.text("/"))
        assert "ida-berg" not in console.text("/search")
        assert "One subject's details were erased" in console.text("/access")


@pytest.mark.parametrize("is_read", [False, True])
def test_a_change_within_a_growing_segment_needs_no_full_check(deployment, source, is_read):
    key = deployment.start(source.policy + echo(source, ABOUT))
    with serve(deployment) as console:
        console.text("/")
        [lock] = (deployment.root / "state/exeat-audit").glob("*.lock")
        with (
            lock.open() as held,
            max(deployment.home.glob("ledger/*.jsonl")).open("r+b", 0) as file,
        ):
            # No full check can end while this is held.
            fcntl.flock(held, fcntl.LOCK_EX)
            for people, name in enumerate(["ida-berg", "bo-lind"], 1):
                seq = deployment.call(key, "echo", {"value": name}).receipt["seq"]
                eventually(lambda people=people: f"People {people} " in console.text("/"))
            file.seek(file.read().index(b"ida-berg"))
            file.write(b"eva")
            deployment.call(key, "echo", {"value": "later"})
            if is_read:
                page = console.text(f"/entry?seq={seq - 1}", 409)
                assert "eva-berg" not in page and "is intact" not in page
            eventually(lambda: b"checking" in console.request("/state").body)
        eventually(lambda: "NOT INTACT" in console.text("/"))


def test_every_reply_that_is_sent_is_checked_as_a_reply(deployment, source):
    key = deployment.start(source.policy + echo(source, ABOUT))
    reply = deployment.call(key, "echo", {"value": "seven"})
    true, receipt = reply.body.decode(), json.dumps(reply.receipt)
    forged = true.replace("seven", "eight")
    with serve(deployment) as console:

        def checked(text):
            sent = console.request("/check", urlencode({"text": text}), Origin=console.url)
            return console.html(sent.headers["Location"])

        for text in [f"[{forged}]", f"{true}\n{forged}", f"[{receipt},{forged},{true}]"]:
            page = checked(text)
            assert "DOES NOT MATCH" in page and "answer good" not in page
        assert "GENUINE: all 2 replies" in checked(f"[{true},{true}]")
        assert "holds every receipt" in checked(f"{receipt}\n{true}")


def test_several_ids_in_one_box(deployment, source):
    key = deployment.start(source.policy + echo(source, ABOUT))
    for name in ["42", "43", "a b", "x,y", "42, note:1"]:
        deployment.call(key, "echo", {"value": name})
    with serve(deployment) as console:
        for typed, said in {
            "customer:42, customer:43": "2 calls released data about customer:42 or customer:43,",
            "customer:a b customer:x,y": "2 calls released data about customer:a b or customer:x,y",
            "customer:42, note:1": "1 call released data about customer:42, note:1,",
            "customer:44, 45": "write the type before each",
        }.items():
            assert said in console.text("/person?" + urlencode({"subject": typed}))
        [letter] = console.files("/person/page?subject=customer:42+customer:43")
        assert b"were given your data" in letter
        [letter] = console.files("/person/page?subject=customer:42&tenant=nort")
        assert b"may be mistyped" in letter and b"not available" not in letter


def test_its_own_memory_confirms_nothing_but_a_receipt_does(deployment, source):
    key = deployment.start(source.policy + echo(source, ABOUT))
    kept = deployment.root / "receipt.json"
    kept.write_text(json.dumps(deployment.call(key, "echo", {"value": "ida"}).receipt))
    for flags in [], [], ["--receipt", kept]:
        with serve(deployment, *flags) as console:
            page, [report] = console.text("/"), console.files("/report")
            assert ("Only its operator vouches" in page) == (not flags)
            assert ("but unconfirmed" in page) == (b"but unconfirmed" in report) == (not flags)


def test_a_figure_equals_what_is_behind_it(demo):
    with serve(demo) as console:
        for path in ["/data", "/field?field=car", "/breach?user=jonas"]:
            links = re.findall(r'href="([^"]*(?:field|type)=[^"]*)">([\d,]+)<', console.html(path))
            links = [it for it in links if re.search("car|email|type=", it[0])]
            assert links
            for link, figure in links:
                behind = console.html(html.unescape(link))
                assert re.search(f"<h2>{figure} (entr|people|person)", behind), link


def test_every_figure_leads_to_exactly_its_entries(deployment, source):
    source.add("note", lambda it: prose(it["value"], is_error=it["value"] == "bad"), value={})
    source.add("pay", lambda _: structured({}), value={})
    about = ['params = ["value"]', 'subjects.customer = "$args.value"']
    raw = 'unfiltered = "disputes"\nbudget = "99/day"'
    policy = source.policy + echo(source, ABOUT) + tool("note", *about, "text = true")
    policy += tool("pay", *about, "fields = []", effect="write")
    policy += tool("raw", *about, 'remote = "echo"', raw)
    policy += echo(source, about[1], "approval = true", name="peek")
    ann, bo = deployment.start(policy), deployment.mint(user="bo")

    def calls():
        for key, tool_name in itertools.product([ann, bo], ["echo", "note", "pay", "raw", "nope"]):
            for value, purpose in [("7", "a"), ("007", "b"), ("bad", " ")]:
                claimed = {"exeat/context": {"purpose": purpose}}
                deployment.call(key, tool_name, {"value": value}, _meta=claimed)
            deployment.call(key, tool_name, {"value": "7", "other": 1})
        deployment.post(ann, b"{")

    calls()
    deployment.exeat("approve", deployment.call(ann, "peek", {"value": "7"}).meta[TICKET]["id"])
    assert deployment.call(ann, "peek", {"value": "7"}).reason is None
    change(deployment, raw, 'fields = ["value"]')
    calls()
    deployment.exeat("ledger", "erase", "--tenant=north", "--subject=customer:bad", "--yes")

    with serve(deployment) as console:
        pages = ["/", "/data", "/field?field=value", "/field?field=val", "/breach?everything=yes"]
        for path in [*pages, "/refusals", "/access"]:
            links = re.findall(r'href="(/(?:search|breach/)[^"]*)">([\d,]+)<', console.html(path))
            assert links
            for link, figure in set(links):
                behind = console.html(html.unescape(link))
                assert re.search(f"<h2>{figure} (entr|people|person)", behind), (path, link)
        link, figure = re.search(
            r'"/search([^"]*-uses[^"]*)">(\d+)<', console.html("/data")
        ).groups()
        [file] = console.files("/csv" + html.unescape(link))
        assert len(file.splitlines()) == int(figure) + 1


def test_a_breach_counts_the_addresses_in_text(deployment, source):
    source.add("note", lambda _: prose("Write to ida@example.org"))
    deployment.call(deployment.start(source.policy + tool("note", "text = true")), "note")
    with serve(deployment) as console:
        for said in console.text("/breach?agent=helper"), deployment.audit("breach").stdout:
            assert "NOT KNOWN" in said and "that left: 1 email" in said


def test_a_receipt_that_shows_a_cut_end_warns_every_reader(deployment, source):
    key = deployment.start(source.policy + echo(source, ABOUT))
    shutil.copytree(deployment.home / "ledger", deployment.root / "cut")
    receipt = deployment.call(key, "echo", {"value": "ida"}).receipt
    with serve(deployment, "--ledger", deployment.root / "cut") as console:
        assert "may be incomplete" not in console.text("/")
        form = urlencode({"text": json.dumps(receipt)})
        answer = console.request("/check", form, Origin=console.url).headers["Location"]
        assert "did not pass the check" in console.text(answer)
        eventually(lambda: "may be incomplete" in console.text("/"))


@pytest.mark.needs("postgres", "minio")
@pytest.mark.parametrize("place", ["folders", "archive"])
def test_it_reads_a_fleet(fleet, source, store, tmp_path, place):
    key = fleet.start_archiving(source.policy + echo(source, ABOUT), store, size=2)
    seq = [it.call(key, "echo", {"value": it.name}) for it in fleet][1].receipt["seq"]
    flags = [f"--key={it.home}/ledger.pub" for it in fleet]
    folders = [f"--ledger={it.home}/ledger" for it in fleet]
    flags += folders if place == "folders" else [f"--ledger={fleet.archive.url}"]
    for gateway in fleet:
        gateway.exeat("archive", "copy")
    auditor = Deployment(tmp_path / "auditor")
    store.admit(auditor)
    with serve(auditor, *flags) as console:
        eventually(lambda: "People 2 " in console.text("/"))
        assert "The fleet's record is intact" in console.text("/")
        [entry] = console.links("/search?subject=customer:b", "/entry")
        assert entry == f"/entry?seq={seq}&source=b" and "customer:b" in console.text(entry)
        assert len(console.files("/pack?tenant=north")) == 2
        fleet[0].call(key, "echo", {"value": "later"})
        eventually(lambda: "People 3 " in console.text("/"))
