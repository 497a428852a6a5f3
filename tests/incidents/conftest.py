import pytest

from ccs_core import CoherenceAdapterCore


@pytest.fixture
def memory():
    with CoherenceAdapterCore("memory://") as core:
        yield core
