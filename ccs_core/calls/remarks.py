"""Words for a model about its writes that passed, kept until something delivers them."""

from ccs_core.forks import mutex
from ccs_core.protocol.wording import NOTICE

_KEPT = 16


class Remarks:
    def __init__(self) -> None:
        self._mutex = mutex()
        self._waiting: list[tuple[object, str]] = []

    def add(self, call: object, words: str) -> None:
        with self._mutex:
            if (entry := (call, f"{NOTICE} {words}")) not in self._waiting:
                self._waiting = [*self._waiting, entry][-_KEPT:]

    def take(self, call: object = None) -> list[str]:
        """One tool call's, or else all that no call's result has carried."""
        if not self._waiting:
            return []
        with self._mutex:
            taken = [entry for entry in self._waiting if call is None or entry[0] is call]
            self._waiting = [entry for entry in self._waiting if entry not in taken]
        return [words for _, words in taken]
