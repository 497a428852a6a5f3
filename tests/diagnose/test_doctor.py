"""Each kind of finding, and beside it the nearest thing that must not be one."""

import random

import pytest

from ccs_core import CoherenceAdapterCore, CoherentVolume, InvalidInput
from ccs_core.calls import memory_tools
from ccs_core.diagnose.events import KINDS, component
from ccs_core.diagnose.wording.matcher import drops
from ccs_core.ledger.trace import event
from ccs_core.protocol.records import Author
from ccs_core.stores.sequence import ItemSequence, Reader
from tests.diagnose.support import Chat, kinds, the_finding


@pytest.mark.parametrize(
    ("written", "missed", "differences"),
    [
        ("notes/run-7/lessons", "notes/lessons/run-7", ["swapped segments"]),
        ("user/41/prefs", "user/41/perfs", ["a typo"]),
        ("user/41/preferences", "user/41/preferances", ["a typo"]),
        ("team/summary", "team/sumary", ["a typo"]),
        ("users/41/prefs", "user/41/prefs", ["a typo"]),
        ("user/Alice/prefs", "user/alice/prefs", ["letter case"]),
        ("crew/crew/notes", "crew/notes", ["a doubled prefix"]),
        ("app/v2/notes", "app/v2/app/v2/notes", ["a doubled prefix"]),
        ("acme/user/41/prefs", "user/41/prefs", ["a missing prefix"]),
        ("plan", "project/plan", ["an extra prefix"]),
        ("user:41:last_seen", "user/41/last-seen", ["separators"]),
        (
            "acme/notes/run-7/lessons",
            "Notes/lesons/run-7",
            ["a typo", "a missing prefix", "swapped segments", "letter case"],
        ),
    ],
)
def test_a_near_key_is_a_mismatch(core, written, missed, differences):
    core.agent("ana").write(written, "x")
    core.agent("bob").read(missed)
    assert the_finding(core, "key-mismatch").details == {
        "written": written,
        "missed": missed,
        "differences": differences,
    }
    core.agent("bob").read(written)
    assert kinds(core) == []


@pytest.mark.parametrize(
    ("written", "missed"),
    [
        ("user/41/prefs", "user/42/prefs"),
        ("user/41/prefs", "user/411/prefs"),
        ("user/41/prefs", "User/42/perfs"),
        ("user/maria/prefs", "user/mario/prefs"),
        ("alice/notes", "bruno/notes"),
        ("notes/run-7a", "notes/run-7b"),
        ("plan-a", "plan-b"),
        ("grid/1/2", "grid/2/1"),
        ("task/list", "mask/list"),
        ("orders/17", "17"),
    ],
)
def test_another_things_key_is_no_mismatch(core, written, missed):
    core.agent("ana").write(written, "x")
    core.agent("bob").read(missed)
    assert kinds(core) == []


def test_creating_a_key_or_missing_a_forgotten_one_is_no_mismatch(core):
    ana, bob = core.agent("ana"), core.agent("bob")
    ana.write("mail/ana/bob", "hello")
    bob.read("mail/bob/ana")
    bob.write("mail/bob/ana", "hello")
    ana.atomic_publish({"note": "a", "notes": "b"})
    ana.forget("note")
    bob.read("note")
    assert kinds(core) == []


def test_a_listing_of_a_near_scope_is_a_mismatch(core):
    core.agent("ana").write("crew/crew/notes/a", "x")
    core.agent("bob").keys("crew/tasks/")
    assert kinds(core) == []
    core.agent("bob").keys("crew/notes/")
    assert the_finding(core, "key-mismatch").key == "crew/crew/notes/a"


@pytest.mark.parametrize(
    ("fact", "summary", "kept"),
    [
        ("The budget is $12,000.", "They set a budget of 12000 dollars.", True),
        ("The budget is $12,000.", "They discussed the budget.", False),
        ("The budget is $12,000.", "The budget is $15,000.", False),
        ("Never deploy on Friday.", "Rule: do not deploy on Fridays.", True),
        ("Never deploy on Friday.", "We deploy on Friday.", False),
        ("We chose Postgres because it has row locks.", "Chose Postgres for its row locks.", True),
        ("We chose Postgres because it has row locks.", "We chose Postgres.", False),
        ('{"order_id": 4417, "note": "ok"}', "Order id 4417 was fine.", True),
        ('{"order_id": 4417, "note": "ok"}', "An order was looked up.", False),
        ("Thanks, that sounds good to me.", "", True),
        ("Is the port 8080?", "", True),
        ('search({"query": "Paris 2024"})', "", True),
    ],
)
def test_how_facts_are_matched(fact, summary, kept):
    assert (drops([fact], summary) == []) == kept


