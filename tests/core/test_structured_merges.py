"""JSON, YAML, TOML and front matter merge by their keys, and keep their comments and layout."""

import json
import tomllib
from io import StringIO
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from ccs_core import CoherentVolume, InvalidInput, StaleView
from ccs_core.protocol.merge import Unmergeable
from ccs_core.protocol.merge_files import merge_file

STAMPED = "---\ntype: feedback\nmodified: 2026-01-0{}T10:00:00Z\n---\n"
MERGES = {
    "JSON, neighbouring lines": (
        "a.json",
        '{\n  "notes": ["a", "b"],\n  "status": "open"\n}\n',
        '{\n  "notes": ["a", "b"],\n  "status": "done"\n}\n',
        '{\n  "notes": ["c", "b"],\n  "status": "open"\n}\n',
        '{\n  "notes": ["c", "b"],\n  "status": "done"\n}\n',
    ),
    "JSON, a new key each": (
        "a.json",
        '{\n\t"n": [1,2]\n}\n',
        '{\n\t"n": [1,2],\n\t"a": 1.50\n}\n',
        '{\n\t"n": [1,2],\n\t"b": 2\n}\n',
        '{\n\t"n": [1,2],\n\t"a": 1.50,\n\t"b": 2\n}\n',
    ),
    "YAML, neighbouring lines": (
        "a.yaml",
        "# Ours.\nowner:   ana  # Lead.\ndue: march\n",
        "# Ours.\nowner:   ben  # Lead.\ndue: march\n",
        "# Ours.\nowner:   ana  # Lead.\ndue: 'may'  # Moved.\n",
        "# Ours.\nowner:   ben  # Lead.\ndue: 'may'  # Moved.\n",
    ),
    "YAML, one line": ("a.yml", "t: [a]\n", "t: [a, b]\n", "t: [a, c]\n", "t: [a, b, c]\n"),
    "YAML, one new parent": (
        "a.yaml",
        "owner:   ana # Lead.\n",
        "owner:   ana # Lead.\nteam:\n    ben: 1\n",
        "owner:   ana # Lead.\nteam:\n    cy: 0x2  # New.\n",
        "owner:   ana # Lead.\nteam:\n    ben: 1\n    cy: 0x2  # New.\n",
    ),
    "YAML, tags and anchors": (
        "a.yaml",
        "a: &x !Ref one\nb: *x\nc: 1\n",
        "a: &x !Ref one\nb: *x\nc: 2\n",
        "a: &x !Ref one\nb: *x\nc: 1\nd: 2026-01-01\n",
        "a: &x !Ref one\nb: *x\nc: 2\nd: 2026-01-01\n",
    ),
    "YAML, two ends of an item": (
        "a.yaml",
        "- a: 1\n  b: 1\n  c: 1\n",
        "- a: 2\n  b: 1\n  c: 1\n",
        "- a: 1\n  b: 1\n  c: 2\n",
        "- a: 2\n  b: 1\n  c: 2\n",
    ),
    "YAML, a field stays with its record": (
        "a.yaml",
        "- name: Ana\n",
        "- name: Ana\n- name: Bob\n",
        "- name: Ana\n  allergy: nuts\n",
        "- name: Ana\n  allergy: nuts\n- name: Bob\n",
    ),
    "TOML, a field stays with its record": (
        "a.toml",
        '[[p]]\nname = "Ana"\n',
        '[[p]]\nname = "Ana"\n\n[[p]]\nname = "Bob"\n',
        '[[p]]\nname = "Ana"\nnuts = true\n',
        '[[p]]\nname = "Ana"\nnuts = true\n\n[[p]]\nname = "Bob"\n',
    ),
    "JSON, one record": (
        "a.json",
        '[{"id": 1, "seen": ["a"], "done": false}]\n',
        '[{"id": 1, "seen": ["a", "b"], "done": true}]\n',
        '[{"id": 1, "seen": ["a", "c"], "done": false}]\n',
        '[{"id": 1, "seen": ["a", "b", "c"], "done": true}]\n',
    ),
    "a line stays under its heading": (
        "a.md",
        "## Ana\n- tea\n",
        "## Ana\n- tea\n\n## Bob\n- milk\n",
        "## Ana\n- tea\n- nuts\n",
        "## Ana\n- tea\n- nuts\n\n## Bob\n- milk\n",
    ),
    "and under its bullet": ("a.md", "- a\n", "- a\n- b\n", "- a\n  - x\n", "- a\n  - x\n- b\n"),
    "YAML, an alias stays one": (
        "a.yaml",
        "d: &d {model: old}\n",
        "d: &d {model: new}\n",
        "d: &d {model: old}\nbob: {<<: *d}\n",
        "d: &d {model: new}\nbob: {<<: *d}\n",
    ),
    "front matter that is not quite YAML": (
        "a.md",
        STAMPED.format(1).replace("feedback", "Tests: real") + "One.\n",
        STAMPED.format(3).replace("feedback", "Tests: real") + "One.\nTwo.\n",
        STAMPED.format(2).replace("feedback", "Tests: real") + "Zero.\nOne.\n",
        STAMPED.format(3).replace("feedback", "Tests: real") + "Zero.\nOne.\nTwo.\n",
    ),
    "TOML, one new table": (
        "a.toml",
        'name = "x"  # Ours.\n',
        'name = "x"  # Ours.\n\n[team]\nben = 1\n',
        'name = "x"  # Ours.\n\n[team]\ncy = 2026-01-01 # Joined.\n',
        'name = "x"  # Ours.\n\n[team]\nben = 1\ncy = 2026-01-01 # Joined.\n',
    ),
    "TOML, a key that a merge by line would put in the peer's table": (
        "a.toml",
        "a = 1\n",
        "a = 1\n\n[t]\nb = 2\n",
        "a = 1\nc = 3\n",
        "a = 1\nc = 3\n\n[t]\nb = 2\n",
    ),
    "front matter with a stamp": (
        "a.md",
        STAMPED.format(1) + "One.\n",
        STAMPED.format(3) + "One.\nTwo.\n",
        STAMPED.format(2) + "Zero.\nOne.\n",
        STAMPED.format(3) + "Zero.\nOne.\nTwo.\n",
    ),
    "front matter without the stamp": (
        "a.md",
        STAMPED.format(1) + "One.\n",
        STAMPED.format(3) + "One.\nTwo.\n",
        "---\ntype: feedback\n---\nZero.\nOne.\n",
        STAMPED.format(3) + "Zero.\nOne.\nTwo.\n",
    ),
    "a template is only text": (
        "a.yaml",
        "{% a %}\n",
        "{% a %}\nb\n",
        "c\n{% a %}\n",
        "c\n{% a %}\nb\n",
    ),
}
CONFLICTS = {
    "YAML": ("a.yaml", "a: 1\n", "a: 1\ndue: march\n", "due: april\na: 1\n"),
    "JSON": ("a.json", '{\n"a": 1\n}\n', '{\n"a": 1,\n"d": 2\n}\n', '{\n"d": 3,\n"a": 1\n}\n'),
    "TOML": ("a.toml", "a = 1\n", "a = 1\nd = 2\n", "d = 3\na = 1\n"),
    "front matter": (
        "a.md",
        "---\na: 1\n---\nx\n",
        "---\na: 1\nd: 2\n---\nx\n",
        "---\nd: 3\na: 1\n---\nx\n",
    ),
    "TOML front matter": (
        "a.md",
        "+++\na = 1\n+++\n",
        "+++\na = 1\nd = 2\n+++\n",
        "+++\nd = 3\na = 1\n+++\n",
    ),
    "loose front matter": (
        "a.md",
        "---\ng: *.ts\n---\n",
        "---\ng: *.ts\nd: 2\n---\n",
        "---\nd: 3\ng: *.ts\n---\n",
    ),
    "another record in its place": ("a.yaml", "- name: a\n", "- name: b\n", "- name: a\n  x: 1\n"),
    "mine is invalid": ("a.yaml", "a: 1\nb: 1\nc: 1\n", "a: 2\nb: 1\nc: 1\n", "a: 1\nb: 1\nc: [\n"),
    "one comment": ("a.yaml", "a: 1 # x\nb: 1\n", "a: 1 # y\nb: 1\n", "a: 1 # z\nb: 2\n"),
}
FORMS = {
    "clean": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "no final newline": lambda text: text.removesuffix("\n").encode(),
}


