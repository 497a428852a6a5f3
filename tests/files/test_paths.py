import os

import pytest

from ccs_core import CoherenceAdapterCore, CoherentVolume, InvalidInput, StaleView
from ccs_core.files import paths
from ccs_core.files.patterns import Patterns
from ccs_core.files.volume import files_of
from tests.support.systems import WINDOWS, links


@links
@pytest.mark.parametrize(
    "spelling", ["./notes.md", "sub/../notes.md", "link.md", "here//notes.md", "{root}/notes.md"]
)
def test_every_spelling_of_a_path_is_one_key(root, notes, ana, ben, spelling):
    (root / "link.md").symlink_to("notes.md")
    (root / "here").symlink_to(".")
    spelling = spelling.format(root=root)
    ana.read("notes.md")
    ben.write(spelling, ben.read(spelling) + "two\n")
    with pytest.raises(StaleView):
        ana.write("notes.md", "mine")
    assert (root / "link.md").is_symlink()
    assert (ana.list(), notes.read_text()) == (["notes.md"], "one\ntwo\n")


@links
def test_a_link_to_the_root_is_the_same_volume(root, tmp_path, ana):
    (tmp_path / "alias").symlink_to(root)
    assert CoherentVolume(tmp_path / "alias").key("a.md") == ana.key(tmp_path / "alias/a.md")


@pytest.mark.skipif(WINDOWS, reason="This is how macOS behaves.")
def test_on_a_disk_that_ignores_case_the_stored_spelling_is_the_key(root, ana, monkeypatch):
    (root / "Memory").mkdir()
    (root / "Memory/Cafe\u0301.md").touch()
    stored = {paths.folded(str(path)): path for path in (root, *root.rglob("*"))}
    monkeypatch.setattr(paths, "_stat", lambda p: (f := stored.get(paths.folded(p))) and f.stat())
    assert ana.key("memory/CAFÉ.md").endswith("/Memory/Cafe\u0301.md")
    assert ana.key("MEMORY/New.md").endswith("/Memory/New.md")


