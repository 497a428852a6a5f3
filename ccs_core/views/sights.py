"""What a model knows of a file of which it was shown only a part (rule 16)."""

from collections.abc import Sequence

from ccs_core.ledger.model import Head
from ccs_core.protocol.file_values import text_of
from ccs_core.protocol.pieces import changed_places, matched, pieces, places_in, spans_of
from ccs_core.protocol.seen import Seen, Sight
from ccs_core.protocol.shown import places_shown
from ccs_core.views.engine import Engine
from ccs_core.views.stale import base_of


def pieces_of(engine: Engine, key: str, version: int) -> list[str]:
    """Empty if that version is no longer kept."""
    return pieces(text_of(engine.ledger.payload(key, version)) or "")


def hidden_in(engine: Engine, key: str, sight: Sight | None, now: list[str]) -> set[int]:
    """The places of those of the pieces `now` that the sight left hidden."""
    if sight is None:
        return set()
    if not (then := pieces_of(engine, key, sight.version)):
        return set(range(len(now)))
    hidden = places_in(sight.hidden, len(then))
    return {at for at, was in matched(then, now).items() if was in hidden}


def sight_after(
    engine: Engine, head: Head, before: Seen | None, texts: Sequence[str]
) -> Sight | None:
    """What is still hidden once `texts` have shown `head` to a model that had seen `before`."""
    key, text = head.key, text_of(head.payload) or ""
    if any(text.strip() in one for one in texts):
        return None
    now = pieces(text)
    hidden, since = set(range(len(now))) - places_shown(texts, now), 0
    if hidden and before:
        old = pieces(text_of(base_of(engine, key, before)) or "")
        hidden &= hidden_in(engine, key, before.sight, now) | changed_places(old, now)
        since = (before.sight and before.sight.since) or before.version
        if hidden.isdisjoint(changed_places(pieces_of(engine, key, since), now)):
            since = 0
    return Sight(head.version, spans_of(hidden), since) if hidden else None
