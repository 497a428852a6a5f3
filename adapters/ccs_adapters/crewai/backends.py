"""What the guard asks of the user's storage, answered for LanceDB and for any other backend."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any, Self

from crewai.memory.types import MemoryRecord

from ccs_adapters.crewai import seams
from ccs_core.forks import mutex

Vector = Sequence[float]

_PAGE = 200


def within(scope: str, parent: str | None) -> bool:
    """By whole path segments, with or without the leading slash."""
    return f"{scope.strip('/')}/".startswith(f"{(parent or '').strip('/')}/".lstrip("/"))


def as_json(value: Any) -> Any:
    """A value with no JSON form comes back as it is, and the ledger goes by its hash."""
    try:
        return json.loads(json.dumps(value, default=_as_text), parse_constant=str)
    except (TypeError, ValueError, RecursionError):
        return value


def _as_text(value: object) -> str:
    if " at 0x" in (text := str(value)):  # An address, which differs from copy to copy.
        raise TypeError
    return text


@dataclass(frozen=True)
class Criteria:
    """The arguments of a delete."""

    scope_prefix: str | None = None
    categories: list[str] | None = None
    record_ids: list[str] | None = None
    older_than: datetime | None = None
    metadata_filter: dict[str, Any] | None = None

    def asks_for(self, record: MemoryRecord) -> bool:
        """What the caller meant: the records that meet every criterion."""
        named = self.record_ids is None or record.id in self.record_ids
        return named and within(record.scope, self.scope_prefix) and self.filters_pass(record)

    def filters_pass(self, record: MemoryRecord) -> bool:
        wanted = (self.metadata_filter or {}).items()
        return (
            (not self.categories or any(name in record.categories for name in self.categories))
            and all(record.metadata.get(name) == value for name, value in wanted)
            and (self.older_than is None or _wall(record.created_at) < _wall(self.older_than))
        )

    def dump(self) -> Any:
        return as_json(asdict(self))

    @classmethod
    def load(cls, value: dict[str, Any]) -> Self:
        older = value["older_than"]
        return replace(cls(**value), older_than=older and datetime.fromisoformat(older))


def _wall(moment: datetime) -> datetime:
    """CrewAI's times have no zone, and LanceDB compares them as text."""
    return moment.replace(tzinfo=None)


class Backend:
    """Any `StorageBackend`. Calls take turns, since Qdrant Edge drops those that overlap."""

    def __init__(self, storage: Any) -> None:
        self.storage = storage
        self._mutex = mutex()

    @staticmethod
    def of(storage: Any) -> "Backend":
        return LanceBackend(storage) if seams.Lance.fits(storage) else Backend(storage)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """One of the storage's own methods, on its latest state."""
        with self._mutex:
            return getattr(self.storage, method)(*args, **kwargs)

    def fetch(self, ids: Collection[str]) -> list[MemoryRecord]:
        return [record for id_ in ids if (record := self.call("get_record", id_))]

    def scan(self, scope: str | None, limit: int | None = None) -> list[MemoryRecord]:
        """Page by page. A short page is not the last, since a storage may cap their size."""
        found: dict[str, MemoryRecord] = {}
        # Qdrant Edge reads all its records for each page.
        size = limit or (self.call("count") + _PAGE if seams.location(self.storage) else _PAGE)
        offset = 0
        while limit is None or len(found) < limit:
            page = self.call("list_records", scope_prefix=scope, limit=size, offset=offset)
            known, offset = len(found), offset + len(page)
            found.update((record.id, record) for record in page)
            if len(found) == known:
                if len(page) < size:
                    break
                size *= 2  # The same full page again: this storage ignores `offset`.
        return list(found.values())[:limit]

    def ends_after(self, scope: str | None, count: int) -> bool:
        """Whether a listing that gave fewer records than it was asked for gave them all."""
        return bool(seams.location(self.storage)) or len(self.scan(scope, count + 1)) <= count

    def replace(self, record: MemoryRecord) -> None:
        self.call("update", record)

    def to_delete(self, criteria: Criteria) -> list[MemoryRecord]:
        """What the storage's own `delete` would remove."""
        if criteria.record_ids:
            return list(filter(criteria.asks_for, self.fetch(set(criteria.record_ids))))
        return list(filter(criteria.filters_pass, self.scan(criteria.scope_prefix)))

    def to_reset(self, scope: str | None) -> list[MemoryRecord]:
        return self.scan(scope)

    def after_full_reset(self) -> None:
        with self._mutex:
            if not self.call("count"):
                self.call("reset", scope_prefix=None)

    def similarity(self, first: Vector, second: Vector) -> float:
        """On the scale of the storage's search scores."""
        lengths = math.hypot(*first) * math.hypot(*second)
        if len(first) != len(second) or not lengths:
            return 0
        return sum(a * b for a, b in zip(first, second, strict=True)) / lengths


class LanceBackend(Backend):
    def __init__(self, storage: Any) -> None:
        super().__init__(storage)
        self._lance = seams.Lance(storage)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        self._lance.refresh()
        return getattr(self.storage, method)(*args, **kwargs)

    def fetch(self, ids: Collection[str]) -> list[MemoryRecord]:
        self._lance.refresh()
        return self._lance.records(ids)

    def scan(self, scope: str | None, limit: int | None = None) -> list[MemoryRecord]:
        self._lance.refresh()
        return self._lance.scan(scope, limit)

    def replace(self, record: MemoryRecord) -> None:
        self._lance.refresh()
        self._lance.replace(record)

    def to_delete(self, criteria: Criteria) -> list[MemoryRecord]:
        """LanceDB's storage heeds only some criteria at a time, and can take more than asked."""
        scope = (criteria.scope_prefix or "").rstrip("/")
        if criteria.categories or criteria.metadata_filter:
            return list(filter(criteria.filters_pass, self.scan(scope)))
        if criteria.record_ids:
            return self.fetch(set(criteria.record_ids))
        if not scope:
            return list(filter(criteria.filters_pass, self.scan(None)))
        at_root = [r for r in self.scan(None) if r.scope == "/" and criteria.filters_pass(r)]
        return self.scan(scope if scope.startswith("/") else f"/{scope}") + at_root

    def to_reset(self, scope: str | None) -> list[MemoryRecord]:
        scope = (scope or "").rstrip("/")
        return [r for r in self.scan(None) if not scope or scope <= r.scope < f"{scope}/\uffff"]

    def after_full_reset(self) -> None:
        self._lance.drop_if_empty()

    def similarity(self, first: Vector, second: Vector) -> float:
        return seams.Lance.similarity(first, second) if len(first) == len(second) else 0
