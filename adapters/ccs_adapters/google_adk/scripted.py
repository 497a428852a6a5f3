"""A model that follows a script, for the conformance driver and the examples."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence

from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from ccs_adapters.google_adk import contents
from ccs_core.conformance import Call, Message


class ScriptedLlm(BaseLlm):
    model: str = "scripted"
    respond: Callable[[list[Message]], Awaitable[Sequence[Call] | str]]

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        spoken = contents.spoken(llm_request.contents).values()
        system = Message("system", str(llm_request.config.system_instruction))
        reply = await self.respond([system, *(Message(said.role, said.text) for said in spoken)])
        if isinstance(reply, str):
            parts = [types.Part(text=reply)]
            if stream:
                yield LlmResponse(content=types.ModelContent(parts), partial=True)
        else:
            parts = [types.Part.from_function_call(name=c.tool, args=c.arguments) for c in reply]
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=0, candidates_token_count=0
        )
        yield LlmResponse(content=types.ModelContent(parts), usage_metadata=usage)
