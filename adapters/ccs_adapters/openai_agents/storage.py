"""Where a session really keeps its items, and what that place is called in the ledger."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from agents.memory import OpenAIConversationsSession

from ccs_adapters.openai_agents import seams
from ccs_core import CoherenceAdapterCore
from ccs_core.kit import ItemSequence, claim_storage, require_one_ledger, rival_of

METHODS = ("get_items", "add_items", "pop_item", "clear_session")
_KIND = "session"
_ON_A_SERVER = {"RedisSession", "MongoDBSession", "DaprSession", "OpenAIConversationsSession"}


@dataclass(eq=False)
class Place:
    core: CoherenceAdapterCore
    name: str
    """Of the storage, which may hold many sessions."""
    table: str
    conversation: str | None
    """A server-side conversation gets a new id at each clear, so it goes by its first."""
    inside: bool = False
    """We put the ledger in the storage's own database."""

    def claimed(self, storage: Any) -> "Place":
        """Raises if another ledger guards the same session."""
        if rival := rival_of(self.sequence(storage).key, self.core, self):
            require_one_ledger("This session", rival.engine, self.core.engine)
        return self

    def check_core(self, core: CoherenceAdapterCore) -> None:
        """For a session that is wrapped again."""
        if core.engine.named or not self.inside:
            require_one_ledger("This session", self.core.engine, core.engine)

    def sequence(self, storage: Any) -> ItemSequence:
        """Worked out for each call, since an app may point a session object at another chat."""
        session_id = self.conversation
        if session_id is None:
            session_id = str(getattr(storage, "session_id", ""))
        name = f"{quote(self.table, safe='')}/{quote(session_id, errors='surrogatepass')}"
        if branch := seams.branch(storage):
            name += f"#{branch}"
        label = f"session {session_id}".strip()
        return ItemSequence.named(self.core.engine, self.name, name, label)


def is_session(candidate: object) -> bool:
    has_methods = all(callable(getattr(candidate, method, None)) for method in METHODS)
    return has_methods and not isinstance(candidate, type)


def layers(session: Any) -> list[Any]:
    """The session, then each one that it wraps. The last holds the items as they are stored."""
    found = [session]
    while (inner := _inner(found[-1])) is not None and not any(inner is seen for seen in found):
        found.append(inner)
    return found


def _inner(session: object) -> Any:
    attributes = getattr(session, "__dict__", {})
    if is_session(attributes.get("underlying_session")):
        return attributes["underlying_session"]
    # Under any other name it may be a mere archive, but we must never stop above encryption.
    return next(filter(seams.encrypts, attributes.values()), None)


def locate(storage: Any, core: CoherenceAdapterCore | None, name: str | None) -> Place:
    where, table, conversation = address(storage)
    server = None
    if _is_on_a_server(storage, where):
        server = f"The session storage {where}" if where else f"A {type(storage).__name__}"
    path = where if name is None and isinstance(where, Path) else None
    name = name or (where if isinstance(where, str) else None)
    claim = claim_storage(_KIND, core, name=name, path=path, server=server)
    return Place(*claim, table, conversation).claimed(storage)


def _is_on_a_server(storage: Any, where: Path | str | None) -> bool:
    kinds = {kind.__name__ for kind in type(storage).__mro__}
    return isinstance(where, str) or bool(kinds & _ON_A_SERVER)


def address(storage: Any) -> tuple[Path | str | None, str, str | None]:
    """The file or the server (None if only this object is known to reach it), and the table."""
    if isinstance(storage, OpenAIConversationsSession):
        conversation = seams.conversation_id(storage)
        return conversation and "openai", "conversations", conversation or ""
    if found := seams.sqlalchemy_table(storage):
        url, table = found
        if url.get_backend_name() == "sqlite":
            return _file(url.database), table, None
        host = url.host or url.query.get("host", "")
        port = url.port or url.query.get("port", "")
        return f"{url.get_backend_name()}:{host}:{port}:{url.database}", table, None
    if hasattr(storage, "db_path") and hasattr(storage, "messages_table"):
        return _file(storage.db_path), storage.messages_table, None
    return None, "items", None


def _file(database: object) -> Path | None:
    path = str(database or ":memory:")
    return None if ":memory:" in path else Path(path)
