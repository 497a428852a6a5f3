"""Where Claude Code keeps memory, for a session that began in some folder.

A file has to be under the same root for every session, or they would not share its versions:

    ~/.claude/projects/<project>/memory    auto memory
    ~/.claude                              the user's CLAUDE.md, rules and subagents' memory
    a worktree, and the project            from its top, wherever in it the session began
    each folder above the project          its CLAUDE.md
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ccs_adapters.claude_code.config import CONFIG, guarded_roots, read_object
from ccs_core.files.paths import Root
from ccs_core.files.patterns import Patterns
from ccs_core.protocol.errors import InvalidInput

INDEX = "MEMORY.md"
INSTRUCTIONS = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")

_USERS = ["CLAUDE.md", "rules/**", "agent-memory/**"]
_POLICIES = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_LONGEST_NAME = 200
"""A longer name for a project is cut short, and ends in a hash."""


class Places:
    def __init__(self, event: Mapping[str, Any]) -> None:
        self.cwd = Path(os.path.realpath(str(event.get("cwd") or ".")))
        self.start = Path(os.path.realpath(os.environ.get("CLAUDE_PROJECT_DIR") or self.cwd))
        self.home = Path(os.path.realpath(os.environ.get("CLAUDE_CONFIG_DIR") or _default_home()))
        self._transcript = Path(str(event.get("transcript_path") or ""))
        self._top = _top_of(self.start)
        self._main = self._top and _main_checkout(self._top)
        configured = (one for one in _up_to(self.start, self._top) if (one / CONFIG).is_file())
        self.project = next(configured, None) or self._top or self.start
        configs = (one / CONFIG for one in (self.project, self._main) if one)
        self.config = next(filter(os.path.exists, configs), self.project / CONFIG)

    def roots(self, file: Path | None = None) -> dict[Path, list[str]]:
        """Each with its patterns. Of those that cover a file, the first has it.

        `file` may be in another project's auto memory, in another worktree, or behind a link.
        """
        given, file = file, file and Path(os.path.realpath(file))
        *folders, (_, patterns) = guarded_roots(self.config.parents[1]).items()
        roots: dict[Path, list[str]] = {}

        def add(root: Path, *more: str) -> None:
            roots.setdefault(root, []).extend(more)

        for folder, whole in folders:
            add(Path(os.path.realpath(folder)), *whole)
        others = (one for one in (file.parents if file else ()) if self._is_auto_memory(one))
        for folder in (*self.auto_memory, *others):
            inside = folder.is_relative_to(self.project) and not self._is_auto_memory(folder)
            add(self.project, _from(self.project, folder, "**")) if inside else add(folder, "**")
        add(self.home, *_USERS)
        for checkout in self._checkouts(file):
            add(checkout, *patterns)
        add(self.project, *(_from(self.project, self.start, pattern) for pattern in patterns))
        for folder in self.project.parents:
            root = self._top if self._top and folder.is_relative_to(self._top) else folder
            if os.access(root, os.W_OK):
                add(root, *(_from(root, folder, name) for name in INSTRUCTIONS))
        if given and file and any(_is_linked(given, file, *root) for root in roots.items()):
            add(root := _top_of(file.parent) or file.parent, _from(root, file, "").rstrip("/"))
        return roots

    def _checkouts(self, file: Path | None) -> Iterator[Path]:
        """The innermost first: Claude Code makes its worktrees inside the project."""
        for top in map(_top_of, [file.parent, self.cwd] if file else [self.cwd]):
            if top and top != self._top and _main_checkout(top) == self._main:
                yield top
        yield self.project
        if self._main and self._main != self._top:
            yield self._main

    @cached_property
    def auto_memory(self) -> list[Path]:
        """The session's own. All of a repository's subfolders and worktrees share one."""
        chosen = self.setting("autoMemoryDirectory")
        if isinstance(chosen, str) and os.path.isabs(chosen := os.path.expanduser(chosen)):
            return [Path(os.path.realpath(chosen))]
        projects, named = self.home / "projects", os.environ.get("CLAUDE_CODE_PROJECT_DIR_NAME")
        name = named or re.sub(r"[^A-Za-z0-9]", "-", str(self._main or self.start))
        found = [projects / name / "memory", self._transcript.parent / "memory"]
        if len(name) > _LONGEST_NAME:
            found[:1] = projects.glob(f"{name[:_LONGEST_NAME]}*/memory")
        return [one for one in found if self._is_auto_memory(one) and one.is_dir()][:1]

    def _is_auto_memory(self, folder: Path) -> bool:
        return folder.name == "memory" and folder.parent.parent == self.home / "projects"

    def setting(self, name: str) -> object:
        files = [Path(folder, "managed-settings.json") for folder in _POLICIES]
        files += [one / ".claude/settings.local.json" for one in (self._main, self.start) if one]
        for file in (*files, self.start / ".claude/settings.json", self.home / "settings.json"):
            with suppress(InvalidInput):  # Claude Code tells of that itself.
                if (value := read_object(file).get(name)) is not None:
                    return value
        return None

    def loaded_at_start(self) -> list[Path]:
        """What is in a session's first prompt, and is put back after each compaction."""
        folders = (self.start, *self.start.parents)
        files = [self.home / "CLAUDE.md", *(one / name for one in folders for name in INSTRUCTIONS)]
        is_off = os.environ.get("CLAUDE_CODE_DISABLE_AUTO_MEMORY") == "1"
        if not is_off and self.setting("autoMemoryEnabled") is not False:
            files += [folder / INDEX for folder in self.auto_memory]
        return [] if self.setting("claudeMdExcludes") else list(filter(os.path.isfile, files))


def _is_linked(given: Path, real: Path, root: Path, patterns: list[str]) -> bool:
    """Whether the path is memory as it is spelled, and leads elsewhere, as shared rules do."""
    if given == real or not given.is_relative_to(root):
        return False
    return Patterns(Root(root), patterns).match(given.relative_to(root).as_posix())


def _default_home() -> str:
    return os.path.expanduser("~/.claude")


def _from(root: Path, folder: Path, pattern: str) -> str:
    return "/".join([*map(glob.escape, folder.relative_to(root).parts), pattern])


def _up_to(start: Path, top: Path | None) -> Iterator[Path]:
    yield start
    for folder in start.parents:
        if folder == Path.home() or (top and not folder.is_relative_to(top)):
            return
        yield folder


def _top_of(folder: Path) -> Path | None:
    """A home folder that is kept in git is no project's top."""
    return next((one for one in _up_to(folder, None) if os.path.exists(one / ".git")), None)


def _main_checkout(top: Path) -> Path:
    """A worktree's `.git` is a file, which reads "gitdir: <main>/.git/worktrees/<name>"."""
    with suppress(OSError, ValueError):
        own = top / (top / ".git").read_text("utf-8").removeprefix("gitdir:").strip()
        if own.parent.name == "worktrees":
            return Path(os.path.realpath(own.parents[2]))
    return top
