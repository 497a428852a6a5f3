"""Background saves, kept in the ledger from the moment they are queued until they are stored.

So are the refused facts of any save that had no model to tell.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ccs_adapters.crewai.backends import as_json
from ccs_adapters.crewai.store import Caller, Store
from ccs_core import Conflict, InvalidInput, LedgerError
from ccs_core.kit import log, new_id

REFUSAL = "ccs_refusal"
"""Among a refused save's options: the id under which the core keeps its value."""

_OVER = "ccs_over"
_REFUSED = "-refused"
_RESTORE = "restore"
"""The name in which the core settles a refusal that it has restored."""


@dataclass(frozen=True)
class Unsaved:
    """A save that has not been stored: one in the background, or one that was refused."""

    contents: list[str]
    agent: str
    error: str | None
    """Why it failed. None if it is still running, or its process ended first."""


@dataclass
class Save:
    """One call of `remember` or `remember_many`, and what it rested on when it was made."""

    contents: list[str]
    options: dict[str, Any]
    """Scope, categories, metadata and so on, as CrewAI's pipeline takes them."""
    agent: str
    asked_after: int
    """The number of the latest forget when the save was asked for."""
    begun_after: int
    """The same, when the work that it records began. Lower only for a task's automatic save."""
    seen: dict[str, int] = field(default_factory=dict)
    automatic: bool = False
    error: str | None = None
    key: str | None = None
    """Where it is kept, if it runs in the background."""


def keep(store: Store, caller: Caller, save: Save) -> None:
    save.key = save.key or _new_key(store)
    try:
        store.bookkeeping_view(caller).write(save.key, as_json(vars(save)), force=True)
    except InvalidInput as why:  # It still runs. The entry only says that it is open.
        log.warning("A save by %r can't be kept for retry_saves(): %s", save.agent, why)
        empty = replace(save, contents=[], options={}, seen={}, error=None)
        store.bookkeeping_view(caller).write(save.key, vars(empty), force=True)


def is_open(store: Store, save: Save) -> bool:
    """False once a retry in another process has stored it."""
    return save.key is None or store.records.engine.keyspace.head(save.key).payload.exists


def advance(store: Store, caller: Caller, save: Save, remaining: list[str]) -> None:
    save.contents = remaining
    if save.key and remaining:
        keep(store, caller, save)
    elif save.key:
        store.bookkeeping_view(caller).forget(save.key, force=True)


def erase(store: Store, key: str | None) -> None:
    """Leave no second copy of a finished save's text, which a purge of its record would miss."""
    if key:
        with suppress(LedgerError):
            ledger = store.records.engine.ledger
            ledger.purge({key: ledger.head(key).version}, thorough=False)


def refused(
    store: Store, caller: Caller, save: Save, fact: str, conflict: Conflict, refusal: str | None
) -> None:
    """Keep one fact of a save for `retry_saves`, since there is no model to save it again."""
    kept = replace(
        save,
        contents=[fact],
        options=save.options | {REFUSAL: refusal, _OVER: conflict.key},
        seen=save.seen or store.seen_by(caller),
        error=f"{type(conflict).__name__}: {conflict}",
        key=_new_key(store) + _REFUSED,
    )
    keep(store, caller, kept)


def drop(store: Store, caller: Caller, is_over: Callable[[str, str], bool]) -> None:
    """Drop refused saves. `is_over` gets the author of each, and the key that stood in its way."""
    ledger = store.records.engine.ledger
    for key in (key for key in ledger.keys(_prefix(store)) if key.endswith(_REFUSED)):
        value = ledger.head(key).payload.value()
        if value and value["contents"] and is_over(value["agent"], value["options"][_OVER]):
            store.bookkeeping_view(caller).forget(key, force=True)
            erase(store, key)


def failed(store: Store, caller: Caller, save: Save, error: BaseException) -> None:
    if not save.key:
        return
    log.error(
        "A background save by %r failed (%s). Its %d facts are kept: see unsaved() and "
        "retry_saves().",
        *(save.agent, type(error).__name__, len(save.contents)),
    )
    save.error = f"{type(error).__name__}: {error}"
    with suppress(LedgerError), store.records.locked():  # At worst it is kept without the cause.
        if is_open(store, save):
            keep(store, caller, save)
            caller.trace("failed-save", save.key, error=type(error).__name__)


def entries(store: Store) -> list[Save]:
    """Oldest first. A refused save that has been restored is over, and is erased here."""
    ledger = store.records.engine.ledger
    heads = ledger.heads(ledger.keys(_prefix(store)))
    kept = (head.payload.value() for _, head in sorted(heads.items()) if head.payload.exists)
    saves = [Save(**value) for value in kept if value["contents"]]
    if not any(save.options.get(REFUSAL) for save in saves):
        return saves
    restored = store.records.engine.open_refusals.settled_by(_RESTORE)
    for save in saves:
        if save.key and save.options.get(REFUSAL) in restored:
            advance(store, store.application, save, [])
            erase(store, save.key)
    return [save for save in saves if save.contents]


def _new_key(store: Store) -> str:
    return f"{_prefix(store)}{time.time_ns():020}-{new_id()}"


def _prefix(store: Store) -> str:
    return store.records.side_key("saves/")
