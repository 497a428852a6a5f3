"""A real `Memory` on a local Qdrant, offline, for the conformance driver and the example."""

import zlib
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from mem0 import Memory
from mem0.configs.base import MemoryConfig
from mem0.memory import main

_DIMENSIONS = 32


def scripted_memory(
    folder: Path, respond: Callable[[str], str] = str, kind: Any = Memory, **store: Any
) -> Any:
    """`respond` turns the extraction prompt into the reply of mem0's model."""
    settings = {
        "path": str(folder / "qdrant"),
        "embedding_model_dims": _DIMENSIONS,
        "on_disk": True,
    }
    config = MemoryConfig(
        vector_store={"provider": "qdrant", "config": settings | store},
        history_db_path=str(folder / "history.db"),
    )
    model = SimpleNamespace(
        generate_response=lambda messages, **_: respond(messages[-1]["content"])
    )
    with (
        patch.object(main.LlmFactory, "create", return_value=model),
        patch.object(main.EmbedderFactory, "create", return_value=WordEmbedder()),
    ):
        return kind(config)


class WordEmbedder:
    """Texts that share words are near each other."""

    def embed(self, text: str, memory_action: object = None) -> list[float]:
        vector = [0.1] * _DIMENSIONS
        for word in text.lower().split():
            vector[zlib.crc32(word.encode()) % _DIMENSIONS] += 1
        return vector

    def embed_batch(self, texts: list[str], memory_action: object = None) -> list[list[float]]:
        return [self.embed(text) for text in texts]
