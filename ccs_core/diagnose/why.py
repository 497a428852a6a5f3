"""Follow one fact: was memory healthy, did the write fire, was it retrieved, was it shown?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ccs_core.diagnose.doctor import Settings, diagnose
from ccs_core.diagnose.evidence import SEARCHED_BYTES, LedgerEvidence
from ccs_core.ledger.ledger import Ledger
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.facts import Passages, lines_of, normalised
from ccs_core.protocol.records import Event
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import quote
from ccs_core.sources.source import source_prefix
from ccs_core.views.pins import PINS

Verdict = Literal["reached", "lost", "never-written", "forgotten"]

_WRITES = ("write", "adopt", "external", "repair", "forget", "expire")


@dataclass(frozen=True)
class Step:
    question: str
    answer: bool
    evidence: str


@dataclass(frozen=True)
class Explanation:
    verdict: Verdict
    kind: str | None
    """A finding's kind, or: unhealthy, refused, overwritten, not-retrieved, not-in-prompt."""
    key: str | None
    steps: list[Step]
    """Up to the first no."""
    fix: str


class _No(NamedTuple):
    """The answer "no" to one of the questions. A "yes" is only its evidence, as text."""

    evidence: str
    kind: str | None
    fix: str
    verdict: Verdict = "lost"


def why(ledger: Ledger, subject: str, agent: str | None, settings: Settings) -> Explanation:
    """`subject` is a key, a wrapped store's name for an item, or words of the fact."""
    if not isinstance(subject, str) or not subject.strip():
        raise InvalidInput("Name a key, or give some words of the fact.")
    fact = _FactHistory(ledger, subject, agent, settings)
    steps = []
    questions = {
        "Was memory healthy?": fact.healthy,
        "Did the write fire?": fact.written,
        "Was it retrieved?": fact.retrieved,
        "Did it reach the prompt?": fact.shown,
    }
    for question, ask in questions.items():
        answer = ask()
        if isinstance(answer, _No):
            steps.append(Step(question, False, answer.evidence))
            return Explanation(answer.verdict, answer.kind, fact.key, steps, answer.fix)
        steps.append(Step(question, True, answer))
    fix = "Memory did its part. Look at the instructions, or at what else the prompt held."
    return Explanation("reached", None, fact.key, steps, fix)


