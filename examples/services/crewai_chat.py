"""A chat back end on a `@persist` flow: each message resumes its user's state, on a pool's thread.

python -m examples.services.crewai_chat
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_VERSION_CHECK="true")
os.environ.update(CREWAI_TESTING="true", CREWAI_TRACING_ENABLED="false", OTEL_SDK_DISABLED="true")

from crewai import Agent, Flow, Memory
from crewai.flow.flow import listen, start
from crewai.flow.persistence import SQLiteFlowPersistence, persist
from pydantic import BaseModel

from ccs_adapters.crewai import coherent, coverage, scripted
from examples.services.traffic import MESSAGES, check


class Conversation(BaseModel):
    id: str = ""
    message: str = ""
    history: list[str] = []


def main():
    saved = SQLiteFlowPersistence("conversations.db")
    memory = Memory(storage="memory", llm=scripted.Librarian(), embedder=scripted.embed)

    @persist(saved)
    class Chat(Flow[Conversation]):
        @start()
        def listen_to_the_user(self):
            self.state.history.append(self.state.message)

        @listen(listen_to_the_user)
        def answer(self):
            model = scripted.ScriptedLLM(lambda messages: "Noted.")
            host = Agent(role="Host", goal="Help the guest.", backstory="Patient.", llm=model)
            self.state.history.append(host.kickoff("\n".join(self.state.history)).raw)

    def new_flow():
        return coherent(Chat(memory=memory, suppress_flow_events=True))  # The one line.

    def handle(user, text):
        new_flow().kickoff(inputs={"id": user, "message": text})

    print(coverage(new_flow()))  # First, since CrewAI can't set a flow's class up from two threads.
    with ThreadPoolExecutor(len(MESSAGES)) as pool:
        list(pool.map(handle, *zip(*MESSAGES, strict=True)))
    check(lambda user: str(saved.load_state(user)["history"]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        os.environ["CREWAI_STORAGE_DIR"] = folder
        main()