@links
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("../outside.md", "outside"),
        ("{tmp}/outside.md", "outside"),
        ("{tmp}/root-2/a.md", "outside"),
        ("out/outside.md", "outside"),
        ("dangling", "outside"),
        (".ccs/ledger.db", "belongs to the ledger"),
        (".CCS/volume", "belongs to the ledger"),
        ("sub/../.ccs/new", "belongs to the ledger"),
        ("private/volume", "belongs to the ledger"),
        ("", "not a path"),
        ("a\0b", "not a path"),
        (".", "a folder"),
        ("pipe", "not a regular file"),
        ("loop", "not a regular file"),
    ],
)
@pytest.mark.parametrize("managed", ["**", "memory/**"])
def test_no_path_leaves_the_root_or_reaches_the_ledger(root, tmp_path, managed, path, cause):
    volume = CoherentVolume(root, managed)
    (tmp_path / "outside.md").write_text("outside")
    links = {"out": tmp_path, "dangling": tmp_path / "new", "private": ".ccs", "loop": "loop"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    for action in (volume.read, volume.forget, lambda path: volume.write(path, "x", force=True)):
        with pytest.raises(InvalidInput, match=cause):
            action(path.format(tmp=tmp_path))
    assert volume.list() == []
    assert sorted(os.listdir(tmp_path)) == ["outside.md", "root"]
    assert (tmp_path / "outside.md").read_text() == "outside"


def test_a_ledger_that_the_user_put_under_the_root_is_off_limits(root, notes):
    volume = CoherentVolume(root, core=CoherenceAdapterCore(f"sqlite:///{root}/state.db"))
    volume.append("notes.md", "two\n")
    assert volume.list() == ["notes.md"]
    with pytest.raises(InvalidInput, match="belongs to the ledger"):
        volume.read_bytes("state.db-wal")


def test_a_hand_made_key_stays_inside_too(tmp_path, ana):
    key = ana.key("a").removesuffix("a") + "../escaped"
    with pytest.raises(InvalidInput, match="under the root"):
        ana.core.agent("raw").write(key, "x")
    assert not (tmp_path / "escaped").exists()


FILES = ["MEMORY.md", "docs/MEMORY.md", "memory/.hidden", "memory/a.md", "memory/x/b.json", "z.py"]


@pytest.mark.parametrize(
    ("managed", "listed"),
    [
        (("**",), FILES),
        (("memory/**",), FILES[2:5]),
        ("memory", FILES[2:5]),
        (["./memory/"], FILES[2:5]),
        (["memory\\**"], FILES[2:5]),
        (["*.md"], ["MEMORY.md"]),
        (["memory/*.md", "z.py"], ["memory/a.md", "z.py"]),
        (["**/MEMORY.md"], FILES[:2]),
        (["*/*/?.json"], ["memory/x/b.json"]),
        ([], []),
    ],
)
def test_patterns(root, managed, listed):
    for name in [*FILES, ".git/config"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    volume = CoherentVolume(root, managed)
    assert volume.list() == listed
    assert volume.list("memory/") == [name for name in listed if name.startswith("memory/")]
    assert [name for name in FILES if volume.append(name, "x").version] == listed


@links
def test_what_a_managed_link_points_to_is_managed(root, notes):
    (root / "CLAUDE.md").symlink_to("notes.md")
    for managed, path in (("CLAUDE.md", "notes.md"), ("**/CLAUDE.md", "CLAUDE.md")):
        volume = CoherentVolume(root, managed)
        assert volume.list() == ["notes.md"]
        with pytest.raises(StaleView):
            volume.write(path, "blind")


def test_unmanaged_paths_pass_through(root, notes):
    volume = CoherentVolume(root, "memory/**")
    assert volume.read("notes.md") == "one\n"
    notes.write_bytes(b"two\n")
    volume.write("notes.md", "stale\n")
    volume.append("notes.md", "more\n")
    volume.edit("notes.md", "more", "less")
    assert volume.read_bytes("notes.md") == b"stale\nless\n"
    volume.forget("notes.md")
    with pytest.raises(FileNotFoundError):
        volume.read("notes.md")
    assert volume.core.trace() == []
    with pytest.raises(InvalidInput, match="not among the managed"):
        volume.atomic_publish({"memory/a": "a", "notes.md": "b"})


@links
def test_a_folder_that_becomes_a_link_after_its_first_use_leads_nowhere(root, tmp_path, ana):
    ana.write("memory/deep/notes.md", "inside")
    ana.read("memory/deep/notes.md")
    (root / "memory/deep").rename(tmp_path / "outside")
    (root / "memory/deep").symlink_to(tmp_path / "outside")
    with pytest.raises(InvalidInput, match="leads outside"):
        ana.write("memory/deep/notes.md", "escaped")
    assert (tmp_path / "outside/notes.md").read_text() == "inside"


@pytest.mark.parametrize("existed", [False, True])
@pytest.mark.parametrize("looks", range(1, 7))
def test_a_file_that_comes_or_goes_meanwhile_is_no_bad_path(root, ana, monkeypatch, existed, looks):
    file, files, made = root / "notes.md", files_of(ana), []
    if existed:
        file.touch()

    def watched(look):
        def look_and_change(path, **options):
            try:
                return look(path, **options)
            finally:
                if os.fspath(path) == str(file):
                    made.append(path)
                    if len(made) == looks:
                        os.unlink(file) if existed else file.write_bytes(b"")

        return look_and_change

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", watched(os.stat))
        patch.setattr(os, "lstat", watched(os.lstat))
        located = files.locate("notes.md")
    assert located == (files.folder.key("notes.md"), True)


def test_patterns_ignore_case_only_where_the_disk_does(root, monkeypatch):
    def match():
        return Patterns(paths.Root(root), "memory/*.md").match("Memory/NOTES.MD")

    assert match() == WINDOWS
    monkeypatch.setattr(paths, "_ignores_case", lambda _: True)
    assert match()