def stale_write(name, base, theirs, mine, form=str.encode, policy="merge"):
    volume = CoherentVolume(".", on_stale_write=policy)
    Path(name).write_bytes(form(base))
    volume.read(name)
    Path(name).write_bytes(form(theirs))
    volume.write(name, mine)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", MERGES)
def test_both_changes_are_kept_in_the_files_own_layout_and_form(case, form):
    name, *sides, merged = MERGES[case]
    stale_write(name, *sides, FORMS[form])
    assert Path(name).read_bytes() == FORMS[form](merged)


@pytest.mark.parametrize("case", MERGES)
def test_a_refusal_offers_the_same_merge(case):
    *sides, merged = MERGES[case]
    with pytest.raises(StaleView) as refusal:
        stale_write(*sides, policy="raise")
    assert refusal.value.merged == merged


@pytest.mark.parametrize("case", CONFLICTS)
def test_two_values_for_one_key_are_a_conflict_with_no_repair(case):
    name, _, theirs, _ = CONFLICTS[case]
    with pytest.raises(StaleView) as refusal:
        stale_write(*CONFLICTS[case])
    assert (refusal.value.merged, Path(name).read_text()) == (None, theirs)


def test_aliases_that_stand_for_a_billion_values_are_not_expanded():
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]\n" for n in range(1, 10)]
    base = "k0: &k0 x\n" + "".join(levels)
    assert merge_file("a.yaml", base, base + "a: 1\n", "b: 1\n" + base).startswith("b: 1\nk0")


