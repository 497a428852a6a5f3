"""Each adapter alone, installed as a user would, at its oldest and newest framework version."""

import re
import tomllib
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"

ROOT = Path(__file__).parent.resolve()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = [
    *("crewai", "autogen", "openai-agents", "langgraph", "pydantic-ai", "google-adk", "mem0"),
    *("anthropic", "mcp"),
]


def _names(requirements):
    return {re.match(r"[\w.-]+", requirement)[0] for requirement in requirements}


@nox.session
@nox.parametrize("age", ["oldest", "newest"])
@nox.parametrize("extra", EXTRAS)
def alone(session, extra, age):
    scratch = Path(session.create_tmp()).resolve()
    pins, fresh = scratch / "pins.txt", scratch / "fresh.txt"
    pins.unlink(missing_ok=True)
    fresh.write_text("pyautogen>=0.10")  # An older one is classic AutoGen, which comes below.
    session.run(
        *("uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate", "-o", pins),
        *(("--resolution", "lowest-direct", "-c", fresh) if age == "oldest" else ()),
        *("--extra", extra, "pyproject.toml"),
    )
    frameworks = _names(PROJECT["project"]["optional-dependencies"][extra])
    chosen = [pin for pin in pins.read_text().splitlines() if _names([pin]) <= frameworks]
    session.log(", ".join(chosen))
    session.install("--compile-bytecode", "-c", pins, _requirement(session, extra, age))
    _check(session, extra, chosen)


@nox.session
@nox.parametrize("age", ["oldest", "newest"])
def classic(session, age):
    """Classic AutoGen comes first, and the `autogen` extra has to leave it in place."""
    theirs = "pyautogen==0.2.35" if age == "oldest" else "autogen>=0.14,<0.15"
    session.install("--compile-bytecode", theirs)
    session.install("--compile-bytecode", _requirement(session, "autogen", age))
    _check(session, "autogen-classic", [theirs])


def _requirement(session, extra, age):
    if age == "newest":
        return f"ccs-adapters[{extra}] @ git+{ROOT.as_uri()}"  # The last commit, not the tree.
    scratch = Path(session.create_tmp()).resolve()
    session.run("uv", "build", "--quiet", "--wheel", "--out-dir", scratch)
    return f"ccs-adapters[{extra}] @ {next(scratch.glob('*.whl')).as_uri()}"


def _check(session, adapter, chosen):
    if adapter in PROJECT["project"]["entry-points"]["ccs.drivers"]:
        with session.chdir(session.create_tmp()):  # No test tools yet, and no checkout on the path.
            session.run("ccs", "conformance", "--adapter", adapter)
    groups = [name for name in ("test", f"test-{adapter}") if name in PROJECT["dependency-groups"]]
    session.install("--compile-bytecode", *chosen, *(f"--group={group}" for group in groups))
    session.run("pytest", "-q", f"tests/adapter_{adapter.replace('-', '_')}")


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
