"""What the nodes and tool calls of one run have seen on one ledger, and what each inherits."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from ccs_adapters.langgraph.positions import Order, Position, order
from ccs_adapters.langgraph.stamps import Stamp
from ccs_core import LedgerError
from ccs_core.kit import Ledger, Repair, Seen, log, mutex

_THREAD = "tools"


class Mark(NamedTuple):
    seen: Seen
    by_tool: bool
    source: Position | None = None
    """None for what was there before the run began."""
    at: float = 0


class Saving(NamedTuple):
    """Where a run with a checkpointer keeps its marks, for whichever process goes on with it."""

    session: str
    turn: str
    resumed: bool
    new_thread: bool
    stamp: Stamp


class History:
    """A node's read lasts until the thread's next input. A tool's lasts as long as the thread.

    The saved views are named for what they hold. `turn` and `tools` have the newest marks. So that
    parallel nodes stay apart across a pause, `before` has what their step began with, and `task`
    what each of them made of it.
    """

    def __init__(self, ledger: Ledger, saving: Saving | None, given: Mapping[str, Seen]) -> None:
        self._ledger = ledger
        self._views = ledger.saved_views
        self._saving = saving
        self._given = given
        self._mutex = mutex()
        self._marks: dict[str, dict[Position, Mark]] = {}
        self._loaded: dict[str, dict[str, Seen]] = {}
        self._saved: dict[str, dict[str, Seen]] = {}
        self._read_by_tools: set[str] = set()
        self._within: dict[Position, dict[str, Seen]] = {}

    def inherited(self, reader: Position, key: str) -> Mark | None:
        """The newest observation upstream of `reader`, or else in any earlier step."""
        with self._mutex:
            found = [
                (rank, mark)
                for source, mark in self._marks.get(key, {}).items()
                if (rank := order(source, mark.at, reader))
            ]
            if before := self._before_the_run(reader, key):
                found.append((Order.UPSTREAM, before))
        if not found:
            return None
        _, newest = max(reversed(found), key=lambda pair: (pair[0], pair[1].seen.version))
        for _, mark in found:  # A refusal stands until a read that comes after it.
            if mark.seen.refused and mark.source and newest.source and mark is not newest:
                cleared = order(mark.source, mark.at, newest.source)
                if not cleared and mark.source not in reader.chain:
                    return mark
        return newest

    def all_inherited(self, reader: Position) -> dict[str, Mark]:
        with self._mutex:
            keys = {*self._marks, *self._given}
            keys.update(*(self._load(name) for name in self._names(reader)))
            return {key: mark for key in keys if (mark := self.inherited(reader, key))}

    def below(self, parent: Position, key: str) -> Seen | None:
        """The newest observation by the subgraphs, `@task`s and tools that `parent` has run."""
        if not parent.has_children:
            return None
        with self._mutex:
            marks = self._marks.get(key, {})
            found = [mark.seen for at, mark in marks.items() if parent in at.chain[:-1]]
        return max(found, key=lambda seen: seen.version, default=None)

    def seen_within(self, cached: Position) -> dict[str, Seen]:
        """What a task whose result is cached has seen, itself or by its children."""
        with self._mutex:
            return self._within.pop(cached, {})

    def was_read_by_a_tool(self, key: str) -> bool:
        return key in self._read_by_tools or key in self._load(_THREAD)

    def record(self, source: Position, changes: Mapping[str, Seen | None]) -> None:
        """None takes back what `source` recorded earlier."""
        if not changes:
            return
        alone = not any(position.has_siblings for position in source.chain)
        with self._mutex:
            try:
                self._save(source, {key: seen for key, seen in changes.items() if seen})
            except LedgerError as error:
                if not source.is_call and not all(seen and seen.wrote for seen in changes.values()):
                    raise  # A node's read can still fail. A write or a tool call has happened.
                log.warning("A run's view was not saved for a resume: %s", error)
            for position in source.chain:
                if position.cached:
                    within = self._within.setdefault(position, {})
                    within.update((key, seen) for key, seen in changes.items() if seen)
            for key, seen in changes.items():
                marks = self._marks.setdefault(key, {})
                marks.pop(source, None)
                if seen is None:
                    continue
                if alone and len(marks) > 1:  # No other branch is left to need the older ones.
                    last = self.inherited(source, key)
                    for at, mark in list(marks.items()):
                        if mark is not last and order(at, mark.at, source):
                            del marks[at]
                marks[source] = Mark(seen, source.is_call, source, time.time())

    def _before_the_run(self, reader: Position, key: str) -> Mark | None:
        for name in self._names(reader):
            if seen := self._load(name).get(key):
                return Mark(seen, by_tool=name == _THREAD)
        return Mark(self._given[key], by_tool=True) if key in self._given else None

    def _names(self, reader: Position) -> list[str]:
        """The saved views that `reader` starts from, the closest first."""
        if self._saving is None:
            return []
        names = []
        for position in reversed(reader.chain):
            if position.rerun:
                names += [f"task {position.id}", f"before {position.checkpoint}"]
        return [*names, f"turn {self._saving.turn}", _THREAD]

    def _save(self, source: Position, changes: Mapping[str, Seen]) -> None:
        if source.is_call:
            self._read_by_tools.update(k for k, s in changes.items() if s.looked and not s.wrote)
        if self._saving is None or not changes:
            return
        self._saving.stamp.saved_on(self._ledger)
        self._write(_THREAD, {k: s for k, s in changes.items() if self.was_read_by_a_tool(k)})
        for position in source.chain:
            if position.has_siblings and position.step is not None and not source.is_call:
                name = f"before {position.checkpoint}"
                first = changes.keys() - self._load(name) - self._saved.get(name, {}).keys()
                marks = {key: self.inherited(position, key) for key in first}
                self._write(name, {key: mark.seen for key, mark in marks.items() if mark})
                self._write(f"task {position.id}", changes)
        turn = f"turn {self._saving.turn}"
        held = (
            self._load(turn).keys() | self._saved.get(turn, {}).keys() if source.is_call else None
        )
        self._write(turn, {k: s for k, s in changes.items() if held is None or k in held})

    def pause(self, source: Position, read: Mapping[str, Seen]) -> None:
        """Keep all that an interrupted node rests on, and apart from that what it read itself."""
        if self._saving:
            with self._mutex:
                marks = self.all_inherited(source)
                by_nodes = {key: mark.seen for key, mark in marks.items() if not mark.by_tool}
                self._write(f"task {source.id}", by_nodes)
                earlier = self.read_before_pause(source)
                self._write(f"paused {source.id}", {k: read[k] for k in read.keys() - earlier})

    def read_before_pause(self, source: Position) -> Mapping[str, Seen]:
        return self._load(f"paused {source.id}") if source.rerun else {}

    def repair(self, model: str, key: str) -> Repair | None:
        """The refusal that a hand-written tool node has passed on to this model, if it is open."""
        seen = self._load(self._repairs_of(model)).get(key)
        return seen.repair if seen else None

    def keep_repair(self, model: str, key: str, repair: Repair | None) -> None:
        name, seen = self._repairs_of(model), Seen(repair.since, repair=repair) if repair else None
        with self._mutex:
            self._load(name).pop(key, None)
            self._load(name).update({key: seen} if seen else {})
            self._save_if_possible(name, {key: seen})

    def _repairs_of(self, model: str) -> str:
        return f"repairs {self._saving.turn if self._saving else ''} {model}"

    def read_before(self, child: str) -> Mapping[str, Seen]:
        """What a task had read when an earlier run of it started this `@task` or subgraph."""
        return self._load(f"child {child}")

    def save_read_before(self, child: str, read: Mapping[str, Seen]) -> None:
        self._save_if_possible(f"child {child}", read)

    def _save_if_possible(self, name: str, changes: Mapping[str, Seen | None]) -> None:
        try:
            if self._saving:
                self._views.save(self._saving.session, name, changes)
        except LedgerError as error:
            log.warning("A run's view was not saved for a resume: %s", error)

    def replayed(self, source: Position, key: str) -> Seen | None:
        """The read behind the results that were replayed to `source`.

        A write that the run made after that read is no peer's change, so it counts in its place.
        """
        first = source.replays.made_from(self, key) if source.replays else None
        if first is None:
            return None
        with self._mutex:
            last = self._before_the_run(source, key)
        wrote_since = last and last.seen.wrote and last.seen.version > first.version
        return last.seen if last and wrote_since else first

    def _load(self, name: str) -> dict[str, Seen]:
        """As it was when the run began: what the run adds is in its marks, with positions."""
        with self._mutex:
            if name not in self._loaded:
                saving, found = self._saving, {}
                if saving and (saving.resumed or name == _THREAD):
                    found = self._views.load(saving.session, name)
                    if name == _THREAD and saving.new_thread:  # An old thread had the same id.
                        self._views.save(saving.session, name, dict.fromkeys(found))
                        found = {}
                self._loaded[name] = found
            return self._loaded[name]

    def _write(self, name: str, changes: Mapping[str, Seen]) -> None:
        if self._saving is None or not changes:
            return
        loaded, saved = self._load(name), self._saved.setdefault(name, {})
        newer = {
            key: seen
            for key, seen in changes.items()
            if (old := saved.get(key) or loaded.get(key)) is None
            or (seen.version, seen.looked) > (old.version, old.looked)
        }
        self._views.save(self._saving.session, name, newer)
        saved.update(newer)
