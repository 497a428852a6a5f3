"""What really reached the prompt: each value that was read for the model is looked for in it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ccs_core.calls.compaction import Chat, Shift
from ccs_core.calls.turns import Turns
from ccs_core.forks import mutex
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import Head
from ccs_core.ledger.trace import event
from ccs_core.protocol.facts import lines_of, normalised, tokens_in
from ccs_core.protocol.records import CURRENT, Author
from ccs_core.protocol.values import Payload

_FOLLOWED = 1024
_PROBES = 8
_PROBE_CHARS = 200
_OLDER_MESSAGES = 8


class _Item(NamedTuple):
    ledger: Ledger
    key: str
    version: int


class _Place(NamedTuple):
    message: str
    probes: Sequence[str]
    """The lines of the value that were found in it."""


class PromptTracker:
    def __init__(self, author: Author) -> None:
        self._author = author
        self._mutex = mutex()
        self._coming: dict[_Item, tuple[Head | None, bool]] = {}
        self._places: dict[_Item, _Place] = {}
        self._absent: set[_Item] = set()
        self._versions: dict[tuple[str, str], int] = {}

    def expect(
        self, ledger: Ledger, key: str, version: int, head: Head | None, *, injected: bool
    ) -> None:
        """The model is meant to see this version in its next prompt."""
        item = _Item(ledger, key, version)
        with self._mutex:
            self._versions[ledger.instance, key] = version
            if version and len(self._coming) < _FOLLOWED:
                earlier, was_injected = self._coming.get(item, (None, False))
                self._coming[item] = head or earlier, injected or was_injected

    def begin_with(self, turns: Turns) -> None:
        """What a resumed view had seen reached the prompts of an earlier run."""
        ledger = turns.engine.ledger
        versions = {(ledger.instance, key): seen.version for key, seen in turns.shown.items()}
        self._versions.update(versions)

    def catch_up(self, turns: Turns) -> None:
        """Expect whatever else the view has gained, for adapters that join reads themselves."""
        ledger = turns.engine.ledger
        for key, seen in turns.shown.copy().items():
            new = self._versions.get((ledger.instance, key)) != seen.version
            if new and seen.looked and not seen.wrote:
                self.expect(ledger, key, seen.version, None, injected=False)

    def holder(self, ledger: Ledger, key: str) -> str | None:
        """The message in which the key's value last came."""
        place = self._places.get(_Item(ledger, key, self._versions.get((ledger.instance, key), 0)))
        return place.message if place else None

    def look(self, chat: Chat, shift: Shift) -> None:
        if not self._coming and not self._places:
            return
        with self._mutex:
            coming, self._coming = self._coming, {}
        plains = _Plains()
        renewed = {(item.ledger, item.key) for item in coming if item not in self._places}
        for item, place in list(self._places.items()):
            if place.message in chat.messages:
                continue
            later = () if (item.ledger, item.key) in renewed else shift.added
            moved = next((m for m in later if all(p in plains[m] for p in place.probes)), None)
            if moved is not None:
                self._places[item] = place._replace(message=moved)
            else:
                del self._places[item]
                self._trace("left-prompt", item, compacted=place.message in shift.dropped)
        # A framework that injects memory for each call has us expect the same items each time.
        again = self._absent.intersection(coming) if chat.fresh.isdisjoint(shift.added) else set()
        wanted = {i: how for i, how in coming.items() if i not in self._places and i not in again}
        self._absent = again
        fetched = _heads(item for item, (head, _) in wanted.items() if head is None)
        recent = [*list(chat.messages)[-_OLDER_MESSAGES:], *shift.added] if wanted else []
        for item, (head, injected) in wanted.items():
            messages = [*chat.messages, *chat.fresh] if injected else recent
            if (head := head or fetched.get(item)) and head.payload.exists:
                self._find(item, head, "injected" if injected else "tool", messages, plains)

    def handed_over(self, answer: str) -> None:
        """For a server, which sees no prompt: what was read has gone to its client in `answer`."""
        with self._mutex:
            coming, self._coming = self._coming, {}
        fetched, plains = _heads(i for i, (head, _) in coming.items() if head is None), _Plains()
        for item, (head, _) in coming.items():
            if (head := head or fetched.get(item)) and head.payload.exists:
                self._find(item, head, "client", [answer], plains)
        self._places.clear()

    def _find(
        self, item: _Item, head: Head, via: str, messages: Sequence[str], plains: "_Plains"
    ) -> None:
        lines = lines_of(head.payload)
        if not (probes := probes_of(lines)):
            return
        best = _Place("", ())
        for message in reversed(messages):
            found = [probe for probe in probes if probe in plains[message]]
            if len(found) > len(best.probes):
                best = _Place(message, found)
            if len(found) == len(probes):
                break
        detail: dict[str, object] = {"via": via}
        detail["reached"] = bool(best.probes)
        if best.probes:
            detail["tokens"] = min(tokens_in("\n".join(lines)), tokens_in(best.message))
            if len(best.probes) < len(probes):
                detail["partial"] = True
            if len(self._places) >= _FOLLOWED:
                self._trace("left-prompt", oldest := next(iter(self._places)), compacted=False)
                del self._places[oldest]
            self._places[item] = best
        elif via == "injected":
            self._absent.add(item)
        if head.standing != CURRENT:
            detail["role"], detail["superseded_by"] = head.standing
        self._trace("shown", item, **detail)

    def _trace(self, kind: str, item: _Item, **detail: object) -> None:
        item.ledger.trace.add(event(kind, self._author, item.key, item.version, None, **detail))


class _Plains(dict[str, str]):
    def __missing__(self, message: str) -> str:
        self[message] = normalised(message)
        return self[message]


def is_repeated_in(value: Payload, words: str) -> bool:
    """Whether a `normalised` text has any of the value."""
    return value.exists and any(probe in words for probe in probes_of(lines_of(value)))


def probes_of(lines: Sequence[str]) -> list[str]:
    """A few lines from all over a value, the first and the last among them."""
    if len(lines) > _PROBES:
        lines = [lines[n * (len(lines) - 1) // (_PROBES - 1)] for n in range(_PROBES)]
    probes = (
        normalised(line)
        if len(line) <= _PROBE_CHARS
        else normalised(line[:_PROBE_CHARS].rsplit(" ", 1)[0])[:-1]
        for line in lines
    )
    return [probe for probe in dict.fromkeys(probes) if probe.strip()]


def _heads(items: Iterable[_Item]) -> Mapping[_Item, Head]:
    by_ledger: dict[Ledger, list[_Item]] = {}
    for item in items:
        by_ledger.setdefault(item.ledger, []).append(item)
    found = {}
    for ledger, wanted in by_ledger.items():
        heads = ledger.heads({item.key for item in wanted})
        for item in wanted:
            if heads[item.key].version == item.version:
                found[item] = heads[item.key]
            elif payload := ledger.payload(item.key, item.version):
                found[item] = Head(item.key, item.version, payload)
    return found
