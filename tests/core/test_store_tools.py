"""The declared tools of a guarded store, from a model's turns."""

import json
import threading
from collections import defaultdict, deque
from datetime import datetime
from functools import partial
from types import SimpleNamespace

import pytest

from ccs_core import MISSING, InvalidInput, LedgerError
from ccs_core.calls import Guard
from ccs_core.diagnose.settings import Settings
from ccs_core.diagnose.undo import dismiss
from ccs_core.ledger.refusals import Refusals
from ccs_core.stores.traffic import Traffic
from tests.core.models import Model, offered, refused
from tests.core.test_guard_store import on
from tests.support.processes import in_threads


class App:
    """Ordinary tools on a dict, and two models that use them."""

    def __init__(self, rows, core, **options):
        self.rows, self.store = rows, on(rows, core)
        writes = dict.fromkeys(["put", "add", "drop", "both"], "user")
        tools = self.store.tools(reads={"get": "user"}, writes=writes, edits={"count": "user"})
        self.ana, self.bob = (Model(core, name, stores=tools, **options) for name in ("ana", "bob"))

    def get(self, user):
        return self.rows[user]

    def put(self, user, value):
        self.rows[user] = value
        return "Saved."

    def add(self, user, line):
        return self.put(user, self.rows.get(user, "") + line)

    def count(self, user):
        return self.put(user, self.rows[user] + 1)

    def drop(self, user):
        return self.rows.pop(user)

    def both(self, user, value):
        return self.store.write(user, value).value

    def after_bobs_eggs(self):
        self.ana.call(self.get, user="u1")
        self.bob.call(self.add, user="u1", line="eggs\n")
        return self


@pytest.fixture
def app(rows, core):
    return App(rows, core).after_bobs_eggs()


@pytest.mark.parametrize("tool", ["put", "both"])
def test_a_declared_tools_stale_write_ends_in_a_repair(tool, app, rows, core):
    refusal = app.ana.call(getattr(app, tool), user="u1", value="milk\ntea\n")
    assert (refused(refusal), rows["u1"]) == (True, "milk\neggs\n")
    assert refused(app.ana.call(getattr(app, tool), user="u1", value="milk\ntea\n"))
    assert not refused(app.ana.call(getattr(app, tool), user="u1", value=offered(refusal)))
    assert rows["u1"] == "milk\neggs\ntea\n"
    assert [record.writer for record in app.store.history("u1")] == ["external", "bob", "ana"]
    assert (core.unsaved(), core.audit().clean) == ([], True)
    assert [finding.kind for finding in core.doctor().findings] == []


@pytest.mark.parametrize("lists", [False, True])
def test_stale_calls_on_two_items_at_once_do_not_wait_for_each_other(lists, open_core):
    core, rows = open_core(timeout=5), {"u1": "milk\n", "u2": "milk\n"}
    app, both = App(rows, core), threading.Barrier(2, timeout=60)
    models = {"u1": app.ana, "u2": app.bob}
    for user, model in models.items():
        model.call(app.get, user=user)
        app.store.append(user, "eggs\n")

    def put(user, value):
        both.wait()
        if lists:
            assert app.store.keys() == ["u1", "u2"]
        return app.put(user, value)

    calls = (partial(model.call, put, user=u, value="milk\ntea\n") for u, model in models.items())
    assert list(map(offered, in_threads(*calls))) == ["milk\neggs\ntea\n"] * 2


def test_a_write_that_is_taken_back_and_then_fails_is_not_called_saved(app, rows, monkeypatch):
    def fail(*_):
        raise LedgerError("The disk is full.")

    monkeypatch.setattr(Refusals, "keep", fail)
    assert refused(app.ana.call(app.put, user="u1", value="milk\ntea\n"))
    assert rows["u1"] == "milk\neggs\n"


