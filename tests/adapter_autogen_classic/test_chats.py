"""Tools, in chats of two and in groups."""

import asyncio
import copy
import json

import pytest

from ccs_adapters.autogen_classic import coherent, coverage, memory_tools
from ccs_core import InvalidInput, MissingDependency, Unguarded
from ccs_core.conformance import Call
from tests.adapter_autogen_classic.support import Notes, assistant, executor, group, read, write
from tests.support import generated, wire
from tests.support.modes import LOST, both, kinds, observing
from tests.support.steps import Steps


@pytest.fixture
def notes():
    return Notes(plan="milk")


def peer_adds(notes):
    return lambda: notes.update(plan="milk\neggs")


def in_a_group(notes, options, order, target=lambda manager: manager, **models):
    runner = executor(notes.tools())
    manager = group([assistant(n, m, notes.tools()) for n, m in models.items()], runner, order)
    if options:
        coherent(target(manager), **options)
    runner.initiate_chat(manager, message="Go.")


@pytest.mark.parametrize(
    "target",
    [None, lambda m: m, lambda m: m.groupchat, lambda m: m.groupchat.agents[0]],
    ids=["plain", "manager", "group", "one member"],
)
def test_two_members_write_through_one_executor(target, notes, core):
    ana = Steps(read(), write("milk\neggs"))
    bob = Steps(read(), write("milk\ntea"), *([write("milk\neggs\ntea")] if target else []))
    options = target and notes.declared(core)
    in_a_group(notes, options, ["ana", "bob"] * 4, target, ana=ana, bob=bob)
    assert notes["plan"] == ("milk\neggs\ntea" if target else "milk\ntea")
    assert [refusal.writer for refusal in core.refused()] == (["bob"] if target else [])


@both
def test_a_member_writes_from_a_peers_read(wrapped, notes, core):
    ana, bob = Steps(read()), Steps(peer_adds(notes), write("milk\ntea"))
    in_a_group(notes, wrapped and notes.declared(core), ["ana", "bob", "bob"], ana=ana, bob=bob)
    assert notes["plan"] == ("milk\neggs" if wrapped else "milk\ntea")


@pytest.mark.parametrize(("count", "refused"), [("7", []), ("6", ["bob"])])
def test_a_member_may_build_on_a_write_that_it_overheard(count, refused, core):
    core.agent("setup").write("n", "count=5")
    tools = memory_tools()
    look = Call("memory_read", {"key": "n"})
    ana = Steps(look, Call("memory_write", {"key": "n", "content": "count=6"}))
    bob = Steps(look, Call("memory_write", {"key": "n", "content": f"count={count}"}))
    runner = executor(tools)
    members = [assistant("ana", ana, tools), assistant("bob", bob, tools)]
    manager = coherent(group(members, runner, ["ana", "bob"] * 3), core=core)
    runner.initiate_chat(manager, message="Go.")
    assert [refusal.writer for refusal in core.refused()] == refused


@pytest.mark.parametrize("side", ["assistant", "executor"])
@pytest.mark.parametrize("is_async", [False, True])
def test_wrapping_either_side_guards_the_chat(side, is_async, notes, core):
    model = Steps(read(), peer_adds(notes), write("milk\ntea"))
    agents = {
        "assistant": assistant("ana", model, notes.tools()),
        "executor": executor(notes.tools()),
    }
    coherent(agents[side], **notes.declared(core))
    if is_async:
        asyncio.run(agents["executor"].a_initiate_chat(agents["assistant"], message="Go."))
    else:
        agents["executor"].initiate_chat(agents["assistant"], message="Go.")
    assert (model.refused, notes["plan"]) == ([1], "milk\neggs")
    assert kinds(core) == ["unsaved-write"]


