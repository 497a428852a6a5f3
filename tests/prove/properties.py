"""What must hold for any input to the things that we parse or compute.

Each property takes a scratch folder and returns a Hypothesis test. None of them opens a
connection, and every path that they make up stays inside that folder even if a guard fails.
"""

import io
import json
import os
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout, suppress
from unittest import mock

import psycopg
from hypothesis import given
from hypothesis import strategies as st

from ccs_adapters.claude_code import hook
from ccs_core import (
    CoherenceAdapterCore,
    CoherenceError,
    CoherentVolume,
    Conflict,
    InvalidInput,
    Limits,
    Retention,
)
from ccs_core.diagnose.export import export
from ccs_core.diagnose.replay import replay
from ccs_core.ledger.urls import open_ledger
from ccs_core.protocol.diff import diff, hunks
from ccs_core.protocol.merge import Unmergeable, merge
from ccs_core.protocol.peek import keeps_peer_changes
from ccs_core.protocol.repair import propose
from ccs_core.protocol.values import canonical, encode
from tests.prove.stories import repairs

ODD = [
    "",
    "\0",
    "\n",
    "\r\n",
    "\ud800",
    "\U0010ffff",
    "\ud7ff",
    "é",
    "e\u0301",
    "\x1b[2J",
    "\u2028",
]
TEXT = st.lists(st.sampled_from([*ODD, *"ab/%_'\"\\?{} "]) | st.characters(), max_size=6).map(
    "".join
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
LINES = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "5\n", "6\n", "a\r\n"]), max_size=8)


def joined(*parts, most):
    return st.lists(st.sampled_from(parts), max_size=most).map("".join)


def damaged(data, document):
    """JSON text with one part replaced or dropped, or with its bytes cut or overwritten."""
    document = json.loads(json.dumps(document))
    if data.draw(st.integers(0, 4)):
        parent, name = data.draw(st.sampled_from(list(_places(document))))
        parent[name] = data.draw(JSON)
        if data.draw(st.booleans()):
            del parent[name]
        return json.dumps(document).encode()
    raw = json.dumps(document).encode()
    start = data.draw(st.integers(0, len(raw)))
    return (
        raw[:start] + data.draw(st.binary(max_size=3)) + raw[start + data.draw(st.integers(0, 9)) :]
    )


def _places(node):
    if isinstance(node, dict | list):
        for name in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, name
            yield from _places(node[name])


def text_merge(_):
    @given(LINES, LINES, LINES)
    def keeps_what_each_side_added_and_invents_nothing(base, theirs, mine):
        with suppress(Unmergeable):
            merged = merge(*map("".join, (base, theirs, mine)))
            wanted = Counter(theirs) + Counter(mine) - Counter(base)
            assert Counter(merged.splitlines(keepends=True)) == wanted

    return keeps_what_each_side_added_and_invents_nothing


def repaired_counters(_):
    spellings = [
        lambda counts: counts,
        lambda counts: "".join(f"{count}\n" for count in counts),
        lambda counts: ", ".join(map(str, counts)),
        lambda counts: " ".join(f"Seen {count} times." for count in counts),
        lambda counts: [{"n": count} for count in counts],
        lambda counts: json.dumps({"counts": counts}),
    ]
    columns = st.tuples(st.integers(0, 3), st.booleans(), st.booleans())

    @given(st.sampled_from(spellings), st.lists(columns, min_size=1, max_size=6))
    def hold_every_increment_in_its_place(spell, rows):
        sides = ([row[0] + sum(row[i] for i in up) for row in rows] for up in ((), (1,), (2,)))
        with suppress(Unmergeable):
            merged = propose(*(encode(spell(side), Limits()) for side in sides))
            assert merged == spell([sum(row) for row in rows])

    return hold_every_increment_in_its_place


def json_merge(_):
    fields = st.dictionaries(st.sampled_from("abc"), JSON)

    @given(fields, fields, fields)
    def keeps_a_field_that_only_one_side_changed(base, their_changes, my_changes):
        theirs, mine = base | their_changes, base | my_changes
        try:
            merged = merge(base, theirs, mine)
        except Unmergeable:
            assert their_changes.keys() & my_changes.keys()
            return
        for name in merged.keys() | theirs.keys() | mine.keys():
            if name not in their_changes or name not in my_changes:
                assert canonical(merged[name]) == canonical((theirs | my_changes)[name])

    return keeps_a_field_that_only_one_side_changed


def diffs(_):
    values = (JSON | st.binary(max_size=4) | LINES.map("".join)).map(lambda v: encode(v, Limits()))

    @given(LINES, LINES, values, values)
    def lead_from_old_to_new_and_stay_short(old, new, before, after):
        patched = list(old)
        for hunk in reversed(hunks(old, new)):
            patched[hunk.start : hunk.end] = new[hunk.new_start : hunk.new_end]
        assert patched == new
        assert len(diff(before, after, max_chars=40).text) <= 40
        assert keeps_peer_changes([], before, after)

    return lead_from_old_to_new_and_stay_short


