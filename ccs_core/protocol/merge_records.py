"""Merging inside the records of a list, which `merge` takes only whole.

    base    [{"name": "Ana"}]
    theirs  [{"name": "Ana", "city": "Oslo"}, {"name": "Bob"}]
    mine    [{"name": "Ana", "allergy": "nuts"}]

Each record that both sides still have is merged first, and put into all three. What is left to
merge are the records that were added or removed.
"""

from typing import Any

from ccs_core.protocol.diff import hunks
from ccs_core.protocol.merge import merge
from ccs_core.protocol.values import canonical

_NAMES = ("id", "key", "name", "title")


def merge_records(base: Any, theirs: Any, mine: Any, *, close: bool) -> Any:
    """Raises `Unmergeable`, or `TooCostly`."""
    return merge(*_settled(base, theirs, mine, close), close=close)


def _settled(base: Any, theirs: Any, mine: Any, close: bool) -> tuple[Any, Any, Any]:
    sides = (base, theirs, mine)
    if base in (theirs, mine):
        return sides
    if all(isinstance(side, dict) for side in sides):
        base, theirs, mine = map(dict, sides)
        for name in base.keys() & theirs.keys() & mine.keys():
            values = base[name], theirs[name], mine[name]
            base[name], theirs[name], mine[name] = _settled(*values, close)
    elif all(isinstance(side, list) for side in sides):
        base, theirs, mine = map(list, sides)
        in_theirs, in_mine = _places(base, theirs), _places(base, mine)
        for at in in_theirs.keys() & in_mine.keys():
            records = base[at], theirs[in_theirs[at]], mine[in_mine[at]]
            if isinstance(base[at], dict) and len(set(map(canonical, records))) > 1:
                record = merge_records(*records, close=close)
                base[at] = theirs[in_theirs[at]] = mine[in_mine[at]] = record
    return base, theirs, mine


def _places(base: list[Any], side: list[Any]) -> dict[int, int]:
    """Where each of the base's items is now, as far as that is certain."""
    places: dict[int, int] = {}
    shift = done = 0
    for start, end, low, high in hunks([*map(canonical, base)], [*map(canonical, side)]):
        places |= {at: at + shift for at in range(done, start)}
        for at in range(start, end):
            same = [to for to in range(low, high) if _is_same(base[at], side[to])]
            if len(same) == 1 and sum(_is_same(one, side[same[0]]) for one in base[start:end]) == 1:
                places[at] = same[0]
        shift, done = high - end, end
    return places | {at: at + shift for at in range(done, len(base))}


def _is_same(old: Any, new: Any) -> bool:
    """By its name, or else by most of its fields."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return False
    if name := next((name for name in _NAMES if name in old), None):
        return bool(old[name] == new.get(name))
    return 2 * sum(field in new and new[field] == old[field] for field in old) > len(old)
