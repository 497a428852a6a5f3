"""Recording each message that leaves a conversation's prompt once, however many runs it has.

A new run finds all that a limit hides, and can't tell which of it is news. So it looks for its
conversation's last record: in this process if that is seconds old, and else in the ledger.
"""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ccs_core.ledger.chained_texts import CHAINED, packed, unpacked
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.texts import KeptText
from ccs_core.protocol.errors import LedgerError
from ccs_core.protocol.values import utf8

_CHAIN = 256
"""Retention takes a chain's oldest text first, and the rest are lost with it. So chains end."""
_TURNOVERS = 4
"""A chain also ends once it holds this many times the prompt."""
_TAIL = 32
_IDLE_SECONDS = 3600
_RECENT, _RECENT_SECONDS = 256, 10
_NEWEST = "SELECT id FROM {ccs}texts WHERE id > ? AND id < ? ORDER BY id DESC LIMIT ?"


class _Record(NamedTuple):
    """Messages go by their `hash`, so that no text stays in memory."""

    id: str
    dropped: frozenset[int]
    """The last of them. An adapter may show only so much of what is hidden."""
    left: dict[int, int]
    """With their positions."""
    chain: int
    chain_chars: int
    at: float

    @classmethod
    def of(cls, text: KeptText, stored: KeptText, base: "_Record | None") -> "_Record":
        left = {hash(message): at for at, message in enumerate(text.after)}
        chars = sum(map(len, stored.after))
        chain = (base.chain + 1, base.chain_chars + chars) if base else (1, 0)
        return cls(
            text.id, frozenset(map(hash, text.before[-_TAIL:])), left, *chain, time.monotonic()
        )

    def leads_to(self, messages: set[int]) -> bool:
        """Two conversations can have one name. Our own words may have gone from the right one."""
        mine = self.dropped | self.left.keys()
        return self.dropped <= messages and 2 * len(mine & messages) > len(mine)


_recent: WeakKeyDictionary[Ledger, dict[str, _Record]] = WeakKeyDictionary()


class CompactionLog:
    """That of one agent in one run."""

    def __init__(self, ledger: Ledger, conversation: str) -> None:
        self._ledger = ledger
        self._prefix = CHAINED + hashlib.sha256(utf8(conversation)).hexdigest()[:10]
        self._last: _Record | None = None

    def resume(self, dropped: Sequence[str], prompt: Sequence[str]) -> Sequence[str]:
        """Those of the dropped messages that no earlier run has recorded."""
        hashes = list(map(hash, dropped))
        last = self._last = self._find({*hashes, *map(hash, prompt)})
        if last is None:
            return dropped
        known = max((at for at, one in enumerate(hashes) if one in last.dropped), default=-1)
        if known < 0:  # What it dropped has been said again. What it left comes right after.
            known = next((at for at, one in enumerate(hashes) if one in last.left), len(hashes)) - 1
        return [m for at, m in enumerate(dropped) if at > known or hashes[at] in last.left]

    def keep(self, dropped: Sequence[str], left: Sequence[str], *, since: float) -> str:
        """Returns the text's id. Never waits for the ledger."""
        id_ = f"{self._prefix}{time.time_ns() // 1000:013x}{os.urandom(2).hex()}"
        text, base = KeptText(id_, dropped, left), self._last
        if base and (
            base.chain >= _CHAIN
            or base.chain_chars > _TURNOVERS * sum(map(len, left))
            or base.at < time.monotonic() - _IDLE_SECONDS
        ):
            base = None
        stored = packed(text, base.id, base.left) if base else packed(text, "", {})
        self._ledger.texts.keep(stored, since=since)
        recent = _recent.setdefault(self._ledger, {})
        if len(recent) >= _RECENT:
            recent.clear()
        self._last = recent[self._prefix] = _Record.of(text, stored, base)
        return id_

    def _find(self, messages: set[int]) -> _Record | None:
        last = _recent.get(self._ledger, {}).get(self._prefix)
        if last and last.at > time.monotonic() - _RECENT_SECONDS and last.leads_to(messages):
            return last
        with suppress(LedgerError):
            return next((one for one in reversed(self._saved()) if one.leads_to(messages)), None)
        return None

    def _saved(self) -> list[_Record]:
        ledger = self._ledger
        ledger.texts.flush(wait=False)
        rows = ledger.database.rows(_NEWEST, self._prefix, self._prefix + "g", _CHAIN)
        stored = {text.id: text for text in sorted(ledger.texts.find(id_ for (id_,) in rows))}
        records: dict[str, _Record] = {}
        for text in unpacked(stored.values()):
            base = records.get(stored[text.id].after[0])
            records[text.id] = _Record.of(text, stored[text.id], base)
        return list(records.values())
