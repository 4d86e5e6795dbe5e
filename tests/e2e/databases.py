"""Real SQLite, PostgreSQL, MySQL, MariaDB and ClickHouse databases, on loopback."""

import itertools
import json
import os
import pwd
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import psycopg
import pymysql
import pytest
from harness import BIN, REPOSITORY, eventually, free_port, install

ENGINES = ["sqlite", "postgres", "mysql", "clickhouse"]
MYSQLS = ["mysql", "mariadb"]
# For the tests in which MariaDB may differ from MySQL.
WITH_MARIADB = [*ENGINES, "mariadb"]
NAMES = (f"db{n}" for n in itertools.count())


class Database:
    """`run` executes one statement, and gives its rows."""

    @property
    def kind(self):
        return "mysql" if self.engine in MYSQLS else self.engine

    def policy(self, more=""):
        return f'[sources.db]\nkind = "{self.kind}"\n{self.address}\n{more}\n'

    def script(self, statements):
        for statement in statements.split(";\n"):
            if statement.strip():
                self.run(statement)


class Sqlite(Database):
    engine = "sqlite"

    def __init__(self, path):
        self.path, self.address = path, f"path = {json.dumps(str(path))}"
        self.connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self.connection.execute("PRAGMA synchronous = OFF")

    def run(self, sql):
        return [list(row) for row in self.connection.execute(sql)]