def dump_yaml(value):
    YAML().dump(value, text := StringIO())
    return text.getvalue()


CODECS = {
    "a.json": (lambda value: json.dumps(value, indent=1), json.loads),
    "a.toml": (tomlkit.dumps, tomllib.loads),
    "a.yaml": (dump_yaml, lambda text: YAML(typ="safe").load(text)),
}
LEAVES = st.dictionaries(
    st.tuples(st.sampled_from("abc"), st.sampled_from("xyz")), st.integers(0, 9)
)


def nested(leaves):
    tree = {"title": "t"}
    for (table, key), value in leaves.items():
        tree.setdefault(table, {})[key] = value
    return tree


@pytest.mark.parametrize("name", CODECS)
@given(LEAVES, LEAVES, LEAVES)
def test_it_merges_exactly_when_no_key_is_changed_twice(name, base, theirs, mine):
    dump, load = CODECS[name]
    texts = [dump(nested(base | changes)) for changes in ({}, theirs, mine)]
    theirs, mine = ({k: v for k, v in one.items() if base.get(k) != v} for one in (theirs, mine))
    if theirs.keys() & mine.keys():
        with pytest.raises(Unmergeable):
            merge_file(name, *texts)
    else:
        assert load(merge_file(name, *texts)) == nested(base | theirs | mine)


@pytest.mark.parametrize("form", FORMS)
def test_append_line_never_joins_two_lines(form):
    Path("a.md").write_bytes(FORMS[form]("one\ntwo\n"))
    volume = CoherentVolume(".")
    volume.append_line("a.md", "three")
    volume.append_line("a.md", "four\r\n")
    assert volume.read("a.md") == "one\ntwo\nthree\nfour\n"


def test_append_line_on_a_key(core):
    view = core.agent("ana")
    view.write("text", "one"), view.write("list", ["one"])
    assert view.append_line("text", "two").value == "one\ntwo\n"
    assert view.append_line("list", "two").value == ["one", "two"]
    assert view.append("text", "x").value == "one\ntwo\nx"


@pytest.mark.parametrize(
    ("name", "before", "line", "breaks"),
    [
        ("a.json", '{"a": 1}\n', '"b": 2', "valid JSON"),
        ("a.yaml", "a: 1\n", "a: 2", "'a' is repeated"),
        ("a.toml", "a = 1\n", "just words", "valid TOML"),
        ("a.yaml", "a: 1", "b: 2", None),
        ("a.jsonl", '{"a": 1}\n', '{"a": 2}', None),
        ("a.json", "{broken\n", "}", None),
    ],
)
def test_a_line_that_would_break_a_valid_file_is_refused(name, before, line, breaks):
    Path(name).write_text(before)
    volume = CoherentVolume(".")
    if breaks:
        with pytest.raises(InvalidInput, match=f"{breaks}.* with an edit"):
            volume.append_line(name, line)
        assert Path(name).read_text() == before
        assert volume.append(name, line).value == before + line
    else:
        assert volume.append_line(name, line).value.splitlines() == [before.strip(), line]
