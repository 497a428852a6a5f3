"""One agent in one conversation, for a framework that keeps the messages and nothing of ours.

Such a conversation goes on in a later run, in another process, from an earlier message, or with
another agent. Its tool calls are all that says what was read. So each view is saved under a call:

    ana: read("plan")   Ana's view is saved under this call
    bob: read("todo")   Bob's under this one
    ana: …              she resumes from the first, and has overheard what the second read

An adapter translates messages into `Said` and `Asked`, and calls `catch_up`, `brief`, `answered`,
`tool_call`, `finish` and `end`. All of them but `tool_call` may block, and have an async twin,
which goes to a thread only if there may be I/O.
"""

import json
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ccs_core.calls.agent import GuardedAgent
from ccs_core.calls.guard import Guard
from ccs_core.calls.sent_notices import Mark, SentNotices
from ccs_core.calls.tool_call import ToolCall
from ccs_core.concurrency import Uncopied, offload
from ccs_core.forks import mutex
from ccs_core.ledger.model import new_id
from ccs_core.protocol.values import digest_of, utf8

_RANDOM = re.compile(r"(?=[a-z]*[A-Z\d])[A-Za-z\d]{8}")
_LOOKBACK = 256
"""How many of the latest calls are searched for a saved view."""


class Said(NamedTuple):
    """A message of a prompt, or a part of one."""

    role: Literal["user", "assistant", "tool"]
    content: object
    """Text, or data with text in it."""
    id: str | None = None
    """For a tool's result, that of its call."""

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "\n".join(_flat(self.content))


class Asked(NamedTuple):
    """A tool call in a conversation, by any agent."""

    id: str | None
    tool: str
    arguments: Mapping[str, Any] | str = ""
    ran: bool = False
    """The tool is one that we would have seen run, and it did."""
    scope: str | None = None
    """Tells its chat or run from others, for providers that call every call "call_0"."""

    @property
    def has_unique_id(self) -> bool:
        return _RANDOM.search(self.id or "") is not None

    @property
    def label(self) -> str:
        scope = None if self.has_unique_id else self.scope  # Apps may not store it.
        parts = json.dumps([self.id, scope, self.tool, sorted(_flat(self.arguments))])
        return f"call-{digest_of('call', utf8(parts))}"


class _Texts(NamedTuple):
    """Those of one model call."""

    instructions: list[str]
    prompt: list[str]
    history: list[str]

    @classmethod
    def of(
        cls, instructions: Sequence[str], prompt: Sequence[Said], history: Sequence[Said]
    ) -> "_Texts":
        texts = [one.text for one in prompt]
        whole = texts if history == prompt else [one.text for one in history]
        return cls(list(filter(None, instructions)), texts, whole)

    def after(self, fresh: list[str]) -> tuple[list[str], list[str]]:
        """The `prompt` and the `history` of `before_model_call`."""
        return fresh + self.prompt, fresh + self.history if self.history else []


