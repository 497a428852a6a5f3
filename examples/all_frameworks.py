"""Agents of seven frameworks, each in a process of its own, edit one plan and lose nothing.

python -m examples.all_frameworks [--model gpt-4.1]

All of them read the plan before any of them writes. Set CCS_URL to put the plan on PostgreSQL.
"""

import argparse
import asyncio
import logging
import multiprocessing
import os
import sys
import tempfile
import uuid

from ccs_core import CoherenceAdapterCore
from ccs_core.conformance import Call, Message, ScriptedModel


def crewai(task, script, model):
    from crewai import Agent, Crew, Task

    from ccs_adapters.crewai import coherent, memory_tools
    from ccs_adapters.crewai.scripted import ScriptedLLM

    def reply(messages):
        return script.respond(Message(m["role"], m["content"] or "") for m in messages)

    llm = model or ScriptedLLM(reply)
    agent = Agent(role="crewai", goal="Plan.", backstory="You plan.", llm=llm, tools=memory_tools())
    tasks = [Task(description=task, expected_output="One word.", agent=agent)]
    coherent(Crew(agents=[agent], tasks=tasks)).kickoff()


def autogen(task, script, model):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import RoundRobinGroupChat

    from ccs_adapters.autogen import coherent, memory_tools
    from ccs_adapters.autogen.driver import ScriptedClient

    client = ScriptedClient(script)
    if model:
        from autogen_ext.models.openai import OpenAIChatCompletionClient

        client = OpenAIChatCompletionClient(model=model)
    agent = AssistantAgent("autogen", client, tools=memory_tools(), max_tool_iterations=10)
    asyncio.run(coherent(RoundRobinGroupChat([agent], max_turns=1)).run(task=task))


def openai_agents(task, script, model):
    from agents import Agent, Runner

    from ccs_adapters.openai_agents import coherent, memory_tools
    from ccs_adapters.openai_agents.scripted import ScriptedSdkModel

    model = model or ScriptedSdkModel(script.arespond)
    Runner.run_sync(coherent(Agent("openai_agents", model=model, tools=memory_tools())), task)


def langgraph(task, script, model):
    from langchain.agents import create_agent

    from ccs_adapters.langgraph import coherent, memory_tools
    from ccs_adapters.langgraph.driver import ScriptedChat

    graph = create_agent(model or ScriptedChat(script=script), memory_tools(), name="langgraph")
    coherent(graph).invoke({"messages": [("user", task)]})


def autogen_classic(task, script, model):
    from autogen import ConversableAgent, register_function

    from ccs_adapters.autogen_classic import coherent, memory_tools
    from ccs_adapters.autogen_classic.scripted import LLM_CONFIG, quietly, use_script

    config = {"config_list": [{"model": model}]} if model else LLM_CONFIG
    with quietly():
        agent = ConversableAgent("autogen_classic", llm_config=config, human_input_mode="NEVER")
        proxy = ConversableAgent(
            "proxy", human_input_mode="NEVER", is_termination_msg=lambda m: "tool_calls" not in m
        )
        for tool in memory_tools():
            register_function(tool, caller=agent, executor=proxy, description=tool.__doc__)
        if not model:
            use_script(agent, script.respond)
        proxy.initiate_chat(coherent(agent), message=task)


def pydantic_ai(task, script, model):
    from pydantic_ai import Agent

    from ccs_adapters.pydantic_ai import coherent, memory_tools
    from ccs_adapters.pydantic_ai.scripted import scripted_model

    model = f"openai:{model}" if model else scripted_model(script.arespond)
    coherent(Agent(model, name="pydantic_ai", tools=memory_tools())).run_sync(task)


def google_adk(task, script, model):
    from google.adk.agents import LlmAgent
    from google.adk.runners import InMemoryRunner

    from ccs_adapters.google_adk import coherent, memory_tools
    from ccs_adapters.google_adk.scripted import ScriptedLlm

    model = f"openai/{model}" if model else ScriptedLlm(respond=script.arespond)
    agent = LlmAgent(name="google_adk", model=model, tools=memory_tools())
    asyncio.run(coherent(InMemoryRunner(agent)).run_debug(task, quiet=True))


FRAMEWORKS = (crewai, autogen, autogen_classic, openai_agents, langgraph, pydantic_ai, google_adk)


def work(framework, key, all_have_read, model):
    logging.getLogger("ccs").setLevel(logging.ERROR)
    step = f"- a step from {framework.__name__}"

    def script():
        """Reads the plan and writes it back with one more step, until that is accepted."""
        plan, wait = ["- ship it"], all_have_read.wait
        while True:
            (answer,) = (yield [Call("memory_read", {"key": key})]).results
            lines = [line.removeprefix("> + ") for line in answer.splitlines()]
            plan += [line for line in lines if line.startswith("- ") and line not in plan]
            wait(120)
            wait = lambda _: None  # noqa: E731
            content = "\n".join([*plan, step])
            if not (yield [Call("memory_write", {"key": key, "content": content})]).refused:
                return

    task = f"Read the key {key!r}, and write it back with the line {step!r} added."
    framework(task, ScriptedModel(script()), model)


def main(model, folder):
    os.environ.setdefault("CCS_URL", f"sqlite:///{folder}/ledger.db")
    os.environ.update(
        CREWAI_DISABLE_TELEMETRY="true",
        CREWAI_DISABLE_VERSION_CHECK="true",
        CREWAI_STORAGE_DIR=folder,
        CREWAI_TRACING_ENABLED="false",
        LANGSMITH_TRACING="false",
        OPENAI_AGENTS_DISABLE_TRACING="1",
        OTEL_SDK_DISABLED="true",
        PYDANTIC_AI_NO_BANNER="1",
        PYDANTIC_AI_NO_VERSION_CHECK="1",
    )
    key = f"plan-{uuid.uuid4().hex[:6]}"
    spawn = multiprocessing.get_context("spawn")
    all_have_read = spawn.Barrier(len(FRAMEWORKS))
    with CoherenceAdapterCore() as core:
        core.agent("setup").write(key, "- ship it")
        workers = [
            spawn.Process(target=work, args=(f, key, all_have_read, model)) for f in FRAMEWORKS
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        for refusal in core.refused(key):
            print(f"{refusal.writer} wrote from version {refusal.rested_on}, and was refused.")
        plan = core.agent("judge").read(key).value
    print(f"The plan:\n{plan}")
    return 0 if all(f"- a step from {f.__name__}" in plan.splitlines() for f in FRAMEWORKS) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Seven frameworks edit one plan.")
    parser.add_argument("--model", help="an OpenAI model to use instead of the scripted ones")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        sys.exit(main(parser.parse_args().model, scratch))
