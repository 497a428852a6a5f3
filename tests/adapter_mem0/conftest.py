import pytest
from mem0 import AsyncMemory, Memory

from tests.adapter_mem0.support import App


@pytest.fixture(params=[Memory, AsyncMemory])
def kind(request):
    return request.param


@pytest.fixture
def app(kind, core):
    return App(kind, core)
