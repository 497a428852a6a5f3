"""An item that is named by a whole number is guarded however the model spells that."""

import pytest

from ccs_core import guard_store
from ccs_core.calls import Guard

INTEGER = {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "sent", "item"),
    [
        (INTEGER, "7", 7),
        (INTEGER, "-7", -7),
        (INTEGER, 7.0, 7),
        (INTEGER, "7.0", 7),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "7", 7),
        ({"anyOf": [INTEGER, {"type": "string"}]}, "7", "7"),
        ({"type": "array", "items": INTEGER}, ["7"], 7),
        ({"type": ["string", "null"]}, "7", "7"),
    ],
)
def test_a_stale_write_of_it_is_refused(schema, sent, item, core):
    rows = {item: "tea\n"}
    store = guard_store(rows, core=core)
    guard = Guard(core=core, stores=store.tools(reads={"get": "user"}, writes={"put": "user"}))
    guard.check_tools([(tool, {"user": schema}) for tool in ("get", "put")])
    ana = guard.agent("ana")
    with ana.tool_call("get", None, {"user": sent}) as read:
        read.result = rows[item]
    store.append(item, "dog\n")
    ana.before_model_call()
    with ana.tool_call("put", None, {"user": sent}) as write:
        rows[item] = "tea\nvegan\n"
    assert (read.refusal, rows) == (None, {item: "tea\ndog\n"})
    assert write.refusal.startswith("Not saved")