def test_a_notice_that_quotes_the_peers_line_does_not_make_the_instructions_current(rows, core):
    app = App(rows, core)
    fresh = ["Notes: milk", "[memory] Another run has added to this chat.\n> user: eggs"]
    app.bob.call(app.add, user="u1", line="eggs\n")
    app.ana.agent.before_model_call([*fresh, "tea"], fresh=fresh)
    with app.ana.agent.tool_call("put", None, {"user": "u1", "value": "milk\ntea\n"}) as call:
        app.put("u1", "milk\ntea\n")
    assert offered(call.refusal) == "milk\neggs\ntea\n"


def test_a_tool_that_keeps_the_peers_change_is_not_refused(app, rows):
    assert app.ana.call(app.add, user="u1", line="tea\n") == "Saved."
    assert rows["u1"] == "milk\neggs\ntea\n"
    assert refused(app.ana.call(app.put, user="u1", value="milk\ntea\n")), "she has not seen eggs"


def test_a_stale_delete_is_taken_back(app, rows):
    assert refused(app.ana.call(app.drop, user="u1"))
    assert rows["u1"] == "milk\neggs\n"


def test_a_forgotten_item_does_not_come_back(app, rows):
    app.store.forget("u1")
    assert refused(app.ana.call(app.put, user="u1", value="milk\ntea\n"))
    assert rows == {}


@pytest.mark.parametrize("value", [6, 7])
def test_two_increments_are_never_one(value, rows, core):
    app = App(rows := {"n": 5}, core)
    app.ana.call(app.get, user="n"), app.bob.call(app.count, user="n")
    assert refused(app.ana.call(app.put, user="n", value=value))
    assert (app.ana.call(app.count, user="n"), rows["n"]) == ("Saved.", 7)


def test_merging_without_asking(rows, core):
    app = App(rows, core, on_stale_write="merge").after_bobs_eggs()
    assert app.ana.call(app.put, user="u1", value="milk\ntea\n") == "Saved."
    assert rows["u1"] == "milk\neggs\ntea\n"


@pytest.mark.parametrize("tool", ["put", "both"])
def test_observing_changes_nothing_and_the_doctor_names_the_loss(tool, rows, open_core):
    core = open_core(observe_only=True)
    app = App(rows, core).after_bobs_eggs()
    assert not refused(app.ana.call(getattr(app, tool), user="u1", value="milk\ntea\n"))
    assert rows["u1"] == "milk\ntea\n"
    assert [finding.kind for finding in core.doctor().findings] == ["lost-update", "stale-write"]


def race(core, value, change, bobs, anas):
    """Ana reads, Bob calls a tool, and so does Ana. `change(value, argument)` is that tool."""
    app = App(rows := {"u1": value}, core)

    def put(user, value):
        made = change(rows[user], value)
        rows[user] = rows[user] if made is None else made
        return "Saved."

    app.ana.call(app.get, user="u1"), app.bob.call(put, user="u1", value=bobs)
    return app.ana.call(put, user="u1", value=anas), rows["u1"]


def add_row(rows, text):
    rows.append({"id": len(rows) + 1, "text": text})


def set_and_count(fields, name):
    fields.update({name: True, "saves": fields["saves"] + 1, "at": str(datetime.now())})


def add_or_remove(facts, fact):
    (facts.remove if fact in facts else facts.append)(fact)


def add_dated(facts, text):
    facts.append({"text": text, "at": datetime.now()})


def set_price(fields, price_and_tag):
    fields.update({"n": f"{price_and_tag[0]:.2f}", price_and_tag[1]: "on"})


def replace(old, new):
    return new


