"""The base of the rules that judge one write by the value before it and the value after."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ccs_core.diagnose.events import Component
from ccs_core.diagnose.evidence import Stored
from ccs_core.diagnose.rules.rule import Handlers, Rule, on
from ccs_core.protocol.records import Event
from ccs_core.protocol.values import ABSENT, RESERVED, Payload
from ccs_core.protocol.wording import quote
from ccs_core.sources.source import source_prefix
from ccs_core.views.pins import PINS

_BOOKKEEPING = (PINS, f"{RESERVED}health/")
_PER_KEY = 100


@dataclass
class Suspect:
    """A write, and what the trace says of how it came about."""

    event: Event
    call: Event | None = None
    """The tool call that it was made in."""
    next: Event | None = None
    """The key's next write."""

    @property
    def is_outside(self) -> bool:
        return self.event.kind == "external"

    @property
    def in_background(self) -> bool:
        return bool(self.call and "background" in self.call.detail)

    @property
    def failure(self) -> str | None:
        return self.call.detail.get("error") if self.call else None

    @property
    def who(self) -> str:
        if self.call and self.failure:
            tool = quote(self.call.detail.get("tool"))
            return f"The tool {tool}, which then failed with {self.failure},"
        return "Something outside the guard" if self.is_outside else quote(self.event.agent)

    @property
    def component(self) -> Component:
        return "environment" if self.is_outside else "tool" if self.failure else "harness"


class Values(NamedTuple):
    key: str
    good: int
    bad: int
    before: Payload
    after: Payload
    now: Payload


class ChangeRule(Rule):
    """`looks_wrong` picks versions by their values. `changes` then has their writes."""

    def start(self) -> None:
        self._flagged: set[tuple[str, int]] = set()
        self._suspects: dict[str, list[Suspect]] = {}
        self._in_call: dict[tuple[str, str], list[Suspect]] = {}
        self._latest: dict[str, int] = {}

    def looks_wrong(self, key: str, before: Payload, after: Payload) -> bool:
        raise NotImplementedError

    def see(self, stored: Stored, earlier: Stored | None) -> None:
        key, version, after = stored
        if version == 1:
            before = ABSENT
        elif earlier and earlier.version == version - 1:
            before = earlier.payload
        else:  # A large value is not shown to us.
            before = self._before(key, version)[1]
        if after.exists and self.looks_wrong(key, before, after) and not _is_ours(key):
            self._flagged.add((key, version))

    @on("write", "external", "forget", "expire", "repair")
    def _on_write(self, event: Event) -> None:
        if not (self._flagged or self._suspects or event.kind == "external"):
            return
        key, op = event.key or "", event.detail.get("op")
        if suspects := self._suspects.get(key):
            self._latest[key], suspects[-1].next = event.version or 0, suspects[-1].next or event
        if op in ("undo", "restore", "repair") or event.kind in ("forget", "expire"):
            self._suspects.pop(key, None)  # It has been put right, or is not wanted any more.
            return
        # An outside edit may have left a value that is too large to have been flagged.
        is_suspect = (event.kind == "external" and not op) or (key, event.version) in self._flagged
        if is_suspect and "unchanged" not in event.detail:
            self._latest[key] = event.version or 0
            self._suspects.setdefault(key, []).append(suspect := Suspect(event))
            self._in_call.setdefault((event.agent, event.run), []).append(suspect)

    @on("tool-call", "model-call")
    def _on_call(self, event: Event) -> None:
        for suspect in self._in_call.pop((event.agent, event.run), ()) if self._in_call else ():
            suspect.call = event if event.kind == "tool-call" else None

    def handlers(self) -> Handlers:
        """Calls are a half of most traces, and matter only beside a flagged write."""
        found = super().handlers()
        return found if self._flagged else {k: h for k, h in found.items() if "call" not in k}

    def changes(self) -> Iterator[tuple[Suspect, Values]]:
        """Oldest first for each key. A key that is absent now has nothing to mend."""
        for key, suspects in self._suspects.items():
            now = self.evidence.payload(key, self._latest[key])
            for suspect in suspects[-_PER_KEY:] if now and now.exists else ():
                bad = suspect.event.version or 0
                (good, before), after = self._before(key, bad), self.evidence.payload(key, bad)
                if now and after and after.exists:
                    yield suspect, Values(key, good, bad, before, after, now)

    def _before(self, key: str, version: int) -> tuple[int, Payload]:
        """A failed save leaves a gap in the numbers."""
        for earlier in range(version - 1, max(version - 4, -1), -1):
            if (payload := self.evidence.payload(key, earlier)) is not None:
                return earlier, payload
        return 0, ABSENT


def _is_ours(key: str) -> bool:
    beside_a_store = key.startswith(RESERVED) and "+" in (source_prefix(key) or key)
    return beside_a_store or key.startswith(_BOOKKEEPING)
