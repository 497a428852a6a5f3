"""The plots of docs/performance.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.parts import SPEED
from benchmarks.report import Results, rows_of
from benchmarks.rows import Row, times

_BLUE, _ORANGE, _GREEN, _GREY = "#0072b2", "#d55e00", "#009e73", "#777777"
_POLICIES = {
    "always": {"color": "black", "linestyle": "--"},
    "never": {"color": _GREY, "linestyle": ":", "linewidth": 2},
    "lazy": {"color": _BLUE, "marker": "o", "markersize": 5},
    "eager": {"color": _ORANGE, "marker": "x", "markersize": 5, "linewidth": 1},
}


def draw(results: Results, folder: Path) -> None:
    figures = {}
    if rows := [row for row in rows_of(results, *SPEED) if row.limit]:
        figures["speed"] = _speed(rows)
    for part, plot in (("tokens", _tokens), ("change-rate", _change_rate)):
        if part in results:
            figures[part] = plot(results[part]["result"])
    folder.mkdir(exist_ok=True)
    for name, figure in figures.items():
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(folder / f"{name}.png", dpi=100, metadata={"Software": None})


def _speed(rows: Sequence[Row]) -> Figure:
    figure = Figure((9, 1 + 0.33 * len(rows)), layout="constrained")
    axes = figure.subplots()
    names = [row.work.replace("`", "") for row in rows]
    shares = []
    for row in rows:
        share = (row.ratio or 0) / (row.limit or 1)
        shares.append(share if row.target.startswith("≤") else 1 / share)
    bars = axes.barh(names, shares, color=[_BLUE if row.met else _ORANGE for row in rows])
    labels = [f"{times(row.ratio or 0)} (target {row.target})" for row in rows]
    for label in axes.bar_label(bars, labels, padding=4, fontsize=9):
        label.set_bbox({"facecolor": "white", "edgecolor": "none", "pad": 1})
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlim=(0, 1.5 * max(1, *shares)), xlabel="Time taken, of what the target allows")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
    return figure


def _tokens(found: Mapping[str, Any]) -> Figure:
    figure = Figure((9, 3.2), layout="constrained")
    axes, workloads = figure.subplots(), found["workloads"]
    kinds = (("memory", "Memory tokens", _BLUE, -0.2), ("whole", "Whole prompts", _GREEN, 0.2))
    for kind, label, color, shift in kinds:
        shares = [w["ours"][kind] / w["plain"][kind] for w in workloads.values()]
        places = [index + shift for index in range(len(shares))]
        bars = axes.barh(places, shares, 0.38, color=color, label=label)
        axes.bar_label(bars, [f"{share:.0%}" for share in shares], padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(workloads)), list(workloads))
    axes.set_xlabel("Our tokens, of the plain run's")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(x=0.08)
    axes.invert_yaxis()
    axes.legend(frameon=False, loc="upper right")
    return figure


def _change_rate(found: Mapping[str, Any]) -> Figure:
    figure = Figure((11, 5.6), layout="constrained")
    grid = figure.subplots(len(found["sweeps"]), 4, sharex=True, sharey="col")
    titles = ("Re-fetches avoided", "Memory tokens", "Whole prompts", "Stale actions")
    for line, (change, curves) in zip(grid, found["sweeps"].items(), strict=True):
        always = curves["always"]
        for policy, curve in curves.items():
            shares = (
                [1 - share for share in _shares(curve["fetches"], always["fetches"])],
                _shares(curve["memory"], always["memory"]),
                _shares(curve["whole"], always["whole"]),
                _shares(curve["stale"], curve["actions"]),
            )
            for axes, points in zip(line, shares, strict=True):
                axes.plot(found["chances"], points, label=policy, **_POLICIES[policy])
                axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
                axes.grid(alpha=0.25)
        line[0].set_ylabel(f"A change replaces {change}")
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(f"{title} (always = 100%)" if title in titles[1:3] else title, fontsize=9)
        axes.set_ylim(bottom=-0.04)
    figure.supxlabel("Chance that a source changes between turns", fontsize=10)
    handles, labels = grid[0][0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _shares(parts: Sequence[float], wholes: Sequence[float]) -> list[float]:
    return [part / whole for part, whole in zip(parts, wholes, strict=True)]
