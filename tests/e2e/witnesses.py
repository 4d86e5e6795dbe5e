"""`exeat-audit witness` as a process, and a second witness and client from the C2SP specifications.

The second ones share no code with the product: c2sp.org/tlog-witness, tlog-cosignature,
tlog-checkpoint, signed-note, and RFC 6962 and 9162 for the proofs.
"""

import re
import signal
import subprocess
import threading
import time
import tomllib
from base64 import b64decode
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from forge import b64, root
from harness import BIN


def subproof(old, leaves, whole=True):
    if old == len(leaves):
        return [] if whole else [root(leaves)]
    split = 1 << ((len(leaves) - 1).bit_length() - 1)
    if old <= split:
        return [*subproof(old, leaves[:split], whole), root(leaves[split:])]
    return [*subproof(old - split, leaves[split:], False), root(leaves[:split])]


def path(index, leaves):
    if len(leaves) == 1:
        return []
    split = 1 << ((len(leaves) - 1).bit_length() - 1)
    if index < split:
        return [*path(index, leaves[:split]), root(leaves[split:])]
    return [*path(index - split, leaves[split:]), root(leaves[:split])]


def is_consistent(old, old_root, size, new_root, proof):
    """RFC 9162, section 2.1.4.2."""
    if old in (0, size):
        return not proof and (old == 0 or old_root == new_root)
    if not proof:
        return False
    first, *rest = [old_root, *proof] if old & (old - 1) == 0 else proof
    fn, sn, fr, sr = old - 1, size - 1, first, first
    while fn & 1:
        fn, sn = fn >> 1, sn >> 1
    for node in rest:
        if sn == 0:
            return False
        if fn & 1 or fn == sn:
            fr, sr = sha256(b"\1" + node + fr).digest(), sha256(b"\1" + node + sr).digest()
            while fn and not fn & 1:
                fn, sn = fn >> 1, sn >> 1
        else:
            sr = sha256(b"\1" + sr + node).digest()
        fn, sn = fn >> 1, sn >> 1
    return (fr, sr, sn) == (old_root, new_root, 0)


def section(first_line, proof):
    return "".join(f"{line}\n" for line in [first_line, *map(b64, proof), ""])


def add_checkpoint(ledger, old, size=None):
    """The honest request for a `forge.Ledger`."""
    size = size or len(ledger.leaves)
    proof = subproof(old, ledger.leaves[:size]) if old else []
    return section(f"old {old}", proof) + ledger.checkpoints[size]


def signatures(vkey, lines):
    """The public key, and what follows the key ID in each of its signature lines."""
    name, key_id, material = vkey.strip().split("+", 2)
    material = b64decode(material)
    assert sha256(f"{name}\n".encode() + material).digest()[:4].hex() == key_id
    assert re.fullmatch(r"(— \S+ \S+\n)+", lines), lines
    found = [b64decode(raw) for who, raw in re.findall(r"— (\S+) (\S+)\n", lines) if who == name]
    ours = [raw[4:] for raw in found if raw[:4].hex() == key_id]
    return Ed25519PublicKey.from_public_bytes(material[1:]), ours


def cosigned_at(vkey, note, lines):
    """Raises unless `lines` hold exactly one good cosignature of the note."""
    assert b64decode(vkey.split("+", 2)[2])[0] == 4
    public, (raw,) = signatures(vkey, lines)
    when, text = int.from_bytes(raw[:8]), note.rsplit("\n\n", 1)[0]
    public.verify(raw[8:], f"cosignature/v1\ntime {when}\n{text}\n".encode())
    return when


class Cosigner:
    def __init__(self, name="second.example/w1", private=None):
        self.name, self.private = name, private or Ed25519PrivateKey.generate()
        material = b"\4" + self.private.public_key().public_bytes_raw()
        self.id = sha256(f"{name}\n".encode() + material).digest()[:4]
        self.key = f"{name}+{self.id.hex()}+{b64(material)}"

    def line(self, note, age=0):
        when, text = int(time.time()) - age, note.rsplit("\n\n", 1)[0]
        signature = self.private.sign(f"cosignature/v1\ntime {when}\n{text}\n".encode())
        return f"— {self.name} {b64(self.id + when.to_bytes(8) + signature)}\n"


