"""Each adapter alone, installed as a user would, at its oldest and newest framework version."""

import re
import tomllib
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"

ROOT = Path(__file__).parent.resolve()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def _names(requirements):
    return {re.match(r"[\w.-]+", requirement)[0] for requirement in requirements}


@nox.session
@nox.parametrize("age", ["oldest", "newest"])
@nox.parametrize("extra", ["crewai", "autogen", "openai-agents", "langgraph", "anthropic", "mcp"])
def alone(session, extra, age):
    scratch = Path(session.create_tmp()).resolve()
    pins = scratch / "pins.txt"
    pins.unlink(missing_ok=True)
    session.run(
        *("uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate", "-o", pins),
        *("--resolution", "lowest-direct" if age == "oldest" else "highest"),
        *("--extra", extra, "pyproject.toml"),
    )
    frameworks = _names(PROJECT["project"]["optional-dependencies"][extra])
    chosen = [pin for pin in pins.read_text().splitlines() if _names([pin]) <= frameworks]
    session.log(", ".join(chosen))

    if age == "oldest":
        session.run("uv", "build", "--quiet", "--wheel", "--out-dir", scratch)
        origin = next(scratch.glob("*.whl")).as_uri()
    else:
        origin = f"git+{ROOT.as_uri()}"  # The last commit, not the working tree.
    session.install("--compile-bytecode", "-c", pins, f"ccs-adapters[{extra}] @ {origin}")

    if extra in PROJECT["project"]["entry-points"]["ccs.drivers"]:
        with session.chdir(scratch):  # No test tools yet, and no checkout on the path.
            session.run("ccs", "conformance", "--adapter", extra)

    groups = [name for name in ("test", f"test-{extra}") if name in PROJECT["dependency-groups"]]
    session.install("--compile-bytecode", *chosen, *(f"--group={group}" for group in groups))
    session.run("pytest", "-q", f"tests/adapter_{extra.replace('-', '_')}")


@nox.session
def browser(session):
    """The report, in the Chromium that is on PATH."""
    session.install(".", "--group=test-browser")
    session.run("pytest", "-q", "tests/browser")


@nox.session(venv_backend="venv")
def doctor_model(session):
    """The doctor's local model, which is downloaded. With pip, whose settings may pick a torch."""
    session.install("uv", "torch==2.13.0")
    session.run("uv", "pip", "install", "--quiet", ".[doctor-model]", "--group=test")
    session.run("pytest", "-q", "tests/diagnose/model_tests.py")
