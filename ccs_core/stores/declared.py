"""Tools that stay as they are, and are declared to read or write the items that they name.

Such a tool goes straight to its store. So we hold its items' locks for the length of the call,
note the reads, and afterwards record what it wrote.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import Any, Literal, TypeAlias

from ccs_core.concurrency import Uncopied, if_cancelled
from ccs_core.ledger.locks import Hold
from ccs_core.ledger.model import Head
from ccs_core.log import log
from ccs_core.protocol.errors import Conflict, InvalidInput, LedgerError
from ccs_core.protocol.wording import NOT_RUN, quote
from ccs_core.views.change import Tool
from ccs_core.views.engine import Engine
from ccs_core.views.view import View, writer_of
from ccs_core.views.writer import Writer

Use: TypeAlias = Literal["read", "edit", "write"]
After: TypeAlias = Callable[[bool], object]
"""What to do about one item once the tool has run. It is told whether the tool failed."""


class DeclaredTools(Uncopied, ABC):
    def __init__(self, engine: Engine, prefix: str, **declared: Mapping[str, Any]) -> None:
        """`declared` has `read`, `edit` and `write`, in that order."""
        self.engine = engine
        self.prefix = prefix
        self.uses: dict[str, list[tuple[Any, Any]]] = {}
        """For each tool, each use and what names its item. The strictest use is last."""
        self.is_read_into_prompts = False
        """Coverage has found code that reads this store and is no tool, such as instructions."""
        for use, tools in declared.items():
            wrong = f'{use}s= maps tool names to argument names, as in {{"save": "path"}}.'
            if not isinstance(tools, Mapping):
                raise InvalidInput(wrong)
            for tool, names in tools.items():
                for name in names if isinstance(names, list | tuple) else [names]:
                    if not (isinstance(tool, str) and self.can_name_an_item(name)):
                        raise InvalidInput(wrong)
                    self.uses.setdefault(tool, []).append((use, name))

    def can_name_an_item(self, declared: object) -> bool:
        return False

    def for_call(self, call: Tool) -> "DeclaredTools":
        return self

    @abstractmethod
    def keys(self, call: Tool) -> dict[str, Use]:
        """The guarded items of one call. Raises `InvalidInput` if a write's can't be told."""

    @abstractmethod
    def before(self, call: Tool, use: Use, writer: Writer, head: Head) -> After | None:
        """Under the item's lock. Raises `Conflict` if the tool must not run."""

    def running(self) -> Callable[[], None]:
        """The tool is about to run. Returns what to call when it has ended."""
        return lambda: None


class HeldItems:
    """The declared items of one tool call, locked from `begin` until `finish`."""

    def __init__(self, find: Callable[[Tool], list[DeclaredTools]], *, observes: bool) -> None:
        """`find` gives the declarations that the call falls under, and may block."""
        self._find, self._observes = find, observes
        self._holds: list[Hold] = []
        self._after: list[tuple[str, After]] = []
        self._ended: list[Callable[[], None]] = []
        self.missing: set[str] = set()
        """The items that the tool was to read, and that don't exist."""
        self.taken_back = False
        """The tool ran and its write was refused, so its result is not true."""

    def begin(self, call: Tool, view_on: Callable[[Engine], View]) -> None:
        """Raises `Conflict`, and holds nothing, if the tool must not run."""
        if_cancelled(self._release)
        try:
            copy_context().run(self._begin, call, view_on)
        except BaseException as error:
            self._release()
            if isinstance(error, Conflict | LedgerError) or not isinstance(error, Exception):
                raise
            cause = " ".join([str(error), *getattr(error, "__notes__", ())])
            log.error("The declared tool %r can't be guarded: %s", call.name, cause)
            if not self._observes:
                raise Conflict(f"{NOT_RUN} {cause}") from error

    def _begin(self, call: Tool, view_on: Callable[[Engine], View]) -> None:
        # In one order for everyone, so that no two calls wait for each other's locks.
        declared = sorted(self._find(call), key=lambda tools: tools.prefix)
        used = [(tools, uses) for tools in declared if (uses := tools.keys(call))]
        for tools, uses in used:
            engine = tools.engine
            self._holds.append(hold := engine.ledger.locks.take(uses))
            hold.share()
            writer = writer_of(view_on(engine))
            for key, head in engine.keyspace.heads(uses).items():
                if head.unfinished:
                    label = quote(engine.keyspace.label(key))
                    raise InvalidInput(f"an interrupted write of {label} can't be finished yet.")
                if uses[key] == "read" and not writer.observe(head).payload.exists:
                    self.missing.add(key)
                if after := tools.before(call, uses[key], writer, head):
                    self._after.append((key, after))
        self._ended.extend(tools.running() for tools, _ in used)

    def share(self) -> None:
        """Let the tool's own code use the guarded store on the items that are held for it."""
        for hold in self._holds:
            hold.share()

    def finish(self, tool: str, *, failed: bool) -> None:
        """Record what the tool wrote, and let go."""
        try:
            copy_context().run(self._finish, tool, failed)
        finally:
            self._release()

    def _finish(self, tool: str, failed: bool) -> None:
        self._stop_running()
        self.share()
        for key, after in self._after:
            try:
                after(failed)
            except Conflict:  # The call has been told.
                self.taken_back = True
            except Exception as error:
                log.error("What the tool %r wrote to %r is not recorded yet: %s", tool, key, error)

    def _stop_running(self) -> None:
        while self._ended:
            self._ended.pop()()

    def _release(self) -> None:
        self._stop_running()
        self._after = []
        while self._holds:
            self._holds.pop().release()