def test_a_summary_that_loses_the_reason_is_reported(core):
    chat = Chat(core)
    chat.ask("We chose Postgres because it has row locks.", "The port is 5433.")
    chat.ask("Summary: we chose Postgres, on port 5433.", keep=1)
    finding = the_finding(core, "compaction-drop")
    assert finding.quotes == ("We chose Postgres because it has row locks.",)
    assert "without its reason" in finding.evidence[0]
    assert kinds(core, matcher=lambda before, after: []) == []
    own = the_finding(core, "compaction-drop", matcher=lambda before, after: [after[:7]])
    assert own.quotes == ("Summary",)


def test_history_that_never_reached_a_prompt_is_reported_once(core):
    agent = Chat(core).agent
    for _ in range(3):
        agent.before_model_call(["Go on."], history=["The code is 7741.", "Go on."])
    assert the_finding(core, "compaction-drop").count == 1


def test_changing_instructions_and_outdated_values_are_not_dropped_facts(core):
    agent = Chat(core).agent
    for hour in range(3):
        agent.before_model_call([now := f"The time is {hour}:00.", "Go."], fresh=[now])
    chat = Chat(core, "cy")
    chat.write("limit", "The limit is 100.")
    chat.read("limit")
    chat.ask()
    core.agent("bob").write("limit", "The limit is 250.")
    chat.ask()
    chat.read("limit")
    chat.ask(keep=1)
    found = core.doctor()
    assert (found.findings, found.counts["compactions"]) == ([], 1)


@pytest.mark.parametrize(
    ("rewrite", "quotes"),
    [
        ("Ana works at Acme.", [("The monthly budget is 500 euros.",)]),
        ("Ana works at Acme. The monthly budget is 650 euros.", []),
    ],
)
def test_a_background_rewrite_may_correct_a_fact_but_not_drop_it(core, rewrite, quotes):
    core.agent("bob").write("notes", "Ana works at Acme.\nThe monthly budget is 500 euros.")
    with Chat(core).agent.background("tidy"):
        core.current().update("notes", lambda _: rewrite)
    assert [finding.quotes for finding in core.doctor().findings] == quotes


def test_a_users_own_compaction_can_be_recorded(core):
    core.compacted(["The code is 7741.", "Hello."], "A greeting.", agent="ana")
    assert the_finding(core, "compaction-drop").quotes == ("The code is 7741.",)


def test_a_forced_write_loses_an_update_until_it_is_put_back(core):
    ana, bob = core.agent("ana"), core.agent("bob")
    ana.write("plan", "a\n")
    bob.append("plan", "b\n")
    ana.write("plan", "a\nc\n", force=True)
    lost, stale = core.doctor().findings
    assert (lost.kind, lost.quotes, stale.kind) == ("lost-update", ("b",), "stale-write")
    assert kinds(core, since=stale.at + 1) == []
    bob.append("plan", "b\n")
    assert kinds(core) == ["stale-write"]


@pytest.mark.parametrize(
    ("outside", "found"), [("a\nc\n", ["lost-update"]), ("a\nb\nc\n", []), ("new\n", [])]
)
def test_an_outside_edit_is_a_loss_only_if_it_rests_on_an_old_copy(core, tmp_path, outside, found):
    volume = CoherentVolume(tmp_path, managed=("*.md",), core=core)
    volume.write("n.md", "a\n")
    volume.append("n.md", "b\n")
    (tmp_path / "n.md").write_text(outside)
    volume.read("n.md")
    assert kinds(core) == found


def test_a_late_delete_is_lost_under_a_tombstone_until_it_is_repaired(core, tmp_path):
    volume = CoherentVolume(tmp_path, managed=("*.md",), core=core)
    volume.write("n.md", "old")
    volume.forget("n.md")
    volume.write("n.md", "new")
    (tmp_path / "n.md").unlink()
    core.audit()
    the_finding(core, "lost-under-tombstone")
    assert core.why("n.md").kind == "lost-under-tombstone"
    core.audit(repair=True)
    assert kinds(core) == []


