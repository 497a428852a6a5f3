"""Offline stand-ins for an agent's model, a memory's model and the embedder.

The conformance driver and the example run on these. Everything else in those runs is CrewAI's own.
"""

from __future__ import annotations

import json
import math
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from uuid import uuid4

from crewai import BaseLLM
from crewai.memory.analyze import (
    ConsolidationAction,
    ConsolidationPlan,
    ExtractedMemories,
    MemoryAnalysis,
    QueryAnalysis,
)
from crewai.utilities.i18n import I18N_DEFAULT

Message = Mapping[str, Any]
Reply = str | Sequence[tuple[str, Mapping[str, Any]]]
"""A final answer, or the tool calls of one turn as (name, arguments)."""

OFFLINE = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TESTING": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
}

_CANDIDATE = re.compile(
    r"^- id=(\S+) \|[^\n]*\n  content: (.*?)(?=\n\n- id=|\n\nReturn the consolidation plan)",
    re.MULTILINE | re.DOTALL,
)


class ScriptedLLM(BaseLLM):
    """An agent's model. It calls tools natively, or as ReAct text (one call a turn)."""

    model: str = "scripted"
    reply: Callable[[list[Message]], Reply]
    native: bool = True
    window: int | None = None
    """A longer prompt, in messages, is rejected. CrewAI then asks for a summary, which is poor."""

    def __init__(self, reply: Callable[[list[Message]], Reply], **fields: Any) -> None:
        fields["reply"] = reply
        super().__init__(model="scripted", **fields)

    def supports_function_calling(self) -> bool:
        return self.native

    def get_context_window_size(self) -> int:
        return 1_000_000

    def get_input_tokens_count(self, messages: Any, *args: Any, **kwargs: Any) -> int:
        return len(str(messages)) // 4

    def call(self, messages: Any, tools: Any = None, *args: Any, **kwargs: Any) -> Any:
        if messages[0]["content"] == I18N_DEFAULT.slice("summarizer_system_message"):
            return "<summary>Some work was done.</summary>"
        if self.window and sum(message["role"] != "system" for message in messages) > self.window:
            raise ValueError("context length exceeded")
        reply = self.reply([dict(message) for message in messages])
        if isinstance(reply, str):
            return reply if tools else f"Thought: I am done.\nFinal Answer: {reply}"
        if not self.native:
            ((name, arguments),) = reply
            return f"Thought: I need a tool.\nAction: {name}\nAction Input: {json.dumps(arguments)}"
        return [
            {
                "id": f"call_{uuid4().hex[:12]}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in reply
        ]

    async def acall(self, messages: Any, *args: Any, **kwargs: Any) -> Any:
        return self.call(messages, *args, **kwargs)


def replace_same_topic(new: str, shown: Mapping[str, str]) -> ConsolidationPlan:
    """The new text takes the place of the first record on its topic."""
    for record_id, old in shown.items():
        if topic(old) == topic(new):
            action = ConsolidationAction(action="update", record_id=record_id, new_content=new)
            return ConsolidationPlan(actions=[action], insert_new=False)
    return ConsolidationPlan()


class Librarian(BaseLLM):
    """A memory's model. `plan` gets a new text and the similar records, as the prompt shows them.

    From a task's result it extracts the lines marked `Fact:`.
    """

    model: str = "librarian"
    plan: Callable[[str, Mapping[str, str]], ConsolidationPlan]

    def __init__(
        self, plan: Callable[[str, Mapping[str, str]], ConsolidationPlan] = replace_same_topic
    ) -> None:
        fields: dict[str, Any] = {"plan": plan}
        super().__init__(model="librarian", **fields)

    def supports_function_calling(self) -> bool:
        return True

    def call(self, messages: Any, *args: Any, response_model: Any = None, **kwargs: Any) -> Any:
        prompt = messages[-1]["content"]
        if response_model is ConsolidationPlan:
            new, _, existing = prompt.partition("\n\nExisting similar memories:\n")
            return self.plan(new.partition("\n")[2], dict(_CANDIDATE.findall(existing)))
        if response_model is ExtractedMemories:
            return ExtractedMemories(memories=re.findall(r"Fact: (.+)", prompt))
        if response_model is MemoryAnalysis:
            return MemoryAnalysis(suggested_scope="/")
        if response_model is QueryAnalysis:
            return QueryAnalysis()
        return "Nothing to add."


def topic(text: str) -> str:
    """A text's first word."""
    return re.sub(r"\W+$", "", text.split(maxsplit=1)[0].casefold()) if text.strip() else ""


def embed(texts: Sequence[str]) -> list[list[float]]:
    """Texts on one topic are close enough to consolidate, but not to pass for duplicates."""
    return [_direction(topic(text), 0.95) + _direction(text, 0.05) for text in texts]


def _direction(seed: str, squared_length: float) -> list[float]:
    generator = random.Random(seed)
    vector = [generator.gauss(0, 1) for _ in range(64)]
    scale = math.sqrt(squared_length) / math.hypot(*vector)
    return [x * scale for x in vector]
