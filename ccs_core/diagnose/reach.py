"""Opening a store that this process has not wrapped, from its address in the ledger."""

from collections.abc import Iterator
from contextlib import contextmanager

from ccs_core.sources.addresses import present_address, recorded_address
from ccs_core.sources.source import Source, source_prefix
from ccs_core.views.engine import Engine


def reach(engine: Engine, prefix: str) -> Source | str:
    """The source of the keys under `prefix`, attached, or the reason why it can't be reached.

    Unlike `Engine.attach`, this leaves interrupted writes as they are.
    """
    from importlib.metadata import entry_points

    if (source := engine.keyspace.sources.get(prefix)) is not None:
        return source
    where = recorded_address(engine.ledger, prefix)
    if where is None:
        return "only the application that wraps this store can open it"
    for entry in entry_points(group="ccs.sources", name=where["address"]["kind"]):
        try:
            opened: Source = entry.load()(where["name"], present_address(engine.ledger, where))
        except Exception as error:
            return f"it can't be opened from here: {error}"
        return engine.keyspace.sources.setdefault(prefix, opened)
    return f"no installed package opens a store of kind {where['address']['kind']!r}"


@contextmanager
def reaching(engine: Engine, key: str) -> Iterator[Source | str | None]:
    """Keep the key's source attached meanwhile, if it has one within reach."""
    source = reach(engine, prefix) if (prefix := source_prefix(key)) else None
    yield source
