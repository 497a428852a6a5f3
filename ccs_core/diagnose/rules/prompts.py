"""What one prompt held at once: ghost-memory and context-degradation."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache

from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.rules.rule import Rule, excerpts, on, origin
from ccs_core.protocol.facts import normalised
from ccs_core.protocol.records import Event
from ccs_core.protocol.wording import quote
from ccs_core.sources.source import source_prefix

_OPEN_PROMPTS = 10_000
_NAMED = 20


@dataclass
class _Prompt:
    held: dict[str, Event] = field(default_factory=dict)
    """The newest version of each key that is in it."""
    injected: dict[str, int] = field(default_factory=dict)
    """Key → tokens."""
    told: dict[str, bool] = field(default_factory=dict)
    """For a key that moved: whether the model was told, or the notice was withheld."""
    pairs: list[tuple[Event, Event, Event]] = field(default_factory=list)
    """Superseded records and their successors, until the prompt's notice is known too."""
    changed: bool = True


class Prompts(Rule):
    def start(self) -> None:
        self._prompts: dict[tuple[str, str], _Prompt] = {}
        self._existing: set[str] = set()
        self._replaced_by: dict[str, str] = {}
        self._outdated_lines = lru_cache(maxsize=1024)(self._lines_only_in)

    def _prompt(self, event: Event) -> _Prompt:
        prompt = self._prompts.get((event.agent, event.run))
        if prompt is None:
            if len(self._prompts) >= 2 * _OPEN_PROMPTS:  # The trace doesn't say when a run ends.
                self._prompts = dict(list(self._prompts.items())[_OPEN_PROMPTS:])
            prompt = self._prompts[event.agent, event.run] = _Prompt()
        return prompt

    @on("write", "forget", "expire", "adopt")
    def _on_write(self, event: Event) -> None:
        key = event.key or ""
        if self.settings.expected:
            gone = event.kind in ("forget", "expire") or event.detail.get("role") == "historical"
            (self._existing.discard if gone else self._existing.add)(key)
        if event.detail.get("superseded_by"):
            self._replaced_by[key] = event.detail["superseded_by"]
        elif self._replaced_by:
            self._replaced_by.pop(key, None)
        prompt = self._prompts.get((event.agent, event.run))
        if prompt and key in prompt.held:
            prompt.told[key] = True  # It knows what it wrote.

    @on("notice", "refusal", "would-notify")
    def _on_told(self, event: Event) -> None:
        prompt = self._prompts.get((event.agent, event.run))
        if prompt and event.key in prompt.held:
            prompt.told[event.key] = event.kind != "would-notify"

    @on("left-prompt")
    def _on_left(self, event: Event) -> None:
        prompt, key = self._prompts.get((event.agent, event.run)), event.key or ""
        if prompt and key in prompt.held and prompt.held[key].version == event.version:
            del prompt.held[key]
            prompt.told.pop(key, None)
            prompt.changed |= prompt.injected.pop(key, None) is not None

    @on("shown")
    def _on_shown(self, event: Event) -> None:
        if not event.detail.get("reached"):
            return
        prompt, key = self._prompt(event), event.key or ""
        old, told = prompt.held.get(key), prompt.told.pop(key, None)
        # A later tool result plainly follows an earlier one, unless a notice was withheld.
        unmarked = told is False or (told is None and key in prompt.injected)
        moved = old is not None and old.version != event.version
        is_ghost = moved and unmarked
        if old and is_ghost and (lines := self._outdated_lines(key, old.version, event.version)):
            what = f"versions {old.version} and {event.version} of {quote(key)}"
            self._report_ghost(event, key, what, lines)
        prompt.held[key] = event
        if event.detail.get("via") == "injected":
            prompt.injected[key], prompt.changed = event.detail.get("tokens", 0), True
        elif moved:
            prompt.injected.pop(key, None)
        if successor := event.detail.get("superseded_by"):
            self._replaced_by.setdefault(key, successor)
        for past in prompt.held if self._replaced_by else ():
            current = self._replaced_by.get(past)
            if current in prompt.held and key in (past, current):
                prompt.pairs.append((event, prompt.held[past], prompt.held[current]))

    def _judge_pairs(self, prompt: _Prompt) -> None:
        for event, past, current in prompt.pairs:
            if not prompt.told.get(past.key or ""):
                self._judge_pair(event, past, current)
        prompt.pairs.clear()

    def conclude(self) -> None:
        for prompt in self._prompts.values():
            self._judge_pairs(prompt)

    def _judge_pair(self, event: Event, past: Event, current: Event) -> None:
        if current.detail.get("role") != "transition":  # That one says itself what has changed.
            lines = self.lines(past.key, past.version)
            now = normalised("\n".join(self.lines(current.key, current.version)))
            if not lines or (lines := [line for line in lines if normalised(line) not in now]):
                what = f"{quote(past.key)} and {quote(current.key)}, which supersedes it,"
                self._report_ghost(event, past.key or "", what, lines)

    def _lines_only_in(self, key: str, old: int | None, new: int | None) -> list[str]:
        now = normalised("\n".join(self.lines(key, new)))
        return [
            line for line in self.lines(key, old) if now.strip() and normalised(line) not in now
        ]

    def _report_ghost(self, event: Event, key: str, what: str, lines: list[str]) -> None:
        finding = Finding(
            kind="ghost-memory",
            component="harness",
            summary=f"An old value of {quote(key)} was in a prompt beside the current one.",
            evidence=(f"{quote(event.agent)} was shown {what} with nothing to mark the old one.",),
            fix='Leave records whose role is "historical" out of what you retrieve, and replace '
            "injected memory when it changes. With observe_only off, the agent gets a notice.",
            quotes=excerpts(lines),
            **origin(event, key),
        )
        self.report(finding, key)

    @on("model-call")
    def _on_model_call(self, event: Event) -> None:
        patterns = self.settings.expected.get(event.agent)
        prompt = self._prompt(event) if patterns else self._prompts.get((event.agent, event.run))
        if prompt and prompt.pairs:
            self._judge_pairs(prompt)
        if prompt is None or not prompt.changed:
            return
        prompt.changed = False
        tokens, budget = sum(prompt.injected.values()), self.settings.memory_tokens
        if tokens > budget:
            said = f"{len(prompt.injected)} injected records took about {tokens:,} tokens."
            details: dict[str, object] = {"tokens": tokens, "budget": budget}
            self._report_degraded(event, f"over its budget of {budget:,} tokens", said, details)
        if patterns:
            self._judge_precision(event, set(prompt.injected), list(patterns))

    def _judge_precision(self, event: Event, injected: set[str], patterns: list[str]) -> None:
        exact = {pattern for pattern in patterns if not set(pattern) & set("*?[")}
        pool = injected | self._existing
        expected = {key for key in pool if any(_matches(key, pattern) for pattern in patterns)}
        expected |= {p for p in exact if not any(_matches(key, p) for key in expected)}
        hits, missed = expected & injected, expected - injected
        precision = len(hits) / len(injected) if injected else 0.0
        if precision < self.settings.min_precision and (injected or missed):
            said = (
                f"Precision {len(hits)}/{len(injected)}: {len(expected)} expected, "
                f"{len(injected)} injected, {len(missed)} missed."
            )
            sets = {"expected": expected, "injected": injected, "missed": missed}
            details: dict[str, object] = {n: sorted(keys)[:_NAMED] for n, keys in sets.items()}
            details |= {"precision": precision, "relevant": len(hits), "of": len(injected)}
            self._report_degraded(event, "of low precision", said, details)

    def _report_degraded(
        self, event: Event, how: str, said: str, details: dict[str, object]
    ) -> None:
        finding = Finding(
            kind="context-degradation",
            component="harness",
            summary=f"The memory injected for {quote(event.agent)} was {how}.",
            evidence=(said,),
            fix="Narrow the retrieval (its scope, limit or threshold), and forget what is stale.",
            at=event.at,
            agent=event.agent,
            details=details,
        )
        self.report(finding, event.agent, how)


def _matches(key: str, pattern: str) -> bool:
    return fnmatchcase(key, pattern) or fnmatchcase(key[len(source_prefix(key)) :], pattern)
