import codecs
import gzip
import os
import stat
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.diagnose.doctor import diagnose
from ccs_core.diagnose.export import export, lines
from ccs_core.diagnose.export_reader import load, parse
from ccs_core.diagnose.incident import capture
from ccs_core.diagnose.replay.player import play
from ccs_core.diagnose.report.clashes import Values
from ccs_core.diagnose.report.page import page
from ccs_core.diagnose.selection import Selection
from examples.incidents import record
from tests.incidents.support import ccs, exported, joined, outcomes, race, records, replayed

SHIPPED = [
    path.read_bytes() for path in sorted(record.Path(record.__file__).parent.glob("*.jsonl"))
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def sample():
    with CoherenceAdapterCore("memory://") as core:
        ana, _ = race(core, key="plán")
        ana.atomic_publish({"bytes": b"\0\xff", "json": {"a": [1]}})
        ana.forget("json")
        return exported(core, values=True)


def test_neither_values_nor_their_hashes_are_exported_unless_asked_for(memory):
    race(memory, texts=("hunter1", "hunter2", "hunter3"))
    record.lossy_summary(memory)
    secrets = [b"hunter", b"budget", memory.engine.ledger.payload("plan", 1).digest.encode()]
    assert [secret in exported(memory) for secret in secrets] == [False, False, False]
    assert [secret in exported(memory, values=True) for secret in secrets] == [True, True, False]


def test_a_purged_value_is_in_no_export(memory):
    ana, _ = race(memory, texts=("hunter1", "hunter2", "hunter3"))
    ana.forget("plan", purge=True)
    assert b"hunter" not in exported(memory, values=True)
    assert replayed(memory).differences == []


def test_each_event_is_labelled(memory):
    race(memory)
    header, first, *_, end = records(exported(memory))
    assert header == {"type": "ccs-export", "format": 1, "values": False}
    assert (first["kind"], first["component"], first["key"]) == ("write", "memory", "plan")
    assert end == {"type": "end", "records": 7}


@settings(max_examples=40)
@given(st.text(st.characters(), max_size=20) | st.binary(max_size=20) | JSON)
def test_any_value_comes_back_as_it_was(value):
    with CoherenceAdapterCore("memory://") as core:
        core.agent("ana").write("k\u2028\n", value)
        data = exported(core, values=True)
        assert parse(data).payload("k\u2028\n", 1) == core.engine.ledger.payload("k\u2028\n", 1)
    assert "".join(lines(parse(data))).encode() == data


def test_postgres_exports_what_sqlite_does(memory, postgres_url):
    with CoherenceAdapterCore(postgres_url) as core:
        for each in (core, memory):
            race(each)
            record.old_address(each)
        assert outcomes(replayed(core)) == outcomes(replayed(memory))
        assert replayed(core).values == replayed(memory).values


def test_a_selection_keeps_the_peers_and_leaves_other_keys_out(memory):
    race(memory, key="other", names=("cy", "di"), texts=("secret1", "secret2", "secret3"))
    race(memory)
    run = memory.trace()[-1].run
    for selection in ({"keys": ["pl"]}, {"runs": [run]}):
        data = exported(memory, values=True, **selection)
        assert b"secret" not in data
        assert [event.agent for event in parse(data).trace] == ["ana", "bob", "ana", "bob"]


def test_an_export_that_starts_midway_replays_with_the_recorded_numbers(memory):
    ana, bob = race(memory)
    for n in range(5):
        ana.write("plan", f"draft {n}")
    since = time.time()
    with pytest.raises(Exception, match="Not saved"):
        bob.write("plan", "late")
    ana.write("plan", "final")
    result = play(parse(exported(memory, values=True, since=since)), {})
    assert outcomes(result) == [
        ("bob", "refusal", "refused (stale_view)"),
        ("ana", "write", "version 8"),
    ]


def test_the_file_is_private_and_a_failure_leaves_nothing(memory, tmp_path):
    race(memory)
    assert export(memory, "out.jsonl") == 4
    assert stat.S_IMODE(os.stat("out.jsonl").st_mode) == 0o600
    assert load("out.jsonl").trace == capture(memory.engine.ledger, Selection()).trace
    with pytest.raises(InvalidInput, match=r"Can't write nowhere/out\.jsonl: No such file"):
        export(memory, "nowhere/out.jsonl")
    assert os.listdir(tmp_path) == ["out.jsonl"]


def test_the_command(core):
    race(core)
    assert ccs("export", "--url", core.url).stdout_bytes == (core.trace() and exported(core))
    assert ccs("export", "--url", core.url, "-o", "x.jsonl", "--values").exit_code == 0
    assert load("x.jsonl").payload("plan", 2).plain() == "a\nfrom ana\n"
    for option, words in (("--key=nope", "No event"), ("--since=soon", "2030-01-31")):
        result = ccs("export", "--url", core.url, option)
        assert (result.exit_code, words in result.output) == (2, True)


def test_a_cut_at_any_byte_is_an_error_that_says_so(sample):
    for size in range(1, len(sample) - 1):
        with pytest.raises(InvalidInput, match="truncated"):
            parse(sample[:size])


def test_a_lost_line_is_noticed(sample):
    whole = records(sample)
    for n in range(1, len(whole) - 1):
        with pytest.raises(InvalidInput, match="Lines were lost or added"):
            parse(joined(whole[:n] + whole[n + 1 :]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data.replace(b'"format":1', b'"format":2'), "format 2.*Upgrade"),
        (lambda data: data.partition(b"\n")[2], "line 1: this is not the header"),
        (lambda data: data.replace(b'"format":1', b'"format":"1"'), "'format' must be a whole"),
        (lambda data: data[:-2] + b",}\n", "not JSON"),
        (lambda data: data + data, "after the end line"),
        (lambda data: gzip.compress(data), "not UTF-8.*compressed"),
        (lambda data: data.replace(b'"version":1', b'"version":"1"', 1), "line 2: field 'version'"),
        (lambda data: data.replace(b'"kind"', b"kind", 1), "line 2: not JSON"),
        (lambda data: data.replace(b'"AP8="', b'"?"'), "not valid base64"),
        (lambda data: data.replace(b"\n", b"\n" + b"[" * 10**5 + b"\n", 1), "nested too deeply"),
    ],
)
def test_a_malformed_export_is_refused_with_its_fault(sample, spoil, message):
    with pytest.raises(InvalidInput, match=message):
        parse(spoil(sample))


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\n\n"),
        lambda data: codecs.BOM_UTF8 + data.rstrip(),
        lambda data: data.decode().encode("utf-16"),
        lambda data: data.replace(b"\\u00e1", "á".encode()),
        lambda data: data.replace(b'{"type"', b'{"added_later":1,"type"'),
    ],
)
def test_an_export_survives_being_saved_again(sample, resave):
    assert parse(resave(sample)) == parse(sample)


