"""Every command takes the same filters, and the same spellings of times, keys and paths."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from ccs_core import CoherentVolume, Conflict
from ccs_core.cli import main

FILTERED = {
    "doctor": ["doctor", "--json"],
    "export": ["export"],
    "report": ["report", "-o", "-"],
    "refused": ["refused", "--json"],
    "status": ["status", "--json"],
}


def ccs(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture(autouse=True)
def two_lost_races():
    """Ana is refused on notes/first.md, and Cy on second.md."""
    for name, loser in (("notes/first.md", "ana"), ("second.md", "cy")):
        volume = CoherentVolume(".", name=loser)
        volume.write(name, "- one\n")
        CoherentVolume(".", name=f"{loser}'s peer").append(name, "- two\n")
        with suppress(Conflict):
            volume.write(name, "- one\n- three\n")
    volume.core.trace()
    return volume.core


def named(command, *filters):
    done = ccs(*FILTERED[command], *filters)
    assert done.exit_code in (0, 1) or "No event" in done.output, done.output
    return [name for name in ("first.md", "second.md") if name in done.stdout]


@pytest.mark.parametrize("command", FILTERED)
def test_a_key_has_the_same_spellings_everywhere(command, monkeypatch):
    absolute = Path("notes/first.md").resolve()
    for spelling in (
        "notes/first.md",
        "./notes/first.md",
        absolute,
        "notes/",
        "./notes",
        "notes/f",
    ):
        assert named(command, "--key", spelling) == ["first.md"], spelling
    monkeypatch.chdir("notes")
    assert named(command, "--key", "first.md", "--url", "..") == ["first.md"]
    assert named(command, "--key", "../second.md", "--url", "../.ccs/ledger.db") == ["second.md"]


@pytest.mark.parametrize("command", FILTERED)
def test_a_time_has_the_same_spellings_everywhere(command):
    for past in ("7d", "30m", "2w", "2020-01-01", "2020-01-01T10:00+02:00", "yesterday"):
        assert len(named(command, "--since", past)) == 2, past
        assert named(command, "--until", past) == [], past
    bad = ccs(*FILTERED[command], "--since", "soon")
    assert (bad.exit_code, "2030-01-31" in bad.output) == (2, True)


@pytest.mark.parametrize("command", FILTERED)
def test_runs_and_agents_filter_everywhere(command, two_lost_races):
    run = next(event.run for event in two_lost_races.trace() if event.agent == "cy")
    assert named(command, "--agent", "ana") == ["first.md"]
    assert named(command, "--run", run) == ["second.md"]


@pytest.mark.parametrize("spelling", ["second.md", "./second.md", "notes/../second.md"])
@pytest.mark.parametrize("command", ["history", "show", "diff", "refused"])
def test_a_file_is_named_by_any_of_its_paths(command, spelling):
    assert ccs(command, spelling).output == ccs(command, Path("second.md").resolve()).output
    assert ccs(command, spelling).exit_code == 0
    assert "version 2" in ccs("doctor", "--why", spelling).output


def test_a_history_takes_the_filters():
    found = json.loads(
        ccs("history", "second.md", "--agent", "cy", "--since", "1h", "--json").output
    )
    assert [record["version"] for record in found["versions"]] == [1]
    assert (
        json.loads(ccs("history", "second.md", "--until", "1h", "--json").output)["versions"] == []
    )


@pytest.mark.parametrize(
    "options",
    [
        ("--key", "nothing"),
        ("--agent", "nobody"),
        ("--since", "1d", "--until", "2d"),
        ("--why", "one", "--key", "notes"),
    ],
)
def test_a_filter_that_cannot_match_is_an_error(options):
    assert ccs("doctor", *options).exit_code == 2
