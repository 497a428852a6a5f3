"""Each operation loads what its job needs, however long the history or large the volume."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ccs_core import CoherenceAdapterCore, CoherentVolume
from ccs_core.calls.volume_tools import volume_tools
from ccs_core.cli import main
from ccs_core.ledger.ledger import Ledger
from tests.support.systems import links


@pytest.fixture
def core():
    with CoherenceAdapterCore() as core:
        yield core


@pytest.fixture
def volume(core):
    volume = CoherentVolume("root", core=core)
    for number in range(200):
        volume.write("notes.md", f"line {number}\n")
    return volume


@pytest.fixture
def loaded(monkeypatch):
    """The numbers of the old versions that are asked for. The whole history may not be."""
    numbers, history, version = [], Ledger.history, Ledger.version

    def newest_first(ledger, key, *, after=0):
        for one in reversed(history(ledger, key)):
            if one.version > after:
                numbers.append(one.version)
                yield one

    monkeypatch.setattr(Ledger, "history", None)
    monkeypatch.setattr(Ledger, "newest_first", newest_first)
    monkeypatch.setattr(Ledger, "version", lambda *it: numbers.append(it[2]) or version(*it))
    return numbers


def ccs(core, *words):
    return CliRunner().invoke(main, [*words, "--url", core.url], catch_exceptions=False).stdout


def test_a_diff_loads_two_versions(core, volume, loaded):
    assert "+ line 199" in ccs(core, "diff", "notes.md")
    assert loaded == [199, 200]


def test_the_history_command_goes_through_the_versions_one_by_one(core, volume, loaded):
    versions = json.loads(ccs(core, "history", "notes.md", "--json"))["versions"]
    assert [(v["version"], v["role"]) for v in versions[-2:]] == [
        (199, "historical"),
        (200, "current"),
    ]
    assert "line 199" in ccs(core, "history", "notes.md").splitlines()[-1]
    assert len(loaded) == 400


def test_the_history_tool_loads_what_it_shows(volume, loaded):
    history = next(tool for tool in volume_tools(volume) if tool.name == "memory_history").run
    assert history(path="notes.md").startswith("… 180 earlier versions.\nVersion 181: written")
    assert history(path="notes.md", version=7).endswith("line 6\n")
    assert len(loaded) == 21


def test_an_audit_of_a_deleted_file_loads_two_versions(core, volume, loaded):
    os.remove("root/notes.md")
    assert [finding.kind for finding in core.audit().findings] == ["outside-edit"]
    assert set(loaded) == {199, 200}


@pytest.mark.parametrize("managed", ["**", "**/*.md", ["mine", "other-*/**"]])
@pytest.mark.parametrize("prefix", ["mine/", "./mine/", "mine/a", "mi"])
def test_a_listing_walks_only_towards_its_prefix(core, tmp_path, monkeypatch, managed, prefix):
    for folder in ["mine", *(f"other-{number}" for number in range(30))]:
        (tmp_path / "root" / folder).mkdir(parents=True)
        (tmp_path / "root" / folder / "a.md").touch()
    volume, walked, listdir = CoherentVolume("root", managed, core=core), set(), os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: walked.add(path.name) or listdir(path))
    assert volume.list(prefix) == ["mine/a.md"]
    assert walked <= {"root", "mine"}


@links
def test_a_listing_finds_a_file_that_only_a_link_makes_managed(core, tmp_path):
    for folder in ("memory", "docs"):
        (tmp_path / folder).mkdir()
    (tmp_path / "docs/a.md").touch()
    (tmp_path / "memory/link.md").symlink_to("../docs/a.md")
    assert CoherentVolume(tmp_path, "memory/**", core=core).list("docs/") == ["docs/a.md"]


def test_a_process_that_meets_no_stale_write_never_imports_the_code_that_merges(tmp_path):
    program = """
import sys
from ccs_core import CoherenceAdapterCore, CoherentVolume
view = CoherenceAdapterCore(sys.argv[1]).agent("writer")
view.write("plan", "one")
view.write("plan", view.read("plan").value + " two")
print(sorted(name for name in sys.modules if name.endswith((".merge", ".repair", ".outcomes"))))
"""
    command = [sys.executable, "-c", program, f"sqlite:///{tmp_path}/ledger.db"]
    assert subprocess.check_output(command, text=True) == "[]\n"
