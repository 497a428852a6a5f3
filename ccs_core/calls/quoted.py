"""Memory that the app has put into a prompt by itself, as dynamic instructions do.

    instructions = f"The user: {profiles[user]}"   # No guard sees this read.

A write from that prompt would pass as one with no read before it. So before such a write we look
in the prompt for the versions that peers have replaced since the run began.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import Head
from ccs_core.protocol.facts import lines_of, normalised
from ccs_core.protocol.records import EXTERNAL, Version
from ccs_core.protocol.values import Payload

_SLACK = 5.0
"""Seconds before the run began, in which the app was building the prompt."""
_VERSIONS = 16
_TELLING = 3
"""The fewest letters or digits that can tell a value from a chance match."""


def outdated_in(
    prompt: Sequence[str],
    instructions: Collection[str],
    ledger: Ledger,
    key: str,
    mine: Payload,
    since: float,
    *,
    shows_absence: bool,
) -> int | None:
    """The old version that the prompt holds whole, unless it holds as much of the current one.

    A peer's new line may be in the chat only because the user said it to both. So a write of
    `mine` that drops it is judged by the instructions alone.

    No text shows that an item was absent. So that counts only with `shows_absence`, which says that
    the prompt was built from the key's store.
    """
    head = ledger.head(key)
    if head.version < (1 if shows_absence else 2) or (head.at or 0) < since - _SLACK:
        return None
    found = _outdated_in(prompt, ledger, head, since, shows_absence)
    if found is not None or not (instructions and mine.kept):
        return found
    if not _size_in("".join(map(normalised, lines_of(mine))), head.payload):
        return _outdated_in(instructions, ledger, head, since, shows_absence)
    return None


def _outdated_in(
    texts: Iterable[str], ledger: Ledger, head: Head, since: float, shows_absence: bool
) -> int | None:
    words = "".join(map(normalised, texts))
    best, found = _size_in(words, head.payload), None
    oldest: Head | Version = head
    for old in islice(ledger.versions.newest_first(head.key, before=head.version), _VERSIONS):
        oldest = old
        if (size := _size_in(words, old.payload)) > max(best, _TELLING - 1):
            best, found = size, old.version
        if (old.at or 0) < since - _SLACK:  # The one before it had gone by then.
            break
    # What the store held before we first looked is dated then too, but is `external`.
    is_new = oldest.version == 1 and (oldest.at or 0) >= since and oldest.writer != EXTERNAL.name
    return 0 if shows_absence and is_new and head.payload.exists and not best else found


def _size_in(words: str, value: Payload) -> int:
    """How much text the value has, if all of it is among the words; else 0."""
    lines = [normalised(line) for line in lines_of(value)] if value.exists and value.kept else []
    return sum(len(line.strip()) for line in lines) if all(line in words for line in lines) else 0
