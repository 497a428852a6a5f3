"""A chat back end: a thread for each user, and a profile that the agent keeps in the store.

python -m examples.services.langgraph_chat
"""

import asyncio
import tempfile
from contextlib import chdir

from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from ccs_adapters.langgraph import coherent, coverage
from ccs_adapters.langgraph.driver import ScriptedChat
from ccs_core.conformance import Call
from examples.services.traffic import MESSAGES, check


@tool
def remember(fact: str, runtime: ToolRuntime) -> str:
    """Add a fact to the user's profile."""
    user = runtime.config["configurable"]["thread_id"]
    profile = runtime.store.get(("profiles",), user)
    facts = profile.value["facts"] if profile else []
    runtime.store.put(("profiles",), user, {"facts": [*facts, fact]})
    return "Saved."


class Script:
    def respond(self, prompt):
        *_, last = prompt
        return "Noted." if last.role == "tool" else [Call("remember", {"fact": last.text})]


def main():
    store, model = InMemoryStore(), ScriptedChat(script=Script())
    agent = create_agent(model, [remember], store=store, checkpointer=InMemorySaver(), name="chat")
    agent = coherent(agent)  # The one line.
    print(coverage(agent))

    def thread(user):
        return {"configurable": {"thread_id": user}}

    async def serve():
        runs = (agent.ainvoke({"messages": [text]}, thread(user)) for user, text in MESSAGES)
        await asyncio.gather(*runs)

    asyncio.run(serve())
    print("In the chats:")
    check(lambda user: str(agent.get_state(thread(user)).values))
    print("In the profiles:")
    check(lambda user: str(store.get(("profiles",), user).value))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        main()
