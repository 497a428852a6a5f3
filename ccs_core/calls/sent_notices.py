"""Keeping notices in their places, where a framework stores a conversation without them.

Providers cache a prompt's prefix and sign thinking blocks, so what a model was sent must stay
where it was. The adapter names each message by a *mark*, a digest of its content, and asks before
each model call which notices follow which message:

    call 1  question                      a pin is due, and follows the question
    call 2  question, pin, call, result   the pin is put back; a notice goes inside the result

For later runs, in any process, each notice is kept under a hash of the whole conversation up to
the model's reply to it. It is kept among the texts from prompts, all of which a purge erases.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.texts import KeptText
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.values import digest_of, utf8
from ccs_core.protocol.wording import quote
from ccs_core.views.engine import Engine


class Paragraph(NamedTuple):
    text: str
    shows: Mapping[str, int]
    """The keys whose values it quotes, with their versions."""
    pin: bool = False
    kept: bool = True
    """False if it must stay out of the ledger, and so lasts for one run."""


def paragraph_of(
    text: str, engine: Engine, views: Iterable[tuple[Engine, Mapping[str, Seen]]]
) -> Paragraph:
    """For words that aren't a pin. If they quote data, it is that of the keys that they name."""
    lead, _, quoted = text.partition("\n")
    named = [
        (its.ledger.instance == engine.ledger.instance, key, seen.version)
        for its, shown in (views if quoted else ())
        for key, seen in shown.items()
        if quote(its.keyspace.label(key)) in lead
    ]
    shows = {key: version for here, key, version in named if here}
    return Paragraph(text, shows, kept=len(shows) == len(named))  # Another's purge would miss it.


class Mark(NamedTuple):
    digest: str
    unique: bool = False
    """It has an id, as a tool call has, so no other conversation has this message."""

    @classmethod
    def of(cls, about: str, text: str, *, unique: bool) -> "Mark":
        return cls(digest_of(about, utf8(text)), unique)


class SentNotices:
    """Those of one conversation."""

    def __init__(self, ledger: Ledger, about: str = "") -> None:
        """`about` keeps these apart from other notices of the same conversation."""
        self._ledger = ledger
        self._about = about
        self._after: dict[tuple[Mark, int], list[Paragraph]] = {}
        """By the message that they follow, and how many like it come later."""
        self._unanswered: tuple[Sequence[Mark], list[Paragraph], float] | None = None

    def __iter__(self) -> Iterator[Paragraph]:
        return (paragraph for notice in self._after.values() for paragraph in notice)

    def placed(self, marks: Sequence[Mark]) -> dict[int, list[Paragraph]]:
        """By the position of the message that they follow."""
        places = _places(marks) if self._after else ()
        return {at: self._after[place] for at, place in places if self._after.get(place)}

    def add(self, marks: Sequence[Mark], paragraphs: Sequence[Paragraph], *, since: float) -> None:
        """They follow the last of `marks`, and were worded from what was read after `since`."""
        if marks and paragraphs:
            notice = self._after.setdefault((marks[-1], 0), [])
            notice += paragraphs
            self._unanswered = marks, notice, since

    @property
    def unanswered(self) -> bool:
        return self._unanswered is not None

    def answered(self, reply: Mark, scope: str) -> None:
        """Keep the last notice. `scope` tells apart chats that are alike word for word."""
        if self._unanswered:
            (marks, notice, since), self._unanswered = self._unanswered, None
            if kept := [json.dumps(paragraph) for paragraph in notice if paragraph.kept]:
                text = KeptText(_names([*marks, reply], self._about, scope)[-1], [], kept)
                self._ledger.texts.keep(text, since=since)
                self._ledger.texts.flush()

    def recall(self, marks: Sequence[Mark], scope: str) -> None:
        """Find the notices that earlier runs gave in this conversation."""
        replies = {name: at for at, name in enumerate(_names(marks, self._about, scope)) if at}
        places = dict(_places(marks))
        for name, _, paragraphs in self._ledger.texts.find(replies):
            notice = [Paragraph(*json.loads(paragraph)) for paragraph in paragraphs]
            self._after.setdefault(places[replies[name] - 1], notice)

    def drop_outdated(self) -> None:
        """Take out each paragraph that quotes a forgotten value, and each pin since replaced."""
        ledger = self._ledger
        now = {s.key: s for s in ledger.statuses({key for one in self for key in one.shows})}

        def holds(key: str, version: int, pin: bool) -> bool:
            if key not in now or now[key].expired:
                return False
            return now[key].version == version or not (pin or ledger.tombstones(key, after=version))

        for notice in self._after.values():
            notice[:] = [
                p for p in notice if all(holds(*shown, p.pin) for shown in p.shows.items())
            ]


def _places(marks: Sequence[Mark]) -> Iterator[tuple[int, tuple[Mark, int]]]:
    """Counted from the end, since it is the start that a truncation takes."""
    later: Counter[Mark] = Counter()
    for at in reversed(range(len(marks))):
        yield at, (marks[at], later[marks[at]])
        later[marks[at]] += 1


def _names(marks: Sequence[Mark], about: str, scope: str) -> list[str]:
    """For each message, a name for the conversation up to it."""
    names, chain = [], hashlib.sha256(about.encode())
    for mark in marks:
        chain.update(mark.digest.encode())
        scope = "" if mark.unique else scope
        scoped = hashlib.sha256(chain.digest() + scope.encode(errors="replace"))
        names.append(f"notice-{scoped.hexdigest()[:32]}")
    return names
