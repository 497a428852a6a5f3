"""A chat history is kept as its changes. This works out what it held at one version."""

from typing import Any, NamedTuple

from ccs_core.protocol.item_changes import Change
from ccs_core.protocol.values import Payload
from ccs_core.views.unsaved import Past


class Items(NamedTuple):
    items: list[Any]
    missing: int
    """How many more it had: stored before it was guarded, or in versions that are gone."""


def is_a_change(version: int, payload: Payload) -> bool:
    return payload.data.startswith(b'{"op":') and Change.parse(version, payload) is not None


def change_at(past: Past, key: str, version: int) -> Change | None:
    payload = past.payload(key, version)
    return Change.parse(version, payload) if payload and payload.structured else None


def items_at(past: Past, key: str, version: int) -> Items:
    changes: list[Change] = []
    for earlier in range(version, 0, -1):
        if change := change_at(past, key, earlier):
            changes.append(change)
            has_all = change.op != "pop" and len(change.items) == change.after.length
            if has_all or change.op == "external":
                break
        elif past.payload(key, earlier) is None:
            break
    items: list[Any] = []
    for change in reversed(changes):
        if change.op == "pop":
            del items[-1:]
        else:
            items += change.items
    return Items(items, max(changes[0].after.length - len(items), 0) if changes else 0)
