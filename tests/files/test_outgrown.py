"""A file that an outside edit has made too large for the ledger."""

import json

import pytest
from click.testing import CliRunner

from ccs_core import InvalidInput, Limits, StaleView
from ccs_core.calls.volume_tools import volume_tools
from ccs_core.cli import main

BIG = b"x" * (Limits().value_bytes + 1)


@pytest.fixture
def ccs(ana):
    return lambda *words: CliRunner().invoke(main, [*words, "--url", ana.core.url])


@pytest.fixture(autouse=True)
def _outgrown(ana, ben, notes):
    ben.read("notes.md")
    ana.append("notes.md", "a secret\n")
    with pytest.raises(StaleView):
        ben.write("notes.md", "ben's\n")
    notes.write_bytes(BIG)


def set_aside(root):
    return [file.read_bytes() == BIG for file in root.glob(".*.ccs-kept")]


def test_its_history_can_be_read(ana, ccs):
    assert [record.value for record in ana.history("notes.md")][:2] == ["one\n", "one\na secret\n"]
    assert len(json.loads(ccs("history", "notes.md", "--json").stdout)["versions"]) == 3
    assert "not kept" in ccs("history", "notes.md").stdout
    assert ccs("show", "notes.md", "1").stdout == "one\n"
    assert "value_bytes" in ccs("show", "notes.md").output
    assert "+ a secret" in ccs("diff", "notes.md", "1", "2").stdout
    assert "value_bytes" in ccs("diff", "notes.md").stdout
    history = next(tool for tool in volume_tools(ana) if tool.name == "memory_history").run
    assert len(history(path="notes.md").splitlines()) == 4
    assert history(path="notes.md", version=1).endswith("one\n")


def test_a_restore_sets_the_large_file_aside(ana, notes, root, caplog):
    ana.core.restore(ana.key("notes.md"), 1)
    assert (notes.read_text(), set_aside(root)) == ("one\n", [True])
    assert ".ccs-kept" in caplog.text
    assert ana.list() == ["notes.md"]
    with pytest.raises(InvalidInput, match="only its hash"):
        ana.core.restore(ana.key("notes.md"), 3)


def test_the_command_restores_a_refused_write_and_says_where_the_file_is(ana, ccs, notes, root):
    said = ccs("restore", "notes.md", "--refused", ana.refused("notes.md")[0].id).stdout
    assert (notes.read_text(), set_aside(root)) == ("ben's\n", [True])
    assert str(next(root.glob(".*.ccs-kept"))) in said


@pytest.mark.parametrize("restored", [False, True])
def test_a_purge_erases_its_history_and_what_was_set_aside(ana, root, restored):
    if restored:
        ana.core.restore(ana.key("notes.md"), 1)
    ana.forget("notes.md", purge=True, force=True)
    assert {record.value for record in ana.history("notes.md")} == {None}
    assert set_aside(root) == []
