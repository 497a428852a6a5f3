"""How large a ledger grows under a long chat, and under short appends to a large file."""

import asyncio
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rows import Row, Side, compare
from benchmarks.timing import Bench
from ccs_core import CoherenceAdapterCore, CoherentVolume

_MB = 1_000_000
_MESSAGE_BYTES = 300
_WINDOW = 20


def _megabytes(count: float) -> str:
    return f"{count / _MB:.1f} MB"


def _size(ledger: Path) -> int:
    """Once it is closed, with any log that it has left."""
    return sum(file.stat().st_size for file in ledger.parent.glob(f"{ledger.name}*"))


def _appends(bench: Bench) -> Row:
    count, ledger = bench.count(1000), bench.folder / "appends.db"
    with CoherenceAdapterCore(f"sqlite:///{ledger}") as core:
        volume = CoherentVolume(bench.folder / "appends", core=core)
        volume.write("notes.md", random.Random(0).randbytes(_MB // 2).hex() + "\n")
        for number in range(count):
            volume.append("notes.md", f"line {number}\n")
    work = f"The ledger after {count:,} short appends to a 1 MB file"
    return compare(work, [_size(ledger)], Side("the file", [_MB]), at_most=10, show=_megabytes)


def _session(bench: Bench, limit: int | None) -> Row:
    from agents import Agent, Runner, SessionSettings, SQLiteSession

    from ccs_adapters.openai_agents import coherent
    from ccs_adapters.openai_agents.scripted import ScriptedSdkModel

    turns, dice = bench.count(10_000, _WINDOW), random.Random(0)
    ledger = bench.folder / f"session-{limit}.db"

    def message() -> str:
        return dice.randbytes(_MESSAGE_BYTES).hex(" ", 3)[:_MESSAGE_BYTES]

    async def answer(_: object) -> str:
        return message()

    async def chat(core: CoherenceAdapterCore) -> None:
        session = coherent(
            SQLiteSession("chat", session_settings=SessionSettings(limit)), core=core
        )
        agent = coherent(Agent(name="ana", model=ScriptedSdkModel(answer)), core=core)
        for _ in range(turns):
            if limit:
                await Runner.run(agent, message(), session=session)
                continue
            # The runner would copy the whole history for each turn, and take hours.
            await session.get_items(1)
            for role in ("user", "assistant"):
                await session.add_items([{"role": role, "content": message()}])  # type: ignore[list-item, misc]
        session.close()

    bench.say(f"a session of {turns:,} turns, with the limit {limit}")
    with CoherenceAdapterCore(f"sqlite:///{ledger}") as core:
        asyncio.run(chat(core))
    work = f"The ledger after a session of {turns:,} turns"
    work += f", limited to {limit} items" if limit else ""
    text = Side("its text", [2 * turns * _MESSAGE_BYTES])
    return compare(work, [_size(ledger)], text, at_most=5, show=_megabytes)


def rows(bench: Bench) -> Iterator[Row]:
    yield _appends(bench)
    yield _session(bench, None)
    yield _session(bench, _WINDOW)
