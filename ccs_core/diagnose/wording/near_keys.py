"""Finding the pairs of keys that are worth comparing, through indexes and never pair by pair.

Most keys differ from others only in their numbers. So their shapes are paired first, as
`user/0/prefs` with `users/0/prefs`, and then the keys of those shapes that have the same numbers.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import unquote

from ccs_core.diagnose.wording import keys
from ccs_core.diagnose.wording.keys import Difference, Words
from ccs_core.sources.source import source_prefix

_NUMBER = re.compile(rf"{keys.UUID.pattern}|(?<![^\W_])(?:\d|[^\W\d_]+\d+[^\W\d_])[^\W_]*|\d+")
_NAMES = 256
"""A place in a key that more words than this fill holds names, which have no typos."""
_MATCHES = 8
_MAX_WORDS = 24


def shape(key: str) -> str:
    """`user/41/prefs` and `user/42/prefs` have one shape."""
    prefix = source_prefix(key)
    return prefix + _NUMBER.sub("0", unquote(key[len(prefix) :]))


def near_pairs(
    written: Collection[str], missed: Collection[str], known: Iterable[str]
) -> Iterator[tuple[str, str, Difference]]:
    """Each written key and missed key that look like one name, and how they differ."""
    in_use = {word for one in set(map(shape, known)) for word in keys.flat(keys.spelling(one))}
    missed_by_shape = _by_shape(missed)
    index = _ShapeIndex(missed_by_shape)
    by_numbers: dict[str, dict[Words, list[str]]] = {}
    for its_shape, group in _by_shape(written).items():
        for other in index.near(its_shape):
            if other not in by_numbers:
                by_numbers[other] = _by_numbers(missed_by_shape[other])
            unfilled = keys.PLACEHOLDER.search(its_shape + " " + other)
            for key in group[:_MATCHES] if unfilled else group:
                numbers = _numbers(key)
                alike = (by_numbers[other].get(numbers[cut:], ()) for cut in range(_cuts(numbers)))
                candidates = missed_by_shape[other] if unfilled else [k for ks in alike for k in ks]
                for candidate in dict.fromkeys(candidates[:_MATCHES]):
                    if candidate != key and (found := keys.difference(key, candidate, in_use)):
                        yield key, candidate, found


class _ShapeIndex:
    """The shapes that were looked for in vain, under their words, and their words less one."""

    def __init__(self, shapes: Iterable[str]) -> None:
        self._whole: defaultdict[Words, list[str]] = defaultdict(list)
        self._less_one: defaultdict[Words, list[tuple[str, str]]] = defaultdict(list)
        for one in shapes:
            for cut, bag in _bags(one):
                for name in _whole_names(one, cut, bag):
                    self._whole[name].append(one)
                for word, name in _less_one_names(one, cut, bag):
                    self._less_one[name].append((word, one))

    def near(self, one: str) -> list[str]:
        found: list[str] = []
        for cut, bag in _bags(one):
            # Only one of two keys may lack a prefix: a/notes is not b/notes.
            for other_cut in (False,) if cut else (False, True):
                for name in _whole_names(one, other_cut, bag):
                    found += self._whole.get(name, [])[:_MATCHES]
                for word, name in _less_one_names(one, other_cut, bag):
                    if len(others := self._less_one.get(name, [])) <= _NAMES:
                        found += [its for other, its in others if keys.kinship(word, other)]
        return list(dict.fromkeys(found))


def _bags(one: str) -> Iterator[tuple[bool, list[str]]]:
    """A shape's words, with and without each prefix that may be missing."""
    parts = keys.undoubled(keys.spelling(keys.PLACEHOLDER.sub("0", one)))
    for cut in range(min(len(parts), keys.MAX_PREFIX + 1)):
        words = [word for word in keys.flat(parts[cut:]) if not keys.is_number(word)]
        if 0 < len(words) <= _MAX_WORDS:
            yield bool(cut), words


def _whole_names(one: str, cut: bool, bag: list[str]) -> list[Words]:
    start = (source_prefix(one), str(cut))
    singular = (re.sub("(?:ie|e)?s$|[ye]$", "", word) for word in bag)
    return [(*start, *sorted(singular)), (*start, "".join(bag))]


def _less_one_names(one: str, cut: bool, bag: list[str]) -> Iterator[tuple[str, Words]]:
    for at, word in enumerate(bag):
        yield word, (source_prefix(one), str(cut), *sorted(bag[:at] + bag[at + 1 :]))


def _by_shape(some: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for key in some:
        groups[shape(key)].append(key)
    return groups


def _by_numbers(some: Iterable[str]) -> dict[Words, list[str]]:
    groups = defaultdict(list)
    for key in some:
        numbers = _numbers(key)
        for cut in range(_cuts(numbers)):
            groups[numbers[cut:]].append(key)
    return groups


def _cuts(numbers: Words) -> int:
    """A missing prefix may have some of a key's numbers. Having none is no likeness, though."""
    return min(len(numbers), keys.MAX_PREFIX + 1) or 1


def _numbers(key: str) -> Words:
    return tuple(filter(keys.is_number, keys.flat(keys.spelling(key))))
