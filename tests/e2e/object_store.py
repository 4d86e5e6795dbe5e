"""A real MinIO on loopback, and a deployment that archives to it.

Tests import it before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import http.client
import io
import itertools
import json
import os
import subprocess

import pytest
from harness import BIN, eventually, free_port, install
from minio import Minio, MinioAdmin
from minio.credentials import StaticProvider

PROGRAM = BIN.parent / "minio" / "bin" / "minio"
USER, PASSWORD = "test-root", "test-root-password"


class ObjectStore:
    def __init__(self, root):
        self.root, self.data, self.port = root, root / "data", free_port()
        self.host, self.numbers = f"127.0.0.1:{self.port}", itertools.count()
        self.endpoint, self.process = f"http://{self.host}", None
        self.client = Minio(self.host, USER, PASSWORD, secure=False, region="us-east-1")

    def start(self):
        if self.process and self.process.poll() is None:
            return
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root),
            "MINIO_ROOT_USER": USER,
            "MINIO_ROOT_PASSWORD": PASSWORD,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        command = [PROGRAM, "server", "--quiet", "--address", self.host, self.data]
        with (self.root / "log").open("ab") as log:
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        eventually(self.is_ready, 120)

    def is_ready(self):
        assert self.process.poll() is None, (self.root / "log").read_text()
        connection = http.client.HTTPConnection(self.host, timeout=10)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def bucket(self, locked=False):
        name = f"bucket-{next(self.numbers)}"
        self.client.make_bucket(name, object_lock=locked)
        return name

    def names(self, bucket, prefix=""):
        return [it.object_name for it in self.client.list_objects(bucket, prefix, recursive=True)]

    def get(self, bucket, name):
        return self.client.get_object(bucket, name).read()

    def put(self, bucket, name, data):
        self.client.put_object(bucket, name, io.BytesIO(data), len(data))

    def reader(self, *buckets):
        """The environment of a user who may read these buckets, and nothing else."""
        name, file = f"reader-{next(self.numbers)}", self.root / "policy.json"
        places = [f"arn:aws:s3:::{bucket}{rest}" for bucket in buckets for rest in ("", "/*")]
        allow = {"Effect": "Allow", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": places}
        file.write_text(json.dumps({"Version": "2012-10-17", "Statement": [allow]}))
        root = StaticProvider(USER, PASSWORD)
        admin = MinioAdmin(endpoint=self.host, credentials=root, secure=False)
        admin.user_add(name, PASSWORD)
        admin.policy_add(name, str(file))
        admin.policy_set(name, user=name)
        return self.environment() | {"AWS_ACCESS_KEY_ID": name}

    def environment(self):
        keys = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD}
        return keys | {"AWS_ENDPOINT_URL": self.endpoint}

    def admit(self, deployment):
        """Points the deployment's programs at this store, whatever our own environment says."""
        others = {name: it for name, it in deployment.env.items() if not name.startswith("AWS_")}
        deployment.env = others | self.environment()

    def objects_with(self, text):
        """MinIO keeps what was overwritten in a trash folder, for minutes or until it restarts."""
        return [file for file in self.files_with(text) if ".minio.sys" not in file.parts]

    def files_with(self, text):
        def holds(file):
            try:
                return text.encode() in file.read_bytes()
            except OSError:
                return False

        folders = os.walk(self.data)
        files = [self.data / folder / name for folder, _, names in folders for name in names]
        return [file for file in files if holds(file)]


class Archive:
    """A bucket for entries and one for details, and the policy that names them."""

    def __init__(self, store, deployment, locked=False):
        self.store, self.deployment = store, deployment
        self.entries, self.details = store.bucket(locked), store.bucket()
        self.url = f"s3://{self.entries}/audit"
        store.admit(deployment)

    def policy(self, *more, every="100ms", details=None):
        return "\n".join([
            "\n[archive]",
            f'url = "{self.url}"',
            f'details = "s3://{details or self.details}/personal"',
            f'endpoint = "{self.store.endpoint}"',
            'access_key_id = "${AWS_ACCESS_KEY_ID}"',
            'secret_access_key = "${AWS_SECRET_ACCESS_KEY}"',
            f'every = "{every}"',
            *more,
            "",
        ])  # fmt: skip

    def turn_on(self, *more, **settings):
        file = self.deployment.home / "exeat.toml"
        before = file.read_text().split("\n[archive]")[0]
        file.write_text(before + self.policy(*more, **settings))

    @property
    def origin(self):
        return (self.deployment.home / "ledger.pub").read_text().split("+")[0]

    def pieces(self):
        return self.store.names(self.entries, f"audit/{self.origin}/entries/")

    def audit(self, *arguments, code=0):
        return self.deployment.audit("--ledger", self.url, *arguments, code=code)

    def verify(self, *arguments, code=0):
        """One report for each ledger."""
        lines = self.audit("verify", "--format=json", *arguments, code=code).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def query(self, *filters):
        lines = self.audit("query", "--format=json", *filters).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def caught_up(self):
        metric = self.deployment.metric
        eventually(lambda: metric("exeat_archive_lag_entries") == 0, 60)
        eventually(lambda: metric("exeat_archive_removal_pending") == 0, 60)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    install("minio")
    store = ObjectStore(tmp_path_factory.mktemp("minio"))
    yield store
    store.stop()


@pytest.fixture
def store(minio):
    """It is running, even if the test before left it stopped."""
    minio.start()
    return minio


@pytest.fixture
def archive(store, deployment):
    """It is not in the policy until `turn_on`."""
    return Archive(store, deployment)
