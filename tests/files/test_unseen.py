"""Only what was shown was seen, in each framework's real run loop."""

import json

import pytest

from ccs_core import CoherentVolume
from ccs_core.conformance import Call, Role, runner
from ccs_core.protocol.pieces import pieces
from ccs_core.protocol.shown import places_shown, shown_in, texts_in
from tests.support import drivers
from tests.support.processes import in_thread
from tests.support.steps import LONG, Steps, adding, file_with

FIRST = "".join(LONG.splitlines(keepends=True)[:100])


def page(path: str, start: int) -> str:
    """Show a hundred lines."""
    with open(path) as file:
        lines = list(enumerate(file, 1))[start : start + 100]
    return "".join(f"{number:6}\t{line}" for number, line in lines)


def save(path: str, content: str) -> str:
    """Replace a file."""
    file_with(path, content)
    return "Saved."


def swap(path: str, old: str, new: str) -> str:
    """Replace a piece of a file."""
    with open(path) as file:
        return save(path, file.read().replace(old, new))


def wait(n: int) -> str:
    """Do something else."""
    return f"Waited {n}."


def reading(start=0):
    return Call("page", {"path": "notes.md", "start": start})


def saving(content):
    return Call("save", {"path": "notes.md", "content": content})


@pytest.fixture
def notes():
    return file_with("notes.md", LONG)


@pytest.fixture(params=drivers.WITH_AGENTS)
def run(request, core, tmp_path):
    volume = CoherentVolume(".", "*.md", core=core)
    files = volume.tools(reads={"page": "path"}, writes={"save": "path"}, edits={"swap": "path"})

    def run(*steps, window=None, **options):
        options |= {"core": core, "files": files}
        driver, model = runner.load_driver(request.param)(tmp_path, options, "files"), Steps(*steps)
        in_thread(lambda: driver.run([Role("ana", model, (page, save, swap, wait), window=window)]))
        driver.close()
        return model

    return run


def test_a_write_from_one_page_is_refused_and_its_repair_keeps_the_rest(run, notes, core):
    model = run(reading(), saving(FIRST + "- mine\n"), saving(LONG + "- mine\n"))
    assert model.refused == [1]
    assert json.dumps(LONG + "- mine\n") in model.heard[1]
    assert '"- fact 102" and 47 more. Read the file from line 101' in model.heard[1]
    assert (notes.read_text(), core.unsaved()) == (LONG + "- mine\n", [])
    assert core.doctor().findings == []


@pytest.mark.parametrize("at_once", [False, True])
def test_pages_add_up(run, notes, at_once):
    reads = [reading(), reading(100)]
    assert run(*([reads] if at_once else reads), saving("- short\n")).refused == []
    assert notes.read_text() == "- short\n"


def test_an_edit_passes_and_vouches_for_nothing(run, notes):
    edit = Call("swap", {"path": "notes.md", "old": "- fact 7\n", "new": "- seven\n"})
    assert run(reading(), edit, saving("- short\n")).refused == [2]
    assert notes.read_text() == LONG.replace("- fact 7\n", "- seven\n")


def test_a_page_without_the_peers_line_does_not_clear_it(run, notes):
    model = run(reading(), reading(100), adding(notes), reading(), saving(LONG + "- mine\n"))
    assert model.refused == [3]
    assert notes.read_text() == LONG + "- peer\n"


@pytest.mark.parametrize(
    "form",
    [
        lambda states: "".join(f"## T-{n}\nstatus: {one}\n" for n, one in enumerate(states)),
        lambda states: json.dumps(
            [{"id": f"T-{n}", "is": s} for n, s in enumerate(states)], indent=1
        ),
        lambda states: json.dumps({f"u{n}": s == "done" for n, s in enumerate(states)}, indent=1),
    ],
    ids=["lines", "records", "flags"],
)
def test_nor_a_change_to_a_value_that_the_page_has_too(run, form):
    def tasks(*done):
        return form(["done" if n in done else "open" for n in range(120)])

    notes = file_with("notes.md", tasks(0))
    pages = [reading(start) for start in range(0, 500, 100)]
    peer = lambda: file_with(notes, tasks(0, 115))  # noqa: E731
    model = run(pages, peer, reading(), saving(tasks(0, 1)), pages, saving(tasks(1)))
    assert (model.refused, notes.read_text()) == ([2], tasks(1))


