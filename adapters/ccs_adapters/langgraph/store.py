"""What `CCSStore` and a wrapped store share: each get is a read, and each put rests on one."""

from abc import abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Literal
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
from ccs_core.concurrency import Uncopied, offload, twin
from ccs_core.core import CoherenceAdapterCore, require_one_ledger
from ccs_core.ledger.model import Head
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.values import check_key
from ccs_core.views.change import Change
from ccs_core.views.engine import Engine
from ccs_core.views.observations import Observations
from ccs_core.views.policy import StalePolicy
from ccs_core.views.view import View, observe, trace_search, writer_of
from ccs_core.views.writer import Writer

_forced: ContextVar[bool | None] = ContextVar("ccs_langgraph_forced", default=None)
"""None unless `search`, `put` or `delete` is on its way to `batch`."""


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


class GuardedStore(BaseStore, Uncopied):
    """One that is made in an event loop opens its ledger at its first use, off that loop."""

    def __init__(self) -> None:
        seams.verify()
        self._listed: WeakKeyDictionary[Observations, set[str]] = WeakKeyDictionary()
        self._on_stale_write: StalePolicy | None = None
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
        require_one_ledger("This store", self.core.engine, core.engine)

    async def _aopen(self) -> None:
        await self._guard.aopen()

    @cached_property
    def _engine(self) -> Engine:
        return self.core.engine

    def ledger_key(self, namespace: Namespace, key: str) -> str:
        """An item's key in the ledger: for `core.history`, `core.refused` and `effects=`."""
        name = self._prefix + item_name(namespace, key)
        check_key(name, self._engine.policy.limits)
        return name

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Reads come first. The puts then commit together, or are all refused."""
        return self._run(ops)

    def abatch(self, ops: Iterable[Op]) -> Coroutine[Any, Any, list[Result]]:
        return offload(self._run, list(ops))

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
        call = place if isinstance(place, Call) else None
        try:
            if len(ops) == 1 and not isinstance(ops[0], PutOp):
                return [self._answer(view, call, ops[0])]
            # A get in the same batch can't be what a put rests on, so the puts are noted first.
            puts = {self.ledger_key(*op[:2]): op for op in ops if isinstance(op, PutOp)}
            changes = [self._change(view, place, k, op, bool(force)) for k, op in puts.items()]
            results = [self._answer(view, call, op) for op in ops]
            if changes:
                self._tell_callers(changes, self._commit(writer_of(view), changes, puts))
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

        async def aput(
            self,
            namespace: Namespace,
            key: str,
            value: Mapping[str, Any],
            index: Literal[False] | list[str] | None = None,
            *,
            ttl: float | NotProvided | None = NOT_PROVIDED,
            force: bool = False,
        ) -> None: ...

        async def adelete(self, namespace: Namespace, key: str, *, force: bool = False) -> None: ...

    def _answer(self, view: View, call: Call | None, op: Op) -> Result:
        if isinstance(op, GetOp):
            key = self.ledger_key(op.namespace, op.key)
            if call:
                call.asked_for.add(key)
            return self._get(view, key, op)
        if isinstance(op, SearchOp):
            hits, hid_some = self._search(view, op)
            keys = [self.ledger_key(hit.namespace, hit.key) for hit in hits]
            if call:
                call.found.update(keys)
            self._note_search(view, op, keys, hid_some)
            return hits
        if isinstance(op, ListNamespacesOp):
            return self._namespaces(op)
        if not isinstance(op, PutOp):
            raise InvalidInput(f"{type(op).__name__} is not an operation of a store.")
        return None

    def _note_search(self, view: View, op: SearchOp, hits: list[str], hid_some: bool) -> None:
        """A search that leaves nothing out has also read the absence of all else."""
        writer = writer_of(view)
        prefixes = tuple(self._prefix + start for start in name_prefixes(op.namespace_prefix))
        trace_search(view, prefixes[0], hits)
        if op.filter or op.offset or len(hits) >= op.limit:
            return
        held = {key for key in writer.observations.all() if key.startswith(prefixes)}
        if missing := held.difference(hits):
            for head in self._engine.keyspace.heads(missing).values():
                if not head.payload.exists:
                    observe(view, head)
        if not hid_some:
            listed = self._listed.setdefault(writer.observations, set())
            if len(listed) > outside.REMEMBERED_KEYS:
                listed.clear()
            listed.update(prefixes)

    def _was_listed(self, observations: Observations, key: str) -> bool:
        listed = self._listed.get(observations)
        ends = range(len(self._prefix), key.find("/", len(self._prefix)) + 2)
        return bool(listed) and any(key[:end] in (listed or ()) for end in ends)

    def _change(self, view: View, place: object, key: str, op: PutOp, force: bool) -> Change:
        writer = writer_of(view)
        if op.value is None:
            change = writer.change(key, "forget", force=force)
        else:
            change = writer.change(key, "write", _as_dict(op.value), force=force, ttl=self._ttl(op))
        change.on_stale_write = change.on_stale_write or self._on_stale_write
        if change.caller_saw is None:
            if op.value is not None and self._was_listed(writer.observations, key):
                return replace(change, expected=0)
        elif not change.caller_saw.looked and not _model_is_told(place):
            return replace(
                change, caller_saw=None
            )  # Code that only ever puts means the last to win.
        elif isinstance(place, Call) and not (change.model_saw or change.caller_saw.wrote):
            task = place.task
            first = task.graph.run.history_on(self._engine).replayed(task.position, key)
            if first and first.version < change.caller_saw.version:
                return replace(change, model_saw=first)
        return change

    def _tell_callers(self, changes: Sequence[Change], heads: Mapping[str, Head]) -> None:
        """A write by a graph or a task is also a write by the code that started it."""
        for observations in outside.current().with_creators(self):
            for change in changes:
                seen, version = observations.newest(change.key), heads[change.key].version
                if change.caller_saw and change.caller_saw.version == version:
                    continue
                if (
                    seen.version + 1 == version
                    if seen
                    else self._was_listed(observations, change.key)
                ):
                    observations.move(change.key, Seen(version, not seen or seen.looked, True))

    @abstractmethod
    def _get(self, view: View, key: str, op: GetOp) -> Item | None:
        """Return the current item, and count it as read."""

    @abstractmethod
    def _search(self, view: View, op: SearchOp) -> tuple[list[SearchItem], bool]:
        """Return current items only, and count them as read.

        Also says whether items may be left out for another reason than a filter or a limit.
        """

    @abstractmethod
    def _namespaces(self, op: ListNamespacesOp) -> list[Namespace]: ...

    def _ttl(self, op: PutOp) -> float | None:
        """The seconds after which the ledger is to forget the item."""
        return None

    def _commit(
        self, writer: Writer, changes: Sequence[Change], puts: Mapping[str, PutOp]
    ) -> Mapping[str, Head]:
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
    setattr(GuardedStore, f"a{_name}", _Noted(twin(getattr(GuardedStore, _name))))
for _name in ("get", "search", "put", "delete", "batch", "abatch"):
    setattr(GuardedStore, _name, _Noted(getattr(GuardedStore, _name)))
