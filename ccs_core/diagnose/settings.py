"""What `core.doctor(...)` takes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any

from ccs_core.diagnose.selection import Selection
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.values import require_positive


@dataclass(frozen=True, kw_only=True)
class Settings(Selection):
    matcher: Callable[[str, str], Iterable[str]] | None = None
    """A user's own: `(before, after) -> the facts of before that after lacks`."""
    model: bool | str | PathLike[str] = False
    """Have a local model look for facts: ours, or the one with this name or folder."""
    memory_tokens: int = 4000
    """The budget for the memory that a framework injects into one prompt."""
    expected: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Agent → patterns of the keys that should be injected into its prompts."""
    min_precision: float = 0.5

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> "Settings":
        known = [one.name for one in fields(cls)]
        if unknown := given.keys() - known:
            raise InvalidInput(
                f"Unknown setting {min(unknown)!r}. The settings are: {', '.join(known)}."
            )
        return cls(**given)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("memory_tokens", self.memory_tokens)
        if not (self.matcher is None or callable(self.matcher)):
            raise InvalidInput(f"matcher= takes a function, not {self.matcher!r}.")
        if not isinstance(self.model, bool | str | PathLike):
            raise InvalidInput(f"model= takes True, a name or a folder, not {self.model!r}.")
        if self.matcher and self.model:
            raise InvalidInput("Give either a matcher or a model.")
        if not isinstance(self.min_precision, int | float) or not 0 <= self.min_precision <= 1:
            raise InvalidInput(f"min_precision must be from 0 to 1, not {self.min_precision!r}.")
        if not isinstance(self.expected, Mapping) or not all(
            isinstance(keys, list | tuple | set) and all(isinstance(key, str) for key in keys)
            for keys in self.expected.values()
        ):
            raise InvalidInput('expected= maps agents to lists of keys: {"writer": ["style/*"]}.')
