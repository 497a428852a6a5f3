"""Patching one agent in place, for its model's calls and for the tools that it runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any
from weakref import WeakSet

from ccs_adapters.autogen_classic import seams
from ccs_adapters.autogen_classic.memos import guard_memos
from ccs_adapters.autogen_classic.speakers import Message, Speaker, Speakers, asked_in
from ccs_adapters.autogen_classic.tools import Execution
from ccs_core.calls import Guard
from ccs_core.kit import Asked, Uncopied, offload, patch_in_place, setting

_PATCH = "_ccs_patch"
_MEETINGS = ("send", "a_send", "initiate_chats", "a_initiate_chats")
_NO_AGENTS = (str, dict, bool, type(None))
"""The other arguments of those methods: a message and flags."""


@dataclass
class _Reply:
    patch: "Patch"
    history: Sequence[Message]
    sender: Any


_reply: ContextVar[_Reply | None] = ContextVar("ccs_classic_reply", default=None)
_patches: "WeakSet[Patch]" = WeakSet()


def patch_on(agent: object) -> "Patch | None":
    return getattr(agent, _PATCH, None)


class Patch(Uncopied):
    def __init__(self, agent: Any, guard: Guard, on_first_chat: Callable[[Any, Any], None]) -> None:
        """`on_first_chat` is called with this agent and the other, before its first model call."""
        self.agent, self.guard, self._on_first_chat = agent, guard, on_first_chat
        self.speakers = Speakers(agent.name)
        self.has_chatted = False
        self._replying: dict[int, _Reply] = {}
        """By the id of each async reply's last message: its model is called with no context."""
        methods = {
            "generate_reply": self._generate_reply,
            "a_generate_reply": self._a_generate_reply,
            seams.MODEL_CALL: self._call_model,
            "execute_function": self._execute,
            "a_execute_function": self._a_execute,
        }
        patched: dict[str, Any] = {
            name: partial(ours, getattr(agent, name)) for name, ours in methods.items()
        }
        patched |= {name: self._meeting(getattr(agent, name)) for name in _MEETINGS}
        patch_in_place(agent, patched | {_PATCH: self}, self._adopt)
        _patches.add(self)

    def _adopt(self, agent: Any) -> None:
        Patch(agent, self.guard, self._on_first_chat)

    def meet(self, other: Any) -> None:
        """Those that it chats with run its tools, or have it run theirs, so they need one too."""
        for agent in seams.agents_in(other):
            if patch_on(agent) is None:
                self._adopt(agent)

    def _meeting(self, method: Any) -> Any:
        """For a method that is given the other agent, or a queue of chats."""

        @wraps(method)
        def meet_first(*args: Any, **kwargs: Any) -> Any:
            for given in (*args, *kwargs.values()):
                if not isinstance(given, _NO_AGENTS) and patch_on(given) is None:
                    self.meet(given)
            return method(*args, **kwargs)

        return meet_first

    def _begin(self, messages: Any, sender: Any) -> _Reply:
        self.meet(sender)
        self.meet(self.agent)
        for store in seams.memo_stores_of(self.agent):
            guard_memos(store, self.guard).reload()
        history = self.agent.chat_messages.get(sender, []) if messages is None else messages
        return _Reply(self, list(history), sender)

    def _generate_reply(
        self, original: Any, messages: Any = None, sender: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        with setting(_reply, self._begin(messages, sender)):
            return original(messages, sender, *args, **kwargs)

    async def _a_generate_reply(
        self, original: Any, messages: Any = None, sender: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        reply = await offload(self._begin, messages, sender)
        with setting(_reply, reply), self._findable(reply):
            return await original(messages, sender, *args, **kwargs)

    @contextmanager
    def _findable(self, reply: _Reply) -> Iterator[None]:
        self._replying[id(reply)] = reply
        try:
            yield
        finally:
            del self._replying[id(reply)]

    def _current(self) -> _Reply | None:
        reply = _reply.get()
        return reply if reply and reply.patch is self else None

    def _reply_with(self, prompt: Sequence[Message]) -> _Reply:
        """A transform copies the messages, but leaves the last one as it is."""
        replies = [reply for reply in list(self._replying.values()) if reply.history]
        same = [reply for reply in replies if reply.history[-1] is prompt[-1]]
        equal = [reply for reply in replies if reply.history[-1] == prompt[-1]]
        found = same or (equal if len(equal) == 1 else replies if len(replies) == 1 else [])
        return self._current() or next(iter(found), None) or _Reply(self, prompt, None)

    def _call_model(
        self, original: Any, llm_client: Any, messages: Any, *args: Any, **kwargs: Any
    ) -> Any:
        reply = self._reply_with(messages)
        if messages and messages[-1].get("role") == "system":  # The summary of a finished chat.
            return original(llm_client, messages, *args, **kwargs)
        if not self.has_chatted:
            self._on_first_chat(self.agent, reply.sender)
        history = [one for one in reply.history if one.get("role") != "system"]
        speaker = self.speakers.replying_to(history, self.guard, seams.schemas_of(self.agent))
        return speaker.call_model(
            history, messages, lambda prompt: original(llm_client, prompt, *args, **kwargs)
        )

    def _execute(self, original: Any, func_call: Message, *args: Any, **kwargs: Any) -> Any:
        execution = self._execution(self._current(), func_call, kwargs.get("call_id"))
        return execution.run(partial(original, func_call, *args, **kwargs))

    def _a_execute(self, original: Any, func_call: Message, *args: Any, **kwargs: Any) -> Any:
        """Not async itself: a sync chat awaits this on a new thread, which has no context."""
        find = partial(self._execution, self._current(), func_call, kwargs.get("call_id"))

        async def run() -> Any:
            return await (await offload(find)).arun(partial(original, func_call, *args, **kwargs))

        return run()

    def _execution(self, reply: _Reply | None, function: Message, id_: str | None) -> Execution:
        """Find who asked for the call. The app may be running it by itself, outside any reply."""
        this = Asked(id_, function.get("name") or "", function.get("arguments") or "")
        last = reply.history[-1:] if reply else []
        asked = next((one for one in asked_in(last) if _is_like(one, this)), this)
        if reply is None or asked is this:
            speakers = (one for patch in list(_patches) for one in patch.speakers.all())
            asker = next((s for s in speakers if any(f is function for f in s.functions)), None)
            return Execution(self.agent, asker or Speaker(self.guard, self.agent.name), asked)
        party = [*seams.agents_in(reply.sender), self.agent]
        party.sort(key=lambda agent: agent.name != last[0].get("name"))
        patches = [patch for agent in party if (patch := patch_on(agent))]
        label = asked.label
        for speaker in (one for patch in [*patches, *_patches] for one in patch.speakers.all()):
            if label in speaker.asked:
                return Execution(self.agent, speaker, asked)
        patch = patches[0]  # The chat has been resumed, with this call still to run.
        speaker = patch.speakers.replying_to(
            reply.history, patch.guard, seams.schemas_of(patch.agent)
        )
        speaker.asked = [one.label for one in asked_in(last)]
        return Execution(self.agent, speaker, asked)


def _is_like(one: Asked, other: Asked) -> bool:
    """In 0.2 an executor is not told the call's id. Later, a safeguard may edit arguments."""
    if other.id is not None:
        return one.id == other.id and one.tool == other.tool
    return (one.tool, one.arguments) == (other.tool, other.arguments)
