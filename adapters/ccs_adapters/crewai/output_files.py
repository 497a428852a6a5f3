"""A task's `output_file`, which CrewAI replaces with the task's answer, whatever it holds by then.

If it has changed since the task began, and the answer builds on what it held, the two are merged.
Otherwise the answer wins, as it must for the crew to end. The other text is then kept, and named.
"""

from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from ccs_core.kit import Author, Engine, log, name_loss, quote, with_both

_CHARS = 16 * 1024 * 1024


class _Start(NamedTuple):
    task: Any
    engine: Engine
    author: Author
    text: str | None
    """What the file held."""


_start: ContextVar[_Start | None] = ContextVar("ccs_crewai_output_file", default=None)


def begin(task: Any, engine: Engine, author: Author) -> None:
    """As an agent begins the task. A guardrail may have it begin again, in the same run."""
    if getattr(task, "output_file", None):
        start = _start.get()
        if not (start and start.task is task and start.author == author):
            _start.set(_Start(task, engine, author, _read(_path_of(task))))


def save(original: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    start = _start.get()
    if start is None or start.task is not task:
        return original(task, *args, **kwargs)
    _start.set(None)
    path = _path_of(task)
    with start.engine.ledger.locks.hold([f"\x1foutput {path}"]):
        theirs = _read(path)
        result = original(task, *args, **kwargs)
        if theirs and theirs != start.text and (mine := _read(path)) is not None:
            _keep_both(start, path, theirs, mine, lambda text: original(task, text))
    return result


def _keep_both(start: _Start, path: Path, theirs: str, mine: str, write: Any) -> None:
    both = with_both(start.text, theirs, mine, path.name)
    if both == mine:
        return
    fix = "Give each run a file of its own, as in output_file='report-{topic}.md'."
    if both is not None and _builds_on(start.text, mine) and _builds_on(start.text, theirs):
        if not start.engine.policy.observe_only:
            write(both)
            log.info("%s had changed since its task began, and has both changes now.", path)
            return
        fix = "Turn observe_only off: the two are then merged."
    said = f"A task's answer replaced {quote(start.task.output_file)}, which changed while it ran."
    name_loss(start.engine, start.author, start.task.output_file, said, fix, value=theirs)


def _builds_on(old: str | None, new: str) -> bool:
    """Two reports that were each written afresh would make nonsense together."""
    lines = {line.strip() for line in (old or "").splitlines()} - {""}
    return 2 * len(lines & {line.strip() for line in new.splitlines()}) > len(lines)


def _path_of(task: Any) -> Path:
    return Path(task.output_file).expanduser().resolve()


def _read(path: Path) -> str | None:
    """None for a device or a pipe too, which a read could hang on."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(_CHARS)
    return None