def test_an_async_tool_in_a_sync_chat_has_its_view(core):
    async def read(key: str) -> str:
        return str((await core.current().aread(key)).value)

    async def write(key: str, text: str) -> str:
        await core.current().awrite(key, text)
        return "Saved."

    model = Steps(
        Call("read", {"key": "plan"}),
        lambda: core.agent("bob").write("plan", "eggs"),
        Call("write", {"key": "plan", "text": "tea"}),
    )
    agent = coherent(assistant("ana", model, [read, write]), core=core)
    executor([read, write]).initiate_chat(agent, message="Go.")
    assert model.refused == [1]


@pytest.mark.parametrize(("clears", "refused"), [(False, [0]), (True, [])])
def test_a_view_lasts_until_the_history_is_cleared(clears, refused, notes, core):
    first, second = Steps(read()), Steps(write("tea"))
    models = iter([first, first, second, second])
    model = type("Either", (), {"respond": staticmethod(lambda sent: next(models).respond(sent))})
    agent, runner = assistant("ana", model, notes.tools()), executor(notes.tools())
    runner.initiate_chat(coherent(agent, **notes.declared(core)), message="Read it.")
    peer_adds(notes)()
    runner.initiate_chat(agent, message="Now write.", clear_history=clears)
    assert second.refused == refused


def test_one_agent_serves_users_whose_messages_the_app_keeps(notes, core):
    replies = iter(
        [[read()], "Read.", [read()], [write("milk\neggs")], "Ok.", [write("milk\ntea")], "Ok."]
    )
    model = type("Model", (), {"respond": staticmethod(lambda _: next(replies))})
    agent = coherent(assistant("ana", model, notes.tools()), **notes.declared(core))
    runner = coherent(executor(notes.tools()), **notes.declared(core))

    def serve(saved, text):
        messages = [*json.loads(saved), {"role": "user", "content": text}]
        while isinstance(reply := agent.generate_reply(messages), dict):
            messages += [reply, runner.generate_reply([*messages, reply])]
        return json.dumps([*messages, {"role": "assistant", "content": reply}])

    kim = serve("[]", "Read the plan.")
    serve("[]", "Add eggs.")
    assert "Not saved" in serve(kim, "Add tea.")
    assert notes["plan"] == "milk\neggs"


def test_an_app_that_executes_calls_itself(notes, core):
    model = Steps(read(), peer_adds(notes), write("milk\ntea"))
    agent = coherent(assistant("ana", model, notes.tools()), **notes.declared(core))
    runner, messages = (
        coherent(executor(notes.tools()), core=core),
        [{"role": "user", "content": "Go."}],
    )
    while isinstance(reply := agent.generate_reply(messages), dict):
        (call,) = reply["tool_calls"]
        content = runner.execute_function(call["function"])[1]["content"]
        messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": content}]
    assert (model.refused, notes["plan"]) == ([1], "milk\neggs")


def test_a_tool_that_raises_has_shown_nothing(notes, core):
    def read(key: str) -> str:
        core.current().read(key)
        raise OSError("The disk is gone.")

    model = Steps(
        Call("read", {"key": "plan"}),
        lambda: core.agent("bob").write("plan", "x"),
        Call("read", {"key": "b"}),
    )
    executor([read]).initiate_chat(
        coherent(assistant("ana", model, [read]), core=core), message="Go."
    )
    assert model.heard == ["Error: The disk is gone."] * 2


def test_a_notice_stays_in_its_place_on_the_wire(notes, core):
    calls = [wire.Call("read", {"key": key}) for key in ("plan", "todo", "todo")]
    replies = [
        *(wire.Reply(calls=[call]) for call in calls),
        wire.Reply("Done."),
        wire.Reply("Hi."),
    ]

    def read(key: str) -> str:
        value = core.current().read(key).value
        core.agent("bob").write("plan", "eggs")
        return str(value)

    with wire.WireServer(replies) as server:
        entry = {"model": "gpt-4o", "base_url": server.openai_url, "api_key": "unused"}
        agent = assistant("ana", None, [read], {"config_list": [entry], "cache_seed": None})
        runner = executor([read])
        runner.initiate_chat(coherent(agent, core=core), message="Go.")
        runner.initiate_chat(agent, message="Go.", clear_history=False)
    assert [request.text.count("[memory]") for request in server.requests] == [0, 1, 1, 1, 1]
    assert "[memory]" not in json.dumps(agent.chat_messages[runner])


