"""Every failure that the docs list is injected, and each leaves its record."""

import asyncio
import re
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from ccs_core import CoherentVolume, LedgerError, Unhealthy
from ccs_core.files.folder import Folder
from tests.core.conftest import core, open_core, url  # noqa: F401
from tests.diagnose.support import Chat, kinds

# ruff: noqa: F811


def down(*_, **__):
    raise LedgerError("The ledger is down.")


def ledger_unreachable(core, volume, patch):
    patch.setattr(core.engine.ledger.database, "read", down)


def ledger_takes_no_writes(core, volume, patch):
    patch.setattr(core.engine.ledger.database, "write", down)


def store_unreadable(core, volume, patch):
    patch.setattr(Folder, "load", lambda *_: 1 / 0)


def store_empty(core, volume, patch):
    patch.setattr(Folder, "load", lambda self, item, load=Folder.load: load(self, f"x{item}"))
    patch.setattr(Folder, "items", lambda *_: [])


def unfinished_write(core, volume, patch):
    def die(*_):
        raise KeyboardInterrupt

    patch.setattr(Folder, "store", die)
    with suppress(KeyboardInterrupt):
        volume.write("a.md", "new")
    return lambda: core.audit(repair=True)


def stale_key(core, volume, patch):
    core.agent("feed").write("prices", 1)
    core.health.fresh("prices", 0.001)
    threading.Event().wait(0.02)
    return lambda: core.health.fresh("prices", 3600)


def check_fails(core, volume, patch):
    index = []
    core.health.check("index", lambda: len(index))
    return lambda: index.append("a record")


def check_hangs(core, volume, patch):
    answered = threading.Event()
    core.health.check("embedder", answered.wait, timeout=0.01)
    return lambda: answered.set() or core.health.check("embedder", answered.wait)


def hook_stops(core, volume, patch):
    hook = core.health.hook("save", calls=1, grace=0)
    Chat(core).ask("Hello.")
    return hook.beat


def hook_raises(core, volume, patch):
    hook = core.health.hook("save")
    with suppress(ZeroDivisionError):
        hook(lambda: 1 / 0)()
    return hook(lambda: None)


FAILURES = {
    ledger_unreachable: "ledger",
    ledger_takes_no_writes: "probe",
    store_unreadable: "source",
    store_empty: "source",
    unfinished_write: "unfinished writes",
    stale_key: "freshness",
    check_fails: "check",
    check_hangs: "check",
    hook_stops: "hook",
    hook_raises: "hook",
}


def test_these_are_the_failures_that_the_docs_list():
    page = (Path(__file__).parents[2] / "docs" / "diagnosis.md").read_text()
    table = page.partition("| Failure |")[2].partition("\n\n")[0]
    listed = re.findall(r"^\| ([A-Z][\w ]+) \| `([a-z ]+)", table, re.M)
    assert {(name.lower(), check.strip()) for name, check in listed} == {
        (inject.__name__.replace("_", " "), check) for inject, check in FAILURES.items()
    }


@pytest.mark.parametrize("inject", FAILURES)
def test_a_failure_is_reported_alerted_once_and_recorded(core, tmp_path, inject, caplog):
    volume, alerts = CoherentVolume(tmp_path, managed=("*.md",), core=core), []
    volume.atomic_publish({"a.md": "a", "b.md": "b", "c.md": "c"})
    core.health.on_alert(lambda alert: 1 / 0)
    core.health.on_alert(alerts.append)
    assert core.health.report().healthy
    with pytest.MonkeyPatch.context() as patch:
        repair = inject(core, volume, patch)
        for _ in range(2):
            (failing,) = core.health.report().failing
    assert failing.name.startswith(FAILURES[inject])
    assert failing.problem
    assert failing.fix
    if repair:
        repair()
    for _ in range(2):
        assert core.health.report().healthy
    expected = [(failing.name, "started"), (failing.name, "ended")]
    assert [(alert.check, alert.state) for alert in alerts] == expected
    assert [tuple(e.detail.values()) for e in core.trace() if e.kind == "alert"] == expected
    assert caplog.text.count("is unhealthy") == caplog.text.count("has recovered") == 1


def test_an_idle_or_a_busy_system_is_not_a_dead_one(core):
    core.health.hook("idle", calls=1, grace=0, agent="cy")
    core.health.hook("at the end of a run", calls=2, grace=3600)
    for _ in range(20):
        Chat(core).ask("Hello.")
    assert core.health.report().healthy
    assert kinds(core) == []


def test_a_hook_that_died_between_short_processes_is_found(open_core):
    with open_core() as first:
        first.health.hook("save", calls=3, grace=0).beat()
    for _ in range(3):
        assert open_core().health.report().healthy
        with open_core() as later:
            Chat(later).ask("Hello.")
    core = open_core()
    assert kinds(core) == ["dead-hook"]
    assert not core.health.report().healthy
    assert [event.kind for event in core.trace()].count("missed-heartbeat") == 1
    core.health.hook("save").retire()
    assert core.health.report().healthy
    assert kinds(core) == []


def test_calls_and_failures_are_counted(core):
    @core.health.hook("save")
    async def save(number):
        return 1 / number

    chat = Chat(core)
    for number in (0, 1, 2):
        chat.ask()
        with suppress(ZeroDivisionError):
            asyncio.run(save(number))
        with suppress(ZeroDivisionError):
            chat.call("divide", lambda _, number=number: 1 / number)
    assert core.health.report().counts == {
        "model-call": {"calls": 3, "failures": 0},
        "save": {"calls": 3, "failures": 1},
        "tool-call": {"calls": 3, "failures": 1},
    }


def test_the_gate_warns_or_stops_a_run(core, caplog):
    up = []

    async def embedder():
        return bool(up)

    core.health.check("embedder", embedder, fix="Start the embedder.")
    assert Chat(core, health="warn").ask("Hello.") is None
    assert "Start the embedder." in caplog.text
    chat = Chat(core, health="raise")
    for _ in range(2):
        with pytest.raises(Unhealthy, match="Start the embedder"):
            asyncio.run(chat.agent.abefore_model_call(["Hello."]))
    up.append(True)
    assert chat.ask("Hello.") is None