def keys_and_values(_):
    @given(st.dictionaries(TEXT, JSON | st.binary(max_size=4), max_size=4), TEXT)
    def come_back_as_given_or_are_refused(values, prefix):
        with CoherenceAdapterCore("memory://") as core:
            view, stored = core.agent("ana"), {}
            for key, value in values.items():
                with suppress(InvalidInput):
                    view.write(key, value)
                    stored[key] = value
            assert {key: repr(view.read(key).value) for key in view.keys()} == {  # noqa: SIM118
                key: repr(value) for key, value in stored.items()
            }
            for start in (prefix, *(key[:-1] for key in stored), *stored):
                with suppress(InvalidInput):
                    assert view.keys(start) == sorted(k for k in stored if k.startswith(start))

    return come_back_as_given_or_are_refused


def paths(folder):
    root = folder.joinpath(*"abcdefgh")  # Deeper than any path below can climb.
    volume = CoherentVolume(root, core=CoherenceAdapterCore("memory://"))
    (root / "out").symlink_to(root.parent)
    (root / "loop").symlink_to("loop")
    parts = ["..", ".", "", "x", "X", "y.md", "out", "loop", ".ccs", "~", "*", "x" * 300, *ODD]

    @given(st.lists(st.sampled_from(parts), max_size=5), st.booleans())
    def stay_under_the_root(names, absolute):
        path = "/".join([str(root) if absolute else ".", *names])
        with suppress(InvalidInput, OSError):
            volume.write(path, path.encode(errors="replace"), force=True)
            assert volume.read_bytes(path) == path.encode()
            volume.forget(path)
            assert os.path.realpath(root / path).startswith(f"{root}/")
        assert all(len(os.listdir(above)) == 1 for above in root.parents[:7])

    return stay_under_the_root


def urls(folder):
    starts = [
        "postgresql://",
        "postgres://ccs:",
        f"sqlite:///{folder}/",
        "sqlite:///~",
        "memory://",
        "",
    ]
    bits = [*":@/?&=%#[], ", "%zz", "%00", "%ff", "port=", "schema=", "7", "q" * 300, *ODD]
    refused = psycopg.OperationalError("refused")

    @given(st.sampled_from(starts), joined(*bits, most=5), joined(*bits, most=5), st.booleans())
    def open_or_say_why_without_the_password(start, before, after, with_password):
        secret = "".join(["hunter", "two"])
        url = start + before + after
        if with_password:
            url = f"postgresql://ccs:{before}{secret}{after}@127.0.0.1/db"
        with mock.patch("psycopg.connect", side_effect=refused):
            try:
                open_ledger(url, retention=Retention(), timeout=1, create=False).close()
            except CoherenceError as error:
                message = str(error)
            else:
                raise AssertionError("there is no such ledger")
        assert secret not in message

    return open_or_say_why_without_the_password


def hook_payloads(folder):
    memory = folder / "MEMORY.md"
    memory.write_text("a fact\n")
    inputs = {"file_path": str(memory), "content": "new\n", "old_string": "a", "new_string": "b"}
    inputs["edits"] = [{"old_string": "a", "new_string": "b"}]

    @given(
        st.data(),
        st.sampled_from(["PreToolUse", "PostToolUse", "PostToolBatch", "UserPromptSubmit"]),
        st.sampled_from(["Read", "Write", "Edit", "MultiEdit"]),
    )
    def get_an_answer_or_a_clear_error(data, name, tool):
        call = {"tool_name": tool, "tool_input": inputs, "tool_response": {"type": "text"}}
        event = {"hook_event_name": name, "session_id": "s", "agent_id": "a", "cwd": str(folder)}
        stdin = io.TextIOWrapper(io.BytesIO(damaged(data, event | call | {"tool_calls": [call]})))
        with (
            mock.patch.dict(os.environ, CLAUDE_PROJECT_DIR=str(folder)),
            mock.patch("sys.stdin", stdin),
            redirect_stdout(io.StringIO()) as answer,
            redirect_stderr(io.StringIO()) as complaint,
        ):
            status = hook.main()
        assert (status, complaint.getvalue()[:4]) in [(0, ""), (1, "ccs:")]
        output = json.loads(answer.getvalue() or "{}").get("hookSpecificOutput", {})
        assert output.get("permissionDecision") in (None, "deny")
        assert memory.read_text() == "a fact\n"

    return get_an_answer_or_a_clear_error


def exported_traces(folder):
    path = folder / "incident.jsonl"
    with CoherenceAdapterCore("memory://") as core:
        ana, bob = core.agent("ana"), core.agent("bob")
        ana.atomic_publish({"plan": "one\n", "data": {"n": 1}, "raw": b"\xff"})
        bob.read("plan")
        bob.keys("pl")
        with ana.lease("plan"):
            ana.append("plan", "two\n")
        with suppress(Conflict):
            bob.write("plan", "stale\n")
        bob.notices()
        ana.forget("data")
        export(core, path, values=True)
    lines = path.read_bytes().splitlines()
    replay(path)

    @given(st.data(), st.integers(0, len(lines) - 1))
    def replay_or_get_a_clear_error(data, number):
        line = damaged(data, json.loads(lines[number]))
        path.write_bytes(b"\n".join([*lines[:number], line, *lines[number + 1 :]]))
        with suppress(InvalidInput):
            replay(path)

    return replay_or_get_a_clear_error


PROPERTIES = {
    each.__name__.replace("_", " "): each
    for each in (
        text_merge,
        json_merge,
        repairs,
        repaired_counters,
        diffs,
        keys_and_values,
        paths,
        urls,
        hook_payloads,
        exported_traces,
    )
}
