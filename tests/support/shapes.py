"""Judging an app that has the shape of a public one, plain and wrapped."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest

from ccs_core import CoherentVolume, guard_store


class Shape(NamedTuple):
    """`play(app)` serves two requests at once, and says whether both writes were kept."""

    play: object
    plain_keeps: bool
    named: str | None = None
    """The state that the line alone can't guard."""
    has_a_line: bool = True
    """Its fix can be run as it stands."""
    sets_aside: int = 0
    """How many values are kept only in the ledger."""

    def cases(self):
        fixable = self.named and self.has_a_line and not self.plain_keeps
        modes = ["plain", "wrapped", *(["fixed"] if fixable else [])]
        return [pytest.param(self, mode, id=f"{self.play.__name__}-{mode}") for mode in modes]


class App:
    """What a shape is given. In the mode "fixed", it also does what the coverage tells it to."""

    def __init__(self, mode, adapter, core, overlap):
        self.mode, self.core, self.overlap = mode, core, overlap
        self.fixed = mode == "fixed"
        self._adapter, self._wrapped = adapter, []

    def wrap(self, target, **options):
        if self.mode == "plain":
            return target
        self._wrapped.append(self._adapter.coherent(target, core=self.core, **options))
        return self._wrapped[-1]

    def fix(self, target, /, **names):
        """Run the very lines that the coverage gives, with the app's variables."""
        fixes = {entry.fix for entry in self._adapter.coverage(target) if self.fixed} - {None}
        ours = {
            "coherent": self._adapter.coherent,
            "guard_store": partial(guard_store, core=self.core),
            "CoherentVolume": partial(CoherentVolume, core=self.core),
            "Path": Path,
        }
        for line in fixes:
            exec(line, ours | names)

    def judge(self, shape, warned):
        kept = shape.play(self)
        gaps = {e.what for t in self._wrapped for e in self._adapter.coverage(t) if not e.guarded}
        if self.mode == "plain":
            assert kept == shape.plain_keeps
        elif shape.named and not self.fixed:
            assert any(shape.named in what for what in gaps), gaps
            assert kept or not shape.plain_keeps
        else:
            assert kept
            assert gaps == set()
            assert len(self.core.unsaved()) == shape.sets_aside
            assert self.fixed or [one for one in warned() if one.startswith("coherent ")] == []
        if shape.plain_keeps:
            assert self.core.refused() == []


def each(shapes):
    return pytest.mark.parametrize(("shape", "mode"), [c for one in shapes for c in one.cases()])
