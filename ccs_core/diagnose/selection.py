"""The part of the trace that a command is asked about."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf

from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import Event


@dataclass(frozen=True, kw_only=True)
class Selection:
    """An empty list leaves nothing out."""

    keys: Sequence[str] = ()
    """Prefixes."""
    runs: Sequence[str] = ()
    agents: Sequence[str] = ()
    since: float = 0
    until: float = inf

    def __post_init__(self) -> None:
        for name in ("keys", "runs", "agents"):
            given = getattr(self, name)
            if not isinstance(given, list | tuple | set) or not all(
                isinstance(t, str) for t in given
            ):
                raise InvalidInput(f'{name}= takes a list of texts, as in {name}=["plan"].')
        for name in ("since", "until"):
            if not isinstance(moment := getattr(self, name), int | float):
                raise InvalidInput(f"{name}= takes seconds since the epoch, not {moment!r}.")
        if self.since > self.until:
            raise InvalidInput("since is later than until, so nothing can lie between them.")

    def __bool__(self) -> bool:
        return bool(self.keys or self.names_authors or self.since or self.until < inf)

    @property
    def names_authors(self) -> bool:
        return bool(self.runs or self.agents)

    def has_time(self, at: float) -> bool:
        return self.since <= at <= self.until

    def has_key(self, key: str) -> bool:
        return key.startswith(tuple(self.keys) or "")

    def has_author(self, agent: str | None, run: str | None) -> bool:
        return (not self.agents or agent in self.agents) and (not self.runs or run in self.runs)

    def has(self, key: str, agent: str | None, run: str | None, at: float | None) -> bool:
        return self.has_key(key) and self.has_author(agent, run) and self.has_time(at or 0)


class Focus:
    """A selection, widened to all that anyone did to the keys that its runs or agents touched."""

    def __init__(self, selection: Selection, events: Iterable[Event]) -> None:
        self.selection = selection
        self.touched: set[str] = set()
        self._agents: set[str] = set()
        for event in events if selection.names_authors else ():
            if selection.has_author(event.agent, event.run):
                self._agents.add(event.agent)
                self.touched.update(filter(None, [event.key, *event.detail.get("hits", ())]))

    def has(self, keys: Sequence[str], agent: str | None, at: float) -> bool:
        """What concerns no key goes by its agent."""
        selection = self.selection
        if not keys:
            is_theirs = not selection.names_authors or agent in self._agents
            return selection.has_time(at) and is_theirs and not selection.keys
        return selection.has_time(at) and any(map(self.has_key, keys))

    def has_key(self, key: str) -> bool:
        selection = self.selection
        return selection.has_key(key) and (not selection.names_authors or key in self.touched)
