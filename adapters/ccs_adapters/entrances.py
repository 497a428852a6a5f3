"""Where each framework's runs begin, for `ccs run` and `ccs coverage`. It imports none of them."""

from ccs_core.kit import Entrances


def _on_self(owner: str, *methods: str) -> dict[str, tuple[str, ...]]:
    return {f"{owner}.{method}": ("self",) for method in methods}


CREWAI = Entrances(
    "ccs_adapters.crewai",
    ("crewai",),
    _on_self("crewai.crew:Crew", "kickoff", "akickoff")
    | _on_self("crewai.agent.core:Agent", "kickoff", "kickoff_async")
    | _on_self("crewai.flow.runtime:Flow", "kickoff_async", "resume_async"),
    "ccs_adapters.crewai.runs:lacks_the_line",
)

_AGENTS = "autogen_agentchat.agents"
AUTOGEN = Entrances(
    "ccs_adapters.autogen",
    ("autogen_agentchat", "autogen_core", "autogen_ext"),
    _on_self(
        "autogen_agentchat.teams._group_chat._base_group_chat:BaseGroupChat",
        *("run_stream", "load_state"),
    )
    | _on_self(f"{_AGENTS}._assistant_agent:AssistantAgent", "on_messages_stream", "load_state")
    | _on_self(f"{_AGENTS}._base_chat_agent:BaseChatAgent", "run", "run_stream"),
    "ccs_adapters.autogen.covered:lacks_the_line",
)

OPENAI_AGENTS = Entrances(
    "ccs_adapters.openai_agents",
    ("agents",),
    dict.fromkeys(
        ("agents.run:AgentRunner.run", "agents.run:AgentRunner.run_streamed"),
        ("starting_agent", "session"),
    ),
    "ccs_adapters.openai_agents.covered:lacks_the_line",
)

LANGGRAPH = Entrances(
    "ccs_adapters.langgraph",
    ("langgraph",),
    _on_self("langgraph.pregel.main:Pregel", "stream", "astream"),
    "ccs_adapters.langgraph.covered:lacks_the_line",
)

AUTOGEN_CLASSIC = Entrances(
    "ccs_adapters.autogen_classic",
    ("autogen",),
    _on_self(
        "autogen.agentchat.conversable_agent:ConversableAgent", "generate_reply", "a_generate_reply"
    ),
    "ccs_adapters.autogen_classic.covered:lacks_the_line",
)

PYDANTIC_AI = Entrances(
    "ccs_adapters.pydantic_ai",
    ("pydantic_ai",),
    _on_self("pydantic_ai.agent:Agent", "iter"),
    "ccs_adapters.pydantic_ai.covered:lacks_the_line",
)

GOOGLE_ADK = Entrances(
    "ccs_adapters.google_adk",
    ("google.adk",),
    _on_self("google.adk.runners:Runner", "run_async"),
    "ccs_adapters.google_adk.covered:lacks_the_line",
)

_MEM0_CALLS = ("add", "get", "get_all", "search", "update", "delete", "delete_all")
MEM0 = Entrances(
    "ccs_adapters.mem0",
    ("mem0",),
    _on_self("mem0.memory.main:Memory", *_MEM0_CALLS)
    | _on_self("mem0.memory.main:AsyncMemory", *_MEM0_CALLS),
    "ccs_adapters.mem0.wrap:lacks_the_line",
)
