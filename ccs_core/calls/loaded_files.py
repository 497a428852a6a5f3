"""Memory files that a framework or an app has loaded into a prompt, without any tool.

No guard sees that read, so we look for each file's words in the instructions. The copy there may be
older than the file, as when a server loads it once. So its earlier versions are looked for too.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ccs_core.files.managed import ManagedFiles
from ccs_core.files.text import content_of
from ccs_core.protocol.facts import normalised
from ccs_core.protocol.file_values import text_of, without_comments
from ccs_core.protocol.pieces import pieces, spans_of
from ccs_core.protocol.seen import Sight
from ccs_core.protocol.shown import TELLING_WORDS, shown_in

_VERSIONS = 16
_LARGEST = 1_000_000


class Loaded(NamedTuple):
    key: str
    version: int
    sight: Sight | None


class Instructions:
    def __init__(self, texts: Collection[str]) -> None:
        self._texts = texts
        self._words = "\0".join(map(normalised, texts))

    def files_among(self, paths: Iterable[Path]) -> list[Path]:
        """Those of which they have something that no other file accounts for.

        Two users' files may start from one template, and only one of them is in the prompt.
        """
        texts: dict[Path, str] = {}
        for path in paths:
            with suppress(OSError):
                content = content_of(path.read_bytes()) if path.stat().st_size <= _LARGEST else ""
                texts[path] = content if isinstance(content, str) else ""
        own = {path: set(pieces(text)) for path, text in texts.items()}
        every = set().union(*own.values())
        shown = shown_in(self._texts, every, exact=every)
        found = {p: its if self._size_of(texts[p]) else its & shown for p, its in own.items()}
        found = {path: its for path, its in found.items() if its}
        return [
            path
            for path, its in found.items()
            if not any(its <= others for other, others in found.items() if other != path)
            or any(path.name in text for text in self._texts)
        ]

    def version_of(self, files: ManagedFiles, path: Path) -> Loaded | None:
        """The one that they hold whole. If they hold several, it is the fullest."""
        key = files.key(path)
        files.engine.keyspace.head(key)
        recent = islice(files.engine.ledger.newest_first(key), _VERSIONS)
        versions = [(old.version, text_of(old.payload) or "") for old in recent]
        version, text = max(versions, key=lambda one: self._size_of(one[1]), default=(0, ""))
        if not self._size_of(text):
            return None
        loaded = set(pieces(text if normalised(text) in self._words else without_comments(text)))
        hidden = spans_of([at for at, piece in enumerate(pieces(text)) if piece not in loaded])
        return Loaded(key, version, Sight(version, hidden) if hidden else None)

    def _size_of(self, text: str) -> int:
        """0 unless they hold it, perhaps without its comments. Headings alone tell nothing."""
        if all(line.startswith("#") for line in text.split("\n") if line.strip()):
            return 0
        whole = normalised(text)
        if len(whole.split()) < TELLING_WORDS:  # Then its lines have to be lines.
            own = set(pieces(text))
            return len(whole) if shown_in(self._texts, own, exact=own) == own else 0
        bare = without_comments(text)
        forms = [whole] if bare == text else [whole, normalised(bare)]
        return max((len(words) for words in forms if words in self._words), default=0)
