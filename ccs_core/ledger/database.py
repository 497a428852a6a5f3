"""The little that a back end has to provide. Everything else is written once, above it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

from ccs_core.protocol.errors import LedgerError

T = TypeVar("T")
Row = tuple[Any, ...]


class Sql(Protocol):
    """One connection. Statements use `?` for parameters, and these names in braces:

    `{ccs}` before a table; `{now}` for the database's clock; `{among}` after a column, to test
    it against one parameter that is a JSON array of text; `{with_version}` after `heads h`, to
    join each head's version as `v`; `{unfinished}` to test whether `h` is.
    """

    again: bool
    """An earlier try at this transaction may have committed, although no reply came."""

    def now(self) -> float: ...

    def rows(self, statement: str, *parameters: object) -> list[Row]: ...

    def change(self, statement: str, *parameters: object) -> int:
        """Return how many rows changed."""

    def each(self, statement: str, parameters: Iterable[Sequence[object]]) -> None: ...

    def lock_heads(self, keys: Sequence[str], *, lists: bool = False) -> None:
        """Keep other transactions off these keys until this one ends. Never deadlocks.

        With `lists`, also keep them from creating or forgetting any key.
        """

    def has_table(self, name: str) -> bool: ...

    def begin_schema(self) -> None:
        """Keep others from creating or changing the tables until this transaction ends."""


class Shortcut(NamedTuple):
    """One statement, in PostgreSQL's dialect, with the effect and the result of a transaction."""

    statement: str
    parameters: Sequence[object]


Work: TypeAlias = Callable[[Sql], T]
"""What to do with a connection. It may be run more than once."""

FastPath: TypeAlias = Callable[[], Shortcut | None] | None
"""Builds a write's shortcut, if it has one, for a back end that can use it."""


class Claim(Protocol):
    """Locks that exclude other processes, until `unlock` or the end of this process."""

    def try_lock(self) -> bool:
        """Take, in order, as many more as are free. Returns whether we have them all."""

    def unlock(self) -> None:
        """Never raises, and may be repeated."""


class LedgerLost(LedgerError):
    """What this process has seen is no longer in the ledger, so its versions mean nothing."""

    @classmethod
    def that(cls, url: str, how: str) -> Self:
        return cls(
            f"The ledger {url} {how} while this process was using it. Nothing was written. "
            "Restart the process, or open a new core."
        )


class Database(ABC):
    url: str
    """Without the password: safe to show and to store."""

    is_local = False
    """A statement costs no round trip, so two small ones may beat a large one."""

    unsettled_seconds: float = 0
    """For how long after a commit its writer, having got no reply, may still be checking it."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout

    def identity(self) -> str:
        """What tells this database from a copy of it on the same host."""
        return ""

    def is_lost(self) -> bool:
        """Whether its URL now leads elsewhere, as far as that is known without a query."""
        return False

    def commit_count(self) -> int | None:
        """A count of all processes' commits, if it is known without a query."""
        return None

    @abstractmethod
    def read(self, work: Work[T]) -> T:
        """Run `work`, in which each statement sees one consistent state. It may run again.

        Raises `LedgerError`.
        """

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        """`read`, for one statement."""
        return self.read(lambda sql: sql.rows(statement, *parameters))

    def pages(self, query: str, after: Row, *parameters: object) -> Iterator[list[Row]]:
        """Repeat a query such as `SELECT seq, … WHERE seq > ? ORDER BY seq LIMIT 100` to its end.

        Its first parameters are `after`, and then the first columns of the last row so far.
        """
        while rows := self.rows(query, *after, *parameters):
            yield rows
            after = rows[-1][: len(after)]

    @abstractmethod
    def snapshot(self, work: Work[T]) -> T:
        """Like `read`, but all its statements see the same state. For the commands that copy."""

    @abstractmethod
    def write(
        self, work: Work[T], *, wait: bool = True, durable: bool = True, shortcut: FastPath = None
    ) -> T:
        """Run `work` in a transaction that is durable on return, and undone if `work` raises.

        `work` may run again after a commit whose reply was lost, so it must be idempotent.
        Raises `LedgerError`; `OutcomeUnknown` if the commit may have happened. A back end may
        try `shortcut` first. If that gives NULL it raises `Moved`, and if no row, it runs `work`.
        """

    @abstractmethod
    def claim(self, slots: Sequence[int]) -> Claim:
        """For sorted slots that no other thread of this process has or is trying for."""

    @abstractmethod
    def scrub(self, *, rebuild: bool = True) -> None:
        """Remove what was erased from the database's files too, as far as a client can.

        Without `rebuild` it is quick, and may miss a stray copy.
        """

    @abstractmethod
    def close(self) -> None: ...
