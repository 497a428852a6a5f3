"""A refusal's repair: the value that keeps both changes, and whether a later write is that repair.

Ana read "milk". Bob made it "milk, eggs". Ana's "milk, tea" is refused, and the repair is
"milk, eggs, tea". Her next write passes with no read if it keeps Bob's "eggs".
"""

from typing import Any

from ccs_core.protocol.changes import Delta, Lack
from ccs_core.protocol.file_values import text_of, with_text
from ccs_core.protocol.formats import JSON, is_json
from ccs_core.protocol.merge import Unmergeable, merge
from ccs_core.protocol.merge_files import merge_data, merge_file
from ccs_core.protocol.statements import ITEM, Statement, clauses, is_comparable
from ccs_core.protocol.unkept import encode_any
from ccs_core.protocol.values import Limits, Payload

_MAY_DROP = 2


def propose(base: Payload, theirs: Payload, mine: Payload, file: str | None = None) -> Any:
    """The plain value that holds both changes. `file` is its name, if it is one.

    Raises `Unmergeable`.
    """
    sides = (base, theirs, mine)
    if mine.kind != theirs.kind or not mine.exists or not all(map(is_comparable, sides)):
        raise Unmergeable
    was, their, my = (side.plain() for side in sides)
    if is_json(their) and is_json(my) and isinstance(was, str | None):
        return merge_data(JSON, was, their, my, close=True)
    return merge_as(file, *sides, close=True)


def merge_as(
    file: str | None, base: Payload, theirs: Payload, mine: Payload, *, close: bool
) -> Any:
    """`merge`, by the format of the file with this name. Without one, it is no file."""
    old, their, my = (text_of(side) if file else None for side in (base, theirs, mine))
    if file is None or their is None or my is None or "bytes" in (base.kind, mine.kind):
        return merge(base.plain(), theirs.plain(), mine.plain(), close=close)
    return with_text(mine, merge_file(file, old, their, my, close=close))


def with_both(base: str | None, theirs: str, mine: str, file: str = "") -> str | None:
    """A text with both changes, to save with nobody looking. None if they clash."""
    sides = (encode_any(side or "", Limits()) for side in (base, theirs, mine))
    if theirs in (mine, base) or extends(*sides):
        return mine
    try:
        if is_json(theirs) and is_json(mine):
            return merge_data(JSON, base, theirs, mine, close=False)
        return merge_file(file, base, theirs, mine)
    except Unmergeable:
        return None


def is_repair(seen: Payload, theirs: Payload, refused: Payload, write: Payload) -> bool:
    """Whether `write` may go over `theirs`, which its writer knows only from the refusal.

    It must hold the peers' change to the letter, and most of what neither side touched: a model
    that was given an edit may send just that edit as the whole value. If peers have counted from 5
    to 6, it must hold the refused change too, or its 6 could be an increment of its own.
    """
    if not write.exists or not is_comparable(write):
        return False
    peers, own, value = Delta(seen, theirs), Delta(seen, refused), clauses(write)
    if not peers or peers.lacking_exactly(value):  # A change of layout can't be checked like this.
        return False
    if peers.counts and own.lacking(value, peers):
        return False
    untouched = peers.after & own.after
    return (untouched - value).total() <= max(_MAY_DROP, untouched.total() // 2)


def extends(seen: Payload, theirs: Payload, write: Payload) -> bool:
    """Whether `write` has all of the change from `seen` to `theirs`, to the letter, and more."""
    if not write.exists or not all(map(is_comparable, (seen, theirs, write))):
        return False
    first, value = Delta(seen, theirs), clauses(write)
    if not first or first.counts or first.lacking_exactly(value):
        return False
    return bool(value - first.after)


def replaced_knowingly(seen: Payload, theirs: Payload, write: Payload) -> list[Statement] | None:
    """What `write` leaves out of the peers' change, if it was plainly worked out from `theirs`.

    That is so if it has a part of that change and brings nothing back, as when a tool keeps the
    last three facts, or adds one and sets "last_topic". None if it may be stale text.
    """
    if not write.exists or not all(map(is_comparable, (seen, theirs, write))):
        return None
    peers = Delta(seen, theirs)
    missing, back = peers.lacking_exactly(clauses(write))
    has_part = len(missing) < len(peers.added) or any(ITEM in one.path for one in peers.removed)
    return missing if has_part and not (back or peers.counts) else None


def dropped(
    seen: Payload, theirs: Payload, head: Payload, refused: Payload, write: Payload
) -> Lack:
    """What `write` would undo of the peers' change, as far as `head` still holds that change."""
    if not all(map(is_comparable, (seen, theirs, head, refused, write))):
        return Lack([], [])
    peers, own = Delta(seen, theirs), Delta(seen, refused)
    after, before = peers.lacking(clauses(write), own), peers.lacking_exactly(clauses(head))
    missing = [one for one in after.missing if one not in before.missing]
    return Lack(missing, [one for one in after.back if one not in before.back])
