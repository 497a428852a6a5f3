"""A scripted chat model, and a peer who works outside the caller's run."""

import contextvars
import json
import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

NS, KEY = ("team", "notes"), "plan"
PATIENCE = 20
_REPAIR = (
    r"(?:call|write it again with) (\w+)(?: again with|, using) "
    r'(?:the same arguments|this (?:as )?"(\w+)".*\n(.*))'
)
ASK = {"messages": [("user", "go")]}


class Scripted(BaseChatModel):
    """Plays its turns in order, then says "done".

    A turn is text, a tool call, a list of calls, or a function of the prompt that gives one.
    """

    turns: list[Any] = Field(default_factory=list)
    prompts: list[Any] = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.prompts.append(messages)
        turn = self.turns.pop(0) if self.turns else "done"
        if callable(turn):
            turn = turn(messages)
        if isinstance(turn, str):
            reply = AIMessage(turn)
        else:
            calls = turn if isinstance(turn, list) else [turn]
            reply = AIMessage("", tool_calls=[{"id": uuid.uuid4().hex, **c} for c in calls])
        return ChatResult(generations=[ChatGeneration(message=reply)])

    @property
    def results(self):
        """The tool results in the last prompt."""
        return [m for m in self.prompts[-1] if isinstance(m, ToolMessage)]

    @property
    def statuses(self):
        return [result.status for result in self.results]


def notices(model):
    """For each prompt, our notices in it."""
    return [
        [message.text[at:] for message in prompt if (at := message.text.find("[memory]")) >= 0]
        for prompt in model.prompts
    ]


def script(*turns):
    return Scripted(turns=list(turns))


def call(name, /, **args):
    return {"name": name, "args": args}


def after(action, turn):
    """A turn during which `action` happens, while the model is thinking."""

    def think(messages):
        action()
        return turn(messages) if callable(turn) else turn

    return think


def repairing(prompt):
    """A turn that does what the last refusal says, or else ends."""
    results = takewhile(lambda message: isinstance(message, ToolMessage), reversed(prompt))
    told = re.search(_REPAIR, "\n".join(result.text for result in results))
    if told is None:
        return "done"
    asked = [one for message in prompt for one in getattr(message, "tool_calls", ())]
    arguments = next(one["args"] for one in reversed(asked) if one["name"] == told[1])
    return call(told[1], **arguments | ({told[2]: json.loads(told[3])} if told[2] else {}))


def elsewhere(action, *args):
    """Run `action` to its end on a thread that shares no context with the caller."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.Context().run, action, *args).result(PATIENCE)


def lines(store, key=KEY):
    item = store.get(NS, key)
    return item.value["lines"] if item else []


def add(store, line, key=KEY):
    store.put(NS, key, {"lines": [*lines(store, key), line]})


def stored(store, key=KEY):
    return elsewhere(lines, store, key)


def peer_adds(store, line="peer", key=KEY):
    elsewhere(add, store, line, key)


def seeded(store):
    elsewhere(store.put, NS, KEY, {"lines": ["start"]})
    return store


def meeting(parties=2):
    return threading.Barrier(parties, timeout=PATIENCE)


def thread(name="t1"):
    return {"configurable": {"thread_id": name}}
