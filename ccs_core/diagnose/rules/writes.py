"""Writes that were lost or rested on an old value: those that got past the guard."""

from collections import Counter
from typing import NamedTuple

from rapidfuzz.fuzz import ratio
from rapidfuzz.process import extractOne

from ccs_core.diagnose.events import Component
from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.rules.rule import Rule, excerpts, on, origin
from ccs_core.protocol.diff import render
from ccs_core.protocol.records import Event
from ccs_core.protocol.wording import quote, shell_word

_ENFORCE = "Turn observe_only off: the guard then refuses this, and has the agent read again."
_UNFORCE = "Drop force=True, or use update(), append() or edit(), which build on the current value."
_WRAP = "Have whatever wrote there go through the wrapped store, or read again before it writes."

_RESTORE = "`ccs refused` lists it, and `ccs restore` writes it again."
_AT_FAULT: dict[str, Component] = {
    "external": "environment",
    "overwrote": "tool",
    "overrode": "model",
}
_COMPARED_PER_KEY = 100


class _Version(NamedTuple):
    number: int = 0
    writer: str = ""
    exists: bool = False


_UNWRITTEN = _Version()


class Writes(Rule):
    def start(self) -> None:
        self._latest: dict[str, _Version] = {}
        self._previous: dict[str, _Version] = {}
        self._overwrites: list[tuple[Event, int, int, str]] = []
        self._failures: dict[str, list[Event]] = {}
        self._saved_later: set[str] = set()
        self._vanished: dict[str, Event] = {}
        self._doubted: set[int] = set()
        """Outside edits that may be a person's, correcting or deleting the last line."""
        self.harmless: set[int] = set()
        """The `id` of each event of an overwrite that turned out to have lost nothing."""

    @on("adopt", "expire")
    def _note(self, event: Event) -> None:
        key, version = event.key or "", event.version or 0
        last = self._latest.get(key, _UNWRITTEN)
        if version != last.number:
            exists = event.kind not in ("forget", "expire")
            self._previous[key], self._latest[key] = last, _Version(version, event.agent, exists)

    def _writer_of(self, key: str, version: int) -> str:
        last = self._latest.get(key)
        return quote(last.writer) if last and last.number == version else "a peer"

    @on("write", "forget")
    def _write(self, event: Event) -> None:
        key = event.key or ""
        if "stale" in event.detail:
            self._stale(event, key, event.detail.get("over") or 0)
        if key in self._failures or key in self._vanished:
            if event.kind == "forget" or event.detail.get("op") in ("restore", "repair"):
                self._failures.pop(key, None)
                self._vanished.pop(key, None)
            self._saved_later.add(key)
        self._note(event)

    def _stale(self, event: Event, key: str, over: int) -> None:
        peer, last = self._writer_of(key, over), self._latest.get(key)
        forgotten = last is not None and last.number == over and not last.exists
        forced = bool(event.detail.get("forced"))
        seen = "without a read" if event.rested_on is None else f"from version {event.rested_on}"
        self._report_stale(
            event,
            f"{quote(event.agent)} wrote {quote(key)} {seen}, after {peer} had "
            f"{'forgotten it in' if forgotten else 'written'} version {over}. It got through "
            f"{'because it was forced' if forced else 'in observe-only mode'}.",
            _UNFORCE if forced else _ENFORCE,
        )
        if not forgotten:
            self._overwrites.append((event, event.rested_on or 0, over, peer))

    @on("would-refuse")
    def _would_refuse(self, event: Event) -> None:
        seen = "without a read" if event.rested_on is None else f"on version {event.rested_on}"
        now = "" if event.version is None else f", when it was at version {event.version}"
        said = f"{quote(event.agent)} acted on {quote(event.key)} {seen}{now}."
        self._report_stale(event, f"{said} It got through in observe-only mode.", _ENFORCE)

    def _report_stale(self, event: Event, said: str, fix: str) -> None:
        finding = Finding(
            kind="stale-write",
            component="environment" if fix is _WRAP else "tool" if fix is _UNFORCE else "model",
            summary=f"A write or an action rested on an old value of {quote(event.key)}.",
            evidence=(said,),
            fix=fix,
            **origin(event, event.key),
        )
        self.report(finding, event.key, fix)

    @on("overwrote", "overrode")
    def _overwrote(self, event: Event) -> None:
        lost = event.version or 0
        peer = self._writer_of(event.key or "", lost)
        self._overwrites.append((event, event.rested_on or 0, lost, peer))

    @on("external")
    def _external(self, event: Event) -> None:
        """An outside edit is no loss, unless it puts back what was there before our last write."""
        key = event.key or ""
        before, ours = self._previous.get(key, _UNWRITTEN), self._latest.get(key, _UNWRITTEN)
        self._note(event)
        if ours.writer == event.agent or not ours.exists or "op" in event.detail:
            return
        found = self.evidence.payload(key, event.version or 0)
        if found is not None and not found.exists:
            if before.number and not before.exists:
                self._vanished[key] = event
            return
        versions = (before.number, ours.number, event.version or 0)
        base, mine, theirs = (self._line_counts(key, version) for version in versions)
        if base and mine and theirs and base <= theirs and mine - base and not mine - base & theirs:
            self._overwrites.append((event, before.number, ours.number, quote(ours.writer)))
            gone, own = list(mine - base), list(theirs - base)[:_COMPARED_PER_KEY]
            corrects = all(extractOne(line, gone, scorer=ratio, score_cutoff=50) for line in own)
            if corrects and (own or len(gone) == 1):
                self._doubted.add(id(event))

    @on("failed-save")
    def _failed_save(self, event: Event) -> None:
        self._failures.setdefault(event.key or "", []).append(event)
        self._saved_later.discard(event.key or "")

    @on("lost-under-tombstone")
    def _lost_under_tombstone(self, event: Event) -> None:
        self._vanished[event.key or ""] = event

    @on("audit")
    def _audit(self, event: Event) -> None:
        what = event.detail.get("finding")
        if event.detail.get("repaired"):
            self._vanished.pop(event.key or "", None)
        elif what == "lost-under-tombstone":
            self._vanished.setdefault(event.key or "", event)
        elif what == "resurrected":
            said = f"An audit found a forgotten value of {quote(event.key)} back in its store."
            self._report_stale(event, said, _WRAP)

    @on("over-broad-forget")
    def _over_broad_forget(self, event: Event) -> None:
        excess = event.detail.get("excess")
        finding = Finding(
            kind="lost-under-tombstone",
            component="memory",
            summary="A forget removed records that it did not ask for.",
            evidence=(f"Forget {event.version} by {quote(event.agent)} took {excess} too many.",),
            fix=f"undo_forget(memory, {event.version}, excess_only=True) brings them back.",
            **origin(event, event.key),
        )
        self.report(finding, event.key, event.version)

    def conclude(self) -> None:
        compared: Counter[str | None] = Counter()
        for event, base, lost, peer in reversed(self._overwrites):
            compared[event.key] += 1
            if compared[event.key] <= _COMPARED_PER_KEY:
                self._judge_overwrite(event, base, lost, peer)
        for key, event in self._vanished.items():
            self._report_vanished(key, event)
        for key, events in self._failures.items():
            for event in events:
                self._report_failure(key, event)

    def _judge_overwrite(self, event: Event, base: int, lost: int, peer: str) -> None:
        key = event.key or ""
        latest = max(self._latest.get(key, _UNWRITTEN).number, event.version or 0)
        after = latest if event.kind in ("overwrote", "overrode") else event.version or 0
        was, theirs, mine, now = (self._line_counts(key, v) for v in (base, lost, after, latest))
        gone: list[str] = []
        if was is None or theirs is None or mine is None or now is None:
            how = "The values are not at hand, so they were not compared."
        elif event.detail.get("unchanged") and was - theirs:
            how = "Both made the same change to one value, so two changes count as one."
        elif gone := list((theirs - was) - mine - now):
            how = f"Of the lines that it added, {len(gone)} went and never came back."
        elif (was - theirs) & mine & now:
            how = "What it removed is back."
        else:
            self.harmless.add(id(event))
            return
        command = f"ccs diff {shell_word(key)} {base} {lost}"
        fix = f"The change is in the history: see `{command}`, and apply it again."
        knew = "had been told of it" if event.kind == "overrode" else "had not seen it"
        finding = Finding(
            kind="lost-update",
            component=_AT_FAULT.get(event.kind, "memory"),
            summary=f"A change to {quote(key)} was overwritten by a writer that {knew}.",
            evidence=(
                f"Version {lost}, by {peer}, was overwritten by {quote(event.agent)}, who had "
                f"started from version {base}. {how}",
            ),
            fix=f"{fix} {_WRAP}" if event.kind == "external" else fix,
            quotes=excerpts(gone),
            details={"lost_version": lost},
            **origin(event, key),
        )
        self.report(finding, key, sure=id(event) not in self._doubted)

    def _report_vanished(self, key: str, event: Event) -> None:
        version = event.rested_on if event.kind == "external" else event.version
        finding = Finding(
            kind="lost-under-tombstone",
            component="memory",
            summary=f"The store acknowledged a write of {quote(key)}, and then showed it absent.",
            evidence=(f"Version {version} followed a forget, and the store did not keep it.",),
            fix="`ccs audit --repair` puts it back. To replace a value, write over it or use "
            "safe_forget_then_write(), so that no late delete can land on the new one.",
            **origin(event, key),
        )
        self.report(finding, key)

    def _report_failure(self, key: str, event: Event) -> None:
        error = f" ({event.detail['error']})" if "error" in event.detail else ""
        way_back = _RESTORE if event.version else "retry_saves(memory) saves it again."
        later = " A later write of the key was saved." if key in self._saved_later else ""
        finding = Finding(
            kind="failed-save",
            component="environment",
            summary=f"The store failed to save {quote(key)}.",
            evidence=(f"A save by {quote(event.agent)} failed{error}.{later}",),
            fix="Repair the store or its embedder, or close what has its file open. "
            f"The value is kept: {way_back}",
            details={"saved_later": bool(later)},
            **origin(event, key),
        )
        self.report(finding, key)

    def _line_counts(self, key: str, version: int) -> Counter[str] | None:
        payload = self.evidence.payload(key, version)
        if payload is None:
            return None
        text = render(payload).replace("\\n", "\n") if payload.structured else render(payload)
        marks = ' \t",' if payload.structured else " \t"
        return Counter(filter(None, (line.strip(marks) for line in text.splitlines())))
