"""Which storage this is, and which ledger guards it. Every kind of store asks here."""

import gc
import time
from pathlib import Path
from weakref import WeakKeyDictionary, WeakValueDictionary

from ccs_core.core import CoherenceAdapterCore, default_core, is_open
from ccs_core.ledger.marker_file import marker_path
from ccs_core.log import log
from ccs_core.sources.source import in_memory_name
from ccs_core.stores.marker import Claim, claim
from ccs_core.stores.shared import warn_if_local

_users: WeakValueDictionary[str, object] = WeakValueDictionary()
_cores: WeakKeyDictionary[object, CoherenceAdapterCore] = WeakKeyDictionary()
_warned_of: set[str] = set()


def claim_storage(
    kind: str,
    core: CoherenceAdapterCore | None,
    *,
    name: str | None = None,
    path: Path | None = None,
    server: str | None = None,
) -> Claim:
    """The core that guards a storage, and the name for its `Source`. `core` is the user's, if any.

    With `path`, the storage is on disk, and a marker beside it has both. `name` is an address or
    the user's own name, and comes first. With neither, the storage dies with its object.
    `server` says that several hosts can reach it, and is what to call it in a warning.
    """
    asked, by_name = core, not name
    if path is not None:
        core, marked = claim(marker_path(path), kind, core)
        name = name or marked
    core = core or default_core()
    if server and (path is None or core.engine.ledger.database.is_local):
        warn_if_local(server, asked or default_core(), by_name=by_name)
    return Claim(core, name or in_memory_name(kind))


def rival_of(name: str, core: CoherenceAdapterCore, user: object) -> CoherenceAdapterCore | None:
    """A core on another ledger that guards `name` in this process. No marker on disk shows that.

    If there is none, `core` counts as its guard for as long as `user` lives.
    """

    def rival() -> CoherenceAdapterCore | None:
        other = _cores.get(first, core) if (first := _users.get(name)) else core
        differs = other.engine.ledger.instance != core.engine.ledger.instance
        return other if differs and is_open(other) else None

    # One that the app has let go of is no rival, but a cycle or a worker may still hold it.
    for pause in (0, 0.05, 0.25):
        if rival():
            time.sleep(pause)
            gc.collect()
    if (found := rival()) is None:
        _users[name], _cores[user] = user, core
    return found


def warn_of_a_rival(name: str, core: CoherenceAdapterCore, user: object) -> None:
    """Only a warning, since two storages may have been given one name."""
    if name not in _warned_of and (rival := rival_of(name, core, user)):
        _warned_of.add(name)
        log.warning(
            "The store %r is guarded by two ledgers, %s and %s, which miss each other's writes. "
            "Use one core. If these are two stores, give each a name.",
            *(name, rival.url, core.url),
        )
