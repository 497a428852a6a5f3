"""Whether a write that follows a tool's own re-read keeps a change the model hasn't seen.

Such a write is current by version, yet may carry the model's stale text. So here, and only here,
content decides. A value is broken into facts: one for each line of text (inside JSON strings
too) and each other JSON scalar, together with its path.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from ccs_core.protocol.values import Payload, canonical

_NUMBER = re.compile(r"-?\d+(?:[-.:T]\d+)*")
_QUANTITY = re.compile(r"[-+]?\d[-+.:\d TZe]*")
_ITEM = "\0item"
_MAX_FACTS = 500_000


class _Fact(NamedTuple):
    path: tuple[str, ...]
    text: str

    @property
    def shape(self) -> "_Fact":
        return _Fact(self.path, _NUMBER.sub("#", self.text))


def keeps_peer_changes(
    steps: Iterable[tuple[Payload, Payload]], current: Payload, mine: Payload
) -> bool:
    """`steps` are the (before, after) values of each stretch that peers wrote."""
    steps = list(steps)
    sides = {payload: _facts(payload) for step in (*steps, (current, mine)) for payload in step}
    if any(facts.total() > _MAX_FACTS for facts in sides.values()):
        return False
    change: Counter[_Fact] = Counter()
    for before, after in steps:
        change.update(sides[after])
        change.subtract(sides[before])
    added, removed = +change, -change
    now, written = sides[current], sides[mine]
    new = written - now
    replaced = {fact.shape for fact in removed}

    if mine.digest == current.digest:
        # Either nothing was meant to change, or this is the second of two equal increments.
        return not (added and all(fact.shape in replaced for fact in added))
    new_in_order = sorted(new)
    if any(fact in new for fact in removed):
        return False

    lines_at = Counter(fact.path for fact in now.elements())
    new_shapes = Counter(fact.shape for fact in new.elements())
    for fact in (added & (now - written)).elements():
        counter = lines_at[fact.path] == 1 and _ITEM not in fact.path
        if fact.shape in replaced or (counter and _QUANTITY.fullmatch(fact.text)):
            new_shapes[fact.shape] -= 1
            if new_shapes[fact.shape] >= 0:
                continue  # A number or a timestamp moved on to a third value.
        if not _continued(fact, new_in_order):
            return False
    # A line that the peer removed is back even with more words on it, unless the peer added them.
    added_in_order = sorted(added)
    return not any(
        _continued(fact, new_in_order) and not _continued(fact, added_in_order) for fact in removed
    )


def _continued(fact: _Fact, facts_in_order: list[_Fact]) -> bool:
    """Whether one of the facts is this line with more words after it."""
    start = bisect_left(facts_in_order, fact)
    for path, text in facts_in_order[start : start + 8]:
        rest = text.removeprefix(fact.text)
        if path == fact.path and rest != text and re.match(r"[\s,;]|\.\s", rest):
            return True
    return False


def _facts(payload: Payload) -> Counter[_Fact]:
    if not payload.exists:
        return Counter()
    value = payload.plain()
    if isinstance(value, bytes):
        value = value.decode("utf-8", "surrogateescape")
    return Counter(islice(_walk(value, ()), _MAX_FACTS + 1))


def _walk(value: Any, path: tuple[str, ...]) -> Iterator[_Fact]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _walk(item, (*path, name))
    elif isinstance(value, list):
        for item in value:
            yield from _walk(item, (*path, _ITEM, _identity(item)))
    elif isinstance(value, str):
        yield from (_Fact(path, line.strip()) for line in value.splitlines() if line.strip())
    else:
        yield _Fact(path, canonical(value))


def _identity(item: Any) -> str:
    """A list's record goes by its id, so that one row's value can't pass for another's."""
    names = [name for name in ("id", "key", "name") if isinstance(item, dict) and name in item]
    return canonical(item[names[0]]) if names else ""
