"""Notices for a model whose tool calls we see, but not its own: over MCP, or in a hook."""

from collections.abc import Iterable

from ccs_core.calls.agent import GuardedAgent
from ccs_core.calls.notices import build_notice
from ccs_core.files.managed import ManagedFiles


def file_news(agent: GuardedAgent, volumes: Iterable[ManagedFiles] | None = None) -> str | None:
    """Begin a turn and return its notice. The volumes are by default those of `files=`."""
    paragraphs = agent.remarks.take()
    if volumes is None:
        volumes = list(agent.files.opened) if agent.files else []
    for files in volumes:
        turns = agent.turns_on(files.engine)
        turns.begin()
        if files.engine.policy.observe_only:
            return None
        files.catch_up(turns.starting_point())
        paragraphs += build_notice([turns], agent.author, eager=False, lasting=True)
    return "\n".join(paragraphs) or None
