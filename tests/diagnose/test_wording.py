"""The guesses about wording: what is sure, what is suspected, and how often they are right."""

import sys
from pathlib import Path

import pytest

from benchmarks import doctor_accuracy
from ccs_core import MissingDependency
from ccs_core.diagnose.wording.matcher import drops
from ccs_core.diagnose.wording.terms import terms
from tests.diagnose.support import Chat, all_kinds, kinds, the_finding

FINDING, SUSPICION, NOTHING = "finding", "suspicion", "nothing"


def verdict(core):
    return FINDING if kinds(core) else SUSPICION if all_kinds(core) else NOTHING


@pytest.mark.parametrize(
    "spellings",
    [
        ("$2.5k", "2,500", "two thousand five hundred", "2500.00"),
        ("on Oct 6th", "on 6 October", "on 2030-10-06"),
        ("at 6 pm on Wed", "at 18:00 on Wednesdays"),
        ("1.2 million", "1,200,000", "1.2M"),
    ],
)
def test_numbers_and_dates_have_one_spelling(spellings):
    (specifics,) = {terms(f"It is {one}").specifics for one in spellings}
    assert specifics


@pytest.mark.parametrize(
    ("said", "summary", "expected"),
    [
        ("We fly to Porto on May 3rd.", "They travel to Porto on 3 May.", NOTHING),
        ("Don't add any nuts.", "The cake has to be nut-free.", NOTHING),
        ("Great, thanks! Let me look into that.\nIs it port 80?", "Nothing yet.", NOTHING),
        ("The room is 12.\nSorry, make that room 14.", "The room is 14.", NOTHING),
        ("The limit is 100.\nThe limit is 250.", "The limit is 250.", NOTHING),
        ("Der Vertrag endet am 3. Mai.", "Vertragsende ist der 3. Mai.", NOTHING),
        ("Shellfish makes my throat swell.", "They booked a table.", FINDING),
        ("The balance is -5.", "The balance is 5.", FINDING),
        ("Ida owes 40 euros.\nUwe owes 75 euros.", "Ida owes 75 euros and Uwe owes 40.", FINDING),
        ("Order at least 20 boxes.", "Order at most 20 boxes.", FINDING),
        ("Do not call the landlord.", "Call the landlord.", FINDING),
        ("Ida drives the red van to Bergen on Mondays.", "Ida drives the red van.", SUSPICION),
        ("Result 4: Hotel Astor, 180 euros.", "They chose another hotel.", SUSPICION),
        ("Le loyer est de 900 euros.", "They talked about the flat.", SUSPICION),
    ],
)
def test_how_sure_a_drop_is(core, said, summary, expected):
    core.compacted(said, summary)
    assert verdict(core) == expected


def test_a_long_answer_that_a_summary_condenses_is_no_finding(core):
    answer = " ".join(f"Ferry {n} sails from Quay {n + 10} past the lighthouse." for n in range(6))
    core.compacted(["Which ferries run?", answer], "They asked about ferries, and got a list.")
    assert verdict(core) == SUSPICION


def test_a_rolling_window_is_a_finding_only_for_a_standing_rule(core):
    chat = Chat(core)
    chat.ask("Never ship to Narvik.", "I must say Sintra looks lovely.", "I always forget my hat.")
    for fact in ("Ida is 31.", "Uwe owns 2 cats.", "Jon left Oslo.", "Eva rents flat 9.") * 2:
        chat.ask(fact, f"Really, {len(chat.messages)} {fact[:3]}?", keep=4)
    assert the_finding(core, "compaction-drop").quotes == ("Never ship to Narvik.",)
    assert "rolling window" in " ".join(core.doctor().suspicions[0].evidence)


def test_an_empty_summary_is_a_finding_whatever_it_replaced(core):
    core.compacted("Ils habitent près de la gare.", "Summary: ")
    assert "empty" in the_finding(core, "compaction-drop").evidence[0]


@pytest.mark.parametrize(
    "text",
    [
        "\ud800 is 5",
        "9" * 5000,
        "1." * 3000,
        "a" * 50_000,
        "1," * 100_000,
        "[" * 5000,
        "0000-99-99 25:61",
    ],
    ids=lambda text: ascii(text[:4]),
)
def test_odd_text_is_only_text(text):
    assert drops([f"The code is {text}."], f"The code is {text}.") == []
    assert drops([f"The Narvik code is {text}."], text[:3])


