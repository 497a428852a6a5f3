"""Background saves, kept in the ledger from the moment they are queued until they are stored."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from ccs_adapters.crewai.backends import as_json
from ccs_adapters.crewai.store import Caller, Store
from ccs_core import LedgerError
from ccs_core.ledger.model import new_id
from ccs_core.log import log


@dataclass(frozen=True)
class Unsaved:
    """A background save that has not been stored."""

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
    save.key = save.key or f"{_prefix(store)}{time.time_ns():020}-{new_id()}"
    store.keeper(caller).write(save.key, as_json(asdict(save)), force=True)


def is_open(store: Store, save: Save) -> bool:
    """False once a retry in another process has stored it."""
    return save.key is None or store.records.engine.keyspace.head(save.key).payload.exists


def advance(store: Store, caller: Caller, save: Save, remaining: list[str]) -> None:
    save.contents = remaining
    if save.key and remaining:
        keep(store, caller, save)
    elif save.key:
        store.keeper(caller).forget(save.key, force=True)


def erase(store: Store, save: Save) -> None:
    """Leave no second copy of a finished save's text, which a purge of its record would miss."""
    if save.key:
        with suppress(LedgerError):
            ledger = store.records.engine.ledger
            ledger.purge({save.key: ledger.head(save.key).version}, thorough=False)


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
    """Oldest first."""
    ledger = store.records.engine.ledger
    heads = ledger.heads(ledger.keys(_prefix(store)))
    return [
        Save(**head.payload.value()) for _, head in sorted(heads.items()) if head.payload.exists
    ]


def _prefix(store: Store) -> str:
    return store.records.side_key("saves/")
