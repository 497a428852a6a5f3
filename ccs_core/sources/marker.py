"""The marker beside a store on disk: its name, and the one ledger that guards it.

Without it, two processes started in different folders would each guard the store with a ledger
of their own, and neither would see the other's writes.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ccs_core.core import CoherenceAdapterCore, default_core
from ccs_core.ledger.model import new_id
from ccs_core.ledger.urls import default_url, named_url, sqlite_path
from ccs_core.protocol.errors import InvalidInput

_FORMAT = 1


class Claim(NamedTuple):
    core: CoherenceAdapterCore
    name: str
    """The name for the store's `Source`."""


def marker_path(storage: Path) -> Path:
    """For a store that is the file or the folder `storage`."""
    storage = storage.resolve()
    return storage.with_name(f".{storage.name}.ccs")


def claim(
    marker: Path, kind: str, core: CoherenceAdapterCore | None, *, root: Path | None = None
) -> Claim:
    """Find the core that guards a store, or make `core` (else the default one) its guard.

    The default ledger goes under `root`, or else under the working folder.
    """
    named = core.engine.named if core else named_url(None) is not None
    if not marker.exists():
        chosen = core or default_core(named_url(None) or default_url(root))
        name = f"{kind}-{new_id()}"
        if chosen.url == "memory://":  # No other process could follow a marker to it.
            return Claim(chosen, f"{kind}:{marker}")
        _create(marker, name, chosen)
    name, url, ledger_id = _read(marker)
    if named:
        core = core or default_core()
    elif core is None or core.engine.ledger.id != ledger_id:
        path = sqlite_path(url)
        if path is None or path.exists():
            core = core.engine.sibling(url) if core else default_core(url)
        else:  # Moved along with the store, or deleted.
            core = core or default_core(default_url(root))
    if core.engine.ledger.id == ledger_id:
        return Claim(core, name)
    path = sqlite_path(url)
    gone = core.url == url or (path is not None and not path.exists())
    if gone or core.engine.ledger.facts().get("copied-from") == ledger_id:
        _create(marker, name, core, replace=True)
        return Claim(core, name)
    raise InvalidInput(
        f"This store is guarded by the ledger {url}, not by {core.url}. Two ledgers would miss "
        f"each other's writes. Use that one, or stop all its users and delete {marker}."
    )


def _create(marker: Path, name: str, core: CoherenceAdapterCore, *, replace: bool = False) -> None:
    content = {"format": _FORMAT, "name": name, "url": core.url, "ledger": core.engine.ledger.id}
    draft = marker.with_name(f"{marker.name}-{new_id()}")
    try:
        marker.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding="utf-8") as file:
            json.dump(content, file)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileExistsError):  # Another process was first, and its marker counts.
            (os.replace if replace else os.link)(draft, marker)
    except OSError as error:
        raise InvalidInput(f"The marker {marker} can't be written: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _read(marker: Path) -> tuple[str, str, str]:
    try:
        content = json.loads(marker.read_bytes())
        if content["format"] != _FORMAT:
            raise InvalidInput(f"The marker {marker} is from a newer ccs-adapters. Upgrade.")
        return str(content["name"]), str(content["url"]), str(content["ledger"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InvalidInput(
            f"The marker {marker} is unreadable ({error!r}). Restore it, or stop all users of the "
            "store and delete it."
        ) from error
