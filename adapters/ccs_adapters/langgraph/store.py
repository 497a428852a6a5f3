"""What `CCSStore` and a wrapped store share: each get is a read, and each put rests on one."""

from abc import abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from weakref import WeakKeyDictionary, proxy

from langgraph.store.base import (
    NOT_PROVIDED,
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    NotProvided,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    validate_op_namespace,
)

from ccs_adapters.langgraph import outside, seams
from ccs_adapters.langgraph.conversation import Call
from ccs_adapters.langgraph.names import Namespace, item_name, name_prefixes
from ccs_adapters.langgraph.opening import LazyGuard
from ccs_adapters.langgraph.runs import Task, locate
from ccs_core import CoherenceAdapterCore, InvalidInput, kit

_forced: ContextVar[bool | None] = ContextVar("ccs_langgraph_forced", default=None)
"""None unless `search`, `put` or `delete` is on its way to `batch`."""


class Found(NamedTuple):
    hits: list[SearchItem]
    heads: list[kit.Head]
    hid_some: bool
    """Items may be left out for another reason than a filter or a limit."""


class _Noted:
    """A method that belongs to whoever looks it up.

    In `pool.submit(store.search, ...)` that is the submitter, who gets the result and will write
    on the strength of it, and not the pool's thread.
    """

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, store: object, owner: type | None = None) -> Any:
        if store is not None and _forced.get() is None:
            outside.enter()
        return self._method.__get__(store, owner)


