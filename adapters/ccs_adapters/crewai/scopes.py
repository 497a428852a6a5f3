"""Reports a scope that finds nothing because the records are under another spelling of it."""

from ccs_adapters.crewai.backends import within
from ccs_adapters.crewai.store import Caller, Store
from ccs_core.kit import log


def report_miss(store: Store, caller: Caller, scope: str | None) -> None:
    """`scope` is the one that reached the storage, after the memory's `root_scope`."""
    if not scope or not scope.strip("/") or store.backend.scan(scope, limit=1):
        return
    for other in _other_spellings(scope):
        if any(within(record.scope, other) for record in store.backend.scan(other, limit=8)):
            caller.trace("scope-mismatch", store.records.prefix, asked=scope, found=other)
            log.warning("The scope %r is empty, but there are records under %r.", scope, other)
            return


def _other_spellings(scope: str) -> list[str]:
    """With or without the leading slash, and with a root that was prefixed twice only once."""
    parts = scope.strip("/").split("/")
    doubled = [n for n in range(1, len(parts) // 2 + 1) if parts[:n] == parts[n : 2 * n]]
    slash = scope[1:] if scope.startswith("/") else f"/{scope}"
    return [slash, *("/" + "/".join(parts[n:]) for n in doubled)]
