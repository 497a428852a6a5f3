"""The artifact and memory services."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any
from urllib.parse import unquote

from google.genai import types

from ccs_adapters.google_adk import seams
from ccs_adapters.google_adk.sessions import item_of
from ccs_core import MISSING
from ccs_core.calls import Guard
from ccs_core.kit import Author, NativeStore, acting, mutex, name_loss, offload, suspect_rivals

_GUARD = "_ccs_guard"
_TEXT = ("text/", "application/json")
_mutex = mutex()

loading: "ContextVar[list[tuple[Artifacts, dict[str, Any]]] | None]" = ContextVar(
    "ccs_adk_loading", default=None
)
"""What an agent loads outside its tools, as for `{artifact.name}` in its instructions."""


def guard_services(artifacts: Any, memory: Any, guard: Guard) -> None:
    """An `AgentTool`'s artifacts are forwarded to its caller's service, which has the guard."""
    with _mutex:
        if artifacts and not (
            hasattr(artifacts, _GUARD) or seams.is_a(artifacts, "ForwardingArtifactService")
        ):
            vars(artifacts)[_GUARD] = Artifacts(artifacts, guard)
        if memory and not hasattr(memory, _GUARD):
            vars(memory)[_GUARD] = Recall(memory, guard)


class Artifacts(NativeStore):
    """An item is `app/user/session/name`. Only tools are judged: the app's own calls pass."""

    advice = "Load it again, then make your change to what it holds now."

    def __init__(self, service: Any, guard: Guard) -> None:
        place = seams.place_of(service)
        super().__init__("artifacts", guard.given_core if "path" in place else guard.core, **place)
        self._load, self._save = service.load_artifact, service.save_artifact
        self._delete = service.delete_artifact
        vars(service).update(  # The in-memory one is a pydantic model, and takes no `setattr`.
            load_artifact=self._on_load,
            save_artifact=self._on_save,
            delete_artifact=self._on_delete,
        )

    async def _on_load(self, *, version: int | None = None, **where: Any) -> Any:
        part = await self._load(version=version, **where)
        if version is None:
            read = {_item(where): _value(part)}
            if acting.get():
                await offload(self.saw, read)
            elif (loaded := loading.get()) is not None:
                loaded.append((self, read))
        return part

    async def _on_save(self, *, artifact: Any, custom_metadata: Any = None, **where: Any) -> Any:
        save: Callable[..., Any] = partial(self._save, custom_metadata=custom_metadata, **where)
        part = types.Part.model_validate(artifact) if isinstance(artifact, dict) else artifact
        if not acting.get():
            return await save(artifact=artifact)
        value = _value(part)

        def apply(final: Any) -> Any:
            return self.wait_for(save(artifact=artifact if final == value else _like(part, final)))

        return await offload(self.save, _item(where), value, apply)

    async def _on_delete(self, **where: Any) -> None:
        force = acting.get() is None
        await offload(
            self.save,
            _item(where),
            MISSING,
            lambda _: self.wait_for(self._delete(**where)),
            force=force,
        )

    def load(self, item: str) -> Any:
        return _value(self.wait_for(self._load(**_where(item))))

    def store(self, item: str, value: Any) -> None:
        last = self.wait_for(self._load(**_where(item)))
        self.wait_for(self._save(artifact=_like(last, value), **_where(item)))

    def remove(self, item: str) -> None:
        self.wait_for(self._delete(**_where(item)))

    def label(self, item: str) -> str:
        return str(_where(item)["filename"])


def _item(where: dict[str, Any]) -> str:
    session = "" if where["filename"].startswith("user:") else where.get("session_id") or ""
    parts = (where["app_name"], where["user_id"], session, where["filename"])
    return item_of(*parts)


def _where(item: str) -> dict[str, Any]:
    app, user, session, name = map(unquote, item.split("/"))
    return {"app_name": app, "user_id": user, "session_id": session or None, "filename": name}


def _value(part: types.Part | None) -> Any:
    """Text where it is text, so that two changes can merge."""
    if part is None:
        return MISSING
    if part.inline_data is None:
        return (
            part.text if part.text is not None else part.model_dump(mode="json", exclude_none=True)
        )
    data = part.inline_data.data or b""
    is_text = (part.inline_data.mime_type or "").startswith(_TEXT)
    return data.decode(errors="surrogateescape") if is_text else data


def _like(part: types.Part | None, value: Any) -> types.Part:
    if isinstance(value, dict):
        return types.Part.model_validate(value)
    data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
    if part and part.inline_data:
        return types.Part(inline_data=part.inline_data.model_copy(update={"data": data}))
    if isinstance(value, str):
        return types.Part(text=value)
    return types.Part.from_bytes(data=data, mime_type="application/octet-stream")


class Recall:
    """The memory service only adds, except that the in-memory one replaces a session's events."""

    def __init__(self, service: Any, guard: Guard) -> None:
        self._service, self._engine = service, guard.core.engine
        self._newest: dict[tuple[str, str, str], float] = {}
        vars(service)["search_memory"] = partial(self._search, service.search_memory)
        if seams.is_a(service, "InMemoryMemoryService"):
            service.add_session_to_memory = partial(self._add, service.add_session_to_memory)

    async def _add(self, replace: Any, session: Any) -> None:
        where = session.app_name, session.user_id, session.id
        newest = self._newest[where] = max(self._newest.get(where, 0), session.last_update_time)
        if session.last_update_time >= newest:
            await replace(session)
        elif self._engine.policy.observe_only:
            said = f"An older copy of the session {where[2]!r} replaced a newer one in memory."
            fix = "Turn observe_only off: the newer events then stay."
            await offload(name_loss, self._engine, _author(), "/".join(where), said, fix)
            await replace(session)
        else:
            await self._service.add_events_to_memory(
                app_name=where[0], user_id=where[1], session_id=where[2], events=session.events
            )

    async def _search(self, search: Any, **query: Any) -> Any:
        found = await search(**query)
        hits = {
            f"memory {one.id or one.timestamp}": " ".join(
                p.text or "" for p in one.content.parts or ()
            )
            for one in found.memories
        }
        suspect_rivals(self._engine, _author(), hits)
        return found


def _author() -> Author:
    agent = getattr(acting.get(), "agent", None)
    return agent.author if agent else Author("application", "memory")
