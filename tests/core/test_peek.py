"""A write after a tool's own re-read passes only if it keeps the peer's change."""

import pytest

from ccs_core.protocol.peek import keeps_peer_changes
from ccs_core.protocol.values import ABSENT, Limits, encode

KEPT = {
    "a line is added to the peer's": ("a", "a\nb", "a\nb\nc"),
    "another line is changed": ("a\nb", "a\nB", "A\nB"),
    "a line that the model had seen is removed": ("a\nb", "a\nb\nc", "b\nc"),
    "lines are reordered": ("b", "b\na", "a\nb"),
    "the peer's line goes on": ("milk", "milk, eggs", "milk, eggs, tea"),
    "nothing changes": ("a", "a\nb", "a\nb"),
    "a number moves on": (5, 6, 7),
    "a number in text moves on": ("count: 5\nx", "count: 6\nx", "count: 7\nx"),
    "a new counter moves on": (None, 1, 2),
    "a new counter field moves on": ({}, {"n": 1}, {"n": 2}),
    "a timestamp moves on": (
        {"at": "2030-01-01T10:00:00Z", "l": []},
        {"at": "2030-01-01T11:00:00Z", "l": ["a"]},
        {"at": "2030-01-01T12:30:00.5Z", "l": ["a", "b"]},
    ),
    "another field is changed": ({"a": 5, "b": 1}, {"a": 6, "b": 1}, {"a": 6, "b": 2}),
    "text inside JSON grows": ({"t": "a"}, {"t": "a\nb"}, {"t": "a\nb\nc"}),
    "new text follows a forget": ("a", None, "b"),
}
DROPPED = {
    "the peer's line is missing": ("a", "a\nb", "a\nc"),
    "the peer's change is undone": ("a\nb", "a\nB", "a\nb\nc"),
    "the peer's removal is undone": ("a\nb", "a", "a\nb\nc"),
    "the peer's shortening is undone": ("milk, eggs", "milk", "milk, eggs, tea"),
    "a forgotten line returns": ("a", None, "a\nb"),
    "the peer's addition is deleted": ("a", "a\nb", None),
    "a numbered line is replaced by another": ("item 1", "item 1\nitem 2", "item 1\nitem 3"),
    "a number in a list is replaced by another": ([1], [1, 2], [1, 3]),
    "a number goes back": ({"n": 5}, {"n": 6}, {"n": 5, "x": 1}),
    "the same increment": (5, 6, 6),
    "the peer's field is missing": ({}, {"b": 1}, {"c": 1}),
    "the peer's flag is undone": ({"ok": False}, {"ok": True}, {"ok": False, "x": 1}),
    "a line inside JSON is missing": ({"t": "a"}, {"t": "a\nb"}, {"t": "a\nc"}),
    "a repeated line is missing": ("x", "x\nx", "x\ny"),
    "another row has the peer's value": (
        [{"id": 1, "done": False}, {"id": 2, "done": False}],
        [{"id": 1, "done": True}, {"id": 2, "done": False}],
        [{"id": 1, "done": False}, {"id": 2, "done": True}],
    ),
    "other bytes": (b"\xff1", b"\xffa", b"\xffb"),
}


@pytest.mark.parametrize("case", [*KEPT, *DROPPED])
def test_peek(case):
    sides = (KEPT | DROPPED)[case]
    base, theirs, mine = (ABSENT if side is None else encode(side, Limits()) for side in sides)
    assert keeps_peer_changes([(base, theirs)], theirs, mine) == (case in KEPT)
