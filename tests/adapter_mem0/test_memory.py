"""On a real local Qdrant. Only the model and the embedder are scripted."""

import asyncio
import inspect
import json
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mem0 import AsyncMemory, Memory

from ccs_adapters.mem0 import coherent, coverage
from ccs_adapters.mem0.scripted import scripted_memory
from ccs_core import CoherenceAdapterCore, InvalidInput, MissingDependency, StaleView
from ccs_core.calls import Guard
from tests.support.modes import LOST, both, kinds, observing
from tests.support.processes import exit_code_of, in_thread

KIM = {"filters": {"user_id": "kim"}}


async def on_one_thread(call):
    """A local Qdrant is not made for the threads that mem0 would use side by side."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    return await call


class App:
    """Calls a `Memory` or an `AsyncMemory` alike. Its model finds the facts that it is given."""

    def __init__(self, kind, core, folder=".", **options):
        self.prompts, self.replies, self.thinking = [], [], []
        self.memory = scripted_memory(Path(folder).absolute(), self._respond, kind)
        if core:
            coherent(self.memory, core=core, **options)

    def _respond(self, prompt):
        self.prompts.append(prompt)
        reply = self.replies.pop(0)
        if self.thinking:
            self.thinking.pop(0)()
        if isinstance(reply, Exception):
            raise reply
        return (
            reply
            if isinstance(reply, str)
            else json.dumps({"memory": [{"text": f} for f in reply]})
        )

    def __getattr__(self, method):
        def call(*args, **kwargs):
            result = getattr(self.memory, method)(*args, **kwargs)
            return asyncio.run(on_one_thread(result)) if inspect.iscoroutine(result) else result

        return call

    def learn(self, *facts, reply=None, user="kim"):
        self.replies.append(facts if reply is None else reply)
        return [one["id"] for one in self.add(" ".join(facts), user_id=user)["results"]]

    def texts(self, user="kim"):
        (rows, _) = self.memory.vector_store.list(filters={"user_id": user})
        return sorted(row.payload["data"] for row in rows)


@pytest.fixture(params=[Memory, AsyncMemory])
def kind(request):
    return request.param


@pytest.fixture
def app(kind, core):
    return App(kind, core)


@both
@pytest.mark.parametrize("look", ["get", "search", "get_all"])
def test_an_update_after_a_peers(wrapped, look, kind, core):
    app = App(kind, wrapped and core)
    (id_,) = app.learn("Likes tea")
    ana, bob = (Guard(core=core).agent(name) for name in ("ana", "bob"))
    with ana.tool_call("look"):
        {
            "get": lambda: app.get(id_),
            "search": lambda: app.search("tea", **KIM),
            "get_all": lambda: app.get_all(**KIM),
        }[look]()
    ana.before_model_call()
    with bob.tool_call("update"):
        app.update(id_, "Likes tea\nHas a dog")
    with ana.tool_call("update") as call:
        app.update(id_, text="Likes tea\nIs vegan")
    assert app.texts() == ["Likes tea\nHas a dog" if wrapped else "Likes tea\nIs vegan"]
    assert ("Has a dog\\nIs vegan" in (call.refusal or "")) == wrapped


@pytest.mark.parametrize("policy", ["raise", "merge"])
def test_alone_each_thread_is_judged_by_its_own_read(policy, core):
    app = App(Memory, core, on_stale_write=policy)
    (id_,) = app.learn("Likes tea")
    app.get(id_)
    in_thread(lambda: app.update(id_, "Likes tea\nHas a dog"))
    if policy == "raise":
        with pytest.raises(StaleView):
            app.delete(id_)
        with pytest.raises(StaleView) as refusal:
            app.update(id_, "Likes tea\nIs vegan")
        app.update(id_, refusal.value.merged)
    else:
        app.update(id_, "Likes tea\nIs vegan")
    assert app.search("vegan", **KIM)["results"][0]["memory"] == "Likes tea\nHas a dog\nIs vegan"


def test_alone_each_task_is_judged_by_its_own_read(core):
    app = App(AsyncMemory, core)
    (id_,), memory = app.learn("Likes tea"), app.memory

    async def main():
        await memory.get(id_)
        await asyncio.create_task(memory.update(id_, "Likes coffee"))
        await memory.update(id_, "Likes green tea")

    with pytest.raises(StaleView):
        asyncio.run(main())


@both
@pytest.mark.parametrize("peer", ["update", "delete", "delete_all"])
def test_an_update_of_metadata_beside_a_peers_change(wrapped, peer, kind, core, monkeypatch):
    """The peer acts after mem0 has read the text that it will write back, or waits for the lock."""
    from ccs_core.ledger.locks import KeyLocks

    app, came = App(kind, wrapped and core), threading.Event()
    (id_,), embed, hold = app.learn("Likes tea"), app.memory.embedding_model.embed, KeyLocks.hold
    arguments = {"update": (id_, "Likes coffee"), "delete": (id_,), "delete_all": ("kim",)}[peer]
    other = threading.Thread(target=lambda: (getattr(app, peer)(*arguments), came.set()))

    def embed_slowly(text, action):
        if text == "Likes tea":
            monkeypatch.setattr(KeyLocks, "hold", lambda *a, **k: came.set() or hold(*a, **k))
            other.start()
            assert came.wait(60)
        return embed(text, action)

    app.memory.embedding_model.embed = embed_slowly
    app.update(id_, metadata={"seen": True})
    other.join()
    assert app.texts() == (["Likes coffee"] * (peer == "update") if wrapped else ["Likes tea"])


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
@pytest.mark.parametrize("reply", ['{"memory": [{"text": "Likes t', ""])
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
def test_an_async_delete_all_that_the_store_refuses(wrapped, core):
    app = App(AsyncMemory, wrapped and core)
    app.learn("Likes tea")
    app.memory.vector_store.delete = lambda vector_id: 1 / 0
    if wrapped:
        with pytest.raises(ZeroDivisionError):
            app.delete_all(user_id="kim")
    else:
        assert "success" in app.delete_all(user_id="kim")["message"]
    assert app.texts() == ["Likes tea"]


def test_two_ports_are_both_found_and_the_doctor_suspects_one(app, core):
    app.learn("The port is 1", "Likes tea")
    app.learn("The port is 2")
    assert len(app.search("port", **KIM)["results"]) == 3
    found = core.doctor()
    assert ([one.kind for one in found.suspicions], found.findings) == (["ghost-memory"], [])


def test_a_deleted_memory_can_be_restored_to_its_user(app, core):
    (id_,) = app.learn("Likes tea")
    app.delete(id_)
    core.restore(next(event.key for event in core.trace() if event.kind == "forget"), 1)
    assert [one["id"] for one in app.search("tea", **KIM)["results"]] == [id_]


def test_it_is_still_guarded_after_a_reset(core):
    app = App(Memory, core)
    app.learn("Likes tea")
    app.reset()
    (id_,) = app.learn("Is vegan")
    in_thread(lambda: app.update(id_, "Eats fish"))
    with pytest.raises(StaleView):
        app.update(id_, "Is vegan, no nuts")


def test_observing_refuses_nothing_and_names_the_loss():
    with observing() as core:
        app = App(Memory, core)
        (id_,) = app.learn("Likes tea")
        app.get(id_)
        in_thread(lambda: app.update(id_, "Likes tea\nHas a dog"))
        app.update(id_, "Likes tea\nIs vegan")
        assert (app.texts(), kinds(core)) == (["Likes tea\nIs vegan"], LOST)


def transcript(app, seed):
    """What one caller sees of a seeded run of calls, errors included."""
    pick, ids, seen = random.Random(seed), ["0" * 32], []
    for turn in range(14):
        id_, user, word = pick.choice(ids[-3:]), pick.choice(["kim", "lee"]), pick.choice("abc")
        step = pick.choice(
            [
                lambda u=user, w=word: len(ids.extend(app.learn(f"Likes {w}", user=u)) or ids),
                lambda u=user, w=word: len(ids.extend(app.learn(f"Hates {w}", user=u)) or ids),
                lambda u=user, w=word: len(app.add(w, user_id=u, infer=False)["results"]),
                lambda i=id_: (app.get(i) or {}).get("metadata"),
                lambda u=user, w=word: len(app.search(w, filters={"user_id": u})["results"]),
                lambda i=id_, t=turn: app.update(i, f"Text {'x' * t}"),
                lambda i=id_, t=turn: app.update(i, metadata={"turn": t}),
                lambda i=id_: app.update(i),
                lambda i=id_: app.delete(i),
                lambda u=user: app.delete_all(user_id=u),
            ]
        )
        try:
            seen.append(step())
        except ValueError as error:
            seen.append(type(error))
        seen.append([app.texts("kim"), app.texts("lee"), [len(app.history(i)) for i in ids]])
    return seen


@pytest.mark.parametrize("seed", range(int(os.environ.get("CCS_SEEDS", "8"))))
def test_one_caller_gets_what_plain_mem0_gives(seed, kind, core):
    for folder in ("plain", "wrapped"):
        Path(folder).mkdir()
    assert transcript(App(kind, core, "wrapped"), seed) == transcript(
        App(kind, None, "plain"), seed
    )
    assert (core.refused(), kinds(core)) == ([], [])


def test_coverage_and_what_it_cannot_guard(core, monkeypatch):
    memory = App(Memory, None).memory
    assert [entry.fix for entry in coverage(memory)] == ["memory = coherent(memory)"]
    signature = inspect.signature(memory.search)
    assert coverage(coherent(coherent(memory, core=core))).ok
    assert inspect.signature(memory.search) == signature
    with pytest.raises(InvalidInput, match="guarded by the ledger"):
        coherent(memory, core=CoherenceAdapterCore("memory://"))
    with pytest.raises(InvalidInput, match="not a dict"):
        coherent({})
    monkeypatch.setattr("ccs_adapters.mem0.seams.version", lambda _: "1.0.11")
    with pytest.raises(MissingDependency, match=r"1\.0\.11 is not supported.*>=2\.2,<3"):
        coherent(memory)
