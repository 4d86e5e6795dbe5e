"""`exeat-audit forward` with Splunk's HEC and OTLP: what is sent, and what each answer leads to."""

import json
import signal
import ssl
import subprocess
import time
from email.utils import formatdate

import forge
import pytest
from harness import REPOSITORY, eventually
from siem import PROTOBUF, TOKEN, Forwarder, SiemProcess, hec, whole_lines
from test_proofs import install
from test_tls import CHAIN, OWN, ROOT, Certificate
from watchers import attributes

pytest_plugins = ["siem"]

PROTOCOLS = ["splunk", "otlp"]


@pytest.fixture
def ledger(deployment):
    ledger = forge.Ledger()
    ledger.roll()
    for n in range(8):
        detail = {"user": "Zoë", "arguments": "x" * (5000 if n == 4 else 1)}
        ledger.batch(tenant="north", outcome="refused" if n else "released", detail=detail)
    install(deployment, ledger)
    return ledger


def forward(deployment, to, *flags, code=0):
    return deployment.audit("forward", "--to", to, "--cursor=cursor", "--once", *flags, code=code)


def ids(events):
    """As a SIEM that drops repeats has them."""
    return list(dict.fromkeys(event["metadata"]["uid"] for event in events))


def places(deployment):
    cursor = json.loads((deployment.home / "cursor").read_text())
    return [int(it["checkpoint"].split("\n")[1]) for it in cursor["ledgers"]]


def test_splunk_gets_each_event_in_an_envelope(deployment, ledger, siem):
    forward(deployment, f"{siem.url}/services/collector?index=audit")
    assert ids(siem.events) == ledger.leaves
    envelope = siem.envelopes[1]
    assert envelope | {"event": None} == {
        "sourcetype": "exeat:ocsf",
        "index": "audit",
        "source": ledger.key.origin,
        "time": 1893456000.0,
        "event": None,
    }
    (deployment.home / "kept").write_text(json.dumps(envelope))
    assert "INTACT" in deployment.audit("verify", "--receipt=kept").stdout
    forward(deployment, f"splunk+{siem.url}")
    assert len(siem.requests) == 1


def test_otlp_gets_records_that_its_own_library_reads(deployment, ledger, siem):
    deployment.env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-team=a%20b, x-key=c=="
    forward(deployment, f"otlp+{siem.url}", "--format=json")
    ((_, _, headers),) = siem.requests
    sent = [headers[name] for name in ("Authorization", "x-team", "x-key")]
    assert sent == [f"Bearer {TOKEN}", "a b", "c=="]
    assert [event["hash"] for event in siem.events] == ledger.leaves
    for seq, (resource, record) in enumerate(siem.envelopes):
        assert attributes(resource) == {"service.name": "exeat", "exeat.origin": ledger.key.origin}
        assert attributes(record) == {"log.record.uid": ledger.leaves[seq], "exeat.seq": seq}
        assert record.time_unix_nano == 1893456000 * 10**9 and record.observed_time_unix_nano
        severity = record.severity_number, record.severity_text
        assert severity == ((13, "WARN") if seq > 1 else (9, "INFO"))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_busy_receiver_is_asked_again_when_it_says(deployment, ledger, siem, protocol):
    siem.script = [(502, {}, b"<html>"), (429, {"Retry-After": 1}, b""), hec(503, 9, "busy")]
    said = forward(deployment, f"{protocol}+{siem.url}").stderr
    assert ids(siem.events) == ledger.leaves and "works again" in said
    assert siem.requests[2][0] - siem.requests[1][0] >= 1


def test_once_gives_up_on_a_long_outage(deployment, ledger, siem):
    siem.script = [(503, {"Retry-After": formatdate(time.time() + 900, usegmt=True)}, b"")]
    assert "the next run goes on" in forward(deployment, f"otlp+{siem.url}", code=2).stderr
    assert places(deployment) == []


