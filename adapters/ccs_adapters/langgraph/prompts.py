"""Where our notices stand in a prompt, so that each later prompt has them in the same place.

A notice is kept in the metadata of the reply that followed it. So it goes wherever the app takes
its messages, and the app's own texts stay as they are:

    state:   tool "saved"                      ai "done", with the notice in its metadata
    prompt:  tool "saved [memory] ..."         ai "done"
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from ccs_adapters.langgraph.messages import with_text
from ccs_core.calls import GuardedAgent
from ccs_core.kit import Ledger, quote

_KEPT_AS = "ccs_notice"


class Notice(NamedTuple):
    agent: str
    """Agents may share their messages, and one's pins are not for another."""
    text: str = ""
    quotes: Mapping[str, int] = {}
    """The keys whose values it gives, as pins or diffs, with their versions."""

    def extended(self, text: str | None, agent: GuardedAgent) -> "Notice":
        if not text:
            return self
        quotes = {
            key: seen.version
            for turns in agent.all_turns()
            for key, seen in turns.shown.copy().items()
            if seen.told <= seen.version and quote(turns.engine.keyspace.label(key)) in text
        }
        return Notice(self.agent, f"{self.text}\n{text}".lstrip(), {**self.quotes, **quotes})

    def quotes_the_forgotten(self, agent: GuardedAgent) -> bool:
        ledgers = {agent.engine.ledger, *(turns.engine.ledger for turns in agent.all_turns())}
        return any(
            _is_forgotten(ledger, key, version)
            for key, version in self.quotes.items()
            for ledger in ledgers
        )


def _is_forgotten(ledger: Ledger, key: str, quoted: int) -> bool:
    """A ledger that is behind the quote is a new or a restored one, with numbers of its own."""
    if ledger.tombstones(key, after=quoted):
        return True
    return any(0 < now.version < quoted and not now.exists for now in ledger.statuses([key]))


class Prompt:
    """One model request, with the notices that its agent was given earlier in the conversation."""

    def __init__(self, request: ModelRequest[Any], agent: GuardedAgent) -> None:
        self._request = request
        self._agent = agent
        self._withdrawn: set[str] = set()
        self._notices = list(filter(None, map(self._notice_before, request.messages)))
        self.quoting = [notice for notice in self._notices if notice.quotes]

    def withdraw_the_forgotten(self) -> None:
        self._withdrawn = {n.text for n in self.quoting if n.quotes_the_forgotten(self._agent)}

    def texts(self, new: Notice) -> dict[str, Any]:
        """The arguments of `before_model_call`. `new` has text if this call is a retry."""
        request, whole = self._request, self._request.state["messages"]
        system = [_text(request.system_message)] if request.system_message else []
        return {
            "prompt": [*system, *self._texts(request.messages), *filter(None, [new.text])],
            "history": () if whole == request.messages else [*system, *self._texts(whole)],
            "fresh": system,
            "messages": (request.system_message, request.messages),
        }

    def request(self, new: Notice) -> ModelRequest[Any]:
        if not (self._notices or new.text):
            return self._request
        messages: list[AnyMessage] = []
        for message in self._request.messages:
            if notice := self._notice_before(message):
                _add(messages, notice.text)
            messages.append(message)
        if new.text:
            _add(messages, new.text)
        return self._request.override(messages=messages)

    def _texts(self, messages: Iterable[BaseMessage]) -> Iterator[str]:
        for message in messages:
            if notice := self._notice_before(message):
                yield notice.text
            yield _text(message)

    def _notice_before(self, message: BaseMessage) -> Notice | None:
        kept = message.response_metadata.get(_KEPT_AS)
        if kept and kept["agent"] == self._agent.author.name:
            return None if kept["text"] in self._withdrawn else Notice(**kept)
        return None


def keep(notice: Notice, response: ModelResponse[Any]) -> ModelResponse[Any]:
    """The response, with the notice that it followed."""
    if not (notice.text and response.result and isinstance(response.result[0], AIMessage)):
        return response
    reply, *rest = response.result
    metadata = {**reply.response_metadata, _KEPT_AS: notice._asdict()}
    reply = reply.model_copy(update={"response_metadata": metadata})
    return replace(response, result=[reply, *rest])


def _add(messages: list[AnyMessage], text: str) -> None:
    """Some providers take only the model's turn after a tool's result."""
    if messages and isinstance(last := messages[-1], ToolMessage):
        messages[-1] = last.model_copy(update={"content": with_text(last.content, text)})
    else:
        messages.append(HumanMessage(text))


def _text(message: BaseMessage) -> str:
    return message.content if isinstance(message.content, str) else str(message.text)
