"""Compare each acknowledged write with what its source holds."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Literal, Self

from ccs_core.diagnose.reach import reach
from ccs_core.diagnose.restore import put_back
from ccs_core.ledger.model import Head
from ccs_core.ledger.retention import IN_MEMORY
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol.errors import Conflict
from ccs_core.protocol.records import EXTERNAL, Author, Version
from ccs_core.protocol.values import Payload, require_positive
from ccs_core.views.engine import Engine

Kind = Literal[
    "lost-under-tombstone", "resurrected", "outside-edit", "unfinished-write", "unreadable"
]

_AUDITOR = Author("audit", "")
_PAGE = 256


@dataclass(frozen=True)
class Discrepancy:
    kind: Kind
    key: str
    version: int
    """The acknowledged write that the source does not hold."""
    repaired: bool = False


@dataclass(frozen=True)
class Audit:
    checked: int
    findings: list[Discrepancy]
    unreachable: dict[str, str]
    """The key prefix of each source that was not checked, and why."""

    @property
    def clean(self) -> bool:
        return all(finding.repaired for finding in self.findings)


def audit(engine: Engine, *, repair: bool) -> Audit:
    """A repair destroys nothing: what the source held becomes a version first."""
    checked, findings, unreachable = 0, [], {}
    for prefix in engine.ledger.source_prefixes():
        source = reach(engine, prefix)
        if isinstance(source, str):
            if not prefix.startswith(IN_MEMORY):
                unreachable[prefix] = source
            continue
        for head in _heads(engine, prefix):
            checked += 1
            if _compare(engine, head):
                # Look again under the lock: a writer may have been in the middle of it.
                with engine.ledger.locks.hold([head.key]):
                    head = engine.ledger.head(head.key)
                    if finding := _compare(engine, head):
                        findings.append(_report(engine, finding, repair))
    engine.ledger.trace.flush()
    return Audit(checked, findings, unreachable)


def _heads(engine: Engine, prefix: str) -> Iterator[Head]:
    after = ""
    while page := engine.ledger.heads_under(prefix, after=after, limit=_PAGE):
        yield from page
        after = page[-1].key


def _compare(engine: Engine, head: Head) -> Discrepancy | None:
    if head.expired:
        return None
    try:
        found = engine.keyspace.load(head.key)
    except Exception:
        return Discrepancy("unreadable", head.key, head.version)
    agrees = found.digest == head.payload.digest
    if agrees and (head.writer != EXTERNAL.name or head.version == 1):
        return None
    if not agrees and head.unfinished and found.digest == head.source_digest and found.exists:
        return Discrepancy("unfinished-write", head.key, head.version)
    # A reader may already have recorded what the source holds, as a version by `external`.
    history = islice(engine.ledger.newest_first(head.key), int(agrees), None)
    last = next(history, None)
    if last and last.writer != EXTERNAL.name and (kind := _undone(last, history, found)):
        return Discrepancy(kind, head.key, last.version)
    if agrees:
        return None
    unapplied = head.unfinished and found.digest == head.source_digest
    return Discrepancy("unfinished-write" if unapplied else "outside-edit", head.key, head.version)


def _undone(last: Version, earlier: Iterator[Version], found: Payload) -> Kind | None:
    """Whether the source has gone back to before the last forget, or to the forget itself."""
    if not found.exists:
        before = next(earlier, None) if last.payload.exists else None
        return "lost-under-tombstone" if before and not before.payload.exists else None
    forgotten = False
    for version in chain([last], earlier):
        if version.payload.digest == found.digest:
            return "resurrected" if forgotten else None
        forgotten = forgotten or not version.payload.exists
    return None


def _report(engine: Engine, finding: Discrepancy, repair: bool) -> Discrepancy:
    key = finding.key
    if repair and finding.kind != "unreadable":
        head = engine.keyspace.head(key)  # Finishes an interrupted write, or records the edit.
        acknowledged = engine.ledger.payload(key, finding.version)
        try:
            if finding.kind in ("resurrected", "lost-under-tombstone") and acknowledged:
                head = put_back(engine, key, acknowledged, "repair", over=head.version)
            finding = replace(finding, repaired=_compare(engine, head) is None)
        except Conflict as conflict:
            log.warning("The audit left %r as it is: %s", key, conflict.code)
    detail = {"finding": finding.kind, "repaired": finding.repaired}
    engine.ledger.trace.add(event("audit", _AUDITOR, key, finding.version, None, **detail))
    return finding


class PeriodicAudit:
    """Audits on a thread of its own until `stop`, or the end of its `with` block."""

    def __init__(
        self, engine: Engine, seconds: float, repair: bool, report: Callable[[Audit], object] | None
    ) -> None:
        require_positive("seconds", seconds)
        self._stopped = threading.Event()

        def run() -> None:
            while not self._stopped.wait(seconds):
                try:
                    result = audit(engine, repair=repair)
                    for finding in result.findings:
                        log.warning("Audit: %s", finding)
                    if report and result.findings:
                        report(result)
                except Exception:
                    log.exception("An audit failed. The next one is in %g seconds.", seconds)

        self._thread = threading.Thread(target=run, name="ccs-audit", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
