"""A compaction's text, stored as its difference from the conversation's last one.

A window that slides drops two messages in each turn, and leaves much the same twenty. So a stored
text names its *base*, and points at the messages that the base left, by start and count:

    id      before    after
    first   ["a"]     ["", "b", "c", "d"]          whole: it has no base
    second  ["@0 1"]  ["first", "@1 2", "e"]       dropped b; left c, d and e
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ccs_core.ledger.texts import KeptText

CHAINED = "drop"
"""Starts the id of each text that is stored in this way."""

_RUN = "@"


def packed(text: KeptText, base: str, places: Mapping[int, int]) -> KeptText:
    """`places` has the position of each message that the base left, by its `hash`."""
    return KeptText(text.id, _pack(text.before, places), [base, *_pack(text.after, places)])


def _pack(messages: Sequence[str], places: Mapping[int, int]) -> list[str]:
    parts: list[str | range] = []
    for message in messages:
        at, last = places.get(hash(message)), parts[-1] if parts else None
        if at is None:
            parts.append(_RUN + message if message.startswith(_RUN) else message)
        elif isinstance(last, range) and last.stop == at:
            parts[-1] = range(last.start, at + 1)
        else:
            parts.append(range(at, at + 1))
    return [f"{_RUN}{p.start} {len(p)}" if isinstance(p, range) else p for p in parts]


def unpacked(texts: Iterable[KeptText]) -> Iterator[KeptText]:
    """Takes and gives them oldest first. One whose base is no longer kept is left out."""
    left: dict[str, list[str]] = {"": []}
    for text in texts:
        if not text.id.startswith(CHAINED):
            yield text
        elif (base := left.get(text.after[0])) is not None:
            left[text.id] = _unpack(text.after[1:], base)
            yield KeptText(text.id, _unpack(text.before, base), left[text.id])


def _unpack(parts: Sequence[str], base: Sequence[str]) -> list[str]:
    messages: list[str] = []
    for part in parts:
        if part.startswith(_RUN) and not part.startswith(_RUN * 2):
            start, count = map(int, part.removeprefix(_RUN).split())
            messages += base[start : start + count]
        else:
            messages.append(part.removeprefix(_RUN))
    return messages
