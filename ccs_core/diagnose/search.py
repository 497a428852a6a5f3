"""Finding a fact in the ledger by its key or its words, and failing that, what comes nearest."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz import fuzz

from ccs_core.diagnose.chat_items import change_at, items_at
from ccs_core.diagnose.evidence import Evidence
from ccs_core.diagnose.wording.matcher import Passages
from ccs_core.diagnose.wording.terms import IDEOGRAPHIC, language_of, terms
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.facts import lines_of, normalised, text_in
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import clip
from ccs_core.sources.source import source_prefix
from ccs_core.views.pins import PINS

_NEAREST = 3
_HOLDERS = 16
_LIKE_A_KEY = 75


class Stretch(NamedTuple):
    """The versions of a key that hold a fact."""

    key: str
    first: int
    last: int
    """0 if they reach the present."""


class Near(NamedTuple):
    key: str
    version: int
    text: str
    """The line that is most like the words asked for. Empty if it is the key that is like them."""


def key_named(evidence: Evidence, subject: str) -> str | None:
    """A key that was written or looked for, or the item of a wrapped store with this name."""
    keys = {stored.key for stored in evidence.values()}
    keys |= {e.key for e in evidence.events() if e.key and e.kind not in ("list", "search")}
    if subject in keys:
        return subject
    named = sorted(key for key in keys - {PINS + subject} if key == source_prefix(key) + subject)
    if len(named) > 1:
        raise InvalidInput(f"{subject!r} is in several stores: {', '.join(named[:8])}.")
    return named[0] if named else None


def holds(payload: Payload, words: str) -> bool:
    """`words` are `normalised`."""
    return has_words("\n".join(lines_of(payload)), words)


def has_words(text: str, words: str) -> bool:
    """Whole words, but for scripts that put no spaces between them."""
    sought = words if words.isascii() or language_of(words) != IDEOGRAPHIC else words.strip()
    return bool(words.strip()) and sought in normalised(text)


def has_in_other_words(payload: Payload, subject: str) -> bool:
    wanted, there = terms(subject, language_of(subject)), Passages("\n".join(lines_of(payload)))
    has_specifics = all(map(there.spellings, wanted.specifics))
    return len(wanted.all) > 1 and has_specifics and there.share_of(wanted.all) > 0.6


def stretches_with(evidence: Evidence, words: str) -> list[Stretch]:
    """Each key's last. If any key still holds the words, only those that do."""
    spans: dict[str, tuple[int, int, bool]] = {}
    for key, version, payload in evidence.values():
        first, last, current = spans.get(key, (version, version, False))
        if holds(payload, words) and not key.startswith(PINS):
            spans[key] = first if current else version, version, True
        elif key in spans:
            spans[key] = first, last, False
    found = [Stretch(key, first, 0 if now else last) for key, (first, last, now) in spans.items()]
    found = [_in_a_chat(evidence, one, words) for one in found]
    return ([one for one in found if not one.last] or found)[:_HOLDERS]


def _in_a_chat(evidence: Evidence, stretch: Stretch, words: str) -> Stretch:
    """A chat history's version is one change, and its items stay until another takes them out."""
    key, first, last = stretch
    if not (last and change_at(evidence, key, last)):
        return stretch
    later = [version for version, *_ in evidence.steps(key, after=last)]

    def is_gone_at(version: int) -> bool:
        return not has_words(text_in(items_at(evidence, key, version).items), words)

    if not (later and is_gone_at(later[-1])):
        return Stretch(key, first, 0)
    return Stretch(key, first, later[bisect_left(later, True, key=is_gone_at)] - 1)


def nearest(evidence: Evidence, subject: str) -> list[Near]:
    """The lines that share the most stems, names and numbers with the subject."""
    best: dict[tuple[str, str], tuple[float, Near]] = {}
    for score, near in _candidates(evidence, subject):
        best[near.key, near.text] = score, near
        if len(best) > 1024:
            best = dict(heapq.nlargest(_NEAREST, best.items(), key=lambda one: one[1][0]))
    return [near for _, near in heapq.nlargest(_NEAREST, best.values(), key=lambda one: one[0])]


def _candidates(evidence: Evidence, subject: str) -> Iterator[tuple[float, Near]]:
    language = language_of(subject)
    wanted = terms(subject, language).all
    starts = {term[:4].casefold() for term in wanted}
    for key, version, payload in evidence.values():
        if not payload.exists or key.startswith(PINS):
            continue
        if score := fuzz.ratio(subject, key[len(source_prefix(key)) :], score_cutoff=_LIKE_A_KEY):
            yield score / 100, Near(key, version, "")
        for line in lines_of(payload):
            if any(map(line.casefold().__contains__, starts)):
                shared = len(wanted & terms(line[:2000], language).all) / len(wanted)
                likeness = fuzz.partial_ratio(subject.casefold(), line.casefold()) / 100
                if shared or likeness > 0.8:
                    yield (shared + likeness) / 2, Near(key, version, clip(line, 200))
