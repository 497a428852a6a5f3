"""A value that the app put into the prompt by itself is what the model's write rests on."""

import time

import pytest

from ccs_core import guard_store
from ccs_core.calls import Guard
from ccs_core.kit import Survey


@pytest.fixture
def profiles():
    return {"u1": "likes tea\n"}


@pytest.fixture
def start(core, profiles):
    tools = guard_store(profiles, core=core).tools(writes={"save": "user"})

    def start(prompt):
        agent = Guard(core=core, stores=tools).agent("ana")

        def save(text):
            agent.before_model_call([prompt])
            with agent.tool_call("save", None, {"user": "u1", "text": text}) as call:
                profiles["u1"] = text
            return call.refusal

        save.agent = agent
        return save

    return start


def test_two_runs_that_were_told_one_value_keep_both(start, profiles):
    first, second = (start(f"About the user: {profiles}") for _ in range(2))
    assert first("likes tea\nhas a dog\n") is None
    assert "likes tea\\nhas a dog\\nis vegan" in second("likes tea\nis vegan\n")
    assert second("likes tea\nhas a dog\nis vegan\n") is None


def test_a_peers_removal_is_not_undone(start, profiles):
    profiles["u1"] = "likes tea\nlives in Rome\n"
    first, second = (start(profiles["u1"]) for _ in range(2))
    assert first("likes tea\n") is None
    assert second("likes tea\nlives in Rome\nis vegan\n")
    assert profiles["u1"] == "likes tea\n"


@pytest.mark.parametrize("prompt", ["likes tea\nhas a dog", "Be brief."])
def test_a_prompt_with_the_current_value_or_with_none_is_not_held_back(start, prompt):
    assert start("")("likes tea\nhas a dog\n") is None
    assert start(prompt)("likes coffee\n") is None


def test_a_value_that_was_replaced_before_the_run_is_only_words(start):
    assert start("")("likes coffee\n") is None
    later = start("Once I said that he likes tea.")
    later.agent.began = time.time() + 60
    assert later("likes cocoa\n") is None


def test_a_short_value_could_be_there_by_chance(start, profiles):
    profiles["u1"] = "3"
    assert start("")("4") is None
    assert start("Use at most 3 sentences.")("5") is None


def test_an_agent_with_no_tool_to_read_gets_through_in_the_end(start, profiles):
    first, second = (start(profiles["u1"]) for _ in range(2))
    assert first("likes coffee\n") is None
    assert "likes coffee" in second("likes cocoa\n")
    assert second("likes cocoa\n") is None


@pytest.mark.parametrize("instructions_read_it", [False, True])
def test_two_first_writes_from_prompts_that_showed_nothing(core, instructions_read_it):
    notes = {"old": "Likes tea."}
    tools = guard_store(notes, core=core).tools(writes={"save": "user"})
    guard = Guard(core=core, stores=tools)

    def save(user, text):
        notes[user] = text

    def saves(agent, user, text):
        agent.before_model_call(["The notes, in other words."])
        with agent.tool_call("save", None, {"user": user, "text": text}) as call:
            save(user, text)
        return call.refusal

    survey = Survey("the agent", "agent", guard, (), (), lambda thing, name: None)
    survey.tool("save", save, ["user", "text"], guard)
    if instructions_read_it:
        survey.code("the instructions", lambda run: notes.get(run.context.user))
    assert survey.result().ok
    first, second = guard.agent("ana"), guard.agent("bob")
    assert not saves(first, "new", "has a dog\n")
    assert bool(saves(second, "new", "is vegan\n")) == instructions_read_it
    assert not saves(second, "old", "Likes coffee.")
    assert not saves(guard.agent("cho"), "new", "starts again\n")
