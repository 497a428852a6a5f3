"""One agent serves two users, by a prefix that each framework's run gives."""

import asyncio
from contextvars import ContextVar

import pytest

from ccs_core.conformance import Call, Message, ScriptedModel


def openai_agents(model, core):
    from agents import Agent, Runner

    from ccs_adapters.openai_agents import coherent, memory_tools
    from ccs_adapters.openai_agents.scripted import ScriptedSdkModel

    tools = memory_tools(prefix=lambda run: f"users/{run.context}")
    agent = coherent(Agent("a", model=ScriptedSdkModel(model.arespond), tools=tools), core=core)
    return lambda user: asyncio.run(Runner.run(agent, "Go.", context=user))


def langgraph(model, core):
    from langchain.agents import create_agent

    from ccs_adapters.langgraph import coherent, memory_tools
    from ccs_adapters.langgraph.driver import ScriptedChat

    tools = memory_tools(prefix=lambda run: f"users/{run.config['configurable']['user_id']}")
    agent = coherent(create_agent(ScriptedChat(script=model), tools), core=core)
    return lambda user: agent.invoke({"messages": "Go."}, {"configurable": {"user_id": user}})


def crewai(model, core):
    from crewai import Agent, Crew, Task

    from ccs_adapters.crewai import coherent, memory_tools
    from ccs_adapters.crewai.scripted import ScriptedLLM

    llm = ScriptedLLM(
        lambda sent: model.respond(Message(m["role"], m["content"] or "") for m in sent)
    )
    tools = memory_tools(prefix=lambda run: f"users/{run['user_id']}")
    agent = Agent(role="a", goal="Help.", backstory="You help.", llm=llm, tools=tools)
    tasks = [Task(description="Go.", expected_output="One word.", agent=agent)]
    crew = coherent(Crew(agents=[agent], tasks=tasks), core=core)
    return lambda user: crew.kickoff({"user_id": user})


def autogen(model, core):
    from autogen_agentchat.agents import AssistantAgent

    from ccs_adapters.autogen import coherent, memory_tools
    from ccs_adapters.autogen.driver import ScriptedClient

    current_user = ContextVar("user")
    tools = memory_tools(prefix=lambda: f"users/{current_user.get()}")
    agent = AssistantAgent("a", ScriptedClient(model), tools=tools, max_tool_iterations=5)
    coherent(agent, core=core)

    async def serve(user):
        current_user.set(user)
        await agent.on_reset(None)
        await agent.run(task="Go.")

    return lambda user: asyncio.run(serve(user))


@pytest.mark.parametrize("build", [openai_agents, langgraph, crewai, autogen])
def test_each_user_has_keys_of_their_own(build, core):
    listed = []

    def script(user):
        yield [Call("memory_write", {"key": "diet", "content": user})]
        listed.append((yield [Call("memory_list", {"prefix": ""})]).results[0])

    model = ScriptedModel(script("ana"))
    serve = build(model, core)
    for user in ("ana", "bob"):
        model.__init__(script(user))
        serve(user)
    assert listed == ['"users/ana/diet"', '"users/bob/diet"']
    assert core.agent("app").read("users/ana/diet").value == "ana"
