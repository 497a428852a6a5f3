"""The refused writes whose change never reached memory.

It is worked out from what the ledger keeps, so it holds after a crash, and whoever made the
repair. A `settled` event in the trace only spares the comparison, and outlasts the old versions.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ccs_core.protocol.errors import UnseenLines
from ccs_core.protocol.file_values import shared_lines, text_of, with_text
from ccs_core.protocol.records import Author, RefusedWrite
from ccs_core.protocol.unkept import encode_any
from ccs_core.protocol.values import ABSENT, PURGED, Limits, Payload
from ccs_core.protocol.wording import shell_word

if TYPE_CHECKING:
    from ccs_core.protocol.item_changes import Change
    from ccs_core.protocol.outcomes import RefusedChange

SETTLED = "settled"
OVERWRITTEN = "overwritten"
"""The code of a kept value that was never refused: another write replaced it."""

_LOOKED_AT = 16


class Step(NamedTuple):
    """A version, without its value."""

    version: int
    author: Author
    exists: bool


class Past(Protocol):
    def payload(self, key: str, version: int) -> Payload | None: ...

    def steps(self, key: str, *, after: int) -> Sequence[tuple[int, Author, bool]]:
        """The later versions, oldest first, as the fields of `Step`."""


def unsaved(past: Past, writes: Iterable[RefusedWrite]) -> list[RefusedWrite]:
    """Oldest first. A change that was refused several times is named once, by its last try."""
    found: dict[tuple[Author, str], list[RefusedChange]] = {}
    for write in writes:
        if write.payload == PURGED:
            continue
        change = change_of(past, write)
        base = past.payload(write.key, write.rested_on or 0) or ABSENT
        earlier = found.setdefault((write.author, write.key), [])
        earlier[-_LOOKED_AT:] = [
            one
            for one in earlier[-_LOOKED_AT:]
            if one.write.payload != write.payload and not one.is_in(write.payload, own_over=base)
        ]
        if not _is_over(past, change):
            earlier.append(change)
    return sorted((one.write for each in found.values() for one in each), key=lambda w: w.at)


def way_back(write: RefusedWrite) -> str:
    if not write.payload.kept:
        return "Its value was past the ledger's limits, and is not kept."
    command, does = ("restore", "saves") if write.is_whole else ("show", "shows")
    line = f"`ccs {command} {shell_word(write.key)} --refused {write.id}`"
    if write.is_whole and not write.payload.exists:
        return f"It was a deletion. {line} deletes all that is there now, a peer's change too."
    return f"{line} {does} it."


def change_of(past: Past, write: RefusedWrite) -> "RefusedChange":
    from ccs_core.protocol.outcomes import RefusedChange  # Slow to import, and rarely needed.

    theirs = past.payload(write.key, write.current_version) or ABSENT
    base = base_of_refused(past.payload(write.key, write.rested_on or 0), write)
    return RefusedChange(write, theirs if base is None else base, theirs)


def base_of_refused(rested_on: Payload | None, write: RefusedWrite) -> Payload | None:
    """To drop lines that its model never saw is no part of a refused change."""
    theirs, mine = text_of(rested_on), text_of(write.payload)
    if write.code != UnseenLines.code or rested_on is None or theirs is None or mine is None:
        return rested_on
    return encode_any(with_text(rested_on, shared_lines(theirs, mine)), Limits())


def _is_over(past: Past, change: "RefusedChange") -> bool:
    """Whether it arrived, or what it rested on was forgotten."""
    from ccs_core.protocol.item_changes import Change  # Slow to import, and rarely needed.

    write = change.write
    start = write.rested_on or write.current_version
    steps = [Step(*step) for step in past.steps(write.key, after=min(start, write.current_version))]
    if not all(step.exists for step in steps):
        return True
    later = [step for step in steps if step.version > write.current_version]
    before = past.payload(write.key, write.current_version)
    newest = past.payload(write.key, later[-1].version) if later else before
    if listed := Change.parse(later[-1].version if later else write.current_version, newest):
        return _is_over_in_list(past, write, listed, later)
    if newest and change.is_in(newest):
        return True
    own = [at for at, step in enumerate(later) if step.author == write.author]
    for at in sorted({*own[:_LOOKED_AT], *range(min(len(later), _LOOKED_AT))}):
        over = past.payload(write.key, later[at - 1].version) if at else before
        after = past.payload(write.key, later[at].version)
        if after and change.is_in(after, own_over=(over or ABSENT) if at in own else None):
            return True
    return False


def _is_over_in_list(past: Past, write: RefusedWrite, now: "Change", later: Sequence[Step]) -> bool:
    """A chat history is kept as its changes. Only a refused append can leave it short."""
    if write.op != "append" or now.cleared > (write.rested_on or write.current_version):
        return True
    changes = (now.parse(s.version, past.payload(write.key, s.version)) for s in later)
    return any(change and change.items == write.payload.plain() for change in changes)
