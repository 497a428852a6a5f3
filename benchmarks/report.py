"""The generated blocks of docs/performance.md. Each figure and verdict comes from the results."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from benchmarks.parts import ON_EVERY_DISK, PARTS, SPEED
from benchmarks.rows import Row, duration

Results = Mapping[str, Any]
"""Part → its "machine" and its "result"."""

_BLOCK = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def fill(page: str, results: Results) -> str:
    def block(match: re.Match[str]) -> str:
        paragraphs = "\n\n".join(_BLOCKS[match[2]](results))
        return f"{match[1]}\n{paragraphs or 'Not measured.'}\n\n{match[3]}"

    return _BLOCK.sub(block, page)


def rows_of(results: Results, *parts: str) -> list[Row]:
    found = [results[part]["result"] for part in parts if part in results]
    return [Row(**row) for result in found if isinstance(result, list) for row in result]


def verdict(met: bool | None) -> str:
    return {True: "met", False: "**missed**", None: ""}[met]


def _table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    body = ["| " + " | ".join(map(str, line)) + " |" for line in (header, *lines)]
    return "\n".join([body[0], "|---" * len(header) + "|", *body[1:]])


def _row_table(rows: Sequence[Row]) -> str:
    return _table(
        ("Work", "Ours", "Baseline", "Result", "Target", ""),
        ((r.work, r.ours, r.baseline, r.result, r.target, verdict(r.met)) for r in rows),
    )


def _machine(results: Results) -> Iterator[str]:
    machines: dict[str, list[str]] = {}
    for part, found in results.items():
        machines.setdefault(found["machine"], []).append(f"`{part}`")
    for machine, parts in machines.items():
        which = f" ({', '.join(parts)})" if len(machines) > 1 else ""
        yield f"Measured{which} on {machine}."
    if absent := [f"`{part}`" for part in PARTS if part not in results]:
        yield f"Not measured: {', '.join(absent)}."


def _speed(results: Results) -> Iterator[str]:
    if rows := rows_of(results, *SPEED):
        yield _row_table([row for row in rows if not row.cpu])
        if any(row.limit for row in rows):
            yield "![Each ratio beside its target](images/speed.png)"
        works: dict[str, list[str]] = {}
        for row in rows:
            if row.durability:
                works.setdefault(row.durability, []).append(row.work)
        yield _table(("Work", "Durability"), (("<br>".join(w), d) for d, w in works.items()))


def _disks(results: Results) -> Iterator[str]:
    lines: dict[str, list[Sequence[str]]] = {}
    for part in ON_EVERY_DISK:
        for disk, run in results.get(part, {}).get("disks", {}).items():
            for row in (Row(**row) for row in run["result"]):
                theirs, _, baseline = row.baseline.partition(", ")
                ours_cpu, theirs_cpu = map(duration, row.cpu)
                measured = (disk, duration(run["flush"]), row.ours, ours_cpu, theirs, theirs_cpu)
                title = f"**{row.work}**, against {baseline}." + f" Target: {row.target}." * bool(
                    row.target
                )
                lines.setdefault(title, []).append((*measured, row.result, verdict(row.met)))
    for title, table in lines.items():
        yield title
        yield _table(
            ("Disk", "A flush", "Ours", "Its CPU", "Baseline", "Its CPU", "Result", ""), table
        )


def _growth(results: Results) -> Iterator[str]:
    if rows := rows_of(results, "growth", "diagnosis"):
        yield _row_table(rows)


def _change(ours: float, plain: float) -> str:
    return f"{ours / plain - 1:+.1%}"


def _token_target(workload: Mapping[str, Any]) -> tuple[str, bool | None]:
    if (limit := workload["at_most"]) is None:
        return "", None
    return f"≤ {limit - 1:+.0%}", workload["ours"]["memory"] <= limit * workload["plain"]["memory"]


def _tokens(results: Results) -> Iterator[str]:
    if "tokens" not in results:
        return
    found, lines = results["tokens"]["result"], []
    for name, workload in found["workloads"].items():
        plain, ours = workload["plain"], workload["ours"]
        memory, *whole = (
            f"{plain[kind]:,} → {ours[kind]:,} ({_change(ours[kind], plain[kind])})"
            for kind in ("memory", "whole", "with_cache")
        )
        target, met = _token_target(workload)
        lines.append((name, memory, target, verdict(met), *whole))
    header = ("Workload", "Memory tokens, plain → ours", "Target", "", "Whole prompts")
    yield _table((*header, "Whole prompts, with a cache"), lines)
    yield "![Our tokens as a share of the plain run's](images/tokens.png)"
    definitions, (least, most) = found["definitions"], found["notice"]
    yield (
        f"Our tool definitions take {definitions['ours']} tokens of every prompt, and the plain "
        f"two take {definitions['plain']}. A notice took {least} to {most} tokens, and a value "
        f"about {found['value']}. The tokenizer is that of `{found['tokenizer']}`."
    )


def _conflicts(results: Results) -> Iterator[str]:
    if "conflicts" not in results:
        return
    cases, lines = results["conflicts"]["result"], []
    calm = cases["None"]["plain"]
    for case, modes in cases.items():
        for mode, cost in modes.items():
            figures = (
                f"{cost[kind]:,}" + f" ({cost[kind] - calm[kind]:+,})" * (cost[kind] != calm[kind])
                for kind in ("calls", "whole", "with_cache", "output")
            )
            lines.append((case, mode, "**lost**" if cost["lost"] else "kept", *figures))
    costs = ("Model calls", "Prompt tokens", "With a cache", "Output tokens")
    yield _table(("Conflict", "Mode", "Changes", *costs), lines)


def _change_rate(results: Results) -> Iterator[str]:
    if "change-rate" not in results:
        return
    found, lines = results["change-rate"]["result"], []
    yield "![The four policies as the chance of a change rises](images/change-rate.png)"
    for change, curves in found["sweeps"].items():
        for policy, curve in curves.items():
            ends = ["", "", ""]
            for index, (kind, end) in enumerate(curve.get("saving_ends", {}).items()):
                last = _change(curve[kind][-1], curves["always"][kind][-1])
                where = "doesn't end" if end is None else f"ends at *p* = {end:.2f}"
                ends[index] = f"{where}; {last} at *p* = 1"
            stale = f"{sum(curve['stale']):,} of {sum(curve['actions']):,}"
            lines.append((change, policy, stale, *ends))
    savings = ("The saving in memory tokens", "In whole prompts", "With a cache")
    yield _table(("A change replaces", "Policy", "Stale actions", *savings), lines)


def _missed(results: Results) -> Iterator[str]:
    rows = [row for row in rows_of(results, *PARTS) if row.met is False]
    workloads = results["tokens"]["result"]["workloads"] if "tokens" in results else {}
    costly = {name: w for name, w in workloads.items() if _token_target(w)[1] is False}
    if not rows and not costly:
        yield "None of those that were measured."
    if any(row.profile for row in rows):
        yield (
            "Profiles are for one operation, and come from a further run. The profiler slows "
            "Python code, so they don't add up to the times above."
        )
    for row in rows:
        summary = f"{row.work}: {row.result or row.ours}, against {row.target}".replace("`", "")
        if row.profile:
            lines = ((f"`{where}`", duration(seconds)) for where, seconds in row.profile[:-1])
            rest = (row.profile[-1][0], duration(row.profile[-1][1]))
            table = _table((row.profiled, ""), [*lines, rest])
            yield f"<details><summary>{summary}</summary>\n\n{table}\n\n</details>"
        else:
            yield f"{summary}."
    for name, workload in costly.items():
        ours, plain = workload["ours"], workload["plain"]
        yield (
            f"{name}: {_change(ours['memory'], plain['memory'])} memory tokens, against "
            f"{_token_target(workload)[0]}. Of our {ours['memory']:,}, notices are "
            f"{ours['notices']:,}, the lines that name a key in an answer {ours['titles']:,}, and "
            f"values and diffs {ours['memory'] - ours['notices'] - ours['titles']:,}."
        )


_BLOCKS = {
    "machine": _machine,
    "speed": _speed,
    "disks": _disks,
    "growth": _growth,
    "tokens": _tokens,
    "conflicts": _conflicts,
    "change-rate": _change_rate,
    "missed": _missed,
}
