"""`[server] tls`: real handshakes, renewal, and files that are wrong."""

import http.client
import json
import ssl
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
)
from harness import BIN, eventually, free_port, tool_call
from operating import connect, edit, is_closed, reload, reply_on, request_bytes, set_server
from workload import PLATE

EXPIRY = "exeat_tls_certificate_expiry_timestamp_seconds"


class Certificate:
    def __init__(self, name, by=None, days=30, key=None, is_authority=False):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        now, signer = datetime.now(UTC).replace(microsecond=0), by or self
        self.expires = now + timedelta(days)
        self.pem = (
            x509.CertificateBuilder(signer.name, self.name, self.key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(9))
            .not_valid_after(self.expires)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
            .add_extension(x509.BasicConstraints(is_authority, None), True)
            .sign(signer.key, hashes.SHA256())
            .public_bytes(Encoding.PEM)
        )

    def key_pem(self, form=PrivateFormat.PKCS8, passphrase=None):
        encryption = BestAvailableEncryption(passphrase) if passphrase else NoEncryption()
        return self.key.private_bytes(Encoding.PEM, form, encryption)


ROOT = Certificate("root", is_authority=True)
MIDDLE = Certificate("middle", ROOT, is_authority=True)
OWN = Certificate("localhost", MIDDLE)
CHAIN = OWN.pem + MIDDLE.pem


def install(deployment, chain, key):
    (deployment.home / "cert.pem").write_bytes(chain)
    (deployment.home / "key.pem").write_bytes(key)


@pytest.fixture
def secure(rental, deployment):
    set_server(deployment, 'tls = { certificate = "cert.pem", key = "key.pem" }')
    install(deployment, CHAIN, OWN.key_pem())
    (deployment.home / "root.pem").write_bytes(ROOT.pem)
    deployment.env["EXEAT_KEY"] = rental.key
    return deployment


def shake_hands(deployment, newest=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=ROOT.pem.decode())
    context.maximum_version = newest
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context.wrap_socket(connect(deployment.port), server_hostname="localhost")


