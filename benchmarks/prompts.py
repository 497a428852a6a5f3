"""Real LangGraph agents on a scripted model, and the tokens in the prompts that it receives."""

import json
import random
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from langchain.agents import create_agent
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.outputs import ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

from ccs_adapters.langgraph import coherent, memory_tools
from ccs_adapters.langgraph.driver import ScriptedChat
from ccs_core import CoherenceAdapterCore
from ccs_core.conformance.model import Call, Prompt, Script, ScriptedModel
from ccs_core.protocol.wording import NOTICE

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
LINES = 16
CACHED_PRICE, SHORTEST_CACHED = 0.1, 1024
Count = Callable[[str], int]

_WORDS = [
    ["Review", "Test", "Rewrite", "Measure", "Document", "Release", "Simplify", "Monitor"],
    ["the billing", "the search", "the login", "the export", "the backup", "the mobile"],
    ["service", "migration", "dashboard", "client", "pipeline", "schema"],
    ["by Monday", "by Tuesday", "by Thursday", "by Friday", "next week", "this month"],
    ["and tell", "and ask", "then brief", "then update"],
    ["the data team.", "the designers.", "support.", "the customer.", "operations."],
]


def tokenizer() -> Count:
    from tokenizers import Tokenizer

    real = Tokenizer.from_pretrained(TOKENIZER)
    return cache(lambda text: len(real.encode(text, add_special_tokens=False)))


def rewritten(dice: random.Random, text: str = "", lines: int = LINES) -> str:
    """`text` with so many of its lines replaced by new ones; without it, a new text."""
    result = text.splitlines() or [""] * LINES
    for index in dice.sample(range(LINES), lines):
        old = result[index]
        while result[index] == old:
            result[index] = f"{index + 1}. {' '.join(map(dice.choice, _WORDS))}"
    return "\n".join(result)


class Tokens(NamedTuple):
    memory: int
    whole: int
    with_cache: int
    """`whole`, with what the agent's last prompt also began with at the cache's price."""
    notices: int
    titles: int
    """This and `notices` are parts of `memory`: the first lines of answers that name their key."""


def _apart(message: str) -> tuple[str, str]:
    """A tool's own answer, and the notice that was added to it, with the gap before that."""
    answer = message.partition(NOTICE)[0].removesuffix("\n\n") if NOTICE in message else message
    return answer, message[len(answer) :]


class Meter:
    def __init__(self, count: Count) -> None:
        self._count = count
        self._prompts: list[Tokens] = []
        self.definitions = 0
        """The tokens of the memory tools' definitions, in one prompt."""
        self.notices: set[int] = set()

    def add(
        self, prompts: Sequence[Prompt], names: Sequence[str], tools: Sequence[dict[str, Any]]
    ) -> None:
        """Count the last of one agent's prompts. `names` has the tool that each message is from."""
        prompt, earlier = prompts[-1], prompts[-2].messages if len(prompts) > 1 else ()
        sizes = {tool["function"]["name"]: self._count(json.dumps(tool)) for tool in tools}
        self.definitions = sum(n for name, n in sizes.items() if name.startswith("memory_"))
        answers, notices, titles, whole, cached = 0, 0, 0, sum(sizes.values()), 0
        for end, ((role, text), name) in enumerate(zip(prompt.messages, names, strict=True), 1):
            whole += self._count(f"<|im_start|>{role}\n{text}<|im_end|>\n")
            if whole >= SHORTEST_CACHED and prompt.messages[:end] == earlier[:end]:
                cached = whole
            answer, notice = _apart(text)
            if notice:
                self.notices.add(self._count(notice))
                notices += self._count(notice)
            if name.startswith("memory_"):
                answers += self._count(answer)
                title = "".join(answer.partition("\n")[:2])
                titles += self._count(title) if '"' in title else 0
        with_cache = whole - round(cached * (1 - CACHED_PRICE))
        self._prompts.append(Tokens(answers + notices, whole, with_cache, notices, titles))

    @property
    def total(self) -> Tokens:
        return Tokens(*map(sum, zip(*self._prompts, strict=True)))


