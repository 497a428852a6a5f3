"""repeated-work: an agent does or proposes again what is recorded as done."""

import json
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from ccs_core.diagnose.evidence import Stored
from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.rules.rule import Handlers, Rule, excerpts, on, origin
from ccs_core.diagnose.wording.owners import belong_together, owners_of
from ccs_core.diagnose.wording.tasks import Stated, Task, Tasks, go_the_same_way, task_of, tasks_in
from ccs_core.protocol.facts import lines_in
from ccs_core.protocol.records import Event
from ccs_core.protocol.wording import quote

_PER_TOOL = 256
_OWNERS = 16
_CHECK_FIRST = "Tell the agent to check what is done before it acts, or make the tool idempotent."


class _Marks(NamedTuple):
    """What a version newly marks as done, no longer marks so, and newly proposes."""

    done: Tasks
    undone: set[Task]
    proposed: Tasks


class _Record(NamedTuple):
    event: Event
    text: str
    heading: str


class Work(Rule):
    def start(self) -> None:
        self._marks: dict[tuple[str, int], _Marks] = {}
        self._last = Tasks(), Tasks()
        self._keys: set[str] = set()
        """Those that record something as done."""
        self._proposals: set[Task] = set()
        self._done: dict[Task, dict[str, _Record]] = {}
        """By task and then by key, since each user's list may have the same task."""
        self._wordier: dict[Task, Task] = {}
        """A proposed task → a done one that has one word more."""
        self._by_stem: dict[str, dict[Task, None]] = {}
        self._consulted: dict[tuple[str, str, str], int] = {}
        self._reached: dict[tuple[str, str, str], int] = {}
        self._turn_began: dict[tuple[str, str], float] = {}

    def see(self, stored: Stored, earlier: Stored | None) -> None:
        done, proposed = self._last if earlier else ({}, {})
        now_done, now_open = self._last = tasks_in(stored.payload)
        if now_done or now_open or done:
            self._marks[stored.key, stored.version] = _Marks(
                {task: text for task, text in now_done.items() if task not in done},
                done.keys() - now_done.keys(),
                {task: text for task, text in now_open.items() if task not in proposed},
            )
            self._proposals.update(now_open)
        if now_done:
            self._keys.add(stored.key)

    @cached_property
    def _arguments(self) -> dict[str, str]:
        return {t.id: t.before[0] for t in self.evidence.texts() if t.before and not t.after}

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
        for task, text in marks.proposed.items():
            self._judge_proposal(event, task, text, reopened=task in marks.undone)
        for task in marks.undone:
            self._done.get(task, {}).pop(event.key or "", None)
        for task, text in marks.done.items():
            self._done.setdefault(task, {})[event.key or ""] = _Record(event, *text)
            for stem in task if self._arguments else ():
                self._by_stem.setdefault(stem, {})[task] = None
            if self._proposals:
                self._wordier |= {less: task for less in _less_one(task) if less in self._proposals}

    def _judge_proposal(self, event: Event, task: Task, stated: Stated, *, reopened: bool) -> None:
        key, unaware = event.key or "", "blind" in event.detail or "stale" in event.detail
        for done in (task, self._wordier.get(task, task), *_less_one(task)):
            for record in self._records(done, key):
                together = belong_together(record.event.key or "", key)
                if record.event.key == key and record.heading != stated.heading:
                    continue
                # Whoever reads a record and reopens it has decided that the work is not done.
                if reopened and not (unaware and _others(record, event)):
                    continue
                if together is not False and go_the_same_way(record.text, stated.text):
                    how, sure = f"proposed it again in {quote(key)}", together and done == task
                    self._report(event, record, how, stated.text, sure=bool(sure))
                    return

    def _records(self, task: Task, key: str = "") -> list[_Record]:
        """The key's own record of a task, and the latest of other keys."""
        by_key = self._done.get(task, {})
        latest = [by_key[one] for one, _ in zip(reversed(by_key), range(_OWNERS), strict=False)]
        return [by_key[key], *latest] if key in by_key else latest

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
        began = self._turn_began.get((event.agent, event.run), event.at)
        for record in (one for task in dict.fromkeys(tasks) for one in self._records(task)):
            key = record.event.key or ""
            is_theirs = not owners_of(key) or (event.agent, event.run, key) in self._consulted
            if is_theirs and record.event.at < began:  # A later record may be of this very call.
                # Without its arguments, "send_email" may be another email.
                how = f"did it again with {quote(detail.get('tool'))}"
                self._report(event, record, how, "", sure=arguments is not None)

    def _report(self, event: Event, record: _Record, how: str, text: str, *, sure: bool) -> None:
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
        self.report(finding, key, event.agent, said, sure=sure)


def _others(record: _Record, event: Event) -> bool:
    return (record.event.agent, record.event.run) != (event.agent, event.run)


def _less_one(task: Task) -> Iterator[Task]:
    """Without each of its words in turn. A number makes it another task."""
    words = sorted(filter(str.isalpha, task)) if 2 < len(task) < 16 else ()
    return (task - {word} for word in words if len(word) > 2)


def _covers(task: Task, called: Task) -> bool:
    """Whether the task has all the words of a tool call, and at most one more."""
    return called <= task and len(task) <= len(called) + 1


@lru_cache(maxsize=1024)
def _name_stems(name: str) -> Task:
    return task_of(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def _argument_stems(arguments: str) -> Task:
    try:
        return task_of(" ".join(lines_in(json.loads(arguments))))
    except (ValueError, RecursionError):  # It was cut short.
        return task_of(arguments)