def _use(data):
    """Whatever the reader lets in, a replay and a report must cope with."""
    try:
        incident = parse(data)
        result = play(incident, {})
    except InvalidInput as error:
        return str(error)
    assert result == play(incident, {})
    return page(incident, diagnose(incident), Values(incident.payload, lambda _: None))


@settings(max_examples=int(os.environ.get("CCS_FUZZ", 120)))
@given(st.data())
def test_any_field_set_to_anything_is_refused_or_replayed(sample, data):
    whole = records(data.draw(st.sampled_from([sample, *SHIPPED])))
    for _ in range(data.draw(st.integers(1, 2))):
        line = data.draw(st.sampled_from(whole[1:-1]))
        if isinstance(line.get("detail"), dict) and line["detail"] and data.draw(st.booleans()):
            line = line["detail"]
        name = data.draw(st.sampled_from(sorted(line)))
        alike = [other[name] for other in whole if name in other] or [0]
        line[name] = data.draw(JSON | st.integers(0, 9) | st.sampled_from(alike))
    assert _use(joined(whole))


@settings(max_examples=int(os.environ.get("CCS_FUZZ", 120)))
@given(st.data())
def test_damaged_bytes_and_shuffled_lines_are_refused_or_replayed(sample, data):
    first, *middle, last = data.draw(st.sampled_from([sample, *SHIPPED])).splitlines(keepends=True)
    damaged = bytearray(b"".join([first, *data.draw(st.permutations(middle)), last]))
    for _ in range(data.draw(st.integers(0, 2))):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    assert _use(bytes(damaged))


def test_importing_the_core_loads_none_of_this():
    code = "import sys, ccs_core; print({'jinja2', 'opentelemetry', 'pydantic'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
