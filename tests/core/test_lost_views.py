"""A checkpoint that is resumed on a ledger which doesn't have it."""

import pytest

from ccs_core import CoherenceAdapterCore
from ccs_core.calls import Guard
from ccs_core.calls.earlier_calls import may_have_read
from tests.support.redeploy import warnings_of_a_lost_view


def turn(agent, *tools):
    """One model call and its tool calls. Returns the last one's refusal."""
    agent.before_model_call(["Go."])
    for tool in tools:
        with agent.tool_call("tool") as call:
            tool(call.view_on(agent.engine))
    return call.refusal


def writing(text, key="plan"):
    return lambda view: view.write(key, text)


def reading(view):
    return view.read("plan").value


@pytest.fixture
def lost(core):
    core.agent("bob").write("plan", "bob's line\n")
    return Guard(core=core).agent("ana", resume="from another ledger")


def test_it_warns_once_and_has_to_read_before_it_overwrites(lost, core, caplog):
    assert "bob's line" in turn(lost, writing("mine\n"))
    assert turn(lost, writing("mine\n"))
    assert core.history("plan")[-1].writer == "bob"
    turn(lost, reading)
    assert turn(lost, writing("mine\n")) is None
    assert len(warnings_of_a_lost_view(caplog)) == 1


def test_what_can_lose_nothing_passes(lost):
    assert turn(lost, writing("mine", "new key")) is None
    assert turn(lost, lambda view: view.append("plan", "more\n")) is None
    assert turn(lost, lambda view: view.write("plan", reading(view) + "last\n")) is None


def test_a_tools_own_peek_does_not_excuse_an_overwrite(lost):
    assert turn(lost, lambda view: reading(view) and view.write("plan", "mine\n"))


def test_a_forget_is_refused_too(lost):
    assert turn(lost, lambda view: view.forget("plan"))


def test_an_agent_that_can_only_save_may_keep_what_it_was_shown(lost):
    assert turn(lost, writing("mine\n"))
    assert turn(lost, writing("bob's line\nmine\n")) is None


def test_an_agent_that_can_only_save_may_insist_but_not_within_one_turn(lost):
    assert turn(lost, *[writing("mine\n")] * 4)
    assert "no way to read it" in turn(lost, writing("mine\n"))
    assert turn(lost, writing("mine\n")) is None


def test_a_later_checkpoint_remembers_the_loss(lost, core, caplog):
    turn(lost, writing("mine", "new key"))
    lost.checkpoint("later")
    assert turn(Guard(core=core).agent("ana", resume="later"), writing("mine\n"))
    assert len(warnings_of_a_lost_view(caplog)) == 1


def test_only_a_tool_that_has_run_without_memory_is_above_doubt(core):
    agent, ledger = Guard(core=core).agent("ana"), core.engine.ledger
    turn(agent, reading)
    with agent.tool_call("clock"):
        pass
    ledger.trace.flush()
    doubted = [may_have_read(ledger, [name]) for name in ("tool", "clock", "cloc", "unknown")]
    assert doubted == [True, False, True, True]


def test_an_empty_checkpoint_and_a_new_session_are_not_lost(core, caplog):
    guard, saved = Guard(core=core), core.engine.ledger.saved_views
    guard.agent("ana").checkpoint("empty")
    for agent in (guard.agent("ana", resume="empty"), guard.agent("ana", session="new")):
        core.agent("bob").write("plan", "bob's line\n")
        assert turn(agent, writing("mine\n")) is None
    assert [saved.count_up("thread"), saved.count_up("thread")] == [1, 2]
    assert {view.session for view in saved.all()} == {"new"}
    assert not warnings_of_a_lost_view(caplog)


def test_a_core_that_only_observes_refuses_nothing():
    with CoherenceAdapterCore(observe_only=True) as core:
        core.agent("bob").write("plan", "bob's line\n")
        assert turn(Guard(core=core).agent("ana", resume="gone"), writing("mine\n")) is None
