"""Two CrewAI agents spend from one budget in the crew's memory, and one payment vanishes.

python -m examples.crewai_lost_update [--model openai/gpt-4.1-mini]
"""

import argparse
import logging
import os
import re
import sys
import tempfile
import threading

os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_TRACING_ENABLED="false")
os.environ.update(CREWAI_DISABLE_VERSION_CHECK="true", OTEL_SDK_DISABLED="true")

from crewai import Agent, Crew, Memory, Task
from crewai.events.event_listener import event_listener

from ccs_adapters.crewai import coherent, scripted

COSTS = {"Ana": 10, "Bob": 30}


def scripted_spender(cost: int, both_have_read: threading.Barrier) -> scripted.ScriptedLLM:
    """Searches, subtracts, saves; and searches again if the save is refused."""

    def reply(messages):
        results = [message["content"] for message in messages if message["role"] == "tool"]
        if results and results[-1].startswith("Not saved"):
            print(f"  The model was told:\n{re.sub('(?m)^', '    ', results[-1])}")
        if not results or results[-1].startswith("Not saved"):
            return [("search_memory", {"queries": ["Budget"]})]
        if found := re.search(r"Budget left: (\d+)", results[-1]):
            if len(results) == 1:
                both_have_read.wait(60)
            return [("save_to_memory", {"contents": [f"Budget left: {int(found[1]) - cost}"]})]
        return "Paid."

    return scripted.ScriptedLLM(reply)


def spend(folder: str, model: str | None, *, guarded: bool) -> list[str]:
    offline = {"llm": scripted.Librarian(), "embedder": scripted.embed}
    memory = Memory(storage=folder, **({"llm": model} if model else offline))
    memory.remember("Budget left: 100")

    both_have_read = threading.Barrier(2)
    tasks = [
        Task(
            description=f"Search memory for the budget, subtract {cost}, and save what is left.",
            expected_output="One word.",
            agent=Agent(
                role=name,
                goal="Keep the budget right.",
                backstory="You save it as 'Budget left: N'.",
                llm=model or scripted_spender(cost, both_have_read),
            ),
            async_execution=True,
        )
        for name, cost in COSTS.items()
    ]
    closer = Agent(
        role="Cy",
        goal="Close the books.",
        backstory="You never save anything.",
        llm=model or scripted.ScriptedLLM(lambda _: "Closed."),
    )
    tasks.append(Task(description="Say 'Closed.'", expected_output="One word.", agent=closer))
    crew = Crew(agents=[task.agent for task in tasks], tasks=tasks, memory=memory)
    if guarded:
        crew = coherent(crew)  # The one added line.
    crew.kickoff()
    return [record.content for record in memory.list_records()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a real model; memory then uses OpenAI's embeddings")
    model = parser.parse_args().model
    event_listener.formatter.verbose = False
    logging.getLogger("ccs").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(CREWAI_STORAGE_DIR=folder, CCS_URL="memory://")
        print("CrewAI: the budget is 100. Ana spends 10 and Bob spends 30, so 60 should be left.")
        plain = spend(f"{folder}/plain", model, guarded=False)
        print(f"Plain crew:      {plain}")
        guarded = spend(f"{folder}/guarded", model, guarded=True)
        print(f"coherent(crew):  {guarded}")
    right = "Budget left: 60"
    # Real models don't always overlap, so only the scripted ones must lose an update.
    return 0 if right in guarded and (model or right not in plain) else 1


if __name__ == "__main__":
    sys.exit(main())