@pytest.mark.parametrize(
    ("make", "change", "bobs", "anas", "size"),
    [
        (list, add_row, "eggs", "tea at 1", 2),
        (lambda: {"saves": 0, "at": str(datetime.now())}, set_and_count, "eggs", "tea", 4),
        (lambda: ["milk", "rice"], add_or_remove, "eggs", "milk", 2),
        (lambda: ["milk", "rice", "tea"], add_or_remove, "tea", "milk", 1),
        (lambda: "milk", lambda text, more: f"{text} {more}", "eggs", "tea", 13),
        (lambda: "milk", lambda old, new: new or old, "eggs", "", 4),
        (lambda: ["milk"], lambda old, new: sorted({*old, new}), "eggs", "eggs", 2),
        (lambda: {"milk"}, set.add, "eggs", "tea", 3),
        (lambda: deque(["milk"]), deque.append, "eggs", "tea", 3),
        (list, add_dated, "eggs", "tea", 2),
        (dict, lambda fields, name: fields.update({name.encode(): b"1"}), "eggs", "tea", 2),
    ],
)
def test_a_tool_that_works_from_the_current_value_passes(make, change, bobs, anas, size, core):
    result, value = race(core, make(), change, bobs, anas)
    assert (result, len(value), core.unsaved()) == ("Saved.", size, [])
    assert [finding.kind for finding in core.doctor().findings] == []


@pytest.mark.parametrize(
    ("make", "change", "bobs", "anas", "left"),
    [
        (lambda: "city: Rome", replace, "city: York", "city: York Minster", "city: York"),
        (lambda: "balance 100", replace, "balance 90", "balance 80", "balance 90"),
        (lambda: "a\nb\n", replace, "a\n", "a\nb\nc\n", "a\n"),
        (lambda: {"n": 5}, dict.update, {"n": 6, "a": "x"}, {"n": 6, "b": "y"}, {"n": 6, "a": "x"}),
        (lambda: {"n": "5"}, set_price, [6, "x"], [7.5, "y"], {"n": "6.00", "x": "on"}),
        (lambda: 500, lambda cents, euros: euros * 100, 6, 7, 600),
        (lambda: list("abcd"), list.__delitem__, 0, 2, list("bcd")),
        (lambda: {"a"}, lambda old, new: set(new), ["a", "b"], ["a", "c"], {"a", "b"}),
        (lambda: {"a", "b"}, lambda old, new: set(new), ["a"], ["a", "b", "c"], {"a"}),
    ],
)
def test_a_tool_that_works_from_its_models_value_is_refused(make, change, bobs, anas, left, core):
    result, value = race(core, make(), change, bobs, anas)
    assert (refused(result), value, len(core.unsaved())) == (True, left, 1)


def test_a_refused_value_that_is_only_hashed_leaves_the_calls_arguments(core):
    race(core, {"milk"}, lambda old, new: {new}, "eggs", "tea")
    assert [json.loads(write.value)["value"] for write in core.unsaved()] == ["tea"]


def test_what_is_put_back_is_the_object_that_the_app_holds(core):
    held = defaultdict(list, likes=["milk"])
    result, value = race(core, held, lambda old, new: old.update(likes=[new]), "eggs", "tea")
    assert (refused(result), value is held, held) == (True, True, {"likes": ["eggs"]})


def test_an_objects_attributes_are_put_back(core):
    held = SimpleNamespace(likes="milk")
    result, value = race(core, held, lambda old, new: setattr(old, "likes", new), "eggs", "tea")
    assert (refused(result), value is held, held.likes) == (True, True, "eggs")


@pytest.fixture
def waiting(monkeypatch):
    """Set once the guard waits for a gap between the tools."""
    event, gap = threading.Event(), Traffic.gap
    monkeypatch.setattr(Traffic, "gap", lambda self: (event.set(), gap(self))[1])
    return event


def test_putting_a_value_back_waits_for_a_tool_that_rewrites_the_whole_file(core, waiting):
    app, begun = App(rows := {"u1": "milk\n"}, core).after_bobs_eggs(), threading.Event()

    def add(user, line):
        begun.set()
        assert waiting.wait(20)
        assert rows["u1"] == "tea\n", "nothing touches the store while this tool runs"
        rows[user] = line

    in_threads(
        lambda: app.bob.call(add, user="u2", line="rice\n"),
        lambda: begun.wait(20) and app.ana.call(app.put, user="u1", value="tea\n"),
    )
    assert rows == {"u1": "milk\neggs\n", "u2": "rice\n"}


