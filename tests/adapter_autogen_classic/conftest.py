from importlib.util import find_spec

import pytest

from ccs_adapters.autogen_classic.scripted import quietly

collect_ignore = (
    [] if find_spec("autogen.agentchat.group") else ["test_variables.py"]
)  # Not in 0.2.


@pytest.fixture(autouse=True)
def _quiet():
    with quietly():
        yield
