"""A model that follows a script, for the conformance driver and the examples."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel

from ccs_adapters.pydantic_ai import messages
from ccs_core.conformance import Call, Message

Respond = Callable[[list[Message]], Awaitable[Sequence[Call] | str]]


def scripted_model(respond: Respond) -> FunctionModel:
    async def turn(sent: list[ModelMessage], info: AgentInfo) -> Sequence[Call] | str:
        system = filter(None, [info.instructions, *messages.system_prompts(sent)])
        spoken = (Message(said.role, said.text) for said in messages.spoken(sent).values())
        return await respond([*(Message("system", text) for text in system), *spoken])

    async def whole(sent: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        if isinstance(reply := await turn(sent, info), str):
            return ModelResponse([TextPart(reply)])
        return ModelResponse([ToolCallPart(call.tool, call.arguments) for call in reply])

    async def streamed(sent: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
        if isinstance(reply := await turn(sent, info), str):
            yield reply
        else:
            yield {at: DeltaToolCall(c.tool, json.dumps(c.arguments)) for at, c in enumerate(reply)}

    return FunctionModel(whole, stream_function=streamed)
