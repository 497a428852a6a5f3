import json

import pytest
from click.testing import CliRunner

from ccs_core import CoherenceAdapterCore, StaleView
from ccs_core.cli import main
from ccs_core.ledger import schema
from tests.support.postgres import PASSWORD
from tests.support.stores import FolderStore


@pytest.fixture
def ccs(url, core, ana, bob):
    bob.write("plan", "one\n")
    core.agent("ana", session="paused").read("plan")
    ana.read("plan")
    bob.write("plan", "one\ntwo\n")
    with pytest.raises(StaleView):
        ana.write("plan", "one\nhers\n")

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, arguments, env={"CCS_URL": url}, catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert PASSWORD not in result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def test_history_show_and_diff(ccs):
    versions = ccs("history", "plan", "--json")["versions"]
    assert [(v["version"], v["writer"], v["value"]) for v in versions] == [
        (1, "bob", "one\n"),
        (2, "bob", "one\ntwo\n"),
    ]
    assert "bob" in ccs("history", "plan")
    assert (ccs("show", "plan"), ccs("show", "plan", "1")) == ("one\ntwo\n", "one\n")
    assert ccs("show", "plan", "--json")["version"] == 2
    assert ccs("diff", "plan", "--json")["diff"] == "  one\n+ two"
    assert "- two" in ccs("diff", "plan", "2", "1")


def test_a_refused_write_and_an_old_version_can_be_restored(ccs, bob):
    (refusal,) = ccs("refused", "--json")["refused"]
    assert refusal["id"] in ccs("refused", "plan")
    assert "- two\n+ hers" in ccs("diff", "plan", "--refused", refusal["id"])
    assert ccs("restore", "plan", "--refused", refusal["id"], "--json")["version"] == 3
    assert bob.read("plan").value == "one\ntwo\nhers\n"
    bob.forget("plan")
    assert "version 5" in ccs("restore", "plan", "2")
    assert bob.read("plan").value == "one\ntwo\n"


def test_status_and_a_store_that_is_out_of_reach(ccs, core, ana, tmp_path):
    store = core.engine.attach(FolderStore(tmp_path / "store"))
    for text in ("first", "second"):
        ana.write(store.key("notes"), text)
    assert "next guarded use" in ccs("restore", "notes", "1")
    assert "Not checked: ccs:folder/" in ccs("audit")
    with ana.lease("plan"):
        status = ccs("status", "--json")
        assert "paused" in ccs("status")
    assert [(key["key"], key["version"]) for key in status["keys"]] == [
        ("ccs:folder/notes", 3),
        ("plan", 2),
    ]
    assert [(lease["key"], lease["holder"]) for lease in status["leases"]] == [("plan", "ana")]
    assert [(view["session"], view["stale"]) for view in status["views"]] == [("paused", 1)]
    assert [write["key"] for write in status["unfinished"]] == ["ccs:folder/notes"]


def test_an_agents_text_cannot_act_on_the_terminal(ccs, core):
    key = "\x1b]0;title\x07[bold]x"
    core.agent("\x1b[31m").atomic_publish({key: "\x1b[2J", "bytes": b"\xff"})
    for output in (ccs("status"), ccs("history", key), ccs("diff", key)):
        assert "\x1b" not in output
        assert "[bold]x" in output
    assert ccs("show", "bytes", "--json")["value"] == {"base64": "/w=="}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["history", "nope"], "has no key 'nope'"),
        (["show", "plan", "9" * 30], "no value for version"),
        (["restore", "plan"], "either a version or a refused write"),
        (["restore", "plan", "--refused", "x"], "no refused write 'x'"),
        (["status", "--url", "sqlite:///typo.db"], "no ledger at"),
    ],
)
def test_mistakes_get_an_error_and_create_nothing(ccs, arguments, cause, tmp_path):
    assert cause in ccs(*arguments, status=2)
    assert cause in ccs(*arguments, "--json", status=2)["error"]["message"]
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.parametrize("url", ["sqlite:///ledger.db"])
def test_copy_moves_every_row_to_postgresql(ccs, url, core, ana, postgres_url):
    ana.atomic_publish({"bytes": b"\0\xff" * 3_000_000, "secret": "x"})
    ana.forget("secret", purge=True)
    ana.lease("held", ttl=300)
    core.trace()
    assert ccs("copy", url, postgres_url, "--json")["rows"]["versions"] == 5

    source = core.engine.ledger.database

    def rows(core, table):
        found = source.rows("SELECT name FROM pragma_table_info(?)", table)
        columns = ", ".join(name for (name,) in found)
        return core.engine.ledger.database.rows(
            f"SELECT {columns} FROM {{ccs}}{table} ORDER BY 1, 2"
        )

    with CoherenceAdapterCore(postgres_url) as copied:
        for table in set(schema.TABLES) - {"meta"}:
            assert rows(copied, table) == rows(core, table)
        with pytest.raises(StaleView):
            copied.agent("ana", session="paused").write("plan", "stale")
    assert "already in use" in ccs("copy", url, postgres_url, status=2)
