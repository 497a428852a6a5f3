"""Files that are kept in a graph's state, when parallel tasks each hand them back.

Each subagent starts from the same files, and returns them all. The reducer keeps the last copy of
each, even a copy that was never touched. So before a step's writes are applied, we add one more,
in which each file has everyone's changes.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from langgraph.channels import BaseChannel

from ccs_adapters.langgraph.runs import Graph
from ccs_core.calls import Guard
from ccs_core.kit import Author, clip, keep_off_loop, name_loss, quote, quoted_block, with_both

_QUOTED_CHARS = 2000


def file_channels(channels: Mapping[str, object]) -> list[str]:
    """Those that take several writes in one step. Any other makes LangGraph raise."""
    return [
        name
        for name, channel in channels.items()
        if name.endswith("files")
        and isinstance(channel, BaseChannel)
        and (hasattr(channel, "operator") or hasattr(channel, "reducer"))
    ]


def keep_all_changes(graph: Graph, guard: Guard, channels: Sequence[str]) -> None:
    for channel in channels:
        before, writes = graph.loop.step_writes(channel)
        writes = [files for files in writes if isinstance(files, Mapping)]
        if len(writes) < 2 or not isinstance(before or {}, Mapping):
            continue
        mended = {}
        for path in {path: None for files in writes for path in files}:
            copies, base = [f[path] for f in writes if path in f], (before or {}).get(path)
            if changed := [copy for copy in copies if copy != base]:
                report = partial(_report, graph, guard, str(path))
                if (kept := _with_all(str(path), base, changed, report)) != copies[-1]:
                    mended[path] = kept
                    if guard.core.engine.policy.observe_only:
                        report(None, merged=False)
        if mended and not guard.core.engine.policy.observe_only:
            graph.loop.add_last_write(channel, mended)


def _with_all(path: str, base: Any, changed: list[Any], report: Callable[..., None]) -> Any:
    kept, *later = changed
    for file in later:
        theirs, mine = _text(kept), _text(file)
        both = with_both(_text(base), theirs, mine, path) if theirs and mine else None
        if both is not None and both != mine:
            file = _with_text(file, both)
            report(None, merged=True)
        elif both is None and _content(kept) not in (None, _content(file)):
            report(_content(kept), merged=False)
        kept = file
    return kept


def _report(graph: Graph, guard: Guard, path: str, lost: Any, *, merged: bool) -> None:
    engine, words = guard.core.engine, f"Parallel calls both changed {quote(path)}"
    if merged:
        graph.tell(f"{words}. Their changes were merged, so it has both.")
        return
    fix = "Turn observe_only off: they are then merged."
    if lost is not None:
        fix = "Give parallel subagents a file each, or keep the files in a guarded store."
        version = quoted_block("The version that it lacks", clip(str(lost), _QUOTED_CHARS))
        graph.tell(f"{words}, and only the last one's change is saved. Add the other.{version}")
    said = (
        f"Parallel tasks each handed back the state's file {quote(path)}, and one's change is lost."
    )
    author = Author(graph.name, graph.run.id)
    keep_off_loop(partial(name_loss, engine, author, path, said, fix, value=lost))


def _content(file: Any) -> Any:
    return file.get("content") if isinstance(file, Mapping) else file


def _text(file: Any) -> str | None:
    """A file is text, or a record whose `content` is text or a list of lines."""
    content = _content(file)
    if isinstance(file, Mapping) and file.get("encoding") == "base64":
        return None
    if isinstance(content, list) and all(isinstance(line, str) for line in content):
        return "\n".join(content)
    return content if isinstance(content, str) else None


def _with_text(file: Any, text: str) -> Any:
    content = text.split("\n") if isinstance(_content(file), list) else text
    return {**file, "content": content} if isinstance(file, Mapping) else content
