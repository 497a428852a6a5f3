"""What the code that calls a session directly has seen of it, as when it undoes a run's turn.

A task is judged by its own last call, or by the last run that it started, since a streamed run
or one under `wait_for` has a task of its own. A task with neither is judged by its parent's, and
else by the session object's.
"""

from contextvars import ContextVar
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary, ref

from ccs_core.calls import ToolCall
from ccs_core.kit import Author, Reader, acting, caller, new_id


@dataclass
class _Latest:
    owner: "ref[object] | None" = None
    key: str = ""
    reader: Reader | None = None


_inherited: "ContextVar[WeakKeyDictionary[Callers, _Latest] | None]" = ContextVar(
    "ccs_session_callers", default=None
)


class Callers:
    def __init__(self) -> None:
        self._anyone = _Latest()

    def running(self, key: str, reader: Reader) -> None:
        parent, own = self._find()
        if own.reader is not reader:
            for latest in (self._anyone, parent, own):
                latest.key, latest.reader = key, reader

    def direct(self, key: str) -> tuple[Reader, bool]:
        """A copy, which can't make a run look fresh; and whether a tool of that run is calling."""
        parent, own = self._find()
        call = acting.get()
        agent = call.agent.author if isinstance(call, ToolCall) else None
        author = agent or Author("application", new_id())
        known = parent.reader if parent.key == key else None
        in_run = bool(agent and known and known.author.run == agent.run)
        reader = replace(known, author=author) if known else Reader(author)
        reader.informed |= in_run  # The model that called the tool has the history.
        for latest in (self._anyone, own):
            latest.key, latest.reader = key, reader
        return reader, in_run

    def _find(self) -> tuple[_Latest, _Latest]:
        """The nearest entry, and the running task's own, which may be the same."""
        table = _inherited.get() or WeakKeyDictionary()
        nearest = table.get(self, self._anyone)
        if nearest.owner is not None and nearest.owner() is caller():
            return nearest, nearest
        own, table = _Latest(ref(caller())), table.copy()
        table[self] = own
        _inherited.set(table)
        return nearest, own
