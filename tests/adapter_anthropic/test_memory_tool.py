import asyncio
from pathlib import Path

import pytest
from anthropic.tools import ToolError
from anthropic.tools.memory import (
    BetaAbstractMemoryTool,
    BetaAsyncLocalFilesystemMemoryTool,
    BetaLocalFilesystemMemoryTool,
)

from ccs_adapters.anthropic import coherent, coverage
from ccs_core import CoherenceAdapterCore, CoherentVolume, InvalidInput
from tests.adapter_anthropic.runner import Chat, command
from tests.support.processes import in_processes, in_thread
from tests.support.steps import LONG, adding, file_with

VIEW, DELETE, LIST = command("view"), command("delete"), command("view", "/memories")


@pytest.fixture(params=[BetaLocalFilesystemMemoryTool, BetaAsyncLocalFilesystemMemoryTool])
def plain(request):
    return request.param()


@pytest.fixture
def tool(plain):
    return coherent(plain, on_unguarded="raise")


@pytest.fixture
def notes():
    return file_with("memory/memories/notes.md", "- one\n")


def create(text, **more):
    return command("create", file_text=text, **more)


def add_line(line):
    return command("str_replace", old_str="- one\n", new_str=f"- one\n{line}\n")


def insert(line):
    return command("insert", insert_line=line, insert_text="- force-push\n")


def add_a_hundred(name):
    tool = coherent(BetaLocalFilesystemMemoryTool())
    return Chat(*(add_line(f"{name} {n}") for n in range(100))).run(tool).failed


def test_four_processes_keep_all_400_edits(notes):
    assert in_processes(add_a_hundred, [(name,) for name in "abcd"]) == [[]] * 4
    assert len(set(notes.read_text().splitlines())) == 401


def test_async_runners_on_one_tool_keep_all_edits(notes):
    tool = coherent(BetaAsyncLocalFilesystemMemoryTool())

    async def main():
        chats = [Chat(*(add_line(f"{name} {n}") for n in range(10))) for name in "abcd"]
        return await asyncio.gather(*(chat.arun(tool) for chat in chats))

    assert [chat.failed for chat in asyncio.run(main())] == [[]] * 4
    assert len(set(notes.read_text().splitlines())) == 41


def test_plain_a_stale_rewrite_erases_the_peers_line(plain, notes):
    assert Chat(VIEW, adding(notes), DELETE, create("- one\n- mine\n")).run(plain).failed == []
    assert notes.read_text() == "- one\n- mine\n"
    assert not coverage(plain).ok


def test_a_stale_rewrite_is_refused_until_the_file_is_viewed(tool, notes):
    again = [DELETE, create("- one\n- peer\n- mine\n")]
    chat = Chat(VIEW, adding(notes), [DELETE, create("- one\n- mine\n")], VIEW, again).run(tool)
    assert (chat.failed, notes.read_text()) == ([1, 2], "- one\n- peer\n- mine\n")
    assert "+ - peer" in chat.heard(1)


def test_the_create_of_a_refused_rewrite_gets_the_repair_which_passes(tool, notes):
    both, mine = "- one\n- peer\n- mine\n", "- one\n- mine\n"
    volume, unsaved = CoherentVolume("memory"), []

    def look():
        unsaved.extend(one.value for one in volume.core.unsaved())

    chat = Chat(VIEW, adding(notes), [DELETE, create(mine)], look, create(both)).run(tool)
    assert (chat.failed, notes.read_text()) == ([1, 2], both)
    assert 'again with this as "file_text"' in chat.heard(2)
    assert (unsaved, volume.core.unsaved()) == ([mine], [])


def test_a_lone_agent_is_never_refused_or_told_anything(tool, notes):
    file_with("memory/memories/old/a.md", "a\n")
    rename = {"command": "rename", "old_path": "/memories/notes.md", "new_path": "/memories/b/n.md"}
    chat = Chat(
        LIST,
        VIEW,
        [add_line("- two"), insert(0), DELETE, create("- new\n")],
        [insert(1), command("str_replace", old_str="new", new_str="newer"), insert(0)],
        rename,
        command("delete", "/memories/old"),
        command("delete", "/memories/b/n.md"),
        [create("- first\n"), command("str_replace", old_str="first", new_str="last")],
    ).run(tool)
    assert (chat.failed, notes.read_text()) == ([], "- last\n")
    assert "[memory]" not in str(chat.results)
    assert {record.writer for record in CoherentVolume("memory").history(notes)[1:]} == {"claude"}


def test_an_insert_is_given_its_new_line(tool, notes):
    notes.write_text("Do\nNever\n")
    peer = lambda: notes.write_text("Do\n- test\nNever\n")  # noqa: E731
    chat = Chat(VIEW, peer, insert(2), insert(2), insert(3)).run(tool)
    assert (chat.failed, notes.read_text()) == ([1, 2], "Do\n- test\nNever\n- force-push\n")
    assert '"insert_line": 3' in chat.heard(1)
    assert CoherentVolume("memory").core.unsaved() == []


def test_or_is_moved_there_with_merging(tool, notes):
    notes.write_text("Do\nNever\n")
    peer = lambda: notes.write_text("Do\n- test\nNever\n")  # noqa: E731
    chat = Chat(VIEW, peer, insert(2)).run(coherent(tool, on_stale_write="merge"))
    assert (chat.failed, notes.read_text()) == ([], "Do\n- test\nNever\n- force-push\n")