def shown(connection):
    return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True)).encode()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_calls_and_well_known_addresses_are_served(secure, rental, version):
    oidc = '[oidc]\nissuer = "http://127.0.0.1:9"\ncatalogue = "all"\nclaims = { tenant = "t" }\n'
    edit(secure, "[catalogues", oidc + "[catalogues")
    set_server(secure, 'public_url = "https://localhost"')
    secure.serve()
    with shake_hands(secure, version) as connection:
        assert connection.selected_alpn_protocol() == "http/1.1"
        connection.sendall(request_bytes(rental.key, "look"))
        assert reply_on(connection).data == {"plate": PLATE}
        for path, member in ("jwks.json", "keys"), ("oauth-protected-resource/mcp", "resource"):
            connection.sendall(f"GET /.well-known/{path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            assert member in reply_on(connection).json
    assert secure.metric(EXPIRY) == OWN.expires.timestamp()


def test_a_call_is_under_way_until_its_reply_is_taken(secure, rental):
    rental.answer_at_length()
    set_server(secure, 'client_timeout = "1h"')
    secure.serve()
    with shake_hands(secure) as connection:
        connection.sendall(request_bytes(rental.key, "look"))
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert secure.metric("exeat_calls_in_flight") == 1
        response.read()
        eventually(lambda: secure.metric("exeat_calls_in_flight") == 0)
        assert secure.metric("exeat_connections") == 1


def test_a_renewed_certificate_is_taken_on_sighup_and_a_wrong_one_is_not(secure, rental):
    secure.serve()
    renewed = Certificate("localhost", ROOT, days=90)
    with shake_hands(secure) as earlier:
        earlier.sendall(request_bytes(rental.key, "look", {"note": "wait"}))
        install(secure, renewed.pem, OWN.key_pem())
        assert not reload(secure) and "does not belong" in secure.log
        with shake_hands(secure) as connection:
            assert shown(connection) == OWN.pem
        install(secure, renewed.pem, renewed.key_pem())
        assert reload(secure)
        with shake_hands(secure) as connection:
            assert shown(connection) == renewed.pem
        rental.proceed.set()
        assert reply_on(earlier).reason is None
    assert secure.metric(EXPIRY) == renewed.expires.timestamp()


def test_handshakes_that_stall_hold_nobody_up_and_are_ended(secure, rental):
    set_server(secure, 'client_timeout = "3s"')
    secure.serve()
    with connect(secure.port) as silent, connect(secure.port, b"\x16\x03\x01\x02\x00\x01") as half:
        with connect(secure.port, request_bytes(rental.key, "look")) as plain:
            assert not plain.recv(100).startswith(b"HTTP")
        shake_hands(secure).close()
        eventually(lambda: is_closed(silent) and is_closed(half))
    assert not rental.source.calls


WRONG = {
    "swapped": (OWN.key_pem(), CHAIN, "cert.pem holds no certificate in PEM"),
    "DER": (ssl.PEM_cert_to_DER_cert(OWN.pem.decode()), OWN.key_pem(), "no certificate in PEM"),
    "cut": (OWN.pem[:300], OWN.key_pem(), "cert.pem is cut short or damaged"),
    "no key": (CHAIN, CHAIN, "key.pem holds no private key"),
    "cut key": (CHAIN, OWN.key_pem()[:100], "key.pem is cut short or damaged"),
    "another's": (CHAIN, ROOT.key_pem(), "does not belong to the first certificate"),
    "reversed": (MIDDLE.pem + OWN.pem, OWN.key_pem(), "put the gateway's own certificate first"),
    "locked": (CHAIN, OWN.key_pem(passphrase=b"x"), "key.pem has a passphrase"),
    "locked, old": (CHAIN, OWN.key_pem(PrivateFormat.TraditionalOpenSSL, b"x"), "has a passphrase"),
}


@pytest.mark.parametrize("mistake", WRONG)
def test_a_wrong_file_is_named_with_its_fault(secure, mistake):
    chain, key, words = WRONG[mistake]
    install(secure, chain, key)
    said = secure.exeat("check", code=1).stderr
    assert said.startswith("error: exeat.toml:2:") and words in said
    assert said in secure.exeat("serve", code=1).stderr


def test_a_missing_file_and_a_pasted_key_are_explained(secure):
    (secure.home / "key.pem").unlink()
    assert "key.pem cannot be read: No such file" in secure.exeat("check", code=1).stderr
    edit(secure, '"key.pem"', json.dumps(OWN.key_pem().decode()))
    said = secure.exeat("check", code=1).stderr
    assert "takes a file's name" in said and "BEGIN" not in said


def test_files_as_people_save_them_are_taken(secure):
    old = Certificate("localhost", ROOT, key=rsa.generate_private_key(65537, 2048))
    both = old.key_pem(PrivateFormat.TraditionalOpenSSL) + b"Bag Attributes\n" + old.pem
    windows = [b"\xef\xbb\xbf" + it.replace(b"\n", b"\r\n") for it in (CHAIN, OWN.key_pem())]
    for chain, key in (both, both), windows, (CHAIN.strip(), OWN.key_pem().strip()):
        install(secure, chain, key)
        assert secure.exeat("check").stderr == ""
    expired = Certificate("localhost", ROOT, days=-1)
    install(secure, expired.pem, expired.key_pem())
    assert "warning: the TLS certificate expired at" in secure.exeat("check").stderr


def test_call_trusts_the_policys_certificate_whatever_its_name(secure):
    own = Certificate("gateway.example.com", is_authority=True)
    install(secure, own.pem, own.key_pem())
    edit(secure, "127.0.0.1:0", f"127.0.0.1:{free_port()}")
    secure.serve()
    assert PLATE in secure.exeat("call", "look").stdout
    install(secure, CHAIN, OWN.key_pem())
    assert "exeat reload" in secure.exeat("call", "look", code=1).stderr


def test_call_and_connect_trust_only_whom_they_are_told_to(secure, rental):
    def bridge(*options):
        command, line = [BIN / "exeat", "connect", url, *options], json.dumps(tool_call("look"))
        where = {"cwd": secure.home, "env": secure.env}
        return subprocess.check_output(command, input=line + "\n", text=True, **where)

    def call(url, *options, code=0):
        return secure.exeat("call", "look", "--url", url, *options, code=code)

    secure.serve()
    url, trust = f"https://localhost:{secure.port}/mcp", "--ca-file=root.pem"
    assert "--ca-file" in call(url, code=1).stderr
    assert "--ca-file" in json.loads(bridge())["error"]["message"]
    assert "not valid for name" in call(url.replace("localhost", "127.0.0.1"), trust, code=1).stderr
    assert "with https://" in call(url.replace("https", "http"), code=1).stderr
    assert "holds no certificate" in call(url, "--ca-file=key.pem", code=1).stderr
    assert not rental.source.calls
    assert PLATE in call(url, trust).stdout and PLATE in bridge(trust)