def _through_batch(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(*args: Any, force: bool = False, **kwargs: Any) -> Any:
        token = _forced.set(force)
        try:
            return method(*args, **kwargs)
        finally:
            _forced.reset(token)

    return call


class GuardedStore(BaseStore, kit.Uncopied):
    """One that is made in an event loop opens its ledger at its first use, off that loop."""

    def __init__(self) -> None:
        seams.verify()
        self._listed: WeakKeyDictionary[kit.Observations, set[str]] = WeakKeyDictionary()
        self._on_stale_write: kit.StalePolicy | None = None
        held = proxy(self)
        self._guard = LazyGuard(lambda: held._core_for_agents())
        self._guard.open_unless_in_a_loop()

    @property
    @abstractmethod
    def core(self) -> CoherenceAdapterCore: ...

    @property
    @abstractmethod
    def _prefix(self) -> str: ...

    def _core_for_agents(self) -> CoherenceAdapterCore:
        """For a graph on this store that was given no core. `_guard` keeps it."""
        return self.core

    def _check_core(self, core: CoherenceAdapterCore) -> None:
        """For a graph on this store that was given one."""
        kit.require_one_ledger("This store", self.core.engine, core.engine)

    async def _aopen(self) -> None:
        await self._guard.aopen()

    @cached_property
    def _engine(self) -> kit.Engine:
        return self.core.engine

    def ledger_key(self, namespace: Namespace, key: str) -> str:
        """An item's key in the ledger: for `core.history`, `core.refused` and `effects=`."""
        name = self._prefix + item_name(namespace, key)
        kit.check_key(name, self._engine.policy.limits)
        return name

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Reads come first. The puts then commit together, or are all refused."""
        return self._run(ops)

    def abatch(self, ops: Iterable[Op]) -> Coroutine[Any, Any, list[Result]]:
        return kit.offload(self._run, list(ops))

    def get(
        self, namespace: Namespace, key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        if refresh_ttl is None:
            refresh_ttl = not self.ttl_config or self.ttl_config.get("refresh_on_read", True)
        found: Any = self._run((GetOp(namespace, str(key), refresh_ttl),))
        item: Item | None = found[0]
        return item

    def _run(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        force = _forced.get()
        if force is None:
            for op in ops:
                validate_op_namespace(op)
        place = locate(self._guard)
        if place is None:
            view = outside.current().view_of(self, self._engine)
        else:
            view = place.view_on(self._engine)
        writer, call = kit.writer_of(view), place if isinstance(place, Call) else None
        try:
            if len(ops) == 1 and not isinstance(ops[0], PutOp):
                return [self._answer(writer, call, ops[0])]
            # A get in the same batch can't be what a put rests on, so the puts are noted first.
            puts = {self.ledger_key(*op[:2]): op for op in ops if isinstance(op, PutOp)}
            changes = [self._change(writer, place, k, op, bool(force)) for k, op in puts.items()]
            results = [self._answer(writer, call, op) for op in ops]
            if changes:
                self._tell_callers(changes, self._commit(writer, changes))
            return results
        finally:
            if call and not call.hooked:
                call.conversation.publish(call)

    if TYPE_CHECKING:

        def put(
            self,
            namespace: Namespace,
            key: str,
            value: Mapping[str, Any],
            index: Literal[False] | list[str] | None = None,
            *,
            ttl: float | NotProvided | None = NOT_PROVIDED,
            force: bool = False,
        ) -> None:
            """Raises `StaleView` if the item has changed since the caller saw it, unless forced."""

        def delete(self, namespace: Namespace, key: str, *, force: bool = False) -> None: ...

        aput = kit.twin(put)  # type: ignore[arg-type]
        adelete = kit.twin(delete)  # type: ignore[arg-type]

    def _answer(self, writer: kit.Writer, call: Call | None, op: Op) -> Result:
        if isinstance(op, GetOp):
            key = self.ledger_key(op.namespace, op.key)
            if call:
                call.asked_for.add(key)
            return self._get(writer, key, op)
        if isinstance(op, SearchOp):
            self._note_search(writer, op, found := self._search(op))
            if call:
                call.found.update(head.key for head in found.heads)
            return found.hits
        if isinstance(op, ListNamespacesOp):
            return self._namespaces(op)
        if not isinstance(op, PutOp):
            raise InvalidInput(f"{type(op).__name__} is not an operation of a store.")
        return None

    def _note_search(self, writer: kit.Writer, op: SearchOp, found: Found) -> None:
        """A search that leaves nothing out has also read the absence of all else."""
        prefixes = tuple(self._prefix + start for start in name_prefixes(op.namespace_prefix))
        is_complete = not (op.filter or op.offset or len(found.hits) >= op.limit)
        writer.found(prefixes[0], found.heads, complete=prefixes if is_complete else ())
        if is_complete and not found.hid_some:
            listed = self._listed.setdefault(writer.observations, set())
            if len(listed) > outside.REMEMBERED_KEYS:
                listed.clear()
            listed.update(prefixes)

    def _was_listed(self, observations: kit.Observations, key: str) -> bool:
        listed = self._listed.get(observations)
        ends = range(len(self._prefix), key.find("/", len(self._prefix)) + 2)
        return bool(listed) and any(key[:end] in (listed or ()) for end in ends)

    def _change(
        self, writer: kit.Writer, place: object, key: str, op: PutOp, force: bool
    ) -> kit.Change:
        if op.value is None:
            change = writer.change(key, "forget", force=force)
        else:
            change = writer.change(key, "write", _as_dict(op.value), force=force, ttl=self._ttl(op))
        change.given = op
        change.on_stale_write = change.on_stale_write or self._on_stale_write
        if change.caller_saw is None:
            if op.value is not None and self._was_listed(writer.observations, key):
                return replace(change, expected=0)
        elif not change.caller_saw.looked and not _model_is_told(place):
            change.caller_saw = None  # Code that only ever puts means the last to win.
        elif isinstance(place, Call) and not (change.model_saw or change.caller_saw.wrote):
            task = place.task
            first = task.run.history_on(self._engine).replayed(task.position, key)
            if first and first.version < change.caller_saw.version:
                return replace(change, model_saw=first)
        return change

    def _tell_callers(self, changes: Sequence[kit.Change], heads: Mapping[str, kit.Head]) -> None:
        """A write by a graph or a task is also a write by the code that started it."""
        for observations in outside.current().with_creators(self):
            for change in changes:
                seen, version = observations.newest(change.key), heads[change.key].version
                if change.caller_saw and change.caller_saw.version == version:
                    continue
                listed = not seen and self._was_listed(observations, change.key)
                if listed or (seen and seen.version + 1 == version):
                    observations.move(change.key, kit.Seen(version, not seen or seen.looked, True))

    @abstractmethod
    def _get(self, writer: kit.Writer, key: str, op: GetOp) -> Item | None:
        """Return the current item, and count it as read."""

    @abstractmethod
    def _search(self, op: SearchOp) -> Found:
        """Current items only."""

    @abstractmethod
    def _namespaces(self, op: ListNamespacesOp) -> list[Namespace]: ...

    def _ttl(self, op: PutOp) -> float | None:
        """The seconds after which the ledger is to forget the item."""
        return None

    def _commit(self, writer: kit.Writer, changes: Sequence[kit.Change]) -> Mapping[str, kit.Head]:
        return writer.commit(changes)


def _as_dict(value: Any) -> dict[str, Any]:
    try:
        return dict(value)
    except (TypeError, ValueError):
        raise InvalidInput(f"A store's value is a dict, not {type(value).__name__}.") from None


def _model_is_told(place: object) -> bool:
    """A guarded tool call: its model knows what it wrote, and hears when a peer changes that."""
    return place is not None and not isinstance(place, Task) and getattr(place, "hooked", True)


for _name in ("search", "put", "delete"):
    setattr(GuardedStore, _name, _through_batch(getattr(BaseStore, _name)))
for _name in ("get", "search", "put", "delete"):
    setattr(GuardedStore, f"a{_name}", _Noted(kit.twin(getattr(GuardedStore, _name))))
for _name in ("get", "search", "put", "delete", "batch", "abatch"):
    setattr(GuardedStore, _name, _Noted(getattr(GuardedStore, _name)))