def test_a_merge_never_leaves_the_old_value_beside_the_peers(run):
    before = "".join(f"## T-{n}\nstatus: open\n" for n in range(60))
    notes, after = (
        file_with("notes.md", before),
        before.replace("59\nstatus: open", "59\nstatus: done"),
    )
    steps = [reading(), reading(100)], lambda: file_with(notes, after), reading()
    assert run(*steps, saving("# Tasks\n" + before), on_stale_write="merge").refused == [2]
    assert notes.read_text() == after


def test_nor_a_line_that_the_peer_removed(run, notes):
    def remove():
        file_with(notes, LONG.replace("- fact 120\n", ""))

    model = run(reading(), reading(100), remove, reading(), saving(LONG + "- mine\n"))
    assert model.refused == [3]
    assert "fact 120" not in notes.read_text() + model.heard[3]


def test_a_model_that_insists_gets_through_and_is_a_finding(run, notes, core):
    model = run(reading(), *(saving(f"- try {n}\n") for n in range(3)))
    assert model.refused == [1, 2]
    assert "write it again" in model.heard[2]
    assert notes.read_text() == "- try 2\n"
    assert "lost-update" in [finding.kind for finding in core.doctor().findings]


def test_with_merging_the_rest_is_kept_at_once(run, notes):
    model = run(reading(), saving("- mine\n" + FIRST), on_stale_write="merge")
    assert (model.refused, notes.read_text()) == ([], "- mine\n" + LONG)


def test_restoring_the_refused_write_keeps_what_it_never_saw(run, notes, core):
    run(reading(), saving("- mine\n" + FIRST))
    (unsaved,) = core.unsaved()
    core.restore(unsaved.key, refused=unsaved.id)
    assert notes.read_text() == "- mine\n" + LONG


def test_a_read_that_has_left_the_prompt_vouches_for_nothing(run, core):
    notes = file_with("notes.md", "- one\n- two\n")
    waits = [Call("wait", {"n": n}) for n in range(6)]
    run(reading(), *waits, saving("- one\n"), reading(), saving("- two\n"), window=4)
    assert [(one.code, one.value) for one in core.refused()] == [("unseen_lines", "- one\n")]
    assert notes.read_text() == "- two\n"


def test_a_model_knows_a_line_that_its_edit_made(run):
    notes = file_with("notes.md", "- Likes tea.\n- [ ] call Bob\n")
    edits = [
        Call("swap", {"path": "notes.md", "old": a, "new": b})
        for a, b in [("tea", "coffee"), ("[ ]", "[x]")]
    ]
    assert run(reading(), *edits, saving("- Likes juice.\n")).refused == []
    assert notes.read_text() == "- Likes juice.\n"


def test_a_model_knows_what_it_wrote_itself(run):
    notes = file_with("notes.md", "- one\n")
    assert run(reading(), saving("- one\n- draft\n"), saving("- one\n- final\n")).refused == []
    assert notes.read_text() == "- one\n- final\n"


@pytest.mark.parametrize(
    ("text", "result", "hidden"),
    [
        ("- tea\n- dog\n", "\ufeff- tea\r\n- dog", []),
        ("- tea\n- dog\n", "1|- tea\n[1 more]", ["- dog"]),
        ("- tea\n- dog\n", "notes.md:2:- dog", ["- tea"]),
        ("- tea\n- dog\n", "['- tea\\n', '- dog\\n']", []),
        ("owner: ana\ndue: 5\n", {"owner": "ana", "due": 5}, []),
        ("- age\n", "['/AGENTS.md']", ["- age"]),
        ("- fact 1\n- fact 10\n", "- fact 10", ["- fact 1"]),
        ("likes tea and has a dog\n", "likes tea and has…", ["likes tea and has a dog"]),
        ('{"a": "tea", "b": ["dog", null]}', "a: tea; b: dog", []),
        ('{"a": "tea", "b": "dog"}', '{"a": "tea"}', ["b", "dog"]),
        ('{"a": "tea", "b": "dog"}', "tea, dog", []),
        ("# A\ndone\n# B\n# C\ndone\n", "# A\ndone\n# B", ["# C", "done"]),
        ("Caf\\xe9 au lait\n", "Café au lait", []),
    ],
)
def test_what_a_result_shows(text, result, hidden):
    every = pieces(text)
    shown = places_shown(texts_in(result), every)
    assert [piece for at, piece in enumerate(every) if at not in shown] == hidden


def test_a_long_line_may_come_in_parts_but_not_cut_off():
    line = " ".join(f"word{n}" for n in range(2000))
    assert shown_in([f"1  {line[:5000]}\n1.1  {line[5000:]}"], {line})
    assert not shown_in([line[:-50]], {line})
