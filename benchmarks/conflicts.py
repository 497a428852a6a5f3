"""What one conflict costs in model calls and tokens: plain, refused with a repair, and merged."""

import json
import random
import re
from typing import Any

from langchain.agents import create_agent

from benchmarks.prompts import Count, Meter, MeteredChat, rewritten, tokenizer
from benchmarks.timing import Bench
from ccs_adapters.langgraph import coherent
from ccs_core import CoherenceAdapterCore, guard_store
from ccs_core.conformance.model import Call, Script, ScriptedModel

MODES: dict[str, Any] = {"plain": None, "refuse": "raise", "merge": "merge"}
CASES = {"None": None, "A peer takes another task": 4, "A peer takes the same task": 10}
"""The task that a peer takes while the model, which takes the tenth, is thinking."""
_BRIEFING_TEXTS = 9


def _taken(plan: str, task: int, name: str) -> str:
    """Whoever finds an owner there already joins them."""

    def join(found: re.Match[str]) -> str:
        owners = name if found[2] == "nobody" else f"{found[2]} and {name}"
        return f"{found[1]}[{owners}]"

    return re.sub(rf"^({task}\. .*)\[(.*)\]$", join, plan, flags=re.MULTILINE)


def play(mode: str, peers_task: int | None, count: Count) -> dict[str, Any]:
    dice = random.Random(0)
    briefing = "\n\n".join(rewritten(dice) for _ in range(_BRIEFING_TEXTS))
    plans = {"plan": re.sub("$", " [nobody]", rewritten(dice), flags=re.MULTILINE)}

    def memory_read(key: str) -> str:
        """Read a key of the shared memory."""
        return plans[key]

    def memory_write(key: str, content: str) -> str:
        """Replace a key's whole content."""
        plans[key] = content
        return "Saved."

    def script() -> Script:
        read = Call("memory_read", {"key": "plan"})
        text = _taken((yield [read]).results[0], 10, "ana")
        if peers_task:
            plans["plan"] = _taken(plans["plan"], peers_task, "bob")
        while (told := (yield [Call("memory_write", {"key": "plan", "content": text})])).refused:
            if repair := re.search(r'^".*"$', told.results[0], re.MULTILINE):
                text = json.loads(repair[0])
            else:
                text = _taken((yield [read]).results[0], 10, "ana")

    model, meter = ScriptedModel(script()), Meter(count)
    chat = MeteredChat(script=model, meter=meter)
    agent = create_agent(chat, [memory_read, memory_write], name="ana", system_prompt=briefing)
    with CoherenceAdapterCore("memory://") as core:
        if MODES[mode]:
            store = guard_store(plans, core=core)
            tools = store.tools(reads={"memory_read": "key"}, writes={"memory_write": "key"})
            agent = coherent(agent, core=core, stores=tools, on_stale_write=MODES[mode])
        agent.invoke({"messages": [("user", "Take the tenth task of the plan.")]})
    assert model.finished
    assert "ana" in plans["plan"].split("\n")[9]
    said = [text for role, text in model.prompts[-1].messages if role == "assistant"]
    return {
        "calls": len(model.prompts),
        "whole": meter.total.whole,
        "with_cache": meter.total.with_cache,
        "output": sum(map(count, said)),
        "lost": bool(peers_task) and "bob" not in plans["plan"],
    }


def measure(count: Count) -> dict[str, Any]:
    return {case: {mode: play(mode, task, count) for mode in MODES} for case, task in CASES.items()}


def run(_: Bench) -> dict[str, Any]:
    return measure(tokenizer())
