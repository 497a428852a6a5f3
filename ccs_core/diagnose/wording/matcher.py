"""Looking for a fact in a summary by its terms, with no model.

A paraphrase keeps a fact's numbers and names, and a few of its words. So a fact is surely gone only
if next to nothing of it is left, or if its very sentence is there with another number or without
its "not". Whatever lies between that and a match is a guess.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rapidfuzz import fuzz
from rapidfuzz.distance import Prefix

from ccs_core.diagnose.wording.facts import Fact, facts_in, sentences
from ccs_core.diagnose.wording.terms import IDEOGRAPHIC, Terms, language_of, terms

GONE = "Next to nothing of it is left."
CHANGED = "Its sentence is there, with another number."
REVERSED = "Its sentence is there, and says the opposite."
UNNEGATED = 'A sentence like it is there, without its "not".'
NO_REASON = "A decision was kept without its reason."
PARTLY = "Only a part of its wording is left."

_REASON = re.compile(r"\b(?:because|due to|so that|in order to|owing to)\b", re.I)
_CLAUSE_END = re.compile(r"[;,]\s|\s(?:and|but|while|whereas)\s|[\uff0c\uff1b]")
_NEGATION = re.compile(
    r"n['\u2019]t\b|\b(?:not|no|never|cannot|nobody|nothing|none|neither|nor|without|nicht|kein\w*"
    r"|nie|pas|jamais|non|nunca|n\u00e3o|niet|geen|\u043d\u0435)\b|[不没]",
    re.I,
)
_SAYS_NO = re.compile(
    r"\b(?:un\w{4,}|non-\w+|dis\w{4,}|i[mn]\w+(?:ble|ive|ent)|\w+less|\w+-free|avoid\w*|ban\w*"
    r"|exclud\w+|forb\w+|prohibit\w+|refus\w+|declin\w+|den[iy]\w*|reject\w*|stop\w*|fail\w*|lack\w*"
    r"|(?:rul\w+|opt\w*) out|off[ -]limits|instead|rather|except|only|yet|until"
    r"|pending|against|skip\w*"
    r"|with[he]\w+|miss\w+|absent|barred|off|out|zero|ohne|sans|sin|senza|sem)\b|[无未禁勿]",
    re.I,
)
_QUANTITY = re.compile(r"(\d[\d.,]*) ?([^\W\d_]{2,}|%)")
_AT_LEAST = re.compile(r"\b(?:at least|minimum|no (?:less|fewer) than)\b", re.I)
_AT_MOST = re.compile(r"\b(?:at most|maximum|no more than|up to)\b", re.I)
_NEIGHBOURS = 3
_CANDIDATES = 8


class Drop(NamedTuple):
    fact: Fact
    how: str
    sure: bool


class Passages:
    """A text, indexed so that looking for a fact doesn't mean reading all of it."""

    def __init__(self, text: str) -> None:
        self.text, self.language = text, language_of(text)
        self.sentences = [sentence for sentence, _ in sentences(text)]
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        for at, sentence in enumerate(self.sentences):
            for term in terms(sentence, self.language).all:
                self._places[term].append(at)
        self._by_start: defaultdict[str, list[str]] = defaultdict(list)
        for term in self._places:
            self._by_start[_start(term)].append(term)

    def spellings(self, term: str) -> list[str]:
        """The terms here that stand for this one, as "allergi" does for "allerg"."""
        near = self._by_start.get(_start(term), [])
        if not term.isalpha():
            return near
        return [other for other in near if _is_akin(term, other)]

    def closest(self, wanted: Iterable[str], width: int = 1) -> list[tuple[int, int]]:
        """Where the stretches of `width` sentences with the most of these start, and how many."""
        hits: Counter[int] = Counter()
        for term in wanted:
            places = (at for other in self.spellings(term) for at in self._places[other][-64:])
            hits.update({max(at - back, 0) for at in places for back in range(width)})
        return sorted(hits.items(), key=lambda hit: (-hit[1], hit[0]))[:_CANDIDATES]

    def share_of(self, wanted: frozenset[str]) -> float:
        """How much of these terms is in a few neighbouring sentences."""
        best = self.closest(wanted, _NEIGHBOURS)
        return best[0][1] / len(wanted) if best else 0.0

    def lacks(self, fact: Fact) -> Drop | None:
        if fact.text in self.text:
            return None
        said = terms(fact.text, self.language) if fact.language == self.language else fact.terms
        said = Terms(*(mine & theirs for mine, theirs in zip(said, fact.terms, strict=True)))
        missing = {term for term in said.specifics if not self.spellings(term)}
        if fact.language != self.language and self.sentences:  # Only specifics are comparable.
            gone = len(missing) == len(said.specifics) or bool(missing & said.numbers)
            return Drop(fact, PARTLY, sure=False) if gone else None
        plain, share = fact.has_substance(), self.share_of(said.all)
        if altered := self._altered(fact) or self._renumbered(fact, missing):
            return Drop(fact, altered, sure=not fact.incidental and altered != UNNEGATED)
        if share <= _surely_gone_below(fact, missing):
            return Drop(fact, GONE, sure=plain)
        decision, *reason = _REASON.split(fact.text, maxsplit=1)
        why = terms(reason[0], fact.language).all if reason else frozenset()
        if len(why) > 1 and terms(decision, fact.language).all and not self.share_of(why):
            return Drop(fact, NO_REASON, sure=plain)
        enough = 0.3 if said.specifics or fact.language == IDEOGRAPHIC else 0.4
        return Drop(fact, PARTLY, sure=False) if missing or share < enough else None

    def revises(self, fact: Fact) -> bool:
        """Whether the same thing is said here with other specifics, as in a correction."""
        wording = fact.terms.words
        return any(
            count >= 0.6 * len(wording)
            and terms(self.sentences[at], self.language).specifics - fact.terms.all
            for at, count in self.closest(wording)
        )

    def _altered(self, fact: Fact) -> str | None:
        """How each clause that repeats the fact's wording departs from it, if each does."""
        wording = fact.terms.words | fact.terms.names
        verdicts = []
        for at, _ in self.closest(wording) if len(wording) > 1 else ():
            sentence = self.sentences[at]
            clauses = [c for c in _CLAUSE_END.split(sentence) if self._repeats(fact, c)]
            whole = [sentence] if self._repeats(fact, sentence) else []
            verdicts += [self._departure(fact, clause) for clause in clauses or whole]
        return verdicts[0] if verdicts and all(verdicts) else None

    def _renumbered(self, fact: Fact, missing: set[str]) -> str | None:
        """Its number is gone, and another stands before the same word in a sentence like it."""
        for number, unit in _QUANTITY.findall(fact.text):
            closest = self.closest(fact.terms.words) if terms(number).numbers & missing else []
            for at, shared in closest[:1]:
                others = [n for n, its in _QUANTITY.findall(self.sentences[at]) if its == unit]
                if shared >= 3 and others and not terms(others[0]).numbers & fact.terms.numbers:
                    return CHANGED
        return None

    def _repeats(self, fact: Fact, clause: str) -> bool:
        there, wording = terms(clause, self.language).all, fact.terms.words | fact.terms.names
        shared = {term for term in wording if not there.isdisjoint(self.spellings(term))}
        return fact.terms.names <= shared and len(shared) >= max(2, 0.7 * len(wording))

    def _departure(self, fact: Fact, clause: str) -> str | None:
        mine, theirs = fact.terms.numbers, terms(clause, self.language).numbers
        if mine - theirs and theirs - mine and len(mine) == len(theirs):
            return CHANGED
        for one, other in ((fact.text, clause), (clause, fact.text)):
            if _AT_LEAST.search(one) and _AT_MOST.search(other) and not _AT_LEAST.search(other):
                return REVERSED
        affirms = not (_NEGATION.search(clause) or _SAYS_NO.search(clause))
        is_one_clause = not _CLAUSE_END.search(fact.text)
        if not (affirms and is_one_clause and _NEGATION.search(fact.text)):
            return None
        # Other words may carry the "not", as "low priority" does for "no priority".
        there = terms(clause, self.language)
        is_verbatim = fact.terms.words <= there.all and len(there.words - fact.terms.all) <= 1
        return REVERSED if is_verbatim else UNNEGATED


def drops(before: Sequence[str], after: str) -> list[Drop]:
    """The facts of these messages that `after` lacks."""
    facts = [fact for fact in facts_in(before, after) if fact.text not in after]
    return list(filter(None, map(Passages(after).lacks, facts))) if facts else []


def _surely_gone_below(fact: Fact, missing: set[str]) -> float:
    """A paraphrase replaces words and small numbers ("weekly"). It keeps names and large ones."""
    if len(missing) < len(fact.terms.specifics):
        return 0.2 if missing else 0.0
    if any(len(number) > 1 for number in fact.terms.numbers):
        return 0.5
    return 0.4 if fact.terms.names else 0.1


def _start(term: str) -> str:
    """For a number, its digits whatever the unit, since 1,400 grams are 1.4 kilograms."""
    if term.isalpha():
        return term[:3]
    digits = term.replace(".", "").strip("0")
    return digits if len(digits) > 1 else term


def _is_akin(one: str, other: str) -> bool:
    start = Prefix.similarity(one, other)
    is_prefix = start == min(len(one), len(other))
    return one == other or start >= 5 or (is_prefix and start >= 4) or fuzz.ratio(one, other) >= 85