class Postgres(Database):
    engine = "postgres"

    def __init__(self, server):
        self.server, self.name = server, next(NAMES)
        with psycopg.connect(server.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {self.name}")
        self.address = f'url = "{server.url(self.name)}"'
        self.connect()

    def connect(self):
        self.connection = psycopg.connect(self.server.url(self.name), autocommit=True)

    def run(self, sql):
        cursor = self.connection.execute(sql)
        return [list(row) for row in cursor] if cursor.description is not None else []


class Mysql(Database):
    """Its `engine` is "mysql" or "mariadb", as its server is."""

    def __init__(self, server):
        self.server, self.engine, self.name = server, server.engine, next(NAMES)
        self.address = f'url = "{server.url(self.name)}"'
        self.connection = server.connect()
        self.run(f"CREATE DATABASE {self.name}")
        self.connection.select_db(self.name)

    def connect(self):
        self.connection = self.server.connect(self.name)

    def run(self, sql):
        with self.connection.cursor() as cursor:
            cursor.execute(sql)
            return [list(map(whole, row)) for row in cursor]


def whole(value):
    """MySQL's sum of integers is a decimal."""
    return int(value) if isinstance(value, Decimal) and "." not in str(value) else value


class Clickhouse(Database):
    engine = "clickhouse"

    def __init__(self, port):
        self.name, self.url = next(NAMES), f"http://127.0.0.1:{port}/?database=default"
        self.run(f"CREATE DATABASE {self.name}")
        self.url = f"http://127.0.0.1:{port}/?database={self.name}"
        self.address = f'url = "{self.url}"'

    def run(self, sql):
        url = f"{self.url}&default_format=JSONCompactEachRow"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(url, sql.encode()) as response:
                return [json.loads(line) for line in response]
        except urllib.error.HTTPError as error:
            raise RuntimeError(error.read().decode()) from None


class PostgresServer:
    """PostgreSQL will not run as root, so then it runs as its own user, in a folder of its own."""

    launcher = ()

    def find_programs(self):
        install("postgres")
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self.user = "postgres" if os.geteuid() == 0 else None

    def __init__(self):
        self.find_programs()
        self.folder = Path(tempfile.mkdtemp(prefix="exeat-postgres-"))
        if self.user:
            shutil.chown(self.folder, self.user)
        self.port = free_port()
        self.command(
            "initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "-N"
        )
        self.configure(f"port = {self.port}", "listen_addresses = '127.0.0.1'", "fsync = off")
        self.configure("unix_socket_directories = ''", "timezone = 'UTC'")

    def url(self, database, user="postgres"):
        return f"postgres://{user}@127.0.0.1:{self.port}/{database}"

    def configure(self, *lines):
        with (self.folder / "data/postgresql.conf").open("a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def command(self, program, *arguments):
        command = [*self.launcher, self.programs / program, "-D", self.folder / "data", *arguments]
        subprocess.run(
            command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        self.command("pg_ctl", "-l", self.folder / "log", "start")

    def stop(self):
        self.command("pg_ctl", "-m", "immediate", "stop")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)


class NewPostgresServer(PostgresServer):
    """Another user may not reach its programs in the checkout, so root only passes for one."""

    def find_programs(self):
        install("new-postgres", "unshare")
        self.programs, self.user = BIN.parent / "new-postgres/bin", None
        nobody = pwd.getpwnam("nobody").pw_uid
        self.launcher = ["unshare", f"--map-user={nobody}"] * (os.geteuid() == 0)


class MysqlServer:
    """`options` are those of the server's command line, and hold from its next start."""

    engine = "mysql"

    def __init__(self, *options):
        install(self.engine)
        self.folder, self.process = Path(tempfile.mkdtemp(prefix=f"exeat-{self.engine}-")), None
        self.options = list(options)
        # A server starts by deleting all temporary tables in `tmpdir`, which crashes their owner.
        own = [f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]
        self.command = self.initialize(["--no-defaults", *own])
        self.port = free_port()

    def initialize(self, common):
        """Makes the server's files, and gives the command that serves them."""
        command = [BIN.parent / "mysql/bin/mysqld", *common, *self.as_root(), "--mysqlx=off"]
        command += ["--innodb-flush-method=nosync", "--innodb-redo-log-capacity=32M"]
        command += ["--skip-log-bin", "--performance-schema=off", "--innodb-doublewrite=off"]
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
        return command

    def as_root(self):
        return ["--user=root"] * (os.geteuid() == 0)

    def url(self, database, user="root"):
        return f"mysql://{user}@127.0.0.1:{self.port}/{database}"

    def connect(self, database=None):
        socket_file = str(self.folder / "socket")
        return pymysql.connect(
            unix_socket=socket_file,
            user="root",
            database=database,
            autocommit=True,
            ssl_disabled=True,
        )

    def is_ready(self):
        assert self.process.poll() is None, (self.folder / "log.err").read_text()
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True

    def start(self):
        own = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        own += [f"--log-error={self.folder}/log.err", "--innodb-flush-log-at-trx-commit=0"]
        own += ["--default-time-zone=+00:00", "--character-set-server=utf8mb4"]
        own += ["--max-connections=1000", "--secure-file-priv="]
        command = [*self.command, *own, *self.options]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        eventually(self.is_ready)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)


class MariadbServer(MysqlServer):
    engine = "mariadb"

    def initialize(self, common):
        common += ["--innodb-log-file-size=32M"]
        own = ["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"]
        subprocess.run(["mariadb-install-db", *common, *own], check=True, capture_output=True)
        return ["/usr/sbin/mariadbd", *common, *self.as_root(), "--debug-no-sync"]


@contextmanager
def pgbouncer(server, size=2, more=""):
    """A pooler in transaction mode, which takes its connections in turn. Gives its port."""
    install("pgbouncer")
    port = free_port()
    file = server.folder / f"pgbouncer-{port}.ini"
    file.write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port} user=postgres {more}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"pool_mode = transaction\ndefault_pool_size = {size}\nserver_round_robin = 1\n"
        "ignore_startup_parameters = options\n"
    )

    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(["/usr/sbin/pgbouncer", "-q", file], user=server.user) as pooler:
        try:
            eventually(listens)
            yield port
        finally:
            pooler.kill()


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server():
    with MysqlServer() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    with MariadbServer() as server:
        yield server


@contextmanager
def clickhouse(folder):
    """Gives its port."""
    install("clickhouse")
    script = REPOSITORY / "tests/peers/clickhouse_http.py"
    command = [sys.executable, script, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as adapter:
        try:
            yield int(adapter.stdout.readline())
        finally:
            adapter.kill()


@pytest.fixture(scope="session")
def clickhouse_port(tmp_path_factory):
    with clickhouse(tmp_path_factory.mktemp("clickhouse")) as port:
        yield port


@pytest.fixture(scope="session")
def new_database(request, tmp_path_factory):
    """`new_database(engine)` gives an empty one."""

    def new(engine):
        if engine == "sqlite":
            return Sqlite(tmp_path_factory.mktemp("sqlite") / "app.db")
        if engine == "postgres":
            return Postgres(request.getfixturevalue("postgres_server"))
        if engine in MYSQLS:
            return Mysql(request.getfixturevalue(f"{engine}_server"))
        return Clickhouse(request.getfixturevalue("clickhouse_port"))

    return new


@pytest.fixture(params=ENGINES)
def database(request, new_database):
    return new_database(request.param)
