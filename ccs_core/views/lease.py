"""Leases, and the fences that stop a holder who has lost one."""

from collections.abc import Coroutine, Generator, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

from ccs_core.concurrency import PerCaller, Scoped, if_cancelled, twin
from ccs_core.ledger.model import new_id
from ccs_core.ledger.trace import event
from ccs_core.protocol.errors import Fenced, LeaseUnavailable
from ccs_core.protocol.records import Author
from ccs_core.protocol.values import require_positive
from ccs_core.protocol.wording import quote
from ccs_core.views.engine import Engine

T = TypeVar("T", bound=AbstractAsyncContextManager[Any])


class Fences:
    """One agent's leases and reacquires, shared by all forks of its view."""

    def __init__(self) -> None:
        self.leases: PerCaller[Lease] = PerCaller()
        self.reacquired: dict[str, int] = {}

    def lease_on(self, key: str) -> "Lease | None":
        """The lease that a write would be made under, live or lost."""
        return self.leases.get(key)

    def counts(self, keys: Iterable[str]) -> dict[str, int]:
        """How often each of these keys has been reacquired, if it has."""
        counts = self.reacquired
        return {key: counts[key] for key in keys if key in counts} if counts else {}

    def raise_fence(self, key: str) -> None:
        self.reacquired[key] = self.reacquired.get(key, 0) + 1
        if lease := self.leases.shared.get(key):
            lease._give_up()


class Lease(Scoped):
    """The sole right to write one key, until it is released or its TTL runs out."""

    def __init__(
        self, engine: Engine, author: Author, fences: Fences, key: str, ttl: float
    ) -> None:
        require_positive("ttl", ttl)
        self.key = key
        self.ttl = ttl
        self._ledger = engine.ledger
        self._fences = fences
        self._token = new_id()
        self._released = False
        if other := self._ledger.leases.take(key, self._token, author.name, ttl):
            raise LeaseUnavailable(
                f"{quote(engine.keyspace.label(key))} is leased to {quote(other.holder)} for up to "
                f"{other.seconds_left:.0f} more seconds. Try again later.",
                key=key,
                writer=other.holder,
            )
        self._own = fences.leases.own()
        self._own[key] = fences.leases.shared[key] = self
        self._ledger.trace.add(event("lease", author, key, ttl=ttl))
        if_cancelled(self.release)

    def holds(self, key: str) -> bool:
        """Whether this lease is live, by the database's clock, and is for `key`."""
        return key == self.key and self._ledger.head(key).lease == self._token

    def renew(self, ttl: float | None = None) -> None:
        """Start the TTL again. Raises `Fenced` if the lease is already lost."""
        require_positive("ttl", self.ttl if ttl is None else ttl)
        if not self._ledger.leases.renew(self.key, self._token, ttl or self.ttl):
            raise Fenced(f"The lease on {quote(self.key)} is lost. Take a new one.", key=self.key)

    def release(self) -> None:
        if not self._released:
            self._released = True
            for table in (self._own, self._fences.leases.shared):
                if table.get(self.key) is self:
                    del table[self.key]
            self._give_up()

    def _give_up(self) -> None:
        self._ledger.leases.release(self.key, self._token)

    aholds = twin(holds)
    arenew = twin(renew)
    arelease = twin(release)

    def __exit__(self, *_: object) -> None:
        self.release()


class Opening(Generic[T]):
    """Something being opened off the loop: `await` it, or use it directly in `async with`."""

    def __init__(self, opening: Coroutine[Any, Any, T]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, T]:
        return self._opening.__await__()

    async def __aenter__(self) -> T:
        self._opened = await self._opening
        return self._opened

    async def __aexit__(self, *error: Any) -> None:
        await self._opened.__aexit__(*error)
