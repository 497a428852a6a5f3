"""The parts of the benchmark. Each runs in a new process and an empty folder."""

import json
import os
import platform
import sqlite3
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from benchmarks import disks
from benchmarks.timing import Bench

ROOT = Path(__file__).parents[1]
SPEED = ("sqlite", "postgres", "store", "files", "steps", "startup")
PARTS = (*SPEED, "growth", "diagnosis", "tokens", "conflicts", "change-rate")
ON_EVERY_DISK = ("sqlite", "store", "files")

_PACKAGES = (
    *("crewai", "autogen-agentchat", "autogen", "openai-agents", "langgraph", "pydantic-ai-slim"),
    *("google-adk", "agent-coherence"),
)
_ENVIRONMENT = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TESTING": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYTHONHASHSEED": "0",
}


def run_part(part: str, *, quick: bool) -> dict[str, Any]:
    """Raises `CalledProcessError` once the part has printed what went wrong."""
    wanted = disks.available() if part in ON_EVERY_DISK else [disks.OWN]
    runs = {disk: _run_on(disk, part, quick) for disk in wanted}
    found = {"machine": machine(), "result": runs[disks.OWN]["result"]}
    if part in ON_EVERY_DISK:
        for run in runs.values():
            run["result"] = [row | {"profile": []} for row in run["result"] if row["cpu"]]
        found["disks"] = runs
    return found


def _run_on(disk: str, part: str, quick: bool) -> Any:
    with disks.folder_on(disk) as (folder, for_disk):
        # Nothing of the user's may redirect a ledger or the peer's coordinator.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("CCS_")}
        environment |= (
            _ENVIRONMENT
            | for_disk
            | {
                "CREWAI_STORAGE_DIR": str(Path(folder, "crewai")),
                "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])),
                "no_proxy": f"127.0.0.1,{os.getenv('no_proxy') or os.getenv('NO_PROXY', '')}",
            }
        )
        command = [sys.executable, "-m", __name__, part, disk, *["quick"] * quick]
        subprocess.run(command, cwd=folder, env=environment, check=True)
        return json.loads(Path(folder, "result.json").read_bytes())


def machine() -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if "model name" in line).partition(": ")[2]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    software = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    with suppress(ImportError):
        from tests.support.postgres import find_binaries

        if binaries := find_binaries():
            words = subprocess.check_output([binaries / "pg_ctl", "--version"], text=True).split()
            software.append(f"PostgreSQL {words[2]}")
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            software.append(f"{package} {metadata.version(package)}")
    hardware = f"{os.cpu_count()} cores of {processor}, {memory:.0f} GiB, {platform.system()}"
    return f"{hardware}; {', '.join(software)}"


def _main(part: str, disk: str, quick: str = "") -> None:
    say = partial(print, "     ", flush=True)
    bench = Bench(Path.cwd(), bool(quick), say, on_another_disk=disk != disks.OWN)
    flush = disks.flush_seconds(bench.folder, bench.count(1000))
    result = import_module(f"benchmarks.{part.replace('-', '_')}").run(bench)
    Path("result.json").write_text(json.dumps({"flush": flush, "result": result}, default=asdict))


if __name__ == "__main__":
    _main(*sys.argv[1:])
