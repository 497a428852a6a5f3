"""Acting on one of the doctor's findings: undoing its damage, or silencing it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ccs_core.diagnose.casebook import Case
from ccs_core.diagnose.doctor import all_cases
from ccs_core.diagnose.evidence import DISMISSED, LedgerEvidence
from ccs_core.diagnose.live_evidence import LiveEvidence
from ccs_core.diagnose.mends import Mend, Redirect, Refill, Unmendable
from ccs_core.diagnose.reach import reaching
from ccs_core.diagnose.settings import Settings
from ccs_core.ledger.model import Head, new_id
from ccs_core.protocol.errors import Conflict, InvalidInput
from ccs_core.protocol.merge import Unmergeable
from ccs_core.protocol.records import Author
from ccs_core.views.engine import Engine
from ccs_core.views.writer import Writer

UNDO = "undo"


@dataclass(frozen=True)
class Undone:
    restored: dict[str, int] = field(default_factory=dict)
    """Key → its new version."""
    waiting: list[str] = field(default_factory=list)
    """Those whose store can't be reached from here. It gets the value at its next guarded use."""
    left: dict[str, str] = field(default_factory=dict)
    """Key → why it was left as it is."""


def undo(engine: Engine, id_: str) -> Undone:
    (case,) = _cases(engine, [id_], Settings())
    if not case.mends:
        raise InvalidInput(f"{id_} has nothing to undo. {case.first.fix}")
    done, kept_back = Undone(), set[str]()
    writer = Writer(engine, Author(UNDO, new_id()))
    for mend in case.mends:
        try:
            if mend.key in done.left:
                continue
            if mend.key in kept_back:
                raise Unmendable("its value could not be moved")
            head = _apply(writer, mend)
        except (Unmendable, Unmergeable, Conflict, InvalidInput) as why:
            done.left[mend.key] = str(why) or "its class refuses the mended value"
            kept_back.update([mend.wrong] if isinstance(mend, Redirect) else [])
            continue
        done.restored[mend.key] = head.version
        if head.unfinished or isinstance(mend, Refill):
            done.waiting.append(mend.key)
    return done


def dismiss(engine: Engine, ids: Sequence[str], settings: Settings) -> None:
    for case in _cases(engine, ids, settings) if ids else ():
        engine.ledger.set_fact(DISMISSED + case.id, repr(case.last_at))


def undismiss(engine: Engine, ids: Sequence[str]) -> None:
    dismissed = LedgerEvidence(engine.ledger).dismissed()
    for id_ in ids:
        if id_ not in dismissed:
            these = ", ".join(dismissed) or "none"
            raise InvalidInput(f"{id_!r} is not dismissed. These are: {these}.")
        engine.ledger.set_fact(DISMISSED + id_, "")


def _cases(engine: Engine, ids: Sequence[str], settings: Settings) -> list[Case]:
    casebook, found = all_cases(LiveEvidence(engine), settings), []
    for id_ in ids:
        if not isinstance(id_, str) or (case := casebook.find(id_)) is None:
            raise InvalidInput(f"There is no finding {id_!r} now. `ccs doctor` lists their ids.")
        found.append(case)
    return found


def _apply(writer: Writer, mend: Mend) -> Head:
    engine = writer.engine
    with reaching(engine, mend.key), engine.ledger.locks.hold([mend.key]):
        now = engine.keyspace.head(mend.key)
        if isinstance(mend, Refill) and now.unfinished:
            raise Unmendable("a change of it is still waiting for its store")
        if not now.payload.kept:
            raise Unmendable("the ledger has no copy of what it holds now")
        change = writer.change(mend.key, UNDO, expected=now.version * now.payload.exists)
        writer.commit([replace(change, payload=mend.applied_to(engine, now))])
    return engine.ledger.head(mend.key)
