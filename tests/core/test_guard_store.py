"""`guard_store`, from plain code."""

import asyncio
import gc
import sqlite3
import threading
from collections import defaultdict
from datetime import date

import pytest

from ccs_core import MISSING, CoherenceAdapterCore, InvalidInput, StaleView, guard_store
from ccs_core.calls import Guard, memory_tools
from tests.support.processes import in_thread, in_threads


def on(rows, core, **others):
    functions = {"load": lambda item: rows.get(item, MISSING), "store": rows.__setitem__}
    return guard_store(**{"name": "rows", "remove": rows.pop, **functions, **others}, core=core)


def test_a_stale_write_is_refused_with_its_repair(notes, rows):
    assert notes.read("u1").value == "milk\n"
    in_thread(lambda: notes.append("u1", "eggs\n"))
    with pytest.raises(StaleView) as refusal:
        notes.write("u1", "milk\ntea\n")
    notes.write("u1", refusal.value.merged)
    assert rows == {"u1": "milk\neggs\ntea\n"}
    assert [record.key for record in notes.history("u1")] == ["u1"] * 3


def test_an_outside_edit_makes_a_reader_stale(notes, rows):
    notes.read("u1")
    rows["u1"] = "bread\n"
    with pytest.raises(StaleView, match="external"):
        notes.write("u1", "tea\n")
    assert rows["u1"] == "bread\n"


def test_forget_history_and_restore(notes, rows, core):
    notes.edit("u1", "milk", "cream")
    notes.forget("u1")
    assert (rows, notes.keys(), notes.read("u1").exists) == ({}, [], False)
    core.restore(notes.key("u1"), 2)
    assert rows == {"u1": "cream\n"}
    notes.forget("u1", purge=True, force=True)
    assert {record.value for record in notes.history("u1")} == {None}
    assert core.audit().clean


def test_no_update_is_lost(notes, rows):
    in_threads(*[lambda: [notes.update("n", lambda n: (n or 0) + 1) for _ in range(10)]] * 4)
    assert rows["n"] == 40


@pytest.mark.parametrize("item", [42, "42", "#42", ("a", 1), "", "a/b", "x" * 5000, "é\0"])
def test_an_item_reaches_the_store_as_it_was_named(item, notes, rows):
    rows.clear()
    assert notes.write(item, None).key == item
    assert (rows, notes.keys(), notes.read(item).exists) == ({item: None}, [item], True)


def test_reading_adds_nothing_to_a_defaultdict(core):
    assert not guard_store(rows := defaultdict(list), core=core).read("u1").exists
    assert rows == {}


def test_without_a_keys_function_the_items_that_were_met_are_listed(rows, core):
    notes = on(rows, core)
    notes.write("u2", "a"), notes.write("u3", "b"), rows.pop("u3")
    assert notes.keys() == ["u2"]
    assert on(rows, core, keys=rows.keys).keys("u") == ["u1", "u2"]


def test_found_counts_hits_as_read_and_gives_current_records(notes, rows):
    found = notes.found({"u1": "an index's old copy", "gone": "forgotten since"})
    assert (found["u1"].value, found["gone"].exists) == ("milk\n", False)
    rows["u1"] += "eggs\n"
    with pytest.raises(StaleView):
        notes.write("u1", "tea\n")


def test_async_functions_run_on_the_applications_loop(rows, core):
    loops = set()

    def slow(function):
        async def call(*arguments):
            loops.add(asyncio.get_running_loop())
            await asyncio.sleep(0)
            return function(*arguments)

        return call

    load = slow(lambda item: rows.get(item, MISSING))
    notes = on(rows, core, load=load, store=slow(rows.__setitem__), remove=slow(rows.pop))

    async def application():
        await asyncio.gather(*(notes.aappend("u1", f"{n}\n") for n in range(5)))
        await asyncio.to_thread(notes.append, "u1", "from a sync tool\n")
        assert loops == {asyncio.get_running_loop()}

    asyncio.run(application())
    loops.clear()
    assert len(notes.read("u1").value.splitlines()) == 7
    notes.forget("u1")
    assert (rows, len(loops)) == ({}, 1)


def test_a_store_that_raises_loses_nothing(rows, core):
    def full(item, value):
        raise OSError("disk full")

    notes = on(rows, core, store=full)
    with pytest.raises(
        OSError, match=r"(?s)disk full.*In store\('u1'\) of the guarded store 'rows'"
    ):
        notes.write("u1", "tea\n")
    assert notes.read("u1").value == rows["u1"] == "milk\n"
    assert [write.value for write in core.unsaved()] == ["tea\n"]


