"""The gateway with our witness, with a standard one, and with ones that misbehave."""

import json
import shutil
import signal

import pytest
from harness import eventually
from setups import ALL, echo
from witnesses import Cosigner, Ours, Standard


class Site:
    def __init__(self, deployment, source):
        self.deployment, self.ledger = deployment, deployment.home / "ledger"
        self.policy = source.policy + echo(source)

    def start(self, *witnesses):
        self.key = self.deployment.start(self.policy + "".join(it.policy for it in witnesses))

    def call(self, count=1):
        for value in range(count):
            assert self.deployment.call(self.key, "echo", {"value": value}).data == {"value": value}

    def metric(self, name, **labels):
        return self.deployment.metric(f"exeat_witness_{name}", **labels)

    def catch_up(self):
        eventually(lambda: self.metric("lag_entries") == 0)

    def fails(self, reason):
        eventually(lambda: self.metric("failures_total", reason=reason))

    def verify(self, *flags, code=0):
        """As on a computer that has never seen the ledger."""
        shutil.rmtree(self.deployment.root / "state/exeat-audit", ignore_errors=True)
        done = self.deployment.audit("verify", "--format", "json", *flags, code=code)
        return json.loads(done.stdout)

    def is_all_witnessed(self, witness):
        facts = self.verify("--witness", witness)
        return facts["witnessed_entries"] == facts["entries"]


@pytest.fixture
def site(deployment, source):
    return Site(deployment, source)


@pytest.fixture
def ours(deployment):
    witness = Ours(deployment).start()
    yield witness
    if witness.process:
        witness.stop()


@pytest.fixture
def standard(deployment):
    witness = Standard((deployment.home / "ledger.pub").read_text())
    (deployment.home / "second.pub").write_text(witness.key)
    yield witness
    witness.close()


def test_they_go_on_together_across_restarts(site, ours, deployment):
    site.start(ours)
    site.call(3)
    site.catch_up()
    ours.stop(signal.SIGKILL)
    site.call(2)
    site.fails("unreachable")
    assert site.metric("lag_entries", witness="auditor") == 2

    cosigned = site.metric("entries"), site.metric("last_cosignature_timestamp_seconds")
    deployment.stop(signal.SIGKILL)
    deployment.serve()
    assert (site.metric("entries"), site.metric("last_cosignature_timestamp_seconds")) == cosigned
    ours.start()
    site.catch_up()

    # Without its copy, the gateway learns the witness's size from a 409.
    deployment.stop(signal.SIGKILL)
    (site.ledger / "auditor.cosigned").unlink()
    deployment.serve()
    site.catch_up()
    assert site.metric("failures_total") == 0
    assert deployment.stop() == 0
    assert site.is_all_witnessed(ours.dir)
    assert site.is_all_witnessed(ours.dir / "witness.pub")


def test_our_witness_follows_rotations_that_it_sees_or_misses(site, ours, deployment):
    def rotate():
        deployment.exeat("ledger", "rotate-key")

    site.start(ours)
    site.catch_up()
    rotate()
    site.call()
    site.catch_up()
    assert site.metric("failures_total") == 0

    ours.stop()
    rotate()
    deployment.stop()
    rotate()
    ours.start()
    deployment.serve()
    site.catch_up()
    assert deployment.stop() == 0
    assert site.is_all_witnessed(ours.dir)
    assert ours.log.count("has handed over") == 3


def test_a_standard_witness_accepts_every_request(site, standard, deployment):
    site.start(standard)
    for count in [1, 2, 3, 1, 5, 8]:
        site.call(count)
        site.catch_up()
    assert deployment.stop() == 0
    assert set(standard.statuses) == {200} and standard.proofs >= 7
    assert site.is_all_witnessed("second.pub")


def test_a_standard_witness_needs_the_new_key_after_a_rotation(site, standard, deployment):
    site.start(standard)
    deployment.exeat("ledger", "rotate-key")
    site.call()
    site.fails("refused")
    assert "give it the present one" in deployment.log
    (rotated,) = deployment.query("--kind", "key_rotated")
    standard.log_keys = [rotated["data"]["key"]]
    site.catch_up()
    assert site.is_all_witnessed("second.pub")