@pytest.mark.parametrize(("injected", "found"), [(["new"], []), (["old", "new"], ["ghost-memory"])])
def test_a_superseded_record_beside_its_successor_is_a_ghost(core, injected, found):
    core.agent("bob").write("old", "Ana lives in Rome.")
    core.agent("bob").write("new", "Ana lives in Oslo.", supersedes="old")
    Chat(core).ask("Hello.", injected=injected)
    assert kinds(core) == found


def test_a_superseded_record_that_a_notice_marks_is_no_ghost(core):
    core.agent("bob").write("old", "Ana lives in Rome.")
    chat = Chat(core)
    chat.read("old")
    chat.ask()
    core.agent("bob").write("new", "Ana lives in Oslo.", supersedes="old")
    chat.read("new")
    assert '"old" changed' in chat.ask()
    assert kinds(core) == []


def test_the_ready_made_tools_prefer_the_current_record(core):
    tools = {tool.name: tool.run for tool in memory_tools(core)}
    core.agent("bob").write("old", "Ana lives in Rome.")
    core.agent("bob").write("new", "Ana lives in Oslo.", supersedes="old")
    chat = Chat(core)
    chat.call("read", lambda _: tools["memory_read"]("old") + tools["memory_list"]())
    chat.ask()
    assert "Oslo" in chat.messages[0]
    assert "Rome" not in chat.messages[0]
    assert chat.messages[0].endswith('Oslo."new"')
    assert kinds(core) == []


@pytest.mark.parametrize(("replaced", "found"), [(True, []), (False, ["ghost-memory"])])
def test_an_old_snapshot_beside_a_new_one_is_a_ghost(core, replaced, found):
    chat = Chat(core)
    for city in ("Rome", "Oslo"):
        core.agent("bob").write("home", text := f"Ana lives in {city}.")
        with chat.agent.showing():
            core.current().read("home")
        chat.messages = [text] if replaced else [*chat.messages, text]
        chat.agent.before_model_call(chat.messages, fresh=chat.messages)
    assert kinds(core) == found


@pytest.mark.parametrize(
    ("tool_returns", "consulted", "reached"),
    [(None, False, False), ("Looked.", True, False), ("- [x] Migrate the users table", True, True)],
)
@pytest.mark.parametrize("how", ["does", "proposes"])
def test_repeated_work_says_how_far_the_record_got(core, how, tool_returns, consulted, reached):
    core.agent("bob").write("log", "- [x] Migrate the users table")
    chat = Chat(core, effects={"migrate_table": None})
    if tool_returns:
        chat.call("look", lambda view: view.read("log") and tool_returns)
    chat.ask()
    chat.call("migrate_table", name="orders")
    chat.write("plan", "TODO: migrate the orders table")
    assert kinds(core) == []
    if how == "does":
        chat.call("migrate_table", name="users")
    else:
        chat.write("next", [{"task": "migrate users table", "status": "pending"}])
    details = the_finding(core, "repeated-work").details
    assert details == {"consulted": consulted, "reached_prompt": reached}


def test_doing_ticking_off_and_reopening_is_not_repeated_work(core):
    chat = Chat(core)
    for _ in range(2):
        chat.read("log")
        chat.ask()
        chat.write("log", "- [ ] rotate keys")
        chat.ask()
        chat.write("log", "- [x] rotate keys")
        chat.call("rotate_keys")
    assert kinds(core) == []


def test_injected_memory_is_judged_by_budget_and_by_precision(core):
    keys = ["style/tone", "style/length", "billing/a", "billing/b", "billing/c"]
    core.agent("bob").atomic_publish({key: f"About {key}: " + "word " * 20 for key in keys})
    Chat(core).ask("Write.", injected=["style/tone", *keys[2:]])
    assert kinds(core) == kinds(core, expected={"ana": ["billing/*"]}) == []
    assert the_finding(core, "context-degradation", memory_tokens=100).details["tokens"] > 100
    finding = the_finding(core, "context-degradation", expected={"ana": ["style/*"]})
    assert finding.evidence == ("Precision 1/4: 2 expected, 4 injected, 1 missed.",)
    assert finding.details["missed"] == ["style/length"]


