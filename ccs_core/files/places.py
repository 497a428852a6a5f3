"""`files="memory/**"`: from patterns to folders, and from those to volumes.

A pattern counts from the working folder, from a tool's own folder, and as the model spells paths:

    a tool that knows /srv/data as "/memories/"      the pattern "memories/*.md" is /srv/data/*.md

All who edit a file have to use one volume, or they would not share its lock. So a folder's volume
is the nearest one that exists, and a new one only if there is none.
"""

import glob
import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path, PurePath, PurePosixPath

from ccs_core.core import CoherenceAdapterCore
from ccs_core.files.managed import ManagedFiles
from ccs_core.files.paths import AnyPath, Root, spelled
from ccs_core.files.patterns import Patterns, has_wildcard
from ccs_core.files.private import GIT
from ccs_core.files.stock import StockTool
from ccs_core.ledger.volume_marker import marker_in

_LOOKED_AT = 500


class Place:
    """One pattern, from one folder."""

    def __init__(self, base: Path, pattern: str) -> None:
        parts = PurePath(pattern).parts
        fixed = list(takewhile(lambda part: not has_wildcard(part), parts))
        self._rest = parts[len(fixed) :]
        self.start = Path(os.path.realpath(base.joinpath(*fixed)))
        """The folder or the file that the pattern names before its first wildcard."""
        self.identity = self.start, self._rest
        base = Path(os.path.realpath(base))
        if PurePath(pattern).anchor or not self.start.is_relative_to(base):
            base = self.start if self._rest or self.start.is_dir() else self.start.parent
        self._root = Root(base)
        self._patterns = Patterns(self._root, self._pattern_from(base))

    def _pattern_from(self, folder: Path) -> str:
        fixed = map(glob.escape, self.start.relative_to(folder).parts)
        return "/".join([*fixed, *self._rest]) or "**"

    def covers(self, path: Path) -> bool:
        name = self._root.find(path)
        return name is not None and self._patterns.cover(path, name)

    def behind_link(self, path: Path) -> "Place | None":
        """For a path that matches as it is spelled, and that a link leads out of the folder."""
        if self._root.find(path) is None and path.is_relative_to(self._root.path):
            name, real = path.relative_to(self._root.path), Path(os.path.realpath(path))
            if self._patterns.match(name.as_posix()) and not real.is_dir():
                return Place(real.parent, glob.escape(real.name))
        return None

    def is_ignored(self, path: Path) -> bool:
        return self._patterns.is_ignored(self._root.name(path))

    def may_hold(self, folder: Path) -> bool:
        real = Path(os.path.realpath(folder))
        return real.is_relative_to(self.start) or self.start.is_relative_to(real)

    def some_files(self) -> Iterator[Path]:
        """All of them, unless the folder is a large one."""
        start = "/".join(self.start.relative_to(self._root.path).parts)
        depth = len(self._rest) if self._rest and "**" not in self._rest else float("inf")
        for name in islice(self._root.walk(start, depth), _LOOKED_AT):
            if self._patterns.match(name) and not self._patterns.is_ignored(name):
                yield self._root.path / name

    @cached_property
    def volume_root(self) -> Path:
        """The search ends at the project's top, and never takes the home folder for one."""
        for folder in (self.start, *self.start.parents):
            if folder == Path.home() != self._root.path:
                break
            if os.path.exists(marker_in(folder)) and folder.is_dir():
                return folder
            is_top = folder == Path.cwd() or os.path.exists(folder / GIT)
            if is_top and self._root.path.is_relative_to(folder):
                break
        return self._root.path

    @property
    def managed(self) -> str:
        return self._pattern_from(self.volume_root)


class Places:
    """The patterns of one `coherent(...)`."""

    def __init__(self, patterns: Sequence[AnyPath]) -> None:
        self.patterns = [os.path.expanduser(spelled(pattern)) for pattern in patterns]
        self._of_tools: dict[tuple[tuple[str, Path], ...], list[Place]] = {}
        self.loaded_into: OrderedDict[int, list[Path]] = OrderedDict()
        """The files that were found in recent instructions, by the hash of those."""
        self._volumes: dict[tuple[object, ...], ManagedFiles] = {}

    @cached_property
    def _working_folder(self) -> Path:
        """Not asked for when wrapping, which may be on an event loop that forbids it."""
        return Path.cwd()

    def of(self, tool: StockTool) -> list[Place]:
        """Those in which the tool's files may be. A tool that was asked about is remembered."""
        folders = tuple(tool.folders.items())
        if folders not in self._of_tools:
            found = (Place(*one) for p in self.patterns for one in self._readings(p, tool.folders))
            distinct: dict[object, Place] = {}
            for place in found:
                distinct.setdefault(place.identity, place)
            self._of_tools[folders] = list(distinct.values())
        return self._of_tools[folders]

    def _readings(self, pattern: str, folders: Mapping[str, Path]) -> Iterator[tuple[Path, str]]:
        as_known = PurePosixPath("/", PurePath(pattern).as_posix())
        for known_as, folder in folders.items():
            if known_as != "/" and as_known.is_relative_to(known_as):
                yield folder, as_known.relative_to(known_as).as_posix()
            elif ".." not in as_known.parts:
                yield folder, as_known.relative_to("/").as_posix()
        yield self._working_folder, pattern

    def met(self) -> Iterable[Place]:
        return [place for places in list(self._of_tools.values()) for place in places]

    def volume(self, places: Sequence[Place], core: CoherenceAdapterCore) -> ManagedFiles:
        """For places with one `volume_root`. The first call blocks."""
        root, patterns = places[0].volume_root, frozenset(place.managed for place in places)
        if (identity := (root, patterns, core)) not in self._volumes:
            self._volumes[identity] = ManagedFiles(root, patterns, core)
        return self._volumes[identity]
