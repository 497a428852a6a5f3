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

StalePolicy: TypeAlias = OnStale | Mapping[str, OnStale]
"""One choice for all keys, or one for each glob pattern."""


@dataclass(frozen=True)
class Policy:
    strategy: Literal["lazy", "eager"]
    on_stale_write: StalePolicy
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
        check_stale_policy(self.on_stale_write)

    def on_stale(self, label: str, override: StalePolicy | None = None) -> OnStale:
        """The first pattern that matches decides. Those of `override` come before our own."""
        if not self.observe_only:
            for policy in filter(None, (override, self.on_stale_write)):
                for pattern, choice in _by_pattern(policy).items():
                    if fnmatchcase(label, pattern):
                        return choice
        return "raise"


def check_stale_policy(policy: StalePolicy) -> None:
    for choice in _by_pattern(policy).values():
        if not callable(choice):
            require_one_of("on_stale_write", choice, "raise", "merge")


def _by_pattern(policy: StalePolicy) -> Mapping[str, OnStale]:
    return policy if isinstance(policy, Mapping) else {"*": policy}


def require_one_of(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise InvalidInput(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
