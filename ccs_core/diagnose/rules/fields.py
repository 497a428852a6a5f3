"""erased-fields: an update of some fields took others with it."""

import re
from collections.abc import Iterator
from typing import Any

from ccs_core.diagnose import cuts
from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.mends import Path, SetFields, field_at, fields_of, record_of
from ccs_core.diagnose.rules.changes import ChangeRule, Suspect, Values
from ccs_core.diagnose.rules.rule import excerpts, origin
from ccs_core.diagnose.wording.owners import is_scratch
from ccs_core.protocol.statements import is_stamp
from ccs_core.protocol.values import Payload, canonical
from ccs_core.protocol.wording import quote

_PASSING = re.compile(
    r"(?:^|_)(?:err(?:or)?s?|exception|status|state|step|stage|phase|pending|lock\w*|draft|te?mp"
    r"|cache\w*|cursor|retr(?:y|ies)|attempts?|current|next|last|active|online|reason|progress"
    r"|queue|todos?|token|expires?|message|result)(?:_|$)",
    re.I,
)
"""Fields that come and go. A record whose state changes may well take another form."""
_LASTING = re.compile(
    r"profile|pref|setting|config|memor|fact|contact|customer|name|mail|phone|address|city|diet"
    r"|allerg|language|birth|timezone|company|role|notes|tags|categor|metadata|source|private|owner",
    re.I,
)
"""In a key or a field's name, these show a record that is built up over time."""
_ABOUT_THE_RECORD = frozenset({"metadata", "meta", "tags", "categories", "source", "private"})
_IDS = frozenset({"id", "key", "kind", "type", "version"})


class Fields(ChangeRule):
    def looks_wrong(self, key: str, before: Payload, after: Payload) -> bool:
        if before.data[:1] != b"{":
            return False
        old, new = record_of(before), record_of(after)
        return bool(old and new and _Update(old, new).verdict(key, unread=True) is not None)

    def conclude(self) -> None:
        for suspect, values in self.changes():
            old, new, now = map(record_of, values[3:])
            detail = suspect.event.detail
            is_meant = detail.get("op") == "edit" or is_scratch(values.key)
            # A stale write is a lost-update, and an emptied record is cut short.
            if (
                old
                and new
                and now
                and not (is_meant or "stale" in detail or cuts.cut(*values[3:5]))
            ):
                update = _Update(old, new)
                sure = update.verdict(values.key, unread="blind" in detail)
                gone = {
                    p: v for p, v in update.gone.items() if field_at(now, p) == field_at(new, p)
                }
                if gone and sure is not None:
                    self._report(suspect, values, gone, sure=sure)

    def _report(
        self, suspect: Suspect, values: Values, gone: dict[Path, Any], *, sure: bool
    ) -> None:
        unread = " without reading the record" * ("blind" in suspect.event.detail)
        finding = Finding(
            kind="erased-fields",
            component=suspect.component,
            summary=f"An update of {quote(values.key)} erased other fields than it set.",
            evidence=(
                f"{suspect.who} wrote version {values.bad}{unread}. It lacks {len(gone):,} of "
                f"the fields of version {values.good}, which never came back.",
            ),
            fix="Write the whole record, or use update(), which builds on the current one.",
            quotes=excerpts([f"{'.'.join(path)}: {value}" for path, value in gone.items()]),
            **origin(suspect.event, values.key),
        )
        self.report(finding, values.key, sure=sure, mends=[SetFields(values.key, values.bad, gone)])


class _Update:
    def __init__(self, before: dict[str, Any], after: dict[str, Any]) -> None:
        old = dict(_set_fields(before))
        new = dict(_set_fields(after))
        self.changed = {path for path, value in new.items() if old.get(path) != value}
        self.same = new.keys() - self.changed
        self.updated = self.changed & old.keys()
        renamed = {canonical(new[path]) for path in self.changed}
        self.gone = {
            path: value
            for path, value in old.items()
            if path not in new and canonical(value) not in renamed
            if field_at(after, path) is not False or path[-1] == "private"  # A switch goes off.
            if not (_is_unset_by_nature(path) or field_at(after, path))
        }

    def verdict(self, key: str, *, unread: bool) -> bool | None:
        """Whether its writer surely didn't mean to erase them. None if it surely did."""
        gone, changed, same = self.gone, self.changed, self.same
        only_removes = not changed and not (unread and len(gone) > len(same))
        if not gone or only_removes or any(_PASSING.search(path[-1]) for path in self.updated):
            return None
        if len(changed) == 1 and all(path[0] in _ABOUT_THE_RECORD for path in gone):
            return True
        if same and len(gone) == 1 and not unread:
            return None
        is_a_patch = not same and (bool(self.updated) or len(changed) == 1)
        likely = (not same or len(gone) > 1) if unread else is_a_patch and len(gone) > 1
        return likely and bool(_LASTING.search(" ".join([key, *(name for *_, name in gone)])))


def _set_fields(record: dict[str, Any]) -> Iterator[tuple[Path, Any]]:
    """Without the blank ones, and those that every writer sets."""
    for path, value in fields_of(record):
        is_blank = value is None or value is False or value in ("", [], {})
        if not (is_blank or path[-1] in _IDS or is_stamp(path[-1], value)):
            yield path, value


def _is_unset_by_nature(path: Path) -> bool:
    """Such a field, or an entry of a table under a date or an id, comes and goes."""
    is_entry = any(re.search(r"\d\d|^\d|[-_ ]\d|^\w\d$", name) for name in path)
    return is_entry or bool(_PASSING.search(path[-1]))