class _FactHistory:
    def __init__(self, ledger: Ledger, subject: str, agent: str | None, settings: Settings) -> None:
        evidence = self._evidence = LedgerEvidence(ledger)
        self._agent, self._findings = agent, diagnose(evidence, settings).findings
        self._subject, self._words = subject, normalised(subject)
        self._alerts: dict[str, bool] = {}
        self._first, self._last = 1, 0
        """The stretch of versions that holds the fact; `_last` is 0 if it reaches the present."""
        self.key = self._as_key()
        self._by_text = self.key is None
        self._refused = [
            entry
            for entry in ledger.refusals.up_to_size(SEARCHED_BYTES)
            if (self._holds(entry.payload) if self._by_text else entry.key == self.key)
        ]
        self.key = self.key or self._as_text()
        self._events = [e for e in evidence.events() if self._concerns(e)] if self.key else []
        failed = {e.version for e in self._events if e.kind == "failed-save"}
        self._writes = [e for e in self._events if e.kind in _WRITES and e.version not in failed]
        if not self._by_text:
            live = [e for e in self._writes if e.kind not in ("forget", "expire")]
            known = [s.version for s in evidence.values() if s.key == self.key and s.payload.exists]
            self._first = max([*(e.version or 0 for e in live), *known], default=0)
            ended = [e.version or 0 for e in self._writes if (e.version or 0) > self._first]
            self._last = self._first if ended else 0
        self._stored = bool(self.key and self._first)
        self._first_write = next((e for e in self._writes if e.version == self._first), None)

    def _as_key(self) -> str | None:
        keys = {stored.key for stored in self._evidence.values()}
        for event in self._evidence.events():
            if event.kind == "alert":
                self._alerts[str(event.detail.get("check"))] = event.detail.get("state") != "ended"
            elif event.key and event.kind not in ("list", "search"):
                keys.add(event.key)
        if self._subject in keys:
            return self._subject
        items = keys - {PINS + self._subject}
        named = sorted(key for key in items if key == source_prefix(key) + self._subject)
        if len(named) > 1:
            raise InvalidInput(f"{self._subject!r} is in several stores: {', '.join(named[:8])}.")
        return named[0] if named else None

    def _as_text(self) -> str | None:
        """A key that still holds the words, or else one that held them."""
        spans: dict[str, tuple[int, int, bool]] = {}
        for key, version, payload in self._evidence.values():
            first, last, current = spans.get(key, (version, version, False))
            if self._holds(payload) and not key.startswith(PINS):
                spans[key] = first if current else version, version, True
            elif key in spans:
                spans[key] = first, last, False
        if not spans:
            self._first = 0
            return self._refused[-1].key if self._refused else None
        key = max(spans, key=lambda key: spans[key][2])
        self._first, last, current = spans[key]
        self._last = 0 if current else last
        return key

    def _holds(self, payload: Payload) -> bool:
        return bool(self._words.strip()) and self._words in normalised("\n".join(lines_of(payload)))

    def _concerns(self, event: Event) -> bool:
        if event.kind == "failed-read":
            return source_prefix(event.key or "") == source_prefix(self.key or "")
        return event.key == self.key or self.key in event.detail.get("hits", ())

    def _finding(self, *kinds: str) -> _No | None:
        for finding in self._findings:
            about_it = self.key and self.key in (finding.key, finding.details.get("missed"))
            if finding.kind in kinds and (about_it or finding.kind == "dead-hook"):
                return _No(" ".join(finding.evidence), finding.kind, finding.fix)
        return None

    def _by_reader(self, *kinds: str) -> Iterator[Event]:
        for event in self._events:
            current = event.kind == "search" or (event.version or 0) >= self._first
            if event.kind in kinds and current and self._agent in (None, event.agent):
                yield event

    def healthy(self) -> str | _No:
        failure = self._finding("failed-save")
        saved_later = self._stored and any(
            f.key == self.key and f.details.get("saved_later") for f in self._findings
        )
        # A failure without a version is of a queued save, whose key is all that holds the text.
        queued = any(e.kind == "failed-save" and not e.version for e in self._events)
        if failure and not saved_later and (queued or not (self._by_text and self._stored)):
            return failure
        if not self._stored and not self._refused and not self._finding("key-mismatch"):
            if dead := self._finding("dead-hook"):
                return dead
            if failing := [name for name, is_open in self._alerts.items() if is_open]:
                return _No(f"Failing: {', '.join(failing)}.", "unhealthy", "Run `ccs health`.")
        if any(e.kind == "failed-read" for e in self._events) and not any(self._by_reader("read")):
            return _No("Searching its store failed.", "unhealthy", "Run `ccs health`.")
        return "No failure in the trace bears on it."

    def written(self) -> str | _No:
        if not self._stored:
            return self._never_stored()
        if vanished := self._finding("lost-under-tombstone"):
            return vanished
        write = self._first_write
        said = f"{quote(self.key)} got it in version {self._first}"
        said += f", by {quote(write.agent)}" if write else ""
        if not self._last:
            return f"{said}."
        end = next((e for e in self._writes if (e.version or 0) > self._last), None)
        stale = end is not None and ("stale" in end.detail or end.kind == "external")
        causes = ["lost-update", "compaction-drop"] if stale else ["compaction-drop"]
        if cause := self._finding(*causes):
            return cause._replace(evidence=f"{said}, but it did not last. {cause.evidence}")
        fix = f"`ccs restore` writes version {self._last} again, unless it was purged."
        who = quote(end.agent) if end else "someone"
        if end and end.kind in ("forget", "expire"):
            said += f", and {who} forgot it in version {end.version}."
            return _No(said, None, fix, "forgotten")
        return _No(f"{said}, and {who} wrote over it.", "overwritten", fix)

    def _never_stored(self) -> _No:
        if self._refused:
            last = self._refused[-1]
            said = f"A write to {quote(last.key)} was refused ({last.code}), and never made again."
            return _No(said, "refused", f"`ccs restore` takes its id: --refused {last.id}.")
        if mismatch := self._finding("key-mismatch"):
            return mismatch
        for text in self._evidence.texts() if self._by_text and self._words.strip() else ():
            dropped = text.after and self._words in normalised("\n".join(text.before))
            if dropped and not Passages("\n".join(text.after)).hold(self._subject):
                said = "It was only ever in the chat, and a compaction dropped it from there."
                return _No(said, "compaction-drop", "Save such facts to memory, and pin them.")
        said = "Nobody ever wrote this, as far back as the ledger goes. Purged text leaves no sign."
        return _No(said, None, "Give the agent a tool or a hook that saves it.", "never-written")

    def retrieved(self) -> str | _No:
        write = self._first_write
        for read in self._by_reader("read", "search", "shown", "pin"):
            own = write and (read.agent, read.run) == (write.agent, write.run)
            early = write and read.kind == "search" and read.at < write.at
            if not early and (read.kind != "read" or not own):
                return f"{quote(read.agent)} retrieved it."
        who = quote(self._agent) + " has not" if self._agent else "No one has"
        fix = f"Have the agent read it, or pin it: core.pin({quote(self.key)}, always=True)."
        return self._finding("key-mismatch") or _No(f"{who} read it since.", "not-retrieved", fix)

    def shown(self) -> str | _No:
        """Judged by the last prompt that it came into, or left."""
        last = None
        for event in self._by_reader("shown", "left-prompt", "pin"):
            arrived = event.detail.get("reached") or event.detail.get("restored")
            if arrived or event.detail.get("compacted"):
                last = event
        if last is None:
            fix = "Return what is read from the tool, uncut, and wrap the agent with coherent(...)."
            return _No("It was read, and found in no prompt.", "not-in-prompt", fix)
        if last.kind == "left-prompt":
            said = f"It reached {quote(last.agent)}, and then a compaction dropped it."
            return _No(said, "compaction-drop", f"Pin it: core.pin({quote(self.key)}).")
        part = "Part of the value" if last.detail.get("partial") else "It"
        return f"{part} was in a prompt of {quote(last.agent)}."
