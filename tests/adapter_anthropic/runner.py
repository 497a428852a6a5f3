"""The SDK's real tool runner, on a transport that answers from a script."""

import asyncio
import json
from uuid import uuid4

import httpx2
from anthropic import Anthropic, AsyncAnthropic
from anthropic.tools.memory import BetaAbstractMemoryTool


def command(name, path="/memories/notes.md", **more):
    return {"command": name, "path": path, **more}


class Chat:
    """Each step is a command, a list of them, or something that happens while the model thinks."""

    def __init__(self, *steps, messages=()):
        self.results, self._steps = [], list(steps)
        self.messages = [*messages, {"role": "user", "content": "Go."}]

    def _answer(self, request):
        last = json.loads(request.content)["messages"][-1]["content"]
        self.results += [] if isinstance(last, str) else [b for b in last if "tool_use_id" in b]
        while self._steps and callable(self._steps[0]):
            self._steps.pop(0)()
        step = self._steps.pop(0) if self._steps else []
        uses = [
            {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": "memory", "input": one}
            for one in (step if isinstance(step, list) else [step])
        ]
        message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": "m"}
        message["content"] = uses or [{"type": "text", "text": "Done."}]
        message["stop_reason"] = "tool_use" if uses else "end_turn"
        return httpx2.Response(
            200, json=message | {"usage": {"input_tokens": 1, "output_tokens": 1}}
        )

    def _runner(self, client, http, tool):
        http_client = http(transport=httpx2.MockTransport(self._answer))
        return client(api_key="none", http_client=http_client).beta.messages.tool_runner(
            model="m", max_tokens=99, messages=self.messages, tools=[tool]
        )

    def run(self, tool):
        if not isinstance(tool, BetaAbstractMemoryTool):
            return asyncio.run(self.arun(tool))
        (runner := self._runner(Anthropic, httpx2.Client, tool)).until_done()
        self.messages = list(runner._thread.messages)
        return self

    async def arun(self, tool):
        await (runner := self._runner(AsyncAnthropic, httpx2.AsyncClient, tool)).until_done()
        self.messages = list(runner._thread.messages)
        return self

    @property
    def failed(self):
        return [n for n, result in enumerate(self.results) if result.get("is_error")]

    def heard(self, n):
        return str(self.results[n]["content"])
