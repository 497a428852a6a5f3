"""Which version each key's source is known to hold, so that a crashed write can be finished."""

from collections.abc import Iterable, Mapping, Sequence

from ccs_core.ledger.database import Database, Sql
from ccs_core.ledger.history import take_back
from ccs_core.ledger.model import Head, Moved, Write
from ccs_core.protocol.values import Payload


class Applies:
    def __init__(self, database: Database) -> None:
        self._database = database

    def mark(
        self, heads: Iterable[Head], held: Mapping[str, str] | None = None, *, durable: bool = True
    ) -> bool:
        """Record what the source holds: each head's value, unless `held` says otherwise.

        Returns False if one of the heads is no longer current; that one is left as it is.
        """
        rows = sorted(
            (head.key, head.version, (held or {}).get(head.key, head.payload.digest))
            for head in heads
        )
        query = "UPDATE {ccs}heads SET held = ? WHERE key = ? AND version = ?"
        return self._database.write(
            lambda sql: sum(sql.change(query, d, key, v) for key, v, d in rows) == len(rows),
            durable=durable,
        )

    def note_retry(self, head: Head) -> None:
        """Say that this version is about to be applied again, while its writer may be alive.

        Raises `Moved` if it is no longer current: that writer may just have taken it back.
        """

        def work(sql: Sql) -> bool:
            sql.lock_heads([head.key])
            query = "SELECT 1 FROM {ccs}heads WHERE key = ? AND version = ?"
            if current := bool(sql.rows(query, head.key, head.version)):
                query = "UPDATE {ccs}history SET retried_at = {now} WHERE key = ? AND version = ?"
                sql.change(query, head.key, head.version)
            return current

        # On SQLite a writer loses its lock only by dying, so no write lands late.
        if self._database.unsettled_seconds and not self._database.write(work):
            raise Moved

    def may_land_late(self, key: str, content: Payload) -> bool:
        """Whether someone who has lost the key's lock may have been applying this just now."""
        query = """SELECT 1 FROM {ccs}history
            WHERE key = ? AND digest = ? AND retried_at > {now} - ? LIMIT 1"""
        seconds = self._database.unsettled_seconds
        return bool(seconds and self._database.rows(query, key, content.digest, seconds))

    def taken_over(self, writes: Sequence[Write]) -> bool:
        """Whether their writer has lost its lock to a peer, who may have read the writes since."""
        return any(self._taken_over(self._database, write) for write in writes)

    def abort(self, writes: Sequence[Write]) -> bool:
        """Take back writes that their source would not accept. Their version numbers stay spent.

        The source may hold either value now, so each key is left as an unfinished write of
        the old one. Returns False, and takes back none of them, if they have been taken over.
        """

        def work(sql: Sql) -> bool:
            sql.lock_heads([write.key for write in writes])
            if any(self._taken_over(sql, write) for write in writes):
                return False
            for write in writes:
                old = write.over
                if sql.change(
                    """UPDATE {ccs}heads SET version = ?, digest = ?, held = ?, created_at = ?,
                    ttl = ?, expires_at = {now} + ? WHERE key = ? AND version = ?""",
                    *(old.version, old.payload.digest, write.payload.digest, old.created_at),
                    *(old.ttl, old.ttl, write.key, write.version),
                ):
                    take_back(sql, write)
            return True

        return self._database.write(work)

    def _taken_over(self, sql: Sql | Database, write: Write) -> bool:
        query = """SELECT 1 FROM {ccs}history v JOIN {ccs}heads h ON h.key = v.key
            WHERE v.key = ? AND v.version = ?
            AND (h.version > v.version OR h.held = v.digest OR v.retried_at IS NOT NULL)"""
        return bool(self._database.unsettled_seconds and sql.rows(query, write.key, write.version))
