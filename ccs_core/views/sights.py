"""What a model knows of a file of which it was shown only a part (rule 16)."""

from collections.abc import Callable, Collection

from ccs_core.ledger.model import Head
from ccs_core.protocol.file_values import text_of
from ccs_core.protocol.seen import Seen, Sight
from ccs_core.protocol.shown import changed_places, pieces, pieces_at, spans_of
from ccs_core.views.engine import Engine
from ccs_core.views.stale import base_of


def pieces_of(engine: Engine, key: str, version: int) -> list[str]:
    """Empty if that version is no longer kept."""
    return pieces(text_of(engine.ledger.payload(key, version)) or "")


def hidden_from(engine: Engine, key: str, sight: Sight, otherwise: list[str]) -> set[str]:
    """`otherwise` is for a version that is gone."""
    then = pieces_of(engine, key, sight.version)
    return pieces_at(sight.hidden, then) if then else set(otherwise)


def sight_after(
    engine: Engine,
    head: Head,
    before: Seen | None,
    show: Callable[[Collection[str]], Collection[str]],
    *,
    known_as: str | None = None,
) -> Sight | None:
    """What is still hidden after a read of `head`, from a model that had seen `before`.

    `show` picks the pieces that the read showed. `known_as` is the key that `before` is about, if
    the file has been moved from there.
    """
    key, now = known_as or head.key, pieces(text_of(head.payload) or "")
    hidden, since = set(now).difference(show(frozenset(now))), 0
    if hidden and before:
        old = pieces(text_of(base_of(engine, key, before)) or "")
        earlier = hidden_from(engine, key, before.sight, old) if before.sight else set()
        hidden &= earlier | changed_places(old, now)
        since = (before.sight and before.sight.since) or before.version
        if known_as or hidden.isdisjoint(changed_places(pieces_of(engine, key, since), now)):
            since = 0
    return Sight(head.version, spans_of(hidden, now), since) if hidden else None
