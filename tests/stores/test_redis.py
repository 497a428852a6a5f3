"""`guard_store` on a real Redis, across processes, with kills."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile

import pytest
import redis

from ccs_core import MISSING, CoherenceAdapterCore, StaleView, guard_store
from tests.core.conftest import url  # noqa: F401
from tests.core.models import Model, refused
from tests.support.processes import exit_code_of, in_processes, until


@pytest.fixture
def place(url):  # noqa: F811
    """The server's socket, and the ledger's URL."""
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Redis is not installed.")
    with tempfile.TemporaryDirectory(prefix="ccs-redis-") as folder:
        socket = f"{folder}/socket"
        command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
            until(lambda: os.path.exists(socket))
            yield socket, url
            server.kill()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def client_of(place, library=redis):
    return library.Redis(unix_socket_path=place[0], decode_responses=True)


def guarded(place, **others):
    client = client_of(place)

    def load(item):
        return MISSING if (value := client.get(item)) is None else value

    functions = {"load": load, "store": client.set, "remove": client.delete, "keys": client.keys}
    return guard_store(**functions | others, name="redis", core=CoherenceAdapterCore(place[1]))


def count(place, times):
    notes, saved = guarded(place), 0
    while saved < times:
        try:
            notes.write("n", str(int(notes.read("n").value) + 1))
            saved += 1
        except StaleView:
            pass


def test_processes_lose_no_increment(place):
    client_of(place).set("n", "0")
    in_processes(count, [(place, 20)] * 3)
    assert client_of(place).get("n") == "60"


def write_and_die(place, applied):
    def store(item, value):
        if applied:
            client_of(place).set(item, value)
        die()

    guarded(place, store=store).write("plan", "second")


@pytest.mark.parametrize("applied", [False, True])
def test_a_killed_write_is_finished_by_the_next_process(place, applied):
    client_of(place).set("plan", "first")
    assert exit_code_of(write_and_die, place, applied) == -signal.SIGKILL
    notes = guarded(place)
    assert client_of(place).get("plan") == "second"
    assert [(r.value, r.writer) for r in notes.history("plan")][1:] == [("second", "store")]


def forget_and_die(place):
    guarded(place, remove=lambda item: die()).forget("plan")


def test_a_killed_forget_is_finished(place):
    client_of(place).set("plan", "first")
    assert exit_code_of(forget_and_die, place) == -signal.SIGKILL
    assert guarded(place).keys() == client_of(place).keys() == []


def run_a_tool_and_die(place, stale):
    notes, client = guarded(place), client_of(place)
    tools = notes.tools(reads={"get": "key"}, writes={"put": "key"})

    def get(key):
        return client.get(key)

    def put(key, text):
        client.set(key, text)
        die()

    ana = Model(notes.core, stores=tools)
    ana.call(get, key="plan")
    if stale:
        notes.append("plan", "eggs\n")
    assert not refused(ana.call(put, key="plan", text="milk\ntea\n"))


@pytest.mark.parametrize(
    ("stale", "stored", "unsaved"),
    [(True, "milk\neggs\n", ["milk\ntea\n"]), (False, "milk\ntea\n", [])],
)
def test_a_kill_inside_a_declared_tool_loses_neither_write(place, stale, stored, unsaved):
    client_of(place).set("plan", "milk\n")
    assert exit_code_of(run_a_tool_and_die, place, stale) == -signal.SIGKILL
    notes = guarded(place)
    assert notes.read("plan").value == client_of(place).get("plan") == stored
    assert [write.value for write in notes.core.unsaved()] == unsaved


@pytest.mark.parametrize("on_a_loop", [False, True])
def test_the_async_client(place, on_a_loop):
    client = client_of(place, redis.asyncio)

    async def load(item):
        return MISSING if (value := await client.get(item)) is None else value

    notes = guarded(place, load=load, store=client.set, remove=client.delete)

    async def application():
        await client.ping()
        await asyncio.gather(*(notes.aappend("plan", "x") for _ in range(9)))

    if on_a_loop:
        asyncio.run(application())
    for _ in range(0 if on_a_loop else 9):
        notes.append("plan", "x")
    assert client_of(place).get("plan") == "x" * 9
