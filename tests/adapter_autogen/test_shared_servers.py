"""A memory on a server, with a ledger that only this host has."""

from types import SimpleNamespace

import pytest
from autogen_ext.memory.chromadb import ChromaDBVectorMemory, HttpChromaDBVectorMemoryConfig

from ccs_adapters.autogen import coherent
from tests.adapter_autogen.support import Own


class Mem0Memory(Own):
    """Stands in for AutoGen's, which is known by its name and would connect at once."""

    __module__ = "autogen_ext.memory.mem0"
    user_id = "ana"

    def __init__(self, *, is_cloud=False, **vector_store):
        super().__init__()
        self._client = SimpleNamespace(search=lambda *_, **__: [])
        self.is_cloud, self.config = is_cloud, {"vector_store": {"config": vector_store}}


@pytest.mark.parametrize(
    "make",
    [
        lambda: ChromaDBVectorMemory(HttpChromaDBVectorMemoryConfig()),  # It connects when used.
        lambda: Mem0Memory(is_cloud=True),
        lambda: Mem0Memory(url="https://ana:secret@qdrant.invalid"),
    ],
)
def test_it_is_warned_of_once_unless_the_ledger_is_named(make, core, caplog):
    coherent(make(), core=core), coherent(Mem0Memory(path="qdrant"))
    assert not caplog.records
    coherent(make()), coherent(make())
    (warning,) = caplog.messages
    assert "CCS_URL" in warning
    assert "secret" not in warning
