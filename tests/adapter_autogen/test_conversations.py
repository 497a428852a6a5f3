"""`load_state`, run, `save_state`: two requests at once on one saved state."""

import asyncio
import json
from contextlib import ExitStack

import pytest
from autogen_agentchat.teams import RoundRobinGroupChat
from hypothesis import given
from hypothesis import strategies as st

from ccs_adapters.autogen import coherent, conversations, coverage, memory_tools, states
from ccs_core import CoherenceAdapterCore
from tests.adapter_autogen.support import after, agent, call, prompts, results, run


def a_team():
    return RoundRobinGroupChat([agent("ana", "Noted."), agent("bob", "Noted.")], max_turns=2)


def an_agent():
    return agent("ana", "Noted.")


team_or_agent = pytest.mark.parametrize("make", [a_team, an_agent])


async def begin(runner, state):
    if state:
        await runner.load_state(state)
    return runner


async def finish(runner, text):
    await runner.run(task=text)
    return json.loads(json.dumps(await runner.save_state()))


async def turn(runner, state, text):
    return await finish(await begin(runner, state), text)


async def overlapping(build, state, *texts):
    """All load before any saves. Returns the states in the order of their saves."""
    runners = [await begin(build(), state) for _ in texts]
    for runner, text in zip(runners, texts, strict=True):
        await runner.run(task=text)
    return [json.loads(json.dumps(await runner.save_state())) for runner in runners]


def heard(state):
    """What the user said, in the first agent's chat."""
    chat = next(part for _, part in states.agents_in(state, "") if "llm_context" in part)
    return [
        one["content"] for one in chat["llm_context"]["messages"] if one.get("source") == "user"
    ]


@team_or_agent
@pytest.mark.parametrize("opening", [[], ["hello"]], ids=["new", "loaded"])
def test_requests_on_one_state_lose_a_turn_unless_guarded(wrap, wrapped, core, make, opening):
    def build():
        return wrap(make(), session="chat-1")

    async def main():
        state = await turn(build(), None, "hello") if opening else None
        *_, last = await overlapping(build, state, "vegan", "Rome", "a dog")
        return await turn(build(), last, "bye")

    kept = ["vegan", "Rome", "a dog"] if wrapped else ["a dog"]
    assert heard(run(main())) == [*opening, *kept, "bye"]
    assert core.doctor().findings == []


@team_or_agent
def test_the_app_may_store_the_two_in_either_order(core, make):
    def build():
        return coherent(make(), core=core, session="chat-1")

    async def main():
        first, _ = await overlapping(build, await turn(build(), None, "hello"), "vegan", "Rome")
        return await turn(build(), first, "bye")

    assert heard(run(main())) == ["hello", "vegan", "Rome", "bye"]


def test_an_agent_that_lives_on_keeps_the_merged_turn_in_its_later_saves(core):
    async def main():
        ana, other, first = (coherent(an_agent(), core=core, session="chat-1") for _ in range(3))
        state = await turn(first, None, "hello")
        await begin(ana, state)
        await turn(other, state, "vegan")
        await finish(ana, "Rome")
        return await finish(ana, "bye")

    assert heard(run(main())) == ["hello", "vegan", "Rome", "bye"]


@team_or_agent
@pytest.mark.parametrize("session", [None, "chat-1"])
def test_a_rewind_is_no_race(core, warned, make, session):
    def build():
        return coherent(make(), core=core, session=session, on_unguarded="ignore")

    async def main():
        runner = build()
        state = await turn(runner, None, "hello")
        await turn(runner, state, "first try")
        return await turn(runner, state, "second try"), await turn(build(), state, "third try")

    assert list(map(heard, run(main()))) == [["hello", "second try"], ["hello", "third try"]]
    assert warned() == []


