"""How a write-through ends, for values and for lists alike: it is marked, or taken back."""

from collections.abc import Sequence

from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import Head, Write
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError, OutcomeUnknown
from ccs_core.protocol.records import Author


def mark_applied(ledger: Ledger, applied: Sequence[Head]) -> bool:
    """The store has these versions. Returns False if a peer has written over one meanwhile.

    Not flushed to disk: a mark that a power cut loses is made again from the store's content.
    """
    try:
        return not applied or ledger.applies.mark(applied, durable=False)
    except LedgerError as error:  # Both hold the value, so the write stands.
        cause = str(error).removesuffix(" Nothing was written.")
        log.warning("A write is applied, and will be marked at the next access: %s", cause)
        return True


def take_back(
    ledger: Ledger,
    author: Author,
    writes: Sequence[Write],
    keep: Sequence[Write],
    *,
    undo: bool = True,
) -> bool | None:
    """The store raised. Keep the values as refused, and `undo` the writes in the ledger.

    Returns whether they were undone. None if we have lost the lock, and a peer finishes them.
    """
    try:
        if ledger.applies.taken_over(writes):
            log.warning("A write of %r lost its lock. A peer has taken it over.", writes[0].key)
            return None
        if keep:
            ledger.refusals.keep(author, "source_failed", keep)
        return undo and ledger.applies.abort(writes)
    except LedgerError as error:
        raise OutcomeUnknown(
            f"The store did not save a write, and the ledger {ledger.url} could not take it back, "
            "so it may yet be applied. Read the key before you write again."
        ) from error


def report_failure(ledger: Ledger, author: Author, writes: Sequence[Write], undone: bool) -> None:
    fate = "The value is kept as refused." if undone else "It will be tried again."
    for write in writes:
        said = fate if write.payload.kept else "The ledger can't keep the value."
        log.error("The store failed to save %r. %s", write.key, said)
        ledger.trace.add(event("failed-save", author, write.key, write.version))
    ledger.trace.flush()
