"""What Claude Code's file tools do with their inputs."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ccs_core.files.text import clean

USES: dict[str, Literal["read", "write", "edit"]] = {
    "Read": "read",
    "Write": "write",
    "Edit": "edit",
    "MultiEdit": "edit",
    "NotebookEdit": "edit",
}


class FileCall(NamedTuple):
    use: Literal["read", "write", "edit"]
    path: Path
    inputs: Mapping[str, Any]
    tool: str
    response: object = None

    def shown(self, text: str) -> str:
        """The part of the file's text that a `Read` gave. A long file comes as its first page."""
        match self.response:
            case {"file": {"content": str(content)}}:
                return content
        offset, limit = (str(self.inputs.get(name)) for name in ("offset", "limit"))
        lines = text.split("\n")[max(int(offset) - 1, 0) if offset.isdecimal() else 0 :]
        return "\n".join(lines[: int(limit) if limit.isdecimal() else None])

    def result(self, before: object) -> str | None:
        """What the file will hold if it held `before`, or None if there is no telling."""
        if self.use == "write":
            content = self.inputs.get("content")
            return clean(content) if isinstance(content, str) else None
        text = "" if before is None else before
        edits = self.inputs.get("edits")
        for edit in edits if isinstance(edits, list) else [self.inputs]:
            match text, edit:
                case str(now), {"old_string": str(old), "new_string": str(new)} if old in now:
                    text = now.replace(old, new, -1 if edit.get("replace_all") else 1)
                case _:
                    return None
        return clean(text) if isinstance(text, str) else None

    def proposal(self, before: object) -> tuple[str, bytes]:
        """The operation and the content to keep if the call is refused."""
        if (result := self.result(before)) is None:
            return "call", json.dumps(self.inputs).encode()
        return self.use, result.encode(errors="backslashreplace")


def file_call(event: Any, cwd: Path) -> FileCall | None:
    match event:
        case {
            "tool_name": str(tool),
            "tool_input": {"file_path": str(path)} | {"notebook_path": str(path)} as inputs,
        } if tool in USES and path:
            file = (cwd / os.path.expanduser(path)).absolute()
            return FileCall(USES[tool], file, inputs, tool, event.get("tool_response"))
    return None
