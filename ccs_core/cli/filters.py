"""The filters that the commands share, and the spellings of times, keys and paths."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from math import inf
from pathlib import Path
from typing import Any, TypeVar

import click

from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.diagnose.selection import Selection
from ccs_core.ledger.facts import has_history
from ccs_core.ledger.ledger import Ledger
from ccs_core.protocol.values import check_key
from ccs_core.sources.addresses import present_address, recorded_address
from ccs_core.sources.source import OWN_STORE

Command = TypeVar("Command", bound=Callable[..., None])

FILTERS = ("keys", "runs", "agents", "since", "until")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])")
_DAYS_AGO = {"today": 0, "yesterday": 1}


def filter_options(command: Command) -> Command:
    """The command gets each of `FILTERS`, for `selection_of`."""
    times = "An age (30m, 12h, 7d), or 2030-01-31 or 2030-01-31T14:30, in UTC if it has no zone."
    for option in (
        click.option("--until", metavar="TIME"),
        click.option("--since", metavar="TIME", help=times),
        click.option("--agent", "agents", metavar="NAME", multiple=True, help="Only this agent."),
        click.option("--run", "runs", metavar="RUN", multiple=True, help="Only this run."),
        click.option("--key", "keys", metavar="KEY", multiple=True, help="A key, path or prefix."),
    ):
        command = option(command)
    return command


def selection_of(core: CoherenceAdapterCore | None, given: Mapping[str, Any]) -> Selection:
    keys = [key for name in given["keys"] for key in (prefixes_for(core, name) if core else [name])]
    since, until = (given[name] for name in ("since", "until"))
    return Selection(
        keys=keys,
        runs=given["runs"],
        agents=given["agents"],
        since=0 if since is None else moment("--since", since),
        until=inf if until is None else moment("--until", until),
    )


def moment(option: str, text: str) -> float:
    """Seconds since the epoch."""
    if age := _AGE.fullmatch(text):
        return time.time() - float(age[1]) * _SECONDS[age[2]]
    if text in _DAYS_AGO:
        text = str(datetime.now(UTC).date() - timedelta(days=_DAYS_AGO[text]))
    try:
        found = datetime.fromisoformat(text)
        return found.replace(tzinfo=found.tzinfo or UTC).timestamp()
    except ValueError:
        raise InvalidInput(
            f"{option} takes an age such as 30m, 12h or 7d, or a time such as 2030-01-31 or "
            f"2030-01-31T14:30, not {text!r}."
        ) from None


def find_key(core: CoherenceAdapterCore, name: str) -> str:
    """A key, the item of a wrapped store that goes by this name, or a file by its path."""
    if key := key_for(core, name):
        return key
    raise InvalidInput(f"{core.url} has no key {name!r}. `ccs status` lists its keys.")


def key_for(core: CoherenceAdapterCore, name: str) -> str | None:
    ledger = core.engine.ledger
    check_key(name, core.engine.policy.limits)
    for candidates in _spellings(ledger, name):
        written = {status.key for status in ledger.statuses(candidates) if status.version}
        found = sorted(written or {key for key in candidates if ledger.refusals.of(key)})
        if name in found or len(found) == 1:
            return name if name in found else found[0]
        if found:
            raise InvalidInput(f"{name!r} is in several stores. Name one of: {', '.join(found)}.")
    return None


def prefixes_for(core: CoherenceAdapterCore, name: str) -> list[str]:
    """All that a prefix may stand for. It need not match: a key may only have been looked for."""
    ledger = core.engine.ledger
    if not name:
        return [name]
    check_key(name, core.engine.policy.limits)
    spellings = (prefix for some in _spellings(ledger, name) for prefix in some)
    return [name, *(p for p in spellings if p != name and has_history(ledger.database, p))]


def _spellings(ledger: Ledger, name: str) -> Iterator[Sequence[str]]:
    """As a key or an item's name, and then as a path."""
    prefixes = ledger.source_prefixes()
    yield [name, OWN_STORE + name, *(prefix + name for prefix in prefixes)]
    paths = []
    for prefix in prefixes:
        where = recorded_address(ledger, prefix)
        if where and where["address"]["kind"] == "files":
            with suppress(InvalidInput):  # The folder is gone.
                root = Path(present_address(ledger, where)["path"])
                paths += [prefix + item for item in _items_at(root, name)]
    yield paths


def _items_at(root: Path, name: str) -> Iterator[str]:
    """From the working folder, or else from the volume's root."""
    for start in (Path.cwd(), root):
        path = Path(os.path.realpath(start / os.path.expanduser(name)))
        if path.is_relative_to(root := root.resolve()):
            item = "" if path == root else path.relative_to(root).as_posix()
            yield f"{item}/" if item and (name.endswith(("/", os.sep)) or path.is_dir()) else item
            return
