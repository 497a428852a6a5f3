"""Whether the installed release of a framework is one that its adapter can guard."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ccs_core.protocol.errors import MissingDependency


def require_supported(
    package: str, installed: str, oldest: str, below: str, parts: Mapping[Any, Iterable[str]]
) -> None:
    """`parts` has the attributes that the adapter needs of each class. Any release may drop one."""
    lacking = (
        f"has no {owner.__name__}.{name}, which the guard needs"
        for owner, names in parts.items()
        for name in names
        if not hasattr(owner, name)
    )
    in_range = _numbers(oldest) <= _numbers(installed) < _numbers(below)
    if problem := next(lacking, None) if in_range else "is not supported":
        raise MissingDependency(
            f"{package} {installed} {problem}. The supported range is {package}>={oldest},<{below}."
        )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
