"""`CCSStore`'s filters and namespace listings, with `InMemoryStore`'s meanings."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.store.base import ListNamespacesOp, MatchCondition

from ccs_adapters.langgraph.names import Namespace
from ccs_core import InvalidInput

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def matches(value: Mapping[str, Any], conditions: Mapping[str, Any] | None) -> bool:
    return all(_fits(value.get(name), wanted) for name, wanted in (conditions or {}).items())


def _fits(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        if any(str(name).startswith("$") for name in wanted):
            return all(_compare(value, name, operand) for name, operand in wanted.items())
        return isinstance(value, dict) and matches(value, wanted)
    if isinstance(wanted, list | tuple):
        same_length = isinstance(value, list) and len(value) == len(wanted)
        return same_length and all(map(_fits, value, wanted))
    return bool(value == wanted)


def _compare(value: Any, name: str, operand: Any) -> bool:
    if name in ("$eq", "$ne"):
        return bool(value == operand) == (name == "$eq")
    if name not in _ORDERINGS:
        known = ", ".join(("$eq", "$ne", *_ORDERINGS))
        raise InvalidInput(f"Unknown filter operator {name!r}. The operators are: {known}.")
    try:
        return bool(_ORDERINGS[name](float(value), float(operand)))
    except (TypeError, ValueError, OverflowError):  # As in SQL: text is ordered, and absence isn't.
        comparable = isinstance(value, str) and isinstance(operand, str)
        return comparable and bool(_ORDERINGS[name](value, operand))


def listing(namespaces: Iterable[Namespace], op: ListNamespacesOp) -> list[Namespace]:
    conditions = op.match_conditions or ()
    found = {ns[: op.max_depth] for ns in namespaces if all(_meets(ns, c) for c in conditions)}
    return sorted(found)[op.offset : op.offset + op.limit]


def _meets(namespace: Namespace, condition: MatchCondition) -> bool:
    kind, path = condition
    if kind not in ("prefix", "suffix"):
        raise InvalidInput(f'A match type is "prefix" or "suffix", not {kind!r}.')
    if len(path) > len(namespace):
        return False
    part = namespace if kind == "prefix" else namespace[len(namespace) - len(path) :]
    return all(wanted in ("*", label) for wanted, label in zip(path, part, strict=False))
