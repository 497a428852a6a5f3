"""Follow one fact: was memory healthy, did the write fire, was it retrieved, was it shown?

Each answer is yes, no, or that the trace doesn't say. Only a no calls the fact lost.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from ccs_core.diagnose import search
from ccs_core.diagnose.doctor import all_cases
from ccs_core.diagnose.evidence import SEARCHED_BYTES, Evidence
from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.live_evidence import LiveEvidence
from ccs_core.diagnose.search import Stretch
from ccs_core.diagnose.settings import Settings
from ccs_core.diagnose.timeline import COMMITS
from ccs_core.diagnose.wording.matcher import GONE, drops
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.facts import normalised
from ccs_core.protocol.records import Event, RefusedWrite
from ccs_core.protocol.wording import quote, shell_word
from ccs_core.sources.source import source_prefix
from ccs_core.views.engine import Engine

Verdict = Literal["reached", "unknown", "lost", "forgotten", "never-written"]
"""Best first. The last means only that nothing matches. It keeps its released name."""

_BEST_FIRST = get_args(Verdict)
_DAMAGE = ("mass-deletion", "history-lost", "cut-short", "erased-fields", "wrong-scope")
_DELIVERIES = ("shown", "pin", "sent-diff")


@dataclass(frozen=True)
class Step:
    question: str
    answer: bool | None
    """None if the trace doesn't say."""
    evidence: str


@dataclass(frozen=True)
class Explanation:
    verdict: Verdict
    kind: str | None
    """A finding's kind, or: unhealthy, refused, overwritten, not-retrieved, not-in-prompt."""
    key: str | None
    steps: list[Step]
    """Up to the first that is no yes."""
    fix: str
    nearest: list[dict[str, Any]] = field(default_factory=list)
    """If nothing matches: the `key`, `version` and `text` of the lines that come closest."""


class _No(NamedTuple):
    """Any answer but "yes" to one of the questions. A "yes" is only its evidence, as text."""

    evidence: str
    kind: str | None
    fix: str
    verdict: Verdict = "lost"


@dataclass(frozen=True)
class _Asked:
    evidence: Evidence
    findings: Sequence[Finding]
    subject: str
    by_text: bool
    agent: str | None
    refused: Sequence[RefusedWrite]


def why(engine: Engine, subject: str, agent: str | None, settings: Settings) -> Explanation:
    """`subject` is a key, a wrapped store's name for an item, or words of the fact."""
    if not isinstance(subject, str) or not subject.strip():
        raise InvalidInput("Name a key, or give some words of the fact.")
    evidence, words = LiveEvidence(engine), normalised(subject)
    findings = all_cases(evidence, settings).proven()
    key = search.key_named(evidence, subject)
    refused = [
        entry
        for entry in engine.ledger.refusals.up_to_size(SEARCHED_BYTES)
        if (entry.key == key if key else search.holds(entry.payload, words))
    ]
    asked = _Asked(evidence, findings, subject, key is None, agent, refused)
    stretches = [] if key else search.stretches_with(evidence, words)
    unstored = Stretch(key or (refused[-1].key if refused else ""), 0, 0)
    # Any one of the keys that hold it may have brought it to the prompt.
    explanations = [_FactHistory(asked, one).explain() for one in stretches or [unstored]]
    return min(explanations, key=lambda one: (_BEST_FIRST.index(one.verdict), -len(one.steps)))


