import json
from contextlib import suppress

from click.testing import CliRunner

from ccs_core import Conflict
from ccs_core.cli import main
from ccs_core.diagnose.export import lines
from ccs_core.diagnose.export_reader import parse
from ccs_core.diagnose.incident import capture
from ccs_core.diagnose.replay.player import play
from ccs_core.diagnose.selection import Selection


def ccs(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def race(core, key="plan", names=("ana", "bob"), texts=("a\n", "a\nfrom ana\n", "a\nfrom bob\n")):
    """The second agent reads, the first commits, and the second writes on its stale read."""
    ana, bob = (core.agent(name) for name in names)
    ana.write(key, texts[0])
    bob.read(key)
    ana.write(key, texts[1])
    with suppress(Conflict):
        bob.write(key, texts[2])
    return ana, bob


def exported(core, values=False, **filters):
    return "".join(lines(capture(core.engine.ledger, Selection(**filters), values=values))).encode()


def records(data):
    return list(map(json.loads, data.splitlines()))


def joined(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def replayed(core, values=True, **live):
    return play(parse(exported(core, values=values)), live)


def outcomes(replay):
    return [(step.agent, step.kind, step.outcome) for step in replay.steps]
