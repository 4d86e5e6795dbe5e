"""Keys do not travel or lie in the open, and a missing guard does not go unsaid."""

import json
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness import BIN, SERVER, eventually, tool_call
from setups import ALL, echo
from test_tls import CHAIN, OWN, install
from witnesses import Ours

TLS = 'tls = { certificate = "cert.pem", key = "key.pem" }\n'


def listen_on(deployment, source, address, more=""):
    server = SERVER.replace('listen = "127.0.0.1:0"', f'listen = "{address}"')
    (deployment.home / "exeat.toml").write_text(server + more + source.policy + echo(source) + ALL)


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "192.0.2.1:0", "${ADDRESS}"])
def test_beyond_loopback_it_needs_tls_or_plain_http(deployment, source, address):
    deployment.env["ADDRESS"] = "0.0.0.0:0"
    install(deployment, CHAIN, OWN.key_pem())
    # Without its ledger, not even a gateway without this rule would listen.
    (deployment.home / "ledger").rename(deployment.root / "away")
    for more in "", "plain_http = false\n":
        listen_on(deployment, source, address, more)
        for command in "check", "serve":
            said = deployment.exeat(command, code=1).stderr
            assert "exeat.toml:2:" in said and "`tls`" in said and "`plain_http = true`" in said
    for more in "plain_http = true\n", TLS:
        listen_on(deployment, source, address, more)
        deployment.exeat("check")


@pytest.mark.parametrize("address", ["127.0.0.2:0", "[::1]:0", "localhost:0"])
def test_loopback_needs_neither(deployment, source, address):
    listen_on(deployment, source, address)
    deployment.exeat("check")


@pytest.mark.parametrize("command", [["call", "look", "--json", "--url"], ["connect"]], ids=str)
def test_a_command_sends_no_key_in_clear_beyond_loopback(rental, deployment, command):
    deployment.serve()
    deployment.env["EXEAT_KEY"] = rental.key
    # This is no loopback address, yet Linux takes it to the test's own gateway.
    url = f"http://0.0.0.0:{deployment.port}/mcp"
    message = json.dumps(tool_call("look"))
    piped = [shutil.which("sh"), "-c", 'echo "$0" | "$@"', message, BIN / "exeat", *command, url]
    assert "--plain-http" in deployment.run(*piped, code=1).stderr
    assert '"result"' in deployment.run(*piped, "--plain-http").stdout


@pytest.mark.parametrize("name", ["ledger.key", "pseudonym.key", "identity.key"])
@pytest.mark.parametrize("mode", [0o644, 0o640, 0o602])
def test_a_secret_that_others_can_read_or_change_is_refused(rental, deployment, name, mode):
    file = deployment.home / "secrets" / name
    file.chmod(mode)
    for command in ["check"], ["ledger", "rotate-key"], ["serve"]:
        assert f"chmod 600 {file}" in deployment.exeat(*command, code=1).stderr
    file.chmod(0o400)
    deployment.exeat("check")


def test_a_reload_refuses_an_open_secret(rental, deployment):
    deployment.serve()
    (deployment.home / "secrets/ledger.key").chmod(0o644)
    deployment.process.send_signal(signal.SIGHUP)
    eventually(lambda: "chmod 600" in deployment.log)


def test_a_tls_key_is_refused_unless_its_mode_or_a_folder_keeps_others_out(deployment, source):
    install(deployment, CHAIN, OWN.key_pem())
    # The test's own folders are closed to others.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        key = Path(shutil.copy(deployment.home / "key.pem", folder))
        listen_on(deployment, source, "127.0.0.1:0", TLS.replace("key.pem", str(key)))
        for of_folder, of_key in (0o700, 0o644), (0o755, 0o600), (0o755, 0o644):
            key.parent.chmod(of_folder), key.chmod(of_key)
            said = deployment.exeat("check", code=None).stderr
            assert (f"chmod 600 {key}" in said) == ((of_folder, of_key) == (0o755, 0o644))
        assert "chmod 600" in deployment.exeat("serve", code=1).stderr


def test_a_witness_refuses_a_key_that_others_can_read(deployment):
    witness = Ours(deployment).start()
    witness.stop()
    [secret] = witness.dir.glob("*.key")
    secret.chmod(0o644)
    said = deployment.audit("witness", "--dir", witness.dir, "--listen=127.0.0.1:0", code=2)
    assert f"chmod 600 {secret}" in said.stderr


def signs_of_a_lost_guard(deployment):
    """In the log, the status and the auditor's gaps, of a gateway that is started for it."""
    (deployment.root / "log").write_text("")
    deployment.serve()
    status = json.loads(deployment.exeat("status", "--json", code=None).stdout)
    gaps = deployment.audit("gaps", "--format=json")
    deployment.stop()
    return (
        "the guard was missing" in deployment.log,
        "ExeatGuardMissing" in [concern["alert"] for concern in status["attention"]],
        [json.loads(row)["gap"] for row in gaps.stdout.splitlines()].count("no_guard"),
    )


@pytest.mark.parametrize("first", [[], ["key", "revoke", "--user=u-17"]], ids=["serve", "command"])
def test_a_missing_guard_shows_but_not_at_a_first_start(rental, deployment, first):
    shutil.rmtree(deployment.root / "state")
    assert signs_of_a_lost_guard(deployment) == (False, False, 0)
    shutil.rmtree(deployment.root / "state")
    if first:
        deployment.exeat(*first)
    assert signs_of_a_lost_guard(deployment) == (True, True, 1)
    assert signs_of_a_lost_guard(deployment) == (False, False, 1)
    assert "guard was missing 1 time" in deployment.audit("gaps").stdout
    deployment.exeat("ledger", "succeed", "--force")
    assert signs_of_a_lost_guard(deployment) == (False, False, 0)


def test_a_guard_that_vanishes_under_an_idle_gateway_is_written_again(rental, deployment):
    deployment.serve()
    checkpoint = rental.call("look").receipt["checkpoint"]
    [guard] = (deployment.root / "state").glob("exeat/guard/*/checkpoint")
    eventually(lambda: guard.read_text() == checkpoint)
    guard.unlink()
    eventually(lambda: "the guard went missing" in deployment.log)
    assert guard.read_text() == checkpoint