@team_or_agent
@pytest.mark.parametrize(("second", "kept"), [("Rome", ["vegan", "Rome"]), ("vegan", ["vegan"])])
def test_a_request_that_read_before_anothers_state_was_stored(
    core, monkeypatch, make, second, kept
):
    monkeypatch.setattr(conversations, "_STORING", 600)

    def request(state, text):
        runner = coherent(make(), core=core, session="chat-1")
        return asyncio.create_task(turn(runner, state, text))

    async def main():
        state = await request(None, "hello")
        await request(state, "vegan")
        return await request(state, second)

    assert heard(run(main())) == ["hello", *kept]


@pytest.mark.parametrize("wrapped_late", [False, True])
def test_what_both_runs_took_in_from_before_is_kept_once(core, wrapped_late):
    def build():
        return RoundRobinGroupChat([agent("bob", "Noted."), agent("ana", "Noted.")], max_turns=1)

    async def loaded(state):
        team = await begin(build(), state) if wrapped_late else build()
        team = coherent(team, core=core, session="chat-1")
        return team if wrapped_late else await begin(team, state)

    async def main():
        state = await turn(build(), None, "hello")
        teams = [await loaded(state) for _ in range(2)]
        for team in teams:
            await team.run(task="yes")
        return [await team.save_state() for team in teams][-1]

    assert heard(run(main())["agent_states"]["ana"]) == ["hello", "yes", "yes"]


@pytest.mark.parametrize("used_before", [False, True])
def test_with_no_session_users_who_share_a_template_are_never_mixed(core, warned, used_before):
    def build():
        return coherent(a_team(), core=core, on_unguarded="ignore")

    async def main():
        template = await turn(build(), None, "hello")
        for name in ["a first user", "a second"] if used_before else ():
            await turn(build(), template, name)
        return await overlapping(build, template, "vegan", "Rome")

    assert list(map(heard, run(main()))) == [["hello", "vegan"], ["hello", "Rome"]]
    assert ["session=" in warning for warning in warned()] == [True] * (not used_before)
    assert len(core.doctor().findings) == (not used_before)


@pytest.mark.parametrize(
    ("settings", "fix"),
    [({"keep_text": False}, "keep_text=True"), ({"observe_only": True}, "Turn observe_only off")],
)
def test_a_turn_that_cannot_be_merged_is_named(settings, fix):
    with ExitStack() as stack:
        core = stack.enter_context(CoherenceAdapterCore("memory://", **settings))
        _, last = run(
            overlapping(lambda: coherent(an_agent(), core=core, session="c"), None, "a", "b")
        )
        assert heard(last) == ["b"]
        assert fix in core.doctor().findings[0].fix


def test_what_either_run_read_binds_the_merged_chat(core):
    def build(*steps):
        return coherent(agent("ana", *steps, tools=memory_tools()), core=core, session="chat-1")

    async def main():
        state = await turn(build(), None, "hello")
        reader = await begin(build(call("memory_read", key="plan")), state)
        other = await begin(build(), state)
        await finish(reader, "read it")
        state = await finish(other, "hi")
        core.agent("bob").write("plan", "bob's")
        await turn(writer := build(call("memory_write", key="plan", content="mine")), state, "go")
        return writer

    core.agent("bob").write("plan", "old")
    assert results(run(main()))[0].startswith("Not saved")


def test_loading_into_an_agent_that_is_running_is_named(core):
    def loads():
        asyncio.run(ana.load_state(state))

    ana = coherent(agent("ana", "Hi.", after(loads, "Noted.")), core=core)
    state = run(turn(ana, None, "hello"))
    run(ana.run(task="vegan"))
    assert len(prompts(ana)) == 2
    assert "a new agent for each request" in core.doctor().findings[0].fix


def test_coverage_names_a_saved_state_with_no_session(core):
    team = coherent(a_team(), core=core)
    run(turn(team, run(turn(a_team(), None, "hello")), "bye"))
    assert coverage(team)[0].fix == "team = coherent(team, session=conversation_id)"


values = st.recursive(
    st.none() | st.integers(0, 3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("abc"), inner),
)


@given(values, values)
def test_a_difference_leads_from_one_state_to_the_other(before, later):
    assert states.patched(before, states.difference(before, later)) == later
