"""Starts PostgreSQL and MinIO, and runs the benchmark of a gateway in a fleet."""

import os
import subprocess
import tempfile
from pathlib import Path

from databases import Postgres, PostgresServer
from harness import BIN
from object_store import ObjectStore

TABLES = """
[fleet]
postgres = "{database}"

[archive]
url = "s3://{entries}/audit"
details = "s3://{details}/audit"
endpoint = "{endpoint}"
access_key_id = "${{AWS_ACCESS_KEY_ID}}"
secret_access_key = "${{AWS_SECRET_ACCESS_KEY}}"
"""

with PostgresServer() as server, tempfile.TemporaryDirectory() as folder:
    store = ObjectStore(Path(folder))
    try:
        store.start()
        tables = TABLES.format(
            database=server.url(Postgres(server).name),
            entries=store.bucket(),
            details=store.bucket(),
            endpoint=store.endpoint,
        )
        env = os.environ | store.environment()
        subprocess.run([BIN / "exeat-bench", "fleet", tables], env=env, check=True)
    finally:
        store.stop()
