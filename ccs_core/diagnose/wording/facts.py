"""Which sentences of a text are facts: not filler, not questions, and not corrected later on."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ccs_core.diagnose.wording.terms import ENGLISH, Terms, is_common, language_of, terms
from ccs_core.protocol.facts import unescaped

_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z]\.)(?<!\b[DM][rs]\.)(?<!\be\.g\.)(?<=[.!?])\s+(?![a-z])"
    r"(?!(?<=\d\.\s)(?:Jan|Feb|M\u00e4r|Apr|Mai|Ju[nl]i|Aug|Sep|Okt|Nov|Dez))"  # 14. Oktober
    r"|(?<=[\u3002\uff01\uff1f])"
)
_LIST_MARK = re.compile(r"^(?:[-*>+\u2022]+|\d+[.)])\s+")
_NO_STATEMENT = re.compile(r"#+ |\[?[\w.]+\(|\[?[\w.]+ ?\{|Action(?: Input)?:|Thought:")
_SPEAKER = re.compile(r"^(?:user|assistant|human|ai|agent|customer|system|tool):\s+", re.I)
_OPENER = re.compile(
    r"""^(?:(?:ok(?:ay)?|alright|all\ right|right|sure|yes|yeah|yep|no|well|so|oh|ah|ooh|hm+|wow
    |great|good|perfect|lovely|brilliant|excellent|wonderful|fantastic|awesome|cool|nice|fine
    |ha(?:ha)+
    |thanks|thank\ you|cheers|sorry|hi|hello|hey|got\ it|understood|noted|certainly|absolutely
    |of\ course|no\ problem|no\ worries|sure\ thing|done)(?:[,.!]+|$)\s*)+""",
    re.I | re.VERBOSE,
)
_SMALL_TALK = re.compile(
    r"""(?:hi|hello|hey|dear|welcome|morning|good\ (?:morning|afternoon|evening|night|luck|idea
        |question|point|to)|bye|goodbye|thanks?|many\ thanks|cheers|congrat\w+|sorry|apolog\w+
    |(?:nice|great|good|lovely|well)\ (?:to|job|work|done|one|question|choice|talking)
    |(?:see|speak|talk)\ (?:you|soon|later|to\ you)|have\ a\ (?:good|nice|great|lovely)|take\ care
    |(?:happy|glad)\ to|hope|sounds|makes\ sense|what\ a|how\ \w+!|feel\ free|don't\ worry
    |let\ me|let(?:'s|\ us)\ (?:hope|see|take|start|get|begin|look|go\ through|plan
        |talk|discuss|try)
    |here(?:'s|\ is|\ are)\ (?:what|how)
    |(?:one|just\ a|give\ me\ a|wait\ a)\ (?:moment|second|sec|minute|couple|few|quick)
    |a\ (?:few|couple)|bear\ with|hold\ on|hang\ on|please\ (?:wait|hold)
    |you(?:'re|\ are)\ (?:welcome|a|the|so|right)|that(?:'s|\ is)\ (?:a|an|the\ lot|all|it|every\w+)
    |(?:that|this|it)(?:'s|\ is|\ was|\ really\ is)?\ (?:sounds?|makes|helps|gives\ me|looks|very
        |so|really|great|good|fine|helpful|perfect|interesting|useful)
    |(?:i|we)(?:'m|\ am|'re|\ are|'d\ be)?\ (?:so\ |really\ |very\ )?(?:sorry|glad|happy\ to\ help
        |hope|appreciate|understand|see|agree|looking\ forward|look\ forward|love\ (?:that|it))
    |i(?:'ll|\ will|'m\ going\ to)\ (?:now\ |just\ )?(?:check|look|see|try|note|make\ a\ note|help
        |get\ (?:started|right|on|that)|take\ a\ look|pull|search|start|do\ (?:that|my))
    |(?:now\ )?(?:running|checking|fetching|calling|searching|loading|looking|reading|querying
        |retrying|connecting|opening|downloading|processing)(?!.*\b(?:is|are|was|must)\b)
    |found\ \d+\ (?:match|result|file|item|record|row|hit)\w*\W*$
    )(?!\w)|.*(?:\.\.\.|\u2026|:)$
    |(?:\w+,?\ ){0,2}(?:danke?|hallo|guten|merci|bonjour|gracias|hola|grazie|ciao|buongiorno
        |obrigad[oa]|ol\u00e1|bedankt|\u0441\u043f\u0430\u0441\u0438\u0431\u043e
        |\u043f\u0440\u0438\u0432\u0435\u0442)\b|.{0,4}(?:谢谢|你好|您好|好的|ありがとう|こんにちは
        |よろしく|お世話|お疲れ|承知)""",
    re.I | re.VERBOSE,
)
_CHATTY = re.compile(
    r"!$|^\w+(?: \w+)?,|\b(?:your|let's|everyone[,.]|folks|what an?|such an?|hop(?:e|ing|efully)"
    r"|understand|appreciate|love|fun|lovely|great|glad|thanks?|sorry|so far|moment|second while"
    r"|before we|honestly|by the way|bless|sounds|quick|a bit|I think|I know|I guess|just)\b"
    r"|^you\b|\byou[,.]",
    re.I,
)
_TOOL_OUTPUT = re.compile(
    r"(?:result|hit|match|page|row)s? #?\d+\b|\[|\||HTTP\b|sponsored|advert|loaded\b"
    r"|\d+ \w+ (?:found|in)\b"
    r"|(?:GET|POST) /|(?:INFO|DEBUG|WARN\w*)\b"
    r"|.*\b(?:timed out|retrying|exit(?:ed with)? (?:code|status)|uses cookies"
    r"|rows? (?:returned|affected)|\d ?m?s)\b"
    r"|(?:progress|task|step|option \w|request|query|command)\b.*[:\d]|\w+_\w+ returned",
    re.I,
)
_RULE = re.compile(
    r"\b(?:must|never|always|do not|don't|cannot|can't|allergic|required?s?|remember|forbidden)\b"
    r"(?! (?:say|admit|forget|knew|know|thought|think|wait|believe|mind|worry|be so)\b)",
    re.I,
)
_STANDING_RULE = re.compile(
    r"(?:^|[:,;] |\b(?:please|so|and|but|you|we) )(?:never|always|do not|don't)\b"
    r"|\b(?:must|allergic|forbidden|not allowed)\b",
    re.I,
)
_CORRECTION = re.compile(
    r"\b(?:actually|wait|instead|on second thoughts?|change of plans?|correction|scratch that"
    r"|no longer|make (?:that|it)|i meant?|changed? (?:my mind|that|it|to)|(?:is|are) now"
    r"|(?:moved|pushed|rescheduled|switched) (?:back )?to|never mind|my mistake"
    r"|I misread|I was wrong|cancel that"
    r"|ignore (?:that|what)|forget (?:that|what)|after all|update:)",
    re.I,
)
_OF_ONESELF = re.compile(r"\b(?:I|[Mm]y|[Ww]e|[Oo]ur)\b|^(?:Never|Always)\b")
_LONG, _BULK = 4, 12
_REACH = 200
_LONGEST = 1000


class Fact(NamedTuple):
    text: str
    language: str
    terms: Terms
    incidental: bool
    """It is a part of a tool's output or a long answer, most of which a summary rightly omits."""

    @property
    def is_rule(self) -> bool:
        return bool(_RULE.search(self.text))

    @property
    def is_standing_rule(self) -> bool:
        """An order or a limit that goes on holding, however long ago it was given."""
        return self.is_rule and bool(_STANDING_RULE.search(self.text))

    @property
    def is_correction(self) -> bool:
        return bool(_CORRECTION.search(self.text))

    def has_substance(self, words: int = 4) -> bool:
        """It is unlikely to be small talk. With no name, number or rule, that takes `words`."""
        said = self.terms.words
        if self.incidental or self.terms.specifics or self.is_rule:
            return not self.incidental
        if _CHATTY.search(self.text):
            return False
        if self.language != ENGLISH:
            return len(said) >= 3
        return len(said) >= words and not all(map(is_common, said))


def facts_in(messages: Sequence[str], later: str = "") -> list[Fact]:
    """In their order. `later` is what was said after them, which may correct them too."""
    found: dict[str, Fact] = {}
    usual = language_of(" ".join(message[:500] for message in messages[:8]))
    for message in messages:
        parts = list(sentences(message))
        length = len(parts) if len(messages) > 1 else 1  # One text is a whole conversation.
        for text, in_json in parts:
            if text not in found and _is_statement(text):
                language = language_of(text, usual)
                said = terms(_OPENER.sub("", _SPEAKER.sub("", text)), language)
                if len(said.all) >= (3 if in_json and not said.specifics else 2):
                    is_bulk = length > (_BULK if _OF_ONESELF.search(text) else _LONG)
                    incidental = in_json or is_bulk or bool(_TOOL_OUTPUT.match(text))
                    found[text] = Fact(text, language, said, incidental)
    corrections = [
        Fact(text, usual, terms(text, usual), incidental=False)
        for text, _ in sentences(later)
        if _CORRECTION.search(text) and text not in found
    ]
    superseded = _superseded([*found.values(), *corrections])
    return [fact for fact in found.values() if fact.text not in superseded]


def sentences(text: str) -> Iterator[tuple[str, bool]]:
    """Each, with whether it came out of JSON."""
    for line in map(str.strip, text.splitlines()):
        parts, in_json = [line], False
        if line[:1] in ("{", "["):
            with suppress(ValueError, RecursionError):
                parts, in_json = list(_fields(json.loads(line), "")), True
        for part in (one for field in parts for one in unescaped(field).splitlines()):
            for sentence in _SENTENCE_END.split(_LIST_MARK.sub("", part.strip())):
                for start in range(0, len(sentence), _LONGEST):  # Such as a table on one line.
                    yield sentence[start : start + _LONGEST], in_json


def _is_statement(sentence: str) -> bool:
    said = _OPENER.sub("", _SPEAKER.sub("", sentence.replace("\u2019", "'")))
    if said.endswith(("?", "\uff1f")) or _NO_STATEMENT.match(said):
        return False
    return not _SMALL_TALK.match(said) or bool(_RULE.search(said) and terms(said).specifics)


def _superseded(facts: Sequence[Fact]) -> set[str]:
    """A correction withdraws the closest earlier fact. A new number replaces the old one."""
    gone, last_with_wording = set(), dict[frozenset[str], Fact]()
    for at, fact in enumerate(facts):
        said = fact.terms
        if at and fact.is_correction:
            earlier = facts[max(at - _REACH, 0) : at][::-1]
            gone.add(max(earlier, key=lambda one: len(one.terms.all & said.all)).text)
        if said.numbers:
            old = last_with_wording.get(wording := said.words | said.names)
            if old and len(old.terms.numbers - said.numbers) == 1:
                gone.add(old.text)
            last_with_wording[wording] = fact
    return gone


def _fields(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _fields(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, name)
    elif isinstance(value, str) and (value.count(" ") > 1 or not name):
        yield value
    elif value is not None:
        yield json.dumps({name: value}, ensure_ascii=False)[1:-1]