def test_a_load_that_raises_for_an_absent_item_is_told_of_missing(rows, core):
    with pytest.raises(KeyError, match="MISSING"):
        on(rows, core, load=rows.__getitem__).write("u2", "tea")
    assert list(rows) == ["u1"]


def a_row():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute("SELECT 1").fetchone()


@pytest.mark.parametrize("make", [a_row, threading.Lock, object, lambda: (n for n in "a")])
def test_a_value_that_cant_be_versioned_is_an_error(make, notes, rows):
    rows["odd"] = value = make()
    for use in (lambda: notes.write("odd", "text"), lambda: notes.write("u1", make())):
        with pytest.raises(InvalidInput, match="can't be versioned"):
            use()
    assert rows == {"u1": "milk\n", "odd": value}


def test_a_value_that_is_not_json_is_versioned_by_its_hash(notes, rows):
    rows["day"] = {date(2030, 1, 1)}
    notes.read("day")
    rows["day"].add(date(2030, 1, 2))
    with pytest.raises(StaleView):
        notes.write("day", set())


def test_a_store_that_gives_back_another_form_makes_nobody_stale(rows, core):
    notes = on(rows, core, store=lambda item, value: rows.update({item: str(value).strip()}))
    for value in (" a ", 5, 5, "b\n"):
        assert notes.write("u1", value).value == rows["u1"]
    assert {record.writer for record in notes.history("u1")[1:]} == {"store"}


@pytest.mark.parametrize("item", ["u1", "new"])
def test_a_store_that_drops_a_write_is_an_error(item, rows, core):
    notes = on(rows, core, store=lambda item, value: None)
    with pytest.raises(InvalidInput, match="load shows no change"):
        notes.write(item, "tea\n")
    assert "tea\n" in [record.value for record in notes.history(item)]


def test_guarding_a_dict_again_shares_its_versions(rows, core, tmp_path):
    second = guard_store(rows, core=core) and guard_store(rows, core=core)
    gc.collect()
    assert guard_store(rows).key("u1") == second.key("u1")
    with pytest.raises(InvalidInput, match="Two ledgers"):
        guard_store(rows, core=CoherenceAdapterCore("memory://"))


def test_each_client_of_a_named_store_uses_its_own_functions(rows, core):
    closed, used = on(rows, core, store=lambda *_: 1 / 0), on(rows, core)
    used.write("u1", "tea\n")
    assert closed.read("u1").version == 2


def test_one_name_on_two_ledgers_is_warned_of(rows, core, caplog):
    first = on(rows, core, name=(name := f"twice on {core.url}"))
    on(rows, CoherenceAdapterCore("memory://"), name=name)
    assert f"two ledgers, {first.core.url} and memory://" in caplog.text


def test_a_path_leads_to_its_ledger(rows, tmp_path, monkeypatch):
    first = guard_store(rows, path=tmp_path / "rows.db")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    second = guard_store(dict(rows), path=tmp_path / "rows.db")
    assert (second.core.url, second.key("u1")) == (first.core.url, first.key("u1"))


@pytest.mark.parametrize("given", [([],), (), ("name",)])
def test_anything_else_is_not_a_store(given):
    with pytest.raises(InvalidInput, match="either a mutable mapping"):
        guard_store(*given)


def run_for(user, core, tool, prefix=lambda run: run, **arguments):
    (found,) = (one for one in memory_tools(prefix=prefix) if one.name == f"memory_{tool}")
    with Guard(core=core).agent("ana").tool_call(found.name, run=user):
        return found.run(**arguments)


def test_a_prefix_from_the_run_keeps_users_apart(core):
    run_for("user-1", core, "write", key="diet", content="vegan")
    run_for("user-10/", core, "append", key="user-10/diet", content="fish")
    assert core.agent("app").keys() == ["user-1/diet", "user-10/diet"]
    assert run_for("user-1", core, "list") == '"user-1/diet"'
    for key in ("user-10/diet", "0/diet", "../user-10/diet"):
        assert "does not exist" in run_for("user-1", core, "read", key=key)


@pytest.mark.parametrize("prefix", [lambda: "", lambda: None, lambda: "/", lambda run: run.user])
def test_without_its_prefix_a_run_gets_nothing(prefix, core):
    core.agent("app").write("user-1/diet", "vegan")
    assert run_for(None, core, "list", prefix).startswith("Failed: This run has no memory")
