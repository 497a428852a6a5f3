"""Where a volume's marker is: `.ccs/volume`, or where the first release put that of a copy.

That release gave a copied folder a second marker, `volume-<hash of its path>`, and noted in
`volume-home` which folder `volume` belongs to. The second marker is renamed to `volume` here, so
that it survives a move. `volume-home` is kept up for processes that still run that release.
"""

import os
from contextlib import suppress
from pathlib import Path

from ccs_core.ledger import FOLDER
from ccs_core.ledger.marker_file import short_hash
from ccs_core.protocol.errors import InvalidInput

_MARKER, _HOME, _SECOND = "volume", "volume-home", "volume-" + "[0-9a-f]" * 16


def prepare_marker(root: Path) -> tuple[Path, Path | None]:
    """The marker to claim, and where it was when the folder was last used."""
    private = root / FOLDER
    try:
        root.mkdir(parents=True, exist_ok=True)
        private.mkdir(mode=0o700, exist_ok=True)
        home = _home(root)
    except OSError as error:
        raise InvalidInput(
            f"{root} can't be a volume's root: {error.strerror}. "
            f"It needs a folder {FOLDER} inside, for its marker."
        ) from error
    marker = private / _MARKER
    with suppress(OSError):  # A read-only folder stays as it is.
        chosen = marker_in(root)
        for inherited in set(private.glob(_SECOND)) - {chosen}:  # First, or a peer might take one.
            inherited.unlink(missing_ok=True)
        if chosen != marker:
            os.replace(chosen, marker)
    return marker_in(root), home and home / FOLDER / _MARKER


def marker_in(root: Path) -> Path:
    """The marker that counts. This only looks."""
    private = root / FOLDER
    if os.path.exists(own := private / f"volume-{short_hash(str(root))}"):
        return own
    with suppress(OSError):
        if _home(root) != root:  # It has moved or been copied: the latest choice was its own.
            latest = max([private / _HOME, *private.glob(_SECOND)], key=_changed_at)
            if latest.name != _HOME:
                return latest
    return private / _MARKER


def _home(root: Path) -> Path | None:
    try:
        return Path(os.fsdecode((root / FOLDER / _HOME).read_bytes()))
    except FileNotFoundError:
        return None


def _changed_at(file: Path) -> int:
    try:
        return file.stat().st_mtime_ns
    except FileNotFoundError:  # A peer has just renamed or removed it.
        return 0


def home_note(root: Path) -> Path | None:
    """The file that has to be told that the folder is at `root`, unless it says so already."""
    return None if _home(root) == root else root / FOLDER / _HOME
