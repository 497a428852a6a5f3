"""One run of one scenario: a driver, a memory, and the steps that scripts are made of."""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from ccs_core.calls import GuardOptions
from ccs_core.conformance.driver import Driver, Memory, Role
from ccs_core.conformance.model import Call, Prompt, Script, ScriptedModel
from ccs_core.conformance.notes import Notes, StoreNotes
from ccs_core.core import CoherenceAdapterCore

T = TypeVar("T")
Step = Generator[list[Call], Prompt, T]
Surface = Literal["tools", "store", "memory"]

PATIENCE = 90
"""Seconds after which a wait is taken for a hang. No scenario's result depends on it."""

ROLES = "ccs_core.conformance.subprocess_roles"
KILL = 9
"""SIGKILL. Windows has no such signal, and ends the process with this as its exit code."""

_FACT = re.compile(r"(?:\b|(?<=\\n))fact-[a-z]+")  # Also after a line break in quoted JSON.


class Lost(Exception):
    """The loss that the scenario is about has happened."""


class Broken(Exception):
    """The run went wrong in some other way."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Broken(otherwise)


def facts(text: str | None) -> list[str]:
    """Scenarios store words such as `fact-ana`, which can be found in any framework's prose."""
    return sorted(set(_FACT.findall(text or "")))


@dataclass(frozen=True)
class Setting:
    driver: type[Driver]
    scenario: str
    surface: Surface
    folder: Path
    url: str | None
    """The ledger, or None for the control."""
    effects: dict[str, list[str]]
    observe_only: bool
    merges: bool = False


def think() -> str:
    """Take a moment."""
    return "Go on."


def run_roles(
    request: dict[str, Any], environment: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", ROLES],
        input=json.dumps(request, default=str),  # Not an argument: the URL may hold a password.
        env={**environment, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=PATIENCE,
        check=False,
    )


class World:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.models: list[ScriptedModel] = []
        self.tools: list[Callable[..., str]] = [think]
        self._errors: list[BaseException] = []
        self._barriers: list[threading.Barrier] = []
        setting.folder.mkdir(parents=True, exist_ok=True)
        self.core = None
        if setting.url:
            self.core = CoherenceAdapterCore(setting.url, observe_only=setting.observe_only)
        notes = StoreNotes if setting.surface == "store" else Notes
        self.notes = notes(setting.folder, self.core, self.peer_calls, self._fail)
        self.memory: Memory = self.notes
        options = GuardOptions(core=self.core) if self.core else None
        if options and setting.effects:
            options["effects"] = setting.effects
        if options and setting.merges:
            options["on_stale_write"] = "merge"
        if options and isinstance(self.notes, StoreNotes):
            options["stores"] = self.notes.declare(self.core)
        self.driver = setting.driver(setting.folder, options, setting.scenario)

    def __enter__(self) -> Self:
        try:
            if self.setting.surface == "memory":
                self.memory = self.driver.memory()
            else:
                self.tools += self.notes.tools()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.driver.close()
        if self.core:
            self.core.close()

    def unwrapped(self, name: str) -> "World":
        """The same framework, plain, in this process and on storage of its own."""
        return World(replace(self.setting, folder=self.setting.folder / name, url=None))

    # Running agents.

    def role(self, name: str, script: Script, **details: Any) -> Role:
        model = ScriptedModel(script, self._fail)
        self.models.append(model)
        return Role(name, model, tuple(self.tools), self.setting.surface == "memory", **details)

    def run(self, *roles: Role) -> list[Prompt]:
        """Run the roles side by side, and return the prompts that they got.

        They start on a new thread, which inherits no caller's context.
        """

        def run() -> None:
            try:
                self.driver.run(roles)
            except BaseException as error:
                self._fail(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join(PATIENCE)
        if self._errors:
            raise self._errors[0]
        expect(not thread.is_alive(), "the run hung")
        for role in roles:
            expect(role.model.finished, f"the run ended before {role.name} had finished")
        return [prompt for role in roles for prompt in role.model.prompts]

    def peer(self, script: Script) -> None:
        self.run(self.role("bob", script))

    def peer_calls(self, call: Call) -> None:
        self.peer(self.calling(call))

    def in_another_process(
        self, function: str, *arguments: str, driver: type[Driver] | None = None
    ) -> int:
        """Run a function of `subprocess_roles` on this storage and ledger; return its exit code."""
        driver = driver or self.setting.driver
        driver_name = f"{driver.__module__}:{driver.__qualname__}"
        request = vars(self.setting) | {"driver": driver_name, "call": [function, *arguments]}
        done = run_roles(request, {**os.environ, **driver.environment})
        expect(
            done.returncode <= 0 or done.returncode == KILL,
            f"the other process failed: {done.stderr[-2000:]}",
        )
        return done.returncode

    def barrier(self, parties: int, action: Callable[[], None] | None = None) -> threading.Barrier:
        self._barriers.append(threading.Barrier(parties, action, timeout=PATIENCE))
        return self._barriers[-1]

    def _fail(self, error: BaseException) -> None:
        self._errors.append(error)
        for barrier in self._barriers:
            barrier.abort()

    # Steps of a script.

    def calling(self, *calls: Call) -> Script:
        """A script of one turn for each call."""
        for call in calls:
            _ = yield [call]

    def look(self, key: str) -> Step[str]:
        prompt = yield self.memory.read(key) or [Call("think", {})]
        return self.memory.shown(prompt, key)

    def read(self, key: str) -> Step[list[str]]:
        return facts((yield from self.look(key)))

    def read_then(self, key: str, peer: Script) -> Step[list[str]]:
        """Read, and then let a peer run to its end, so that what was read may be stale."""
        known = yield from self.read(key)
        self.peer(peer)
        return known

    def write(self, key: str, lines: Sequence[str]) -> Step[bool]:
        """Returns whether the model may believe that it was saved."""
        prompt = yield [self.memory.write(key, "\n".join(lines))]
        return not prompt.refused

    def add(self, key: str, fact: str, pause: Callable[[], object] | None = None) -> Script:
        """Read, think for as long as `pause` takes, and write back; once more if refused."""
        known = yield from self.read(key)
        if pause:
            pause()
        yield from self.finish_adding(key, fact, known)

    def finish_adding(self, key: str, fact: str, known: Sequence[str]) -> Script:
        if not (yield from self.write(key, [*known, fact])):
            known = yield from self.read(key)
            saved = yield from self.write(key, sorted({*known, fact}))
            expect(saved, "a write was refused after a fresh read")

    # Judging.

    def must_hold(self, key: str, *wanted: str) -> None:
        if missing := set(wanted) - set(facts(self.memory.stored(key))):
            raise Lost(f"{', '.join(sorted(missing))} is gone")

    def must_lack(self, key: str, fact: str) -> None:
        if fact in facts(self.memory.stored(key)):
            raise Lost(f"{fact} came back")

    @property
    def prompts(self) -> list[Prompt]:
        return [prompt for model in self.models for prompt in model.prompts]
