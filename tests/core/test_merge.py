import subprocess
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from ccs_core import StaleView
from ccs_core.protocol.diff import diff
from ccs_core.protocol.merge import Unmergeable, merge
from ccs_core.protocol.values import Limits, encode
from tests.support.systems import needs_git


def merged(base, theirs, mine):
    try:
        return merge(base, theirs, mine)
    except Unmergeable:
        return Unmergeable


@pytest.mark.parametrize(
    ("base", "theirs", "mine", "result"),
    [
        ("a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", "A\nb\nC\n"),
        ("a\n", "a\ntheirs\n", "a\nmine\n", "a\ntheirs\nmine\n"),
        ("a", "a\ntheirs", "a\nmine", "a\ntheirs\nmine"),
        ("a\r\n", "a\r\ntheirs\r\n", "a\r\nmine\r\n", "a\r\ntheirs\r\nmine\r\n"),
        ("a\n", "a\n\ntheirs\n", "a\n\nmine\n", "a\n\ntheirs\n\nmine\n"),
        (None, "theirs\n", "mine\n", "theirs\nmine\n"),
        (None, "1", "2", Unmergeable),
        ("n=5\n", "n=6\n", "n=6\n", Unmergeable),
        ("a\n", "a\nsame\n", "a\nsame\n", Unmergeable),
        ("100\n", "150\n", "1000\n", Unmergeable),
        ("a\nb\n", "b\n", "A\nb\n", Unmergeable),
        ({"a": 1, "b": 1}, {"a": 2, "b": 1}, {"a": 1, "c": 3}, {"a": 2, "c": 3}),
        ({"x": {"a": 1}}, {"x": {"a": 2}}, {"x": {"a": 1, "b": 1}}, {"x": {"a": 2, "b": 1}}),
        ({"l": [1]}, {"l": [1, 2]}, {"l": [1, 3]}, {"l": [1, 2, 3]}),
        ({"t": "a\n"}, {"t": "a\nb\n"}, {"t": "a\nc\n"}, {"t": "a\nb\nc\n"}),
        ({"n": 5}, {"n": 6}, {"n": 6}, Unmergeable),
        ({"n": 1}, {"n": True}, {"n": 2}, Unmergeable),
        ({"n": 5}, {}, {"n": 6}, Unmergeable),
        ({}, {"n": 1}, {"n": 1}, Unmergeable),
        (b"a", b"b", b"c", Unmergeable),
    ],
)
def test_merge(base, theirs, mine, result):
    assert merged(base, theirs, mine) == result


@st.composite
def edited(draw, base, new_lines, *, moves):
    lines = list(base)
    for _ in range(draw(st.integers(0, 3))):
        op = draw(st.sampled_from(["add", "remove", "replace"] + ["move"] * moves))
        line = None
        if op != "add" and lines:
            line = lines.pop(at := draw(st.integers(0, len(lines) - 1)))
        if op != "remove":
            at = at if op == "replace" and line else draw(st.integers(0, len(lines)))
            line = line if op == "move" and line else draw(new_lines)
            if not (moves and line in lines):
                lines.insert(at, line)
    return lines


@st.composite
def distinct_texts(draw):
    base = [f"base {number}" for number in range(draw(st.integers(0, 12)))]
    sides = [base]
    for name in ("theirs", "mine"):
        new_lines = st.sampled_from([f"{name} {number}" for number in range(5)] + ["both"])
        sides.append(draw(edited(base, new_lines, moves=True)))
    endings = draw(st.sampled_from(["\n\n\n"] * 4 + ["   ", "\n \n", " \n ", "\n\n "]))
    return ["\n".join(s) + end.strip(" ") * bool(s) for s, end in zip(sides, endings, strict=True)]


