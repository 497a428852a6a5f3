"""`coherent`: put guarded methods on the object, in front of its class's own."""

from functools import partial
from typing import TypeVar

from mem0 import AsyncMemory, Memory

from ccs_adapters.mem0 import seams
from ccs_adapters.mem0.adds import name_the_dead
from ccs_adapters.mem0.methods import guarded_methods
from ccs_adapters.mem0.records import Records
from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.calls import Guard
from ccs_core.kit import (
    Coverage,
    Entry,
    StalePolicy,
    announce,
    check_core,
    check_label,
    check_stale_policy,
    keep_off_loop,
    patch_in_place,
    quote,
    require_one_ledger,
)

T = TypeVar("T")

_GUARD = "_ccs_records"


def coherent(
    memory: T,
    *,
    core: CoherenceAdapterCore | None = None,
    name: str | None = None,
    on_stale_write: StalePolicy | None = None,
) -> T:
    """Guard a `Memory` or an `AsyncMemory` in place, and return it.

    `name` tells its vector store from another of the same kind, with the same collection, on
    another server. All who share the store must pass the same name.
    """
    seams.check()
    _check("coherent", memory)
    if on_stale_write is not None:
        check_stale_policy(on_stale_write)
    check_core(core)
    if name is not None:
        check_label("name=", name)
    if records := getattr(memory, _GUARD, None):
        if core:
            require_one_ledger("This memory", records.engine, core.engine)
        records.on_stale_write = on_stale_write or records.on_stale_write
        return memory
    records = Records(memory, core, name, on_stale_write)
    again = partial(coherent, core=records.core, name=name, on_stale_write=on_stale_write)
    patch_in_place(memory, guarded_methods(records) | {_GUARD: records}, again)
    keep_off_loop(partial(name_the_dead, records))
    announce(Guard(core=records.core), coverage(memory))
    return memory


def coverage(memory: object) -> Coverage:
    """Whether the memory is guarded, and if not, the line that would guard it."""
    _check("coverage", memory)
    what = f"the mem0 collection {quote(vars(memory)['collection_name'])}"
    if lacks_the_line(memory):
        note = "an update can undo a peer's text or delete"
        return Coverage(what, [Entry(what, "unguarded", note, "memory = coherent(memory)")])
    if vars(memory)[_GUARD].has_a_twin():
        note = "another Memory has this FAISS folder open, and each saves over the other's file"
        return Coverage(what, [Entry(what, "unguarded", note, "Use one Memory for each folder.")])
    return Coverage(what, [Entry(what, "guarded")])


def lacks_the_line(memory: object) -> bool:
    return not hasattr(memory, _GUARD)


def _check(function: str, memory: object) -> None:
    if not isinstance(memory, Memory | AsyncMemory):
        raise InvalidInput(
            f"{function} takes mem0's Memory or AsyncMemory, not a {type(memory).__name__}. For "
            "the hosted MemoryClient, put guard_store in front of its get, update and delete."
        )
