"""The `Memory` capability of `pydantic-ai-harness`, on any of its stores.

Its tools stay as they are, and run while we hold their file. An append or a replacement works from
the current text, so only a deletion can be stale.
"""

import sys
from pathlib import Path
from typing import Any, Literal

from pydantic_ai import ModelRetry, RunContext, ToolDefinition

from ccs_adapters.pydantic_ai.file_tools import is_local
from ccs_core import MISSING
from ccs_core.calls import Guard, GuardedAgent
from ccs_core.kit import NativeStore, mutex, offload, stock

_MAIN = "MEMORY.md"
_USES: dict[str, Literal["read", "edit", "forget"]] = {
    "read_memory": "read",
    "write_memory": "edit",
    "delete_memory": "forget",
}
_ALL = 2**24
"""Characters. Not far more: SQLite wraps a larger length around, and gives a few bytes."""
_GUARD = "_ccs_files"
_mutex = mutex()


def is_memory(capability: object) -> bool:
    return _is_a(capability, "Memory")


def unwrapped(capability: Any) -> Any:
    while hasattr(capability, "wrapped"):
        capability = capability.wrapped
    return capability


class _Files(NativeStore):
    advice = "Read it again with read_memory, then decide again."
    files: Any

    def load(self, item: str) -> Any:
        found = self.wait_for(self.files.read(item, max_chars=_ALL))
        return MISSING if found is None else found.content

    def store(self, item: str, value: Any) -> None:
        self.wait_for(self.files.write(item, value, expected_version=self._version(item)))

    def remove(self, item: str) -> None:
        self.wait_for(self.files.delete(item, expected_version=self._version(item)))

    def _version(self, item: str) -> str | None:
        found = self.wait_for(self.files.read(item, max_chars=1))
        return found and found.version  # type: ignore[no-any-return]

    def label(self, item: str) -> str:
        return item.rpartition("/")[2]


class Memories:
    """One run's."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._open: dict[int, tuple[_Files, str]] = {}

    async def open(self, ctx: RunContext[Any], view: GuardedAgent) -> None:
        """The main file is put into the prompt once for each run. Peers' changes get a notice."""
        for memory in filter(is_memory, map(unwrapped, ctx.capabilities.values())):
            if memory.inject_memory and not memory.defer_loading:
                files, scope = await self._files_of(ctx, memory)
                await offload(_show, view, files, f"{scope}/{_MAIN}")

    async def used_by(
        self, ctx: RunContext[Any], tool: ToolDefinition, args: dict[str, Any]
    ) -> Any:
        memory = unwrapped(ctx.capabilities.get(tool.capability_id or ""))
        use = next((use for name, use in _USES.items() if tool.name.endswith(name)), None)
        if not (use and is_memory(memory)):
            return None
        toolset: Any = sys.modules["pydantic_ai_harness.memory._toolset"]
        try:
            name = toolset.normalize_filename(args.get("file", _MAIN))
        except ModelRetry:  # Which the tool is about to raise by itself.
            return None
        files, scope = await self._files_of(ctx, memory)
        is_turned_down = use == "forget" and name == _MAIN
        return None if is_turned_down else files.used_by_a_tool(f"{scope}/{name}", use)

    async def _files_of(self, ctx: RunContext[Any], memory: Any) -> tuple[_Files, str]:
        if id(memory) not in self._open:
            store, scope = memory.resolve_scope(ctx)
            files = getattr(store, _GUARD, None)
            files = files or await offload(self._guarded, store, await _place_of(store))
            self._open[id(memory)] = files, scope
        return self._open[id(memory)]

    def _guarded(self, store: Any, place: dict[str, Any]) -> _Files:
        with _mutex:
            if not hasattr(store, _GUARD):
                core = self._guard.given_core if "path" in place else self._guard.core
                files = _Files("memory", core, **place)
                files.files = store
                setattr(store, _GUARD, files)
            return getattr(store, _GUARD)  # type: ignore[no-any-return]


def _show(view: GuardedAgent, files: _Files, item: str) -> None:
    with view.showing():
        files.writer().observe(files.head(item))


async def _place_of(store: Any) -> dict[str, Any]:
    """What tells its storage from any other, for `claim_storage`."""
    if _is_a(store, "FileMemoryStore"):
        workspace = store._workspace()
        folder = await workspace.resolve(store.directory)
        if is_local(workspace):
            Path(folder).parent.mkdir(parents=True, exist_ok=True)
            return {"path": Path(folder)}
        return {"name": f"memory:{workspace.ref}:{folder}"} if workspace.ref else {}
    if _is_a(store, "SqliteMemoryStore") and store._database is not None:
        return {"path": Path(store._database)}
    if _is_a(store, "PostgresMemoryStore"):
        return {"name": f"memory:postgres:{store._table}", "server": "A PostgresMemoryStore"}
    return {}


def _is_a(thing: object, name: str) -> bool:
    return stock.is_a(thing, "pydantic_ai_harness", name)
