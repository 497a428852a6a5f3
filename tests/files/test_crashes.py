"""Real processes, real kills, and writes that the system refuses."""

import faulthandler
import os
import random
import signal
import time

import pytest

from ccs_core import CoherenceAdapterCore, CoherentVolume, LedgerError, StaleView
from tests.support.processes import SPAWN, exit_code_of, in_processes
from tests.support.systems import KILLED, die, forks, modes

THREE = ("a.md", "b.md", "deep/c.md")


def update_fifty_times(root, name, start):
    faulthandler.dump_traceback_later(150, exit=True)  # A hang then says where it is.
    start.wait(timeout=90)  # A writer that died on its way here must not hang the rest.
    volume = CoherentVolume(root, name=name)
    for number in range(50):
        volume.update("notes.md", lambda text, n=number: f"{text or ''}{name} {n}\n")


def test_eight_processes_make_fifty_updates_each_and_none_is_lost(root):
    start, names = SPAWN.Barrier(8), [f"writer-{number}" for number in range(8)]
    writers = [SPAWN.Process(target=update_fifty_times, args=(root, n, start)) for n in names]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 8
    lines = (root / "notes.md").read_text().splitlines()
    assert sorted(lines) == sorted(f"{name} {number}" for name in names for number in range(50))
    history = CoherentVolume(root).history("notes.md")
    assert [record.writer for record in history] == [line.split()[0] for line in lines]


def page(number):
    return f"{number}\n" * 2000


def number_in(text):
    number = int(text.split()[0])
    assert text == page(number), "torn"
    return number


def write_until_killed(root, number, acknowledgements):
    volume = CoherentVolume(root)
    for name in ("single.md", *THREE):
        volume.read(name)
    os.write(acknowledgements, b"!")
    while True:
        number += 1
        volume.write("single.md", page(number))
        os.write(acknowledgements, b"w")
        volume.atomic_publish(dict.fromkeys(THREE, page(number)))
        os.write(acknowledgements, b"p")


def kill_two_hundred_writers(root):
    """Runs in a process of its own, which has no threads and so can fork."""
    chance, number, single, whole, halfway = random.Random(5), 0, 0, 0, 0
    volume = CoherentVolume(root, core=CoherenceAdapterCore(f"sqlite:///{root}/../l.db", timeout=9))
    volume.atomic_publish(dict.fromkeys(("single.md", *THREE), page(0)))
    for kill in range(200):
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            try:
                write_until_killed(root, number, writer)
            finally:
                os._exit(1)
        os.close(writer)
        with open(reader, "rb") as pipe:
            assert pipe.read(1) == b"!"
            start, acknowledged = time.monotonic(), b""
            if kill % 20 == 0:  # See how long a write and a publish take on this disk, now.
                acknowledged, span = pipe.read(2), time.monotonic() - start
            time.sleep(chance.uniform(0, 1.2 * span))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            acknowledged += pipe.read()

        number_in((root / "single.md").read_text())
        halfway += len({number_in((root / name).read_text()) for name in THREE}) > 1
        # Each holds what was last acknowledged, or else the one write that was under way.
        writes, publishes = acknowledged.count(b"w"), acknowledged.count(b"p")
        singles = {number + writes if writes else single, number + publishes + 1}
        wholes = {number + publishes if publishes else whole}
        wholes |= {number + writes} if writes > publishes else set()
        single, whole = (number_in(volume.read(n)) for n in ("single.md", chance.choice(THREE)))
        assert single in singles
        assert whole in wholes
        assert [number_in((root / name).read_text()) for name in THREE] == [whole] * 3
        number += writes + 10
    files = {str(path.relative_to(root)) for path in root.rglob("*") if ".ccs" not in path.parts}
    writers = {record.writer for name in ("single.md", *THREE) for record in volume.history(name)}
    finished = sum(event.kind == "finish" for event in volume.core.trace())
    return files, writers, halfway, finished


@forks
def test_two_hundred_random_kills_leave_nothing_torn_blocked_or_lost(root):
    ((files, writers, halfway, finished),) = in_processes(kill_two_hundred_writers, [(root,)])
    print(f"{halfway} kills left half a publish on disk; {finished} writes were finished later")
    assert files == {"single.md", "deep", *THREE}
    assert writers == {"volume"}
    assert halfway > 0, "no kill landed inside a publish, so this showed nothing"


def publish_and_die(root, renames):
    """Dies with `renames` of the three files in place, and the next one's draft written."""
    volume, replace, made = CoherentVolume(root, name="victim"), os.replace, []

    def replace_or_die(*paths):
        if len(made) == renames:
            die()
        made.append(replace(*paths))
        if len(made) == 3:
            die()

    os.replace = replace_or_die
    volume.atomic_publish(dict.fromkeys(THREE, "new"), force=True)


def on_disk(root):
    return [(root / name).read_text() for name in THREE]


@pytest.mark.parametrize("renames", range(4))
@pytest.mark.parametrize("access", [lambda v: v.read("a.md"), CoherentVolume.list, None])
def test_the_next_access_finishes_an_interrupted_publish(root, ana, renames, access):
    ana.atomic_publish(dict.fromkeys(THREE, "old"))
    assert exit_code_of(publish_and_die, root, renames) == KILLED
    assert on_disk(root) == ["new"] * renames + ["old"] * (3 - renames)
    access(ana) if access else exit_code_of(CoherentVolume, root)
    assert on_disk(root) == ["new"] * 3
    assert not list(root.rglob("*.ccs-draft"))
    with pytest.raises(StaleView, match="victim"):
        ana.write("b.md", "from old")


def test_finishing_a_publish_overwrites_no_outside_edit(root, ana):
    ana.atomic_publish(dict.fromkeys(THREE, "old"))
    exit_code_of(publish_and_die, root, 1)
    (root / "b.md").write_text("by hand")
    assert ana.read("a.md") == "new"
    assert on_disk(root) == ["new", "by hand", "new"]
    assert [record.value for record in ana.history("b.md")] == ["old", "new", "by hand"]
    assert ana.list() == list(THREE)


def publish_on_a_full_disk(root, url):
    """Past this limit the system refuses to grow any file, as it does when the disk is full."""
    import resource

    volume = CoherentVolume(root, core=CoherenceAdapterCore(url))
    volume.read("a.md"), volume.read("b.md")
    files = {"a.md": "new", "b.md": "x" * 2_000_000}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    with pytest.raises(OSError if url == "memory://" else LedgerError):
        volume.atomic_publish(files)
    after = [(root / name).read_text() for name in files], sorted(os.listdir(root))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    kept = [len(refused.value) for refused in volume.refused("b.md")]
    volume.atomic_publish(files)
    return after, kept


@modes
@pytest.mark.parametrize(("url", "kept"), [("memory://", [2_000_000]), ("sqlite:///l.db", [])])
def test_a_full_disk_loses_nothing_and_the_same_write_works_later(root, url, kept):
    for name in ("a.md", "b.md"):
        (root / name).write_text("old")
    (outcome,) = in_processes(publish_on_a_full_disk, [(root, url)])
    assert outcome == ((["old", "old"], [".ccs", "a.md", "b.md"]), kept)
    assert (root / "b.md").stat().st_size == 2_000_000
