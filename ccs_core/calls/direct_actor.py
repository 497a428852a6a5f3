"""Code that acts for itself, such as a custom agent's turn or a flow's methods."""

from contextlib import AbstractContextManager

from ccs_core.calls.agent import GuardedAgent
from ccs_core.concurrency import Uncopied, setting
from ccs_core.views.current import acting
from ccs_core.views.engine import Engine
from ccs_core.views.observations import Observations
from ccs_core.views.view import View
from ccs_core.views.writer import Writer


class DirectActor(Uncopied):
    """There is no model to tell apart from its tools, so each read is the agent's at once."""

    def __init__(self, agent: GuardedAgent) -> None:
        self.agent = agent
        self._seen: dict[str, Observations] = {}

    @property
    def engine(self) -> Engine:
        return self.agent.engine

    def view_on(self, engine: Engine) -> View:
        turns = self.agent.turns_on(engine)
        if engine.ledger.instance not in self._seen:
            seen = Observations(turns.starting_point(), turns.show, turns.lost)  # type: ignore[arg-type]
            self._seen.setdefault(engine.ledger.instance, seen)
        agent, seen = self.agent, self._seen[engine.ledger.instance]
        choice = agent.on_stale_write
        return View(Writer(engine, agent.author, seen, turns.fences, on_stale_write=choice))

    def views(self) -> list[View]:
        return [self.view_on(turns.engine) for turns in self.agent.all_turns()]

    def current(self) -> AbstractContextManager[None]:
        return setting(acting, self)
