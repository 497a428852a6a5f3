import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from agents import (
    ApplyPatchTool,
    CustomTool,
    FunctionTool,
    LocalShellTool,
    RunConfig,
    ShellTool,
    ToolGuardrailFunctionOutput,
    ToolOutputGuardrail,
    UserError,
    WebSearchTool,
    function_tool,
)
from agents.mcp import MCPServerStdio
from agents.sandbox import SandboxAgent, SandboxRunConfig
from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient
from openai.types.responses import (
    ResponseApplyPatchToolCall,
    ResponseCustomToolCall,
    ResponseFunctionShellToolCall,
)
from openai.types.responses.response_output_item import LocalShellCall

from ccs_adapters.openai_agents import coherent, memory_tools
from ccs_core import CoherentVolume, InvalidInput
from tests.adapter_openai_agents.errands import approved
from tests.adapter_openai_agents.support import (
    READ,
    Script,
    call,
    on_a_loop,
    peer_writes,
    run,
    speaker,
    stored,
    write,
)


@pytest.fixture(autouse=True)
def _plan(core):
    core.agent("setup").write("plan", "first plan")


async def results(core, tool, *steps, **options):
    agent = speaker(*steps, tools=[*memory_tools(), tool])
    await run(coherent(agent, core=core, **options))
    return agent.model.results


def reraise(context, error):
    raise error


def hand_built(function):
    async def invoke(context, arguments):
        return function()

    return FunctionTool("save", "Save.", {}, invoke)


builders = pytest.mark.parametrize(
    ("build", "on_other_errors"),
    [
        (function_tool, "An error occurred"),
        (function_tool(failure_error_function=lambda *_: "Sorry."), "Sorry."),
        (function_tool(failure_error_function=None), None),
        (function_tool(failure_error_function=reraise), None),
        (hand_built, None),
    ],
    ids=["default", "own words", "no handler", "re-raising", "hand-built"],
)


@builders
@on_a_loop
async def test_a_refusal_reaches_the_model_whatever_the_tool_does_with_errors(
    core, build, on_other_errors
):
    def save() -> str:
        core.current().write("plan", "ana's plan")
        return "Saved."

    told = await results(core, build(save), READ, peer_writes(core), call("save"))
    assert told[-1].startswith('Not saved: "plan"')
    assert told[-1].count("Not saved") == 1
    assert stored(core) == "bob's plan"


@builders
@on_a_loop
async def test_other_errors_are_handled_as_they_were(core, build, on_other_errors):
    def save() -> str:
        raise KeyError("broken")

    if on_other_errors:
        assert (await results(core, build(save), call("save")))[0].startswith(on_other_errors)
    else:
        with pytest.raises(UserError, match="broken"):
            await results(core, build(save), call("save"))


@on_a_loop
async def test_a_refusal_that_the_tool_hides_is_added_to_its_result(core):
    @function_tool
    def save() -> str:
        try:
            core.current().write("plan", "ana's plan")
        except Exception:
            return "Oops."
        return "Saved."

    told = await results(core, save, READ, peer_writes(core), call("save"))
    assert told[-1].startswith("Oops.\nNot saved:")


@on_a_loop
async def test_a_conflict_from_a_view_of_the_tools_own_is_told_too(core):
    @function_tool
    def save() -> str:
        return str(core.agent("own").write_cas("plan", "x", expected_version=0))

    assert (await results(core, save, call("save")))[0].startswith("Not saved:")


def screen(data):
    if "bob" in str(data.output):
        return ToolGuardrailFunctionOutput.reject_content("Withheld.")
    return ToolGuardrailFunctionOutput.allow()


@pytest.mark.parametrize("fails", [False, True], ids=["withheld", "raises"])
@on_a_loop
async def test_a_read_that_never_reached_the_model_does_not_count(core, fails):
    @function_tool(tool_output_guardrails=[ToolOutputGuardrail(screen)])
    def look() -> str:
        plan = core.current().read("plan").value
        if fails:
            raise KeyError("broken")
        return plan

    await results(core, look, READ, peer_writes(core), call("look"), write("ana's plan"))
    assert stored(core) == "bob's plan"


@on_a_loop
async def test_the_users_guardrails_screen_a_refusal_too(core):
    @function_tool(
        tool_output_guardrails=[ToolOutputGuardrail(screen)],
        failure_error_function=lambda *_: "Sorry.",
    )
    def save() -> str:
        core.current().write("plan", "ana's plan")
        return "Saved."

    assert (await results(core, save, READ, peer_writes(core), call("save")))[-1] == "Withheld."


@on_a_loop
async def test_the_users_tool_is_left_as_it_was(core):
    tool = function_tool(lambda: "ok", name_override="shared")
    before = dict(vars(tool)), dict(vars(tool.on_invoke_tool))
    await results(core, tool, call("shared"))
    assert (vars(tool), vars(tool.on_invoke_tool)) == before


@on_a_loop
async def test_the_memory_tools_keep_to_their_prefix(core):
    inside = call("memory_append", key="ana/log", content="a line")
    agent = speaker(write("x"), inside, tools=memory_tools(prefix="ana/"))
    await run(coherent(agent, core=core))
    assert agent.model.results[0] == 'Failed: Keys must start with "ana/".'
    assert (stored(core), stored(core, "ana/log")) == ("first plan", "a line\n")


