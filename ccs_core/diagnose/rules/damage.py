"""What one write did to a value: cut-short, erased-fields and wrong-scope."""

from collections import Counter

from ccs_core.diagnose import damage
from ccs_core.diagnose.events import Component
from ccs_core.diagnose.evidence import Stored
from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.mends import Path, Redirect, Revert, SetFields, field_at, record_of
from ccs_core.diagnose.rules.rule import Rule, excerpts, on, origin
from ccs_core.diagnose.wording.owners import is_scratch
from ccs_core.protocol.facts import lines_of, normalised
from ccs_core.protocol.records import Event
from ccs_core.protocol.values import ABSENT, RESERVED, Payload
from ccs_core.protocol.wording import quote
from ccs_core.sources.source import OWN_STORE, source_prefix

_ON_PURPOSE = frozenset({"undo", "restore", "repair", "edit", "append", "replace", "pop", "clear"})
_BOOKKEEPING = (f"{RESERVED}pins/", f"{RESERVED}health/")
_DEFAULT_SCOPES = ("/", "default", "default_user", "global", "anonymous", "none", "unknown")
_PER_KEY = 100
_REFILLED_WITHIN = 5
_MANY_LINES = 5
_SOUGHT = 1000


class Damage(Rule):
    def start(self) -> None:
        self._flagged: set[tuple[str, int]] = set()
        """The versions that look wrong beside the one before. Their events will say who did it."""
        self._suspects: dict[str, list[Event]] = {}
        self._in_call: dict[tuple[str, str], list[Event]] = {}
        self._failed: dict[int, str] = {}
        self._background: set[int] = set()
        """Both by the `id` of a write's event."""
        self._next: dict[int, Event] = {}
        self._latest: dict[str, int] = {}
        self._misplaced: dict[str, Event] = {}

    def see(self, stored: Stored, earlier: Stored | None) -> None:
        key, version, after = stored
        record = record_of(after) if after.data[:1] == b"{" else None
        if record and damage.proper_key(key, record):
            self._flagged.add((key, version))
        if version == 1 or not after.exists or _is_ours(key):
            return
        is_next = earlier and earlier.version == version - 1  # A large value is not shown to us.
        before = earlier.payload if earlier and is_next else self._before(key, version)[1]
        is_cut = len(after.data) < len(before.data) and damage.cut(before, after)
        old = None if record is None else record_of(before)
        if is_cut or (
            old and record and (damage.erased(old, record, unread=True) or _moved(old, record))
        ):
            self._flagged.add((key, version))

    @on("write", "external", "forget", "expire", "repair")
    def _on_write(self, event: Event) -> None:
        key, op = event.key or "", event.detail.get("op")
        if key in self._suspects:
            self._latest[key] = event.version or 0
            self._next.setdefault(id(self._suspects[key][-1]), event)
            if op in ("undo", "restore") or event.kind in ("forget", "expire"):
                del self._suspects[key]
        if self._misplaced and (op == "undo" or event.kind == "forget"):
            self._misplaced.pop(key, None)
        is_outside = event.kind == "external" and op is None  # It may be too large to be flagged.
        is_suspect = is_outside or (self._flagged and (key, event.version) in self._flagged)
        if (
            is_suspect
            and "unchanged" not in event.detail
            and op not in ("undo", "restore", "repair")
        ):
            self._latest[key] = event.version or 0
            self._suspects.setdefault(key, []).append(event)
            self._in_call.setdefault((event.agent, event.run), []).append(event)

    @on("tool-call", "model-call")
    def _on_call(self, event: Event) -> None:
        for write in self._in_call.pop((event.agent, event.run), ()) if self._in_call else ():
            if "error" in event.detail and event.kind == "tool-call":
                self._failed[id(write)] = f"{event.detail.get('tool')}\n{event.detail['error']}"
            elif "background" in event.detail:
                self._background.add(id(write))

    @on("misplaced")
    def _on_misplaced(self, event: Event) -> None:
        self._misplaced[event.key or ""] = event

    def conclude(self) -> None:
        for key, events in self._suspects.items():
            now = self.evidence.payload(key, self._latest[key])
            for event in events[-_PER_KEY:] if now and now.exists and not _is_ours(key) else ():
                good, before = self._before(key, event.version or 0)
                after = self.evidence.payload(key, event.version or 0)
                if now and after and after.exists:
                    self._judge(event, good, before, after, now)
        for key, event in self._misplaced.items():
            asked, found = event.detail.get("asked"), event.detail.get("found")
            newest = max((step[0] for step in self.evidence.steps(key, after=0)), default=0)
            if (record_of(self.evidence.payload(key, newest)) or {}).get("scope", found) != found:
                continue  # It has been moved since.
            said = f"{quote(event.agent)} saved to {quote(asked)}, and it went to {quote(found)}."
            mend = SetFields(key, event.version or 0, {("scope",): asked})
            fix = str(event.detail.get("fix"))
            finding = self._wrong_scope(event, "landed in another scope", said, fix)
            self.report(finding, asked, found, mends=[mend])

    def _before(self, key: str, version: int) -> tuple[int, Payload]:
        """A failed save leaves a gap in the numbers."""
        for earlier in range(version - 1, max(version - 4, -1), -1):
            if (payload := self.evidence.payload(key, earlier)) is not None:
                return earlier, payload
        return 0, ABSENT

    def _judge(
        self, event: Event, good: int, before: Payload, after: Payload, now: Payload
    ) -> None:
        if how := damage.cut(before, after):
            self._judge_cut(event, good, how, before, now)
            return
        old, new, current = record_of(before) or {}, record_of(after), record_of(now)
        if new is None or current is None:
            return
        if (proper := damage.proper_key(event.key or "", new)) and damage.proper_key(
            event.key or "", current
        ):
            self._report_stray(event, good, proper)
        elif moved := _moved(old, new):
            is_there_still = all(field_at(current, path) == field_at(new, path) for path in moved)
            if is_there_still and event.key not in self._misplaced:
                self._report_move(event, good, moved, new)
        elif "stale" not in event.detail and event.detail.get("op") not in _ON_PURPOSE:
            self._judge_fields(event, good, old, new, current)

    def _judge_cut(self, event: Event, good: int, how: str, before: Payload, now: Payload) -> None:
        key, failure = event.key or "", self._failed.get(id(event))
        lines = lines_of(before)
        gone = _gone(lines, lines_of(now))
        then = self._next.get(id(event))
        # A writer that empties a file and then fills it can be seen between the two.
        is_a_step = then and then.agent == event.agent and then.at - event.at < _REFILLED_WITHIN
        if not gone or (is_a_step and not failure and 2 * len(now.data) > len(before.data)):
            return
        unasked = event.kind == "external" or id(event) in self._background
        if failure or how not in (damage.EMPTIED, damage.HALVED):
            sure = True
        elif is_scratch(key) or event.detail.get("op") in _ON_PURPOSE | {"update"}:
            return
        elif unasked or (how == damage.EMPTIED and len(lines) >= _MANY_LINES):
            sure = unasked and how == damage.EMPTIED
        else:
            return
        tool, _, error = (failure or "").partition("\n")
        by = f"The tool {quote(tool)}, which then failed with {error}," if failure else _who(event)
        after = self.evidence.payload(key, event.version or 0) or ABSENT
        finding = Finding(
            kind="cut-short",
            component=_component(event, failed=bool(failure)),
            summary=f"{quote(key)} was {how}.",
            evidence=(
                f"{by} took it from {len(before.data):,} bytes in version {good} to "
                f"{len(after.data):,} in version {event.version}. "
                f"Of its {len(set(lines)):,} different lines, {len(gone):,} are still missing.",
            ),
            fix="Have its writer replace the whole value in one step, and only once it has it all.",
            quotes=excerpts(gone),
            **origin(event, key),
        )
        self.report(finding, key, sure=sure, mends=[Revert(key, good, event.version or 0)])

    def _judge_fields(self, event: Event, good: int, *records: dict[str, object]) -> None:
        (old, new, current), key = records, event.key or ""
        unread = "blind" in event.detail
        erasure = damage.erased(old, new, unread=unread)
        if erasure is None or is_scratch(key):
            return
        gone = {p: v for p, v in erasure.fields.items() if field_at(current, p) == field_at(new, p)}
        if gone:
            finding = Finding(
                kind="erased-fields",
                component=_component(event, failed=id(event) in self._failed),
                summary=f"An update of {quote(key)} erased other fields than it set.",
                evidence=(
                    f"{_who(event)} wrote version {event.version}"
                    f"{' without reading the record' * unread}. It lacks {len(gone):,} of the "
                    f"fields of version {good}, which never came back.",
                ),
                fix="Write the whole record, or use update(), which builds on the current one.",
                quotes=excerpts([f"{'.'.join(path)}: {value}" for path, value in gone.items()]),
                **origin(event, key),
            )
            mend = SetFields(key, event.version or 0, gone)
            self.report(finding, key, sure=erasure.sure, mends=[mend])

    def _report_move(self, event: Event, good: int, moved: dict[Path, object], new: object) -> None:
        key, field = event.key or "", ".".join(next(iter(moved)))
        said = (
            f"{_who(event)} changed its content in version {event.version}, and with that its "
            f"{field}. Version {good} has the old content."
        )
        fix = "Carry the record's scope and owner over when you update it."
        finding = self._wrong_scope(event, "was moved to another scope by an update", said, fix)
        # Otherwise its writer may have named the new scope.
        fell_back = all(str(field_at(new, path)).lower() in _DEFAULT_SCOPES for path in moved)
        mend, sure = SetFields(key, event.version or 0, moved), id(event) in self._background
        self.report(finding, key, sure=sure or fell_back, mends=[mend])

    def _report_stray(self, event: Event, good: int, proper: str) -> None:
        key, bad = event.key or "", event.version or 0
        said = f"{_who(event)} wrote version {bad}, whose own fields say that it is another's."
        fix = "Build the key from the same id as the record."
        finding = self._wrong_scope(event, "landed in another scope", said, fix)
        self.report(finding, key, mends=[Redirect(proper, key, bad), Revert(key, good, bad)])

    def _wrong_scope(self, event: Event, how: str, said: str, fix: str) -> Finding:
        return Finding(
            kind="wrong-scope",
            component="harness",
            summary=f"The record {quote(event.key)} {how}.",
            evidence=(said,),
            fix=fix,
            **origin(event, event.key),
        )


