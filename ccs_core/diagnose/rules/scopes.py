"""wrong-scope: a write landed in, or moved a record to, another scope than the one asked for."""

import re
from itertools import pairwise
from typing import Any

from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.mends import Mend, Path, Redirect, Revert, SetFields, field_at, record_of
from ccs_core.diagnose.rules.changes import ChangeRule, Suspect, Values
from ccs_core.diagnose.rules.rule import on, origin
from ccs_core.diagnose.wording.owners import is_owner_word, segments_of
from ccs_core.protocol.records import Event
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import quote

_OWNER_FIELDS = [
    (*parent, name)
    for parent in ((), ("metadata",))
    for name in ("scope", "namespace", "user_id", "tenant_id", "customer_id", "account_id")
]
_HINT = re.compile(rb'"(?:scope|namespace|\w+_id)"')
_DEFAULTS = ("/", "default", "default_user", "global", "anonymous", "none", "unknown")
_ONES_OWN = re.compile(r"\W?(?:profile|pref\w*|settings|memory|notes)?(?:\.json)?")


class Scopes(ChangeRule):
    def start(self) -> None:
        super().start()
        self._misplaced: dict[str, Event] = {}

    def looks_wrong(self, key: str, before: Payload, after: Payload) -> bool:
        if after.data[:1] != b"{" or not _HINT.search(after.data):
            return False
        old, new = record_of(before) or {}, record_of(after) or {}
        return bool(_proper_key(key, old, new) or _moved(old, new))

    @on("misplaced")
    def _on_misplaced(self, event: Event) -> None:
        self._misplaced[event.key or ""] = event

    def conclude(self) -> None:
        for suspect, values in self.changes():
            old, new, now = (record_of(payload) or {} for payload in values[3:])
            if _owners(now) != _owners(new) or values.key in self._misplaced:
                continue
            if proper := _proper_key(values.key, old, new):
                self._report_stray(suspect, values, proper, sure=bool(_owners(old)))
            elif moved := _moved(old, new):
                fell_back = all(str(field_at(new, path)).lower() in _DEFAULTS for path in moved)
                # Otherwise its writer may have named the new scope.
                self._report_move(suspect, values, moved, sure=fell_back or suspect.in_background)
        for key, event in self._misplaced.items():
            record = record_of(self.evidence.payload(key, self.newest(key))) or {}
            asked, found, fix = (event.detail.get(name) for name in ("asked", "found", "fix"))
            if record and record.get("scope") == found:
                said = (
                    f"{quote(event.agent)} asked for {quote(asked)}, and it is in {quote(found)}."
                )
                finding = _finding(event, "landed in another scope", said, str(fix))
                mend = SetFields(key, event.version or 0, {("scope",): asked})
                self.report(finding, asked, found, mends=[mend])

    def _report_move(
        self, suspect: Suspect, values: Values, moved: dict[Path, Any], *, sure: bool
    ) -> None:
        said = (
            f"{suspect.who} changed its content in version {values.bad}, and with that its "
            f"{'.'.join(next(iter(moved)))}. Version {values.good} has the old content."
        )
        fix = "Carry the record's scope and owner over when you update it."
        finding = _finding(suspect.event, "was moved to another scope by an update", said, fix)
        mend = SetFields(values.key, values.bad, moved)
        self.report(finding, values.key, sure=sure, mends=[mend])

    def _report_stray(self, suspect: Suspect, values: Values, proper: str, *, sure: bool) -> None:
        key, good, bad = values[:3]
        said = f"{suspect.who} wrote version {bad}, whose own fields say that it is another's."
        fix = "Build the key from the same id as the record."
        finding = _finding(suspect.event, "landed in another scope", said, fix)
        mends: list[Mend] = [Redirect(proper, key, bad), Revert(key, good, bad, exactly=True)]
        self.report(finding, key, sure=sure, mends=mends)


def _finding(event: Event, how: str, said: str, fix: str) -> Finding:
    return Finding(
        kind="wrong-scope",
        component="harness",
        summary=f"The record {quote(event.key)} {how}.",
        evidence=(said,),
        fix=fix,
        **origin(event, event.key),
    )


def _owners(record: dict[str, Any]) -> dict[Path, Any]:
    found = ((path, field_at(record, path)) for path in _OWNER_FIELDS)
    return {path: value for path, value in found if isinstance(value, str | int) and value != ""}


def _moved(old: dict[str, Any], new: dict[str, Any]) -> dict[Path, Any]:
    """The old owner, if an update of something else replaced it. A bare move is meant."""
    now = _owners(new)
    moved = {path: was for path, was in _owners(old).items() if str(now.get(path, was)) != str(was)}
    said = ("content", "text", "memory", "data")
    return moved if any(name in old and old[name] != new.get(name) for name in said) else {}


def _proper_key(key: str, old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """`users/42/profile`, for a record with the `user_id` 42 under `users/41/profile`.

    In an inbox that field may be the sender's. So it must have matched the key before, or else the
    key must be that of the owner's own record.
    """
    for path, owner in _owners(new).items():
        for word, id_ in pairwise(segments_of(key)):
            is_its_folder = is_owner_word(word) and path[-1] == f"{word.removesuffix('s')}_id"
            if not is_its_folder or id_.lstrip("0") == str(owner).lstrip("0"):
                continue
            start = key.index(id_, key.rindex(word, 0, key.rindex(id_)) + len(word))
            rest = key[start + len(id_) :]
            is_comparable = id_.isdigit() and str(owner).isdigit() and not _owners(old)
            if str(field_at(old, path)) == id_ or (is_comparable and _ONES_OWN.fullmatch(rest)):
                return f"{key[:start]}{owner}{rest}"
    return None
