import datetime
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from ccs_core import CoherenceAdapterCore, InvalidInput, LimitExceeded, Limits
from ccs_core.protocol.values import encode

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


class Plan(BaseModel):
    due: datetime.date
    steps: list[str] = Field(alias="toDo")


@given(JSON | st.binary() | st.text(st.characters()))
def test_what_is_encoded_comes_back_the_same(value):
    assert repr(encode(value, Limits()).value()) == repr(value)


@pytest.mark.parametrize(
    "value",
    ["", "nul \0 and \udc80", b"\xff\0", None, False, 10**30, -math.inf, {"a": [1.0, None]}],
    ids=ascii,
)
def test_values_survive_the_ledger(ana, bob, value):
    ana.write("key", value)
    record = bob.read("key")
    assert record.exists
    assert repr(record.value) == repr(value)


def test_values_that_only_compare_equal_are_different_content(ana):
    versions = [ana.write("key", value).version for value in (1, True, 1.0, "1", b"1")]
    assert versions == [1, 2, 3, 4, 5]
    assert math.isnan(ana.write("key", math.nan).value)


def test_a_pydantic_model_comes_back_as_its_class(ana, bob):
    plan = Plan(due=datetime.date(2030, 1, 2), toDo=["pack"])
    ana.write("plan", plan)
    assert bob.read("plan").value == plan


def test_a_model_whose_class_is_not_loaded_comes_back_as_json():
    payload = encode(Plan(due=datetime.date(2030, 1, 2), toDo=[]), Limits())
    unknown = payload._replace(kind="model:antigravity:Plan")
    assert unknown.value() == {"due": "2030-01-02", "toDo": []}


def test_values_are_copied_both_ways(ana):
    value = {"steps": []}
    written = ana.write("plan", value)
    for copy in (value, written.value, ana.read("plan").value):
        copy["steps"].append("changed")
    assert ana.read("plan").value == {"steps": []}


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def cycle():
    value = []
    value.append(value)
    return value


def billion_laughs():
    value = ["ha" * 5000]
    for _ in range(40):
        value = [value] * 10
    return value


@pytest.mark.parametrize(
    ("key", "value", "error", "cause"),
    [
        ("key", lambda: {1, 2}, InvalidInput, "type set"),
        ("key", lambda: {"when": datetime.date.today()}, InvalidInput, "type date"),
        ("key", lambda: {1: "a"}, InvalidInput, "names must be text"),
        ("key", lambda: 10**5000, InvalidInput, "as JSON"),
        ("key", lambda: "é" * (8 * 2**20 + 1), LimitExceeded, "value_bytes"),
        ("key", lambda: nested(201), LimitExceeded, "nesting"),
        ("key", cycle, LimitExceeded, "contain itself"),
        ("key", billion_laughs, LimitExceeded, "value_bytes"),
        ("é" * 513, int, LimitExceeded, "key_bytes=1,024"),
        ("", int, InvalidInput, "empty"),
        ("a\0", int, InvalidInput, "NUL"),
        ("\udc80", int, InvalidInput, "Unicode"),
        (7, int, InvalidInput, "must be text"),
    ],
    ids=lambda part: ascii(part)[:12] if isinstance(part, str) else "",
)
def test_bad_input_is_refused_with_its_cause_and_changes_nothing(key, value, error, cause):
    view = CoherenceAdapterCore("memory://").agent("ana")
    view.write("key", "kept")
    with pytest.raises(error, match=cause):
        view.write(key, value())
    assert view.read("key").value == "kept"


def test_input_at_the_limits_is_taken(ana):
    ana.write("é" * 512, nested(200))
    assert len(ana.write("big", "x" * 16 * 2**20).value) == 16 * 2**20
    assert ana.read("é" * 512).value == nested(200)


def test_limits_are_adjustable(open_core):
    view = open_core(limits=Limits(commit_keys=2, value_bytes=4)).agent("ana")
    with pytest.raises(LimitExceeded, match="commit_keys=2"):
        view.atomic_publish({"a": 1, "b": 2, "c": 3})
    view.write("a", "1234")
    with pytest.raises(LimitExceeded, match="value_bytes=4"):
        view.append("a", "5")
    assert view.keys() == ["a"]