def test_our_own_hook_is_dead_when_runs_call_tools_and_no_model(core):
    Chat(core).ask("Go.")
    for _ in range(3):
        assert kinds(core) == []
        Chat(core).call("work")
        Chat(core, "never hooked").call("work")
    assert the_finding(core, "dead-hook").details == {"hook": "model-call"}


def test_a_long_healthy_run_has_no_findings():
    core, chance = CoherenceAdapterCore("memory://"), random.Random(6)
    core.pin("rules", "Never deploy on Friday.")
    hook = core.health.hook("save", calls=40, grace=0)
    for run in range(300):
        chats = [Chat(core, name) for name in ("ana", "bob")]
        key = f"user/{chance.randrange(60)}/{chance.choice(['prefs', 'notes', 'plan'])}"
        for chat in chats:
            chat.ask("Never deploy on Friday.", injected=["rules"] * (run % 2))
            chat.read(key)
        for chat in chats:  # Bob's first write is stale, and is refused.
            for _ in range(2):
                chat.ask()
                chat.write(key, f"Step {run} by {chat.agent.author.name}.")
                chat.ask()
                chat.read(key)
        chats[0].write(f"runs/run-{run}/log", f"- [x] step {run}\n- [ ] step {run + 1}")
        chats[1].read(f"runs/run-{run + 1}/log")
        chats[0].ask(f"Summary: {' '.join(chats[0].messages[1:])}", keep=1)
        hook.beat()
    found = core.doctor()
    assert found.findings == []
    assert found.counts["events"] > 10_000
    assert min(found.counts["prevented"], found.counts["compactions"]) >= 300
    assert {event.kind for event in core.trace()} <= {k for some in KINDS.values() for k in some}
    assert {component(event) for event in core.trace()} == {"model", "harness", "memory", "tool"}


@pytest.mark.parametrize(
    "settings",
    [
        {"matcher": 1},
        {"memory_tokens": 0},
        {"expected": {"a": "b"}},
        {"min_precision": 2},
        {"x": 1},
    ],
)
def test_a_bad_setting_is_named(core, settings):
    with pytest.raises(InvalidInput, match=next(iter(settings))):
        core.doctor(**settings)


class Items(list):
    add = list.extend

    def load(self, last=None):
        return self[-last:] if last else self[:]


@pytest.mark.parametrize(
    ("summary", "quotes"),
    [
        ({"content": "The code is 7741, they said."}, []),
        ({"content": "They talked about a code."}, [("The code is 7741.",)]),
        ({"type": "compaction", "encrypted_content": "opaque"}, []),
    ],
)
def test_a_sessions_summary_is_compared_with_what_it_replaced(core, summary, quotes):
    reader = Reader(Author("ana", "run"))
    with ItemSequence(core.engine, "ccs:session/1", "chat").open(Items()) as session:
        session.append(reader, [{"role": "user", "content": "The code is 7741."}])
        session.append(reader, [{"role": "user", "content": "The port is 80."}])
        session.pop(reader)
        session.replace(reader, session.snapshot(), [summary])
    assert [finding.quotes for finding in core.doctor().findings] == quotes


@pytest.mark.parametrize(
    ("kind", "detail", "found"),
    [
        ("scope-mismatch", {"asked": "/crew/crew", "found": "/crew"}, "key-mismatch"),
        ("over-broad-forget", {"excess": 2}, "lost-under-tombstone"),
        ("lost-under-tombstone", {}, "lost-under-tombstone"),
        ("overwrote", {}, "lost-update"),
        ("failed-save", {"error": "OSError"}, "failed-save"),
        ("audit", {"finding": "resurrected", "repaired": False}, "stale-write"),
    ],
)
def test_what_an_adapter_traces_becomes_a_finding(core, kind, detail, found):
    for text in ("a", "a\nb", "a\nc"):
        core.agent("bob").write("notes", text)
    assert kinds(core) == []
    core.engine.ledger.trace.add(event(kind, Author("ana", "run"), "notes", 2, 1, **detail))
    assert the_finding(core, found).key == "notes"
