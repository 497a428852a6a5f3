"""Whole processes: the core's import and a Claude Code hook call, against the peer's import."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, repeat
from pathlib import Path
from typing import Any

from benchmarks import peer
from benchmarks.rows import Profile, Row, Side, compare, not_run
from benchmarks.timing import Bench, Local, interleave, value
from ccs_core import CoherentVolume

_HOOK = ("-P", "-m", "ccs_adapters.claude_code")
_IMPORT = ("-c", "from ccs_core import CoherenceAdapterCore, CoherentVolume")
_STANDARD = "import dataclasses, difflib, hashlib, json, pathlib, sqlite3, threading, typing"
_EVENTS = 6


def _python(
    arguments: Sequence[str], events: Iterator[dict[str, Any]] | None = None
) -> subprocess.CompletedProcess[str]:
    unset = ("PYTHONDONTWRITEBYTECODE", "CLAUDE_PROJECT_DIR")
    done = subprocess.run(
        [sys.executable, *arguments],
        input=json.dumps(next(events)) if events else "",
        env={name: text for name, text in os.environ.items() if name not in unset},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stdout + done.stderr
    return done


def _session(file: Path) -> Iterator[dict[str, Any]]:
    """The hook's events while Claude Code reads a file and then writes it, again and again."""
    common = {"session_id": "bench", "cwd": str(file.parent)}
    file.write_text(value())
    for number in count(1):
        for tool, more in (("Read", {}), ("Write", {"content": value(number)})):
            call = {
                "tool_name": tool,
                "tool_input": {"file_path": str(file), **more},
                "tool_use_id": f"{tool}-{number}",
            }
            yield {**common, "hook_event_name": "PreToolUse", **call}
            if more:
                file.write_text(more["content"])
            yield {**common, "hook_event_name": "PostToolUse", **call}
            yield {**common, "hook_event_name": "PostToolBatch", "tool_calls": [call]}


def _elsewhere(project: Path) -> Iterator[dict[str, Any]]:
    call = {"tool_name": "Read", "tool_input": {"file_path": str(project / "main.py")}}
    common = {"session_id": "bench", "cwd": str(project), "tool_use_id": "other"}
    return repeat({**common, "hook_event_name": "PreToolUse", **call})


def _imports(arguments: Sequence[str], events: Iterator[dict[str, Any]] | None) -> Profile:
    found: Counter[str] = Counter()
    for _ in range(_EVENTS):
        report = _python(("-X", "importtime", *arguments), events).stderr
        for own, module in re.findall(r"import time: +(\d+) \| +\d+ \| +(\S+)", report):
            package = ".".join(module.split(".")[: 2 if module.startswith("ccs_") else 1])
            found[package] += int(own) / 1e6 / _EVENTS
    return found


def run(bench: Bench) -> list[Row]:
    project = bench.folder / "project"
    project.mkdir()
    events = _session(project / "CLAUDE.md")
    for _ in range(_EVENTS):
        _python(_HOOK, events)
    volume = CoherentVolume(project)
    with volume.core:
        assert volume.core.trace(volume.key("CLAUDE.md")), "The hook did not guard the file."
    if not peer.installed():
        return [not_run("Start-up", peer.ABSENT)]

    commands = {
        "A process that runs `import ccs_core`": (("-c", "import ccs_core"), None),
        "A process that imports the core and the volume": (_IMPORT, None),
        "A Claude Code hook call, on a memory file": (_HOOK, events),
        "A Claude Code hook call, on another file": (_HOOK, _elsewhere(project)),
    }
    others = [(("-c", peer.IMPORT), None), (("-c", _STANDARD), None), (("-c", ""), None)]
    contenders = [Local(partial(_python, *command)) for command in (*commands.values(), *others)]
    *ours, theirs, standard, empty = interleave(
        bench, *contenders, batch=1, batches=_EVENTS, rounds=5
    )
    baseline, rows = Side("the peer's import", theirs), []
    for (work, command), mine in zip(commands.items(), ours, strict=True):
        durability = "Ours commits to the ledger, `synchronous=FULL`" * (command[1] is events)
        row = compare(work, mine, baseline, at_most=0.3, durability=durability)
        rows.append(row.explained(partial(_imports, *command), "Time to import each package"))
    return [
        *rows,
        compare("For scale: only the standard modules that the core imports", standard, baseline),
        compare("For scale: a process that imports nothing", empty, baseline),
    ]
