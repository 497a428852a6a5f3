"""What the line covers of the files that stock tools reach."""

from collections.abc import Sequence
from typing import NamedTuple

from ccs_core.calls.guard import Guard
from ccs_core.coverage.report import Entry
from ccs_core.files.stock import StockTool
from ccs_core.protocol.wording import quote


class FoundTool(NamedTuple):
    name: str
    stock: StockTool
    guard: Guard | None

    @property
    def is_declared(self) -> bool:
        return bool(self.guard and any(self.name in tools.uses for tools in self.guard.files))


def entries_for(tool: FoundTool, every: Sequence[FoundTool], variable: str) -> list[Entry]:
    """One for each of the tool's folders, which it shares with those of `every` that work there."""
    entries = []
    for folder in tool.stock.folders.values() or [None]:
        users = [one for one in every if folder in (one.stock.folders.values() or [None])]
        what = f"the files in {folder or 'the working folder'}"
        writers = [one for one in users if one.stock.writes]
        bare = [one for one in writers if not (one.is_declared or (one.guard and one.guard.places))]
        if bare:
            fix = f'{variable} = coherent({variable}, files="**")  # Or a narrower pattern.'
            if not any(one.stock.reads for one in users):
                entries.append(Entry(what, "unknown", "they are written, and not read here", fix))
            else:
                note = f"{quote(bare[0].name)} can write over a peer's change"
                entries.append(Entry(what, "unguarded", note, fix))
        elif tool.guard and (places := tool.guard.places) and not tool.is_declared:
            found = any(next(place.some_files(), None) for place in places.of(tool.stock))
            note = f"those that match {', '.join(map(quote, places.patterns))}"
            if found or folder or tool.stock.is_sure:
                entries.append(
                    Entry(what, "guarded", note + ("" if found else ", as none does yet"))
                )
            else:
                fix = f'{variable} = coherent({variable}, files="<folder>/{places.patterns[0]}")'
                note = "we can't tell which folder that is, and no file here matches"
                entries.append(Entry("the files in a tool's own folder", "unknown", note, fix))
        elif writers:
            entries.append(Entry(what, "guarded", "by its declared tools"))
    return entries