class Standard(Cosigner):
    """A witness that knows only the specification. Set `answer` to have it misbehave."""

    def __init__(self, log_key):
        super().__init__()
        self.log_keys, self.size, self.root = [log_key], 0, None
        self.statuses, self.proofs, self.lock = [], 0, threading.Lock()
        self.released = threading.Event()
        witness = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"])).decode()
                known = self.path == "/prefix/add-checkpoint"
                status, answer = witness.answer(body) if known else (404, "")
                witness.statuses.append(status)
                self.send_response(status)
                if status == 409:
                    self.send_header("Content-Type", "text/x.tlog.size")
                self.end_headers()
                self.wfile.write(answer.encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: self.statuses.append("crashed")
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{self.server.server_port}/prefix/"
        self.policy = f'\n[witnesses.second]\nurl = "{url}"\nkey = "{self.key}"\nevery = "20ms"\n'

    def answer(self, body):
        number, node = r"(0|[1-9]\d*)\n", r"[A-Za-z0-9+/]{43}=\n"
        form = rf"old {number}((?:{node}){{0,63}})\n((.+)\n{number}({node}))\n((?:— .+\n)+)"
        if not (match := re.fullmatch(form, body)):
            return 400, ""
        old, proof, text, origin, size, tree, lines = match.groups()
        old, size, tree = int(old), int(size), b64decode(tree)
        keys = [signatures(key, lines) for key in self.log_keys if key.startswith(f"{origin}+")]
        if not keys:
            return 404, ""
        try:
            if not [public.verify(raw, text.encode()) for public, ours in keys for raw in ours]:
                return 403, ""
        except InvalidSignature:
            return 403, ""
        if old > size:
            return 400, ""
        with self.lock:
            if old != self.size:
                return 409, f"{self.size}\n"
            if not is_consistent(old, self.root, size, tree, [*map(b64decode, proof.split())]):
                return 422, ""
            self.size, self.root, self.proofs = size, tree, self.proofs + bool(proof)
        # A client must pass over cosignatures that it does not know.
        return 200, Cosigner(self.name).line(text + "\n") + self.line(text + "\n")

    def close(self):
        self.released.set()
        self.server.shutdown()
        self.server.server_close()


class Ours:
    """It keeps its port when it is started again."""

    def __init__(self, deployment):
        self.deployment, self.dir = deployment, deployment.root / "witness"
        self.port, self.process = 0, None

    def start(self, *flags):
        place = ["--dir", self.dir, "--listen", f"127.0.0.1:{self.port}"]
        with (self.deployment.root / "witness.log").open("ab") as log:
            self.process = subprocess.Popen(
                [BIN / "exeat-audit", "witness", *place, *flags],
                cwd=self.deployment.home,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        printed = "".join(self.process.stdout.readline() for _ in range(5))
        assert printed, self.log
        table = tomllib.loads(printed)["witnesses"]["auditor"]
        self.key, self.port = table["key"], int(table["url"].removeprefix("http://127.0.0.1:"))
        self.policy = f'\n{printed}every = "20ms"\n'
        return self

    def stop(self, how=signal.SIGTERM):
        process, self.process = self.process, None
        process.send_signal(how)
        process.communicate(timeout=30)
        return process.returncode

    @property
    def log(self):
        return (self.deployment.root / "witness.log").read_text()

    def post(self, body, path="/add-checkpoint"):
        body = body if isinstance(body, bytes) else body.encode()
        return self.deployment.request("POST", path, body, port=self.port)

    def latest(self, origin):
        path = f"/{sha256(origin.encode()).hexdigest()}/checkpoint"
        return self.deployment.request("GET", path, port=self.port)
