"""Saved states as JSON: what one run added to one, and two runs' additions put together."""

from collections.abc import Iterator
from typing import Any


def difference(before: Any, after: Any) -> dict[str, Any]:
    """What `patched` needs. It has only the new messages, however long the conversation is."""
    if isinstance(before, dict) and isinstance(after, dict):
        changed = (name for name in after if name not in before or before[name] != after[name])
        fields = {name: difference(before.get(name), after[name]) for name in changed}
        return {"fields": fields, "gone": sorted(before.keys() - after.keys())}
    if isinstance(before, list) and isinstance(after, list):
        kept, added = _split(before, after)
        return {"dropped": sorted(set(range(len(before))) - kept), "added": added}
    return {"value": after}


def patched(before: Any, change: dict[str, Any]) -> Any:
    if "fields" in change:
        fields = {name: patched(before.get(name), its) for name, its in change["fields"].items()}
        return {name: before[name] for name in before if name not in change["gone"]} | fields
    if "added" in change:
        dropped = set(change["dropped"])
        return [item for at, item in enumerate(before) if at not in dropped] + change["added"]
    return change["value"]


def merged(base: Any, theirs: Any, mine: Any) -> Any:
    """Their messages come first. Of two values for one setting, such as who speaks next, mine."""
    if isinstance(theirs, dict) and isinstance(mine, dict):
        was = base if isinstance(base, dict) else {}
        only_theirs = {
            name: theirs[name] for name in theirs if name not in mine and name not in was
        }
        return only_theirs | {
            name: merged(was.get(name), theirs[name], value) if name in theirs else value
            for name, value in mine.items()
        }
    if isinstance(theirs, list) and isinstance(mine, list):
        old = base if isinstance(base, list) else []
        (they_kept, they_added), (kept, added) = _split(old, theirs), _split(old, mine)
        both = _lead_of_both(they_added, added)
        return [old[at] for at in sorted(they_kept & kept)] + they_added + added[both:]
    return theirs if mine == base else mine


def _lead_of_both(theirs: list[Any], mine: list[Any]) -> int:
    """How many earlier messages each took in before its own turn, as from an agent's buffer."""
    asked = max((at for at, item in enumerate(mine) if _is_the_users(item)), default=0)
    return next((at for at in range(asked) if theirs[at : at + 1] != [mine[at]]), asked)


def _is_the_users(item: Any) -> bool:
    return isinstance(item, dict) and item.get("source") == "user"


def asked_in(change: dict[str, Any]) -> set[str]:
    """What the user said."""
    said = {str(item.get("content")) for item in change.get("added", ()) if _is_the_users(item)}
    return said.union(*map(asked_in, change.get("fields", {}).values()))


def adds_messages(change: dict[str, Any]) -> bool:
    return bool(change.get("added")) or any(map(adds_messages, change.get("fields", {}).values()))


def agents_in(state: Any, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each part of a state that may be one agent's, with that agent's name."""
    if isinstance(state, dict):
        yield name, state
        for field, part in state.items():
            if field == "agent_states" and isinstance(part, dict):
                for member, its in part.items():
                    yield from agents_in(its, member)
            else:
                yield from agents_in(part, name)


def _split(before: list[Any], after: list[Any]) -> tuple[set[int], list[Any]]:
    """The places of the old items that `after` begins with, and the rest of it."""
    kept: set[int] = set()
    start = 0
    for count, item in enumerate(after):
        try:
            start = before.index(item, start) + 1
        except ValueError:
            return kept, after[count:]
        kept.add(start - 1)
    return kept, []
