"""What all rules share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ccs_core.diagnose.casebook import SHOWN, Casebook
from ccs_core.diagnose.evidence import Evidence, Stored
from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.mends import Mend
from ccs_core.diagnose.settings import Settings
from ccs_core.protocol.facts import lines_of
from ccs_core.protocol.records import Event
from ccs_core.protocol.wording import clip

Handlers = Mapping[str, Callable[[Event], None]]
Method = TypeVar("Method", bound=Callable[..., None])


def on(*kinds: str) -> Callable[[Method], Method]:
    """Have a rule's method called with each event of these kinds. A kind has one method a rule."""

    def mark(method: Method) -> Method:
        vars(method)["kinds"] = kinds
        return method

    return mark


class Rule:
    """It is shown each version of each key, then each event, and is then asked to conclude."""

    def __init__(self, evidence: Evidence, settings: Settings, casebook: Casebook) -> None:
        self.evidence = evidence
        self.settings = settings
        self.casebook = casebook
        self.start()

    def start(self) -> None:
        """Set up the rule's own state."""

    def see(self, stored: Stored, earlier: Stored | None) -> None:
        """`earlier` is the last version of that key which the rule was shown."""

    def handlers(self) -> Handlers:
        """Event kind → what to call with each such event."""
        methods = [method for _, method in inspect.getmembers(self, inspect.ismethod)]
        return {kind: method for method in methods for kind in getattr(method, "kinds", ())}

    def conclude(self) -> None:
        """Report what can be judged only after the last event."""

    def newest(self, key: str) -> int:
        """Its last version, or 0."""
        return max((step[0] for step in self.evidence.steps(key, after=0)), default=0)

    def report(
        self,
        finding: Finding,
        *cause: object,
        sure: bool = True,
        mends: Sequence[Mend] = (),
        family: Sequence[object] = (),
    ) -> None:
        """Reports of one kind with the same `cause` become one. Unless `sure`, a suspicion."""
        self.casebook.add(finding, cause, sure=sure, mends=mends, family=family or cause)

    def lines(self, key: str | None, version: int | None) -> list[str]:
        """What a version says. Empty if its value is not known."""
        payload = self.evidence.payload(key or "", version or 0)
        return lines_of(payload) if payload else []


def origin(event: Event, key: str | None) -> dict[str, Any]:
    """The fields of a finding that say when it happened, to whom, and to which key."""
    return {"at": event.at, "agent": event.agent, "key": key}


def excerpts(texts: Sequence[object]) -> tuple[str, ...]:
    """A finding's `quotes`."""
    return tuple(clip(str(text), 200) for text in texts[:SHOWN])
