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
