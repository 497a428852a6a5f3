"""What the page is made of. tests/browser has how it behaves."""

import json
import re
from html import unescape
from pathlib import Path

from ccs_core import CoherenceAdapterCore
from ccs_core.diagnose.report import clashes
from examples.incidents import record
from tests.incidents.support import ccs, race


def report(core, *options):
    core.trace()
    assert ccs("report", "-o", "r.html", *(options or ("--url", core.url))).exit_code == 0
    html = Path("r.html").read_text(encoding="utf-8")
    return html, json.loads(re.search(r'id="data">(.*?)</script>', html)[1])


def test_a_refusal_has_its_read_its_peer_and_both_diffs(core):
    race(core)
    (clash,) = report(core)[1]["clashes"]
    assert (clash["read"], clash["peer"], clash["event"]) == (1, 2, 3)
    assert [text for _, text in clash["diffs"]] == [
        "  a\n+ from ana",
        "  a\n- from ana\n+ from bob",
    ]
    assert clash["refusal"] == core.refused()[0].id


def test_no_values_leaves_out_diffs_and_quotes(core):
    with CoherenceAdapterCore(core.url, observe_only=True) as observing:
        race(observing)
    assert "<code>from ana</code>" in report(core)[0]
    html, data = report(core, "--url", core.url, "--no-values")
    assert "lost-update" in html
    assert "from ana" not in html
    assert data["clashes"][0]["outcome"] == "got through"


def test_a_purged_value_is_not_shown(core):
    race(core)[0].forget("plan", purge=True)
    html, data = report(core)
    assert "from ana" not in html
    assert "from bob" not in html
    assert "purged" in data["clashes"][0]["note"]


def test_an_export_gives_the_page_that_its_ledger_gives(core):
    race(core)
    direct = report(core)
    ccs("export", "--url", core.url, "--values", "-o", "x.jsonl")
    assert report(core, "--from", "x.jsonl") == direct


def test_a_selection_narrows_the_findings_too(core):
    with CoherenceAdapterCore(core.url, observe_only=True) as observing:
        race(observing, "first-key")
        race(observing, "second-key")
    html, _ = report(core, "--url", core.url, "--key", "second")
    assert ("first-key" in html, "second-key" in html, "lost-update" in html) == (False, True, True)


def test_only_the_newest_conflicts_get_diffs(core, monkeypatch):
    monkeypatch.setattr(clashes, "DIFFED", 1)
    race(core, "a")
    race(core, "b")
    old, new = report(core)[1]["clashes"]
    assert (old["diffs"], len(new["diffs"])) == ([], 2)
    assert "Only the newest" in old["note"]


def test_a_mismatch_leads_to_both_of_its_keys(core):
    record.wrong_key(core)
    keys = json.loads(unescape(re.search(r'data-keys="(.*?)"', report(core)[0])[1]))
    assert sorted(keys) == ["notes/lessons/run-7", "notes/run-7/lessons"]
