"""Notices for a model whose calls we see, but never its prompt: over MCP, or in a hook."""

from ccs_core.calls.agent import GuardedAgent
from ccs_core.calls.notices import build_notice
from ccs_core.files.managed import ManagedFiles


def file_news(agent: GuardedAgent, files: ManagedFiles) -> str | None:
    """Begin a turn and return its notice."""
    turns = agent.turns_on(files.engine)
    turns.begin()
    if files.engine.policy.observe_only:
        return None
    files.catch_up(turns.starting_point())
    changed = build_notice([turns], agent.author, eager=False, lasting=True)
    return "\n".join([*agent.remarks.take(), *changed]) or None
