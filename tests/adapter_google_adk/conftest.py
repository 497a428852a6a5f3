import pytest

from tests.adapter_google_adk.support import Site


@pytest.fixture(params=["in memory", "sqlite", "database on sqlite", "database on postgres"])
def storage(request):
    if request.param == "database on postgres":
        return request.getfixturevalue("postgres_url").replace("postgresql:", "postgresql+psycopg:")
    return {"database on sqlite": "sqlite+aiosqlite:///sessions.db"}.get(
        request.param, request.param
    )


@pytest.fixture
def site(core):
    """Wrapped, in memory."""
    return Site("in memory", core)
