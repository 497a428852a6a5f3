"""What a call does to shared state, going by its name or by its SQL."""

import re
import sys
from datetime import datetime
from typing import Literal, TypeAlias

How: TypeAlias = Literal["read", "add", "replace"]
"""To add, or to count up, works from the current value. Only a replacement can lose a write."""

RUN_CONTEXTS = ("run.context", "run.deps")
"""Where frameworks keep the app's own object for a run."""
DATABASES = frozenset(
    "aiomysql aiosqlite asyncpg chromadb dbm diskcache duckdb mem0 motor MySQLdb pinecone psycopg "  # noqa: SIM905
    "psycopg2 psycopg_pool pymongo pymysql qdrant_client redis shelve sqlalchemy sqlite3 _sqlite3 "
    "sqlmodel supabase tinydb valkey".split()
)
WEB = frozenset({"aiohttp", "httpx", "requests", "urllib", "urllib3"})
_OUTWARD = {"ftplib", "http", "shutil", "smtplib", "socket", "subprocess", "xmlrpc", *WEB}
_PURE = {"anthropic", "bs4", "dateutil", "loguru", "numpy", "openai", "opentelemetry", "pydantic"}
_PURE |= {"pydantic_core", "pytz", "rich", "structlog", "sympy", "typing_extensions", "yaml"}

_CHANGES: dict[str, How] = {
    **dict.fromkeys(("clear", "pop", "popitem", "update"), "replace"),
    **dict.fromkeys(("add", "append", "appendleft", "extend", "insert"), "add"),
    **dict.fromkeys(("discard", "popleft", "remove", "reverse", "sort"), "add"),
}
_PLAIN = (dict, list, set, str, datetime)
_READS = re.compile(r"(a?get|as|dict|find|has|is|json|list|model_(copy|dump)|search|to)(_|$)")
PICKS_AN_ITEM = frozenset({"max", "min", "next"})
KEEPS_THE_ITEMS = frozenset(
    {"dict", "enumerate", "filter", "iter", "list", "reversed", "sorted", "tuple", "zip"}
)
SHOWS_NO_ITEM = frozenset({"bool", "getattr", "hasattr", "id", "isinstance", "len", "setattr"})
TO_ANOTHER_THREAD = frozenset({"Thread", "ThreadPoolExecutor", "run_in_executor", "submit"})
_REPLACES = re.compile(
    r"a?((h|m|hm|l)?set(ex)?|hdel|ltrim|put|save|write|merge|(update|upsert|replace|delete)\w*"
    r"|find_one_and_\w+)"
)
_ADDS = re.compile(r"a?(add|insert|append|[lr]push|[sxz]add|h?(in|de)cr|setnx)\w*")
_NAME = r"[\"`]?([\w.]+)"
_SQL: list[tuple[How, str]] = [
    ("replace", rf"(?:insert\s+or\s+)?replace\s+into\s+{_NAME}"),
    ("replace", rf"insert\s+into\s+{_NAME}.*\b(?:do|duplicate\s+key)\s+update\b"),
    ("add", rf"insert\s+(?:or\s+\w+\s+)?into\s+{_NAME}"),
    ("add", rf"update\s+{_NAME}\S*\s+set\s+(\w+)\s*=\s*\2\s*[-+|]"),
    ("replace", rf"(?:update|delete\s+from)\s+{_NAME}"),
    ("read", rf"select\b.*?\bfrom\s+{_NAME}"),
]


def is_pure(package: str) -> bool:
    """Whether a call into it leaves nothing behind that agents share. Files are seen apart."""
    return package in _PURE or (package in sys.stdlib_module_names and package not in _OUTWARD)


def only_fetches(package: str, function: str) -> bool:
    return package in WEB and function in ("get", "head", "quote", "urlencode", "urlparse")


def on_collection(method: str) -> How | None:
    """Or on one of its items. None for a method of the app's, which may do anything."""
    reads = any(hasattr(kind, method) for kind in _PLAIN) or _READS.match(method)
    return _CHANGES.get(method, "read" if reads else None)


def on_database(method: str) -> How:
    return (
        "replace" if _REPLACES.fullmatch(method) else "add" if _ADDS.fullmatch(method) else "read"
    )


def in_sql(statement: str) -> tuple[How, str] | None:
    """With the table's name. None if the text is not SQL that touches rows."""
    for how, pattern in _SQL:
        if found := re.match(rf"\s*{pattern}", statement, re.IGNORECASE | re.DOTALL):
            return how, found[1]
    return None


def only_sets_up(statement: str) -> bool:
    return bool(re.match(r"\s*(begin|commit|create|pragma|rollback)\b", statement, re.IGNORECASE))


def in_mode(mode: str) -> How:
    """For `open`."""
    return "add" if {"a", "x"} & set(mode) else "replace" if {"w", "+", "*"} & set(mode) else "read"
