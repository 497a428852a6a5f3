import asyncio
import inspect
import os
import subprocess
import sys
from functools import wraps
from pathlib import Path

import agents
import pytest
from agents import Agent, Runner

from ccs_adapters.openai_agents import coherent, items
from ccs_adapters.openai_agents.scripted import ScriptedSdkModel
from ccs_core.conformance import Call, Prompt
from tests.support import warm
from tests.support.processes import quick_path

ROOT = Path(__file__).parents[2]
ERRANDS = "tests.adapter_openai_agents.errands"
VERSION = tuple(map(int, agents.__version__.split(".")[:2]))
READ = Call("memory_read", {"key": "plan"})

plain_and_wrapped = pytest.mark.parametrize("wrapped", [False, True], ids=["plain", "wrapped"])
whole_and_streamed = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def write(text):
    return Call("memory_write", {"key": "plan", "content": text})


def call(tool, **arguments):
    return Call(tool, arguments)


class Script(ScriptedSdkModel):
    """Plays turns: an answer, a call, or a list of calls. A function is run, and takes no turn."""

    def __init__(self, *steps):
        super().__init__(self._next)
        self._steps = list(steps)
        self.prompts = []

    async def _next(self, messages):
        self.prompts.append(Prompt(tuple(messages)))
        while self._steps and callable(self._steps[0]):
            outcome = self._steps.pop(0)()
            if inspect.isawaitable(outcome):
                await outcome
        turn = self._steps.pop(0) if self._steps else "Done."
        return turn if isinstance(turn, str | list) else [turn]

    @property
    def results(self):
        return [m.text for m in self.prompts[-1].messages if m.role == "tool"]


class ListSession:
    """A user's own session, of the leanest kind."""

    __slots__ = ("items", "session_id")

    def __init__(self, shared=None):
        self.session_id, self.items = "chat", [] if shared is None else shared

    async def get_items(self, limit=None):
        return self.items[-limit:] if limit else list(self.items)

    async def add_items(self, items):
        self.items.extend(items)

    async def pop_item(self):
        return self.items.pop() if self.items else None

    async def clear_session(self):
        while await self.pop_item():
            pass


def speaker(*steps, name="ana", **details):
    return Agent(name=name, model=Script(*steps), **details)


def maybe(wrapped, target, core):
    return coherent(target, core=core) if wrapped else target


def on_a_loop(test):
    @wraps(test)
    def run_test(*args, **kwargs):
        return asyncio.run(test(*args, **kwargs))

    return run_test


async def run(agent, question="Go.", *, streamed=False, **details):
    if not streamed:
        return await Runner.run(agent, question, **details)
    result = Runner.run_streamed(agent, question, **details)
    async for _ in result.stream_events():
        pass
    return result


def said(text, role="user"):
    return {"role": role, "content": text}


async def texts(session):
    return [items.text_of(item) for item in await session.get_items(10_000)]


def stored(core, key="plan"):
    return core.agent("judge").read(key).value


def peer_writes(core, text="bob's plan"):
    return lambda: core.agent("bob").write("plan", text)


def python(*arguments):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": quick_path(ROOT, ROOT / "adapters")},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def in_another_process(errand, *arguments, status=0):
    done = warm.run(ERRANDS, errand, *arguments, imports=[ERRANDS])
    assert done.returncode == status, done.stderr
    return done.stdout.strip()
