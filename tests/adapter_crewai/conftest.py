import pytest

from ccs_adapters.crewai import coherent
from tests.adapter_crewai.support import open_memory


@pytest.fixture(params=[False, True], ids=["plain", "wrapped"])
def wrapped(request):
    return request.param


@pytest.fixture
def wrap(wrapped, core):
    """`coherent`, or in the plain run nothing at all."""
    return lambda target: coherent(target, core=core) if wrapped else target


@pytest.fixture(params=[True, False], ids=["native", "react"])
def native(request):
    return request.param


@pytest.fixture
def memory(core):
    """A guarded memory that holds "Budget 100"."""
    memory = coherent(open_memory(), core=core)
    memory.remember("Budget 100")
    return memory


@pytest.fixture
def peer(core, memory):
    """Another user of the same storage."""
    return coherent(open_memory(), core=core)
