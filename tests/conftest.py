import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import PostgresServer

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
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test has its own working folder, and so its own default ledger."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CCS_URL", raising=False)
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path / "crewai"))


@pytest.fixture(scope="session")
def postgres():
    server = PostgresServer()
    yield server
    server.remove()


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture
def core(tmp_path):
    from ccs_core import CoherenceAdapterCore

    with CoherenceAdapterCore(f"sqlite:///{tmp_path}/ledger.db") as core:
        yield core
