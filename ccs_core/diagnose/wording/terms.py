"""A sentence as its stems, names and numbers, in one spelling each."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import cache, lru_cache
from typing import NamedTuple
from unicodedata import normalize

from dateutil import parser as dates
from snowballstemmer import stemmer
from stop_words import get_stop_words
from text_to_num import alpha2digit

from ccs_core.protocol.facts import unescaped

ENGLISH, IDEOGRAPHIC = "english", "ideographic"
_LANGUAGES = {
    "german": "de",
    "french": "fr",
    "spanish": "es",
    "italian": "it",
    "portuguese": "pt",
    "dutch": "nl",
    "russian": None,
    "swedish": None,
    "turkish": None,
}
"""Those that we have a stemmer and stop words for, with their codes for spelt-out numbers."""

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_IDEOGRAPHS = re.compile(f"[{_CJK}]+")
_LETTERS = re.compile(r"[^\W\d_]+")
_TOKEN = re.compile(
    rf"""(?P<day>\d{{4}}-\d\d-\d\d)(?:T|\b)
    |(?P<time>\d\d?(?::\d\d)?\s?(?i:[ap]m)\b|\d\d?:\d\d\b)
    |(?P<number>(?:(?<![^\s(])-)?\d+(?:[.,]\d+)*)(?:(?:st|nd|rd|th)\b)?
    |(?P<ideographs>[{_CJK}]+)
    |(?P<word>[^\W\d_{_CJK}]+(?:'[a-z]+)?)""",
    re.VERBOSE,
)
_IDENTIFIER = re.compile(r"\w+(?:[_/@]|\.(?=[a-z]{2}))[\w./@]*\w")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:(?P<mark>[.,])\d{3})(?:(?P=mark)\d{3})*(?:[.,]\d\d?)?")
_HYPHEN = re.compile(r"(?<=[a-z])-(?=[a-z])")
_SCALED = re.compile(r"(?<![\w.,])(\d{1,9}(?:\.\d{1,3})?)( (?:thousand|[mb]illion)|[kKM]|bn)\b")
_SCALES = {"k": 3, "thousand": 3, "m": 6, "million": 6, "bn": 9, "billion": 9}
_CALENDAR = dates.parserinfo()


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# The library's English list has a thousand words, "bill" and "home" among them. See `is_common`.
_FUNCTION_WORDS = _set("""
a about again all already also always am an and any anything are around as at be because been before
being both but by can cannot could did do does each every for from get gets going got had has have
having he her hers him his how i if in into is it its just least like may me might more most must my
myself need needs never no nobody none not nothing now of on one only or other our ours over please
really remember she should so some still such than that the their them then there these they this
those to too us very want wants was we were what when whenever where which while who why will with
would yes you your yourself
""")
_PAST_TENSES = """bought:buy broke:break brought:bring built:build chose:choose chosen:choose
drew:draw drawn:draw drove:drive fed:feed fell:fall found:find gave:give given:give held:hold
kept:keep lost:lose made:make met:meet paid:pay ran:run rang:ring rebuilt:rebuild reran:rerun
said:say sent:send sold:sell spent:spend spoke:speak taken:take told:tell took:take went:go
written:write wrote:write"""
_PRESENT = dict(pair.split(":") for pair in _PAST_TENSES.split())


class Terms(NamedTuple):
    words: frozenset[str]
    names: frozenset[str]
    """Capitalised words, the parts of identifiers, months and weekdays."""
    numbers: frozenset[str]

    @property
    def specifics(self) -> frozenset[str]:
        return self.names | self.numbers

    @property
    def all(self) -> frozenset[str]:
        return self.words | self.names | self.numbers


def language_of(text: str, default: str = ENGLISH) -> str:
    """By its stop words. It is `default` unless another language has clearly more of them."""
    sample = text[:2000].casefold()
    words = _LETTERS.findall(_IDEOGRAPHS.sub(" ", sample))
    if sum(map(len, _IDEOGRAPHS.findall(sample))) > len(words):
        return IDEOGRAPHIC

    def votes(language: str) -> int:
        return sum(map(_stop_words(language).__contains__, words)) + (language == default)

    if default == ENGLISH and 4 * votes(ENGLISH) > len(words) + 3:
        return ENGLISH
    best = max((ENGLISH, *_LANGUAGES), key=lambda one: (votes(one), one == default))
    return best if votes(best) > 1 or default == IDEOGRAPHIC else default


@lru_cache(maxsize=8192)
def terms(sentence: str, language: str = ENGLISH) -> Terms:
    text = normalize("NFKC", unescaped(sentence)).replace("\u2019", "'")
    if code := _LANGUAGES.get(language, "en"):
        with suppress(UnicodeError):  # A lone surrogate.
            text = alpha2digit(_SCALED.sub(_in_digits, _HYPHEN.sub(" ", text)), code, 2.0)
    in_identifiers = {part for one in _IDENTIFIER.findall(text) for part in _LETTERS.findall(one)}
    words, names, numbers = set[str](), set[str](), set[str]()
    for found in _TOKEN.finditer(text):
        if word := found["word"]:
            word = word.partition("'")[0] if not word.endswith("n't") else "not"
            if word[0].isupper() and (in_calendar := _calendar_name(word)):
                names.add(in_calendar)
            elif root := stem(word.casefold(), language):
                is_name = word in in_identifiers or _is_name(word, text[: found.start()], language)
                (names if is_name else words).add(root)
        elif run := found["ideographs"]:  # They have no spaces, so we go by pairs.
            words.update(run[at : at + 2] for at in range(max(len(run) - 1, 1)))
        elif found["number"]:
            numbers.add(_number(found["number"], language))
        else:
            numbers.update(_moment(found[0].removesuffix("T"), names))
    return Terms(frozenset(words - names), frozenset(names), frozenset(numbers))


@lru_cache(maxsize=16_384)
def stem(word: str, language: str = ENGLISH) -> str:
    """Of a word in lower case. Empty for one that carries no meaning of its own."""
    if word in _stop_words(language):
        return ""
    if language not in _LANGUAGES:
        language, word = ENGLISH, _PRESENT.get(word, word)
    return str(stemmer(language).stemWord(word))  # A stemmer has state, so threads share none.


def is_common(root: str) -> bool:
    """Whether an English stem is of the kind that small talk is made of."""
    return root in _common_stems()


@cache
def _common_stems() -> frozenset[str]:
    return frozenset(map(stem, get_stop_words(ENGLISH)))


@cache
def _stop_words(language: str) -> frozenset[str]:
    return frozenset(get_stop_words(language)) if language in _LANGUAGES else _FUNCTION_WORDS


def _is_name(word: str, before: str, language: str) -> bool:
    if len(word) > 1 and not word[1:].islower():
        return True
    starts = before.rstrip(" *_\"'(")[-1:] in ("", ":", "-", ".", "!")
    return word[0].isupper() and not starts and language != "german"  # Its nouns have capitals.


def _calendar_name(word: str) -> str | None:
    if month := _CALENDAR.month(word):
        return _CALENDAR.MONTHS[month - 1][-1]
    weekday = _CALENDAR.weekday(word.removesuffix("s"))
    return None if weekday is None else _CALENDAR.WEEKDAYS[weekday][-1]


def _moment(text: str, names: set[str]) -> list[str]:
    """The numbers of a date or a time of day. A date's month joins `names`."""
    try:
        moment = dates.parse(text)
    except (ValueError, OverflowError):
        return [text]
    if "-" not in text:
        return [f"{moment.hour % 12 or 12}{f':{moment.minute:02}' if moment.minute else ''}"]
    names.add(_CALENDAR.MONTHS[moment.month - 1][-1])
    return [str(moment.day)]  # People leave the year out.


def _in_digits(scaled: re.Match[str]) -> str:
    return str(int(Decimal(scaled[1]).scaleb(_SCALES[scaled[2].strip().lower()])))


def _number(digits: str, language: str) -> str:
    grouped = _GROUPED.fullmatch(digits)
    if grouped and (grouped["mark"] == "," or language in _LANGUAGES):
        digits = digits.replace(grouped["mark"], "")
    try:
        number = Decimal(digits.replace(",", "."))
    except ArithmeticError:  # A version, an address, or a date with dots.
        return digits
    plain = f"{number:f}"
    return plain.rstrip("0").rstrip(".") if "." in plain else plain
