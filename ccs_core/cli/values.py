"""`ccs history`, `show`, `diff`, `refused` and `restore`."""

import sys
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import click

from ccs_core import CoherenceAdapterCore, Record
from ccs_core.cli.filters import filter_options, find_key, selection_of
from ccs_core.cli.opening import ledger_command
from ccs_core.cli.output import say, say_json, say_json_reversed, say_table, when
from ccs_core.diagnose import restore as restoring
from ccs_core.diagnose.reach import reaching
from ccs_core.protocol import diff as diffs
from ccs_core.protocol.values import ABSENT
from ccs_core.protocol.wording import clip, shell_word

_refused_option = click.option("--refused", "refusal", metavar="ID", help="From `ccs refused`.")


def _as_dict(entry: Any) -> dict[str, Any]:
    return {field.name: getattr(entry, field.name) for field in fields(entry)}


def _preview(value: object, *, purged: bool, exists: bool) -> str:
    return "(purged)" if purged else clip(repr(value), 60) if exists else "(forgotten)"


def _current_version(core: CoherenceAdapterCore, key: str) -> int:
    """After looking in the key's store, if it has one within reach, for an outside edit."""
    with reaching(core.engine, key):
        return core.engine.keyspace.head(key).version


def _newest_first(core: CoherenceAdapterCore, key: str) -> Iterator[Record]:
    """As `core.history`, with few values in memory at a time."""
    for later, version in enumerate(core.engine.ledger.newest_first(key)):
        yield replace(version.record(), role="historical") if later else version.record()


@ledger_command
@click.argument("key")
@filter_options
def history(core: CoherenceAdapterCore, key: str, as_json: bool, **filters: Any) -> None:
    """List a key's versions, oldest first."""
    key = find_key(core, key)
    _current_version(core, key)
    selection, steps = (
        selection_of(core, filters),
        core.engine.ledger.versions.since(key, 0),
    )
    runs = {version: author.run for version, author, _ in steps}
    records = (
        r
        for r in _newest_first(core, key)
        if selection.has(key, r.writer, runs.get(r.version), r.at)
    )
    if as_json:
        say_json_reversed({"key": key}, "versions", map(_as_dict, records))
        return
    rows = [
        (r.version, when(r.at), r.writer, _preview(r.value, purged=r.purged, exists=r.exists))
        for r in records
    ]
    say_table(key, ("version", "when", "writer", "value"), reversed(rows))


@ledger_command
@click.argument("key")
@click.argument("version", type=int, required=False)
@_refused_option
def show(
    core: CoherenceAdapterCore, key: str, version: int | None, refusal: str | None, as_json: bool
) -> None:
    """Print a key's current value, an old version or a refused write."""
    key = find_key(core, key)
    if version is None and refusal is None:
        version = _current_version(core, key)
    payload = restoring.old_payload(core.engine, key, version, refusal)
    if as_json:
        shown = {"key": key, "version": version, "exists": payload.exists, "value": payload.plain()}
        say_json(shown if payload.kept else shown | {"kept": False})
    elif not payload.kept:
        say(f"{key!r} has only a hash there. {payload.plain()['not kept']}", err=True)
        sys.exit(1)
    elif not payload.exists:
        say(f"{key!r} is forgotten there.", err=True)
        sys.exit(1)
    elif sys.stdout.isatty() or payload.structured:
        say(diffs.render(payload).removesuffix("\n"))
    else:  # Into a file or a pipe go the exact bytes.
        sys.stdout.buffer.write(payload.data)


