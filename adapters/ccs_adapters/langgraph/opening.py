"""Opening a ledger blocks, so in an event loop it is left to the first run, off the loop."""

from collections.abc import Callable
from typing import Unpack

from ccs_adapters.langgraph.postgres import is_stores_error
from ccs_core import CoherenceAdapterCore
from ccs_core.calls import Guard, GuardOptions
from ccs_core.kit import default_core, offload, running_loop

_opened_last: list[CoherenceAdapterCore] = []
"""Keeps a ledger open between the requests of a server that wraps a new graph for each."""


class LazyGuard(Guard):
    """If it is given no core, it calls `find_core` when one is first needed."""

    def __init__(
        self,
        find_core: Callable[[], CoherenceAdapterCore] = default_core,
        /,
        **options: Unpack[GuardOptions],
    ) -> None:
        self._find_core = find_core
        super().__init__(**options)

    def _choose_core(self) -> None:
        self._core = self.given_core

    @property
    def core(self) -> CoherenceAdapterCore:  # type: ignore[override]
        return self._core or self.open()

    @property
    def is_open(self) -> bool:
        return self._core is not None

    def open(self) -> CoherenceAdapterCore:
        self._core = self._core or self._find_core()
        return self._core

    def open_unless_in_a_loop(self) -> None:
        try:
            if running_loop() is None:
                self.open()
        except Exception as error:
            if not is_stores_error(error):  # A store's server may be up by its first use.
                raise

    async def aopen(self) -> None:
        if self._core is None:
            await offload(self._open_and_keep)

    def _open_and_keep(self) -> None:
        _opened_last[:] = [self.open()]
