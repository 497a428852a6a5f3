import warnings

from autogen import ConversableAgent, GroupChat, GroupChatManager

from ccs_adapters.autogen_classic.scripted import LLM_CONFIG, use_script
from ccs_core import guard_store
from ccs_core.conformance import Call


def read(key="plan"):
    return Call("read", {"key": key})


def write(text, key="plan"):
    return Call("write", {"key": key, "text": text})


class Notes(dict):
    def tools(self):
        def read(key: str) -> str:
            return self.get(key, "(nothing)")

        def write(key: str, text: str) -> str:
            self[key] = text
            return "Saved."

        def add(key: str, fact: str) -> str:
            return write(key, f"{self.get(key, '')}\n{fact}".strip())

        return [read, write, add]

    def declared(self, core):
        uses = {"reads": {"read": "key"}, "writes": {"write": "key", "add": "key"}}
        return {"core": core, "stores": guard_store(self, core=core).tools(**uses)}


def executor(tools=(), name="executor"):
    agent = ConversableAgent(
        name,
        llm_config=False,
        human_input_mode="NEVER",
        is_termination_msg=lambda message: not message.get("tool_calls"),
    )
    for tool in tools:
        agent.register_for_execution()(tool)
    return agent


def assistant(name, model, tools=(), config=LLM_CONFIG):
    agent = ConversableAgent(name, "Keep the notes.", llm_config=config, human_input_mode="NEVER")
    with warnings.catch_warnings(action="ignore"):
        for tool in tools:
            agent.register_for_llm(description=tool.__name__)(tool)
    if model:
        use_script(agent, model.respond)
    return agent


def group(members, runner, order):
    """Each name in `order` speaks once, and `runner` runs what it asks for."""
    by_name, turns = {agent.name: agent for agent in members}, iter(order)

    def next_speaker(_last, chat):
        return runner if chat.messages[-1].get("tool_calls") else by_name.get(next(turns, None))

    chat = GroupChat([*members, runner], [], max_round=99, speaker_selection_method=next_speaker)
    runner._is_termination_msg = lambda _: False
    return GroupChatManager(chat, llm_config=False)
