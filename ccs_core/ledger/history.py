"""A key's versions. The current one is stored whole, and large older ones as their differences.

When a value is replaced, its row becomes a delta against the new row, which `base` names:

    version 7   base 8   12 bytes: "the first 1,000,000 bytes of the base"
    version 8   base 9   12 bytes: "the first 1,000,009 bytes of the base"
    version 9            1,000,018 bytes

So reading the current value is one step, nothing depends on the oldest versions, and an old
one is rebuilt by walking back from the nearest whole one. Some are left whole to keep that short.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ccs_core.ledger import deltas
from ccs_core.ledger.database import Database, Row, Sql
from ccs_core.ledger.model import Write
from ccs_core.protocol.records import Author, Standing, Version
from ccs_core.protocol.values import PURGED, Payload

_SMALL = 2048
_LONGEST_WALK = 1024
_PAGE_BYTES = 8_000_000

_ROWS = """SELECT key, version, kind, data, digest, writer, at, role, superseded_by, base
    FROM {ccs}history WHERE key = ?"""
_WALK = f"""{_ROWS} AND version >= ? AND version <= (SELECT version FROM {{ccs}}history
    WHERE key = ? AND version >= ? AND base IS NULL AND digest <> '' ORDER BY version LIMIT 1)
    ORDER BY version DESC"""
STORE = "UPDATE {ccs}history SET data = ?, base = ? WHERE key = ? AND version = ? AND digest = ?"


class Older(NamedTuple):
    """The parameters of `STORE`."""

    data: bytes
    base: int
    key: str
    version: int
    digest: str


def shrunk(writes: Iterable[Write]) -> dict[str, Older]:
    """What the rows that these writes replace become, but for those that stay whole."""
    older = {}
    for write in writes:
        if len(write.over.payload.data) >= _SMALL and (row := _shrunk(write)):
            older[write.key] = row
    return older


def _shrunk(write: Write) -> Older | None:
    old, new = write.over.payload, write.payload
    if not (write.changes and old.kept and new.kept):
        return None
    delta = deltas.delta(old.data, new.data)
    if delta is None:
        return None
    # The deltas of one walk come to a few times the value's size at most.
    stride = min(_LONGEST_WALK, 1 << (4 * len(old.data) // len(delta)).bit_length())
    if write.over.version % stride == 0:
        return None
    return Older(delta, write.version, write.key, write.over.version, old.digest)


def take_back(sql: Sql, write: Write) -> None:
    """Remove the newest version, and make the one before it whole again."""
    old = write.over
    sql.change("DELETE FROM {ccs}history WHERE key = ? AND version = ?", write.key, write.version)
    query = f"{STORE} AND base IS NOT NULL"
    sql.change(query, old.payload.data, None, old.key, old.version, old.payload.digest)


def detach(sql: Sql, key: str, going: Collection[int]) -> None:
    """Re-encode the deltas whose base is about to be deleted. Needs the key's head lock."""
    query = """SELECT version, base FROM {ccs}history
        WHERE key = ? AND version < ? AND base IS NOT NULL ORDER BY version"""
    links = sql.rows(query, key, max(going, default=0))
    orphans = {version for version, base in links if base in going and version not in going}
    if not orphans:
        return
    above: Version | None = None
    for version in _backwards(sql, key, before=max(going) + 2, after=min(orphans) - 1):
        if version.version in going or not version.payload.exists:
            continue
        if version.version in orphans:
            data = version.payload.data
            delta = deltas.delta(data, above.payload.data) if above else None
            stored = (delta, above.version) if above and delta else (data, None)
            sql.change(STORE, *stored, key, version.version, version.payload.digest)
        above = version


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self, key: str) -> list[Version]:
        rows = self._database.rows(f"{_ROWS} ORDER BY version DESC", key)
        return list(_rebuilt(self._database, rows))[::-1]

    def newest_first(self, key: str, *, after: int = 0, before: int = 2**62) -> Iterator[Version]:
        """Fetched only as far as it is used."""
        return _backwards(self._database, key, before=before, after=after)

    def version(self, key: str, version: int) -> Version | None:
        rows = self._database.rows(f"{_ROWS} AND version = ?", key, version)
        return next(_rebuilt(self._database, rows), None)

    def since(self, key: str, after: int) -> list[tuple[int, Author, bool]]:
        """What became of a key: each later version, its writer, and whether it is no forget.

        A tombstone that names a successor is none: the record has only moved.
        """
        query = """SELECT version, writer, run, kind <> 'absent' OR superseded_by IS NOT NULL
            FROM {ccs}history WHERE key = ? AND version > ? ORDER BY version"""
        rows = self._database.rows(query, key, after)
        return [(version, Author(name, run), bool(kept)) for version, name, run, kept in rows]

    def payloads(self, versions: Iterable[tuple[str, int]]) -> dict[tuple[str, int], Payload]:
        """Many at once, for the price of one walk for each key."""
        wanted: dict[str, set[int]] = {}
        for key, version in versions:
            wanted.setdefault(key, set()).add(version)
        return {
            (key, found.version): found.payload
            for key, numbers in wanted.items()
            for found in self.newest_first(key, after=min(numbers) - 1, before=max(numbers) + 1)
            if found.version in numbers
        }

    def tombstones(self, key: str, *, after: int) -> list[Version]:
        query = f"{_ROWS} AND version > ? AND kind = 'absent' ORDER BY version"
        return [_version(row, b"") for row in self._database.rows(query, key, after)]


def _backwards(sql: Sql | Database, key: str, *, before: int, after: int) -> Iterator[Version]:
    def rows() -> Iterator[Row]:
        query = f"{_ROWS} AND version < ? AND version > ? ORDER BY version DESC LIMIT ?"
        below, count = before, 2
        while page := sql.rows(query, key, below, after, count):
            yield from page
            if len(page) < count:
                return
            largest = max(len(data) for _, _, _, data, *_ in page)
            _, below, *_ = page[-1]
            count = min(2 * count, 64, 1 + _PAGE_BYTES // (1 + largest))

    return _rebuilt(sql, rows())


def _rebuilt(sql: Sql | Database, rows: Iterable[Row]) -> Iterator[Version]:
    """Takes one key's rows, newest first."""
    base, content = None, b""
    for row in rows:
        _, _, _, data, *_, its_base = row
        if its_base is None:
            version = _version(row, data)
        elif its_base == base:
            version = _version(row, deltas.restore(data, content))
        else:
            version = _walk_to(sql, row)
        if version.payload.exists:
            base, content = version.version, version.payload.data
        yield version


def _walk_to(sql: Sql | Database, wanted: Row) -> Version:
    """One statement, so that no purge or sweep can come between its rows."""
    key, version, *_ = wanted
    base, content = None, b""
    for _, number, _, data, digest, *_, its_base in sql.rows(_WALK, key, version, key, version):
        if digest and its_base in (None, base):
            base, content = number, deltas.restore(data, content) if its_base else data
    found = _version(wanted, content)
    return found if base == version else found._replace(payload=PURGED)


def _version(row: Row, data: bytes) -> Version:
    key, version, kind, _, digest, writer, at, role, successor, _ = row
    return Version(key, version, Payload(kind, data, digest), writer, at, Standing(role, successor))
