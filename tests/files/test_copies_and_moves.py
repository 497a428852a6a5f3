"""A copied project leaves the original alone, and a moved one keeps its history."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ccs_core import CoherenceAdapterCore, CoherentVolume, InvalidInput
from ccs_core.core import require_one_ledger
from ccs_core.ledger.marker_file import marker_path, short_hash
from ccs_core.stores.marker import claim
from tests.support.processes import SPAWN

either_release = pytest.mark.parametrize("old", [False, True], ids=["now", "first release"])


def write(root, *texts, url=None):
    volume = CoherentVolume(root, core=url and CoherenceAdapterCore(url))
    for text in texts:
        volume.write("M.md", text, force=True)
    volume.core.close()


def history(root):
    volume = CoherentVolume(root)
    with volume.core:
        return [record.value for record in volume.history("M.md")]


def ccs(root, *arguments):
    command = [sys.executable, "-m", "ccs_core.cli", *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout


def as_first_released(marker):
    """Take out of a marker and its ledger all that the first release didn't write."""
    content = json.loads(Path(marker).read_text())
    kept = {field: content[field] for field in ("format", "name", "url", "ledger")}
    Path(marker).write_text(json.dumps(kept))
    with CoherenceAdapterCore(content["url"]) as core:
        ledger = core.engine.ledger
        ledger.database.write(lambda sql: sql.change("DELETE FROM meta WHERE name LIKE 'home %'"))
        for name, value in ledger.facts().items():
            if name.startswith("source "):
                where = json.loads(value)
                ledger.set_fact(name, json.dumps({key: where[key] for key in ("name", "address")}))


def project(root, old, url=None):
    write(root, "one", "two", url=url)
    if old:
        as_first_released(f"{root}/.ccs/volume")


