"""Before each model call: begin the agent's turn, and add its notice to the prompt."""

import copy
from typing import Any

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.runs import Run, enclosing, running, setting
from ccs_core.protocol.seen import join


def planned_step(original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A planning agent's steps are separate chats, some side by side, so each has its own view."""
    parent = running.get()
    if parent is None:
        return original(executor, *args, **kwargs)
    agent = (enclosing.get() or parent.kickoff.guard).agent(
        parent.agent.author.name, run=parent.agent.author.run
    )
    for turns in parent.agent.all_turns():
        turns.begin()
        agent.turns_on(turns.engine).show(turns.starting_point())
    parent.has_asked_model = True
    step = Run(parent.kickoff, agent, parent.owner)
    executor = copy.copy(executor)
    executor.llm = BriefedModel(executor.llm, step)
    try:
        with setting(running, step):
            return original(executor, *args, **kwargs)
    finally:
        for turns in agent.all_turns():
            turns.begin()
            joined = parent.agent.turns_on(turns.engine)
            known = joined.starting_point()
            joined.collect({k: join(known.get(k), s) for k, s in turns.starting_point().items()})
            joined.begin()


def model_call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if run := running.get():
        if args:
            args = (BriefedModel(args[0], run), *args[1:])
        else:
            kwargs["llm"] = BriefedModel(kwargs["llm"], run)
    return original(*args, **kwargs)


class BriefedModel:
    """Sees each prompt as the model will: after the user's hooks, and after any summary."""

    def __init__(self, llm: Any, run: Run) -> None:
        self._llm = llm
        self._run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._llm, name)

    def call(self, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        self._add(self._run.agent.before_model_call(_texts(messages)), messages)
        return self._llm.call(messages, *args, **kwargs)

    async def acall(self, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        self._add(await self._run.agent.abefore_model_call(_texts(messages)), messages)
        return await self._llm.acall(messages, *args, **kwargs)

    def _add(self, notice: str | None, messages: list[Any]) -> None:
        """`messages` is the executor's own list, so the notice stays in later prompts."""
        self._run.has_asked_model = True
        if notice:
            messages.append({"role": "user", "content": notice})
            seams.allow_repeat(self._run.owner)


def _texts(messages: list[Any]) -> list[str]:
    texts = []
    for message in messages:
        content = message.get("content") or ""
        parts = [content] if isinstance(content, str) else content
        texts.append("\n".join(p if isinstance(p, str) else p.get("text", "") for p in parts))
    return texts
