"""What the latest runs did, from the end of the trace. It shows that the line is live."""

from collections import Counter
from typing import NamedTuple

from ccs_core.ledger.ledger import Ledger

_EVENTS = 5000
_KINDS = ("model-call", "tool-call", "read", "write", "refusal")
_COUNTED_AS = {"forget": "write", "would-refuse": "refusal"}


class Run(NamedTuple):
    run: str
    at: float
    """Of its last event."""
    agents: list[str]
    model_calls: int
    tool_calls: int
    reads: int
    writes: int
    refusals: int


def recent_runs(ledger: Ledger, limit: int) -> list[Run]:
    """Newest first."""
    query = f"SELECT run, at, agent, kind FROM {{ccs}}trace ORDER BY seq DESC LIMIT {_EVENTS}"
    found: dict[str, tuple[float, set[str], Counter[str]]] = {}
    for run, at, agent, kind in ledger.database.rows(query):
        if (kind := str(_COUNTED_AS.get(kind, kind))) in _KINDS:
            _, agents, counts = found.setdefault(run, (at, set(), Counter()))
            agents.add(agent)
            counts[kind] += 1
    runs = [
        Run(run, at, sorted(agents), *(counts[kind] for kind in _KINDS))
        for run, (at, agents, counts) in found.items()
    ]
    return sorted(runs, key=lambda one: -one.at)[:limit]
