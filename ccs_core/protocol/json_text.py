"""Merging JSON that is kept as text, such as a file, by field, in the layout that it has."""

import json
import re
from contextlib import suppress
from typing import Any

from ccs_core.protocol.merge import Unmergeable, merge
from ccs_core.protocol.values import canonical


def is_json(value: object) -> bool:
    """Whether it is text that spells a JSON object or array."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value) is not None
    return False


def merge_json_text(base: str | None, theirs: str, mine: str, *, close: bool = False) -> str:
    """Raises `Unmergeable`, or `ValueError` for text that would not survive being parsed."""
    was = _parse(base) if base and base.strip() else None
    merged = merge(was, _parse(theirs), _parse(mine), close=close)
    with suppress(Unmergeable, ValueError):
        by_line: str = merge(base, theirs, mine, close=close)
        if canonical(_parse(by_line)) == canonical(merged):
            return by_line  # It disturbs nobody's layout.
    indent = re.search(r"\n([ \t]*)\S", theirs)
    tight = not indent and '": ' not in theirs
    text = json.dumps(
        merged,
        indent=indent[1] if indent else None,
        separators=(",", ":") if tight else None,
        ensure_ascii=theirs.isascii() and mine.isascii(),
    )
    return text + "\n" if theirs.endswith("\n") else text


def _parse(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_distinct_fields, parse_float=_exact_float)


def _distinct_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("A field name is repeated.")
    return fields


def _exact_float(digits: str) -> float:
    from decimal import Decimal

    number = float(digits)
    if Decimal(repr(number)) != Decimal(digits):
        raise ValueError("A number has more digits than a float keeps.")
    return number
