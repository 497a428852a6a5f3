"""Files that are no memory, and that a wide pattern must not copy into the ledger."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

GIT = ".git"

_SECRET = re.compile(
    r"\.git|\.ssh|\.aws|\.gnupg|\.kube|\.docker"
    r"|.*\.env|\.env\.(?!example$|sample$|template$).*|\.envrc"
    r"|.*\.(pem|key|p12|pfx|jks|keystore)|id_(rsa|dsa|ecdsa|ed25519)(_.*)?"
    r"|\.(netrc|npmrc|pypirc|pgpass|git-credentials)|\.?(credentials|secrets)\.(json|ya?ml|toml)",
    re.IGNORECASE | re.DOTALL,
)


def is_secret(part: str) -> bool:
    """Whether a file or a folder with this name is git's own, or is likely to hold a key."""
    return bool(_SECRET.fullmatch(part))


def is_ignored(root: Path, name: str) -> bool:
    """By the ignore files at and under the root. The deepest one that has a say decides."""
    parts = name.split("/")
    files = [(depth, root.joinpath(*parts[:depth], ".gitignore")) for depth in range(len(parts))]
    for depth, file in [*reversed(files), (0, root / GIT / "info" / "exclude")]:
        try:
            rules = _rules(file, os.stat(file).st_mtime_ns)
        except (OSError, ValueError):
            continue
        # A lone "*" keeps a whole folder of memory out of git, and says nothing of its files.
        if depth or not rules.match_file("any name"):
            verdict: bool | None = rules.check_file("/".join(parts[depth:])).include
            if verdict is not None:
                return verdict
    return False


@lru_cache(maxsize=256)
def _rules(file: Path, changed_at: int) -> Any:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(file.read_text("utf-8-sig", "replace").splitlines())