IDS = {"id": "item_1", "call_id": "native_1", "status": "completed"}
NATIVE = {
    "custom": (
        lambda run, **more: CustomTool("custom", "Do it.", run, **more),
        ResponseCustomToolCall(type="custom_tool_call", name="custom", input="x", **IDS),
    ),
    "shell": (
        lambda run, **more: ShellTool(executor=run, **more),
        ResponseFunctionShellToolCall(type="shell_call", action={"commands": ["x"]}, **IDS),
    ),
    "apply_patch": (
        lambda run, **more: ApplyPatchTool(
            editor=SimpleNamespace(create_file=run, update_file=run, delete_file=run), **more
        ),
        ResponseApplyPatchToolCall(
            type="apply_patch_call", operation={"type": "delete_file", "path": "x"}, **IDS
        ),
    ),
    "local_shell": (
        LocalShellTool,
        LocalShellCall(
            type="local_shell_call", action={"type": "exec", "command": ["x"], "env": {}}, **IDS
        ),
    ),
}


@pytest.mark.parametrize("kind", NATIVE)
@pytest.mark.parametrize("gated", [False, True])
@on_a_loop
async def test_tools_without_guardrails_are_guarded_too(core, kind, gated):
    def execute(*_):
        core.current().write("plan", "ana's plan")
        return "Saved."

    build, asking = NATIVE[kind]
    effects = {kind: ["plan"]} if gated else {}
    told = await results(core, build(execute), READ, peer_writes(core), asking, effects=effects)
    assert ("Not run:" if gated else "Not saved:") in told[-1]
    assert stored(core) == "bob's plan"


@pytest.mark.parametrize("kind", ["custom", "shell", "apply_patch"])
@on_a_loop
async def test_they_keep_their_approval_and_their_view_across_it(core, kind):
    ran = []

    def execute(*_):
        ran.append(True)
        core.current().write("plan", "ana's plan")

    build, asking = NATIVE[kind]
    agent = speaker(READ, asking, tools=[*memory_tools(), build(execute, needs_approval=True)])
    paused = await run(coherent(agent, core=core))
    assert not ran
    peer_writes(core)()
    await run(agent, await approved(agent, paused.to_state().to_string()))
    assert ran
    assert stored(core) == "bob's plan"


@on_a_loop
async def test_a_hosted_tool_passes_through_but_cannot_be_gated(core):
    assert await results(core, WebSearchTool(), READ)
    with pytest.raises(InvalidInput, match="WebSearchTool can't be stopped"):
        await results(core, WebSearchTool(), effects={"web_search": None})


@on_a_loop
async def test_an_mcp_tool_is_approved_and_then_gated(core):
    command = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}
    steps = READ, call("deploy", plan="old"), READ, call("deploy", plan="new")
    async with MCPServerStdio(
        command, require_approval="always", client_session_timeout_seconds=90
    ) as server:
        agent = speaker(*steps, tools=memory_tools(), mcp_servers=[server])
        result = await run(coherent(agent, core=core, effects={"deploy": ["plan"]}))
        peer_writes(core)()
        for _ in range(2):
            assert len(result.interruptions) == 1
            assert not Path("deployed.txt").exists()
            result = await run(agent, await approved(agent, result.to_state().to_string()))

    assert agent.model.results[1].startswith("Not run:")
    assert Path("deployed.txt").read_text() == "new\n"


@on_a_loop
async def test_a_sandbox_agents_function_tools_are_guarded(core):
    model = Script(READ, peer_writes(core), write("ana's plan"))
    agent = SandboxAgent(name="ana", model=model, tools=memory_tools())
    config = RunConfig(sandbox=SandboxRunConfig(client=UnixLocalSandboxClient()))
    await run(coherent(agent, core=core), run_config=config)
    assert model.prompts[-1].refused
    assert stored(core) == "bob's plan"


def file_tools(core, **details):
    """Tools that know nothing of us, and their declaration."""

    @function_tool
    def load(path: str) -> str:
        return Path(path).read_text()

    @function_tool(**details)
    def save(path: str, content: str) -> str:
        Path(path).write_text(content.encode("ascii").decode())
        return "Saved."

    Path("notes.md").write_text("first")
    volume = CoherentVolume(Path.cwd(), managed=("*.md",), core=core)
    return [load, save], volume, volume.tools(reads={"load": "path"}, writes={"save": "path"})


LOAD = call("load", path="notes.md")


@on_a_loop
async def test_a_declared_file_tool_is_stopped_when_stale(core):
    tools, _, files = file_tools(core)
    save = call("save", path="notes.md", content="ana's")
    agent = speaker(LOAD, lambda: Path("notes.md").write_text("bob's"), save, tools=tools)
    await run(coherent(coherent(agent, files=files, core=core), effects={}))
    assert agent.model.prompts[-1].refused
    assert Path("notes.md").read_text() == "bob's"


@on_a_loop
async def test_a_tool_that_fails_the_run_lets_go_of_its_file(core):
    tools, volume, files = file_tools(core, failure_error_function=None)
    agent = speaker(LOAD, call("save", path="notes.md", content="né"), tools=tools)
    with pytest.raises(UserError, match="ascii") as kept_alive:
        await run(coherent(agent, core=core, files=files))
    await volume.aappend("notes.md", " and more")
    assert Path("notes.md").read_text() == "first and more", kept_alive


@on_a_loop
async def test_a_guardrail_that_a_tool_gains_between_turns_applies(core):
    tool = function_tool(lambda: "secret", name_override="peek")
    tool.tool_output_guardrails = []
    hide = ToolOutputGuardrail(lambda _: ToolGuardrailFunctionOutput.reject_content("hidden"))
    steps = [lambda: tool.tool_output_guardrails.append(hide), call("peek"), call("peek")]
    found = await results(core, tool, call("peek"), *steps)
    assert (found[0], found[-1]) == ("secret", "hidden")
