"""What all rules share."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ccs_core.diagnose.evidence import Evidence
from ccs_core.diagnose.findings import Finding
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.facts import Matcher, dropped_facts, lines_of
from ccs_core.protocol.records import Event
from ccs_core.protocol.values import require_positive
from ccs_core.protocol.wording import clip

SHOWN = 5
"""How many pieces of evidence, and how many quotes, a finding has at most."""

Handlers = Mapping[str, Callable[[Event], None]]
Method = TypeVar("Method", bound=Callable[..., None])


@dataclass(frozen=True, kw_only=True)
class Settings:
    matcher: Matcher = dropped_facts
    """`(before, after) -> the facts of before that after lacks`."""
    memory_tokens: int = 4000
    """The budget for the memory that a framework injects into one prompt."""
    expected: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Agent → patterns of the keys that should be injected into its prompts."""
    min_precision: float = 0.5
    since: float = 0
    """Leave out what happened before this time."""

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> "Settings":
        if unknown := given.keys() - cls.__annotations__.keys():
            known = ", ".join(cls.__annotations__)
            raise InvalidInput(f"Unknown setting {min(unknown)!r}. The settings are: {known}.")
        return cls(**given)

    def __post_init__(self) -> None:
        require_positive("memory_tokens", self.memory_tokens)
        if not callable(self.matcher):
            raise InvalidInput(f"matcher= takes a function, not {self.matcher!r}.")
        if not isinstance(self.min_precision, int | float) or not 0 <= self.min_precision <= 1:
            raise InvalidInput(f"min_precision must be from 0 to 1, not {self.min_precision!r}.")
        if not isinstance(self.since, int | float):
            raise InvalidInput(f"since= takes seconds since the epoch, not {self.since!r}.")
        if not isinstance(self.expected, Mapping) or not all(
            isinstance(keys, list | tuple | set) and all(isinstance(key, str) for key in keys)
            for keys in self.expected.values()
        ):
            raise InvalidInput('expected= maps agents to lists of keys: {"writer": ["style/*"]}.')


def on(*kinds: str) -> Callable[[Method], Method]:
    """Have a rule's method called with each event of these kinds. A kind has one method a rule."""

    def mark(method: Method) -> Method:
        vars(method)["kinds"] = kinds
        return method

    return mark


class Rule:
    def __init__(self, evidence: Evidence, settings: Settings) -> None:
        self.evidence = evidence
        self.settings = settings
        self._found: dict[tuple[object, ...], Finding] = {}
        self.start()

    def start(self) -> None:
        """Set up the rule's own state, before the first event."""

    def handlers(self) -> Handlers:
        """Event kind → what to call with each such event."""
        methods = [method for _, method in inspect.getmembers(self, inspect.ismethod)]
        return {kind: method for method in methods for kind in getattr(method, "kinds", ())}

    def conclude(self) -> None:
        """Report what can be judged only after the last event."""

    def report(self, finding: Finding, *cause: object) -> None:
        """Findings of one kind with the same `cause` become one."""
        if finding.at < self.settings.since:
            return
        if first := self._found.get((finding.kind, *cause)):
            finding = replace(
                first,
                count=first.count + finding.count,
                evidence=_first_few(first.evidence, finding.evidence),
                quotes=_first_few(first.quotes, finding.quotes),
            )
        self._found[finding.kind, *cause] = finding

    def lines(self, key: str | None, version: int | None) -> list[str]:
        """What a version says. Empty if its value is not known."""
        payload = self.evidence.payload(key or "", version or 0)
        return lines_of(payload) if payload else []

    def findings(self) -> Iterable[Finding]:
        self.conclude()
        return self._found.values()


def origin(event: Event, key: str | None) -> dict[str, Any]:
    """The fields of a finding that say when it happened, to whom, and to which key."""
    return {"at": event.at, "agent": event.agent, "key": key}


def excerpts(texts: Sequence[object]) -> tuple[str, ...]:
    """A finding's `quotes`."""
    return tuple(clip(str(text), 200) for text in texts[:SHOWN])


def _first_few(*parts: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for part in parts for text in part))[:SHOWN]
