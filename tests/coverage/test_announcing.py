"""`on_unguarded`: who hears of a gap, and how often."""

import pytest

from ccs_core import InvalidInput, Unguarded
from ccs_core.calls import Guard
from ccs_core.kit import Coverage, Entry, announce

GUARDED, HARMLESS = Entry("the memory", "guarded"), Entry("a tool", "no state", kind="tool")
UNKNOWN = Entry("a shell", "unknown", "it runs anything", "declare it", "tool")
GAP = Entry("the dict notes", "unguarded", "it is replaced", "the line")


def told(caplog, core, *entries, **options):
    caplog.clear()
    announce(Guard(core=core, **options), Coverage("the crew", entries))
    return [record.getMessage() for record in caplog.records if record.name == "ccs"]


def test_a_guarded_app_hears_nothing(caplog, core):
    assert told(caplog, core, GUARDED, HARMLESS, UNKNOWN) == []
    assert told(caplog, core, GUARDED, HARMLESS, UNKNOWN, on_unguarded="raise") == []


def test_all_gaps_are_in_one_warning_that_is_given_once(caplog, core):
    other = Entry("the file plan.md", "unguarded", "", "another line")
    (warning,) = told(caplog, core, GUARDED, GAP, other)
    assert all(part in warning for part in ("the dict notes", "fix: the line", "fix: another line"))
    assert told(caplog, core, GUARDED, GAP, other) == []  # As when each request wraps anew.


def test_a_line_that_guards_nothing_says_so_once(caplog, core):
    (warning,) = told(caplog, core, HARMLESS, UNKNOWN)
    assert warning.startswith("coherent guards nothing in the crew")
    assert "a shell" in warning
    assert told(caplog, core, HARMLESS, UNKNOWN) == []


def test_a_pin_is_something_to_guard(caplog, core):
    core.pin("rules", "Never on Fridays.", always=True)
    assert told(caplog, core, HARMLESS) == []


@pytest.mark.parametrize("entries", [(HARMLESS,), (GUARDED, GAP)])
def test_raise_and_ignore(caplog, core, entries):
    assert told(caplog, core, *entries, on_unguarded="ignore") == []
    for _ in range(2):
        with pytest.raises(Unguarded, match="the crew"):
            told(caplog, core, *entries, on_unguarded="raise")


@pytest.mark.parametrize(
    "options", [{"on_unguarded": "loud"}, {"take_turns": "yes"}, {"turn_timeout": 0}]
)
def test_a_wrong_option_is_named(core, options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        Guard(core=core, **options)
