"""What a peer did to a fact's text, and whether another text keeps that.

A fact is prose that a model rewrites freely, so texts are compared by their words and not by
their lines. If a peer turned "Formats: XLSX" into "Formats: XLSX, CSV", then "Formats are CSV, PDF
and XLSX" keeps the change, and "Formats: PDF" drops it.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*")
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(rf"{_NUMBER.pattern}|[^\W\u3040-\u9fff]+|[^\s,.;:!?'\"()*、。-]")


class PeerChange:
    def __init__(self, steps: Iterable[tuple[str, str]], current: str) -> None:
        """`steps` are the texts before and after each stretch of history that peers wrote."""
        self._now = Counter(_words(current))
        self._current = current
        self._reordered = False
        self._old_numbers: dict[str, set[str]] = {}
        """For each number that was replaced, the word before it → the numbers that it had."""
        change: Counter[str] = Counter()
        for before, after in steps:
            old, new = _words(before), _words(after)
            change.update(new)
            change.subtract(old)
            self._reordered |= old != new and sorted(old) == sorted(new)
            were, are = _numbers(before), _numbers(after)
            for label in were.keys() & are.keys():
                if were[label] - are[label] and are[label] - were[label]:
                    self._old_numbers.setdefault(label, were[label])
        self._added, self._removed = set(+change) & set(self._now), set(-change)

    def is_kept_in(self, text: str) -> bool:
        if self._reordered and " ".join(_words(self._current)) not in " ".join(_words(text)):
            return False
        return not self._undone_by(text)

    def is_contradicted_by(self, fact: str, outcome: str) -> bool:
        """The peer replaced or removed something, and saving `fact` would put that out again.

        `outcome` is the text that the save would leave. To drop only some words of a rewording
        is no contradiction.
        """
        undone = self._undone_by(outcome)
        if self._old_numbers and _numbers(fact) and any(map(_NUMBER.fullmatch, undone)):
            return True
        decisive = {word for word in self._added or self._removed if not _NUMBER.fullmatch(word)}
        return bool(self._removed and decisive) and decisive <= undone

    def moves_the_same_number(self, fact: str, *, may_repeat: bool) -> bool:
        """From "Budget 100", the peer saved "Budget 90" and the fact says "Budget 70".

        "Budget 90" counts too, as the second of two equal payments, unless the fact `may_repeat`.
        """
        stated, now = _numbers(fact), _numbers(self._current) if may_repeat else {}
        return any(
            stated.get(label, set()) - old - now.get(label, set())
            for label, old in self._old_numbers.items()
        )

    def _undone_by(self, text: str) -> set[str]:
        """The peer's words that the text lacks, and the removed ones that it has again."""
        found, now = Counter(_words(text)), self._now
        missing = {word for word in self._added if found[word] < now[word]}
        return missing | {word for word in self._removed if found[word] > now[word]}


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def _numbers(text: str) -> dict[str, set[str]]:
    """Each number, under the word before it."""
    found: dict[str, set[str]] = {}
    for label, word in pairwise(["", *_words(text)]):
        if _NUMBER.fullmatch(word):
            found.setdefault(label, set()).add(word)
    return found
