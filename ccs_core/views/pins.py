"""Pinned keys, whose values go back into a prompt that compaction has dropped them from."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from ccs_core.concurrency import keep_off_loop
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import Head
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError
from ccs_core.protocol.values import RESERVED

PINS = f"{RESERVED}pins/"
"""A pin is the key `PINS + key`, which holds its options."""

_MAX_AGE = 5.0


class Pin(NamedTuple):
    head: Head
    always: bool
    agents: Sequence[str] | None


def load_pins(ledger: Ledger) -> list[Pin]:
    """Oldest first, which is the order in which they share the budget."""
    marks = [mark for mark in ledger.heads_under(PINS) if mark.payload.exists]
    marks.sort(key=lambda mark: (mark.created_at, mark.key))
    options = {mark.key.removeprefix(PINS): mark.payload.plain() for mark in marks}
    heads = ledger.heads(options) if options else {}
    return [Pin(heads[key], bool(its["always"]), its["agents"]) for key, its in options.items()]


class PinCache:
    """Spares model calls a query. Another process's pins arrive within a few seconds of use."""

    changes = 0
    """How often this process has pinned or unpinned, through any core."""

    def __init__(self) -> None:
        self._pins: list[Pin] = []
        self._changes = -1
        self._loaded_at = 0.0

    @property
    def known_empty(self) -> bool:
        return not self._pins and self._changes == PinCache.changes

    def get(self, ledger: Ledger, *, afresh: bool = False) -> list[Pin]:
        if afresh or self._changes != PinCache.changes:
            self._load(ledger)
        elif time.monotonic() - self._loaded_at > _MAX_AGE:
            self._loaded_at = time.monotonic()
            keep_off_loop(lambda: self._load(ledger))
        return self._pins

    def _load(self, ledger: Ledger) -> None:
        changes, self._loaded_at = PinCache.changes, time.monotonic()
        try:
            self._pins = load_pins(ledger)
        except LedgerError as error:
            log.warning("The pins can't be read, so the last known ones apply: %s", error)
        self._changes = changes