@ledger_command
@click.argument("key")
@click.argument("old", type=int, required=False)
@click.argument("new", type=int, required=False)
@_refused_option
def diff(
    core: CoherenceAdapterCore,
    key: str,
    old: int | None,
    new: int | None,
    refusal: str | None,
    as_json: bool,
) -> None:
    """Compare two versions, by default the last two, or the current one with a refused write."""
    key = find_key(core, key)
    current = _current_version(core, key)
    if new is None and refusal is None:
        new = current
    if old is None:
        steps = core.engine.ledger.versions.since(key, 0)  # Which loads no value.
        earlier = [number for number, _, _ in steps if refusal or number < current]
        old = max(earlier, default=0)
    before = restoring.old_payload(core.engine, key, old, None) if old else ABSENT
    after = restoring.old_payload(core.engine, key, new, refusal)
    text = diffs.diff(before, after, max_chars=None).text
    if unkept := next((side for side in (after, before) if not side.kept), None):
        text = f"(one side has only a hash. {unkept.plain()['not kept']})"
    if as_json:
        say_json({"key": key, "old": old, "new": new, "refused": refusal, "diff": text})
    else:
        target = f"refused write {refusal}" if refusal else f"version {new}"
        say(f"{key!r}: version {old} → {target}\n{text or '(no line differs)'}")


@ledger_command
@click.argument("key", required=False)
@click.option("--unsaved", "only_unsaved", is_flag=True, help="Only those never made good.")
@filter_options
def refused(
    core: CoherenceAdapterCore, key: str | None, only_unsaved: bool, as_json: bool, **filters: Any
) -> None:
    """List the refused writes of a key, or of all keys, oldest first."""
    refusals = core.refused(None if key is None else find_key(core, key))
    selection = selection_of(core, filters)
    runs = (
        {w.id: w.author.run for w in core.engine.ledger.refusals.writes()} if selection.runs else {}
    )
    refusals = [r for r in refusals if selection.has(r.key, r.writer, runs.get(r.id), r.at)]
    unsaved = {refusal.id for refusal in core.unsaved()}
    refusals = [r for r in refusals if r.id in unsaved or not only_unsaved]
    if as_json:
        say_json({"refused": [_as_dict(r) | {"unsaved": r.id in unsaved} for r in refusals]})
        return
    rows = []
    for r in refusals:
        value = _preview(r.value, purged=r.purged, exists=r.op != "forget")
        why = f"{r.code}, unsaved" if r.id in unsaved else r.code
        rows.append((r.id, when(r.at), r.key, r.writer, why, r.rested_on, r.current_version, value))
    say_table("Refused", ("id", "when", "key", "writer", "why", "saw", "found", "value"), rows)


@ledger_command
@click.argument("key")
@click.argument("version", type=int, required=False)
@_refused_option
def restore(
    core: CoherenceAdapterCore, key: str, version: int | None, refusal: str | None, as_json: bool
) -> None:
    """Write an old version again as a new one, or merge a refused write into the current one."""
    key = find_key(core, key)
    head, how, over, aside = restoring.restore(core.engine, key, version, refusal)
    replaced = undo = None
    if how == "replaced" and over:
        replaced = diffs.diff(over.payload, head.payload, max_chars=None).text
        elsewhere = click.get_current_context().params.get("url")
        ledger = ["--url", core.url] if elsewhere else []
        undo = " ".join(map(shell_word, ["ccs", "restore", *ledger, "--", key, str(over.version)]))
    if as_json:
        done = {"key": key, "version": head.version, "applied": not head.unfinished}
        kept = {"set_aside": aside} if aside else {}
        say_json(done | {"how": how, "replaced": replaced, "undo": undo} | kept)
        return
    if how == "already there":
        say(f"{key!r} has that change already, in version {head.version}.")
    else:
        merged = ", merged with what had changed since" if how == "merged" else ""
        say(f"{key!r} is restored as version {head.version}{merged}.")
    if undo and over:
        say(f"The changes don't merge, so it replaced version {over.version}, by {over.writer!r}:")
        say(f"{replaced or '(no line differs)'}\nTo undo that: {undo}")
    if aside:
        say(f"What it held was past the ledger's limits, and is kept as {aside}")
    if head.unfinished:
        say("Its store can't be reached from here, and gets the value at its next guarded use.")
