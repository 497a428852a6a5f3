"""What the guard asks of the user's storage, answered for LanceDB and for any other backend."""

import json
import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any, Self

from crewai.memory.types import MemoryRecord

from ccs_adapters.crewai import seams
from ccs_core.kit import mutex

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
            and (self.older_than is None or _naive(record.created_at) < _naive(self.older_than))
        )

    def dump(self) -> Any:
        return as_json(asdict(self))

    @classmethod
    def load(cls, value: dict[str, Any]) -> Self:
        older = value["older_than"]
        return replace(cls(**value), older_than=older and datetime.fromisoformat(older))


def _naive(moment: datetime) -> datetime:
    """CrewAI's times have no zone, and LanceDB compares them as text."""
    return moment.replace(tzinfo=None)


class Backend:
    """Any `StorageBackend`. Calls take turns, since Qdrant Edge drops those that overlap."""

    def __init__(self, storage: Any) -> None:
        self.storage = storage
        self._mutex = mutex()

    @staticmethod
    def of(storage: Any) -> "Backend":
        return LanceBackend(storage) if seams.is_lance(storage) else Backend(storage)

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
    """Goes to the table for what `LanceDBStorage` can't be asked through its public methods."""

    _opening = mutex()

    def _latest_table(self) -> Any:
        """A handle reads the table as it was when opened, so open it again. None if it's absent."""
        storage = self.storage
        with self._opening:
            before = storage._table
            try:
                table = storage._db.open_table(storage._table_name)
            except ValueError as error:
                if "not found" not in str(error):
                    raise
                if before is not None and storage._table is before:  # Else it is being created.
                    storage._table = None
            else:
                storage._table, storage._vector_dim = table, storage._infer_dim_from_table(table)
        return storage._table

    def _write_lock(self) -> Any:
        return sys.modules[seams.LANCE].store_lock(self.storage._lock_name)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        self._latest_table()
        return getattr(self.storage, method)(*args, **kwargs)

    def fetch(self, ids: Collection[str]) -> list[MemoryRecord]:
        """In one query, without their vectors."""
        if (table := self._latest_table()) is None or not ids:
            return []
        among = ", ".join("'" + id_.replace("'", "''") + "'" for id_ in ids)
        query = table.search().where(f"id IN ({among})").select(_all_but_vector(table))
        return [self.storage._row_to_record(row) for row in query.limit(None).to_list()]

    def scan(self, scope: str | None, limit: int | None = None) -> list[MemoryRecord]:
        """The records whose scope starts with these very characters, without their vectors."""
        if (table := self._latest_table()) is None:
            return []
        rows = self.storage._scan_rows(scope, limit=limit, columns=_all_but_vector(table))
        return [self.storage._row_to_record(row) for row in rows]

    def replace(self, record: MemoryRecord) -> None:
        """CrewAI's `update` deletes and then adds, so a crash in between loses the record."""
        storage = self.storage
        self._latest_table()
        if not _has_stock_update(storage) or len(record.embedding or ()) != storage._vector_dim:
            storage.update(record)
            return
        row = storage._record_to_row(record)
        with self._write_lock():
            merge = self._latest_table().merge_insert("id").when_matched_update_all()
            merge.when_not_matched_insert_all().execute([row])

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
        """Drop the table, as CrewAI does, so that another embedder can be used afterwards."""
        with self._write_lock():
            if (table := self._latest_table()) is not None and not table.count_rows():
                self.storage._db.drop_table(self.storage._table_name)
                self.storage._table = None

    def similarity(self, first: Vector, second: Vector) -> float:
        return 1 / (1 + math.dist(first, second) ** 2) if len(first) == len(second) else 0


def _all_but_vector(table: Any) -> list[str]:
    return [name for name in table.schema.names if name != "vector"]


def _has_stock_update(storage: Any) -> bool:
    """Neither a subclass, the instance nor a patch has put its own `update` in CrewAI's place."""
    update = sys.modules[seams.LANCE].LanceDBStorage.update
    is_stock = getattr(update, "__module__", None) == seams.LANCE
    return is_stock and getattr(storage.update, "__func__", None) is update
