"""`ContextVariables`, in the group chats of 0.14."""

import pickle
import threading

import pytest
from autogen.agentchat import initiate_group_chat
from autogen.agentchat.group import ContextVariables, ReplyResult
from autogen.agentchat.group.patterns import DefaultPattern

from ccs_adapters.autogen_classic import coherent, coverage
from ccs_adapters.autogen_classic.scripted import use_script
from ccs_core.conformance import Call
from tests.adapter_autogen_classic.support import assistant
from tests.support.modes import both, kinds, observing
from tests.support.processes import in_threads
from tests.support.steps import Steps


def get(key: str, context_variables: ContextVariables) -> str:
    return context_variables[key]


def put(key: str, text: str, context_variables: ContextVariables) -> ReplyResult:
    context_variables[key] = text
    return ReplyResult(message="Saved.", context_variables=context_variables)


def put_quietly(key: str, text: str, context_variables: ContextVariables) -> str:
    context_variables[key] = text
    return "Saved."


def chat(model, tools, variables, core, name="ana", **options):
    agent = assistant(name, None, tools)
    pattern = DefaultPattern(agent, [agent], context_variables=variables)
    agent.register_hook("update_agent_state", lambda one, _: use_script_once(one, model))
    if core:
        coherent(pattern, core=core, **options)
    initiate_group_chat(pattern, "Go.", max_rounds=30)
    return model


def use_script_once(agent, model):
    """The pattern registers the tools again, which makes a new client."""
    if not vars(agent).get("is_scripted"):
        use_script(agent, model.respond)
        agent.is_scripted = True


@both
def test_a_variable_that_the_tool_sets_and_does_not_return(wrapped, core):
    variables = ContextVariables({"plan": "milk"})
    model = Steps(Call("put_quietly", {"key": "plan", "text": "tea"}))
    chat(model, [put_quietly], variables, wrapped and core)
    assert (model.heard, variables["plan"]) == (["Saved."], "tea" if wrapped else "milk")


@both
def test_a_model_writes_over_another_chats_change(wrapped, core):
    variables, guard = ContextVariables({"plan": "milk"}), wrapped and core
    bob = Steps(Call("put", {"key": "plan", "text": "milk\neggs"}))
    ana = Steps(
        Call("get", {"key": "plan"}),
        lambda: chat(bob, [put], variables, guard, "bob"),
        Call("put", {"key": "plan", "text": "milk\ntea"}),
        *([Call("put", {"key": "plan", "text": "milk\neggs\ntea"})] if wrapped else []),
    )
    chat(ana, [get, put], variables, guard)
    assert variables["plan"] == ("milk\neggs\ntea" if wrapped else "milk\ntea")
    assert ana.refused == ([1] if wrapped else [])


@both
def test_two_chats_set_different_variables_at_once(wrapped, core):
    variables, both_run = ContextVariables({"ana": "", "bob": ""}), threading.Barrier(2, timeout=60)

    def sign(name: str, context_variables: ContextVariables) -> ReplyResult:
        both_run.wait()
        return put(name, "signed", context_variables)

    def signing(name):
        model = Steps(Call("sign", {"name": name}))
        return lambda: chat(model, [sign], variables, wrapped and core, name)

    in_threads(signing("ana"), signing("bob"))
    assert list(variables.values()).count("signed") == (2 if wrapped else 1)
    assert core.refused() == []


@pytest.mark.parametrize("policy", ["raise", "merge"])
def test_two_chats_add_to_one_list_in_place(policy, core):
    variables, both_run = ContextVariables({"cart": []}), threading.Barrier(2, timeout=60)
    waiting = {"ana", "bob"}

    def buy(name: str, context_variables: ContextVariables) -> ReplyResult:
        context_variables["cart"].append(name)
        if name in waiting:
            both_run.wait()
        waiting.discard(name)
        return ReplyResult(message="Bought.", context_variables=context_variables)

    def buying(name):
        class Retrying:
            def respond(self, prompt):
                again = prompt[-1].role != "tool" or "Not saved" in prompt[-1].text
                return [Call("buy", {"name": name})] if again else "Done."

        return lambda: chat(Retrying(), [buy], variables, core, name, on_stale_write=policy)

    in_threads(buying("ana"), buying("bob"))
    assert sorted(variables["cart"]) == ["ana", "bob"]
    assert (len(core.refused()), core.unsaved()) == (policy == "raise", [])


@both
def test_what_plain_keeps_is_kept(wrapped, core):
    """Two calls of one turn, a new object as the result, and a value that isn't JSON."""
    variables = ContextVariables({"n": 0, "tags": {"a"}})

    def count(context_variables: ContextVariables) -> ReplyResult:
        changed = {"n": context_variables["n"] + 1, "tags": {"a", "b"}}
        return ReplyResult(message="Counted.", context_variables=ContextVariables(changed))

    assert chat(Steps([Call("count", {})] * 2), [count], variables, wrapped and core).refused == []
    assert pickle.loads(pickle.dumps(variables)).to_dict() == {"n": 2, "tags": {"a", "b"}}


def test_observing_names_the_change_that_goes_nowhere():
    variables = ContextVariables({"plan": "milk"})
    with observing() as core:
        chat(
            Steps(Call("put_quietly", {"key": "plan", "text": "tea"})),
            [put_quietly],
            variables,
            core,
        )
        assert (variables["plan"], kinds(core)) == ("milk", ["lost-update"])


def test_coverage_lists_the_variables(core, warned):
    agent = assistant("ana", None, [get, put])
    assert not coverage(agent).ok
    assert [entry.guarded for entry in coverage(coherent(agent, core=core))] == [True] * 3
    chat(Steps(), [get, put], ContextVariables(), core)
    assert warned() == []
