"""Encodings, line ends and permissions."""

import codecs
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccs_core import CoherentVolume, InvalidInput, StaleView
from ccs_core.files.text import clean, content_of, rendered
from tests.support.systems import WINDOWS, modes

FORMS = {
    "Unix": (b"", "utf-8", "\n"),
    "Notepad": (b"", "utf-8", "\r\n"),
    "Notepad, UTF-8 with BOM": (codecs.BOM_UTF8, "utf-8", "\r\n"),
    "PowerShell 5 redirection": (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
    "Notepad, UTF-16 BE": (codecs.BOM_UTF16_BE, "utf-16-be", "\r\n"),
    "UTF-16 with Unix line ends": (codecs.BOM_UTF16_LE, "utf-16-le", "\n"),
    "PowerShell, UTF32": (codecs.BOM_UTF32_LE, "utf-32-le", "\r\n"),
    "Classic Mac": (b"", "utf-8", "\r"),
}


def saved_as(form, text):
    mark, encoding, end = FORMS[form]
    return mark + text.replace("\n", end).encode(encoding)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_reads_as_clean_text_and_keeps_its_form(root, ana, form):
    file = root / "a.md"
    file.write_bytes(saved_as(form, "café\n😀\n"))
    assert ana.read("a.md") == "café\n😀\n"
    assert ana.read_bytes("a.md") == file.read_bytes()
    ana.write("a.md", "café\n😀\nwritten\n")
    ana.append("a.md", "appended\r\n")
    ana.edit("a.md", "café\r\n😀", "tea\n😀")
    ana.update("a.md", lambda text: "first\n" + text)
    assert file.read_bytes() == saved_as(form, "first\ntea\n😀\nwritten\nappended\n")


@pytest.mark.parametrize("form", ["Notepad, UTF-8 with BOM", "PowerShell 5 redirection"])
def test_diffs_and_json_merges_work_in_any_form(root, form):
    file = root / "a.json"
    file.write_bytes(saved_as(form, '{"a": 1}\n'))
    strict, merging = CoherentVolume(root), CoherentVolume(root, on_stale_write="merge")
    strict.read(file), merging.read(file)
    file.write_bytes(saved_as(form, '{"a": 2}\n'))
    with pytest.raises(StaleView) as refusal:
        strict.write(file, "{}")
    assert refusal.value.diff == '- {"a": 1}\n+ {"a": 2}'
    merging.write(file, '{"a": 1, "b": 1}\n')
    assert file.read_bytes() == saved_as(form, '{"a": 2, "b": 1}\n')


def test_in_a_file_with_mixed_line_ends_untouched_lines_keep_theirs(root, ana):
    (root / "a.md").write_bytes(b"a\r\nb\nc\r\nd")
    ana.write("a.md", "new\n" + ana.read("a.md"))
    assert (root / "a.md").read_bytes() == b"new\r\na\r\nb\nc\r\nd"


def test_a_new_file_takes_the_line_ends_of_its_text(root, ana):
    ana.write("a.csv", "a\r\nb\r\n")
    assert ((root / "a.csv").read_bytes(), ana.read("a.csv")) == (b"a\r\nb\r\n", "a\nb\n")


def test_bytes_are_written_exactly_even_if_they_are_the_same_text(root, ana):
    for data in (b"a\r\nb\n", b"a\nb\n", "a\nb\n".encode("utf-16"), b"\x89PNG\r\n\0", b""):
        ana.write("a", data)
        assert (root / "a").read_bytes() == ana.read_bytes("a") == data
    ana.append("a", b"x\r\n"), ana.append("a", b"\xff")
    assert (root / "a").read_bytes() == b"x\r\n\xff"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a\ncafé\n".encode("cp1252"), "not UTF-8 text: line 2 has the byte 0xe9.*Windows-1252"),
        ("a\n".encode("utf-16-le"), "line 1 has a NUL.*UTF-16 without a byte order mark"),
        (b"a\n" + "b\n".encode("utf-16"), "line 2 has the byte 0xff.*UTF-16"),
        ("a\nb".encode("utf-16")[:-1], "not UTF-16 text: line 2.*cut short"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary"),
    ],
)
def test_undecodable_text_gets_an_error_that_names_the_cause(root, ana, data, cause):
    (root / "a.md").write_bytes(data)
    for action in (
        lambda: ana.read("a.md"),
        lambda: ana.append("a.md", "x"),
        lambda: ana.edit("a.md", "a", "b"),
        lambda: ana.update("a.md", str.upper),
    ):
        with pytest.raises(InvalidInput, match=f'"a.md" is .*{cause}'):
            action()
    with pytest.raises(StaleView, match="have not read it"):
        ana.write("a.md", "x")
    assert ana.read_bytes("a.md") == data
    assert ana.write("a.md", "mended").version == 2


texts = st.text("ab \r\n\ufeffé\u2028😀", max_size=20)
files = st.binary(max_size=12) | st.builds(saved_as, st.sampled_from(list(FORMS)), texts)


@given(files, texts)
def test_whatever_is_written_reads_back(old, text):
    assert content_of(rendered(clean(text), old, text)) == clean(text)
    assert content_of(rendered(clean(text), old)) == clean(text)


@given(files)
def test_writing_back_what_was_read_changes_no_byte(raw):
    assert rendered(content_of(raw), raw) == rendered(content_of(raw), b"other", raw) == raw


@modes
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_file_keeps_its_permissions_and_gets_a_new_time(notes, ana, mode):
    notes.chmod(mode)
    os.utime(notes, (1, 1))
    if os.geteuid() == 0:
        os.chown(notes, 1234, 5678)
    before = notes.stat()
    ana.append("notes.md", "two\n")
    after = notes.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (
        before.st_mode,
        before.st_uid,
        before.st_gid,
    )
    assert after.st_mtime > 1


def test_a_new_file_gets_the_usual_permissions(root, ana):
    (root / "plain").touch()
    ana.write("ours", "")
    assert (root / "ours").stat().st_mode == (root / "plain").stat().st_mode


def test_a_read_only_file_is_not_replaced(notes, ana, monkeypatch):
    notes.chmod(0o444)
    if (
        not WINDOWS and os.geteuid() == 0
    ):  # Root may write anything, so answer as for any other owner.
        monkeypatch.setattr(os, "access", lambda path, _: bool(os.stat(path).st_mode & 0o200))
    with pytest.raises(PermissionError):
        ana.append("notes.md", "two\n")
    assert ana.read("notes.md") == notes.read_text() == "one\n"
    assert ana.refused("notes.md")[0].value == "one\ntwo\n"
