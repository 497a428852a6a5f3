"""A model for the SDK that follows a script, for the conformance driver and the example."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from agents import Model, ModelResponse, Usage
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from ccs_adapters.openai_agents import items
from ccs_core.conformance import Call, Message
from ccs_core.kit import new_id

_ROLES: dict[str, Any] = {"developer": "system", "system": "system", "user": "user", "tool": "tool"}

Respond = Callable[[list[Message]], Awaitable[Sequence[Any] | str]]
"""From a prompt to the final answer, or to a turn of `Call`s and ready-made output items."""


class ScriptedSdkModel(Model):
    def __init__(self, respond: Respond) -> None:
        self._respond = respond

    async def get_response(
        self, system_instructions: str | None, input: Any, *_: Any, **__: Any
    ) -> ModelResponse:
        prompt = [Message("system", system_instructions)] if system_instructions else []
        prompt += [Message("user", input)] if isinstance(input, str) else map(_message, input)
        turn = await self._respond(prompt)
        output = [_said(turn)] if isinstance(turn, str) else list(map(_called, turn))
        return ModelResponse(output, Usage(requests=1), f"resp_{new_id()}")

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        whole = await self.get_response(*args, **kwargs)
        response = Response.model_construct(id=whole.response_id, output=whole.output, usage=None)
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )


def _message(item: object) -> Message:
    kind, role = str(items.field(item, "type")), items.field(item, "role")
    if kind.endswith("_output"):
        role = "tool"
    return Message(_ROLES.get(role, "assistant"), items.text_of(item))


def _said(text: str) -> Any:
    part = ResponseOutputText(type="output_text", text=text, annotations=[])
    return ResponseOutputMessage(
        type="message", id=f"msg_{new_id()}", role="assistant", status="completed", content=[part]
    )


def _called(call: Any) -> Any:
    if not isinstance(call, Call):
        return call
    return ResponseFunctionToolCall(
        type="function_call",
        call_id=f"call_{new_id()}",
        name=call.tool,
        arguments=json.dumps(call.arguments),
    )
