"""The keys under a prefix, as a range of the index."""

from ccs_core.ledger.database import Sql
from ccs_core.protocol.values import RESERVED

UNDER = "h.key >= ? AND h.key < ?"
"""Takes the two values of `span`."""

_LIVE = "h.digest <> '' AND (h.expires_at IS NULL OR h.expires_at > {now})"


def listed(key: str, prefix: str) -> bool:
    """Reserved keys are listed only for those who ask for them."""
    return prefix.startswith(RESERVED) or not key.startswith(RESERVED)


def live_keys(sql: Sql, prefix: str) -> list[str]:
    query = f"SELECT h.key FROM {{ccs}}heads h WHERE {UNDER} AND {_LIVE} ORDER BY h.key"
    return [key for (key,) in sql.rows(query, *span(prefix)) if listed(key, prefix)]


def span(prefix: str) -> tuple[str, str]:
    """The range of the keys that start with `prefix`, in code point order."""
    stem = prefix.rstrip("\U0010ffff")
    if not stem:
        return prefix, prefix + "\U0010ffff" * 257
    following = ord(stem[-1]) + 1
    return prefix, stem[:-1] + chr(0xE000 if following == 0xD800 else following)
