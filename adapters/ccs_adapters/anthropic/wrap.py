"""The adapter's two public functions."""

import glob
import os
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from anthropic.tools import memory

from ccs_adapters.anthropic import seams
from ccs_adapters.anthropic.guarded import GuardedTool, stock_tool
from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.calls import Guard
from ccs_core.kit import Coverage, Entry, StalePolicy, announce, check_label

T = TypeVar("T", bound=memory.BetaAbstractMemoryTool | memory.BetaAsyncAbstractMemoryTool)

_METHODS = ("call", "execute")
_LOCAL = (memory.BetaLocalFilesystemMemoryTool, memory.BetaAsyncLocalFilesystemMemoryTool)


def coherent(
    tool: T,
    *,
    root: str | os.PathLike[str] | None = None,
    name: str | None = None,
    core: CoherenceAdapterCore | None = None,
    session: str | None = None,
    on_stale_write: StalePolicy | None = None,
    on_unguarded: Literal["warn", "raise", "ignore"] | None = None,
) -> T:
    """Guard a memory tool in place, and return it. Wrapping again adds options.

    `root` is for a class of your own: the folder that it shows as /memories. `name` is the
    writer's, in histories and refusals.
    """
    seams.check()
    _check_kind(tool)
    earlier = _guard_on(tool)
    if name is not None:
        check_label("name=", name)
    if earlier and root is None:
        files, known = None, earlier.stock
    elif folder := _folder_of(tool, root):
        files = f"{glob.escape(folder.name)}/**"
        known = stock_tool(folder, replaces=not isinstance(tool, _LOCAL))
    else:
        raise InvalidInput(
            f"We can't tell where a {type(tool).__name__} keeps its files. If that is a folder, "
            "pass it as root=. If it is a database, read and write that through guard_store(...)."
        )
    options: dict[str, Any] = {"on_stale_write": on_stale_write, "on_unguarded": on_unguarded}
    core = core or (earlier.guard.given_core if earlier else None)
    guard = Guard(core=core, session=session, files=files, **options)
    guard = earlier.guard.combined(guard) if earlier else guard
    guarded = GuardedTool(guard, name or (earlier.name if earlier else "claude"), known)
    run = guarded.run if isinstance(tool, memory.BetaAbstractMemoryTool) else guarded.arun
    for method in _METHODS:
        original = getattr(tool, method)
        vars(tool)[method] = partial(run, original.args[0] if earlier else original)
    announce(guard, coverage(tool))
    return tool


def coverage(tool: memory.BetaAbstractMemoryTool | memory.BetaAsyncAbstractMemoryTool) -> Coverage:
    """Whether its files are guarded, or else the line that would guard them."""
    _check_kind(tool)
    folder = _folder_of(tool, None)
    what = f"the files in {folder or '/memories'}"
    line = f"tool = coherent(tool{'' if folder else ', root=...'})"
    bare = Entry(what, "unguarded", "a command can undo a peer's change", line)
    return Coverage("the memory tool", [Entry(what, "guarded") if _guard_on(tool) else bare])


def _check_kind(tool: object) -> None:
    if not isinstance(tool, memory.BetaAbstractMemoryTool | memory.BetaAsyncAbstractMemoryTool):
        raise InvalidInput(
            f"This takes the SDK's memory tool, such as a BetaLocalFilesystemMemoryTool, not "
            f"{type(tool).__name__}."
        )


def _guard_on(tool: object) -> GuardedTool | None:
    owner = getattr(getattr(vars(tool).get("call"), "func", None), "__self__", None)
    return owner if isinstance(owner, GuardedTool) else None


def _folder_of(tool: object, root: object) -> Path | None:
    folder = getattr(tool, "memory_root", None) if root is None else root
    return Path(os.path.abspath(folder)) if isinstance(folder, str | os.PathLike) else None