def contents(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def store(folder, cwd=None, url=None):
    """Claim a store as an adapter does, from a working folder. Returns its ledger and its name."""
    marker, before = marker_path(Path(folder, "store.db")), os.getcwd()
    os.makedirs(cwd or folder, exist_ok=True)
    os.chdir(cwd or folder)
    try:
        core, name = claim(marker, "store", url and CoherenceAdapterCore(url))
    finally:
        os.chdir(before)
    core.close()
    return Path(os.path.relpath(core.url.removeprefix("sqlite:///"))).as_posix(), name


@either_release
def test_a_copy_goes_on_from_the_history_that_came_with_it(old):
    project("a", old)
    shutil.copytree("a", "b")
    before = contents("a")
    write("b", "in b")
    assert contents("a") == before
    write("a", "in a")
    assert (history("a"), history("b")) == (["one", "two", "in a"], ["one", "two", "in b"])


@either_release
def test_commands_in_a_copy_reach_the_copy(old):
    project("a", old)
    shutil.copytree("a", "b")
    write("a", "in a")
    before = contents("a")
    ccs("b", "restore", "M.md", "1")
    ccs("b", "audit", "--repair")
    assert (Path("b/M.md").read_text(), contents("a")) == ("one", before)


@either_release
def test_commands_on_a_copy_of_the_ledger_alone_reach_nothing(old):
    project("a", old)
    shutil.copy("a/.ccs/ledger.db", "backup.db")
    ccs(".", "restore", "M.md", "1", "--url", "sqlite:///backup.db")
    assert Path("a/M.md").read_text() == "two"


@either_release
@pytest.mark.parametrize("successor", ["nothing", "a new project", "a copy"])
def test_a_moved_project_keeps_its_history(old, successor):
    project("a", old)
    os.rename("a", "moved")
    if successor == "a copy":
        shutil.copytree("moved", "a")
    if successor != "nothing":
        write("a", "the successor's")
    before = contents("a")
    ccs("moved", "restore", "M.md", "1")
    assert Path("moved/M.md").read_text() == "one"
    assert history("moved") == ["one", "two", "one"]
    assert contents("a") == before


@either_release
def test_a_copy_without_its_ledger_has_keys_of_its_own_even_after_a_move(old, tmp_path):
    url = f"sqlite:///{tmp_path}/central.db"
    project("a", old, url)
    shutil.copytree("a", "b")
    write("b", "in b", url=url)
    os.rename("b", "c")
    assert (history("c"), history("a")) == (["two", "in b"], ["one", "two"])


def test_a_copy_is_known_after_the_original_has_moved(postgres_url):
    write("a", "one", url=postgres_url)
    shutil.copytree("a", "b")
    os.rename("a", "moved")
    with CoherenceAdapterCore(postgres_url) as core:
        moved, copy = (CoherentVolume(root, core=core) for root in ("moved", "b"))
        assert moved.key("M.md") != copy.key("M.md")
        assert [record.writer for record in moved.history("M.md")] == ["volume"]


def test_a_copy_at_the_old_path_does_not_take_the_name_of_what_moved(tmp_path):
    write("a", "one", "two", url=f"sqlite:///{tmp_path}/central.db")
    os.rename("a", "moved")
    shutil.copytree("moved", "a")
    assert (history("moved"), history("a")) == (["one", "two"], ["two"])


def test_a_folder_restored_in_place_keeps_its_history(tmp_path):
    write("a", "one", "two", url=f"sqlite:///{tmp_path}/central.db")
    shutil.copytree("a", "backup")
    shutil.rmtree("a")
    shutil.copytree("backup", "a")
    assert history("a") == ["one", "two"]


def test_a_copy_may_name_another_ledger(tmp_path):
    write("a", "one")
    shutil.copytree("a", "b")
    write("b", "in b", url=f"sqlite:///{tmp_path}/other.db")
    assert (history("a"), history("b")) == (["one"], ["one", "in b"])


@pytest.mark.parametrize("moved", [False, True])
def test_the_second_marker_that_the_first_release_gave_a_copy_still_counts(moved, tmp_path):
    project("a", old=True)
    shutil.copytree("a", "b")
    private = tmp_path / "b/.ccs"
    inherited = {name: (private / name).read_bytes() for name in ("volume", "volume-home")}
    (private / "volume").unlink()
    write("b", "in b")
    as_first_released(private / "volume")
    (private / "volume").rename(private / f"volume-{short_hash(str(tmp_path / 'b'))}")
    for name, content in inherited.items():
        (private / name).write_bytes(content)
        os.utime(private / name, (0, 0))
    root = shutil.move("b", "c") if moved else "b"
    assert history(root) == ["two", "in b"]
    assert history(shutil.move(root, "d")) == ["two", "in b"]


@either_release
def test_a_store_in_a_copied_project_uses_the_copied_ledger_from_any_folder(old):
    _, name = store("a/data", cwd="a")
    if old:
        as_first_released("a/data/.store.db.ccs")
    shutil.copytree("a", "b")
    assert store("b/data", cwd="a") == ("b/.ccs/ledger.db", name)
    assert store("a/data", cwd="b") == ("a/.ccs/ledger.db", name)


@either_release
def test_a_project_copied_without_its_ledger_gets_a_new_one(old):
    _, name = store("a/data", cwd="a")
    if old:
        as_first_released("a/data/.store.db.ccs")
    shutil.copytree("a", "b", ignore=shutil.ignore_patterns(".ccs"))
    ledger, new_name = store("b/data", cwd="b")
    assert (ledger, new_name != name) == ("b/.ccs/ledger.db", True)
    assert store("a/data", cwd="b") == ("a/.ccs/ledger.db", name)


@either_release
def test_a_relative_url_in_a_copy_names_the_copied_ledger(old, caplog):
    _, name = store("a", url="sqlite:///state.db")
    if old:
        as_first_released("a/.store.db.ccs")
    shutil.copytree("a", "b")
    assert store("b", url="sqlite:///state.db") == store("b") == ("b/state.db", name)
    assert not caplog.records


@either_release
def test_a_moved_project_keeps_the_history_of_a_store_outside_it(old):
    _, name = store("outside", cwd="a")
    if old:
        as_first_released("outside/.store.db.ccs")
    os.rename("a", "moved")
    store("a")
    assert store("outside", cwd="moved") == ("moved/.ccs/ledger.db", name)


def test_a_copy_of_the_ledger_on_the_originals_store_is_warned_of(caplog):
    first = store("outside", cwd="a")
    shutil.copytree("a", "b")
    store("outside", cwd="b", url="sqlite:///.ccs/ledger.db")
    assert "is a copy of that" in caplog.text
    assert store("outside", cwd="b") == first


def test_a_store_whose_marker_was_cleaned_away_gets_its_name_back():
    os.mkdir("a")
    Path("a/store.db").touch()
    first = store("a")
    os.unlink("a/.store.db.ccs")
    assert store("a") == first
    shutil.copytree("a", "restored", ignore=shutil.ignore_patterns(".store.db.ccs"))
    assert store("restored") == ("restored/.ccs/ledger.db", first[1])


def test_a_new_store_does_not_get_the_name_of_one_that_moved_out_of_its_folder():
    os.makedirs("a/archive")
    Path("a/store.db").touch()
    first = store("a")
    for name in ("store.db", ".store.db.ccs"):
        os.rename(f"a/{name}", f"a/archive/{name}")
    Path("a/store.db").touch()
    assert store("a") != first
    assert store("a/archive", cwd="a") == first


def test_a_peer_that_opens_a_new_volume_leaves_our_unfinished_marker_alone(monkeypatch):
    link, peers = os.link, []

    def after_a_peer(draft, place):
        if Path(place).name == "volume" and not peers:
            peers.append(None)
            peers.append(CoherentVolume("a"))
        link(draft, place)

    monkeypatch.setattr(os, "link", after_a_peer)
    assert CoherentVolume("a").key("M.md") == peers[1].key("M.md")


def claim_with_the_others(barrier, results, cwd):
    barrier.wait()
    results.put(store("copy", cwd=cwd))


def test_processes_that_open_a_copy_together_agree():
    _, name = store("original", cwd="project")
    shutil.copytree("original", "copy")
    barrier, results = SPAWN.Barrier(4), SPAWN.Queue()
    processes = [
        SPAWN.Process(target=claim_with_the_others, args=(barrier, results, f"cwd{n}"))
        for n in range(4)
    ]
    for process in processes:
        process.start()
    (agreed,) = {results.get(timeout=60) for _ in processes}
    for process in processes:
        process.join()
    assert agreed[1] != name


def test_a_ledger_and_its_copy_are_two_ledgers_in_one_process():
    write("a", "one")
    shutil.copytree("a", "b")
    a, b = CoherentVolume("a"), CoherentVolume("b")
    with pytest.raises(InvalidInput, match="Two ledgers"):
        require_one_ledger("It", a.core.engine, b.core.engine)
