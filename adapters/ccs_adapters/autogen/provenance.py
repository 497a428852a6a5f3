"""Whether what a tool put in a memory came from its model, or from the entries that it read.

All texts here are `entries.words`: no case or punctuation, and a space at each end.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import permutations

from ccs_adapters.autogen.entries import words

_PAIRED = 8
"""A call with more values than this is a list of facts, and not an `old` and a `new`."""


def values_in(arguments: object) -> Iterator[str]:
    """The texts and numbers in a call's arguments, at any depth."""
    waiting = [arguments]
    while waiting:
        value = waiting.pop()
        if isinstance(value, Mapping | list | tuple):
            waiting += value.values() if isinstance(value, Mapping) else value
        elif value is not None and not isinstance(value, bool):
            yield words(value)


def left_out_on_purpose(
    unseen: Collection[str], read: Collection[str], added: Sequence[str], given: Collection[str]
) -> set[str]:
    """Of the entries that the model never saw, those that the tool read and decided about.

    `given` has the values that the model passed.
    """
    candidates = {text for text in unseen if text in read}
    own = [text for text in added if not any(text in value for value in given)]
    if candidates.intersection(own):  # It carries over entries that its model doesn't know.
        return candidates
    replaced = _replacements(read, added, given)
    given_words = {word for value in given for word in value.split()}
    read_words = {word for text in read for word in _without_numbers(text).split()}

    def is_from_the_memory(text: str) -> bool:
        if text in replaced:
            return True
        if any(value and value in text for value in given) or _share(text, given_words) >= 0.5:
            return False
        return _share(_without_numbers(text), read_words) >= 0.5

    carried = set(filter(is_from_the_memory, own))
    stated = [text for text in added if text not in carried]
    if not carried and stated:
        return set()
    if carried and not stated:
        return candidates
    # It added nothing, or some of each. A value that it didn't save may pick entries to remove.
    saved = {v for v in given for text in stated if _share(text, set(v.split())) > 0.5}
    picks = [value for value in given if value and value not in saved]
    return {text for text in candidates if any(pick in text for pick in picks)}


def _replacements(read: Collection[str], added: Sequence[str], given: Collection[str]) -> set[str]:
    """What the entries become if one value is put in place of another."""
    pairs = permutations([value.strip() for value in given], 2) if len(given) <= _PAIRED else ()
    return {
        words(text.replace(old, new))
        for old, new in pairs
        if old and not any(old in (text.replace(new, " ") if new else text) for text in added)
        for text in read
        if old in text
    }


def _share(text: str, among: set[str]) -> float:
    found = text.split()
    return sum(word in among for word in found) / (len(found) or 1)


def _without_numbers(text: str) -> str:
    """A counter that has moved on is still the entry that was read."""
    return re.sub(r"-?\d+(?:[.,]\d+)*", "0", text)
