"""What a `Participant` may skip on a step that touches no memory, and what it may not."""

import asyncio

import pytest

from ccs_core.calls import Guard
from ccs_core.kit import Asked, Participant, Said

GO = [Said("user", "Go.")]


async def run_tool(agent, asked, tool=lambda: None):
    call = agent.tool_call(asked)
    with (await call.abegin()).current():
        tool()
    return await agent.afinish(asked, call)


def test_a_run_without_memory_needs_no_thread(core, monkeypatch):
    async def run():
        ana, asked = Participant(Guard(core=core), "ana"), Asked("call_1a2b3c4d", "look_up")
        await ana.acatch_up([])
        await ana.abrief([], GO)
        await run_tool(ana, asked)
        await ana.acatch_up([asked])
        await ana.abrief([], [*GO, Said("tool", "Sunny.", asked.id)])
        await ana.aend()

    asyncio.run(run())  # The first one loads the pins.
    monkeypatch.setattr("ccs_core.concurrency._settle", lambda *_: pytest.fail("It took a thread."))
    asyncio.run(run())


@pytest.mark.parametrize(
    ("own", "peers"),
    [
        (Asked("call_0", "read"), Asked("call_0", "read")),
        (Asked("call_1a2b3c4d", "read", "todo"), Asked("call_1a2b3c4d", "read", "plan")),
    ],
)
def test_a_peers_call_with_the_id_of_ones_own_is_still_overheard(core, own, peers):
    async def run():
        ana, bob = (Participant(Guard(core=core), name) for name in ("ana", "bob"))
        await ana.acatch_up([])
        await run_tool(ana, own)
        await run_tool(bob, peers, lambda: core.current().read("plan"))
        await ana.acatch_up([own, peers])
        return [key for turns in ana.view.all_turns() for key in turns.overheard]

    assert asyncio.run(run()) == ["plan"]
