"""What `coverage(target)` returns."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

Status: TypeAlias = Literal["guarded", "no state", "unguarded", "unknown"]


@dataclass(frozen=True)
class Entry:
    """One piece of shared state, or one tool."""

    what: str
    status: Status
    """"unguarded" if we know that it can lose writes, and "unknown" if we can't tell."""
    note: str = ""
    fix: str | None = None
    """The line that would guard it."""
    kind: Literal["state", "tool"] = "state"

    @property
    def guarded(self) -> bool:
        """Also true of what has no write to lose."""
        return self.status in ("guarded", "no state")

    def __str__(self) -> str:
        return f"{self.what}: {self.note}" if self.note else self.what


class Coverage(list[Entry]):
    def __init__(self, target: str, entries: Iterable[Entry] = ()) -> None:
        super().__init__(entries)
        self.target = target

    @property
    def guards_nothing(self) -> bool:
        return not any(entry.status == "guarded" for entry in self)

    @property
    def ok(self) -> bool:
        """The line guards something, and we know of nothing else that can lose writes."""
        return not self.guards_nothing and all(entry.status != "unguarded" for entry in self)

    def to_dict(self) -> dict[str, Any]:
        entries = [asdict(entry) | {"guarded": entry.guarded} for entry in self]
        return {"target": self.target, "ok": self.ok, "entries": entries}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def __str__(self) -> str:
        lines = [f"Coverage of {self.target}:", *lines_for(self)]
        return "\n".join([*lines, "  Nothing is guarded."] if self.guards_nothing else lines)

    __repr__ = __str__


def lines_for(entries: Iterable[Entry]) -> list[str]:
    """Each fix is given once, under the first entry that it guards."""
    lines, given = [], {None, ""}
    for entry in entries:
        lines.append(f"  {'UNGUARDED' if entry.status == 'unguarded' else entry.status:9}  {entry}")
        if entry.fix not in given:
            given.add(entry.fix)
            lines.append(f"  {'':9}  fix: {entry.fix}")
    return lines