class MeteredChat(ScriptedChat):
    meter: Any
    offered: Any = None

    def bind_tools(self, tools: Any, **_: Any) -> "MeteredChat":
        self.offered = self.offered or list(map(convert_to_openai_tool, tools))
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        result = super()._generate(messages)
        names = [m.name or "" if isinstance(m, ToolMessage) else "" for m in messages]
        self.meter.add(self.script.prompts, names, self.offered)
        return result


class Shared:
    """Shared memory for one run: ours if there is a core, and otherwise a dict."""

    def __init__(self, core: CoherenceAdapterCore | None, count: Count) -> None:
        self.meter = Meter(count)
        self._core = core
        self._plain: dict[str, str] = {}

    def get(self, key: str) -> str:
        return str(self._core.agent("source").read(key).value) if self._core else self._plain[key]

    def put(self, key: str, text: str) -> None:
        if self._core:
            self._core.agent("source").write(key, text)
        else:
            self._plain[key] = text

    def run(self, name: str, script: Script, between_turns: Callable[[], object]) -> None:
        def act() -> str:
            """Carry out your task, and wait for your next turn."""
            between_turns()
            return "Done. It is your turn again."

        def memory_read(key: str) -> str:
            """Read a key of the shared memory."""
            return self.get(key)

        def memory_write(key: str, content: str) -> str:
            """Replace a key's whole content."""
            self.put(key, content)
            return "Saved."

        model = ScriptedModel(script)
        tools: list[Any] = [*memory_tools()] if self._core else [memory_read, memory_write]
        chat = MeteredChat(script=model, meter=self.meter)
        agent = create_agent(chat, [*tools, act], name=name)
        agent = coherent(agent, core=self._core, on_unguarded="ignore") if self._core else agent
        task: Any = {"messages": [("user", "Do your task, using the shared memory.")]}
        agent.invoke(task, {"recursion_limit": 1000})
        assert model.finished, f"{name} stopped early."


@contextmanager
def shared(strategy: Any, count: Count) -> Iterator[Shared]:
    """Without a strategy, the plain tools."""
    if strategy is None:
        yield Shared(None, count)
    else:
        with CoherenceAdapterCore("memory://", strategy) as core:
            yield Shared(core, count)


class Knowledge(dict[str, str]):
    """The values as a model can work them out from its prompts, and from nothing else."""

    def __init__(self) -> None:
        self._last_read: dict[str, str] = {}

    def read(self, keys: Sequence[str]) -> Generator[list[Call], Prompt, Prompt]:
        prompt = yield [Call("memory_read", {"key": key}) for key in keys]
        for key, (answer, _) in zip(keys, map(_apart, prompt.results), strict=True):
            title, _, body = answer.partition("\n")
            if not title.startswith(f'"{key}"'):
                self._last_read[key] = answer
            elif "\n> " in answer:
                self._last_read[key] = _patched(self._last_read[key], answer)
            elif body:
                self._last_read[key] = body
            self[key] = self._last_read[key]
        return prompt

    def hear(self, prompt: Prompt) -> list[str]:
        """Apply the diffs in the newest notice, and return the keys that it only names."""
        named = []
        notice = "\n".join(_apart(text)[1] for _, text in prompt.latest)
        for paragraph in notice.split(NOTICE)[1:]:
            keys = [key for key in re.findall(r'"(.*?)"', paragraph.split("\n")[0]) if key in self]
            if "\n> " in paragraph:
                self[keys[0]] = _patched(self[keys[0]], paragraph)
            else:
                named += keys
        return named


def _patched(text: str, diff: str) -> str:
    for hunk in diff.split("\n> @@"):
        lines = re.findall(r"^> ([-+ ]) (.*)", hunk, re.MULTILINE)
        old, new = ("\n".join(s for mark, s in lines if mark != skip) for skip in "+-")
        assert old in text, "A diff does not fit what the model holds."
        text = text.replace(old, new, 1)
    return text
