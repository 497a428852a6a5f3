"""Putting the hooks into a project's settings, and taking them out, with all else kept."""

import json
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from ccs_adapters.claude_code.config import CONFIG, DEFAULT_PATTERNS, guarded_roots, read_object
from ccs_adapters.claude_code.tools import USES
from ccs_core.files import text
from ccs_core.files.disk import replace_file
from ccs_core.files.paths import Root
from ccs_core.files.patterns import Patterns
from ccs_core.protocol.errors import InvalidInput

PORTABLE_COMMAND = "ccs claude-code hook"

_SHARED, _LOCAL = Path(".claude", "settings.json"), Path(".claude", "settings.local.json")
_OURS = re.compile(rf"{PORTABLE_COMMAND}$|-m ccs_adapters\.claude_code$")


def hooks(command: str, args: Sequence[str] = ()) -> dict[str, list[dict[str, Any]]]:
    # A hook that times out lets its call through, so the ledger must give up first.
    handler = {"type": "command", "command": command, "timeout": 120}
    handlers = {"hooks": [handler | ({"args": list(args)} if args else {})]}
    return {
        "SessionStart": [handlers],
        "PreToolUse": [{"matcher": "|".join(USES), **handlers}],
        "PostToolUse": [{"matcher": "|".join(USES), **handlers}],
        "PostToolBatch": [handlers],
        "PostCompact": [handlers],
        "UserPromptSubmit": [handlers],
    }


def install(project: Path, managed: list[str], folders: list[str], *, shared: bool) -> list[Path]:
    """Returns the files that changed. All of them are checked before any is written."""
    config = read_object(project / CONFIG)
    guarded_roots(project, config)
    config["managed"] = managed or config.get("managed", list(DEFAULT_PATTERNS))
    if folders:
        config["folders"] = list(dict.fromkeys([*config.get("folders", ()), *folders]))
    Patterns(Root(project), config["managed"])
    contents = _without_our_hooks(project)
    events = contents[project / (_SHARED if shared else _LOCAL)].setdefault("hooks", {})
    for name, groups in (hooks(PORTABLE_COMMAND) if shared else _hooks_with_this_python()).items():
        events.setdefault(name, []).extend(groups)
    return _save({project / CONFIG: config, **contents})


def _hooks_with_this_python() -> dict[str, list[dict[str, Any]]]:
    """On Windows the shell may be PowerShell, which takes a quoted path for a string.

    With `args` there is no shell. An older Claude Code lacks them, so no other path gets them.
    """
    python = Path(sys.executable).as_posix()
    args = ("-P", "-m", "ccs_adapters.claude_code")  # With -P, no project's module shadows ours.
    if PureWindowsPath(python).drive and shlex.quote(python) != python:
        return hooks(python, args)
    return hooks(shlex.join([python, *args]))


def uninstall(project: Path) -> list[Path]:
    return _save(_without_our_hooks(project))


def _without_our_hooks(project: Path) -> dict[Path, dict[str, Any]]:
    """Both settings files: with our hooks in both, each would run twice."""
    contents = {path: read_object(path) for path in (project / _SHARED, project / _LOCAL)}
    for path, settings in contents.items():
        events = settings.get("hooks", {})
        if not isinstance(events, dict) or not all(isinstance(v, list) for v in events.values()):
            raise InvalidInput(f'"hooks" in {path} must map each event to a list.')
        for name, groups in list(events.items()):
            kept = [group for group in groups if not _emptied(group)]
            if len(kept) < len(groups):
                events[name] = kept
                if not kept:
                    del events[name]
                if not events:
                    del settings["hooks"]
    return contents


def _emptied(group: Any) -> bool:
    """Take our handlers out of a group, and say whether that left it with none."""
    match group:
        case {"hooks": list(handlers)} if handlers:
            handlers[:] = [handler for handler in handlers if not _is_ours(handler)]
            return not handlers
    return False


def _is_ours(handler: Any) -> bool:
    match handler:
        case {"args": [*_, "-m", "ccs_adapters.claude_code"]}:
            return True
    return isinstance(handler, dict) and bool(_OURS.search(str(handler.get("command"))))


def _save(contents: dict[Path, dict[str, Any]]) -> list[Path]:
    changed = [path for path, content in contents.items() if content != read_object(path)]
    for path in changed:
        try:
            old = path.read_bytes() if path.exists() else b""
            indent = re.search(r"\n([ \t]+)\S", str(text.content_of(old)))
            new = json.dumps(contents[path], indent=indent[1] if indent else 2, ensure_ascii=False)
            new = new.encode(errors="backslashreplace").decode()
            replace_file(path.resolve(), text.rendered(new + "\n", old))
        except OSError as error:
            raise InvalidInput(f"{path} can't be written: {error.strerror}.") from error
    return changed
