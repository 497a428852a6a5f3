"""`CoherentVolume` against a durable file replace, and against the peer."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks import peer
from benchmarks.crowd import Client, Tally, crowd
from benchmarks.rows import Row, Side, compare, not_run, rate
from benchmarks.timing import Bench, Local, Operation, bumped, interleave, number_in, value
from ccs_core import CoherentVolume
from ccs_core.ledger.systems import flush

_DURABLE = (
    "Both flush the file and its folder. Ours first commits to the ledger, `synchronous=FULL`"
)


def _replace(file: Path) -> None:
    draft = file.with_suffix(".draft")
    with draft.open("wb") as out:
        out.write(bumped(file.read_bytes().decode()).encode())
        out.flush()
        flush(out.fileno())
    os.replace(draft, file)
    folder = os.open(file.parent, os.O_RDONLY)
    flush(folder)
    os.close(folder)


@contextmanager
def _locking(file: Path, _number: int) -> Iterator[Operation]:
    with file.with_suffix(".lock").open("a") as lock:

        def change() -> None:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                _replace(file)
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)

        yield change


@contextmanager
def _updating(file: Path, _number: int) -> Iterator[Operation]:
    volume = CoherentVolume(file.parent)
    with volume.core:
        yield lambda: volume.update(file.name, lambda text: bumped(text or ""))


def _new_file(folder: Path) -> Path:
    folder.mkdir()
    file = folder / "notes.md"
    file.write_text(value())
    return file


def run(bench: Bench) -> list[Row]:
    return [*_one_process(bench), *_many_processes(bench)]


def _one_process(bench: Bench) -> Iterator[Row]:
    file, work = _new_file(bench.folder / "ours"), "`CoherentVolume` read and write"
    volume = CoherentVolume(file.parent)
    with volume.core:
        ours = Local(lambda: volume.write(file.name, bumped(volume.read(file.name))))
        plain = Local(partial(_replace, _new_file(bench.folder / "plain")))
        mine, bare = interleave(bench, ours, plain, batch=25, batches=12)
        baseline = Side("read and durable replace", bare)
        row = compare(work, mine, baseline, at_most=2.5, durability=_DURABLE)
        yield row.using(ours.cpu, plain.cpu).explained(partial(ours.profile, bench.profiled))
        if bench.on_another_disk:
            return

        work += ", against the peer"
        if not peer.installed():
            yield not_run(work, peer.ABSENT)
            return
        with peer.coordinating(_new_file(bench.folder / "peer")) as theirs:
            mine, its = interleave(bench, ours, Local(theirs), batch=25, batches=11, rounds=5)
        row = compare(work, mine, Side("the peer", its), at_most=0.25, durability=peer.DURABILITY)
        yield row.explained(partial(ours.profile, bench.profiled))


def _many_processes(bench: Bench) -> Iterator[Row]:
    size = bench.count(8)
    work = f"{size} processes on one file"
    bench.say(work)
    kinds = {"ours": _updating, "flock": _locking} | (
        {"peer": peer.client} if peer.installed() and not bench.on_another_disk else {}
    )
    files = {name: _new_file(bench.folder / f"shared-{name}") for name in kinds}
    clients: dict[str, Client] = {name: partial(kinds[name], files[name]) for name in kinds}

    def losses(name: str, tally: Tally) -> tuple[str, bool]:
        lost = max(0, tally.done - number_in(files[name].read_text()))
        words = f"{tally.failed:,} of {tally.done + tally.failed:,} failed, {lost:,} lost"
        return words, not tally.failed and not lost

    with ExitStack() as stack:
        if "peer" in kinds:
            stack.enter_context(peer.coordinating(files["peer"]))
        racers = stack.enter_context(crowd(size, clients))
        racers.race(bench, seconds=1.5)
        ours, flock = racers.tallies["ours"], racers.tallies["flock"]
        assert losses("flock", flock)[1], "The baseline lost a write."
        baseline = Side("`flock` and durable replace", flock.rates)
        row = compare(work, ours.rates, baseline, at_least=0.5, durability=_DURABLE, show=rate)
        (words, clean), beside = losses("ours", ours), ""
        yield row.using(ours.cpu, flock.cpu).explained(
            partial(racers.profile, bench, "ours"), "CPU time, in one of the processes"
        )
        if theirs := racers.tallies.get("peer"):
            beside = f"{losses('peer', theirs)[0]}, the peer"
            baseline = Side("the peer's `write_cas`", theirs.rates)
            yield compare(
                f"{work}, against the peer",
                ours.rates,
                baseline,
                durability=peer.DURABILITY,
                show=rate,
            )
        yield Row(f"{work}: calls", words, beside, "", "none failed or lost", clean)
