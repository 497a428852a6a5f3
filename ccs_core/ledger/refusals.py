"""Refused writes, kept with their values so that a refusal loses nothing."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

from ccs_core.ledger.database import Database, Sql
from ccs_core.ledger.model import Write, new_id
from ccs_core.protocol.records import Author, Refusal, RefusedWrite
from ccs_core.protocol.values import PURGED, Payload

_COLUMNS = "id, key, op, code, writer, run, at, rested_on, current_version, kind, data, digest"
_SELECT = f"SELECT {_COLUMNS} FROM {{ccs}}refused"
_INSERT = f"""INSERT INTO {{ccs}}refused ({_COLUMNS})
    VALUES (?, ?, ?, ?, ?, ?, {{now}}, ?, ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING"""
_PAGE = 256


class Refusals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def keep(self, author: Author, code: str, writes: Sequence[Write]) -> list[str]:
        """Returns their ids."""
        ids = [new_id() for _ in writes]

        def work(sql: Sql) -> None:
            sql.lock_heads([write.key for write in writes])
            for id_, write in zip(ids, writes, strict=True):
                # A write that rests on a purged version is likely to repeat what was purged.
                query = "SELECT 1 FROM {ccs}heads WHERE key = ? AND purged > ?"
                tainted = write.rested_on and sql.rows(query, write.key, write.rested_on)
                about = (id_, write.key, write.op, code, *author, write.rested_on)
                payload = PURGED if tainted else write.payload
                sql.change(_INSERT, *about, write.over.version, *payload)

        self._database.write(work)
        return ids

    def of(self, key: str | None) -> list[Refusal]:
        """One key's refusals, or everyone's, oldest first."""
        where, keys = ("", ()) if key is None else ("WHERE key = ?", (key,))
        rows = self._database.rows(f"{_SELECT} {where} ORDER BY seq", *keys)
        return [_decoded(_write(row)) for row in rows]

    def ids(
        self, key: str, author: Author, version: int, *, op: str = "%", code: str = "%"
    ) -> list[str]:
        """This writer's refusals while the key was at this version."""
        query = """SELECT id FROM {ccs}refused WHERE key = ? AND writer = ? AND run = ?
            AND current_version = ? AND op LIKE ? AND code LIKE ?"""
        return [id_ for (id_,) in self._database.rows(query, key, *author, version, op, code)]

    def find(self, id_: str) -> tuple[Refusal, Payload] | None:
        write = self.write(id_)
        return (_decoded(write), write.payload) if write else None

    def write(self, id_: str) -> RefusedWrite | None:
        rows = self._database.rows(f"{_SELECT} WHERE id = ?", id_)
        return _write(rows[0]) if rows else None

    def up_to_size(self, max_bytes: int) -> Iterator[RefusedWrite]:
        """Oldest first, without those that are larger or were purged."""
        query = f"""SELECT seq, {_COLUMNS} FROM {{ccs}}refused
            WHERE seq > ? AND kind <> 'purged' AND length(data) <= ? ORDER BY seq LIMIT {_PAGE}"""
        for rows in self._database.pages(query, (0,), max_bytes):
            yield from (_write(columns) for _seq, *columns in rows)

    def writes(self, *, skip: Container[object] = ()) -> Iterator[RefusedWrite]:
        """Oldest first, with one value in memory at a time."""
        ids = self._database.rows("SELECT id FROM {ccs}refused ORDER BY seq")
        return filter(None, (self.write(id_) for (id_,) in ids if id_ not in skip))


def _write(row: Sequence[Any]) -> RefusedWrite:
    id_, key, op, code, writer, run, at, rested_on, current, kind, data, digest = row
    author, payload = Author(writer, run), Payload(kind, data, digest)
    return RefusedWrite(id_, key, op, code, author, at, rested_on, current, payload)


def _decoded(write: RefusedWrite) -> Refusal:
    id_, key, op, code, author, at, rested_on, current, payload = write
    value, purged = payload.value(), payload == PURGED
    return Refusal(id_, key, value, op, code, author.name, rested_on, current, at, purged)
