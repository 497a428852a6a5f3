"""What a key's name says: whose it is, and whether its value is meant to last.

`users/41/plan` and `users/42/plan` look alike, and have nothing in common.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from ccs_core.sources.source import source_prefix

_SEPARATOR = re.compile(r"[/:|\\]+|\.(?!\d)|(?<!\d)\.")
_OWNER_WORD = re.compile(
    r"(?:user|tenant|agent|session|thread|run|chat|conversation|customer|client|account|org|team"
    r"|member|employee|patient|student|guest|candidate|contact|ticket|case|project|repo|workspace)s?"
    r"|staff|people|companies",
    re.I,
)
_LIST_WORD = re.compile(r"(?:todo|checklist|onboarding)s?", re.I)
_SCRATCH = re.compile(
    r"(?<![a-z])(?:te?mp|scratch(?:pad)?|cache|log|trash|draft|inbox|outbox|queue|buffer|todo|cart"
    r"|pending|status|lock|bak|backup|event|shopping|groceries)s?(?![a-z])",
    re.I,
)


def is_scratch(key: str) -> bool:
    """Such values are emptied and deleted as a matter of course."""
    return bool(_SCRATCH.search(key, len(source_prefix(key))))


def is_owner_word(word: str) -> bool:
    """Whether what follows it in a key is someone's name or id."""
    return bool(_OWNER_WORD.fullmatch(word))


def segments_of(key: str) -> list[str]:
    return list(filter(None, _SEPARATOR.split(key[len(source_prefix(key)) :])))


def parents(key: str) -> Iterator[str]:
    """The scopes that a key lies in."""
    start = len(source_prefix(key))
    return (key[: found.end()] for found in _SEPARATOR.finditer(key, start + 1))


@lru_cache(maxsize=4096)
def owners_of(key: str) -> frozenset[str]:
    """The ids in a key, and the names that follow a word such as "users"."""
    parts = segments_of(key)
    last = len(parts) - 1
    return frozenset(
        part.casefold()
        for at, part in enumerate(parts)
        if not part.replace("-", "").replace("_", "").replace(" ", "").isalpha()
        or is_owner_word(re.split("[-_]", part)[0] if re.search("[-_]", part) else "")
        or (at and is_owner_word(parts[at - 1]) and (at < last or parts[at - 1].endswith("s")))
        or (at and _LIST_WORD.fullmatch(parts[at - 1]))
    )


def belong_together(one: str, other: str) -> bool | None:
    """Whether two keys have one owner. None if only one of them says whose it is."""
    mine, theirs = owners_of(one), owners_of(other)
    if mine != theirs:
        return None if mine < theirs or theirs < mine else False
    first, second = segments_of(one), segments_of(other)
    is_twin = first != second and len(first) == len(second) > 1 and first[-1] == second[-1]
    return not is_twin  # As in maren/checklist and tobiah/checklist.
