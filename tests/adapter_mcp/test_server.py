"""`ccs mcp`, as two server processes on one folder. Each test has files of its own."""

import json
import subprocess
import sys

import pytest

from ccs_core import CoherentVolume
from ccs_core.calls import memory_tools
from tests.adapter_mcp.client import Answer, ccs_mcp


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("served") / "memory"


@pytest.fixture(scope="module")
def ana(root):
    with ccs_mcp(root, "--name", "ana") as client:
        yield client


@pytest.fixture(scope="module")
def ben(root):
    with ccs_mcp(root, "--name", "ben") as client:
        yield client


@pytest.fixture(autouse=True)
def _no_news_from_other_tests(request):
    for name in {"ana", "ben"}.intersection(request.fixturenames):
        request.getfixturevalue(name).call("memory_list")


def test_the_tools_are_the_ready_made_ones_with_paths_and_three_more(ana):
    tools = ana.tools()
    assert {name: list(tool["inputSchema"]["properties"]) for name, tool in tools.items()} == {
        "memory_read": ["path", "page"],
        "memory_write": ["path", "content"],
        "memory_append": ["path", "content"],
        "memory_edit": ["path", "old", "new"],
        "memory_forget": ["path"],
        "memory_list": ["prefix"],
        "memory_reacquire": ["path"],
        "memory_history": ["path", "version", "page"],
        "memory_status": [],
    }
    for tool in memory_tools()[1:]:
        assert tools[tool.name]["description"] == tool.description.replace("key", "file")
    writers = {name for name, tool in tools.items() if not tool["annotations"]["readOnlyHint"]}
    assert writers == {"memory_write", "memory_append", "memory_edit", "memory_forget"}


@pytest.mark.parametrize("again", ["memory_read", "memory_reacquire"])
def test_a_stale_write_is_a_tool_error_that_shows_the_diff(root, ana, ben, again):
    path = f"{again}.md"
    assert ana.call("memory_write", path=path, content="one\n") == (
        f'Saved "{path}" (version 1).',
        False,
    )
    assert ben.call("memory_read", path=path).text == f'"{path}":\none\n'
    ana.call("memory_write", path=path, content="one\nana\n")
    for _ in range(2):
        refusal = ben.call("memory_write", path=path, content="one\nben\n")
        assert refusal.failed
        assert refusal.text.startswith("Not saved:")
        assert f'"{path}" was changed by "ana"' in refusal.text
        assert refusal.text.endswith("> + ana")
    assert ben.call(again, path=path).text.endswith("one\nana\n")
    assert not ben.call("memory_write", path=path, content="one\nana\nben\n").failed
    assert (root / path).read_text() == "one\nana\nben\n"
    assert f'[memory] "{path}" changed' in ana.call("memory_list").text


def refused_for(path, ana, ben):
    ana.call("memory_write", path=path, content="one\n")
    ben.call("memory_read", path=path)
    ana.call("memory_append", path=path, content="ana")
    return ben.call("memory_write", path=path, content="one\nben\n").text


def test_the_repair_passes_in_one_call(root, ana, ben):
    repair = json.loads(refused_for("repair.md", ana, ben).splitlines()[1])
    assert not ben.call("memory_write", path="repair.md", content=repair).failed
    assert (root / "repair.md").read_text() == "one\nana\nben\n"


def test_a_client_that_resends_or_drops_its_change_is_told(root, ana, ben):
    refused_for("resend.md", ana, ben)
    ben.call("memory_reacquire", path="resend.md")
    again = ben.call("memory_write", path="resend.md", content="one\nben\n")
    assert again.failed
    assert 'this drops "ana"' in again.text
    dropped = ben.call("memory_write", path="resend.md", content="one\nana\n")
    assert not dropped.failed
    assert 'drops "ben"' in dropped.text
    volume = CoherentVolume(root)
    assert volume.key("resend.md") in [refusal.key for refusal in volume.core.unsaved()]


def test_one_connections_read_does_not_vouch_for_another(root, ana, ben):
    (root / "theirs.md").write_text("by hand")
    ana.call("memory_read", path="theirs.md")
    for refusal in (
        ben.call("memory_write", path="theirs.md", content=""),
        ben.call("memory_forget", path="theirs.md"),
    ):
        assert refusal.failed
        assert "you have not read it" in refusal.text
    assert (root / "theirs.md").read_text() == "by hand"


def test_parallel_appends_through_both_servers_are_all_kept(root, ana, ben):
    calls = [
        (ana, ben)[number % 2].start("memory_append", path="log.md", content=str(number))
        for number in range(20)
    ]
    assert not any(call.result().failed for call in calls)
    assert sorted(map(int, (root / "log.md").read_text().splitlines())) == list(range(20))


