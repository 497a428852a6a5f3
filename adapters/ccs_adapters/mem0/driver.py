"""The conformance driver. Each key is a user who has one memory."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, ClassVar

from qdrant_client import QdrantClient

from ccs_adapters.mem0 import coherent, seams
from ccs_adapters.mem0.scripted import scripted_memory
from ccs_core.conformance import Memory, StoreDriver, TextMemory
from ccs_core.kit import mutex

_building = mutex()


class Mem0Driver(StoreDriver):
    packages = ("mem0ai",)
    environment: ClassVar[Mapping[str, str]] = {"MEM0_TELEMETRY": "False"}
    memory_exceptions: ClassVar[Mapping[str, str]] = {
        "create-race": "each add makes a memory of its own, so neither replaces the other",
    }
    _facts: "_Facts | None" = None

    def memory(self) -> Memory:
        with _building:
            memory = scripted_memory(self.folder)
        memory.vector_store.client.close()
        memory.vector_store.client = _Reopening(str(self.folder / "qdrant"))
        if self.options is not None:
            coherent(memory, core=self.options["core"])
        self._facts = _Facts(memory)
        return self._facts

    def memory_tools(self) -> Sequence[Callable[..., str]]:
        return self._facts.tools() if self._facts else ()

    def close(self) -> None:
        if self._facts:
            self._facts.memory.close()


class _Reopening:
    """A local Qdrant takes one client at a time, and some scenarios have a second process."""

    before_save: Callable[[], None] | None = None

    def __init__(self, path: str) -> None:
        self._path, self._mutex = path, mutex()

    def __getattr__(self, method: str) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if method == "upsert" and self.before_save:
                hook, self.before_save = self.before_save, None
                hook()
            with self._mutex, closing(QdrantClient(path=self._path)) as client:
                return getattr(client, method)(*args, **kwargs)

        return call


class _Facts(TextMemory):
    def __init__(self, memory: Any) -> None:
        super().__init__()
        self.memory = memory

    def get(self, key: str) -> str | None:
        hits = self.memory.get_all(filters={"user_id": key})["results"]
        return str(hits[0]["memory"]) if hits else None

    def put(self, key: str, text: str) -> None:
        if id_ := self._id(key):
            self.memory.update(id_, text)
        else:
            self.memory.add(text, user_id=key, infer=False)

    def _id(self, key: str) -> str | None:
        return next(iter(seams.listed(self.memory, {"user_id": key}, 1)), None)

    def seed(self, key: str, text: str) -> None:
        self.put(key, text)

    def forget(self, key: str) -> None:
        self.memory.delete_all(user_id=key)

    def stored(self, key: str) -> str | None:
        found = seams.listed(self.memory, {"user_id": key}, 10).values()
        return "\n".join(payload["data"] for payload in found) or None

    def edit_outside(self, key: str, text: str) -> None:
        type(self.memory).update(self.memory, self._id(key), text)

    def before_next_save(self, hook: Callable[[], None]) -> None:
        self.memory.vector_store.client.before_save = hook
