"""A user's own note-taking tools: the *tools* surface (`Notes`) and the *store* one (`StoreNotes`).

Both have a `PlainStore` as their control. It is consistent and durable as any database is, and
knows nothing of what an agent has seen.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from ccs_core import MISSING, CoherenceAdapterCore, guard_store
from ccs_core.conformance.driver import TextMemory
from ccs_core.conformance.model import Call
from ccs_core.forks import mutex
from ccs_core.protocol.errors import Conflict, InvalidInput
from ccs_core.protocol.records import Record
from ccs_core.stores.tools import StoreTools


class PlainStore:
    def __init__(self, folder: Path) -> None:
        self.after_write: Callable[[], None] = lambda: None
        self._folder = folder
        self._mutex = mutex()
        folder.mkdir(exist_ok=True)

    def load(self, key: str, absent: Any = MISSING) -> Any:
        with self._mutex:
            path = self._folder / quote(key, safe="")
            return path.read_text("utf-8") if path.exists() else absent

    def read(self, key: str) -> Record:
        value = self.load(key, None)
        return Record(key, value, 0, value is not None, None, None)

    def write(self, key: str, text: str) -> None:
        with self._mutex:
            (self._folder / quote(key, safe="")).write_text(text, "utf-8")
        self.after_write()

    def append(self, key: str, text: str) -> None:
        with self._mutex:
            self.write(key, (self.read(key).value or "") + text)

    def forget(self, key: str) -> None:
        with self._mutex:
            (self._folder / quote(key, safe="")).unlink(missing_ok=True)

    def atomic_publish(self, values: Mapping[str, str]) -> None:
        with self._mutex:
            for key, text in values.items():
                self.write(key, text)

    @contextmanager
    def transaction(self, *_: object, **__: object) -> Iterator[Self]:
        """Each call is atomic, and no more than that."""
        yield self

    snapshot = lease = transaction


class Notes(TextMemory):
    """Wrapped, these tools work on `core.current()`."""

    def __init__(
        self,
        folder: Path,
        core: CoherenceAdapterCore | None,
        ask: Callable[[Call], object],
        fail: Callable[[Exception], None],
    ) -> None:
        """`ask` has an agent make one call. `fail` hears of a tool that finds no view."""
        self._fail = fail
        self._core = core
        self._ask = ask
        self.plain = PlainStore(folder / "notes")
        super().__init__()
        self._background: list[Callable[[], None]] = []

    def current(self) -> Any:
        """What a tool works on."""
        try:
            return self._core.current() if self._core else self.plain
        except InvalidInput as error:
            self._fail(error)
            raise

    def application(self) -> Any:
        """What code outside the agents works on."""
        return self._core.agent("application") if self._core else self.plain

    def get(self, key: str) -> str | None:
        text: str | None = self.current().read(key).value
        return text

    def put(self, key: str, text: str) -> None:
        self.current().write(key, text)

    def tools(self) -> list[Callable[..., str]]:
        def append_note(key: str, text: str) -> str:
            """Add to a note."""
            self.current().append(key, text)
            return "Saved."

        def tidy_note(key: str, change: str) -> str:
            """Have a note rewritten later, in the background."""
            notes = self.current()

            def tidy() -> None:
                with suppress(Conflict):
                    notes.write(key, self._changes[int(change)](notes.read(key).value))

            self._background.append(tidy)
            return "Started."

        return [*super().tools(), append_note, tidy_note]

    def append(self, key: str, line: str) -> Call:
        return Call("append_note", {"key": key, "text": f"\n{line}"})

    def consolidate(self, key: str, rewrite: Callable[[str], str]) -> None:
        self._ask(self.change(key, rewrite)._replace(tool="tidy_note"))
        self._background.pop()()

    def seed(self, key: str, text: str) -> None:
        self.application().write(key, text)

    def forget(self, key: str) -> None:
        self.application().forget(key)

    def stored(self, key: str) -> str | None:
        value: str | None = self.application().read(key).value
        return value


class StoreNotes(Notes):
    """The same tools, always on the plain store. Only `declare` tells the guard of them."""

    def declare(self, core: CoherenceAdapterCore | None) -> StoreTools:
        """Guard the store, and return what `coherent` takes as `stores=`."""
        load, store, remove = self.plain.load, self.plain.write, self.plain.forget
        self._guarded = guard_store(load=load, store=store, remove=remove, name="notes", core=core)
        return self._guarded.tools(
            reads={"read_note": "key"},
            writes={"write_note": "key", "save_note": "key"},
            edits={"append_note": "key", "change_note": "key"},
        )

    def current(self) -> PlainStore:
        return self.plain

    def application(self) -> Any:
        return self._guarded if self._core else self.plain

    def stored(self, key: str) -> str | None:
        value: str | None = self.plain.read(key).value
        return value

    def edit_outside(self, key: str, text: str) -> None:
        self.plain.write(key, text)
