"""Reading to-do lists: what a value marks as done, what it proposes, and when two tasks are one."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from ccs_core.diagnose.wording.terms import stem
from ccs_core.protocol.values import Payload

Task: TypeAlias = frozenset[str]
"""The stems of its words, and its numbers."""


class Stated(NamedTuple):
    text: str
    heading: str
    """One list may have the same task under each of several projects."""


Tasks: TypeAlias = dict[Task, Stated]

_DONE = "done|completed?|finished|resolved|closed"
_OPEN = "(?:still )?to[ _-]?do|pending|planned|proposed|proposal|next(?: steps?)?|action items?"
_DONE_SIGNS, _OPEN_SIGNS = "\u2705\u2714\u2713\u2611", "\u2b1c\u2610\u25fb\u25a1\u23f3\U0001f532"
_SIGN = rf"\[[x ]\]|\[(?:{_DONE}|{_OPEN})\]|[{_DONE_SIGNS}{_OPEN_SIGNS}]\ufe0f?"
_BULLET = re.compile(r"(?:[-*+\u2022]+|\d+[.)]) +")
_MARKED = re.compile(
    rf"(?P<mark>{_SIGN}|(?:{_DONE}|{_OPEN}):|(?-i:DONE|TODO)\b|~~(?=.+~~)) *(?P<task>.+)"
    rf"|(?P<named>.+?)(?:: *| [-\u2013\u2014] *| \(| (?=\[|[{_DONE_SIGNS}]))"
    rf"(?P<state>{_DONE}|{_OPEN}|{_SIGN})\)?\.?",
    re.I,
)
_IN_PROSE = re.compile(
    r"(?:I|we)(?: have|'ve)? already (?P<did>.+)|(?:I|we) (?:still )?need to (?P<task>.+)", re.I
)
_HEADING = re.compile(r"#+ +(.+)|\**([\w -]+):\**|\*\*(.+)\*\*")
_IS_DONE = re.compile(rf"\[x\]|\[?(?:{_DONE})(?: tasks| items)?[]:]?|[{_DONE_SIGNS}].?|~~", re.I)
_IS_OPEN = re.compile(f"(?:open|backlog|not[ _]started|{_OPEN})(?: tasks| items)?", re.I)
_HINTS = (
    *("[x]", "[ ]", "~~", "done", "complete", "finished", "resolved", "closed", "already", "todo"),
    *("to do", "to-do", "to_do", "pending", "planned", "propos", "next", "action item", "need to"),
    *("open", "backlog", "started", *_DONE_SIGNS, *_OPEN_SIGNS),
)
_HINT = re.compile(b"|".join(re.escape(hint.encode()) for hint in _HINTS))
_LONGEST = 1000
_TITLES = ("task", "title", "name", "description", "content", "text", "item", "step")
_WORD = re.compile(r"[^\W_]+")
_NOTE = re.compile(r" *\([^()]*\d[^()]*\)$")
_DIRECTIONS = ("to", "from", "into", "before", "after")
_LIGHT_VERBS = frozenset(map(stem, ("issue", "make", "perform", "carry", "out")))


def task_of(text: str) -> Task:
    words = _WORD.findall(text.casefold().replace("'s ", " "))
    stems = [word if word.isdigit() else stem(word) for word in words]
    light = next((at for at, one in enumerate(stems) if one not in _LIGHT_VERBS), 0)
    return frozenset(stems[light:]) - {""}


def go_the_same_way(one: str, other: str) -> bool:
    """Copying staging to production has the words of copying production to staging."""
    mine, theirs = _directions(one), _directions(other)
    return all(mine[way] <= theirs[way] or theirs[way] <= mine[way] for way in mine.keys() & theirs)


def tasks_in(payload: Payload) -> tuple[Tasks, Tasks]:
    """Those that are marked as done, and those that are proposed, each with its text."""
    done, proposed = Tasks(), Tasks()
    if payload.kind != "bytes" and _HINT.search(payload.data.lower()):
        for is_done, text, heading in _stated(payload.plain()):
            # What is done may have a note of when, which the proposal lacks.
            for wording in {text, _NOTE.sub("", text)} if is_done and ")" in text else (text,):
                if len(task := task_of(wording)) > 1:
                    (done if is_done else proposed)[task] = Stated(text, heading)
    return done, proposed


def _directions(text: str) -> dict[str, Task]:
    parts = re.split(rf"\b({'|'.join(_DIRECTIONS)})\b", _NOTE.sub("", text).casefold())
    return {way: task_of(rest) for way, rest in pairwise(parts) if way in _DIRECTIONS}


def _stated(value: Any, under: bool | None = None) -> Iterator[tuple[bool, str, str]]:
    """`under` says whether it is in a list of what is done, or of what is open."""
    if isinstance(value, str) and under is not None:
        yield under, value, ""
    elif isinstance(value, str):
        yield from _stated_in_text(value)
    elif isinstance(value, list):
        for item in value:
            yield from _stated(item, under)
    elif isinstance(value, dict):
        title = next((value[name] for name in _TITLES if isinstance(value.get(name), str)), None)
        flags = (value.get(name) for name in ("done", "completed", "is_done", "checked"))
        state = next((flag for flag in flags if isinstance(flag, bool)), None)
        state = _state(str(value.get("status", value.get("state")))) if state is None else state
        if title and (state := under if state is None else state) is not None:
            yield state, f"{title} {value.get('id', '')}".strip(), ""
        else:
            for name, item in value.items():
                yield from _stated(item, _state(name) if isinstance(item, list) else None)


def _stated_in_text(text: str) -> Iterator[tuple[bool, str, str]]:
    under, topic = None, ""
    for line in (one.strip() for one in text.splitlines() if len(one) <= _LONGEST):
        bullet = _BULLET.match(line)
        line = line[bullet.end() :] if bullet else line
        if found := _MARKED.fullmatch(line):
            mark = found["mark"] or found["state"]
            yield (
                bool(_IS_DONE.fullmatch(mark)),
                (found["task"] or found["named"]).strip("~"),
                topic,
            )
        elif line.startswith("|"):
            cells = [cell.strip() for cell in line.strip("|").split("|")]
            states = [state for state in map(_state, cells) if state is not None]
            if len(states) == 1 and (tasks := [cell for cell in cells if _state(cell) is None]):
                yield states[0], max(tasks, key=len), topic
        elif not bullet and (heading := _HEADING.fullmatch(line)):
            under = _state(title := next(filter(None, heading.groups())).strip(": "))
            topic = title if under is None else topic
        elif bullet and under is not None:
            yield under, line, topic
        elif found := _IN_PROSE.fullmatch(line):
            yield bool(found["did"]), found["did"] or found["task"], topic


def _state(word: str) -> bool | None:
    return True if _IS_DONE.fullmatch(word) else False if _IS_OPEN.fullmatch(word) else None
