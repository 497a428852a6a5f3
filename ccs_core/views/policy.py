"""A core's settings, checked once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeAlias

from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.values import Limits, require_positive

MergeFunction: TypeAlias = Callable[[Any, Any, Any], Any]
"""`(base, theirs, mine) -> merged`, or None for "these can't be merged"."""

OnStale: TypeAlias = Literal["raise", "merge"] | MergeFunction


@dataclass(frozen=True)
class Policy:
    strategy: Literal["lazy", "eager"]
    on_stale_write: OnStale | Mapping[str, OnStale]
    on_blind_write: Literal["allow", "raise"] | None
    purge_on_forget: bool
    observe_only: bool
    keep_text: bool
    limits: Limits
    timeout: float

    def __post_init__(self) -> None:
        require_one_of("strategy", self.strategy, "lazy", "eager")
        require_one_of("on_blind_write", self.on_blind_write, "allow", "raise", None)
        require_positive("timeout", self.timeout)
        for choice in self._by_pattern().values():
            if not callable(choice):
                require_one_of("on_stale_write", choice, "raise", "merge")

    def _by_pattern(self) -> Mapping[str, OnStale]:
        choice = self.on_stale_write
        return choice if isinstance(choice, Mapping) else {"*": choice}

    def on_stale(self, label: str) -> OnStale:
        """The first pattern that matches decides."""
        for pattern, choice in self._by_pattern().items():
            if fnmatchcase(label, pattern) and not self.observe_only:
                return choice
        return "raise"


def require_one_of(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise InvalidInput(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
