import pytest

from ccs_adapters.autogen import coherent


@pytest.fixture(params=[False, True], ids=["plain", "wrapped"])
def wrapped(request):
    return request.param


@pytest.fixture
def wrap(wrapped, core):
    """`coherent` in one run of the test, and nothing in its control."""
    return lambda thing, **options: coherent(thing, core=core, **options) if wrapped else thing
