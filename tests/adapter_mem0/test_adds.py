"""Adds that overlap, follow a forget, or save nothing."""

import os
import signal

import pytest
from mem0 import Memory

from ccs_core import CoherenceAdapterCore
from ccs_core.calls import Guard
from tests.adapter_mem0.support import App
from tests.support.modes import both, kinds
from tests.support.processes import exit_code_of, in_thread


@both
def test_two_adds_of_one_fact_overlap(wrapped, kind, core):
    app = App(kind, wrapped and core)
    app.thinking.append(lambda: in_thread(lambda: app.learn("Likes tea")))
    app.learn("Likes tea")
    assert (app.texts(), kinds(core)) == (["Likes tea"] * (1 if wrapped else 2), [])


@both
@pytest.mark.parametrize("how", ["delete", "delete_all"])
def test_a_forgotten_message_is_not_shown_to_the_next_extraction(wrapped, how, kind, core):
    app = App(kind, wrapped and core)
    (id_,) = app.learn("Card is 4111")
    app.learn("Has a cat", user="lee")
    getattr(app, how)(id_ if how == "delete" else "kim")
    app.learn("Likes tea")
    app.learn("Likes milk", user="lee")
    assert ("4111" in app.prompts[-2], "Has a cat" in app.prompts[-1]) == (not wrapped, True)
    assert kinds(core) == []


@pytest.mark.parametrize("purges", [False, True])
def test_the_history_keeps_a_deleted_fact_unless_forgets_purge(purges, kind):
    with CoherenceAdapterCore("sqlite:///purging.db", purge_on_forget=purges) as core:
        app = App(kind, core)
        (id_,) = app.learn("Card is 4111")
        app.delete_all(user_id="kim")
        assert ("4111" in str(app.history(id_))) != purges


@both
@pytest.mark.parametrize("during", ["the model's call", "the embedding"])
def test_an_add_under_way_during_delete_all(wrapped, during, kind, core):
    app = App(kind, wrapped and core)
    embed = app.memory.embedding_model.embed_batch

    def forget():
        in_thread(lambda: app.delete_all(user_id="kim"))

    if during == "the embedding":
        app.memory.embedding_model.embed_batch = lambda *args: forget() or embed(*args)
    else:
        app.thinking.append(forget)
    assert len(app.learn("Card is 4111")) == len(app.texts()) == (0 if wrapped else 1)
    assert bool(app.memory.db.get_last_messages("user_id=kim")) != wrapped


def test_an_agent_adds_back_a_fact_that_was_deleted_after_it_saw_it(app, core):
    (id_,) = app.learn("Card is 4111")
    ana = Guard(core=core).agent("ana")
    with ana.tool_call("recall"):
        app.get(id_)
    app.delete(id_)
    for refused in (True, False):  # Its user may have said it again.
        ana.before_model_call()
        with ana.tool_call("remember") as call:
            app.add("Card is 4111. Likes tea", user_id="kim", infer=False)
        assert (bool(call.refusal), bool(app.texts())) == (refused, not refused)


@both
@pytest.mark.parametrize("reply", ['{"memory": [{"text": "Likes t', "", '{"facts": ["Likes tea"]}'])
def test_a_reply_that_is_cut_off(wrapped, reply, kind, core):
    assert App(kind, wrapped and core).learn("Likes tea", reply=reply) == []
    assert [one.value for one in core.unsaved()] == ["Likes tea"] * wrapped
    assert kinds(core) == ["failed-save"] * wrapped


@both
def test_a_fact_whose_embedding_fails(wrapped, kind, core):
    app = App(kind, wrapped and core)
    embed = app.memory.embedding_model.embed
    app.memory.embedding_model.embed = lambda text, _=None: (
        1 / 0 if text == "Is vegan" else embed(text)
    )
    app.learn("Likes tea", "Is vegan")
    assert app.texts() == ["Likes tea"]
    assert [one.value for one in core.unsaved()] == ["Is vegan"] * wrapped


def test_an_add_that_raises_is_named_unless_its_input_was_bad(app, core):
    with pytest.raises(Exception, match="user_id"):
        app.add("Likes tea")
    assert kinds(core) == []
    with pytest.raises(Exception, match="extraction failed"):
        app.learn("Likes tea", reply=OSError("The model is down."))
    assert (kinds(core), [one.value for one in core.unsaved()]) == (["failed-save"], ["Likes tea"])


def die_while_adding(url):
    app = App(Memory, CoherenceAdapterCore(url))
    app.thinking.append(lambda: os.kill(os.getpid(), signal.SIGKILL))
    app.learn("Likes tea")


def test_an_add_whose_process_is_killed_is_named_at_the_next_start(core):
    assert exit_code_of(die_while_adding, core.url) == -signal.SIGKILL
    App(Memory, core)
    (finding,) = core.doctor().findings
    assert finding.summary == "An add for user_id=kim was under way when its process ended."


@both
def test_a_fact_is_deleted_while_an_add_that_was_shown_it_is_under_way(wrapped, kind, core):
    app = App(kind, wrapped and core)
    (id_,) = app.learn("Card is 4111")
    app.thinking.append(lambda: in_thread(lambda: app.delete(id_)))
    app.learn("Likes tea")
    app.learn("Has a cat")
    assert ("4111" in app.prompts[-1], app.texts()) == (not wrapped, ["Has a cat", "Likes tea"])


@both
def test_a_user_is_forgotten_in_each_of_their_runs(wrapped, kind, core):
    app, scope = App(kind, wrapped and core), {"user_id": "kim", "run_id": "monday"}
    app.replies += [["Card is 4111"], []]
    app.add("Card is 4111", **scope)
    app.delete_all(user_id="kim")
    app.add("Hello", **scope)
    assert ("4111" in app.prompts[-1]) != wrapped
