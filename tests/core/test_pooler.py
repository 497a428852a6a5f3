"""Behind a real pooler in transaction mode."""

import os
import shutil
import socket
import subprocess

import pytest

from ccs_core import CoherenceAdapterCore, LeaseUnavailable, StaleView
from tests.support.postgres import PASSWORD
from tests.support.processes import in_threads, until
from tests.support.stores import FolderStore

SETTINGS = """
[databases]
* = host=127.0.0.1 port={server} user=ccs password={password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 6
server_round_robin = 1
"""


@pytest.fixture
def pooled_url(postgres, postgres_url):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PgBouncer is not installed.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = postgres.folder / f"pooler-{port}.ini"
    settings.write_text(SETTINGS.format(server=postgres.port, port=port, password=PASSWORD))

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-q", settings], **postgres.account) as pooler:
        try:
            until(listening)
            yield postgres_url.replace(f":{postgres.port}/", f":{port}/")
        finally:
            pooler.kill()


def test_the_guarantees_hold(pooled_url, tmp_path):
    with CoherenceAdapterCore(pooled_url) as core:
        store = core.engine.attach(FolderStore(tmp_path / "store"))
        ana, bob = core.agent("ana"), core.agent("bob")

        def count_up():
            for key in ["count", store.key("count")] * 10:
                bob.update(key, lambda count: (count or 0) + 1)

        ana.read("count")
        in_threads(count_up, count_up)
        assert bob.read("count").value == store.load("count") == 20
        with pytest.raises(StaleView):
            ana.write("count", 1)
        with ana.lease("count"), pytest.raises(LeaseUnavailable):
            bob.write("count", 0)
        assert not core.engine.ledger.database.read(lambda sql: sql.direct)


def test_a_connection_with_no_pooler_is_recognised_as_direct(postgres_url):
    with CoherenceAdapterCore(postgres_url) as core:
        assert core.engine.ledger.database.read(lambda sql: sql.direct)
