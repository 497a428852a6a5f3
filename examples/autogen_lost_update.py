"""Two AutoGen agents edit one canvas file at once. One edit is lost, until the team is wrapped.

python -m examples.autogen_lost_update                  # offline, with a scripted model
python -m examples.autogen_lost_update --model gpt-4.1  # needs autogen-ext[openai] and a key
"""

import argparse
import asyncio
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import ToolCallExecutionEvent
from autogen_agentchat.teams import DiGraphBuilder, GraphFlow
from autogen_ext.memory.canvas import TextCanvasMemory

from ccs_adapters.autogen import coherent
from ccs_adapters.autogen.driver import ScriptedClient
from ccs_core import CoherenceAdapterCore
from ccs_core.conformance import Call, ScriptedModel

STEPS = {"ana": "- run the tests", "bob": "- write the changelog"}


async def edit_plan(clients, *, wrapped: bool) -> tuple[bool, bool]:
    """Returns whether both steps were kept, and whether an agent was refused."""
    memory = TextCanvasMemory()
    memory.canvas.add_or_update_file("plan.md", "- tag the release\n")
    graph = DiGraphBuilder()
    for name, step in STEPS.items():
        agent = AssistantAgent(
            name,
            clients[name],
            system_message=f"Add the line {step!r} to plan.md with update_file. Keep the rest.",
            memory=[memory],
            tools=[memory.get_update_file_tool()],
        )
        graph.add_node(agent)
    team = GraphFlow(graph.get_participants(), graph.build())

    if wrapped:
        team = coherent(team, core=CoherenceAdapterCore("memory://"))  # The one added line.

    refused = False
    for message in (await team.run(task="Update the plan.")).messages:
        if isinstance(message, ToolCallExecutionEvent):
            for result in message.content:
                print(f"  {message.source} was told:", result.content.replace("\n", "\n    "))
                refused |= result.content.startswith("Not saved")
    plan = memory.canvas.get_latest_content("plan.md")
    print("  plan.md:", *plan.splitlines(), sep="\n    ")
    return all(step in plan for step in STEPS.values()), refused


def scripted_clients():
    """Each adds its step to the plan in its prompt, once both have been shown the plan."""
    both_have_read = asyncio.Barrier(2)

    class Client(ScriptedClient):
        async def create(self, messages, **options):
            if not self.model.prompts:
                await both_have_read.wait()
            return await super().create(messages, **options)

    def client(step):
        def script():
            while True:
                snapshot = model.prompts[-1].text.rpartition("=== CANVAS FILES")[2]
                plan = [line for line in snapshot.splitlines() if line.startswith("- ")]
                content = "\n".join([*plan, step, ""])
                yield [Call("update_file", {"filename": "plan.md", "new_content": content})]

        model = ScriptedModel(script())
        return Client(model)

    return {name: client(step) for name, step in STEPS.items()}


def real_clients(model):
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    return {name: OpenAIChatCompletionClient(model=model) for name in STEPS}


async def main(model: str | None) -> int:
    def clients():
        return real_clients(model) if model else scripted_clients()

    print("Plain AutoGen:")
    kept_plain, _ = await edit_plan(clients(), wrapped=False)
    print("With coherent(team):")
    kept, refused = await edit_plan(clients(), wrapped=True)
    if kept_plain or not (kept and refused):
        print("That is not what should have happened.")
        return 1
    print("Plain AutoGen lost an edit. The wrapped team kept both.")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Lose an update, then keep it.")
    parser.add_argument("--model", help="an OpenAI model to use instead of the scripted one")
    sys.exit(asyncio.run(main(parser.parse_args().model)))
