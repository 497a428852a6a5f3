"""Many short agent runs in one process. What it holds must stop growing by half way."""

import asyncio
import gc
import logging
import os
import random
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ccs_core import CoherenceAdapterCore, CoherentVolume, Retention
from ccs_core.calls import Guard, memory_tools
from ccs_core.sources.source import MISSING, Source, in_memory_name
from tests.prove import plants, require
from tests.support.processes import in_processes

_SAMPLES = 10
_GROWTH_ALLOWED = {
    "resident bytes": (1.0, 3 * 2**20),
    "Python objects": (1.0, 5_000),
    "threads": (1.0, 2),
    "open files": (1.0, 4),
    "ledger bytes": (1.25, 2**16),
    "log bytes": (1.25, 2**22),
}
"""In the second half, over the most in the first: a factor, and a little more. A leak doubles."""


def run(folder, *, seed, runs, plant=None):
    """For each measure, its highest value in the first half and in the second."""
    (samples,) = in_processes(_sample, [(folder, seed, runs, plant)])
    figures = {}
    for measure, (factor, extra) in _GROWTH_ALLOWED.items():
        values = [sample[measure] for sample in samples]
        early, late = figures[measure] = max(values[: _SAMPLES // 2]), max(values[_SAMPLES // 2 :])
        require(late <= early * factor + extra, "a long run levels off", f"{measure}: {values}")
    return figures


def _sample(folder, seed, runs, plant):
    logging.disable()
    # The default retention, scaled so that the run outlasts it many times over.
    retention = Retention(
        versions=10, refused=runs // 200, events=runs // 2, days=runs / 50_000 / 86_400
    )
    url, samples = f"sqlite:///{folder}/ledger.db", []
    with plants.planted(plant), CoherenceAdapterCore(url, retention=retention) as core:
        agents, paces = _Agents(core, folder, seed), []
        for part in range(_SAMPLES):
            # Retention goes by age too, so a machine that gets faster would look like a leak.
            pace = min(paces[: _SAMPLES // 2]) if part >= _SAMPLES // 2 else 0
            numbers = range(part * runs // _SAMPLES, (part + 1) * runs // _SAMPLES)
            start = time.monotonic()
            for done, number in enumerate(numbers):
                time.sleep(max(0, start + done * pace - time.monotonic()))
                agents.run(number)
            paces.append((time.monotonic() - start) / len(numbers))
            samples.append(_measure(folder))
    return samples


def _measure(folder):
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "resident bytes": pages * resource.getpagesize(),
        "Python objects": len(gc.get_objects()),
        "threads": threading.active_count(),
        "open files": len(os.listdir("/proc/self/fd")),
        "ledger bytes": (folder / "ledger.db").stat().st_size,
        "log bytes": (folder / "ledger.db-wal").stat().st_size,
    }


class _Agents:
    """A run is a new guard and agent: a model call, a read, a model call, a write, a model call."""

    def __init__(self, core, folder, seed):
        self._core, self._folder, self._chance = core, folder, random.Random(seed)
        self._tools = {tool.name: tool for tool in memory_tools(core)}

    def run(self, number):
        key, text = f"notes/{self._chance.randrange(50)}", f"The finding of run {number}."
        session = f"session-{number}" if number % 100 == 0 else None
        agent = Guard(core=self._core, session=session).agent(f"agent-{number}")
        read, write = self._tools["memory_read"], self._tools["memory_write"]
        if number % 100 == 1:
            asyncio.run(_run_async(agent, [(read.arun, key), (write.arun, key, text)]))
            return
        steps = [(read.run, key), (write.run, key, text)]
        if number % 100 == 2:
            volume = CoherentVolume(self._folder / "files", core=self._core)
            steps = [(volume.list,), (volume.update, key, lambda _: text)]
        elif number % 100 == 3:
            store = self._core.engine.attach(_Scratchpad())
            steps.append((lambda: self._core.current().write(store.key("item"), text),))
        elif number % 20 == 4:  # A peer gets in between, so that the write is refused.
            steps.insert(1, (self._core.agent("peer").write, key, f"Not {text}"))
        if number % 100 == 5:
            with ThreadPoolExecutor(1) as pool:
                refusal = pool.submit(_run, agent, steps).result()
        else:
            refusal = _run(agent, steps)
        require(bool(refusal) == (number % 20 == 4), "no refusal without a cause", refusal)


def _run(agent, steps):
    prompt = ["Do your task."]
    for tool, *arguments in steps:
        agent.before_model_call(prompt)
        with agent.tool_call("tool") as call:
            prompt.append(str(tool(*arguments)))
    agent.before_model_call(prompt)
    return call.refusal


async def _run_async(agent, steps):
    prompt = ["Do your task."]
    for tool, *arguments in steps:
        await agent.abefore_model_call(prompt)
        async with agent.tool_call("tool") as call:
            prompt.append(await tool(*arguments))
        require(not call.refusal, "no refusal without a cause", call.refusal)
    await agent.abefore_model_call(prompt)


class _Scratchpad(Source):
    """A framework's in-memory store, which lives for one run."""

    def __init__(self):
        super().__init__(in_memory_name("scratchpad"))
        self._items = {}

    def load(self, item):
        return self._items.get(item, MISSING)

    def store(self, item, value):
        self._items[item] = value

    def remove(self, item):
        del self._items[item]

    def items(self, prefix):
        return [item for item in self._items if item.startswith(prefix)]
