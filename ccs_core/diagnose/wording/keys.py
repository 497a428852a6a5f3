"""When two keys are two spellings of one name, and when they name different things."""

import re
from collections import Counter
from collections.abc import Container
from functools import lru_cache
from typing import NamedTuple
from unicodedata import combining, normalize
from urllib.parse import unquote

from rapidfuzz.distance import OSA

from ccs_core.diagnose.wording.owners import is_owner_word, segments_of

UUID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.I)
PLACEHOLDER = re.compile(r"\b(?:None|null|undefined|NaN)\b|\$?\{\w+\}")
MAX_PREFIX = 3

_PIECE = re.compile(r"[^\W_]+(?:(?<=[a-zA-Z])(?:\+\+|#)(?!\w))?")
_AS_FLOAT = re.compile(r"(?<=\d\d)\.0(?=/|:|$)")
_COMPACT_DATE = re.compile(r"(?<![^\W_])(20\d\d)(0[1-9]|1[0-2])([0-3]\d)(?![^\W_])")
_DAY_FIRST = re.compile(r"(?<![^\W_])([0-3]?\d)[-._]([01]?\d)[-._](20\d\d)(?![^\W_])")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD_THEN_NUMBER = re.compile(r"([a-z]+)(\d+)")
_ENDINGS = frozenset({"md", "markdown", "txt", "json", "jsonl", "yaml", "yml"})
_WORD_ENDINGS = ("ment", "tion", "sion", "ure", "ing", "ory", "ary", "ence", "ance", "ity", "ule")
_KINDS_OF_MEMORY = re.compile(r"\w{3,}s|memory|profile|history|summary|state|config|context|plan")

Words = tuple[str, ...]
Spelling = tuple[Words, ...]
"""The words of each segment."""


class Difference(NamedTuple):
    how: tuple[str, ...]
    sure: bool
    """Otherwise the keys may well name two things, as chat/ana/bob and chat/bob/ana do."""


@lru_cache(maxsize=4096)
def spelling(key: str) -> Spelling:
    """With no regard to case, accents, escapes, leading zeros, a date's form or a file's ending."""
    text = UUID.sub(lambda found: "0" + found[0].replace("-", "").lower(), unquote(key))
    text = _DAY_FIRST.sub(r"\3-\2-\1", _COMPACT_DATE.sub(r"\1-\2-\3", _AS_FLOAT.sub("", text)))
    if not text.isascii():
        text = "".join(char for char in normalize("NFKD", text) if not combining(char))
    parts = [words for part in segments_of(text) if (words := _words(part))]
    return tuple(parts[:-1] if len(parts) > 1 and parts[-1][0] in _ENDINGS else parts)


