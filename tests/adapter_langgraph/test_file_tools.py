"""`files="memory/**"` on the real file tools of deepagents and LangChain."""

import asyncio
import json
import os
from pathlib import Path

import pytest
from blockbuster import blockbuster_ctx
from deepagents import create_deep_agent
from deepagents.backends import (
    CompositeBackend,
    FilesystemBackend,
    LocalShellBackend,
    StateBackend,
    StoreBackend,
)
from deepagents.backends.utils import create_file_data
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain_anthropic.middleware import FilesystemClaudeMemoryMiddleware
from langchain_community.agent_toolkits import FileManagementToolkit
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from ccs_adapters.langgraph import CoherenceMiddleware, coherent, coverage
from ccs_adapters.langgraph.driver import ScriptedChat
from ccs_core import CoherenceAdapterCore, CoherentVolume, Unguarded
from ccs_core.conformance import Call
from tests.support.processes import in_thread
from tests.support.steps import LONG, Steps, adding, file_with

GO = {"messages": "Go."}


@pytest.fixture
def notes():
    return file_with("data/memory/notes.md", "- one\n")


def deep(model, backend=None, **options):
    backend = backend or FilesystemBackend("data")
    return create_deep_agent(ScriptedChat(script=model), backend=backend, **options)


def read(path="/memory/notes.md", **more):
    return Call("read_file", {"file_path": path, **more})


def write(content, path="/memory/notes.md"):
    return Call("write_file", {"file_path": path, "content": content})


def routed():
    return CompositeBackend(StateBackend(), {"/memories/": FilesystemBackend("data/memory")})


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("backend", "path", "pattern"),
    [
        (lambda: FilesystemBackend("data"), "/memory/notes.md", "memory/**"),
        (lambda: FilesystemBackend("data"), "memory/./notes.md", "data/memory/*.md"),
        (lambda: FilesystemBackend(virtual_mode=False), "{}/data/memory/notes.md", Path("data")),
        (routed, "/memories/notes.md", "/memories/**"),
        (routed, "/memories/notes.md", ["other/**", "memories"]),
    ],
)
def test_a_deep_agents_back_ends(notes, backend, path, pattern, is_async):
    path = path.format(os.getcwd())
    both = "- one\n- peer\n- mine\n"
    model = Steps(read(path), adding(notes), write("- one\n- mine\n", path), write(both, path))
    agent = coherent(deep(model, backend()), files=pattern, on_unguarded="raise")
    asyncio.run(agent.ainvoke(GO)) if is_async else agent.invoke(GO)
    assert (model.refused, notes.read_text()) == ([1], both)
    assert json.dumps(both) in model.heard[1]


def test_plain_it_is_lost_and_coverage_gives_the_line(notes):
    graph = deep(Steps(read(), adding(notes), write("- one\n- mine\n")))
    graph.invoke(GO)
    assert notes.read_text() == "- one\n- mine\n"
    (fix,) = {entry.fix for entry in coverage(coherent(graph)) if entry.status == "unguarded"}
    exec(fix, {"graph": graph, "coherent": coherent})
    assert coverage(graph).ok


def test_coverage_names_a_shell_and_a_pattern_that_finds_no_tool(notes):
    graph = coherent(deep(Steps(), LocalShellBackend("data", virtual_mode=True)), files="memory/**")
    assert [entry.what for entry in coverage(graph) if not entry.guarded] == ['the tool "execute"']
    with pytest.raises(Unguarded, match="no stock file tool"):
        coherent(create_agent(ScriptedChat(script=Steps())), files="x/**", on_unguarded="raise")


def test_a_mistyped_pattern_is_warned_of(notes, warned):
    coherent(deep(Steps(write("x"))), files="memroy/**").invoke(GO)
    assert "Is the pattern right?" in warned()[-1]


def test_other_files_pass_and_leave_no_marker(notes):
    model = Steps(write("a", "/report.md"), write("b", "/report.md"), read("/../x"))
    coherent(deep(model), files="memory/**").invoke(GO)
    assert (model.refused, Path("data/.ccs").exists()) == ([], False)


def test_it_shares_the_volume_that_the_folder_has(notes):
    volume = CoherentVolume(".", "data/memory/**")
    coherent(deep(Steps(read(), write("- two\n")), name="ana"), files="memory/**").invoke(GO)
    assert [record.writer for record in volume.history(notes)] == ["external", "ana"]


