"""Leases, timed by the database's clock. They live in the key's head, where commits check them."""

from typing import NamedTuple

from ccs_core.ledger.database import Database, Sql

_LIVE = """SELECT key, lease_holder, lease_until - {now} FROM {ccs}heads
    WHERE lease_until > {now}"""


class LiveLease(NamedTuple):
    key: str
    holder: str
    seconds_left: float


class Leases:
    def __init__(self, database: Database) -> None:
        self._database = database

    def take(self, key: str, token: str, holder: str, ttl: float) -> LiveLease | None:
        """Take the lease, or return the one that is in the way."""

        def work(sql: Sql) -> LiveLease | None:
            sql.lock_heads([key])
            if rows := sql.rows(f"{_LIVE} AND key = ? AND lease <> ?", key, token):
                return LiveLease(*rows[0])
            sql.change(
                """INSERT INTO {ccs}heads (key, lease, lease_holder, lease_until)
                VALUES (?, ?, ?, {now} + ?) ON CONFLICT (key) DO UPDATE SET lease = excluded.lease,
                lease_holder = excluded.lease_holder, lease_until = excluded.lease_until""",
                *(key, token, holder, ttl),
            )
            return None

        return self._database.write(work)

    def renew(self, key: str, token: str, ttl: float) -> bool:
        query = """UPDATE {ccs}heads SET lease_until = {now} + ?
            WHERE key = ? AND lease = ? AND lease_until > {now}"""
        return self._database.write(lambda sql: sql.change(query, ttl, key, token) == 1)

    def release(self, key: str, token: str) -> None:
        query = """UPDATE {ccs}heads SET lease = NULL, lease_holder = NULL, lease_until = NULL
            WHERE key = ? AND lease = ?"""
        self._database.write(lambda sql: sql.change(query, key, token))

    def live(self) -> list[LiveLease]:
        return [LiveLease(*row) for row in self._database.rows(f"{_LIVE} ORDER BY key")]
