"""Which answers of the read tool a model's prompt still holds."""

from collections.abc import Iterable
from typing import NamedTuple

from ccs_core.forks import mutex
from ccs_core.protocol.wording import NOTICE, quote

_KEYS = 256


class Held(NamedTuple):
    version: int
    answers: tuple[str, ...]
    """The full value, then each diff since. The model knows `version` while it has them all."""
    relied_on: bool
    """The last answer was short, on the strength of the earlier ones."""


class ModelContext:
    def __init__(self) -> None:
        self.prompt: list[str] = []
        self._mutex = mutex()
        self._held: dict[tuple[str, str], Held] = {}
        self._sent: dict[tuple[str, str], Held] = {}

    def held(self, ledger: str, key: str) -> Held | None:
        """As of the last prompt, so an answer to a sibling call doesn't count."""
        return self._held.get((ledger, key))

    def sent(self, ledger: str, key: str, held: Held) -> None:
        with self._mutex:
            self._sent[ledger, key] = held

    def advance(self, prompt: Iterable[str]) -> list[tuple[str, int, bool]]:
        """Take the next prompt. Returns (key, version, relied_on) for each value that has left."""
        with self._mutex:
            self.prompt = list(prompt)
            candidates, self._held, self._sent = self._held | self._sent, {}, {}
            dropped = []
            for (ledger, key), held in list(candidates.items())[-_KEYS:]:
                if all(map(self._in_prompt, held.answers)):
                    self._held[ledger, key] = held._replace(relied_on=False)
                else:
                    dropped.append((key, held.version, held.relied_on))
            return dropped

    def _in_prompt(self, answer: str) -> bool:
        return any(answer in message for message in reversed(self.prompt))

    @staticmethod
    def ask_to_read_again(label: str) -> str:
        return (
            f"{NOTICE} Your earlier read of {quote(label)} is gone from this chat; read it again."
        )