class _FactHistory:
    def __init__(self, asked: _Asked, stretch: Stretch) -> None:
        self._asked, evidence = asked, asked.evidence
        self.key, self._first, self._last = stretch
        self._alerts: dict[str, bool] = {}
        self._events: list[Event] = []
        for event in evidence.events():
            if event.kind == "alert":
                self._alerts[str(event.detail.get("check"))] = event.detail.get("state") != "ended"
            elif self.key and self._concerns(event):
                self._events.append(event)
        failed = {e.version for e in self._events if e.kind == "failed-save"}
        self._writes = [e for e in self._events if e.kind in COMMITS and e.version not in failed]
        if not asked.by_text:
            steps = evidence.steps(self.key, after=0)
            self._first = max((version for version, _, exists in steps if exists), default=0)
            self._last = self._first if steps and steps[-1][0] > self._first else 0
        self._first_write = next((e for e in self._writes if e.version == self._first), None)

    def explain(self) -> Explanation:
        steps, key = [], self.key or None
        questions = {
            "Was memory healthy?": self._healthy,
            "Did the write fire?": self._written,
            "Was it retrieved?": self._retrieved,
            "Did it reach the prompt?": self._shown,
        }
        for question, ask in questions.items():
            if isinstance(answer := ask(), str):
                steps.append(Step(question, True, answer))
                continue
            said = None if answer.verdict == "unknown" else False
            steps.append(Step(question, said, answer.evidence))
            no_match = answer.verdict == "never-written"
            near = search.nearest(self._asked.evidence, self._asked.subject) if no_match else []
            nearest = [one._asdict() for one in near]
            return Explanation(answer.verdict, answer.kind, key, steps, answer.fix, nearest)
        fix = "Memory did its part. Look at the instructions, or at what else the prompt held."
        return Explanation("reached", None, key, steps, fix)

    def _concerns(self, event: Event) -> bool:
        if event.kind == "failed-read":
            return source_prefix(event.key or "") == source_prefix(self.key)
        return event.key == self.key or self.key in event.detail.get("hits", ())

    def _finding(self, *kinds: str) -> _No | None:
        for finding in self._asked.findings:
            if finding.kind in kinds and (self.key in finding.keys or finding.kind == "dead-hook"):
                fix = f"`{finding.undo}` undoes it. {finding.fix}" if finding.undo else finding.fix
                return _No(" ".join(finding.evidence), finding.kind, fix)
        return None

    def _by_reader(self, *kinds: str) -> Iterator[Event]:
        for event in self._events:
            current = event.kind == "search" or (event.version or 0) >= self._first
            if event.kind in kinds and current and self._asked.agent in (None, event.agent):
                yield event

    def _healthy(self) -> str | _No:
        asked, stored = self._asked, bool(self._first)
        failure = self._finding("failed-save")
        saved_later = stored and any(
            f.key == self.key and f.details.get("saved_later") for f in asked.findings
        )
        # A failure without a version is of a queued save, whose key is all that holds the text.
        queued = any(e.kind == "failed-save" and not e.version for e in self._events)
        if failure and not saved_later and (queued or not (asked.by_text and stored)):
            return failure
        if not stored and not asked.refused and not self._finding("key-mismatch"):
            no_match = "Nothing in memory matches, which may be because of this:"
            if dead := self._finding("dead-hook"):
                return dead._replace(evidence=f"{no_match} {dead.evidence}")
            if failing := [name for name, is_open in self._alerts.items() if is_open]:
                said = f"{no_match} {', '.join(failing)} is failing."
                return _No(said, "unhealthy", "Run `ccs health`.")
        if any(e.kind == "failed-read" for e in self._events) and not any(self._by_reader("read")):
            return _No("Searching its store failed.", "unhealthy", "Run `ccs health`.")
        return "No failure in the trace bears on it."

    def _written(self) -> str | _No:
        if not self._first:
            return self._never_stored()
        if vanished := self._finding("lost-under-tombstone"):
            return vanished
        write = self._first_write
        said = f"{quote(self.key)} got it in version {self._first}"
        said += f", by {quote(write.agent)}" if write else ""
        if not self._last:
            return f"{said}."
        return self._ended(f"It did not last: {said}")

    def _ended(self, said: str) -> _No:
        end = next((e for e in self._writes if (e.version or 0) > self._last), None)
        stale = end is not None and ("stale" in end.detail or end.kind == "external")
        if cause := self._finding(*_DAMAGE, "compaction-drop", *["lost-update"] * stale):
            return cause._replace(evidence=f"{said}. {cause.evidence}")
        who, op = (quote(end.agent), end.detail.get("op")) if end else ("someone", None)
        fix = f"`ccs show {shell_word(self.key)} {self._last}` shows it, unless it was purged."
        if op in ("replace", "pop", "clear"):
            fix = "Save what must outlast a chat to memory, and pin it."
        now = self._asked.evidence.steps(self.key, after=self._last)[-1:]
        is_forget = end is not None and end.kind in ("forget", "expire")
        if not is_forget and now and self._is_reworded_in(now[0][0]):
            said = (
                f"Version {self._last} of {quote(self.key)} had it, and the latest may reword it."
            )
            return _No(said, None, "Ask again with that version's words, or its key.", "unknown")
        if end and (is_forget or op in ("edit", "pop")):
            return _No(
                f"{said}, and {who} took it out in version {end.version}.", None, fix, "forgotten"
            )
        verb = "deleted it" if now and not now[0][2] else "wrote over it"
        return _No(f"{said}, and {who} {verb}.", "overwritten", fix)

    def _is_reworded_in(self, version: int) -> bool:
        payload = self._asked.evidence.payload(self.key, version)
        if payload is None or len(payload.data) > SEARCHED_BYTES:
            return True
        return payload.exists and search.has_in_other_words(payload, self._asked.subject)

    def _never_stored(self) -> _No:
        asked = self._asked
        if asked.refused:
            last = asked.refused[-1]
            said = f"A write to {quote(last.key)} was refused ({last.code}), and no version has it."
            return _No(said, "refused", f"`ccs restore` takes its id: --refused {last.id}.")
        if mismatch := self._finding("key-mismatch"):
            return mismatch
        if self._was_dropped_from_a_prompt():
            said = "It was in the chat and in no value, and a compaction dropped it."
            return _No(said, "compaction-drop", "Save such facts to memory, and pin them.")
        said = (
            "No key or value matches that word for word. It may be there in other words, in a "
            "store or a file that has not passed the guard, or in a version that is no longer kept."
        )
        fix = "If nothing saves such facts, give the agent a tool or a hook that does."
        return _No(said, None, fix, "never-written")

    def _was_dropped_from_a_prompt(self) -> bool:
        asked, words = self._asked, normalised(self._asked.subject)
        for text in asked.evidence.texts() if asked.by_text else ():
            before, after = "\n".join(text.before), "\n".join(text.after)
            if (
                text.after
                and search.has_words(before, words)
                and not search.has_words(after, words)
            ):
                gone = (normalised(d.fact.text) for d in drops(text.before, after) if d.how == GONE)
                if any(search.has_words(fact, words) or fact in words for fact in gone):
                    return True
        return False

    def _retrieved(self) -> str | _No:
        write, agent = self._first_write, self._asked.agent
        for read in self._by_reader("read", "search", *_DELIVERIES):
            own = write and (read.agent, read.run) == (write.agent, write.run)
            early = write and read.kind == "search" and read.at < write.at
            if not early and (read.kind != "read" or not own or self._was_delivered_to(read)):
                return f"{quote(read.agent)} retrieved it."
        if mismatch := self._finding("key-mismatch"):
            return mismatch
        fix = f"Have the agent read it, or pin it: core.pin({quote(self.key)}, always=True)."
        said = f"The trace has no read of it by {quote(agent) if agent else 'another run'}."
        if refusal := next(self._by_reader("refusal"), None):
            said += f" It may have been in the refusal that {quote(refusal.agent)} got."
        elif write is None:
            said += " But the trace doesn't go back to the write."
        else:
            return _No(f"{said} A read around the guard is not seen.", "not-retrieved", fix)
        return _No(said, None, fix, "unknown")

    def _was_delivered_to(self, read: Event) -> bool:
        return any(event.run == read.run for event in self._by_reader(*_DELIVERIES))

    def _shown(self) -> str | _No:
        """It has reached the prompt if any reader's still holds it, as far as the trace goes."""
        last: dict[tuple[str, str], Event] = {}
        missed = None
        for event in self._by_reader("left-prompt", *_DELIVERIES):
            detail = event.detail
            in_the_diff = event.kind == "sent-diff" and (event.rested_on or 0) < self._first
            if in_the_diff or any(map(detail.get, ("reached", "restored", "compacted"))):
                earlier = last.pop((event.agent, event.run), None)
                was_whole = earlier and earlier.kind != "left-prompt" and detail.get("partial")
                last[event.agent, event.run] = earlier if earlier and was_whole else event
            elif event.kind == "shown" and detail.get("via") != "client":
                missed = event
        arrivals = [event for event in reversed(last.values()) if event.kind != "left-prompt"]
        for event in arrivals:
            if not (event.detail.get("partial") and self._asked.by_text):
                part = "Part of the value" if event.detail.get("partial") else "It"
                if event.detail.get("via") == "client":
                    return f"{part} was handed to {quote(event.agent)}, whose prompt we don't see."
                return f"{part} was in a prompt of {quote(event.agent)}."
        if arrivals:
            said = f"{quote(arrivals[0].agent)} got a part of the value, perhaps not these words."
            return _No(said, None, "Have the agent read all of it, or keep it shorter.", "unknown")
        if last:
            said = f"It reached {quote([*last][-1][0])}, and then a compaction dropped it."
            return _No(said, "compaction-drop", f"Pin it: core.pin({quote(self.key)}).")
        if missed:
            said = f"It was read for {quote(missed.agent)}, whose next prompt lacked its words."
            return _No(said, "not-in-prompt", "Return what is read from the tool, uncut.")
        if self._was_dropped_from_a_prompt():
            said = "It was in a prompt, and then a summary or a limit dropped it."
            return _No(said, "compaction-drop", "Save such facts to memory, and pin them.")
        said = "It was read, and we saw no prompt that it could have gone into."
        return _No(said, None, "Wrap the agent with coherent(...) to see its prompts.", "unknown")
