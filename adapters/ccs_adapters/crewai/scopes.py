"""Reports a scope that finds nothing, or a save that lands, under another spelling of it."""

from collections.abc import Mapping
from typing import Any

from ccs_adapters.crewai.backends import within
from ccs_adapters.crewai.store import Caller, Store
from ccs_core.kit import Head, log


def report_miss(store: Store, caller: Caller, scope: str | None) -> None:
    """`scope` is the one that reached the storage, after the memory's `root_scope`."""
    if not scope or not scope.strip("/") or store.backend.scan(scope, limit=1):
        return
    for other in _other_spellings(scope):
        if any(within(record.scope, other) for record in store.backend.scan(other, limit=8)):
            caller.trace("scope-mismatch", store.records.prefix, asked=scope, found=other)
            log.warning("The scope %r is empty, but there are records under %r.", scope, other)
            return


def check_save(caller: Caller, head: Head, found: str, options: Mapping[str, Any]) -> None:
    """A saved fact is in the scope `found`. `options` are the arguments of its `remember`."""
    scope, root = ((options[name] or "").strip("/") for name in ("scope", "root_scope"))
    if root and f"{scope}/".startswith(f"{root}/"):
        fix = "Give the scope without the memory's root, which is put in front of it for you."
        _report_misplaced(caller, head, f"/{scope}", found, fix)
    elif scope and not within(f"/{found.strip('/')}", asked := f"/{root}/{scope}"[not root :]):
        _report_misplaced(caller, head, asked, found, "Turn observe_only off, which stops this.")


def check_move(caller: Caller, head: Head, old: str, new: str, root: str | None) -> None:
    """An update takes its scope as it is, so the record can leave the memory that it was in."""
    if root and within(old, root) and not within(new, root):
        asked = f"{root.rstrip('/')}/{new.strip('/')}".rstrip("/")
        fix = "Unlike remember(), update() needs the memory's root in front of the scope."
        _report_misplaced(caller, head, asked, new, fix)


def _report_misplaced(caller: Caller, head: Head, asked: str, found: str, fix: str) -> None:
    caller.trace("misplaced", head.key, head.version, asked=asked, found=found, fix=fix)
    log.warning("A record for the scope %r is under %r. %s", asked, found, fix)


def _other_spellings(scope: str) -> list[str]:
    """With or without the leading slash, and with a root that was prefixed twice only once."""
    parts = scope.strip("/").split("/")
    doubled = [n for n in range(1, len(parts) // 2 + 1) if parts[:n] == parts[n : 2 * n]]
    slash = scope[1:] if scope.startswith("/") else f"/{scope}"
    return [slash, *("/" + "/".join(parts[n:]) for n in doubled)]
