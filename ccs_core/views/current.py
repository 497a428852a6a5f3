"""The agent on whose behalf the running code acts."""

from contextvars import ContextVar
from typing import Protocol

from ccs_core.views.engine import Engine
from ccs_core.views.view import View


class Acting(Protocol):
    """A tool call or a node. It has a view on any ledger that its code turns out to use."""

    @property
    def engine(self) -> Engine:
        """The engine of the adapter that started it."""

    def view_on(self, engine: Engine) -> View: ...

    def views(self) -> list[View]:
        """One for each ledger on which the agent has seen anything."""


acting: ContextVar[Acting | None] = ContextVar("ccs_acting", default=None)