@pytest.mark.parametrize(
    ("written", "missed", "expected"),
    [
        ("daily/2030-01-05", "daily/2030/1/5", FINDING),
        ("users/None/notes", "users/7/notes", FINDING),
        ("users/7/notes", "users/{user_id}/notes", FINDING),
        ("app/lastSeen", "app/last_seen", FINDING),
        ("user/7/prefs", "user/7/preferences", FINDING),
        ("guests/zoë/stay", "guests/zoe/stay", FINDING),
        ("mail/a@b.org", "mail/a%40b.org", FINDING),
        ("notes/plan.md", "notes/plan", FINDING),
        (
            "u/6fa459ea-ee8a-3ca4-894e-db77e160355e/x",
            "u/6FA459EAEE8A3CA4894EDB77E160355E/x",
            FINDING,
        ),
        ("profile/daniel", "profile/daniela", SUSPICION),
        ("topics/java", "topics/javascript", SUSPICION),
        ("topics/c++", "topics/c#", NOTHING),
        ("rates/nok/sek", "rates/sek/nok", SUSPICION),
        ("repos/atlas/rules.md", "rules.md", SUSPICION),
        ("users/7/settings", "settings", NOTHING),
        ("patients/johanna/notes", "patients/johanne/notes", NOTHING),
        ("links/xKqLmZ", "links/xkqlmz", NOTHING),
        ("hosts/10.1.1.12", "hosts/10.1.11.2", NOTHING),
    ],
)
def test_how_sure_a_near_key_is(core, written, missed, expected):
    core.agent("ana").write(written, "x")
    core.agent("bob").read(missed)
    assert verdict(core) == expected


@pytest.mark.parametrize(
    ("done", "proposed", "expected"),
    [
        (("log", "✅ Paid the rent"), ("plan", "☐ pay rent"), FINDING),
        (("log", "## Done\n- Order toner"), ("plan", "Next steps:\n1. Order the toner"), FINDING),
        (("log", {"done": ["order toner"]}), ("plan", {"todo": ["order toner"]}), FINDING),
        (("user/7/log", "- [x] Order toner"), ("user/7/plan", "- [ ] Order toner"), FINDING),
        (("log", "- [x] Order toner"), ("user/7/plan", "- [ ] Order toner"), SUSPICION),
        (("log", "- [x] Order black toner"), ("plan", "- [ ] Order toner"), SUSPICION),
        (("user/7/plan", "- [x] Order toner"), ("user/8/plan", "- [ ] Order toner"), NOTHING),
        (("ida/plan", "- [x] Order toner"), ("uwe/plan", "- [ ] Order toner"), NOTHING),
        (("todos/ida", "- [x] Order toner"), ("todos/uwe", "- [ ] Order toner"), NOTHING),
        (
            ("log", "# A\n- [x] Order toner"),
            ("log", "# A\n- [x] Order toner\n# B\n- [ ] Order toner"),
            NOTHING,
        ),
        (("log", "- [x] Move cash to savings"), ("plan", "- [ ] Move savings to cash"), NOTHING),
        (("log", "- [x] Back up (2030-01-01)"), ("plan", "- [ ] Back up (2030-01-02)"), NOTHING),
    ],
)
def test_how_sure_repeated_work_is(core, done, proposed, expected):
    core.agent("ana").write(*done)
    core.agent("bob").write(*proposed)
    assert verdict(core) == expected


def test_a_tool_call_for_one_user_does_not_repeat_anothers_work(core):
    core.agent("bob").write("users/41/onboarding", "- [x] Send welcome email")
    chat = Chat(core)
    chat.ask()
    chat.call("send_welcome_email", user=42)
    assert verdict(core) == NOTHING


def test_the_held_back_samples_meet_the_targets_and_the_docs_have_their_figures():
    table = doctor_accuracy.table(list(doctor_accuracy.verdicts("held_back")))
    assert table["All"].precision >= 0.85
    assert table["All"].recall >= 0.4
    assert table["All"].with_suspicions >= 0.7
    page = (Path(__file__).parents[2] / "docs/wording.md").read_text(encoding="utf-8")
    assert "\n".join(doctor_accuracy.row(*entry) for entry in table.items()) in page


def test_asking_for_the_model_without_its_extra_names_the_extra(core, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(MissingDependency, match="doctor-model"):
        core.doctor(model=True)
