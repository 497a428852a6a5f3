"""`ccs mcp` on a folder as people have them: large files, renames, secrets, old encodings."""

import json

import pytest

from ccs_core import CoherentVolume
from tests.adapter_mcp.client import ccs_mcp
from tests.support.steps import adding, file_with


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="module")
def call(root):
    with ccs_mcp(root) as client:
        yield lambda tool, **arguments: client.call(f"memory_{tool}", **arguments)


def test_a_large_file_comes_in_pages_and_is_replaced_only_after_them_all(root, call):
    text = "".join(f"- Lesson {n}: retry when the upstream returns 503.\n" for n in range(3000))
    file = file_with(root / "big.md", text)
    pages = [call("read", path="big.md").text]
    assert pages[0].endswith("page 1 of 3. For more, ask for page 2.")
    assert "have not seen" in call("write", path="big.md", content="- short\n").text
    assert not call("edit", path="big.md", old="Lesson 1:", new="Lesson one:").failed
    pages += [call("read", path="big.md", page=n).text for n in (2, 3)]
    assert "pages 1 to 3" in call("read", path="big.md", page=4).text
    assert [line for page in pages for line in page.split("\n")[1:-1]][-1500:] == text.splitlines()[
        -1500:
    ]
    call("read", path="big.md")
    assert not call("write", path="big.md", content="- short\n").failed
    assert file.read_text() == "- short\n"


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("one line.md", " ".join(map(str, range(20_000))).encode()),
        ("no spaces.md", "".join(map(str, range(20_000))).encode()),
        ("legacy.md", b"".join(b"caf\xe9 %d\n" % n for n in range(7000))),
        ("big.local.md", b"".join(b"note %d\n" % n for n in range(9000))),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_any_file_needs_all_its_pages_and_no_more(root, call, name, raw):
    file_with(root / ".gitignore", "*.local.md\n")
    (root / name).write_bytes(raw)
    assert "page 1 of 2" in call("read", path=name).text
    assert call("write", path=name, content="x").text.startswith("Not saved")
    assert call("forget", path=name).text.startswith("Not saved")
    call("read", path=name, page=2)
    assert not call("write", path=name, content="x").failed
    assert "lost-update" not in [one.kind for one in CoherentVolume(root).core.doctor().findings]


def test_a_file_that_an_append_began_is_known(call):
    call("append", path="begun.md", content="one")
    assert not call("write", path="begun.md", content="two\n").failed


@pytest.mark.parametrize("prefix", [".", "/", "./", "{}", "{}/"])
def test_each_spelling_of_the_root_lists_it(root, call, prefix):
    file_with(root / "listed.md", "x\n")
    assert '"listed.md"' in call("list", prefix=prefix.format(root)).text.splitlines()


def test_a_renamed_file_is_called_renamed(root, call):
    file = file_with(root / "db.md", "- Postgres 15\n")
    call("read", path="db.md")
    file.rename(root / "database.md")
    assert '[memory] "db.md" was renamed to "database.md"' in call("list").text
    assert 'renamed to "database.md"' in call("status").text
    for answer in (call("write", path="db.md", content="x"), call("read", path="db.md")):
        assert 'renamed to "database.md"' in answer.text


@pytest.mark.parametrize(("raw", "cause"), [(b"caf\xe9\n", "Windows-1252"), (b"c\0a\0", "binary")])
def test_a_file_that_is_not_utf_8_is_no_dead_end(root, call, raw, cause):
    (file := root / f"{cause}.md").write_bytes(raw)
    assert "replace it with memory_write" in call("append", path=file.name, content="x").text
    answer = call("read", path=file.name).text
    assert cause in answer
    assert ("caf\\xe9" in answer) == (cause != "binary")
    assert not call("write", path=file.name, content="café\n").failed
    assert file.read_bytes() == "café\n".encode()


def test_an_append_does_not_break_json(root, call):
    file = file_with(root / "state.json", '{"owner": "ana"}\n')
    assert "with an edit" in call("append", path="state.json", content='"done": true').text
    assert json.loads(file.read_text()) == {"owner": "ana"}


@pytest.mark.parametrize("path", [".git/config", "sub/.git/hooks/pre-commit", "x/../.git/config"])
def test_nothing_is_written_into_git(root, call, path):
    config = file_with(root / ".git/config", "[core]\n")
    call("read", path=path)
    for tool, more in (("write", {"content": "x"}), ("append", {"content": "x"}), ("forget", {})):
        assert "git's own" in call(tool, path=path, **more).text
    assert (config.read_text(), (root / "sub").exists()) == ("[core]\n", False)


def test_secret_and_ignored_files_stay_out_of_the_ledger_and_a_stale_write_is_refused(root, call):
    file_with(root / ".gitignore", "*.local.md\n"), file_with(root / ".env", "A=hunter2\n")
    local = file_with(root / "CLAUDE.local.md", "hunter2\n")
    assert all("hunter2" in call("read", path=path).text for path in (".env", local.name))
    adding(local)()
    assert call("write", path=local.name, content="hunter2\nmine\n").failed
    call("read", path=local.name)
    assert not call("write", path=local.name, content="hunter2\n- peer\nmine\n").failed
    assert not any(b"hunter2" in file.read_bytes() for file in (root / ".ccs").iterdir())


def test_why_counts_what_the_server_handed_over_and_no_more(tmp_path):
    file_with(tmp_path / "short.md", "- Maria owns billing.\n")
    file_with(tmp_path / "long.md", "".join(f"- Lesson {n}: {'retry ' * 9}\n" for n in range(3000)))
    with ccs_mcp(tmp_path) as client:
        for name in ("short.md", "long.md"):
            client.call("memory_read", path=name)
    core = CoherentVolume(tmp_path).core
    assert core.why("Maria owns billing").verdict == "reached"
    assert core.why("Lesson 2999").verdict == "unknown"
