"""Every private part of mem0 that the adapter touches."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mem0 import AsyncMemory, Memory
from mem0.memory import main
from mem0.memory.storage import SQLiteManager
from mem0.memory.utils import extract_json, remove_code_blocks

from ccs_core.kit import require_supported

Scope = Mapping[str, str]
"""Those of `user_id`, `agent_id` and `run_id` that are set."""

METHODS = ("add", "get", "get_all", "search", "update", "delete", "delete_all", "reset")
IDS = ("agent_id", "run_id", "user_id")
_SERVER_SETTINGS = ("url", "host", "redis_url", "connection_string", "mongo_uri", "api_key")


def check() -> None:
    parts = {Memory: METHODS, AsyncMemory: METHODS, SQLiteManager: ("get_last_messages",)}
    require_supported("mem0ai", version("mem0ai"), "2.2", "3", parts)


def scope_of(fields: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(fields[name]).strip() for name in IDS if fields.get(name)}


def place_of(memory: Any) -> dict[str, Any]:
    """What tells the vector store from any other, for `claim_storage`. It has no secret in it."""
    provider, config = memory.config.vector_store.provider, memory.config.vector_store.config
    settings = vars(config) | (getattr(config.__dict__.get("client"), "init_options", None) or {})
    settings["url"] = settings.get("url") or settings.get("location")
    part = f"/{memory.collection_name}"
    if settings["url"] == ":memory:" or settings.get("path") == ":memory:":
        return {"part": part}
    if settings.get("path") and not any(map(settings.get, _SERVER_SETTINGS)):
        return {"path": Path(settings["path"]), "part": part}
    url = urlsplit(str(next(filter(None, map(settings.get, _SERVER_SETTINGS[:-1])), "")))
    database = settings.get("dbname") or (url.path if url.netloc else "")
    return {"name": f"mem0:{provider}:{database}", "server": f"mem0 on {provider}", "part": part}


def payload_of(memory: Any, id_: str) -> dict[str, Any] | None:
    found = memory.vector_store.get(vector_id=id_)
    return found.payload if found else None


def listed(memory: Any, filters: Mapping[str, str], limit: int) -> dict[str, dict[str, Any]]:
    rows = memory.vector_store.list(filters=dict(filters), top_k=limit)
    return {str(row.id): row.payload for row in main._vector_store_list_rows(rows)}


def hash_of(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


def insert(memory: Any, id_: str, scope: Scope, text: str) -> None:
    """Put a deleted memory back, under its own id."""
    now = datetime.now(UTC).isoformat()
    payload = {"data": text, "hash": hash_of(text), "created_at": now, "updated_at": now}
    payload |= {**scope, "text_lemmatized": main.lemmatize_for_bm25(text)}
    vector = memory.embedding_model.embed(text, "add")
    memory.vector_store.insert(vectors=[vector], ids=[id_], payloads=[payload])


def facts_in(reply: Any) -> list[str] | None:
    """What mem0 will make of its model's reply. None where it gives up, and says nothing."""
    text = remove_code_blocks(reply)
    for candidate in (text, extract_json(text)):
        with suppress(ValueError, AttributeError, KeyError, TypeError):
            found = json.loads(candidate, strict=False)
            facts = found["memory"] if any(found.values()) else []
            return [fact["text"] for fact in facts if fact["text"]]
    return None


def drop_messages(memory: Any, scope: Scope) -> None:
    """mem0 keeps each scope's last messages, and shows them to its model at the next `add`.

    A fact may have been said in a narrower scope than its memory's, or again in a wider one.
    """
    wanted = set(main._build_session_scope(dict(scope)).split("&")) - {""}
    with memory.db._lock, memory.db.connection as database:
        found = database.execute("SELECT DISTINCT session_scope FROM messages").fetchall()
        parts = {row: set(row[0].split("&")) for row in found}
        covered = [row for row, its in parts.items() if wanted <= its or its <= wanted]
        database.executemany("DELETE FROM messages WHERE session_scope = ?", covered)


def erase_history(memory: Any, ids: Iterable[str]) -> None:
    erase = "UPDATE history SET old_memory = NULL, new_memory = NULL WHERE memory_id = ?"
    with memory.db._lock, memory.db.connection as database:
        database.execute("PRAGMA secure_delete = ON")
        database.executemany(erase, [(id_,) for id_ in ids])
