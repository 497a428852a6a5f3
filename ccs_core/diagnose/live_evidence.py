"""A ledger's evidence, brought up to date with the stores that can be reached from here.

The ledger learns of an outside deletion when the item is next read. After a wipe nobody may have
read anything yet, so the doctor looks for itself, and records what it finds as a reader would.
"""

from collections.abc import Iterable
from contextlib import suppress

from ccs_core.diagnose.evidence import LedgerEvidence
from ccs_core.diagnose.reach import reach
from ccs_core.log import log
from ccs_core.sources.source import Source, source_prefix
from ccs_core.views.engine import Engine
from ccs_core.views.stale import renamed_to

LOOKED_AT = 20_000
"""A store of which the ledger knows more items than this is left to the audit."""

_PAGE = 256


class LiveEvidence(LedgerEvidence):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.ledger)
        self._engine = engine
        self._reached: dict[str, Source] = {}
        """The engine holds them only weakly."""
        for prefix in engine.ledger.source_prefixes():
            source = reach(engine, prefix)
            try:
                if isinstance(source, Source) and self._catch_up(source):
                    self._reached[prefix] = source
            except Exception as error:  # The user's own code may raise anything.
                log.warning("The store of %r can't be looked at: %r", prefix, error)

    def _catch_up(self, source: Source) -> bool:
        """Files are read, since they get cut short. For other stores one listing has to do."""
        statuses = self._ledger.statuses_under(source.prefix)
        keys = [one.key for one in statuses if one.exists and not (one.unfinished or one.expired)]
        if len(keys) > LOOKED_AT:
            return False
        if keys and not source.holds_files:
            listed = set(map(source.key, source.items("")))
            keys = [key for key in keys if key not in listed]
        for start in range(0, len(keys), _PAGE):
            self._engine.keyspace.heads(keys[start : start + _PAGE])
        return True

    def existing(self, prefix: str) -> Iterable[str]:
        if source := self._reached.get(source_prefix(prefix)):
            with suppress(Exception):
                return list(map(source.key, source.items(source.item(prefix))))
        return super().existing(prefix)

    def was_renamed(self, key: str) -> bool:
        return source_prefix(key) in self._reached and renamed_to(self._engine, key) is not None
