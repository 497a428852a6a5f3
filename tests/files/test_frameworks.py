"""Declared tools and volumes in each framework's real run loop, by its conformance driver."""

import asyncio

import pytest

from ccs_core import CoherenceAdapterCore, CoherentVolume
from ccs_core.conformance import Call, Role, runner
from ccs_core.conformance.model import ScriptedModel
from tests.support import drivers
from tests.support.processes import in_thread


def load(path: str) -> str:
    """Read a file."""
    with open(path) as file:
        return file.read()


def save(path: str, content: str) -> str:
    """Replace a file."""
    with open(path, "w") as file:
        file.write(content)
    return "Saved."


def add(path: str, line: str) -> str:
    """Add a line to a file."""
    if not line:
        raise OSError("The tool broke.")
    return save(path, load(path) + line)


@pytest.fixture
def volume(root, tmp_path):
    """A call that is never finished keeps its file locked, and fails here in seconds."""
    return CoherentVolume(root, core=CoherenceAdapterCore(f"sqlite:///{tmp_path}/f.db", timeout=10))


@pytest.fixture(params=drivers.WITH_AGENTS)
def run(request, core, volume, tmp_path):
    files = volume.tools(reads={"load": "path"}, writes={"save": "path"}, edits={"add": "path"})
    driver = runner.load_driver(request.param)(tmp_path, {"core": core, "files": files}, "files")

    def run(name, script, tools=(load, save, add)):
        errors = []
        model = ScriptedModel(script, errors.append)
        in_thread(lambda: driver.run([Role(name, model, tools)]))
        if errors:
            raise errors[0]
        assert model.finished

    yield run
    driver.close()


def race(run, path, tools=(load, save, add)):
    def call(tool, **arguments):
        return [Call(tool, {"path": path, **arguments})]

    def ben():
        yield call("load")
        yield call("save", content="one\nben\n")

    def ana():
        yield call("load")
        run("ben", ben(), tools)
        for _ in range(2):
            prompt = yield call("save", content="one\nana\n")
            assert prompt.refused
            assert "+ ben" in prompt.results[0]
        prompt = yield call("load")
        assert "ben" in prompt.results[0]
        prompt = yield call("save", content="one\nben\nana\n")
        assert not prompt.refused

    run("ana", ana(), tools)


def test_a_declared_tools_stale_call_is_refused(run, notes, volume):
    race(run, str(notes))
    assert notes.read_text() == "one\nben\nana\n"
    assert [record.writer for record in volume.history(notes)] == ["external", "ben", "ana"]


def test_a_declared_tool_may_use_the_volume_itself(run, notes, volume):
    def load(path: str) -> str:
        """Read a file."""
        return volume.read(path)

    def save(path: str, content: str) -> str:
        """Replace a file."""
        return f"Saved version {volume.write(path, content).version}."

    race(run, "notes.md", (load, save))
    assert notes.read_text() == "one\nben\nana\n"


def test_the_calls_of_one_turn_take_turns_on_a_file(run, notes, volume):
    def ana():
        yield [Call("add", {"path": str(notes), "line": f"{line}\n"}) for line in "abc"]

    run("ana", ana())
    assert sorted(notes.read_text().split()) == ["a", "b", "c", "one"]
    assert len(volume.history(notes)) == 4


def test_a_tool_that_raises_lets_go_of_its_file(run, notes, volume):
    def ana():
        yield [Call("add", {"path": str(notes), "line": ""})]

    try:
        run("ana", ana())
    except OSError as error:  # Some frameworks end the run on a tool's error.
        kept_alive = error  # noqa: F841
    assert volume.append(notes, "peer\n").value == "one\npeer\n"


def test_langgraphs_async_path_guards_declared_tools_too(core, notes, volume):
    from langchain.agents import create_agent

    from ccs_adapters.langgraph import coherent
    from ccs_adapters.langgraph.driver import ScriptedChat

    files = volume.tools(reads={"load": "path"}, writes={"save": "path"})

    def run(name, script, tools):
        agent = create_agent(ScriptedChat(script=ScriptedModel(script)), tools, name=name)
        agent = coherent(agent, core=core, files=files)
        in_thread(lambda: asyncio.run(agent.ainvoke({"messages": [("user", "Go.")]})))

    race(run, str(notes))
    assert notes.read_text() == "one\nben\nana\n"