def _gone(lines: list[str], now: list[str]) -> list[str]:
    """Those that are not there as often as they were, even as a part of another line."""
    lacking = Counter(map(normalised, lines)) - Counter(map(normalised, now))
    text = normalised("\n".join(now)) if len(lacking) <= _SOUGHT else ""
    left = set(map(normalised, now))
    is_gone = {words: words in left or words not in text for words in lacking}
    return [line for line in dict.fromkeys(lines) if is_gone.get(normalised(line))]


def _moved(old: dict[str, object], new: dict[str, object]) -> dict[Path, object]:
    """The old owner, if an update of something else replaced it. A bare move is meant."""
    owners = damage.owners(old)
    moved = {p: v for p, v in owners.items() if field_at(new, p) not in (v, None, "", str(v))}
    said = ("content", "text", "memory", "data")
    is_update = any(name in old and old[name] != new.get(name) for name in said)
    return moved if is_update else {}


def _is_ours(key: str) -> bool:
    beside_a_store = key.startswith(RESERVED) and "+" in (source_prefix(key) or key)
    return (beside_a_store or key.startswith(_BOOKKEEPING)) and not key.startswith(OWN_STORE)


def _who(event: Event) -> str:
    return "Something outside the guard" if event.kind == "external" else quote(event.agent)


def _component(event: Event, *, failed: bool) -> Component:
    return "environment" if event.kind == "external" else "tool" if failed else "harness"