class Participant(Uncopied):
    def __init__(
        self, guard: Guard, name: str, *, run: str | None = None, conversation: str | None = None
    ) -> None:
        """`conversation` is the framework's id for it, if it has one. This does no I/O."""
        self.guard = guard
        self._run, self._conversation = run or new_id(), conversation
        self.view = guard.agent(name, run=self._run)
        self._notices = SentNotices(self.view.engine.ledger)
        self._mutex = mutex()
        self._met: set[str] | None = None
        """The labels of the calls that `catch_up` has been given."""
        self._is_caught_up = False
        self._known: dict[str | None, tuple[str, object]] = {}
        """By unique id, the tool and arguments of each call that it has made or caught up on."""
        self._prompt: Sequence[Said] = ()
        self._turn: str | None = None
        """The label under which the latest turn that used memory is saved."""
        self._turn_is_over = False
        self._latest: Asked | None = None

    def catch_up(self, calls: Sequence[Asked], *, continued: bool = False) -> None:
        """Give it the conversation's calls, oldest first: before its first call of any kind, and
        again whenever other agents may have spoken.

        `continued` says that the model has replied in it before. The view is then found by the
        conversation's id, should the app have dropped the calls.
        """
        if self._is_behind(calls):
            with self._mutex:
                self._catch_up(calls, continued)
                self._note_known(calls[-_LOOKBACK:])
                self._is_caught_up = True

    async def acatch_up(self, calls: Sequence[Asked], *, continued: bool = False) -> None:
        if not (calls or continued):  # A new conversation has nothing to look up.
            self.catch_up(calls)
        elif self._is_behind(calls):
            await offload(self.catch_up, calls, continued=continued)

    def _is_behind(self, calls: Sequence[Asked]) -> bool:
        return not self._is_caught_up or any(
            self._known.get(one.id) != (one.tool, one.arguments) for one in calls[-_LOOKBACK:]
        )

    def _note_known(self, calls: Sequence[Asked]) -> None:
        self._known |= {one.id: (one.tool, one.arguments) for one in calls if one.has_unique_id}

    def _catch_up(self, calls: Sequence[Asked], continued: bool) -> None:
        is_first, met = self._met is None, self._met or set()
        newest_first = [(one.label, one) for one in reversed(calls[-_LOOKBACK:])]
        labels = [label for label, _ in newest_first if label not in met]
        self._met = met.union(labels)
        if is_first and continued and self._conversation:
            labels.append(self._label_of_conversation)
        owners = self.view.engine.ledger.saved_views.owners(labels) if labels else {}
        latest: dict[str, str] = {}
        for label in labels:
            latest = dict.fromkeys(owners.get(label, ()), label) | latest
        own = latest.pop(self.view.author.name, None)
        if is_first:
            self._resume(own, newest_first, owners)
        for name, label in latest.items():
            self.view.overhear(self._saved(self.guard.without_session(), name, label))

    def _resume(
        self, label: str | None, calls: list[tuple[str, Asked]], owners: Mapping[str, object]
    ) -> None:
        if label and not self.guard.session:
            self.view, self._turn = self._saved(self.guard, self.view.author.name, label), label
        self.view.conversation = self.view.conversation or self._conversation
        self.view.hears_of_unread = False
        unsaved = []
        for its_label, call in calls:
            if its_label in owners:
                break
            unsaved.append((its_label, {call.tool} if call.ran else set()))
        if unsaved:
            self.view.check_earlier(unsaved, lookback=0)

    def _saved(self, guard: Guard, name: str, label: str) -> GuardedAgent:
        view = guard.agent(name, run=self._run, resume=label)
        view.all_turns()
        return view

    def brief(
        self, instructions: Sequence[str], prompt: Sequence[Said], history: Sequence[Said] = ()
    ) -> dict[int, str]:
        """Before a model call: the words to add to the prompt, by the message that they follow.

        That is each earlier notice in its place, and perhaps a new one. After a tool's result they
        go inside it. `history` is the conversation before any truncation, if the framework has it.
        """
        return self._brief(prompt, _Texts.of(instructions, prompt, history))

    async def abrief(
        self, instructions: Sequence[str], prompt: Sequence[Said], history: Sequence[Said] = ()
    ) -> dict[int, str]:
        texts = _Texts.of(instructions, prompt, history)
        has_notices = self._must_recall(prompt) or any(self._notices)
        if has_notices or self.view.may_block(*texts.after(texts.instructions)):
            return await offload(self._brief, prompt, texts)
        return self._brief(prompt, texts)

    def _must_recall(self, prompt: Sequence[Said]) -> bool:
        """Whether this is the first prompt of a conversation that an earlier run began."""
        return not self._prompt and len(prompt) > 1 and not self.view.engine.policy.observe_only

    def _brief(self, prompt: Sequence[Said], texts: _Texts) -> dict[int, str]:
        began, view, notices = time.time(), self.view, self._notices
        # Marks take a hash of every message, and only notices need them.
        marks = _marks(prompt) if self._must_recall(prompt) or any(notices) else []
        if self._must_recall(prompt):
            notices.recall(marks, self._scope)
        if any(paragraph.shows for paragraph in notices):
            notices.drop_outdated()
        earlier = [paragraph for placed in notices.placed(marks).values() for paragraph in placed]
        if pins := [paragraph for paragraph in earlier if paragraph.pin]:
            view.had_pins(pins)
        # As `fresh`, our own words are never reported as facts that a compaction has dropped.
        fresh = [*texts.instructions, *(paragraph.text for paragraph in earlier)]
        sent, whole = texts.after(fresh)
        view.before_model_call(sent, history=whole, fresh=fresh, messages=sent)
        if view.notice:
            marks = marks or _marks(prompt)
            notices.add(marks, view.notice, since=began)
        for turns in view.all_turns():  # What it wrote unread binds only a write that builds on it.
            turns.begin_run()
        self._prompt, self._turn_is_over = prompt, True
        return {
            at: "\n".join(paragraph.text for paragraph in paragraphs)
            for at, paragraphs in notices.placed(marks).items()
        }

    def answered(self, reply: Sequence[Said]) -> None:
        """The model has replied, in the form that later prompts will have."""
        if reply and self._notices.unanswered:
            self._notices.answered(_marks([*self._prompt, reply[0]])[-1], self._scope)

    def tool_call(self, asked: Asked, **details: Any) -> ToolCall:
        """`details` are as for `GuardedAgent.tool_call`. End the call with `finish`."""
        details = {"arguments": asked.arguments} | details
        return self.view.tool_call(asked.tool, asked.id, **details)

    def finish(
        self, asked: Asked, call: ToolCall, error: BaseException | None = None
    ) -> str | None:
        """Returns the words that take the place of the call's result, if it was refused."""
        refusal = call.finish(error)
        call.note_if_without_memory()
        self._note_known([asked])
        self._latest = asked
        if call.touched_memory:
            with self._mutex:
                if self._turn_is_over or self._turn is None:
                    self._turn, self._turn_is_over = asked.label, False
                self.view.checkpoint(self._turn)
        return refusal and call.with_refusal(None if error else call.result)

    async def afinish(
        self, asked: Asked, call: ToolCall, error: BaseException | None = None
    ) -> str | None:
        if call.touched_memory or call.finish_may_block:
            return await offload(self.finish, asked, call, error)
        return self.finish(asked, call, error)

    def end(self, *, paused: bool = False) -> None:
        """The agent has stopped: for good, until its next input, or `paused` for an approval."""
        with self._mutex:
            if self.view.all_turns():
                by_id = self._label_of_conversation if self._conversation else None
                for label in {self._latest.label if self._latest else self._turn, by_id}:
                    if label:
                        self.view.checkpoint(label)
        if not paused:
            self.view.end_run()

    async def aend(self, *, paused: bool = False) -> None:
        if self.view.saved or self.view.all_turns():
            await offload(self.end, paused=paused)
        elif not paused:
            await self.view.aend_run()

    async def aanswered(self, reply: Sequence[Said]) -> None:
        if self._notices.unanswered:
            await offload(self.answered, reply)

    @property
    def _label_of_conversation(self) -> str:
        return f"conversation-{digest_of('conversation', utf8(self._conversation or ''))}"

    @property
    def _scope(self) -> str:
        return json.dumps([self.view.author.name, self.view.session, self._conversation])


def _marks(prompt: Sequence[Said]) -> list[Mark]:
    """A notice stays after the first "yes" when a second one comes."""
    marks, earlier = [], Counter[tuple[str, str | None, str]]()
    for one in prompt:
        earlier[key := (one.role, one.id, one.text)] += 1
        marks.append(Mark.of(ascii((*key[:2], earlier[key])), key[2], unique=False))
    return marks


def _flat(content: object) -> list[str]:
    if isinstance(content, (str, int, float)):
        return [str(content)]
    lines = []
    if isinstance(content, (list, tuple)):
        for value in content:
            lines += _flat(value)
    elif isinstance(content, Mapping):
        for name, value in content.items():
            inner = _flat(value)
            lines += [f"{name}: {inner[0]}"] if len(inner) == 1 else [f"{name}:", *inner]
    return lines