def test_of_two_writes_under_way_on_one_connection_one_is_refused(root, ana):
    volume = CoherentVolume(root)
    ana.call("memory_write", path="both.md", content="base")
    with volume.core.engine.ledger.locks.hold([volume.key("both.md")]):
        calls = [ana.start("memory_write", path="both.md", content=text) for text in "ab"]
        ana.call("memory_list")  # Requests are taken in order, so both have arrived.
    assert sorted(call.result().failed for call in calls) == [False, True]


def test_an_outside_edit_is_told_once_and_shown_by_status(root, ana):
    ana.call("memory_write", path="watched.md", content="one")
    assert '"watched.md", version 1: current' in ana.call("memory_status").text
    (root / "watched.md").write_text("two")
    assert ana.call("memory_list", prefix="watch") == Answer(
        '"watched.md"\n[memory] "watched.md" changed; re-read before use.'
    )
    status = ana.call("memory_status").text
    assert '"watched.md", version 1: stale: changed by "external", now version 2' in status
    assert "[memory]" not in status


def test_edit_history_and_forget(root, ana, ben):
    ana.call("memory_write", path="a/plan.md", content="ship on Monday")
    assert not ben.call("memory_edit", path="a/plan.md", old="Monday", new="Friday").failed
    mismatch = ana.call("memory_edit", path="a/plan.md", old="Monday", new="Sunday")
    assert mismatch.failed
    assert "> ship on Friday" in mismatch.text

    history = ana.call("memory_history", path="a/plan.md").text.splitlines()
    assert [line.split(" at ")[0] for line in history[:2]] == [
        'Version 1: written by "ana"',
        'Version 2: written by "ben"',
    ]
    assert ana.call("memory_history", path="a/plan.md", version=2).text.endswith("on Friday")
    assert ana.call("memory_write", path="a/plan.md", content="history is no read").failed

    ben.call("memory_read", path="a/plan.md")
    assert ben.call("memory_forget", path="a/plan.md").text.startswith('"a/plan.md" is forgotten.')
    assert not (root / "a/plan.md").exists()
    old = ana.call("memory_history", path="a/plan.md", version=2)
    assert old.failed
    assert "Friday" not in old.text
    assert ana.call("memory_write", path="a/plan.md", content="ghost").failed
    assert ana.call("memory_read", path="a/plan.md") == Answer('"a/plan.md" does not exist.')
    assert not ana.call("memory_write", path="a/plan.md", content="new").failed


@pytest.mark.parametrize("content", ['{"b": 1,  "a": [2]}', "null", "5", "", "é😀\n"])
def test_content_is_stored_as_it_was_sent(root, ana, content):
    assert not ana.call("memory_write", path="exact.json", content=content).failed
    assert (root / "exact.json").read_text(encoding="utf-8") == content


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("../outside.md", "leads outside"),
        (".ccs/ledger.db", "belongs to the ledger"),
        ("", "not a path"),
        ("legacy.md", "Windows-1252"),
        ("x" * 300, "too long"),
    ],
)
def test_a_bad_path_is_a_tool_error_that_names_the_cause(root, ana, path, cause):
    (root / "legacy.md").write_bytes(b"caf\xe9")
    for answer in (
        ana.call("memory_read", path=path),
        ana.call("memory_append", path=path, content="x"),
    ):
        assert answer.failed
        assert cause in answer.text


def test_patterns_merging_and_a_session_that_survives_a_restart(tmp_path):
    options = ("--managed", "notes/**", "--merge", "--session", "desk")
    with ccs_mcp(tmp_path, *options) as client:
        client.call("memory_write", path="notes/a.json", content='{"a": 1}')
        (tmp_path / "free.md").write_text("unmanaged")
        assert client.call("memory_write", path="free.md", content="x").text == 'Saved "free.md".'
        assert client.call("memory_read", path="free.md").text == '"free.md":\nx'
        assert client.call("memory_list").text == '"notes/a.json"'
    (tmp_path / "notes/a.json").write_text('{"a": 2}')
    with ccs_mcp(tmp_path, *options) as client:
        answer = client.call("memory_write", path="notes/a.json", content='{"a": 1, "b": 1}')
    assert not answer.failed
    assert (tmp_path / "notes/a.json").read_text() == '{"a": 2, "b": 1}'


def test_without_the_sdk_the_help_works_and_the_command_names_the_extra():
    script = "import sys; sys.modules['mcp'] = None; from ccs_core.cli import main; main()"
    help_, serve = (
        subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
        for words in (["mcp", "--help"], ["mcp", "--root", "."])
    )
    assert (help_.returncode, serve.returncode) == (0, 2)
    assert 'pip install ".[mcp]"' in serve.stderr
