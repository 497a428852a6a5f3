"""Claude Code's hook protocol: one JSON event on stdin, and at most one JSON answer on stdout.

An answer denies a call or adds context. It never allows one, which would skip the user's prompt.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ccs_adapters.claude_code.config import CONFIG, guarded_roots
from ccs_adapters.claude_code.tools import FileCall, file_call
from ccs_core.files.paths import Patterns, Root
from ccs_core.ledger import FOLDER
from ccs_core.log import keep_off_stderr
from ccs_core.protocol.errors import CoherenceError, Conflict, InvalidInput
from ccs_core.protocol.wording import NOTICE, REFUSED

if TYPE_CHECKING:
    from ccs_adapters.claude_code.conversation import Conversation
    from ccs_core.files.managed import ManagedFiles


class _Found(NamedTuple):
    conversation: "Conversation"
    key: str


def main() -> int:
    """Exits with 1 on a failure, which Claude Code shows to the user and carries on from."""
    keep_off_stderr()
    try:
        event = json.loads(sys.stdin.buffer.read())
        if not isinstance(event, dict):
            raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        print(f"ccs: the hook's input is not a JSON event: {error}.", file=sys.stderr)
        return 1
    try:
        output = answer(event)
    except (CoherenceError, OSError) as error:
        print(f"ccs: {error}", file=sys.stderr)
        return 1
    if output is not None:
        print(json.dumps(output))
    return 0


def answer(event: Mapping[str, Any]) -> dict[str, Any] | None:
    name, cwd = event.get("hook_event_name"), Path(str(event.get("cwd") or "."))
    project = Path(os.environ.get("CLAUDE_PROJECT_DIR") or cwd).absolute()
    call = file_call(event, cwd)
    fields: dict[str, str] = {}
    shown: dict[str, str] = {}
    if name == "PreToolUse" and call:
        if reason := _before(event, project, call):
            fields = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    elif name == "PostToolUse" and call:
        found = _conversation_for(event, project, call)
        if words := found and found.conversation.after(found.key, call):
            fields = {"additionalContext": words}
    elif name in ("PostToolBatch", "UserPromptSubmit"):
        words = "\n".join(_end_turn(event, project, cwd))
        fields = {"additionalContext": words} if words else {}
    elif name == "SessionStart" and (words := "\n".join(_health_warnings(project))):
        shown, fields = {"systemMessage": words}, {"additionalContext": f"{NOTICE} {words}"}
    return {**shown, "hookSpecificOutput": {"hookEventName": name, **fields}} if fields else None


def _health_warnings(project: Path) -> Iterator[str]:
    """The health gate. It only warns, since no hook can stop a session from starting."""
    from ccs_core.ledger.urls import named_url

    try:
        for root, patterns in guarded_roots(project).items():
            if (root / FOLDER).is_dir() or named_url(None):
                report = _files(root, patterns).core.health.report(counts=False)
                if not report.healthy:
                    yield str(report)
    except (CoherenceError, OSError) as error:
        yield f"Memory is unhealthy: {error}"


def _before(event: Mapping[str, Any], project: Path, call: FileCall) -> str | None:
    """The reason to deny the call. A write that can't be checked is denied too."""
    try:
        if found := _conversation_for(event, project, call):
            found.conversation.before(found.key, call)
    except Conflict as conflict:
        return str(conflict)
    except Exception as error:
        if call.use == "read" or call.path.resolve() == (project / CONFIG).resolve():
            raise
        return f"{REFUSED} the guard on memory files can't check this write. Tell the user: {error}"
    return None


def _end_turn(event: Mapping[str, Any], project: Path, cwd: Path) -> Iterator[str]:
    batch = event.get("tool_calls")
    for call in (file_call(each, cwd) for each in (batch if isinstance(batch, list) else ())):
        # Claude Code may turn down the Read of a missing file before any other hook hears of it.
        missed = call and call.use == "read" and not os.path.exists(call.path)
        if call and missed and (found := _conversation_for(event, project, call)):
            found.conversation.before(found.key, call)
    for root, patterns in guarded_roots(project).items():
        if (root / FOLDER).is_dir():  # Otherwise none of its memory files has been touched.
            conversation = _conversation(event, _files(root, patterns))
            if notice := conversation.end_turn(batch=event["hook_event_name"] == "PostToolBatch"):
                yield notice


def _conversation_for(event: Mapping[str, Any], project: Path, call: FileCall) -> _Found | None:
    """No ledger is opened for a file that isn't memory."""
    for path, patterns in guarded_roots(project).items():
        root = Root(path)
        name = root.find(call.path)
        if name is not None and Patterns(root, patterns).cover(call.path, name):
            files = _files(path, patterns)
            if key := files.key_if_managed(call.path):
                return _Found(_conversation(event, files), key)
    return None


def _files(root: Path, patterns: list[str]) -> "ManagedFiles":
    """The ledger is imported only now: that is half of a call's time, and most calls need none."""
    from ccs_core.files.managed import ManagedFiles

    return ManagedFiles(root, patterns)


def _conversation(event: Mapping[str, Any], files: "ManagedFiles") -> "Conversation":
    from ccs_adapters.claude_code.conversation import Conversation

    session, subagent = event.get("session_id"), event.get("agent_id")
    if not isinstance(session, str) or not session:
        raise InvalidInput("The hook's input has no session_id.")
    return Conversation(files, session, str(subagent) if subagent else None)