def test_observing_refuses_nothing_and_names_the_loss(notes):
    with observing() as core:
        ana, bob = Steps(read(), write("milk\neggs")), Steps(read(), write("milk\ntea"))
        in_a_group(notes, notes.declared(core), ["ana", "bob"] * 3, ana=ana, bob=bob)
        assert (notes["plan"], kinds(core)) == ("milk\ntea", LOST)


def test_wrapped_ends_right_wherever_plain_does():
    def play(app, options):
        notes, order = Notes(app.start), [name for name, *_ in app.schedule]
        options = options and options | notes.declared(options["core"])
        in_a_group(notes, options, order, **{n: app.model(n, waits=False) for n in app.names})
        return notes

    generated.check(play)


def test_coverage_gives_the_declaration_for_an_unguarded_dict(core, warned):
    plans = {}

    def get(user: str) -> str:
        return plans[user]

    def put(user: str, text: str) -> str:
        plans[user] = text
        return "Saved."

    manager = group([assistant("ana", None, [get, put])], executor([get, put]), [])
    with pytest.raises(Unguarded, match=r'reads=\{"get": "user"\}, writes=\{"put": "user"\}'):
        coherent(manager, core=core, on_unguarded="raise")
    assert not coverage(manager).ok


def test_an_agent_whose_executor_is_unknown_is_surveyed_at_its_first_chat(notes, core, warned):
    agent = coherent(assistant("ana", Steps(), notes.tools()), core=core)
    executor(notes.tools()).initiate_chat(agent, message="Go.")
    assert any("can write over a peer's change" in warning for warning in warned())


def test_what_it_cannot_guard_is_refused(notes, core, monkeypatch):
    with pytest.raises(InvalidInput, match="not a dict"):
        coherent({})
    with pytest.raises(InvalidInput, match="names the tool 'add'"):
        coherent(
            group([assistant("ana", None)], executor(notes.tools()[:2]), []), **notes.declared(core)
        )
    monkeypatch.setattr("autogen.__version__", "0.2.20")
    with pytest.raises(MissingDependency, match=r"0\.2\.20 is not supported.*>=0\.2\.35,<0\.15"):
        coherent(executor())


def test_the_autogen_adapter_takes_a_classic_agent(notes, core):
    from ccs_adapters import autogen

    agent = autogen.coherent(executor(notes.tools()), **notes.declared(core))
    assert autogen.coverage(agent).ok


@both
@pytest.mark.parametrize("how", ["nested", "in a queue"])
def test_a_chat_between_two_others_that_an_agent_starts(wrapped, how, notes, core):
    model = Steps(read(), peer_adds(notes), write("milk\ntea"))
    inner = {"sender": executor(notes.tools()), "recipient": assistant("ana", model, notes.tools())}
    outer, chats = executor(name="outer"), [inner | {"message": "Go."}]
    if how == "nested":
        outer.register_nested_chats(chats, trigger=lambda _: True, position=0)
    if wrapped:
        coherent(outer, **notes.declared(core), on_unguarded="ignore")
    if how == "nested":
        executor(name="user").initiate_chat(outer, message="Go.", max_turns=1)
    else:
        outer.initiate_chats(chats)
    assert notes["plan"] == ("milk\neggs" if wrapped else "milk\ntea")


def test_a_shallow_copy_says_that_it_is_not_guarded(notes, core, caplog):
    runner = coherent(executor(notes.tools()), **notes.declared(core))
    assert not coverage(copy.copy(runner)).ok
    assert "shallow copy of a ConversableAgent is not guarded" in caplog.text
