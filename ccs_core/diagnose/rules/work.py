"""repeated-work: an agent does or proposes again what is recorded as done."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ccs_core.diagnose.evidence import Evidence
from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.rules.rule import Handlers, Rule, excerpts, on, origin
from ccs_core.protocol.facts import lines_in, stems
from ccs_core.protocol.records import Event
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import quote

_DONE = "done|completed|finished"
_OPEN = "to ?do|pending|planned|proposed|proposal|next(?: step)?"
_MARKED = re.compile(
    rf"(?:[-*] |\d+\. )?(?:(?P<mark>\[[x ]\]|(?:{_DONE}|{_OPEN}):) *(?P<task>.+)"
    rf"|(?P<named>.+?)(?::| -) *(?P<state>{_DONE}|{_OPEN})\.?)",
    re.I,
)
_IS_DONE = re.compile(rf"\[x\]|(?:{_DONE}):?", re.I)
_IS_OPEN = re.compile(f"open|{_OPEN}", re.I)
_HINT = re.compile(rf"\[[x ]\]|{_DONE}|{_OPEN}|open".encode())
_TITLES = ("task", "title", "name", "description", "content")
_PER_TOOL = 256
_CHECK_FIRST = "Tell the agent to check what is done before it acts, or make the tool idempotent."

Task = frozenset[str]
Tasks = dict[Task, str]


class _Marks(NamedTuple):
    done: Tasks
    undone: set[Task]
    proposed: Tasks


class _Record(NamedTuple):
    event: Event
    text: str


class Work(Rule):
    def start(self) -> None:
        self._marks = _marks(self.evidence)
        self._keys = {key for (key, _), marks in self._marks.items() if marks.done}
        self._done: dict[Task, _Record] = {}
        self._by_stem: dict[str, dict[Task, None]] = {}
        self._consulted: dict[tuple[str, str, str], int] = {}
        self._reached: dict[tuple[str, str, str], int] = {}
        self._turn_began: dict[tuple[str, str], float] = {}
        texts = self.evidence.texts() if self._keys else ()
        self._arguments = {t.id: t.before[0] for t in texts if t.before and not t.after}

    def handlers(self) -> Handlers:
        return super().handlers() if self._keys else {}

    @on("read", "shown")
    def _on_read(self, event: Event) -> None:
        if event.key in self._keys:
            who = (event.agent, event.run, event.key)
            self._consulted[who] = event.version or 0
            if event.detail.get("reached"):
                self._reached[who] = event.version or 0

    @on("left-prompt")
    def _on_left(self, event: Event) -> None:
        if self._reached.get(who := (event.agent, event.run, event.key or "")) == event.version:
            del self._reached[who]

    @on("model-call")
    def _on_model_call(self, event: Event) -> None:
        self._turn_began[event.agent, event.run] = event.at

    @on("write", "forget", "expire", "adopt", "external")
    def _on_write(self, event: Event) -> None:
        marks = self._marks.get((event.key or "", event.version or 0))
        if marks is None or "unchanged" in event.detail:
            return
        unaware = "blind" in event.detail or "stale" in event.detail
        for task, text in marks.proposed.items():
            record = self._done.get(task)
            # Whoever reads a record and reopens it has decided that the work is not done.
            if record and (task not in marks.undone or (unaware and _others(record, event))):
                self._report(event, record, f"proposed it again in {quote(event.key)}", text)
        for task in marks.undone:
            if task in self._done and self._done[task].event.key == event.key:
                del self._done[task]
        for task, text in marks.done.items():
            self._done[task] = _Record(event, text)
            for stem in task if self._arguments else ():
                self._by_stem.setdefault(stem, {})[task] = None

    @on("tool-call")
    def _on_tool_call(self, event: Event) -> None:
        detail = event.detail
        tool = _name_stems(str(detail.get("tool")))
        if tool not in self._done and "text" not in detail:
            return
        if "refused" in detail or "error" in detail or "background" in detail:
            return
        arguments = self._arguments.get(detail.get("text", ""))
        if arguments is None:
            tasks = [tool]
        else:
            called = tool | _argument_stems(arguments)
            rarest = min((self._by_stem.get(stem, {}) for stem in called), key=len, default={})
            tasks = [called, *(task for task in list(rarest)[-_PER_TOOL:] if _covers(task, called))]
        for record in filter(None, map(self._done.get, dict.fromkeys(tasks))):
            began = self._turn_began.get((event.agent, event.run), event.at)
            if record.event.at < began:  # Otherwise the record may be of this very call.
                self._report(event, record, f"did it again with {quote(detail.get('tool'))}", "")

    def _report(self, event: Event, record: _Record, how: str, text: str) -> None:
        key, version = record.event.key or "", record.event.version or 0
        who, own = (event.agent, event.run, key), not _others(record, event)
        consulted = own or self._consulted.get(who, 0) >= version
        reached = self._reached.get(who, 0) >= version
        if reached or own:
            said = "It had written that itself." if own else "The record was in its prompt."
            fix = _CHECK_FIRST
        elif consulted:
            said = "The record was consulted, but was not in the prompt."
            fix = f"Pass on what is read, or pin it: core.pin({quote(key)})."
        else:
            said = "The record was not consulted."
            fix = f"Have the agent read it first, or pin it: core.pin({quote(key)}, always=True)."
        finding = Finding(
            kind="repeated-work",
            component="model" if reached or own else "harness",
            summary=f"{quote(event.agent)} repeated work that {quote(key)} records as done.",
            evidence=(f"Version {version} marks it done, and {quote(event.agent)} {how}. {said}",),
            fix=fix,
            quotes=excerpts([line for line in dict.fromkeys((record.text, text)) if line]),
            details={"consulted": consulted, "reached_prompt": reached},
            **origin(event, key),
        )
        self.report(finding, key, event.agent, said)


def _others(record: _Record, event: Event) -> bool:
    return (record.event.agent, record.event.run) != (event.agent, event.run)


def _covers(task: Task, called: Task) -> bool:
    """Whether the task has all the words of a tool call, and at most one more."""
    return called <= task and len(task) <= len(called) + 1


@lru_cache(maxsize=1024)
def _name_stems(name: str) -> Task:
    return stems(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def _argument_stems(arguments: str) -> Task:
    try:
        return stems(" ".join(lines_in(json.loads(arguments))))
    except (ValueError, RecursionError):  # It was cut short.
        return stems(arguments)


def _marks(evidence: Evidence) -> dict[tuple[str, int], _Marks]:
    """What each version newly marks as done, no longer marks so, and newly proposes."""
    found = {}
    last_key, done, proposed = "", Tasks(), Tasks()
    for key, version, payload in evidence.values():
        if key != last_key:
            last_key, done, proposed = key, {}, {}
        now_done, now_open = _tasks(payload)
        if now_done or now_open or done:
            found[key, version] = _Marks(
                {task: text for task, text in now_done.items() if task not in done},
                done.keys() - now_done.keys(),
                {task: text for task, text in now_open.items() if task not in proposed},
            )
        done, proposed = now_done, now_open
    return found


def _tasks(payload: Payload) -> tuple[Tasks, Tasks]:
    done, proposed = Tasks(), Tasks()
    lowered = b"" if payload.kind == "bytes" else payload.data.lower()
    if _HINT.search(lowered):
        for is_done, text in _stated(payload.plain()):
            if len(task := stems(text)) > 1:
                (done if is_done else proposed)[task] = text
    return done, proposed


def _stated(value: Any) -> Iterator[tuple[bool, str]]:
    if isinstance(value, str):
        for found in filter(None, map(_MARKED.fullmatch, map(str.strip, value.splitlines()))):
            mark = found["mark"] or found["state"]
            yield bool(_IS_DONE.fullmatch(mark)), found["task"] or found["named"]
    elif isinstance(value, list):
        for item in value:
            yield from _stated(item)
    elif isinstance(value, dict):
        title = next((value[name] for name in _TITLES if isinstance(value.get(name), str)), None)
        state = str(value.get("status", value.get("state")))
        if title and (_IS_DONE.fullmatch(state) or _IS_OPEN.fullmatch(state)):
            yield bool(_IS_DONE.fullmatch(state)), f"{title} {value.get('id', '')}".strip()
        else:
            for item in value.values():
                yield from _stated(item)
