"""Two agents of a classic AutoGen group chat add a step to one plan, through one executor.

python -m examples.autogen_classic_lost_update
"""

from autogen import ConversableAgent, GroupChat, GroupChatManager

from ccs_adapters.autogen import coherent
from ccs_adapters.autogen_classic.scripted import LLM_CONFIG, quietly, use_script
from ccs_core import CoherenceAdapterCore, guard_store
from examples.adding import STEPS, adds_its_step, compare


def edit_together(guarded):
    notes = {"plan": "fix the bug"}

    def read_plan() -> str:
        return notes["plan"]

    def write_plan(text: str) -> str:
        notes["plan"] = text
        return "Saved."

    executor = ConversableAgent("executor", human_input_mode="NEVER")
    agents = [ConversableAgent(n, llm_config=LLM_CONFIG, human_input_mode="NEVER") for n in STEPS]
    for agent in agents:
        for tool in (read_plan, write_plan):
            agent.register_for_llm(description=tool.__name__)(tool)
        use_script(agent, from_its_own_calls(adds_its_step(agent.name)))
    for tool in (read_plan, write_plan):
        executor.register_for_execution()(tool)
    order = iter(agents * 3)

    def next_speaker(_last, chat):
        return executor if chat.messages[-1].get("tool_calls") else next(order, None)

    chat = GroupChat([*agents, executor], [], 20, speaker_selection_method=next_speaker)
    manager = GroupChatManager(chat)
    if guarded:
        core = CoherenceAdapterCore("memory://")
        store = guard_store(notes, core=core)
        plan = store.key("plan")
        tools = store.tools(reads={"read_plan": plan}, writes={"write_plan": plan})
        manager = coherent(manager, core=core, stores=tools)  # The one line.
    executor.initiate_chat(manager, message="Add your step to the plan.")
    return notes["plan"]


def from_its_own_calls(respond):
    """Each member is shown every result. This model heeds only those that it asked for."""
    asked_at = []

    def heeding(prompt):
        reply = respond([prompt[at + 1] for at in asked_at])
        asked_at.extend([] if isinstance(reply, str) else [len(prompt)])
        return reply

    return heeding


if __name__ == "__main__":
    with quietly():
        compare("classic AutoGen", "coherent(manager)", edit_together)
