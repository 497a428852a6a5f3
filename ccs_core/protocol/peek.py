"""Whether a write that follows a tool's own re-read keeps a change the model hasn't seen.

Such a write is current by version, yet may carry the model's stale text. So here content
decides, line by line.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

from ccs_core.protocol.statements import ITEM, MAX_STATEMENTS, Statement, lines
from ccs_core.protocol.values import Payload


def keeps_peer_changes(
    steps: Iterable[tuple[Payload, Payload]], current: Payload, mine: Payload
) -> bool:
    """`steps` are the (before, after) values of each stretch that peers wrote."""
    steps = list(steps)
    sides = {payload: lines(payload) for step in (*steps, (current, mine)) for payload in step}
    if any(facts.total() > MAX_STATEMENTS for facts in sides.values()):
        return False
    change: Counter[Statement] = Counter()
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
        counter = lines_at[fact.path] == 1 and ITEM not in fact.path
        if fact.shape in replaced or (counter and fact.is_quantity):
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


def _continued(fact: Statement, facts_in_order: list[Statement]) -> bool:
    """Whether one of the facts is this line with more words after it."""
    start = bisect_left(facts_in_order, fact)
    for path, text in facts_in_order[start : start + 8]:
        rest = text.removeprefix(fact.text)
        if path == fact.path and rest != text and re.match(r"[\s,;]|\.\s", rest):
            return True
    return False
