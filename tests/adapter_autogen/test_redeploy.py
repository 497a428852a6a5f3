"""A saved state that is loaded on a new ledger, or on an older backup."""

import json

import pytest

from ccs_adapters.autogen import coherent, memory_tools
from tests.adapter_autogen.support import agent, call, listed, results, run
from tests.support.redeploy import FATES, Deployment, seed_plan, warnings_of_a_lost_view

READ = call("memory_read", key="plan")
WRITE = call("memory_write", key="plan", content="ana's plan")


def go_on(core, state, *steps, **options):
    ana = coherent(agent("ana", *steps, tools=memory_tools(), **options), core=core)
    if state:
        run(ana.load_state(json.loads(state)))
    run(ana.run(task="Go."))
    return json.dumps(run(ana.save_state())), results(ana)


@pytest.mark.parametrize("fate", FATES)
def test_an_agent_whose_view_is_gone_has_to_read_again(fate, caplog):
    deployment = Deployment(seed_plan)
    state, _ = go_on(deployment.core, None, READ)
    core = deployment.restart(fate)
    state, _ = go_on(core, state, "Hello.")
    core.agent("bob").write("plan", "bob's plan")
    _, (refused, _, saved) = go_on(core, state, WRITE, READ, WRITE)
    assert refused.startswith("Not saved:")
    assert saved.startswith("Saved")
    assert len(warnings_of_a_lost_view(caplog)) == 1


@pytest.mark.parametrize("fate", [*FATES, "kept"])
def test_an_agent_that_had_read_nothing_that_lasts_hears_nothing(fate, caplog):
    deployment = Deployment(seed_plan)
    state, _ = go_on(deployment.core, None, call("think"), memory=[listed("a fact")])
    _, (saved,) = go_on(deployment.restart(fate), state, WRITE)
    assert saved.startswith("Saved")
    assert not warnings_of_a_lost_view(caplog)