def test_a_file_that_a_tool_is_halfway_through_is_loaded_again(core, waiting, tmp_path):
    (path := tmp_path / "memory.json").write_text('{"u1": "milk"}')
    notes = on({}, core, load=lambda user: json.loads(path.read_text()).get(user, MISSING))
    bob, begun = Model(core, "bob", stores=notes.tools(writes={"put": "user"})), threading.Event()

    def put(user):
        with path.open("w") as file:
            begun.set()
            assert waiting.wait(20)
            json.dump({"u1": "milk", user: "rice"}, file)

    in_threads(lambda: bob.call(put, user="u2"), lambda: begun.wait(20) and notes.read("u1"))
    assert [record.value for record in notes.history("u1")] == ["milk"]


def test_an_agent_may_lack_a_declared_tool_that_another_has(notes, core):
    guard = Guard(core=core, stores=notes.tools(reads={"get": "user"}, writes={"put": "user"}))
    reader, writer = ("get", {"user": {}}), ("put", {"user": {}})
    with pytest.raises(InvalidInput, match="names the tool 'put'"):
        guard.check_tools([reader])
    guard.check_tools([reader, writer])
    guard.check_tools([reader])


def test_a_tool_that_creates_what_it_reads_does_not_make_its_model_stale(core):
    app = App(defaultdict(str), core)
    app.ana.call(app.get, user="new")
    assert app.ana.call(app.put, user="new", value="tea") == "Saved."


def test_the_absence_that_made_a_tool_fail_was_read(core):
    app = App({}, core)
    with pytest.raises(KeyError):
        app.ana.call(app.get, user="u1")
    app.bob.call(app.put, user="u1", value="eggs\n")
    assert refused(app.ana.call(app.put, user="u1", value="tea\n"))


def test_a_store_that_cant_be_read_stops_the_tool(rows, core):
    tools = on(rows, core, load=lambda item: 1 / 0).tools(writes={"save": "user"})
    with (
        Guard(core=core, stores=tools).agent("ana").tool_call("save", None, {"user": "u1"}) as call
    ):
        assert call.refusal.startswith("Not run: division by zero In load('u1')")


@pytest.mark.parametrize(
    ("names", "arguments"),
    [
        (lambda notes: "user", {}),
        (lambda notes: "user", {"user": "7"}),
        (lambda notes: notes.key(7), {"user": 8}),
        (lambda notes: lambda user: user + 1, {"user": 6}),
        (lambda notes: lambda args: [args["user"], 9], {}),
        (lambda notes: lambda **named: named["user"], {}),
        (lambda notes: lambda run: run["user"], {"user": 8}),
    ],
)
def test_the_ways_to_name_an_item(names, arguments, notes, rows, core):
    guard = Guard(core=core, stores=notes.tools(writes={"save": names(notes)}))
    guard.check_tools([("save", {"user": {"type": "integer", "default": 7}})])
    with guard.agent("ana").tool_call("save", None, arguments, run={"user": 7}):
        rows[7] = "tea"
    assert [record.writer for record in notes.history(7)] == ["ana"]


def test_a_declaration_that_misses_its_item_is_warned_of(notes, rows, core, caplog):
    tool = f"save on {core.url}"
    guard = Guard(core=core, stores=notes.tools(writes={tool: "user"}))
    for user in ("u1", "U1"):
        with guard.agent("ana").tool_call(tool, None, {"user": user}):
            rows[user.lower()] = "tea"
    assert "it is not guarded" in caplog.text


def test_a_wipe_is_dismissed_and_undone_on_each_ledger(notes, rows, core):
    for name in "abcdef":
        notes.write(name, f"About {name}")
    before = dict(rows)
    for name in "abcdef":
        del rows[name]
    (finding,) = core.doctor().findings
    dismiss(core.engine, [finding.id], Settings())
    assert core.doctor().findings == []
    assert (core.undo(finding.id).left, rows) == ({}, before)
