"""What a framework has to provide for the suite to run on it.

Register a `Driver` subclass under the entry point group `ccs.drivers`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar

from ccs_core.calls import GuardOptions
from ccs_core.concurrency import offload
from ccs_core.conformance.model import Call, Prompt, ScriptedModel


class NotApplicable(Exception):
    """The scenario needs something that this framework doesn't have. The message says what."""


@dataclass(frozen=True)
class Role:
    """One agent of a scenario."""

    name: str
    model: ScriptedModel
    tools: Sequence[Callable[..., str]]
    """Blocking functions with `str` parameters and a docstring, to become the framework's tools."""
    memory: bool = False
    """Give the agent the framework's own memory: that of `Driver.memory()`."""
    helper: "Role | None" = None
    """An agent that this one can delegate to, by `Driver.delegate(helper)`."""
    conversation: str | None = None
    """A later run with the same conversation, in any process, resumes this one."""
    window: int | None = None
    """Have the framework truncate or summarise the chat down to about this many messages."""


def on_a_thread(tool: Callable[..., str]) -> Callable[..., Coroutine[Any, Any, str]]:
    """A role's tool as an async one, for a framework that would run it on the event loop."""

    @wraps(tool)
    async def run(**arguments: Any) -> str:
        return await offload(tool, **arguments)

    return run


class Memory(ABC):
    """Shared memory as keys that hold short texts, whatever it is underneath."""

    @abstractmethod
    def read(self, key: str) -> list[Call]:
        """The calls by which a model reads a key; none if the framework injects it."""

    def shown(self, prompt: Prompt, key: str) -> str:
        """The part of the prompt that follows a `read` in which the key's value stands."""
        return "\n".join(prompt.results)

    @abstractmethod
    def write(self, key: str, text: str) -> Call:
        """The call by which a model replaces a key's text, or creates the key."""

    def append(self, key: str, line: str) -> Call:
        raise NotApplicable("this memory has no append")

    def peek_and_write(self, key: str, text: str) -> Call:
        """Like `write`, by a tool that reads the key itself just before it stores the text."""
        raise NotApplicable("no tool of this memory re-reads before it writes")

    def change(self, key: str, how: Callable[[str], str]) -> Call:
        """A call whose tool reads the key, and writes `how(text)`."""
        raise NotApplicable("no tool of this memory does its own read-modify-write")

    @abstractmethod
    def seed(self, key: str, text: str) -> None:
        """Put a text there before any agent runs."""

    @abstractmethod
    def forget(self, key: str) -> None:
        """Delete the key as the user's application would: through the wrapped object, if any."""

    @abstractmethod
    def stored(self, key: str) -> str | None:
        """What the storage really holds, once any background work is done; None if nothing."""

    def consolidate(self, key: str, rewrite: Callable[[str], str]) -> None:
        """Run the framework's background rewrite to its end, with `rewrite` as its model."""
        raise NotApplicable("this memory has no background rewrite")

    def edit_outside(self, key: str, text: str) -> None:
        """Change the storage directly, around any wrapper."""
        raise NotApplicable("there is no storage outside the ledger")

    def before_next_save(self, hook: Callable[[], None]) -> None:
        """Have the storage itself, under any wrapper, call `hook` just before its next write."""
        raise NotApplicable("there is no storage outside the ledger")


class TextMemory(Memory):
    """A memory that a tool can `get` and `put` texts in. The model's tools follow from those."""

    def __init__(self) -> None:
        self._changes: list[Callable[[str], str]] = []

    @abstractmethod
    def get(self, key: str) -> str | None:
        """As the running tool."""

    @abstractmethod
    def put(self, key: str, text: str) -> None:
        """As the running tool."""

    def tools(self) -> list[Callable[..., str]]:
        def read_note(key: str) -> str:
            """Read a note."""
            return self.get(key) or "(nothing)"

        def write_note(key: str, text: str) -> str:
            """Replace a note."""
            self.put(key, text)
            return "Saved."

        def save_note(key: str, text: str) -> str:
            """Replace a note, and say whether it is new."""
            existed = self.get(key) is not None
            self.put(key, text)
            return "Saved." if existed else "Created."

        def change_note(key: str, change: str) -> str:
            """Apply a prepared change to a note."""
            return write_note(key, self._changes[int(change)](self.get(key) or ""))

        return [read_note, write_note, save_note, change_note]

    def read(self, key: str) -> list[Call]:
        return [Call("read_note", {"key": key})]

    def write(self, key: str, text: str) -> Call:
        return Call("write_note", {"key": key, "text": text})

    def peek_and_write(self, key: str, text: str) -> Call:
        return Call("save_note", {"key": key, "text": text})

    def change(self, key: str, how: Callable[[str], str]) -> Call:
        self._changes.append(how)
        return Call("change_note", {"key": key, "change": str(self._changes.index(how))})


class Driver(ABC):
    """One instance serves one run of one scenario. Its methods are called from any thread."""

    packages: ClassVar[Sequence[str]] = ()
    """The distributions whose versions the matrix names."""

    environment: ClassVar[Mapping[str, str]] = {}
    """Variables to set while the suite runs, such as those that turn telemetry off."""

    memory_exceptions: ClassVar[Mapping[str, str]] = {}
    """Scenario → why it can't happen on the framework's own memory."""

    has_agents: ClassVar[bool] = True
    """False for a store, whose only surface is its memory."""

    def __init__(self, folder: Path, options: GuardOptions | None, scenario: str) -> None:
        self.folder = folder
        """For all that is kept on disk. A driver in another process gets the same folder."""
        self.options = options
        """Pass them to `coherent`. None means that this is the control: wrap nothing."""
        self.scenario = scenario

    @abstractmethod
    def run(self, roles: Sequence[Role]) -> None:
        """Build a real agent for each role, and run them side by side until all have answered.

        The tool calls of one turn run side by side too. Allow each agent 20 turns. `run` may be
        called again, from another thread, while it is running.
        """

    @abstractmethod
    def delegate(self, helper: Role) -> Call:
        """The call by which a model has its helper run, and then gets the turn back."""

    def memory(self) -> Memory:
        """The framework's own memory. Called once, and only if the scenario is to run on it."""
        raise NotApplicable("the framework has no memory of its own")

    def steady(self, text: str) -> str:
        """A message's text without what differs between two plain runs, such as ids and times."""
        return text

    def close(self) -> None:  # noqa: B027
        """Release what `run` and `memory` opened."""
