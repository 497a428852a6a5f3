"""Naming a loss that has no refusal: it could not be stopped, or the core only observes."""

from collections.abc import Mapping
from typing import Any, Literal

from ccs_core.ledger.model import Head, Write
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError
from ccs_core.protocol.facts import normalised
from ccs_core.protocol.records import Author
from ccs_core.protocol.statements import shape_of
from ccs_core.protocol.unkept import encode_any
from ccs_core.protocol.values import utf8
from ccs_core.protocol.wording import clip, quote
from ccs_core.views.engine import Engine
from ccs_core.views.unsaved import OVERWRITTEN, way_back


def name_loss(
    engine: Engine,
    author: Author,
    what: str,
    said: str,
    fix: str,
    *,
    value: object = None,
    kind: Literal["lost-update", "repeated-work", "failed-save"] = "lost-update",
) -> None:
    """Log it, and make it a finding of the doctor's. This blocks, and never fails.

    `what` names the thing, and `said` is a sentence on what happened to it, with no value in it.
    The `value` that was lost is kept, for `core.unsaved()`.
    """
    ledger = engine.ledger
    key = clip(utf8(what.replace("\0", "")).decode(errors="replace"), 200)
    try:
        if value is not None:
            lost = Write(Head(key), encode_any(value, engine.policy.limits), "call")
            (id_,) = ledger.refusals.keep(author, OVERWRITTEN, [lost])
            if kept := ledger.refusals.write(id_):
                fix = f"{way_back(kept)} {fix}"
    except LedgerError as error:
        fix = f"{fix} Its value could not be kept: {error}"
    log.warning("%s %s", said, fix)
    ledger.trace.add(event("loss", author, key, finding=kind, said=said, fix=fix))
    ledger.trace.flush()


def suspect_rivals(engine: Engine, author: Author, hits: Mapping[str, str]) -> None:
    """Trace the hits of one search that differ only in a number, as "port 1" and "port 2" do.

    A store that only adds keeps both. One may have replaced the other, or both may be true, so this
    is a suspicion of the doctor's. `hits` has each one's text, by what to call it.
    """
    first: dict[str, tuple[str, str]] = {}
    for what, text in hits.items():
        words = normalised(text)
        other, its_words = first.setdefault(shape_of(words), (what, words))
        if its_words != words:
            one, two = sorted((other, what))
            said = f"One search found {quote(one)} and {quote(two)}, which differ only in a number."
            fix = "If one has replaced the other, update or delete the old one."
            detail: dict[str, Any] = {"finding": "ghost-memory", "said": said, "fix": fix}
            engine.ledger.trace.add(event("loss", author, clip(one, 200), **detail))
