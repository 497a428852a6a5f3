"""On a real local Qdrant. Only the model and the embedder are scripted."""

import asyncio
import inspect
import os
import random
import threading
from pathlib import Path

import pytest
from mem0 import AsyncMemory, Memory

from ccs_adapters.mem0 import coherent, coverage
from ccs_core import CoherenceAdapterCore, InvalidInput, MissingDependency, StaleView
from ccs_core.calls import Guard
from tests.adapter_mem0.support import KIM, App
from tests.support.modes import LOST, both, kinds, observing
from tests.support.processes import in_thread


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

    async def peer():
        await memory.update(id_, "Likes coffee")

    async def main():
        await asyncio.gather(memory.get(id_))  # The read is this task's, wherever it runs.
        await asyncio.create_task(peer())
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
    app.get(id_)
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
