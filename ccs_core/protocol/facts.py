"""What counts as a fact in a text, and when another text still holds it. No model is asked."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias
from unicodedata import normalize

from ccs_core.protocol.values import Payload

Matcher: TypeAlias = Callable[[str, str], Iterable[str]]
"""`(before, after) -> the facts of before that after lacks`."""

_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_WORD = re.compile(r"[^\W_]+")
_NUMBER_OR_WORD = re.compile(r"(?:(?<!\w)-)?\d+(?:[.,]\d+)*|[^\W_]+")
_TOKEN = re.compile(r"[^\W_]+(?:[-_./@:'][^\W_]+)*")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])")
_LIST_MARK = re.compile(r"^(?:[-*>+#]+|\d+[.)])\s+")
_CALL = re.compile(r"\[?[\w.]+ ?[({]|Action(?: Input)?:|Thought:")
_REASON = re.compile(r"\b(?:because|since|due to|so that|in order to|owing to)\b", re.I)
_COMMITMENT = re.compile(
    r"\b(?:must|never|always|do not|don't|prefers?|decided|chose|agreed|allergic|deadline"
    r"|remember|required?s?|because)\b",
    re.I,
)
_NEGATIONS = {"not", "no", "never", "don't", "doesn't", "can't", "cannot", "won't", "avoid"}
_FILLER_WORDS = """a also an and are as at be been but by can did do does for from had has have he
her his i if in into is it it's its me my of on or our please remember she so than that the their
them then there these they this to us was we were what when which who will with would you your"""
_FILLER = frozenset(_FILLER_WORDS.split())
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|s|e)$")
_KEPT_SHARE = 0.6


def normalised(text: str) -> str:
    """Only the words and numbers, to tell whether two texts are one fact, or one holds the other.

    Case, punctuation, spacing and JSON escapes make no difference, and a number's sign does. Each
    end has a space, so that `in` matches whole words: "Budget: -5!" is " budget -5 ".
    """
    words = _NUMBER_OR_WORD.findall(normalize("NFKC", _unescaped(text)).casefold())
    return f" {' '.join(words)} " if words else ""


def tokens_in(text: str) -> int:
    """An estimate that needs no tokenizer: one token for every four bytes."""
    return -(-len(text.encode(errors="replace")) // 4)


def lines_of(payload: Payload) -> list[str]:
    """What a value says, a line at a time. For a framework's record, that is its content."""
    return [] if payload.kind == "bytes" else list(lines_in(payload.plain()))


def lines_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for item in [value["content"]] if value.get("content") else value.values():
            yield from lines_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from lines_in(item)
    elif value is not None:
        yield from filter(None, map(str.strip, str(value).splitlines()))


def stems(text: str) -> frozenset[str]:
    """The words that carry meaning, without their endings."""
    words = _WORD.findall(_THOUSANDS.sub("", _unescaped(text)).casefold().replace("'s ", " "))
    return frozenset([word if word.isdigit() else _stem(word) for word in words]) - {""}


@lru_cache(maxsize=4096)
def _stem(word: str) -> str:
    return "" if word in _FILLER else _ENDING.sub("", word)


def dropped_facts(before: str, after: str) -> list[str]:
    """The default matcher.

    A fact is a sentence with a specific (a number, a name, an identifier) or a commitment (must,
    never, prefer, decided). It is kept if `after` has all its specifics, and most of its other
    words within two neighbouring sentences. A reason has to be kept as well as its decision.
    """
    facts = [sentence for sentence in dict.fromkeys(sentences(before)) if _is_fact(sentence)]
    facts = [fact for fact in facts if fact not in after]
    left = Passages(after) if facts else None
    return [fact for fact in facts if left and not left.hold(fact)]


def sentences(text: str) -> Iterator[str]:
    for line in text.splitlines():
        line = line.strip()
        if line[:1] in ("{", "["):
            with suppress(ValueError, RecursionError):
                line = "\n".join(_fields(json.loads(line), ""))
        for part in _unescaped(line).splitlines():
            yield from filter(None, _SENTENCE_END.split(_LIST_MARK.sub("", part.strip())))


class Passages:
    """A text, indexed so that looking for a fact doesn't mean reading all of it."""

    def __init__(self, text: str) -> None:
        self._sentences = list(sentences(text))
        self._places: defaultdict[str, set[int]] = defaultdict(set)
        for at, sentence in enumerate(self._sentences):
            for stem in stems(sentence):
                self._places[stem].update((at, at + 1))

    def hold(self, fact: str) -> bool:
        return all(map(self._hold_clause, _REASON.split(fact, maxsplit=1)))

    def lack_only_the_reason(self, fact: str) -> bool:
        decision, *reason = _REASON.split(fact, maxsplit=1)
        return bool(reason and stems(decision)) and self._hold_clause(decision)

    def revise(self, fact: str) -> bool:
        """Whether the same thing is said here with other specifics, as in a correction."""
        wording = stems(fact) - _specifics(fact)
        return not self.lack_only_the_reason(fact) and any(
            len(wording & stems(self._sentences[at])) >= _KEPT_SHARE * len(wording)
            and _specifics(self._sentences[at]) - stems(fact)
            for at in self._best(wording)
            if at < len(self._sentences)
        )

    def _hold_clause(self, clause: str) -> bool:
        specifics = _specifics(clause)
        if not all(stem in self._places for stem in specifics):
            return False
        wanted = stems(_COMMITMENT.sub("", clause)) - _NEGATIONS
        near = [" ".join(self._sentences[max(at - 1, 0) : at + 1]) for at in self._best(wanted)]
        return not wanted or any(_negated(text) or not _negated(clause) for text in near)

    def _best(self, wanted: frozenset[str]) -> list[int]:
        """The pairs of sentences that have enough of these words."""
        hits = Counter(at for stem in wanted for at in self._places.get(stem, ()))
        return [at for at, count in hits.most_common(8) if count >= _KEPT_SHARE * len(wanted)]


def _is_fact(sentence: str) -> bool:
    if sentence.endswith("?") or _CALL.match(sentence) or len(stems(sentence)) < 2:
        return False
    return bool(_specifics(sentence) or _COMMITMENT.search(sentence))


def _specifics(sentence: str) -> frozenset[str]:
    found = [
        token
        for at, token in enumerate(_TOKEN.findall(_THOUSANDS.sub("", sentence)))
        if any(c.isdigit() or c in "_/@" for c in token)
        or ("." in token and len(token) > 4)
        or (len(token) > 1 and "'" not in token and not token[at == 0 :].islower())
    ]
    return stems(" ".join(found))


def _negated(text: str) -> bool:
    return not _NEGATIONS.isdisjoint(_TOKEN.findall(text.casefold()))


def _fields(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _fields(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, name)
    elif isinstance(value, str) and " " in value:
        yield value
    else:
        yield f"{name.replace('_', ' ')}: {value}" if name else str(value)


def _unescaped(text: str) -> str:
    if "\\" not in text:
        return text
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\n", text)
