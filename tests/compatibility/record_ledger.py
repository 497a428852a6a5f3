"""Record the current format as a fixture: `python -m tests.compatibility.record_ledger`.

Run it once for each new format. A fixture that has been released is never recorded again.
"""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from ccs_core import CoherenceAdapterCore, StaleView
from ccs_core.calls import Guard
from ccs_core.ledger.schema import FORMAT
from tests.support.postgres import PostgresServer
from tests.support.stores import FolderStore

HERE = Path(__file__).parent
A_CENTURY = 3e9


def fill(core):
    """Something of each kind that a ledger stores."""
    ana, bob = core.agent("ana"), core.agent("bob")
    paused = core.agent("cy", session="paused")
    ana.atomic_publish({"plan": "one\n", "bytes": b"\0\xff", "json": {"é": [1, 2.5, None]}})
    paused.read("plan")
    bob.append("plan", "two\n")
    with suppress(StaleView):
        ana.write("plan", "refused\n")
    for key, purge in (("forgotten", False), ("purged", True)):
        ana.write(key, f"was {key}")
        ana.forget(key, purge=purge)
    ana.write("address/old", "Oslo")
    ana.write("address/new", "Rome", supersedes="address/old", ttl=A_CENTURY)
    ana.lease("leased", ttl=A_CENTURY)

    compacted = Guard(core=core).agent("eli")
    compacted.before_model_call(["Never deploy on Fridays.", "Get on with it."])
    compacted.before_model_call(["Get on with it.", "Working."])
    with Guard(core=core, session="mid-turn").agent("dee").tool_call("read"):
        core.current().read("json")
    core.pin("rule", "Ask before you delete anything.", always=True)

    with tempfile.TemporaryDirectory() as folder:
        store = core.engine.attach(FolderStore(folder))
        for text in ("first", "second"):
            ana.write(store.key("notes"), text)
        del store
    core.restore("ccs:folder/notes", 1)  # Left unfinished, as its store is gone.


def record_sqlite(path):
    with CoherenceAdapterCore(f"sqlite:///{path}") as core:
        fill(core)
    path.with_name(path.name + "-locks").unlink()
    path.chmod(0o644)


def record_postgres(path):
    server = PostgresServer()
    try:
        with CoherenceAdapterCore(url := server.new_database()) as core:
            fill(core)
        command = [server.binaries / "pg_dump", "--inserts", "--no-owner", url]
        lines = subprocess.check_output(command, text=True).splitlines()
    finally:
        server.remove()
    path.write_text("".join(f"{s}\n" for s in lines if s and not s.startswith(("--", "\\"))))


if __name__ == "__main__":
    if any(HERE.glob(f"format-{FORMAT}.*")):
        sys.exit(f"Format {FORMAT} is recorded already.")
    record_sqlite(HERE / f"format-{FORMAT}.db")
    record_postgres(HERE / f"format-{FORMAT}.sql")
