"""The project's tasks, on any system: `python make.py demo`. Each installs what it needs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.resolve()
EXAMPLES = (
    *("crewai", "autogen", "autogen_classic", "openai_agents", "langgraph", "pydantic_ai"),
    *("google_adk", "mem0"),
)
_ALL = ("-c", "constraints.txt", "-e", ".[all]", "--compile-bytecode")
ENVIRONMENTS = {
    ".venv": (*_ALL, "--group", "dev"),
    # Apart from the tests' environment, since it holds the library that we compare ourselves with.
    ".venv-bench": (*_ALL, "--group", "bench"),
    # llama.cpp is compiled for this processor, which needs a C++ compiler and a few minutes.
    ".venv-model": ("-e", ".", "--group", "real-model"),
}


def program(name: str, environment: str = ".venv") -> Path:
    return ROOT / environment / (f"Scripts/{name}.exe" if os.name == "nt" else f"bin/{name}")


def run(*command: str | Path, **variables: str) -> None:
    if status := subprocess.call(command, cwd=ROOT, env=os.environ | variables):
        sys.exit(status)


def uv(*arguments: str | Path) -> None:
    if not program("uv").exists():
        run(sys.executable, "-m", "venv", ".venv")
        run(program("python"), "-m", "pip", "install", "--quiet", "uv")
    run(program("uv"), "--quiet", *arguments)


def ready(environment: str = ".venv") -> Path:
    """The environment's Python, with all that it needs."""
    python, stamp = program("python", environment), ROOT / environment / "ready"
    changed = max((ROOT / name).stat().st_mtime for name in ("pyproject.toml", "constraints.txt"))
    if not stamp.exists() or stamp.stat().st_mtime < changed:
        print(f"Installing into {environment}", flush=True)
        if environment != ".venv":
            uv("venv", "--allow-existing", "--python", program("python"), environment)
        uv("pip", "install", "--python", environment, *ENVIRONMENTS[environment])
        stamp.touch()
    return python


def demo() -> None:
    for name in EXAMPLES:
        python = ready()
        print(f"\n=== {name} ===", flush=True)
        run(python, "-m", f"examples.{name}_lost_update")


def test() -> None:
    ready()
    with ThreadPoolExecutor() as pool:  # Side by side, since mypy's first run takes a minute.
        for half in [pool.submit(lint), pool.submit(pytest)]:
            half.result()


def pytest() -> None:
    ready()
    workers = min(4, (os.cpu_count() or 1) + 1)  # Tests wait for disks and servers a good deal.
    spread = ("-n", str(workers), "--dist", "worksteal")
    # With bytecode caches even where they are turned off, or each test's process compiles us again.
    run(program("pytest"), "-q", *spread, PYTHONDONTWRITEBYTECODE="")


def lint() -> None:
    ready()
    run(program("ruff"), "check")
    run(program("ruff"), "format", "--check")
    run(program("mypy"), "--platform", "linux")
    run(program("lint-imports"))


def prove() -> None:
    run(ready(), "-m", "tests.prove")


def bench() -> None:
    run(ready(".venv-bench"), "-m", "benchmarks")


def real_model() -> None:
    run(ready(".venv-model"), "-m", "benchmarks.real_model")


def matrix() -> None:
    ready()
    run(program("ccs"), "conformance", "--matrix", "compat_matrix.md")


def constraints() -> None:
    wanted = ("pyproject.toml", "--extra", "all", "--group", "dev", "--python-version", "3.11")
    plainly = ("--no-header", "--no-annotate")
    uv("pip", "compile", *wanted, *plainly, "--upgrade", "-o", "constraints.txt")


TASKS = {
    task.__name__.replace("_", "-"): task
    for task in (demo, test, pytest, lint, prove, bench, real_model, matrix, constraints, ready)
}

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Python 3.11 or newer is needed.")
    if len(sys.argv) != 2 or sys.argv[1] not in TASKS:
        sys.exit(f"Name one task: {', '.join(TASKS)}.")
    TASKS[sys.argv[1]]()
