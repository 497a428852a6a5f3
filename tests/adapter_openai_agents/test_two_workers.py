"""Two workers resume one saved run, in which a call has been approved."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from agents import Agent, RunState, ShellTool, function_tool

from ccs_adapters.openai_agents import coherent
from ccs_adapters.openai_agents.scripted import ScriptedSdkModel
from tests.adapter_openai_agents.support import (
    ROOT,
    call,
    maybe,
    on_a_loop,
    plain_and_wrapped,
    run,
    whole_and_streamed,
)
from tests.support.processes import quick_path


def payer(during=None, asks=None, tools=None):
    """Each payment is a line of a file. The answer is the tool's result."""

    @function_tool(needs_approval=True)
    async def pay() -> str:
        with open("paid.txt", "a") as file:
            file.write("paid\n")
        number = paid()
        if during:
            await during()
        return f"receipt {number}"

    async def respond(prompt):
        results = [message.text for message in prompt if message.role == "tool"]
        return results[-1] if results else [asks or call("pay")]

    return Agent(name="ana", model=ScriptedSdkModel(respond), tools=tools or [pay])


def paid():
    return len(Path("paid.txt").read_text().splitlines())


async def approved(agent, **details):
    result = await run(agent, "Pay.", **details)
    state = result.to_state()
    state.approve(result.interruptions[0])
    return state.to_json()


async def resume(agent, saved, **details):
    return (await run(agent, await RunState.from_json(agent, saved), **details)).final_output


@plain_and_wrapped
@whole_and_streamed
@on_a_loop
async def test_two_workers_pay_twice_unless_guarded(core, open_sqlite, overlap, wrapped, streamed):
    agent = maybe(wrapped, payer(overlap.ameet), core)
    sessions = [maybe(wrapped, open_sqlite(), core) for _ in range(3)]
    saved = await approved(agent, session=sessions[0])
    workers = (resume(agent, saved, session=one, streamed=streamed) for one in sessions[1:])
    answers = await asyncio.gather(*workers)
    outputs = [item for item in await sessions[0].get_items() if "output" in item]
    receipts = {answer.splitlines()[0] for answer in answers}  # A notice of the other may follow.
    assert (paid(), len(receipts), len(outputs)) == ((1, 1, 1) if wrapped else (2, 2, 2))
    assert core.doctor().findings == []


@on_a_loop
async def test_a_later_resume_runs_again_and_is_named(core, warned):
    agent = coherent(payer(), core=core)
    saved = await approved(agent)
    assert await resume(agent, saved) == "receipt 1"
    assert warned() == []
    assert await resume(agent, saved) == "receipt 2"
    assert "has run before, and runs again" in warned()[0]
    assert [finding.kind for finding in core.doctor().findings] == ["repeated-work"]


@on_a_loop
async def test_a_call_whose_worker_is_cancelled_is_made_by_the_one_that_waits(
    core, overlap, warned
):
    began = asyncio.Event()

    async def hangs_once():
        if not began.is_set():
            began.set()
            await asyncio.Event().wait()

    agent = coherent(payer(hangs_once), core=core)
    saved = await approved(agent)
    first = asyncio.create_task(resume(agent, saved))
    await began.wait()
    second = asyncio.create_task(resume(agent, saved))
    assert await asyncio.to_thread(overlap.waiting.wait, 60)
    first.cancel()
    assert await second == "receipt 2"
    assert "may have run" in warned()[0]


@on_a_loop
async def test_a_call_that_failed_may_be_made_again(core, warned):
    async def fails_once():
        assert paid() > 1

    agent = coherent(payer(fails_once), core=core)
    saved = await approved(agent)
    await resume(agent, saved)
    assert await resume(agent, saved) == "receipt 2"
    assert warned() == []


@on_a_loop
async def test_two_chats_whose_calls_have_one_id_are_both_served(core, warned):
    from openai.types.responses import ResponseFunctionToolCall

    same = ResponseFunctionToolCall(type="function_call", call_id="0", name="pay", arguments="{}")
    agent = coherent(payer(asyncio.Barrier(2).wait, asks=same), core=core)
    states = [await approved(agent) for _ in range(2)]
    await asyncio.wait_for(asyncio.gather(*(resume(agent, saved) for saved in states)), 60)
    assert (paid(), warned()) == (2, [])


@on_a_loop
async def test_an_approved_shell_command_runs_once(core, overlap):
    from openai.types.responses import ResponseFunctionShellToolCall

    ran = []

    async def execute(request):
        ran.append(request)
        await overlap.ameet()
        return "deployed"

    asks = ResponseFunctionShellToolCall.model_construct(
        type="shell_call", id="s", call_id="c", status="completed", action={"commands": ["deploy"]}
    )
    agent = coherent(payer(asks=asks, tools=[ShellTool(execute, needs_approval=True)]), core=core)
    saved = await approved(agent)
    assert await asyncio.gather(resume(agent, saved), resume(agent, saved)) == ["deployed"] * 2
    assert len(ran) == 1


WORKER = """
import asyncio, json
from ccs_adapters.openai_agents import coherent
from tests.adapter_openai_agents.test_two_workers import payer, resume

async def hold():
    print("paying", flush=True)
    input()

asyncio.run(resume(coherent(payer(hold)), json.load(open("state.json"))))
"""


@pytest.mark.parametrize("killed", [False, True])
@on_a_loop
async def test_a_worker_in_another_process(monkeypatch, overlap, warned, killed):
    agent = coherent(payer())
    Path("state.json").write_text(json.dumps(saved := await approved(agent)))
    monkeypatch.setenv("PYTHONPATH", quick_path(ROOT))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKER], **pipes) as worker:
        assert worker.stdout.readline() == b"paying\n"
        second = asyncio.create_task(resume(agent, saved))
        assert await asyncio.to_thread(overlap.waiting.wait, 60)
        worker.kill() if killed else worker.communicate(b"\n")
        assert await second == f"receipt {1 + killed}"
    assert ("in a worker that stopped" if killed else "is not run again") in warned()[0]
