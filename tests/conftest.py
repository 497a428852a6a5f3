import gc
import os
from pathlib import Path
from weakref import WeakSet

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from ccs_core import CoherenceAdapterCore
from ccs_core.views.open_refusals import OpenRefusals
from tests.support.overlap import Overlap
from tests.support.postgres import PostgresServer, find_binaries
from tests.support.systems import WINDOWS

os.environ.update(
    ANONYMIZED_TELEMETRY="False",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TESTING="true",
    CREWAI_TRACING_ENABLED="false",
    LANGSMITH_TRACING="false",
    MEM0_TELEMETRY="False",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
# Or it also draws on the constants in whichever of our modules a worker happens to have imported.
providers.is_local_module_file = lambda path: False

_ON_WINDOWS = ("core/", "files/", "adapter_claude_code", "compatibility/test_stored_formats.py")
_NOT_ON_WINDOWS = [
    f"files/test_{name}.py"
    for name in ("crewai_tools", "frameworks", "frameworks_over_mcp", "unseen")
]

# The frameworks' modules are a million objects, which each full collection would go through.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()
    gc.set_threshold(5_000)


def pytest_ignore_collect(collection_path):
    """On Windows, only the tests that need no framework and no server."""
    name = collection_path.relative_to(Path(__file__).parent).as_posix()
    if WINDOWS and collection_path.name.startswith(("test_", "adapter_")):
        return not name.startswith(_ON_WINDOWS) or name in _NOT_ON_WINDOWS or None
    return None


def pytest_addoption(parser):
    parser.addoption("--on-postgres", action="store_true", help="Run the scenarios on PostgreSQL.")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test has its own working folder, and so its own default ledger."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CCS_URL", raising=False)
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path / "crewai"))


@pytest.fixture(autouse=True)
def _own_log(monkeypatch):
    """A core logs its unsaved changes when it is collected, which would be in some later test."""
    made, init = WeakSet(), OpenRefusals.__init__
    monkeypatch.setattr(OpenRefusals, "__init__", lambda self, *a: made.add(self) or init(self, *a))
    yield
    for refusals in list(made):
        refusals._open.clear()


@pytest.fixture(scope="session")
def postgres():
    if WINDOWS:
        pytest.skip("The tests start PostgreSQL only on Linux.")
    if find_binaries() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed.")
    server = PostgresServer(fsync=False)
    yield server
    server.remove()


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture
def overlap(monkeypatch):
    return Overlap(monkeypatch)


@pytest.fixture
def warned(caplog):
    """Gives what we have warned of so far."""
    return lambda: [r.getMessage() for r in caplog.records if r.name == "ccs" and r.levelno >= 30]


@pytest.fixture
def core(tmp_path):
    with CoherenceAdapterCore(f"sqlite:///{tmp_path}/ledger.db") as core:
        yield core