@pytest.fixture(scope="module")
def git_merge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("merge")

    def run(base, theirs, mine):
        for name, text in (("base", base), ("theirs", theirs), ("mine", mine)):
            (folder / name).write_text(text)
        command = ["git", "merge-file", "-p", "theirs", "base", "mine"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert 0 <= done.returncode < 128, done.stderr
        return Unmergeable if done.returncode else done.stdout

    return run


def assert_no_change_lost(base, theirs, mine, result):
    base, theirs, mine, result = (Counter(t.splitlines()) for t in (base, theirs, mine, result))
    for line in {*base, *theirs, *mine, *result}:
        assert result[line] == theirs[line] + mine[line] - base[line]


@needs_git
@settings(max_examples=1200)
@given(distinct_texts())
def test_on_distinct_lines_it_agrees_with_git_or_keeps_both_additions(git_merge, texts):
    ours, gits = merged(*texts), git_merge(*texts)
    if ours is Unmergeable:
        return
    assert_no_change_lost(*texts, ours)
    if gits is not Unmergeable:
        assert ours == gits
        return
    base, theirs, mine = (text.splitlines() for text in texts)

    def additions(side):
        """The base lines, or the start, straight after which the side has a line of its own."""
        pairs = zip([None, *side], side, strict=False)
        return {before for before, line in pairs if line not in base}

    assert additions(theirs) & additions(mine), "only additions at one place may differ from git"


@settings(max_examples=500)
@given(st.data())
def test_on_repeated_lines_no_changed_line_is_lost(data):
    lines = st.sampled_from(["x", "y", "", "z"])
    base = data.draw(st.lists(lines, max_size=10))
    sides = [base, *(data.draw(edited(base, lines, moves=False)) for _ in range(2))]
    texts = ["".join(f"{line}\n" for line in side) for side in sides]
    if (result := merged(*texts)) is not Unmergeable:
        assert_no_change_lost(*texts, result)


def test_a_costly_comparison_falls_back_and_a_long_easy_one_does_not():
    base, theirs = "a\nb\n" * 5000, "b\nb\na\n" * 5000
    assert merged(base, theirs, base + "c\n") is Unmergeable
    assert "too large" in diff(encode(base, Limits()), encode(theirs, Limits())).text
    body = "".join(f"line {number}\n" for number in range(50_000))
    half = len(body) // 2
    mine = body[:half] + body[half:].replace("line 30000\n", "mine\n")
    assert merged(body, f"top\n{body}end\n", mine) == f"top\n{mine}end\n"


def race(core, key, base, theirs, mine):
    ana = core.agent("ana")
    ana.write(key, base)
    core.agent("bob").write(key, theirs)
    return ana, ana.write(key, mine)


def test_a_merge_leaves_the_view_stale_and_the_next_write_merges_too(open_core):
    core = open_core(on_stale_write="merge")
    ana, record = race(core, "plan", "a\n-\n", "his\n-\n", "a\n-\none\n")
    assert record.value == "his\n-\none\n"
    assert ana.state("plan") == "INVALID"
    assert ana.write("plan", "a\n-\none\ntwo\n").value == "his\n-\none\ntwo\n"
    with pytest.raises(StaleView):
        ana.write("plan", "hers\n-\none\ntwo\n")


def test_merging_by_key_pattern_and_by_the_users_function(open_core):
    def add_up(base, theirs, mine):
        return theirs + mine - base if mine >= 0 else None

    core = open_core(on_stale_write={"notes/*": "merge", "count/*": add_up})
    assert race(core, "notes/a", [], [1], [2])[1].value == [1, 2]
    assert race(core, "count/a", 5, 6, 6)[1].value == 7
    for key, sides in (("count/b", (5, 6, -1)), ("count/c", (5, 6, "?")), ("else", ([], [1], [2]))):
        with pytest.raises(StaleView):
            race(core, key, *sides)
        assert core.refused(key)[0].value == sides[-1]


def test_nothing_is_merged_across_a_forget(open_core):
    core = open_core(on_stale_write="merge")
    ana, bob = core.agent("ana"), core.agent("bob")
    ana.write("plan", {"a": 1})
    bob.forget("plan")
    bob.write("plan", {"a": 1, "b": 2})
    with pytest.raises(StaleView):
        ana.write("plan", {"a": 1, "c": 3})


class Trip(BaseModel):
    city: str = "Oslo"
    days: int = 1


def test_models_merge_by_field(open_core):
    _, record = race(
        open_core(on_stale_write="merge"), "t", Trip(), Trip(days=2), Trip(city="Rome")
    )
    assert record.value == Trip(city="Rome", days=2)
