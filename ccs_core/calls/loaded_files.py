"""Memory files that a framework or an app has loaded into a prompt, without any tool.

No guard sees that read, so we look for each file's text in the instructions. The copy there may be
older than the file, as when a server loads it once. So its earlier versions are looked for too.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ccs_core.files.managed import ManagedFiles
from ccs_core.files.text import content_of
from ccs_core.protocol.file_values import text_of
from ccs_core.protocol.seen import Sight
from ccs_core.protocol.shown import pieces, shown_in, spans_of

_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
"""Loaders leave these out."""
_VERSIONS = 16
_LARGEST = 1_000_000


class Loaded(NamedTuple):
    key: str
    version: int
    sight: Sight | None


def files_in(texts: Collection[str], paths: Iterable[Path]) -> list[Path]:
    """Those of which the texts have something that no other file accounts for.

    Two users' files may start from one template, and only one of them is in the prompt.
    """
    own: dict[Path, set[str]] = {}
    for path in paths:
        with suppress(OSError):
            content = content_of(path.read_bytes()) if path.stat().st_size <= _LARGEST else b""
            own[path] = set(pieces(content)) if isinstance(content, str) else set()
    every = set().union(*own.values())
    shown = shown_in(texts, every, exact=every) if every else set()
    found = {path: its & shown for path, its in own.items() if its & shown}
    return [
        path
        for path, its in found.items()
        if not any(its <= others for other, others in found.items() if other != path)
        or any(path.name in text for text in texts)
    ]


def version_in(texts: Collection[str], files: ManagedFiles, path: Path) -> Loaded | None:
    """The version that the texts hold whole. If they hold several, it is the fullest one."""
    key = files.key(path)
    files.engine.keyspace.head(key)
    best, size = None, 0
    for old in islice(files.engine.ledger.newest_first(key), _VERSIONS):
        text = text_of(old.payload) or ""
        every, loaded = pieces(text), set(pieces(_COMMENT.sub("", text)))
        shown = shown_in(texts, wanted := {*every, *loaded}, exact=wanted)
        if shown >= loaded and (own_size := sum(map(len, shown))) > size:
            hidden = spans_of(set(every) - shown, every)
            best = Loaded(key, old.version, Sight(old.version, hidden) if hidden else None)
            size = own_size
    return best
