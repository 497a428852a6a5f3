"""Before each model call: begin the agent's turn, and add its notice to the prompt."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ccs_adapters.crewai import seams
from ccs_adapters.crewai.runs import AgentRun, enclosing, running
from ccs_core.kit import setting


def planned_step(original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A planning agent's steps are separate chats, some side by side, so each has its own view."""
    parent = running.get()
    if parent is None:
        return original(executor, *args, **kwargs)
    guard, author = enclosing.get() or parent.kickoff.guard, parent.agent.author
    agent = guard.agent(author.name, run=author.run)
    parent.agent.branch(agent)
    parent.has_asked_model = True
    step = AgentRun(parent.kickoff, agent, parent.owner)
    executor = copy.copy(executor)
    executor.llm = NoticeAddingLLM(executor.llm, step)
    try:
        with setting(running, step):
            return original(executor, *args, **kwargs)
    finally:
        parent.agent.join(agent)


def model_call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (run := running.get()) is None:
        return original(*args, **kwargs)
    given = seams.signature(original).bind(*args, **kwargs).arguments if args else kwargs
    given["llm"] = NoticeAddingLLM(given["llm"], run, _texts(given["messages"]))
    return original(**given)


class NoticeAddingLLM:
    """Sees each prompt as the model will: after the user's hooks, and after any summary."""

    def __init__(self, llm: Any, run: AgentRun, history: Sequence[str] = ()) -> None:
        self._llm = llm
        self._run = run
        self._history = history

    def __getattr__(self, name: str) -> Any:
        return getattr(self._llm, name)

    def call(self, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        notice = self._run.agent.before_model_call(**self._prompt_parts(messages))
        with self._with_notices(notice, messages):
            return self._llm.call(messages, *args, **kwargs)

    async def acall(self, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        notice = await self._run.agent.abefore_model_call(**self._prompt_parts(messages))
        with self._with_notices(notice, messages):
            return await self._llm.acall(messages, *args, **kwargs)

    def _prompt_parts(self, messages: list[Any]) -> dict[str, Any]:
        system = [message for message in messages if message.get("role") == "system"]
        texts = {"prompt": _texts(messages), "history": self._history, "fresh": _texts(system)}
        return texts | {"messages": list(messages)}

    @contextmanager
    def _with_notices(self, notice: str | None, messages: list[Any]) -> Iterator[None]:
        """`messages` is the executor's own list, so the notice stays in later prompts.

        If the prompt turns out too long, CrewAI summarises it, notice and all. So a notice is
        owed until a call that carried it has been answered.
        """
        run = self._run
        run.has_asked_model = True
        if notice and notice not in run.undelivered:
            run.undelivered.append(notice)
        present = _texts(messages) if run.undelivered else []
        for text in run.undelivered:
            if text == notice or not any(text in message for message in present):
                _add(messages, text)
                seams.allow_repeat(run.owner)
        yield
        run.undelivered = []


def _add(messages: list[Any], notice: str) -> None:
    """Some providers take no user message after a tool's result, so there it goes inside."""
    last = messages[-1]
    if last.get("role") != "tool":
        messages.append({"role": "user", "content": notice})
    elif isinstance(last.get("content"), list):
        last["content"] = [*last["content"], {"type": "text", "text": notice}]
    else:
        last["content"] = f"{last.get('content') or ''}\n\n{notice}"


def _texts(messages: list[Any]) -> list[str]:
    texts = []
    for message in messages:
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = "\n".join(p if isinstance(p, str) else p.get("text", "") for p in content)
        texts.append(content)
    return texts
