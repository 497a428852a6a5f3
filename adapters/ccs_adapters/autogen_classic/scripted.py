"""A model client that follows a script, for the conformance driver and the examples."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from autogen.io import IOStream

from ccs_core.conformance import Call, Message
from ccs_core.kit import new_id

Respond = Callable[[list[Message]], Sequence[Call] | str]

LLM_CONFIG = {
    "config_list": [{"model": "scripted", "model_client_cls": "ScriptedClient"}],
    "cache_seed": None,
}


def use_script(agent: Any, respond: Respond) -> None:
    """For an agent with `LLM_CONFIG`, once it has its tools: each one gives it a new client."""
    agent.register_model_client(ScriptedClient, respond=respond)


@contextmanager
def quietly() -> Iterator[None]:
    """AutoGen prints each message, and logs each time that it meets a client like this one."""
    logging.getLogger("autogen.oai.client").setLevel(logging.WARNING)
    nowhere: Any = SimpleNamespace(print=lambda *_, **__: None, send=lambda _: None)
    with IOStream.set_default(nowhere):
        yield


class ScriptedClient:
    def __init__(self, config: object, respond: Respond) -> None:
        self._respond = respond

    def create(self, params: dict[str, Any]) -> Any:
        turn = self._respond(list(map(_message, params["messages"])))
        calls = None if isinstance(turn, str) else list(map(_called, turn))
        reply = {"role": "assistant", "content": None if calls else turn, "tool_calls": calls}
        message = SimpleNamespace(**reply, function_call=None, model_dump=lambda: reply)
        return SimpleNamespace(choices=[SimpleNamespace(message=message)], model="scripted")

    def message_retrieval(self, response: Any) -> list[Any]:
        message = response.choices[0].message
        return [message if message.tool_calls else message.content]

    def cost(self, response: object) -> float:
        return 0

    @staticmethod
    def get_usage(response: object) -> dict[str, Any]:
        return {}


def _message(sent: dict[str, Any]) -> Message:
    functions = (call["function"] for call in sent.get("tool_calls") or ())
    calls = "".join(f"{function['name']}({function['arguments']})" for function in functions)
    return Message(sent["role"], f"{sent.get('content') or ''}{calls}")


def _called(call: Call) -> dict[str, Any]:
    function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
    return {"id": f"call_{new_id()}", "type": "function", "function": function}
