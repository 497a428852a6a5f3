"""A project's `.claude/ccs.json`: which files are memory."""

import json
from pathlib import Path
from typing import Any

from ccs_core.files import text
from ccs_core.protocol.errors import InvalidInput

CONFIG = Path(".claude", "ccs.json")
_FIRST_DEFAULTS = (
    "**/CLAUDE.md",
    "**/CLAUDE.local.md",
    "**/AGENTS.md",
    "**/MEMORY.md",
    "memory/**",
    ".claude/agent-memory/**",
)
"""An older `install` wrote these out. They stand for the defaults, whatever those are."""
DEFAULT_PATTERNS = (*_FIRST_DEFAULTS, ".claude/agent-memory-local/**", ".claude/rules/**")


def read_object(path: Path) -> dict[str, Any]:
    """A JSON file as any editor saves it. A missing or blank one is empty."""
    try:
        content = text.as_text(str(path), text.content_of(path.read_bytes()))
        found = json.loads(content) if content.strip() else {}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise InvalidInput(f"{path} can't be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(found, dict):
        raise InvalidInput(f"{path} must hold a JSON object.")
    return found


def guarded_roots(project: Path, config: dict[str, Any] | None = None) -> dict[Path, list[str]]:
    """Each root with its patterns: first the folders that are guarded whole, then the project.

    Without `config`, it is read from the project.
    """
    config = read_object(project / CONFIG) if config is None else config
    for name, value in config.items():
        if name not in ("managed", "folders"):
            raise InvalidInput(f'{project / CONFIG} has {name!r}; use "managed" or "folders".')
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise InvalidInput(f'"{name}" in {project / CONFIG} must be a list of strings.')
    roots = {project / Path(folder).expanduser(): ["**"] for folder in config.get("folders", ())}
    managed = tuple(config.get("managed", DEFAULT_PATTERNS))
    whole = roots.pop(project, None)
    return roots | {
        project: whole or list(DEFAULT_PATTERNS if managed == _FIRST_DEFAULTS else managed)
    }
