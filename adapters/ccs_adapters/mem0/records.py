"""Each memory's text as an item, named by its scope and its id: `user_id=alice/9f2c…`."""

import gc
from collections.abc import Iterable, Mapping
from functools import partial
from inspect import isawaitable
from itertools import combinations
from typing import Any
from urllib.parse import parse_qsl, urlencode
from weakref import WeakSet

from ccs_adapters.mem0 import seams
from ccs_adapters.mem0.seams import Scope
from ccs_core import MISSING, CoherenceAdapterCore
from ccs_core.kit import NativeStore, Notes, StalePolicy, new_id, suspect_rivals

_BATCH = 1000
_on_faiss: "WeakSet[Records]" = WeakSet()


def item_of(id_: object, fields: Mapping[str, Any]) -> str:
    return f"{urlencode(seams.scope_of(fields))}/{id_}"


class Records(NativeStore):
    """All of it blocks. An `AsyncMemory`'s own methods are awaited on the caller's loop."""

    advice = "Look it up again, then make your change to what it says now."

    def __init__(
        self,
        memory: Any,
        core: CoherenceAdapterCore | None,
        name: str | None,
        choice: StalePolicy | None,
    ) -> None:
        place: dict[str, Any] = seams.place_of(memory) | ({"name": name} if name else {})
        super().__init__("mem0", core, **place, on_stale_write=choice)
        self.memory = memory
        self._marks = Notes(self.engine.ledger.database, f"marks {self.name}")
        if memory.config.vector_store.provider == "faiss":
            _on_faiss.add(self)

    def has_a_twin(self) -> bool:
        """FAISS keeps its index in the object, and writes all of it at each change."""
        for _ in range(2):  # The other may be garbage.
            if not any(one is not self and one.name == self.name for one in list(_on_faiss)):
                return False
            gc.collect()
        return True

    def mark(self, what: str) -> None:
        """Note, for any process, that this has happened once more."""
        self._marks.put(what, {"id": new_id()})

    def last(self, what: str) -> object:
        return self._marks.get(what)

    def plain(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Call mem0's own method."""
        result = getattr(type(self.memory), method)(self.memory, *args, **kwargs)
        return self.wait_for(result) if isawaitable(result) else result

    def found(self, hits: Iterable[Mapping[str, Any]], filters: Mapping[str, Any] | None) -> None:
        texts = {item_of(hit["id"], hit): hit["memory"] for hit in hits}
        scope = None if filters is None else urlencode(seams.scope_of(filters))
        self.saw(texts, searched=scope)
        named = {self.key(item): text for item, text in texts.items()}
        suspect_rivals(self.engine, self.writer().author, named)

    def update(self, id_: str, text: str | None, **changes: Any) -> Any:
        """mem0 writes back the text that it reads, so even a change of metadata holds the item."""
        update = partial(self.plain, "update", id_, **changes)
        if (item := self._existing(id_)) is None:
            return update(text=text)  # Which raises mem0's own error.
        with self.engine.ledger.locks.hold([self.key(item)]):
            if not isinstance(text, str) or not self.head(item).payload.exists:
                return update(text=text)
            return self.save(item, text, lambda final: update(text=final))

    def delete(self, id_: str) -> Any:
        if (item := self._existing(id_)) is None:
            return self.plain("delete", id_)
        scope = dict(parse_qsl(item.partition("/")[0]))

        def delete(_: object) -> Any:
            for part in scope.items():
                self.mark(f"delete {urlencode([part])}")
            return self.plain("delete", id_)

        result = self.save(item, MISSING, delete)
        self.erase(scope, [id_])
        return result or self.plain("delete", id_)

    def delete_all(self, scope: Scope, finish: Any) -> Any:
        """One by one, so that each is held, and so that a store's error is not swallowed."""
        self.mark(f"delete_all {urlencode(scope)}")
        gone, scopes = set[str](), set[str]()
        while rows := {
            k: v for k, v in seams.listed(self.memory, scope, _BATCH).items() if k not in gone
        }:
            for id_, payload in rows.items():
                self.save(item_of(id_, payload), MISSING, force=True)
                scopes.add(urlencode(seams.scope_of(payload)))
            gone.update(rows)
        for its in scopes:
            self.erase(dict(parse_qsl(its)), ())
        self.erase(scope, gone)
        return finish()

    def forgets_of(self, scope: Scope) -> list[object]:
        """It changes with each `delete_all` or `reset` that covers the scope."""
        wider = (some for n in range(len(scope) + 1) for some in combinations(scope.items(), n))
        return [self.last(f"delete_all {urlencode(some)}") for some in wider]

    def deletes_in(self, scope: Scope) -> list[object]:
        """It changes with each `delete` of a memory that shares one of the scope's ids."""
        return [self.last(f"delete {urlencode([part])}") for part in scope.items()]

    def erase(self, scope: Scope, ids: Iterable[str]) -> None:
        if not self.observes:
            seams.drop_messages(self.memory, scope)
        if self.engine.policy.purge_on_forget:
            seams.erase_history(self.memory, ids)

    def _existing(self, id_: str) -> str | None:
        payload = seams.payload_of(self.memory, id_)
        return None if payload is None else item_of(id_, payload)

    def load(self, item: str) -> Any:
        payload = seams.payload_of(self.memory, item.partition("/")[2])
        return MISSING if payload is None else payload.get("data", "")

    def store(self, item: str, value: Any) -> None:
        scope, _, id_ = item.partition("/")
        if self._existing(id_):
            self.plain("update", id_, text=value)
        else:
            seams.insert(self.memory, id_, dict(parse_qsl(scope)), value)

    def remove(self, item: str) -> None:
        if self._existing(id_ := item.partition("/")[2]):
            self.plain("delete", id_)

    def label(self, item: str) -> str:
        return item.partition("/")[2]
