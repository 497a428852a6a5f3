"""Where each source is, so that a command can reach a store that only an application has opened.

A source with an `address` is recorded in the ledger. Its `"kind"` names an entry point in the
group `ccs.sources`: a function `(name, address) -> Source`.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ccs_core.ledger.ledger import Ledger
from ccs_core.sources.source import Source, source_prefix

if TYPE_CHECKING:
    from ccs_core.views.engine import Engine

_FACT = "source "


def record(ledger: Ledger, source: Source) -> None:
    if source.address is not None:
        where = json.dumps({"name": source.name, "address": source.address}, sort_keys=True)
        if ledger.facts().get(_FACT + source.prefix) != where:
            ledger.set_fact(_FACT + source.prefix, where)


def reach(engine: "Engine", prefix: str) -> Source | str:
    """The source of the keys under `prefix`, attached, or the reason why it can't be reached.

    Unlike `Engine.attach`, this leaves interrupted writes as they are.
    """
    from importlib.metadata import entry_points

    if (source := engine.keyspace.sources.get(prefix)) is not None:
        return source
    where = json.loads(engine.ledger.facts().get(_FACT + prefix, "null"))
    if where is None:
        return "only the application that wraps this store can open it"
    for entry in entry_points(group="ccs.sources", name=where["address"]["kind"]):
        try:
            opened: Source = entry.load()(where["name"], where["address"])
        except Exception as error:
            return f"it can't be opened from here: {error}"
        return engine.keyspace.sources.setdefault(prefix, opened)
    return f"no installed package opens a store of kind {where['address']['kind']!r}"


@contextmanager
def reaching(engine: "Engine", key: str) -> Iterator[Source | str | None]:
    """Keep the key's source attached meanwhile, if it has one within reach."""
    source = reach(engine, prefix) if (prefix := source_prefix(key)) else None
    yield source