def undoubled(parts: Spelling) -> Spelling:
    sizes = range(1, min(len(parts) // 2, 12) + 1)
    return parts[next((n for n in sizes if parts[:n] == parts[n : 2 * n]), 0) :]


def flat(parts: Spelling) -> Words:
    """All the words. One that only repeats its folder's, as in orders/order_7, is left out."""
    words = [word for part in parts for word in part]
    return tuple(w for at, w in enumerate(words) if not at or words[at - 1] != f"{w}s")


def is_number(word: str) -> bool:
    return not (word.isalpha() and word == word.lower())


def difference(written: str, missed: str, in_use: Container[str]) -> Difference | None:
    """None if they name different things. `in_use` has the words of the keys that exist."""
    if PLACEHOLDER.search(written) or PLACEHOLDER.search(missed):
        return _unfilled(written, missed) or _unfilled(missed, written)
    given = spelling(written), spelling(missed)
    mine, theirs = map(undoubled, given)
    doubled = ("a doubled prefix",) * (len(given[0]) - len(mine) != len(given[1]) - len(theirs))
    cuts = range(1, MAX_PREFIX + 1)
    for cut, other_cut in [(0, 0), *((n, 0) for n in cuts), *((0, n) for n in cuts)]:
        rest, other_rest = mine[cut:], theirs[other_cut:]
        if not all(any(not is_number(word) for word in flat(one)) for one in (rest, other_rest)):
            continue
        if (found := _aligned(rest, other_rest, in_use)) is None:
            continue
        typos, swaps, sure = found
        prefix = mine[:cut] or theirs[:other_cut]
        if prefix:  # users/42/settings may be one user's, and settings everyone's.
            *above, last = flat(prefix)
            is_shared = not (any(map(is_number, [*above, last])) or any(map(is_owner_word, above)))
            sure = sure and is_shared and (len(prefix) == 1 or len(rest) > 1)
        lacks = ("a missing prefix",) if cut else ("an extra prefix",) if other_cut else ()
        case = ("letter case",) * _case_differs(written, missed)
        how = (*doubled, *typos, *lacks, *swaps, *case)
        return Difference(how or (_finer_points(written, missed),), sure)
    return None


def kinship(word: str, other: str) -> str | None:
    """How two different words may be one: by a "plural", a "slip", a "typo" or a "short" form."""
    shorter, longer = sorted((word, other), key=len)
    if len(shorter) < 3 or len(longer) < 4 or is_number(word) or is_number(other):
        return None
    if longer in (f"{shorter}s", f"{shorter}es", f"{shorter[:-1]}ies"):
        return "plural"
    if OSA.distance(word, other, score_cutoff=1) == 1:
        if sorted(word) == sorted(other):
            return "slip"
        return "typo" if len(longer) > 4 or len(shorter) < 4 else None
    is_start = longer.startswith(shorter.removesuffix("s") if len(shorter) > 3 else shorter)
    return "short" if is_start and len(longer) - len(shorter) >= 3 else None


def _words(segment: str) -> Words:
    words: list[str] = []
    for piece in _PIECE.findall(segment):
        humps = _CAMEL.split(piece)
        if len(humps) > 2 and (len(piece) < 3 * len(humps) or not piece.isalpha()):
            words.append(piece)  # An id such as aBcDeF, in which case matters.
            continue
        for hump in map(str.casefold, humps):
            found = _WORD_THEN_NUMBER.fullmatch(hump)
            words += found.groups() if found else [hump]
    return tuple(word.lstrip("0") or "0" if word.isdigit() else word for word in words)


def _aligned(
    mine: Spelling, theirs: Spelling, in_use: Container[str]
) -> tuple[Words, Words, bool] | None:
    """The misspellings and the swaps that make one into the other, and whether we are sure."""
    words, others = flat(mine), flat(theirs)
    if list(filter(is_number, words)) != list(filter(is_number, others)):
        return None  # grid/1/2 is not grid/2/1.
    if _run_together(words) == _run_together(others):
        return (), (), True
    pairs = [pair for pair in zip(words, others, strict=False) if pair[0] != pair[1]]
    if len(words) == len(others) and len(pairs) > 1 and {kinship(*p) for p in pairs} == {"plural"}:
        return ("plurals",), (), True
    only_mine, only_theirs = Counter(words) - Counter(others), Counter(others) - Counter(words)
    typos, sure = Words(), True
    if only_mine or only_theirs:
        if (only_mine.total(), only_theirs.total()) != (1, 1):
            return None
        (word,), (other,) = only_mine, only_theirs
        if (verdict := _misspelt(mine, word, other, in_use)) is None:
            return None
        typos, sure = verdict.how, verdict.sure
        theirs = tuple(tuple(word if w == other else w for w in part) for part in theirs)
    if flat(theirs) == words:
        return typos, (), sure
    if sorted(mine) != sorted(theirs):  # fx/eur_gbp is not fx/gbp_eur.
        moved = [word for word, other in zip(words, flat(theirs), strict=False) if word != other]
        return typos, ("swapped words",), sure and any(map(_names_a_kind, moved))
    moved = [word for one, other in zip(mine, theirs, strict=True) if one != other for word in one]
    is_structure = mine[0] != theirs[0] or any(is_number(w) or _names_a_kind(w) for w in moved)
    return typos, ("swapped segments",), sure and is_structure


def _misspelt(key: Spelling, word: str, other: str, in_use: Container[str]) -> Difference | None:
    kin, words = kinship(word, other), flat(key)
    how = ("a shortened word",) if kin == "short" else ("a typo",)
    before = words[words.index(word) - 1] if words.index(word) else ""
    if kin is None or (is_owner_word(before) and not _names_a_kind(max(word, other, key=len))):
        return None  # users/maria is not users/mario.
    if kin in ("plural", "slip"):
        return Difference(how, sure=True)
    if other in in_use:
        return None
    # Two names can be as close as that: daniel and daniela, or java and javascript.
    longer = max(word, other, key=len)
    return Difference(how, sure=_names_a_kind(longer) or longer.endswith(_WORD_ENDINGS))


def _names_a_kind(word: str) -> bool:
    return is_owner_word(word) or bool(_KINDS_OF_MEMORY.fullmatch(word))


def _run_together(words: Words) -> str:
    return "".join(f" {word} " if is_number(word) else word for word in words)


def _unfilled(template: str, key: str) -> Difference | None:
    """users/None/prefs was meant to be someone's."""
    parts = PLACEHOLDER.split(template)
    pattern = "[^/:]+".join(map(re.escape, parts))
    fits = 1 < len(parts) < 5 and any(parts) and re.fullmatch(pattern, key)
    return Difference(("an id that was never filled in",), sure=True) if fits else None


def _case_differs(one: str, other: str) -> bool:
    first, second = set(segments_of(one)), set(segments_of(other))
    folded = {part.casefold() for part in first} & {part.casefold() for part in second}
    return len(folded) > len(first & second)


def _finer_points(one: str, other: str) -> str:
    first, second = ("".join(_PIECE.findall(key)).casefold() for key in (one, other))
    if first == second:
        return "separators"
    if first.replace("0", "") == second.replace("0", ""):
        return "leading zeros"
    return "the way in which a word, a number or a date is written"