@pytest.mark.parametrize(
    ("protocol", "answer", "said"),
    [
        ("splunk", hec(403, 4, f"Invalid token {TOKEN}"), "Invalid token [secret]); check the"),
        ("splunk", hec(400, 7, "Incorrect index"), "Incorrect index"),
        ("splunk", (200, {}, b"<html>Sign in"), "not as Splunk does"),
        ("splunk", hec(200, 17, "HEC is healthy"), "not as Splunk does"),
        ("otlp", (200, {"Content-Type": "text/html"}, b"<html>Sign in"), "not as an OTLP"),
        ("otlp", (200, {"Content-Type": "application/json"}, b'{"ok":true}'), "not as an OTLP"),
        ("otlp", (401, PROTOBUF, b"\x12\x07no\x1b[2Jt"), "(no\\u001b[2Jt); check the token"),
        ("otlp", (307, {"Location": "/v1/logs"}, b""), "307 Temporary Redirect; check the address"),
    ],
)
def test_an_answer_that_will_not_pass_stops_it(deployment, ledger, siem, protocol, answer, said):
    siem.script = [answer]
    assert said in forward(deployment, f"{protocol}+{siem.url}", code=2).stderr
    assert (len(siem.requests), places(deployment)) == (1, [])


@pytest.mark.parametrize(
    ("protocol", "answer"),
    [
        ("splunk", hec(200, 24, "HEC queue is approaching its capacity limit")),
        ("otlp", (200, PROTOBUF, b"\x0a\x06\x12\x04slow")),
        ("otlp", (200, {"Content-Type": "application/json"}, b'{"partialSuccess":{}}')),
        ("otlp", (204, {}, b"")),
    ],
)
def test_a_success_with_a_warning_is_not_sent_again(deployment, ledger, siem, protocol, answer):
    siem.script = [answer]
    forward(deployment, f"{protocol}+{siem.url}")
    assert (len(siem.requests), places(deployment)) == (1, [9])


@pytest.mark.parametrize("how", ["content", "size"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_rejected_event_goes_in_short_form(deployment, ledger, siem, protocol, how):
    if how == "size":
        siem.max_bytes = 4000
    else:
        siem.rejects = lambda event: len(json.dumps(event)) > 4000
    said = forward(deployment, f"{protocol}+{siem.url}", "--details").stderr
    assert f"rejects entry 5 of {ledger.key.origin}, so that was sent in short form" in said
    assert sorted(ids(siem.events)) == sorted(ledger.leaves)
    (short,) = [event["unmapped"] for event in siem.events if "shortened" in event["unmapped"]]
    assert (short["seq"], short["tenant"], short["outcome"]) == (5, "north", "refused")
    assert short["checkpoint"] in [note for size, note in ledger.checkpoints.items() if size > 5]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_event_that_is_never_taken_is_never_passed(deployment, ledger, siem, protocol):
    siem.rejects = lambda event: event["metadata"]["sequence"] == 5
    assert "entry 5 of" in forward(deployment, f"{protocol}+{siem.url}", code=2).stderr
    assert all(size <= 5 for size in places(deployment))
    siem.rejects = lambda _: False
    forward(deployment, f"{protocol}+{siem.url}")
    assert sorted(ids(siem.events)) == sorted(ledger.leaves)


def test_the_cursor_and_the_lag_wait_for_the_indexer(deployment, siem, closing):
    siem.acks, siem.indexing = True, False
    forwarder = closing(Forwarder(deployment, f"splunk+{siem.url}"))
    eventually(lambda: len(siem.requests) > 3)
    assert places(deployment) == [] and forwarder.metric("entries_total") == 0
    assert 0 < forwarder.metric("lag_seconds") < forwarder.metric("lag_seconds")
    siem.indexing = True
    eventually(lambda: forwarder.metric("lag_seconds") == 0)
    assert places(deployment) == [len(siem.events)] == [forwarder.metric("entries_total")]
    assert forwarder.stop() == 0


@pytest.mark.needs("prometheus")
def test_its_metrics_are_well_formed_and_in_the_manual(deployment, closing):
    forwarder = closing(Forwarder(deployment, "-"))
    runbook = deployment.request("GET", "/runbook", port=forwarder.metrics_port).body
    assert runbook.startswith(b"ExeatForwarderBehind\n") and b"exeat-audit verify" in runbook
    text = forwarder.metrics
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    manual = (REPOSITORY / "docs/forwarding.md").read_text()
    names = [line.split()[2] for line in text.splitlines() if line.startswith("# TYPE")]
    assert len(names) == 4 and all(f"`{name}`" in manual for name in names)


def test_a_collector_that_counts_from_0_again_has_lost_what_it_had(deployment, siem):
    ledger = forge.Ledger()
    ledger.roll()
    for _ in range(2):
        ledger.batch(detail={"arguments": "x" * 400_000})
    install(deployment, ledger)
    siem.acks, siem.script = True, [hec(200, 0, "Success", ackId=0)]
    assert "forgotten" in forward(deployment, f"splunk+{siem.url}", "--details").stderr
    assert ids(siem.events) == ledger.leaves


def test_a_private_authority_and_a_token_in_a_file(deployment, ledger, siem):
    files = {"own": CHAIN + OWN.key_pem(), "ca": ROOT.pem, "token": f"{TOKEN}\r\n".encode()}
    files["other"] = Certificate("other", is_authority=True).pem
    for name, content in files.items():
        (deployment.home / name).write_bytes(content)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(deployment.home / "own")
    accept = siem.socket.accept
    siem.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), None)
    deployment.env["EXEAT_FORWARD_TOKEN"] = "another"
    to = f"splunk+https://localhost:{siem.server_port}"
    assert "give --ca FILE" in forward(deployment, to, "--ca=other", code=2).stderr
    assert "no certificate" in forward(deployment, to, "--ca=token", code=2).stderr
    assert siem.requests == []
    forward(deployment, to, "--ca=ca", "--token-file=token")
    assert ids(siem.events) == ledger.leaves


