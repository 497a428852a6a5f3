"""The built-in health checks. Each says what is broken and how to fix it."""

import json
import threading
import time
from collections.abc import Iterator, Mapping
from itertools import islice

from ccs_core.concurrency import awaited
from ccs_core.diagnose.reach import reach, reaching
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import Commit, Moved, Write, new_id
from ccs_core.ledger.retention import IN_MEMORY
from ccs_core.protocol.errors import LedgerError
from ccs_core.protocol.values import RESERVED, encode
from ccs_core.protocol.wording import quote
from ccs_core.sources.source import MISSING, Source
from ccs_core.views.engine import Engine
from ccs_core.views.health_state import MONITOR, Check, OwnCheck

FRESH = "fresh "
"""Starts the name of the ledger's fact that holds a freshness objective."""

FIX_LEDGER = "Check the URL, the file's permissions and free space, or the database server."

_PROBE = f"{RESERVED}health/probe"
_SAMPLE = 8


def probe(engine: Engine) -> Check:
    """Commit a value as any write does, and read it back."""
    ledger, payload = engine.ledger, encode(new_id(), engine.policy.limits)
    try:
        with ledger.locks.hold([_PROBE]):
            write = Write(ledger.head(_PROBE), payload, "probe")
            ledger.commit(Commit(MONITOR, [write]))
            if ledger.head(_PROBE).payload == payload:
                return Check("probe", "ok")
    except LedgerError as error:
        return Check("probe", "failing", str(error), FIX_LEDGER)
    except Moved:
        pass
    problem = "A value that was just written did not come back."
    return Check("probe", "failing", problem, "Send reads to the primary, not to a replica.")


def sources(engine: Engine) -> Iterator[Check]:
    for prefix in sorted({*engine.ledger.source_prefixes(), *engine.keyspace.sources}):
        name, source = f"source {quote(prefix)}", reach(engine, prefix)
        if not isinstance(source, str):
            yield _source(engine.ledger, name, source)
            continue
        problem = f"{source[0].upper()}{source[1:]}."
        if source.startswith("it can't be opened"):
            yield Check(name, "failing", problem, "Check its path and rights.")
        elif not prefix.startswith(IN_MEMORY):
            yield Check(name, "skipped", problem)


def _source(ledger: Ledger, name: str, source: Source) -> Check:
    heads = ledger.heads_under(source.prefix, limit=_SAMPLE)
    items = [source.item(head.key) for head in heads if head.source_digest and not head.expired]
    try:
        if any(source.load(item) is not MISSING for item in items):
            return Check(name, "ok")
        empty = not list(islice(source.items(""), 1))
    except Exception as error:
        problem = f"Reading it failed: {type(error).__name__}: {error}"
        return Check(name, "failing", problem, "Check that the store is up and can be read.")
    if empty and len(items) > 2:
        fix = "Check that it is the right path or database before an agent takes them for deleted."
        return Check(name, "failing", "It is empty, though the ledger saw it take records.", fix)
    return Check(name, "ok")


def unfinished_writes(ledger: Ledger) -> Check:
    statuses = ledger.statuses_under(RESERVED, unfinished=True)
    keys = [status.key for status in statuses if not status.key.startswith(IN_MEMORY)]
    stuck = []
    for key in keys[:_SAMPLE]:
        with ledger.locks.hold([key]):  # A live writer holds the lock until it has finished.
            if ledger.head(key).unfinished:
                stuck.append(key)
    if not stuck:
        return Check("unfinished writes", "ok")
    problem = f"The ledger has writes that their store lacks, such as {quote(stuck[0])}."
    return Check("unfinished writes", "failing", problem, "Run `ccs audit --repair`.")


def freshness(engine: Engine, facts: Mapping[str, str]) -> Iterator[Check]:
    for fact, value in sorted(facts.items()):
        if fact.startswith(FRESH) and value:
            key, seconds = fact.removeprefix(FRESH), json.loads(value)
            name, fix = f"freshness of {quote(key)}", "Check whatever is meant to write it."
            age = _age(engine, key, seconds)
            if age is None:
                yield Check(name, "failing", "It does not exist.", fix)
            elif age > seconds:
                problem = f"It was written {age:,.0f} s ago. The objective is {seconds:g} s."
                yield Check(name, "failing", problem, fix)
            else:
                yield Check(name, "ok")


def _age(engine: Engine, key: str, enough: float) -> float | None:
    with reaching(engine, key):
        head, database = engine.keyspace.head(key), engine.ledger.database
    if not head.payload.exists:
        return None
    age: float = database.rows("SELECT {now}")[0][0] - head.at
    if age > enough:  # A rewrite with the same content takes no version, but is in the trace.
        engine.ledger.trace.flush()
        query = "SELECT MAX(at) FROM {ccs}trace WHERE key = ? AND kind = 'write' AND version = ?"
        if at := database.rows(query, key, head.version)[0][0]:
            age = min(age, time.time() - at)
    return age


def own(name: str, check: OwnCheck) -> Check:
    """On a thread of its own, since a dead service often hangs instead of failing."""
    problems: list[str] = []

    def run() -> None:
        try:
            result = awaited(check.run())
            empty = isinstance(result, int | list | tuple | dict) and not result
            problems.append(f"It returned {result!r}." if empty else "")
        except BaseException as error:
            problems.append(f"It raised {type(error).__name__}: {error}")

    thread = threading.Thread(target=run, name="ccs-check", daemon=True)
    thread.start()
    thread.join(check.timeout)
    problem = problems[0] if problems else f"It gave no answer in {check.timeout:g} s."
    return Check(name, "failing", problem, check.fix) if problem else Check(name, "ok")
