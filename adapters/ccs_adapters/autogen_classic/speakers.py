"""One agent's model in one chat. AutoGen has no id for a chat, so we go by its messages."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from ccs_core.calls import Guard
from ccs_core.kit import Asked, Participant, Said, mutex

Message = Mapping[str, Any]

_CHATS = 256
"""For each agent. One that has been let go of resumes from the ledger."""


class Speaker(Participant):
    functions: Sequence[Message] = ()
    """What its last reply asked for."""
    asked: Collection[str] = ()

    def call_model(
        self, history: Sequence[Message], prompt: list[Message], call: Callable[[list[Any]], Any]
    ) -> Any:
        """`prompt` starts with the system message, and has been through the agent's hooks."""
        if not self.asked:
            self.view.begin_run()
        system = [Said("user", one.get("content")).text for one in prompt if _is_system(one)]
        spoken = [part for one in prompt for part in _parts(one)]
        at = [place for place, part in enumerate(spoken) if not _is_system(part)]
        before = [_said(part) for one in history for part in _parts(one) if not _is_system(part)]
        words = self.brief(system, [_said(spoken[place]) for place in at], before)
        for place in sorted(words, reverse=True):
            spoken[at[place] : at[place] + 1] = _with_words(spoken[at[place]], words[place])
        reply = call(spoken if words else prompt)
        message = reply if isinstance(reply, Mapping) else {"content": reply}
        self.answered([_said({**message, "role": "assistant"})])
        self.functions = [function for _, function in _calls(message)]
        self.asked = [one.label for one in asked_in([message])]
        if not self.asked:
            self.end()
        return reply


class Speakers:
    """One agent's, each under the message that it last replied to."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._mutex = mutex()
        self._after: dict[int, tuple[Message, Speaker]] = {}

    def replying_to(
        self, history: Sequence[Message], guard: Guard, tools: Collection[str]
    ) -> Speaker:
        """A cleared chat has none of its old messages, and so gets a new view."""
        with self._mutex:
            known = next((one for one in reversed(history) if id(one) in self._after), None)
            speaker = self._after.pop(id(known))[1] if known else None
            if speaker is None or speaker.guard is not guard:
                speaker = Speaker(guard, self._name)
            if history:
                self._after[id(history[-1])] = history[-1], speaker
            while len(self._after) > _CHATS:
                del self._after[next(iter(self._after))]
        speaker.catch_up(asked_in(history, tools))
        return speaker

    def all(self) -> Iterator[Speaker]:
        """The one that spoke last comes first."""
        with self._mutex:
            entries = list(self._after.values())
        return (speaker for _, speaker in reversed(entries))


def asked_in(messages: Sequence[Message], tools: Collection[str] = ()) -> list[Asked]:
    """A call of one of `tools` has run, unless its message is the last."""
    return [
        Asked(id_, name, function.get("arguments") or "", name in tools and one is not messages[-1])
        for one in messages
        for id_, function in _calls(one)
        if (name := function.get("name"))
    ]


def _calls(message: Message) -> Iterator[tuple[str | None, Message]]:
    for call in message.get("tool_calls") or ():
        yield call.get("id"), call.get("function") or {}
    if function := message.get("function_call"):
        yield None, function


def _parts(message: Message) -> list[Message]:
    """As the model gets them: each result of a turn is a message."""
    if not (results := message.get("tool_responses")):
        return [message]
    rest = {name: value for name, value in message.items() if name != "tool_responses"}
    return [*results] if message.get("role") == "tool" else [*results, rest]


def _is_system(message: Message) -> bool:
    return message.get("role") == "system"


def _said(message: Message) -> Said:
    role = message.get("role")
    calls = [[function.get("name"), function.get("arguments")] for _, function in _calls(message)]
    if role in ("tool", "function"):
        return Said("tool", message.get("content"), message.get("tool_call_id"))
    return Said("assistant" if role == "assistant" else "user", [message.get("content"), calls])


def _with_words(message: Message, words: str) -> list[Message]:
    if message.get("role") in ("tool", "function"):
        return [{**message, "content": f"{message.get('content') or ''}\n{words}"}]
    context = {"context": message["context"]} if "context" in message else {}  # Read off the last.
    rest = {name: value for name, value in message.items() if name != "context"}
    return [rest, {"role": "user", "content": words, **context}]