def test_an_insert_above_the_peers_change_passes_and_is_told(tool, notes):
    chat = Chat(VIEW, adding(notes), insert(1)).run(tool)
    assert (chat.failed, notes.read_text()) == ([], "- one\n- force-push\n- peer\n")
    assert "changed; re-read" in chat.heard(1)


def test_a_folders_delete_spares_a_file_that_came_after_the_listing(tool):
    file_with("memory/memories/old/a.md", "a\n")
    peer = lambda: file_with("memory/memories/old/b.md", "b\n")  # noqa: E731
    chat = Chat(LIST, peer, command("delete", "/memories/old")).run(tool)
    assert (chat.failed, len(list(Path("memory/memories/old").iterdir()))) == ([1], 2)


def test_a_rename_carries_the_peers_line_and_does_not_vouch_for_it(tool, notes):
    rename = {"command": "rename", "old_path": "/memories/notes.md", "new_path": "/memories/b.md"}
    chat = Chat(VIEW, adding(notes), rename, command("delete", "/memories/b.md")).run(tool)
    assert (chat.failed, notes.with_name("b.md").read_text()) == ([2], "- one\n- peer\n")


def test_a_create_does_not_bring_back_what_a_peer_deleted(tool, notes):
    chat = Chat(VIEW, notes.unlink, create("- one\n"), VIEW, create("- new\n")).run(tool)
    assert (chat.failed, notes.read_text()) == ([1, 2], "- new\n")


def test_a_range_vouches_for_its_lines_and_a_view_not_for_its_own_turn(tool, notes):
    notes.write_text(LONG)
    chat = Chat(command("view", view_range=[1, 5]), DELETE, [VIEW, DELETE], DELETE).run(tool)
    assert (chat.failed, notes.exists()) == ([1, 3], False)


def test_one_conversations_view_does_not_vouch_for_anothers_on_the_same_tool(tool, notes):
    peer = lambda: in_thread(lambda: Chat(VIEW, add_line("- peer")).run(tool))  # noqa: E731
    assert Chat(VIEW, peer, DELETE).run(tool).failed == [1]


@pytest.mark.parametrize("with_its_messages", [True, False])
def test_a_chat_keeps_its_view_from_one_runner_to_the_next(tool, notes, with_its_messages):
    first = Chat(VIEW).run(tool)
    adding(notes)()
    if with_its_messages:
        Chat(VIEW).run(tool)
    assert Chat(DELETE, messages=first.messages if with_its_messages else ()).run(tool).failed == [
        0
    ]


@pytest.mark.parametrize("kept", ["all messages", "only their text"])
def test_also_with_a_new_tool_for_each_request(plain, notes, kept):
    first = Chat(VIEW).run(coherent(plain))
    text = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "I know - one"}]
    messages = first.messages if kept == "all messages" else text
    adding(notes)()
    assert Chat(DELETE, VIEW, DELETE, messages=messages).run(coherent(type(plain)())).failed == [0]


def test_no_number_is_offered_to_a_model_that_may_have_counted_again(tool, notes):
    peer = lambda: notes.write_text("- peer\n- one\n")  # noqa: E731
    chat = Chat(VIEW, peer, add_line("- two"), insert(1)).run(
        coherent(tool, on_stale_write="merge")
    )
    assert (chat.failed, "insert_line" in chat.heard(2)) == ([2], False)


def test_a_session_keeps_it_in_another_process(notes):
    first = Chat(VIEW).run(coherent(BetaLocalFilesystemMemoryTool(), session="s"))
    adding(notes)()
    later = coherent(BetaLocalFilesystemMemoryTool(), session="s")
    assert Chat(DELETE, messages=first.messages).run(later).failed == [0]


def test_on_postgresql(notes, postgres_url):
    notes.write_text(LONG)
    with CoherenceAdapterCore(postgres_url) as core:
        tool = coherent(BetaLocalFilesystemMemoryTool(), core=core)
        first = Chat(command("view", view_range=[1, 5])).run(tool)
        chat = Chat(
            [DELETE, create("- fact 0\n")], create(LONG + "- mine\n"), messages=first.messages
        )
        assert (chat.run(tool).failed, notes.read_text()) == ([0, 1], LONG + "- mine\n")
        assert core.unsaved() == []


def test_a_loop_of_ones_own(notes):
    tool = coherent(BetaLocalFilesystemMemoryTool())
    assert "- one" in tool.call(VIEW)
    adding(notes)()
    with pytest.raises(ToolError, match="Not saved"):
        tool.call(DELETE)


def test_a_class_of_ones_own_needs_its_folder(notes):
    class Own(BetaAbstractMemoryTool):
        str_replace = insert = delete = rename = None

        def view(self, command):
            return notes.read_text()

        def create(self, command):
            return f"Wrote {notes.write_text(command.file_text)}."

    with pytest.raises(InvalidInput, match="root="):
        coherent(Own())
    with pytest.raises(InvalidInput, match="memory tool"):
        coherent(print)
    tool = coherent(Own(), root=notes.parent, on_stale_write="merge")
    assert Chat(VIEW, adding(notes), create("- one\n- mine\n")).run(tool).failed == []
    assert notes.read_text() == "- one\n- peer\n- mine\n"


def test_why_counts_what_the_tool_has_shown(plain, core):
    file_with("memory/memories/notes.md", "- Maria owns billing.\n")
    Chat(VIEW).run(coherent(plain, core=core))
    assert core.why("Maria owns billing").verdict == "reached"
