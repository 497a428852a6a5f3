"""Telling a tool that edits the current value from one that stores its model's stale one."""

from hypothesis import assume, given
from hypothesis import strategies as st

from ccs_core.protocol.tool_edits import builds_on
from ccs_core.protocol.values import Limits, encode

FACTS = ["likes tea", "likes jazz", "has a dog", "lives in Rome", "is 30 today", "room 12b"]
FORMS = [list, "\n".join, ", ".join, lambda facts: dict.fromkeys(facts, "yes")]

facts = st.lists(st.sampled_from(FACTS), unique=True)
forms = st.sampled_from(FORMS)


def passes(form, seen, theirs, left, arguments):
    return builds_on(*(encode(form(side), Limits()) for side in (seen, theirs, left)), arguments)


@given(forms, facts, facts, facts)
def test_a_whole_value_passes_only_with_the_peers_change(form, seen, theirs, mine):
    if passes(form, seen, theirs, mine, {"value": form(mine)}):
        assert set(theirs) - set(seen) <= set(mine)
        assert not (set(seen) - set(theirs)) & set(mine)


@given(forms, facts, facts, st.sampled_from(FACTS))
def test_adding_a_new_fact_always_passes(form, seen, theirs, fact):
    assume(fact not in seen + theirs and set(seen) != set(theirs))
    assert passes(form, seen, theirs, [*theirs, fact], {"fact": fact})