@pytest.mark.parametrize("calls, said", [(0, "IS AHEAD OF THE LEDGER"), (9, "ANOTHER HISTORY")])
def test_a_rewriting_with_the_real_key_is_refused_and_caught(site, ours, deployment, calls, said):
    site.start(ours)
    deployment.stop()
    shutil.copytree(site.ledger, deployment.root / "before")
    deployment.serve()
    site.call(4)
    deployment.stop()
    honest = (site.ledger / "auditor.cosigned").read_text()

    # He goes back to before the calls, with the guard deleted and the witness out of the policy.
    shutil.rmtree(site.ledger)
    shutil.copytree(deployment.root / "before", site.ledger)
    shutil.rmtree(deployment.root / "state")
    deployment.write_policy(site.policy + ALL)
    deployment.serve()
    site.call(calls)
    deployment.stop()
    deployment.write_policy(site.policy + ALL + ours.policy)
    assert site.verify()["verdict"] == "unconfirmed"

    def is_caught(witness):
        return site.verify("--witness", witness, code=1)["verdict"] == "not_intact"

    assert is_caught(ours.dir)
    (site.ledger / "auditor.cosigned").write_text(honest)
    assert is_caught(ours.dir / "witness.pub")
    (site.ledger / "auditor.cosigned").unlink()
    assert is_caught(ours.dir)
    site.verify("--witness", ours.dir / "witness.pub", code=2)

    deployment.serve()
    site.fails("conflict")
    assert any("ERROR" in line and said in line for line in deployment.log.splitlines())
    assert ours.latest(honest.split("\n")[0]).body.decode() == honest
    assert bool([*ours.dir.glob("*.refused")]) == bool(calls)


def test_a_hanging_witness_holds_up_nothing(site, standard, ours, deployment):
    asked = []
    standard.answer = lambda body: (asked.append(body), standard.released.wait(), (500, ""))[-1]
    site.start(standard, ours)
    eventually(lambda: asked)
    site.call(20)
    eventually(lambda: site.metric("lag_entries", witness="auditor") == 0)
    entries = deployment.metric("exeat_ledger_entries")
    assert site.metric("lag_entries", witness="second") == entries
    series = deployment.health("/metrics").body.decode()
    assert 'exeat_witness_last_cosignature_timestamp_seconds{witness="second"} 0' in series
    assert 'exeat_witness_failures_total{reason="conflict",witness="second"} 0' in series
    assert deployment.stop() == 0
    assert standard.statuses == [] and "stopping without every witness" in deployment.log
    assert site.is_all_witnessed(ours.dir)


def note_of(body):
    return body.split("\n\n", 1)[1]


LIES = {
    "another key": lambda witness, body: (200, Cosigner(witness.name).line(note_of(body))),
    "another text": lambda witness, body: (200, witness.line("x" + note_of(body))),
    "too long": lambda witness, body: (200, witness.line(note_of(body)) + f"— x {'A' * 300000}\n"),
    "no size": lambda *_: (409, "-1\n"),
    "never content": lambda *_: (409, "1\n"),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_lie_is_counted_and_not_kept(site, standard, lie):
    standard.answer = lambda body: LIES[lie](standard, body)
    site.start(standard)
    site.fails("bad_answer")
    site.call()
    assert site.metric("entries") == 0 and not [*site.ledger.glob("*.cosigned")]


@pytest.mark.parametrize(
    "url, key, said",
    [
        ("witness.example", Cosigner().key, "not an http or https address"),
        ("https://me:secret@witness.example", Cosigner().key, "without a password"),
        ("https://witness.example", "w+00+AA", "cannot use this key"),
    ],
    ids=["no scheme", "password", "key"],
)
def test_a_mistake_in_the_policy_is_named(deployment, url, key, said):
    deployment.write_policy(f'[witnesses.w]\nurl = "{url}"\nkey = "{key}"\n')
    done = deployment.exeat("check", code=None)
    assert done.returncode and said in done.stderr
