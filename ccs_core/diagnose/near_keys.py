"""When two keys are two spellings of one name, and when they name different things.

Keys are compared through an index, never pair by pair, so that a long trace stays affordable.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ccs_core.sources.source import source_prefix

_SEPARATOR = re.compile(r"[/:.|\\]+")
_JOINER = re.compile(r"[-_ ]+")
_NUMBERED = re.compile(r"(?<![^\W_])[^\W\d_]*+\d[^\W_]*")
_OWNER = re.compile(r"(?:user|tenant|agent|session|thread|run|customer|account|org|team)s?")
_MAX_PREFIX = 3
_MAX_SEGMENTS = 12
_MAX_WORD = 32
_MATCHES = 8

Segments = tuple[str, ...]


class _Spelling(NamedTuple):
    key: str
    segments: Segments
    how: tuple[str, ...]


def segments(key: str) -> Segments:
    name = key[len(source_prefix(key)) :]
    return tuple(filter(None, _SEPARATOR.split(_JOINER.sub("-", name.casefold()))))


def parents(key: str) -> Iterator[str]:
    """The scopes that a key lies in."""
    start = len(source_prefix(key))
    return (key[: found.end()] for found in _SEPARATOR.finditer(key, start + 1))


def near_pairs(
    written: Collection[str], missed: Collection[str], known: Iterable[str]
) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Each written key and missed key that look like one name, and how they differ.

    Most keys differ from others only in their numbers, so their shapes are compared first.
    """
    known_shapes = set(map(_shape, known))
    written_shapes, missed_shapes = ({key: _shape(key) for key in ks} for ks in (written, missed))
    coarse = _Index(sorted(set(missed_shapes.values())), known_shapes, matches=_MATCHES**3)
    near = {shape: coarse.near(shape) for shape in set(written_shapes.values())}
    suspects = {other for others in near.values() for other in others}
    folded = {key.casefold(): key for key in missed}
    fine = _Index((k for k, shape in missed_shapes.items() if shape in suspects), known_shapes)
    for key, shape in written_shapes.items():
        found = fine.near(key) if near[shape] else {}
        if (same := folded.get(key.casefold(), key)) != key:
            found.setdefault(same, ("letter case",))
        yield from ((key, other, how) for other, how in found.items())


def _shape(key: str) -> str:
    return _NUMBERED.sub("0", key)


class _Index:
    """The keys that were looked for in vain, under each spelling that they may stand for."""

    def __init__(
        self, missed: Iterable[str], written: Iterable[str], matches: int = _MATCHES
    ) -> None:
        self._matches = matches
        self._words = {word for key in written for word in _words(segments(key))}
        self._shortened: defaultdict[str, list[str]] = defaultdict(list)
        for word in sorted(self._words):
            for short in _shortenings(word):
                self._shortened[short].append(word)
        self._whole: defaultdict[Segments, list[_Spelling]] = defaultdict(list)
        self._tails: defaultdict[Segments, list[_Spelling]] = defaultdict(list)
        for key in missed:
            for spelling in self._spellings(key):
                self._add(self._whole, spelling)
                for tail in _tails(spelling, "an extra prefix"):
                    self._add(self._tails, tail)

    def _add(self, index: defaultdict[Segments, list[_Spelling]], spelling: _Spelling) -> None:
        if spelling.segments and len(bucket := index[_index_key(spelling)]) < self._matches:
            bucket.append(spelling)

    def near(self, key: str) -> dict[str, tuple[str, ...]]:
        """The missed keys that were probably meant to be this one, and how each differs."""
        mine, found = _spelling(key), dict[str, tuple[str, ...]]()
        lookups = [(mine, self._whole), (mine, self._tails)]
        lookups += [(tail, self._whole) for tail in _tails(mine, "a missing prefix")]
        for spelling, index in lookups:
            for other in index.get(_index_key(spelling), ()):
                if other.key != key and _numbered(other.segments) == _numbered(spelling.segments):
                    how = [*other.how, *spelling.how]
                    if other.segments != spelling.segments:
                        how.append("swapped segments")
                    if _case_differs(key, other.key):
                        how.append("letter case")
                    found.setdefault(other.key, tuple(dict.fromkeys(how)) or ("separators",))
        return found

    def _spellings(self, key: str) -> Iterator[_Spelling]:
        key, parts, how = spelling = _spelling(key)
        yield spelling
        for at, part in enumerate(parts if len(parts) <= _MAX_SEGMENTS else ()):
            words = part.split("-")
            owner = words[0] if len(words) > 1 else parts[at - 1] if at else ""
            for place, word in enumerate(words):
                for meant in self._corrections(word, is_name=bool(_OWNER.fullmatch(owner))):
                    fixed = "-".join([*words[:place], meant, *words[place + 1 :]])
                    yield _Spelling(key, (*parts[:at], fixed, *parts[at + 1 :]), (*how, "a typo"))

    def _corrections(self, word: str, *, is_name: bool) -> Iterator[str]:
        candidates = (w for short in _shortenings(word) for w in self._shortened.get(short, ()))
        for other in dict.fromkeys(candidates):
            shorter, longer = sorted((word, other), key=len)
            if other == word or len(longer) < 4:
                continue
            if longer == f"{shorter}s" or _transposed(word, other):
                yield other
            elif word in self._words or (is_name and len(longer) < 7):
                continue  # It is in use itself, or it is someone's name: maria is not mario.
            elif len(shorter) < len(longer) or (len(word) > 4 and len(_diffs(word, other)) == 1):
                yield other


def _spelling(key: str) -> _Spelling:
    parts = segments(key)
    for size in range(1, min(len(parts) // 2, _MAX_SEGMENTS) + 1):
        if parts[:size] == parts[size : 2 * size]:
            return _Spelling(key, parts[size:], ("a doubled prefix",))
    return _Spelling(key, parts, ())


def _tails(spelling: _Spelling, how: str) -> Iterator[_Spelling]:
    key, parts, earlier = spelling
    for size in range(1, min(len(parts), _MAX_PREFIX + 1)):
        if len(parts) - size > 1 or parts[-1].replace("-", "").isalpha():
            yield _Spelling(key, parts[size:], (*earlier, how))


def _index_key(spelling: _Spelling) -> Segments:
    return (source_prefix(spelling.key), *sorted(spelling.segments))


def _numbered(parts: Segments) -> list[str]:
    """`grid/1/2` is not `grid/2/1`."""
    return [part for part in parts if any(map(str.isdigit, part))]


def _case_differs(one: str, other: str) -> bool:
    first, second = set(_SEPARATOR.split(one)), set(_SEPARATOR.split(other))
    folded = {part.casefold() for part in first} & {part.casefold() for part in second}
    return len(folded) > len(first & second)


def _words(parts: Segments) -> Iterator[str]:
    return (word for part in parts for word in part.split("-") if word.isalpha())


def _shortenings(word: str) -> list[str]:
    if not word.isalpha() or not 3 <= len(word) <= _MAX_WORD:
        return []
    return [word, *(word[:at] + word[at + 1 :] for at in range(len(word)))]


def _diffs(one: str, other: str) -> list[int]:
    return [at for at, (a, b) in enumerate(zip(one, other, strict=True)) if a != b]


def _transposed(one: str, other: str) -> bool:
    places = _diffs(one, other) if sorted(one) == sorted(other) else []
    return len(places) == 2 and places[1] == places[0] + 1
