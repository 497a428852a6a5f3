"""A `RoutedAgent` that uses a guarded memory acts for itself, with a view of its own.

Its runtime builds it, so we never hold it. We meet it when its handler first calls the memory.
"""

from weakref import finalize

from ccs_adapters.autogen import seams
from ccs_core import CoherenceAdapterCore
from ccs_core.calls import Guard, GuardedAgent
from ccs_core.kit import Acting, DirectActor, acting

_agents: dict[int, GuardedAgent] = {}
"""By the id of each routed agent, while it lives."""


def who_is_acting(core: CoherenceAdapterCore) -> Acting | None:
    """Call it in the caller's own task. Each handler has a task to itself, so this stays set."""
    if acting.get() is None and (routed := seams.routed_agent_handling()) is not None:
        if id(routed) not in _agents:
            # There is no model to tell of a refusal, and a runtime may swallow the error.
            own = core.engine.policy.on_stale_write
            guard = Guard(core=core, on_stale_write="merge" if own == "raise" else None)
            _agents[id(routed)] = guard.agent(str(routed.id))
            finalize(routed, _agents.pop, id(routed), None)
        agent = _agents[id(routed)]
        agent.begin_run()
        acting.set(DirectActor(agent))
    return acting.get()
