"""A temporary PostgreSQL server, started from the installed binaries."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from ccs_core import CoherenceAdapterCore

_TEMPORARY = tempfile.gettempdir()
"""Not a test's own, which the server may have no right to enter, and would outlive."""
PASSWORD = "hunter2-in-the-url"


def find_binaries():
    found = shutil.which("pg_ctl") or max(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None
    )
    return found and Path(found).resolve().parent


def drop_connections(url, only="true"):
    with psycopg.connect(url, autocommit=True) as admin:
        return admin.execute(
            f"""SELECT COUNT(pg_terminate_backend(pid, 10000)) FROM pg_stat_activity
            WHERE datname = current_database() AND pid <> pg_backend_pid() AND {only}"""
        ).fetchone()[0]


@contextmanager
def two_processes(url):
    """Two cores that, like processes, wait for each other only through the server's locks."""
    with CoherenceAdapterCore(url) as one, CoherenceAdapterCore(url) as other:
        other.engine.ledger.locks._ledger_id = "as if in another process"
        yield one, other


class PostgresServer:
    def __init__(self, *, fsync=True):
        self._fsync = "on" if fsync else "off"
        self.binaries = find_binaries()
        assert self.binaries, "This needs the PostgreSQL server: put pg_ctl on PATH."
        self.folder = Path(tempfile.mkdtemp(prefix="ccs-pg-", dir=_TEMPORARY))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        (self.folder / "password").write_text(PASSWORD)
        self.account = {}
        if os.geteuid() == 0:  # PostgreSQL won't run as root.
            import pwd  # Windows has none.

            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        self._run(
            "initdb", "-U", "ccs", "-A", "password", "--pwfile=password", "-E", "UTF8",
            "--locale=C", "--no-sync",
        )  # fmt: skip
        self.start()

    def _run(self, program, *args):
        command = [self.binaries / program, "-D", "data", *args]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, **self.account)
        assert done.returncode == 0, done.stderr.decode()

    def start(self):
        settings = (
            f"-p {self.port} -h 127.0.0.1 -k '' -c max_connections=300 -c fsync={self._fsync}"
        )
        self._run("pg_ctl", "-w", "-l", "log", "-o", settings, "start")

    def crash(self):
        """Stop with no checkpoint, so that the next start has to replay the log."""
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def remove(self):
        self.crash()
        shutil.rmtree(self.folder)

    def url(self, database):
        return f"postgresql://ccs:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        return self.url(name)
