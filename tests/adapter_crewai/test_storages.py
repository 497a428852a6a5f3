"""Scopes, storages that page, and a guarded storage passing for the plain one."""

import copy
import pickle
from types import SimpleNamespace

import pytest
from crewai import Crew
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.types import MemoryRecord

from ccs_adapters.crewai import coherent, scripted, undo_forget, unsaved
from ccs_core import CoherenceAdapterCore, InvalidInput, Limits, StaleView
from tests.adapter_crewai.support import (
    DictStorage,
    Model,
    agent,
    open_memory,
    records,
    supersede,
    task,
)


def filled(storage, texts, scope):
    pairs = zip(texts, scripted.embed(texts), strict=True)
    storage.save([MemoryRecord(content=t, embedding=v, scope=scope) for t, v in pairs])
    return storage


class Capped(DictStorage):
    def list_records(self, scope_prefix=None, limit=200, offset=0):
        return super().list_records(scope_prefix, min(limit, 30), offset)


class Strict(DictStorage):
    def list_records(self, scope_prefix=None, limit=200, offset=0):
        if limit > 200:
            raise ValueError("A page holds at most 200 rows.")
        return super().list_records(scope_prefix, limit, offset)


class NoOffset(DictStorage):
    def list_records(self, scope_prefix=None, limit=200, offset=0):
        return super().list_records(scope_prefix, limit)


@pytest.mark.parametrize("kind", [Capped, Strict, NoOffset])
@pytest.mark.parametrize("method", ["forget", "reset"])
def test_every_page_is_listed_and_forgotten(core, kind, method):
    storage = filled(kind(), [f"Fact {n}" for n in range(230)], "/user/7")
    memory = coherent(
        open_memory(storage=filled(storage, ["Other"], "/user/8")), core=core, name="m"
    )
    assert len(core.agent("ops").keys("ccs:m/")) == 231
    getattr(memory, method)(scope="/user/7")
    assert storage.contents() == ["Other"]
    assert len(undo_forget(memory)) == 230


@pytest.mark.parametrize("plan", [scripted.replace_same_topic, supersede])
@pytest.mark.parametrize("by", ["scope", "root_scope", "view"])
def test_a_save_leaves_a_scope_with_a_longer_name_alone(core, plan, by):
    storage = filled(LanceDBStorage("memory", compact_every=0), ["Budget 50"] * 6, "/user/10")
    filled(storage, ["Budget 100"], "/user/1")  # Further from the new fact than those six.
    memory = coherent(open_memory(plan=plan), core=core)
    if by == "view":
        memory.scope("/user/1").remember("Budget 50")
    else:
        memory.remember("Budget 50", **{by: "/user/1"})
    found = sorted((record.scope, record.content) for record in records())
    assert found == [("/user/1", "Budget 50"), *[("/user/10", "Budget 50")] * 6]


class Rich(DictStorage):
    class DownError(Exception):
        pass

    store = _store = "its own"
    client = dict
    is_open = down = False

    def __len__(self):
        return len(self.rows)

    def __enter__(self):
        self.is_open = True
        return self

    def __exit__(self, *_):
        self.is_open = False

    def save(self, records):
        if self.down:
            raise self.DownError
        super().save(records)


def test_code_that_works_on_a_plain_storage_works_on_ours(wrap):
    plain = Rich()
    memory = wrap(open_memory(storage=plain))
    storage = memory.storage
    memory.remember("Budget 100")
    assert isinstance(storage, Rich)
    assert (storage, repr(storage), len(storage)) == (plain, repr(plain), 1)
    assert (storage.store, storage._store, storage.client) == ("its own", "its own", dict)
    with storage as opened:
        assert opened is storage
        assert plain.is_open
    storage.down = True
    with pytest.raises(Rich.DownError):
        memory.remember("Parcel sent")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_of_an_in_memory_storage_has_records_of_its_own(wrap, wrapped, clone, caplog):
    memory = wrap(open_memory(storage=DictStorage()))
    memory.remember("Budget 100")
    twin = open_memory(storage=clone(memory.storage))
    twin.remember("Budget 90")
    assert (memory.storage.contents(), twin.storage.contents()) == (["Budget 100"], ["Budget 90"])
    if wrapped and clone is copy.deepcopy:
        assert unsaved(twin) == []  # Which raises for an unguarded memory.
    elif wrapped:
        assert "unguarded" in caplog.text


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_second_ledger_is_an_error_before_anything_is_guarded(on_disk):
    fields = {} if on_disk else {"storage": DictStorage()}
    with CoherenceAdapterCore("memory://") as first, CoherenceAdapterCore("memory://") as second:
        guarded = coherent(agent("ana", Model(), memory=open_memory(**fields)), core=first)
        bystander = open_memory("other")
        for bob in (
            agent("bob", Model(), memory=m) for m in (open_memory(**fields), guarded.memory)
        ):
            with pytest.raises(InvalidInput, match="Two ledgers would miss"):
                coherent(Crew(agents=[bob], tasks=[task(bob)], memory=bystander), core=second)
        with pytest.raises(InvalidInput, match="no guarded memory"):
            unsaved(bystander)


def test_a_memory_that_names_no_ledger_joins_the_one_that_guards_its_storage(core, monkeypatch):
    monkeypatch.delenv("CCS_URL", raising=False)
    storage = DictStorage()
    first = coherent(open_memory(storage=storage), core=core, name="m")
    record = coherent(open_memory(storage=storage)).remember("Budget 100")
    assert [version.writer for version in core.history(f"ccs:m/{record.id}")] == ["application"]
    assert first.list_records()[0].content == "Budget 100"


class Opaque:
    pass


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"in": value}
    return value


@pytest.mark.parametrize(
    "fields",
    [
        {"id": "x" * 5000},
        {"content": "Budget " + "long " * 2000},
        {"metadata": nested(240)},
        {"metadata": {"by": {(1, 2): Opaque()}}},
        {"metadata": {"by": Opaque()}},
    ],
    ids=["long id", "large", "deep", "not JSON", "opaque"],
)
def test_a_record_past_a_limit_is_recalled_guarded_and_forgotten(tmp_path, fields):
    core = CoherenceAdapterCore(f"sqlite:///{tmp_path}/small.db", limits=Limits(value_bytes=4000))
    storage = DictStorage()
    old = MemoryRecord(
        **{"content": "Budget 100"} | fields, embedding=scripted.embed(["Budget"])[0]
    )
    storage.save([old])
    memory, peer = (coherent(open_memory(storage=storage), core=core) for _ in range(2))
    assert [match.record for match in memory.recall("Budget")] == memory.list_records() == [old]
    peer.update(old.id, content="Budget 90")
    with pytest.raises(StaleView):
        memory.update(old.id, content="Budget 70")
    memory.remember_many([f"Parcel {old.content}"], metadata=old.metadata)
    memory.drain_writes()
    assert (storage.contents(), unsaved(memory)) == (["Budget 90", f"Parcel {old.content}"], [])
    assert (memory.forget(), storage.contents()) == (2, [])


def test_a_lancedb_in_an_object_store_is_warned_of(caplog):
    coherent(open_memory(storage=LanceDBStorage("here")))
    assert not caplog.records
    storage = LanceDBStorage("there")
    storage._db = SimpleNamespace(uri="s3://bucket/memory", open_table=storage._db.open_table)
    coherent(open_memory(storage=storage))
    assert "CCS_URL" in caplog.text
