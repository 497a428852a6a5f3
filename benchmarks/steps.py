"""What wrapping adds to an agent's step that touches no memory, in each framework.

A run is four tool calls and an answer. The plain agent has a process to itself, so that hooks which
an adapter installs for the whole process can't slow the baseline.
"""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.rows import Profile, Row, Side, compare
from benchmarks.timing import Bench, Operation, Remote, interleave, remote
from ccs_core import CoherenceAdapterCore
from ccs_core.conformance import Call

STEPS = 5
Wrap = Callable[[Any], Any]


class Instant:
    """A model that takes no time: it doesn't even look at its prompt."""

    calls = 0

    def respond(self, _prompt: object) -> Any:
        self.calls += 1
        step = self.calls % STEPS
        return [Call("look_up", {"city": f"City {step}"})] if step else "Done."

    async def arespond(self, prompt: object) -> Any:
        return self.respond(prompt)


def look_up(city: str) -> str:
    """Look up the weather in a city."""
    return f"It is sunny in {city}."


def _crewai(model: Instant, wrap: Wrap) -> Operation:
    from crewai import Agent, Crew, Task
    from crewai.events.event_listener import event_listener
    from crewai.tools import tool

    from ccs_adapters.crewai.scripted import ScriptedLLM

    event_listener.formatter.verbose = False
    llm = ScriptedLLM(model.respond)
    agent = Agent(role="ana", goal="Report.", backstory="Brief.", llm=llm, tools=[tool(look_up)])
    task = Task(description="Go.", expected_output="A word.", agent=agent)
    crew = wrap(Crew(agents=[agent], tasks=[task], cache=False))
    return lambda: crew.kickoff()


def _autogen(model: Any, wrap: Wrap) -> Operation:
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core import CancellationToken

    from ccs_adapters.autogen.driver import ScriptedClient

    client = ScriptedClient(model)
    agent = wrap(AssistantAgent("ana", client, tools=[look_up], max_tool_iterations=STEPS))

    async def run() -> None:
        await agent.run(task="Go.")
        await agent.on_reset(CancellationToken())

    return _on_one_loop(run)


def _openai_agents(model: Instant, wrap: Wrap) -> Operation:
    from agents import Agent, Runner, function_tool

    from ccs_adapters.openai_agents.scripted import ScriptedSdkModel

    sdk_model = ScriptedSdkModel(model.arespond)
    agent = wrap(Agent(name="ana", model=sdk_model, tools=[function_tool(look_up)]))
    return _on_one_loop(lambda: Runner.run(agent, "Go."))


def _langgraph(model: Instant, wrap: Wrap) -> Operation:
    from langchain.agents import create_agent

    from ccs_adapters.langgraph.driver import ScriptedChat

    agent = wrap(create_agent(ScriptedChat(script=model), [look_up], name="ana"))
    return lambda: agent.invoke({"messages": [("user", "Go.")]})


def _autogen_classic(model: Instant, wrap: Wrap) -> Operation:
    from autogen import ConversableAgent, register_function

    from ccs_adapters.autogen_classic.scripted import LLM_CONFIG, quietly, use_script

    with quietly():
        agent = ConversableAgent("ana", llm_config=LLM_CONFIG, human_input_mode="NEVER")
        executor = ConversableAgent(
            "executor",
            llm_config=False,
            human_input_mode="NEVER",
            is_termination_msg=lambda message: not message.get("tool_calls"),
        )
        register_function(look_up, caller=agent, executor=executor, description="The weather.")
        use_script(agent, model.respond)
        quiet = copy_context()
    return partial(quiet.run, executor.initiate_chat, wrap(agent), message="Go.", silent=True)


def _pydantic_ai(model: Instant, wrap: Wrap) -> Operation:
    from pydantic_ai import Agent

    from ccs_adapters.pydantic_ai.driver import PydanticAIDriver
    from ccs_adapters.pydantic_ai.scripted import scripted_model

    os.environ.update(PydanticAIDriver.environment)  # No version check, and no banner.
    agent = wrap(Agent(scripted_model(model.arespond), name="ana", tools=[look_up]))
    return _on_one_loop(lambda: agent.run("Go."))


def _google_adk(model: Instant, wrap: Wrap) -> Operation:
    from google.adk.agents import LlmAgent
    from google.adk.runners import InMemoryRunner
    from google.genai.types import UserContent

    from ccs_adapters.google_adk.scripted import ScriptedLlm

    agent = LlmAgent(name="ana", model=ScriptedLlm(respond=model.arespond), tools=[look_up])
    runner = wrap(InMemoryRunner(agent))

    async def run() -> None:
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")
        message = UserContent("Go.")
        async for _ in runner.run_async(user_id="u", session_id=session.id, new_message=message):
            pass

    return _on_one_loop(run)


def _on_one_loop(run: Callable[[], Any]) -> Operation:
    loop = asyncio.new_event_loop()
    return lambda: loop.run_until_complete(run())


FRAMEWORKS = {
    "CrewAI": ("crewai", _crewai),
    "AutoGen": ("autogen", _autogen),
    "OpenAI Agents": ("openai_agents", _openai_agents),
    "LangGraph": ("langgraph", _langgraph),
    "classic AutoGen": ("autogen_classic", _autogen_classic),
    "Pydantic AI": ("pydantic_ai", _pydantic_ai),
    "Google ADK": ("google_adk", _google_adk),
}


@contextmanager
def agent_run(framework: str, ledger: Path | None) -> Iterator[Operation]:
    """Wrapped if there is a ledger."""
    (adapter, build), model = FRAMEWORKS[framework], Instant()

    def checked(run: Operation) -> None:
        before = model.calls
        run()
        assert model.calls == before + STEPS, f"{framework} did not take {STEPS} steps."

    if ledger is None:
        yield partial(checked, build(model, lambda plain: plain))
        return
    with CoherenceAdapterCore(f"sqlite:///{ledger}") as core:
        coherent = import_module(f"ccs_adapters.{adapter}").coherent
        yield partial(checked, build(model, partial(coherent, core=core, on_unguarded="ignore")))


def _added(wrapped: Remote, plain: Remote, runs: int) -> Profile:
    ours, theirs = (side.ask("profile", runs, True) for side in (wrapped, plain))
    return {file: (ours.get(file, 0) - theirs.get(file, 0)) / STEPS for file in ours | theirs}


def measure(bench: Bench, framework: str) -> Row:
    bench.say(framework)
    with (
        remote(partial(agent_run, framework, bench.folder / f"{framework}.db")) as wrapped,
        remote(partial(agent_run, framework, None)) as plain,
    ):
        for side in (wrapped, plain):
            side.time(1)
            side.ask("settle")
        runs = interleave(bench, wrapped, plain, batch=3, batches=14)
        mine, theirs = ([seconds / STEPS for seconds in rounds] for rounds in runs)
        row = compare(
            f"A step without memory, {framework}",
            mine,
            Side("unwrapped", theirs),
            at_most=1.1,
            durability="Ours saves a trace event for each model call, in batches",
        )
        what = "Own time that wrapping adds, by file, on the calling thread"
        return row.explained(partial(_added, wrapped, plain, bench.count(60)), what)


def run(bench: Bench) -> list[Row]:
    return [measure(bench, framework) for framework in FRAMEWORKS]
