"""Telling damage from an edit, by the value before and the value after."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from ccs_core.diagnose.mends import Path, field_at, fields_of
from ccs_core.diagnose.wording.owners import is_owner_word, segments_of
from ccs_core.protocol.facts import is_blank, text_in
from ccs_core.protocol.file_values import text_of
from ccs_core.protocol.statements import is_stamp
from ccs_core.protocol.values import Payload, canonical

EMPTIED = "emptied"
BROKEN = "cut short, and is no longer JSON"
MID_LINE = "cut short in the middle of a line"
HALVED = "cut down to its first lines"
ELIDED = "cut short, with a remark in place of the rest"
NO_CHAT = "emptied of its conversation"

_WORTH = 20
"""A value with fewer characters, such as a flag or a status, is emptied in the normal course."""
_ELISION = re.compile(
    r"^\W*(?:the )?(?:rest|remainder|remaining|existing|previous)\b.{0,40}"
    r"\b(?:unchanged|the same|omitted|as before|here)\W*$|^\W*(?:content )?truncated\W*$",
    re.I | re.MULTILINE,
)
_PASSING = re.compile(
    r"(?:^|_)(?:err(?:or)?s?|exception|status|state|pending|lock\w*|draft|te?mp|cache\w*|cursor"
    r"|retr(?:y|ies)|attempts?|current|next|last|active|reason|progress|queue|todos?|token"
    r"|expires?|message|result)(?:_|$)",
    re.I,
)
_ABOUT_THE_RECORD = frozenset({"metadata", "meta", "tags", "categories", "source", "private"})
_OWNER_FIELDS = [
    (*parent, name)
    for parent in ((), ("metadata",))
    for name in ("scope", "namespace", "user_id", "tenant_id", "customer_id", "account_id")
]
_IDS = frozenset({"id", "key", "kind", "type", "version"})


class Erasure(NamedTuple):
    fields: dict[Path, Any]
    """Their old values."""
    sure: bool


def cut(before: Payload, after: Payload) -> str | None:
    """How `after` falls short of `before`, if it looks like what a dying writer leaves."""
    if not (before.exists and after.exists) or len(before.data) < _WORTH:
        return None
    old, new = _text(before), _text(after)
    if old is None or new is None:
        return _cut_structure(before.plain(), after.plain())
    if len(old.strip()) < _WORTH or len(new.rstrip("\0")) >= len(old):
        return None
    new = new.rstrip("\0")
    if not new.strip() or (new.strip() in ("{}", "[]", "null") and _is_json(old)):
        return EMPTIED
    if (
        old.lstrip()[:1] in "{["
        and _is_json(old)
        and new.lstrip()[:1] in "{["
        and not _is_json(new)
    ):
        return BROKEN
    if 2 * len(new) < len(old) and _ELISION.search(new) and not _ELISION.search(old):
        return ELIDED
    if not old.startswith(new):
        return None
    ends_a_sentence = new.rstrip(" ")[-1] in ".!?\n\u3002" or old[len(new)] in "\r\n,;."
    if not ends_a_sentence and len(old) - len(new) >= _WORTH:
        return MID_LINE
    return HALVED if 2 * len(new) < len(old) else None


def erased(before: dict[str, Any], after: dict[str, Any], *, unread: bool) -> Erasure | None:
    """The fields that an update took with it. `unread` says that its writer had not seen them."""
    old, new = dict(_settings(before)), dict(_settings(after))
    changed = {
        path for path, value in new.items() if not _is_unset(value) and old.get(path) != value
    }
    elsewhere = {canonical(new[path]) for path in changed}  # As after a renaming.
    gone = {
        path: value
        for path, value in old.items()
        if not _is_unset(value) and _is_unset(field_at(after, path))
        if (field_at(after, path) is not False or path[-1] == "private") and not _is_entry(path)
        if canonical(value) not in elsewhere and not _PASSING.search(path[-1])
    }
    same = {path for path in new.keys() - changed if not _is_unset(new[path])}
    if not gone or not (changed or (unread and len(gone) > len(same))):
        return None  # An update that only removes fields means to.
    sent_only_the_change = not same
    is_about_it = len(changed) == 1 and all(path[0] in _ABOUT_THE_RECORD for path in gone)
    if unread:
        return Erasure(gone, sure=sent_only_the_change or is_about_it or len(gone) > 1)
    updates_a_field = not changed.isdisjoint(old) or len(changed) == 1
    sure = is_about_it or (sent_only_the_change and updates_a_field and len(gone) > 1)
    return Erasure(gone, sure) if sure or sent_only_the_change or len(gone) > 1 else None


def owners(record: dict[str, Any]) -> dict[Path, Any]:
    """The fields that say whose a record is, such as `scope` and `metadata.user_id`."""
    found = ((path, field_at(record, path)) for path in _OWNER_FIELDS)
    return {path: value for path, value in found if isinstance(value, str | int) and value != ""}


def proper_key(key: str, record: dict[str, Any]) -> str | None:
    """`users/42/notes`, for a record with the `user_id` 42 under `users/41/notes`."""
    for (*_, name), owner in owners(record).items():
        for word, id_ in pairwise(segments_of(key)):
            is_its_folder = is_owner_word(word) and name == f"{word.lower().removesuffix('s')}_id"
            # Only ids of one form can be told apart. A name may well stand for a number.
            forms = {re.sub(r"\d+", "0", one) for one in (id_, str(owner))}
            if is_its_folder and len(forms) == 1 and id_.lstrip("0") != str(owner).lstrip("0"):
                start = key.index(id_, key.rindex(word, 0, key.rindex(id_)) + len(word))
                return f"{key[:start]}{owner}{key[start + len(id_) :]}"
    return None


def _text(payload: Payload) -> str | None:
    """A file's text, or the content of a framework's record."""
    value = payload.plain() if payload.structured else None
    content = value.get("content") if isinstance(value, dict) else None
    if payload.kind == "bytes" and not payload.data.strip(b"\0"):  # As a crash can leave a file.
        return ""
    return content if isinstance(content, str) else text_of(payload)


def _cut_structure(old: Any, new: Any) -> str | None:
    chats = (_chat_in(old), _chat_in(new))
    if len(chats[0] or ()) > 1 and chats[1] is not None:
        was_said = any(item.get("role") != "system" and text_in(item) for item in chats[0] or ())
        added = [item for item in chats[1] if item not in (chats[0] or ())]
        if was_said and added and all(map(is_blank, added)) and len(chats[1]) < len(chats[0] or ()):
            return NO_CHAT
    return EMPTIED if old and not new and new not in (0, False) else None


def _chat_in(value: Any) -> list[dict[str, Any]] | None:
    if isinstance(value, dict):
        value = value.get("messages", value.get("history"))
    is_chat = isinstance(value, list) and all(isinstance(m, dict) and "content" in m for m in value)
    return list(value) if is_chat else None


def _is_json(text: str) -> bool:
    """Or JSON Lines, by its last line."""
    first, last = text.strip().partition("\n")[0], text.strip().rpartition("\n")[2]
    for part in (text, last) if first.endswith(("}", "]")) else (text,):
        try:
            return isinstance(json.loads(part), dict | list)
        except (ValueError, RecursionError):
            continue
    return False


def _settings(record: dict[str, Any]) -> Iterator[tuple[Path, Any]]:
    """Without the fields that every writer sets."""
    for path, value in fields_of(record):
        if path[-1] not in _IDS and not is_stamp(path[-1], value):
            yield path, value


def _is_unset(value: Any) -> bool:
    return value is None or value is False or (isinstance(value, str | list | dict) and not value)


def _is_entry(path: Path) -> bool:
    """An entry of a table, as under a date or an id, comes and goes. A field doesn't."""
    return any(re.search(r"\d\d|^\d|[-_ ]\d|^\w\d$", name) for name in path)
