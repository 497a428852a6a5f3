"""A scripted model that knows no framework. A driver wraps it in the framework's model class."""

import asyncio
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ccs_core.forks import mutex
from ccs_core.protocol.wording import NOTICE, REFUSED

DONE = "Done."

Tool = Callable[..., str]


class Message(NamedTuple):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    """For an assistant message that calls tools: their names and arguments, without call ids."""


class Call(NamedTuple):
    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Prompt:
    """What the model really received."""

    messages: tuple[Message, ...]

    @property
    def text(self) -> str:
        return "\n".join(message.text for message in self.messages)

    @property
    def latest(self) -> tuple[Message, ...]:
        """All that came after the model's last message."""
        roles = [message.role for message in reversed(self.messages)]
        return self.messages[len(roles) - roles.index("assistant") if "assistant" in roles else 0 :]

    @property
    def results(self) -> list[str]:
        return [message.text for message in self.latest if message.role == "tool"]

    @property
    def refused(self) -> bool:
        return any(REFUSED in message.text for message in self.latest)

    @property
    def notices(self) -> int:
        return self.text.count(NOTICE)


Script = Generator[list[Call], Prompt, Any]
"""Yields the tool calls of each turn, and is sent the next prompt."""


class ScriptedModel:
    def __init__(
        self, script: Script, on_error: Callable[[BaseException], None] | None = None
    ) -> None:
        self.prompts: list[Prompt] = []
        self.finished = False
        self._script = script
        self._on_error = on_error
        self._mutex = mutex()

    def respond(self, messages: Iterable[Message]) -> list[Call] | str:
        """The next tool calls, or the final answer. It may block until a peer has got somewhere."""
        with self._mutex:
            prompt = Prompt(tuple(messages))
            self.prompts.append(prompt)
            try:
                return self._script.send(prompt) if len(self.prompts) > 1 else next(self._script)
            except StopIteration:
                self.finished = True
            except Exception as error:
                if self._on_error is None:
                    raise
                self._on_error(error)  # Frameworks swallow or retry what a model raises.
            return DONE

    async def arespond(self, messages: Iterable[Message]) -> list[Call] | str:
        """On a thread of its own, so that waiting models can't use up the loop's pool."""
        thread = ThreadPoolExecutor(max_workers=1)
        try:
            return await asyncio.wrap_future(thread.submit(self.respond, list(messages)))
        finally:
            thread.shutdown(wait=False)