def test_an_unread_file_is_replaced_only_by_what_keeps_its_lines(notes):
    model = Steps(write("- mine\n"), write("- one\n- mine\n"))
    coherent(deep(model), files="memory/**").invoke(GO)
    assert (model.refused, notes.read_text()) == ([0], "- one\n- mine\n")


def test_observing_refuses_nothing_and_finds_the_loss(notes):
    core = CoherenceAdapterCore(observe_only=True)
    model = Steps(read(), adding(notes), write("- one\n- mine\n"))
    coherent(deep(model), files="memory/**", core=core).invoke(GO)
    assert model.refused == []
    assert [finding.kind for finding in core.doctor().findings] == ["stale-write"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_memory_in_the_prompt_counts_as_read_and_its_change_is_told(end):
    notes = file_with("data/AGENTS.md", f"\ufeff- likes tea{end}- has a dog")
    model = Steps(
        write("- likes coffee\n", "/AGENTS.md"),
        adding(notes),
        Call("ls", {"path": "/"}),
        write("- likes milk\n", "/AGENTS.md"),
    )
    coherent(deep(model, memory=["/AGENTS.md"]), files="*.md").invoke(GO)
    assert model.refused == [2]
    assert '"AGENTS.md" changed' in model.heard[1]


@pytest.mark.parametrize("text", ['{"drink": "{}", "cups": 2}', "{} " + "and so on " * 300])
def test_a_lone_agent_rewrites_its_loaded_memory_in_each_run(text):
    notes = file_with("data/m.json", text.replace("{}", "tea"))
    for drink in ("milk", "beer", "tea"):
        model = Steps(write(text.replace("{}", drink), "/m.json"))
        coherent(deep(model, memory=["/m.json"]), files="*.json").invoke(GO)
        assert (model.refused, model.prompts[-1].notices, drink in notes.read_text()) == (
            [],
            0,
            True,
        )


def test_a_file_behind_a_link_is_guarded(notes):
    Path("data/memory/shared").symlink_to(file_with("shared/a.md", "- one\n").parent)
    path, backend = (
        os.path.abspath("data/memory/shared/a.md"),
        FilesystemBackend("data", virtual_mode=False),
    )
    model = Steps(read(path), adding(Path("shared/a.md")), write("- mine\n", path))
    coherent(deep(model, backend), files="memory/**").invoke(GO)
    assert model.refused == [1]


def test_the_comments_that_the_loader_strips_were_not_seen():
    notes = file_with("data/AGENTS.md", "<!-- for people -->\n- a dog <!-- 2025 -->\n- likes tea\n")
    model = Steps(write("- a dog\n- likes coffee\n", "/AGENTS.md"))
    coherent(deep(model, memory=["/AGENTS.md"]), files="*.md", on_stale_write="merge").invoke(GO)
    assert notes.read_text() == "<!-- for people -->\n- a dog <!-- 2025 -->\n- likes coffee\n"


def test_a_threads_old_copy_is_told_of_in_its_next_turn(notes):
    model, thread = Steps(), {"configurable": {"thread_id": "t"}}
    agent = deep(model, memory=["/memory/notes.md"], checkpointer=InMemorySaver())
    coherent(agent, files="memory/**").invoke(GO, thread)
    adding(notes)()
    agent.invoke(GO, thread)
    assert [prompt.notices for prompt in model.prompts] == [0, 1]


def toolkit(model, **options):
    tools = FileManagementToolkit(root_dir="data").get_tools()
    return create_agent(ScriptedChat(script=model), tools, **options)


def put(text, path="memory/notes.md", **more):
    return Call("write_file", {"file_path": path, "text": text, **more})


def test_on_a_servers_event_loop_nothing_blocks(notes):
    model = Steps(adding(notes), put("- one\n- mine\n"))
    middleware = CoherenceMiddleware(files="memory/**")
    agent = toolkit(model, system_prompt=notes.read_text(), middleware=[middleware])

    async def main():
        with blockbuster_ctx():
            await agent.ainvoke(GO)

    asyncio.run(main())
    assert "to keep both changes" in model.heard[0]


def test_a_word_in_the_prompt_is_no_copy_of_a_file_of_one_word(notes):
    model = Steps(put("failed\n"))
    coherent(toolkit(model, system_prompt="Give one answer."), files="memory/**").invoke(GO)
    assert model.refused == [0]


def test_a_copy_that_a_server_loaded_once_is_told_to_be_old(notes):
    file_with("data/memory/other.md", "- one\n- of somebody else\n")
    file_with(notes, "- one\n- two\n")
    model = Steps()
    agent = coherent(toolkit(model, system_prompt=notes.read_text()), files="memory/**")
    agent.invoke(GO)
    adding(Path("data/memory/other.md"))(), file_with(notes, "- one\n")
    agent.invoke(GO)
    assert model.prompts[0].notices == 0
    assert model.prompts[1].text.endswith('"memory/notes.md" changed; re-read before use.')


def test_instructions_that_load_it_for_each_call_are_never_stale(notes):
    model = Steps(adding(notes), Call("list_directory", {}), put("- short\n"))
    prompt = dynamic_prompt(lambda request: f"Notes:\n{notes.read_text()}")
    coherent(toolkit(model, middleware=[prompt]), files="memory/**").invoke(GO)
    assert (model.refused, model.prompts[-1].notices) == ([], 0)


def test_the_toolkits_append_move_copy_and_delete(notes):
    state = file_with("data/memory/state.json", '{"a": 1}\n')
    move = {"source_path": "memory/notes.md", "destination_path": "memory/moved.md"}
    model = Steps(
        read("memory/notes.md"),
        adding(notes),
        put("- mine\n", append=True),
        Call("file_delete", {"file_path": "memory/notes.md"}),
        put('"b": 2', "memory/state.json", append=True),
        Call("move_file", move),
        put("- one\n- mine\n", "memory/moved.md"),
        Call("copy_file", {"source_path": "memory/moved.md", "destination_path": str(state)}),
    )
    coherent(toolkit(model), files="memory/**").invoke(GO)
    assert model.refused == [2, 3, 5, 6]
    assert Path("data/memory/moved.md").read_text() == "- one\n- peer\n- mine\n"
    assert state.read_text() == '{"a": 1}\n'


def test_the_file_middlewares_insert_follows_its_line():
    rules = file_with("data/memories/rules.md", "Do\nNever\n")

    def command(name, **more):
        return Call("memory", {"command": name, "path": "/memories/rules.md", **more})

    model = Steps(
        command("view"),
        lambda: rules.write_text("Do\n- test\nNever\n"),
        command("insert", insert_line=2, new_str="- force-push"),
        command("insert", insert_line=3, new_str="- force-push"),
    )
    middleware = [FilesystemClaudeMemoryMiddleware(root_path="data")]
    agent = create_agent(ScriptedChat(script=model), middleware=middleware)
    coherent(agent, files="memories/**").invoke(GO)
    assert (model.refused, rules.read_text()) == ([1], "Do\n- test\nNever\n- force-push\n")
    assert '"insert_line": 3' in model.heard[1]


def test_a_folder_is_deleted_unless_its_listing_is_out_of_date(notes):
    delete, ls = Call("delete", {"file_path": "/memory"}), Call("ls", {"path": "/memory"})
    model = Steps(ls, lambda: file_with("data/memory/new.md", "- peer\n"), delete, ls, delete)
    coherent(deep(model), files="memory/**").invoke(GO)
    assert (model.refused, notes.parent.exists()) == ([1], False)


@pytest.mark.parametrize(
    ("name", "base", "peers", "look"),
    [
        ("/AGENTS.md", "- base\n", "- user is of age\n", Call("ls", {"path": "/"})),
        ("/a.md", LONG, "- peer\n", read("/a.md")),
        (
            "/a.md",
            "- base\n",
            "- peer\n",
            Call("grep", {"pattern": "base", "output_mode": "content"}),
        ),
    ],
    ids=["a listing", "a page", "a search hit"],
)
def test_in_a_store_too_only_what_was_shown_was_seen(name, base, peers, look):
    store = InMemoryStore()
    store.put(("m",), name, create_file_data(base))

    def peer():
        in_thread(lambda: agent.store.put(("m",), name, create_file_data(base + peers)))

    model = Steps(read(name, limit=1000), peer, look, write(base + "- mine\n", name))
    agent = coherent(deep(model, StoreBackend(namespace=lambda _: ("m",)), store=store))
    agent.invoke(GO)
    assert (model.refused, store.get(("m",), name).value["content"]) == ([2], base + peers)