@pytest.mark.parametrize(
    ("to", "said"),
    [
        ("http://HOST", "takes splunk+https://"),
        ("splunk+http://x:hush@HOST", "must hold no secret"),
        ("splunk+http://HOST?token=hush", "takes only index"),
        ("otlp+http://HOST?key=hush", "takes no `?`"),
        ("http://HOST/services/collector/raw", "endpoint for events"),
    ],
)
def test_a_wrong_target_is_named_and_not_repeated(deployment, siem, to, said):
    told = forward(deployment, to.replace("HOST", siem.url[7:]), code=2).stderr
    assert said in told and "hush" not in told and siem.requests == []


@pytest.mark.parametrize("protocol", ["splunk", "splunk with acks", "otlp", "-"])
def test_killing_either_side_under_load_loses_no_entry(deployment, rental, closing, protocol):
    deployment.env["EXEAT_FORWARD_TOKEN"] = TOKEN
    deployment.serve()
    file, to, receiver = deployment.root / "forwarded", "-", None
    if protocol != "-":
        receiver = closing(SiemProcess(file, acks="acks" in protocol))
        to = f"{protocol.split()[0]}+{receiver.url}"
    forwarder = closing(Forwarder(deployment, to))
    with rental.load(4, pause=0.005) as replies:
        for turn in range(6):
            size = file.stat().st_size
            eventually(lambda size=size: file.stat().st_size > size)
            # The second kill of each side falls about when the next request is under way.
            time.sleep(0.22 * (turn in (2, 3)))
            if receiver and turn in (1, 3):
                receiver.kill()
                receiver.start()
            else:
                assert forwarder.stop(signal.SIGKILL) == -signal.SIGKILL, forwarder.log
                forwarder.start()
    deployment.stop()
    size = len(deployment.query())
    eventually(lambda: places(deployment) == [size], 60)
    events = whole_lines(file)
    by_id = {event["metadata"]["uid"]: event["metadata"]["sequence"] for event in events}
    assert list(by_id.values()) == list(range(size))
    assert replies and all(by_id[it.receipt["hash"]] == it.receipt["seq"] for it in replies)
