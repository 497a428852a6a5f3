"""Teachability's `MemoStore`.

Each one numbers its memos from what its folder had when it was made, and rewrites the whole file.
So here each change is made under the folder's lock, on what the file has now.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ccs_core import MISSING
from ccs_core.calls import Guard
from ccs_core.kit import (
    NativeStore,
    mutex,
    name_loss,
    replace_file,
    require_one_ledger,
    suspect_rivals,
)

_GUARD = "_ccs_memos"
_mutex = mutex()

Texts = dict[str, tuple[str, str]]
"""By id: the question or task, and the answer or advice."""


def memos_on(store: Any) -> "Memos | None":
    return getattr(store, _GUARD, None)


def guard_memos(store: Any, guard: Guard) -> "Memos":
    with _mutex:
        if (memos := memos_on(store)) is None:
            setattr(store, _GUARD, memos := Memos(store, guard))
        elif guard.given_core:
            require_one_ledger("This Teachability", memos.engine, guard.core.engine)
        return memos


class Memos(NativeStore):
    def __init__(self, store: Any, guard: Guard) -> None:
        self._memos, self._file = store, Path(store.path_to_dict).absolute()
        super().__init__("memos", guard.given_core, path=self._file.parent)
        self._loaded: Texts = dict(store.uid_text_dict)
        """What the object had when it was last in step with the file."""
        saved = self._read()
        self._loaded = {id_: pair for id_, pair in self._loaded.items() if id_ in saved}
        self._add = store.add_input_output_pair
        if not self.observes:
            store._save_memos = self.save_all
            store.reset_db = partial(self._reset, store.reset_db)
            store.get_nearest_memo = partial(self._search, store.get_nearest_memo)
        store.add_input_output_pair = self._add_pair
        store.get_related_memos = partial(self._related, store.get_related_memos)

    def reload(self) -> None:
        with self._in_step():
            pass

    @contextmanager
    def _in_step(self) -> Iterator[None]:
        """Hold the lock, with the file's memos in the object. What the app changed there stays."""
        if self.observes:
            yield
            return
        with self.engine.ledger.locks.hold([self.prefix]):
            store, saved, loaded = self._memos, self._read(), self._loaded
            own = {
                id_: pair for id_, pair in store.uid_text_dict.items() if loaded.get(id_) != pair
            }
            removed = loaded.keys() - store.uid_text_dict.keys()
            store.uid_text_dict = {k: v for k, v in (saved | own).items() if k not in removed}
            if saved != loaded:  # A reset replaces the collection.
                store.vec_db = store.db_client.get_or_create_collection("memos")
            self._loaded = saved
            numbers = (int(id_) for id_ in store.uid_text_dict if id_.isdecimal())
            store.last_memo_id = max([store.last_memo_id, *numbers]) if store.uid_text_dict else 0
            yield

    def save_all(self) -> None:
        with self._in_step():
            replace_file(self._file, pickle.dumps(self._memos.uid_text_dict))
            self._loaded = dict(self._memos.uid_text_dict)

    def _add_pair(self, input_text: str, output_text: str) -> None:
        with self._in_step():
            id_ = str(self._memos.last_memo_id + 1)
            if self.observes:
                return self._observe(id_, input_text, output_text)
            self.save(id_, [input_text, output_text], force=True)
            return None

    def _observe(self, id_: str, *pair: str) -> None:
        if id_ in (saved := self._read()):
            said = f"Two memo stores on {self._file.parent} both numbered a memo {id_}."
            fix = "Turn observe_only off: both are then kept."
            name_loss(self.engine, self.writer().author, self.key(id_), said, fix, value=saved[id_])
        self._add(*pair)

    def _reset(self, reset: Any) -> None:
        with self._in_step():
            for id_ in list(self._memos.uid_text_dict):
                self.save(id_, MISSING, force=True)
            reset()

    def _search(self, search: Any, *args: Any, **kwargs: Any) -> Any:
        with self._in_step():
            return search(*args, **kwargs)

    def _related(self, search: Any, *args: Any, **kwargs: Any) -> Any:
        found = self._search(search, *args, **kwargs)
        pairs = {(question, answer) for question, answer, _ in found}
        hits = {self.key(id_): p[1] for id_, p in self._memos.uid_text_dict.items() if p in pairs}
        suspect_rivals(self.engine, self.writer().author, hits)
        return found

    def _read(self) -> Texts:
        try:
            return dict(pickle.loads(self._file.read_bytes()))
        except FileNotFoundError:
            return {}

    def load(self, item: str) -> Any:
        pair = self._read().get(item)
        return MISSING if pair is None else list(pair)

    def store(self, item: str, value: Any) -> None:
        with self._in_step():
            store, newest = self._memos, self._memos.last_memo_id
            store.vec_db.delete(ids=[item])  # A writer that died may have left its vector.
            store.last_memo_id = int(item) - 1
            self._add(*value)
            store.last_memo_id = max(newest, int(item))
            self.save_all()

    def remove(self, item: str) -> None:
        with self._in_step():
            self._memos.vec_db.delete(ids=[item])
            self._memos.uid_text_dict.pop(item, None)
            self.save_all()

    def label(self, item: str) -> str:
        return f"memo {item}"
