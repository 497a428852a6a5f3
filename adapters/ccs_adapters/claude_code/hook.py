"""Claude Code's hook protocol: one JSON event on stdin, and at most one JSON answer on stdout.

An answer denies a call or adds context. It never allows one, which would skip the user's prompt.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ccs_adapters.claude_code.places import Places
from ccs_adapters.claude_code.tools import FileCall, file_call
from ccs_core.files.paths import Root
from ccs_core.files.patterns import Patterns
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
    name, places = event.get("hook_event_name"), Places(event)
    call = file_call(event, places.cwd)
    words: list[str | None] = []
    shown: dict[str, str] = {}
    if name == "PreToolUse" and call and (reason := _before(event, places, call)):
        denial = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": name, **denial}}
    if name == "PostToolUse" and call and (found := _conversation_for(event, places, call.path)):
        words = [found.conversation.after(found.key, call)]
    elif name in ("PostToolBatch", "UserPromptSubmit"):
        words = [*_end_turn(event, places)]
    elif name == "PostCompact" and event.get("agent_id"):  # A subagent has no SessionStart.
        _session_start({**event, "source": "compact"}, places)
    elif name == "SessionStart":
        if warnings := "\n".join(_health_warnings(places)):
            shown, words = {"systemMessage": warnings}, [f"{NOTICE} {warnings}"]
        with suppress(CoherenceError, OSError) if warnings else nullcontext():
            words += _session_start(event, places)
    if context := "\n".join(filter(None, words)):
        return {
            **shown,
            "hookSpecificOutput": {"hookEventName": name, "additionalContext": context},
        }
    return None


def _health_warnings(places: Places) -> Iterator[str]:
    """The health gate. It only warns, since no hook can stop a session from starting."""
    from ccs_core.ledger.urls import named_url

    try:
        roots = _in_use(places)
        if named_url(None):  # They all have that one ledger.
            roots = {places.project: places.roots()[places.project]}
        for root, patterns in roots.items():
            report = _files(root, patterns).core.health.report(counts=False)
            if not report.healthy:
                yield str(report)
    except (CoherenceError, OSError) as error:
        yield f"Memory is unhealthy: {error}"


def _session_start(event: Mapping[str, Any], places: Places) -> list[str]:
    from ccs_adapters.claude_code.session_start import compacted, started

    if event.get("source") in ("resume", "fork"):  # The chat still has the old copies.
        return []
    is_compact, words = event.get("source") == "compact", []
    loaded: dict[Path, list[Path]] = {root: [] for root in (_in_use(places) if is_compact else ())}
    roots = places.roots()
    for file in places.loaded_at_start():
        roots |= (its := places.roots(file))
        if root := _root_of(its, file):
            loaded.setdefault(root, []).append(file)
    for root, paths in loaded.items():
        files = _files(root, roots[root])
        keys = filter(None, map(files.key_if_managed, paths))
        words += [*(compacted if is_compact else started)(_conversation(event, files), keys)]
    return words


def _before(event: Mapping[str, Any], places: Places, call: FileCall) -> str | None:
    """The reason to deny the call. A write that can't be checked is denied too."""
    try:
        if found := _conversation_for(event, places, call.path):
            found.conversation.before(found.key, call)
    except Conflict as conflict:
        return str(conflict)
    except Exception as error:
        if call.use == "read" or call.path.resolve() == places.config.resolve():
            raise
        return f"{REFUSED} the guard on memory files can't check this write. Tell the user: {error}"
    return None


def _end_turn(event: Mapping[str, Any], places: Places) -> Iterator[str | None]:
    batch = event.get("tool_calls")
    named = (file_call(one, places.cwd) for one in (batch if isinstance(batch, list) else ()))
    for call in (calls := list(filter(None, named))):
        # Claude Code may turn down the Read of a missing file before any other hook hears of it.
        missed = call.use == "read" and not os.path.exists(call.path)
        if missed and (found := _conversation_for(event, places, call.path)):
            found.conversation.before(found.key, call)
    touched = [call.path for call in calls]
    for root, patterns in _in_use(places, touched).items():
        conversation = _conversation(event, _files(root, patterns))
        yield conversation.end_turn(batch=event["hook_event_name"] == "PostToolBatch")


def _in_use(places: Places, files: Sequence[Path] = ()) -> dict[Path, list[str]]:
    """Without the roots in which no memory file has been touched."""
    roots = {root: its for file in (None, *files) for root, its in places.roots(file).items()}
    return {root: its for root, its in roots.items() if any((root / FOLDER).glob("volume*"))}


def _conversation_for(event: Mapping[str, Any], places: Places, file: Path) -> _Found | None:
    """No ledger is opened for a file that isn't memory."""
    roots = places.roots(file)
    if root := _root_of(roots, file):
        files = _files(root, roots[root])
        if key := files.key_if_managed(file):
            return _Found(_conversation(event, files), key)
    return None


def _root_of(roots: Mapping[Path, list[str]], file: Path) -> Path | None:
    for path, patterns in roots.items():
        name = (root := Root(path)).find(file)
        if name is not None and Patterns(root, patterns).cover(file, name):
            return path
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
