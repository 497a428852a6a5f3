"""What a write makes of an earlier refusal: it repairs it, or undoes a peer's change again."""

from typing import NamedTuple

from ccs_core.ledger.model import Head, Write
from ccs_core.protocol.changes import Delta, Lack
from ccs_core.protocol.repair import dropped, is_repair
from ccs_core.protocol.repair_wording import spells
from ccs_core.protocol.seen import Repair, Seen
from ccs_core.protocol.statements import clauses
from ccs_core.protocol.values import Payload
from ccs_core.views.engine import Engine
from ccs_core.views.repairs import repair_of


class Refused(NamedTuple):
    """The values of an earlier refusal that gave a repair."""

    seen: Payload
    refused: Payload
    base: Head
    """What `refused` was made from: `seen`, or else the repair of a still earlier refusal."""
    theirs: Head

    def offered(self, engine: Engine) -> Payload | None:
        return repair_of(engine, self.base.payload, self.theirs, self.refused)

    def is_repaired_by(self, engine: Engine, write: Payload) -> bool:
        if write.digest == self.refused.digest:
            return False
        if is_repair(self.seen, self.theirs.payload, self.refused, write):
            return True
        offered = self.offered(engine)
        return offered is not None and offered.digest == write.digest

    def keeps_first_peer(self, write: Payload) -> bool:
        """Whether the write keeps the first peer's change, if not the second's."""
        return is_repair(self.seen, self.base.payload, self.refused, write)

    def undone_by(self, write: Payload, current: Payload) -> Lack | None:
        """The part of the peers' change that the write drops."""
        return dropped(self.seen, self.theirs.payload, current, self.refused, write)

    def repair_again(self, engine: Engine, write: Payload, head: Head) -> Payload | None:
        """The refused change merged into `head`, unless the write has a further change in it."""
        if clauses(write) - clauses(self.refused):
            return None
        if write != self.refused and Delta(self.seen, write).counts:
            return None  # The number may be its own increment, and not the earlier repair's.
        return repair_of(engine, self.base.payload, head, self.refused)


def as_refused(engine: Engine, key: str, open_: Repair) -> Refused | None:
    """None also if the key has been forgotten since, or a value is no longer kept."""
    ledger = engine.ledger
    kept = ledger.refusals.write(open_.refusal) if open_.offered else None
    if kept is None or not kept.payload.exists or ledger.tombstones(key, after=open_.since):
        return None
    versions = (open_.since, open_.over, kept.rested_on or 0)
    seen, theirs, base = (ledger.payload(key, version) for version in versions)
    if seen is None or theirs is None or base is None:
        return None
    return Refused(seen, kept.payload, Head(key, versions[2], base), Head(key, open_.over, theirs))


def undoes_peers(engine: Engine, open_: Repair, write: Write) -> bool:
    """Whether a write that was let through drops what its writer was warned not to."""
    then = as_refused(engine, write.key, open_._replace(offered=True))
    return bool(then and write.payload.exists and then.undone_by(write.payload, write.over.payload))


def is_offered(engine: Engine, key: str, seen: Seen | None, text: str) -> bool:
    """Whether a model's text is the whole value that its open refusal told it to write."""
    then = as_refused(engine, key, seen.repair) if seen and seen.repair else None
    offered = then.offered(engine) if then else None
    return offered is not None and spells(text, offered.plain())


def peers_counted(engine: Engine, key: str, open_: Repair) -> bool:
    """Whether the change that a writer missed may have been an increment."""
    seen, theirs = (engine.ledger.payload(key, version) for version in (open_.since, open_.over))
    return seen is None or theirs is None or bool(Delta(seen, theirs).counts)
