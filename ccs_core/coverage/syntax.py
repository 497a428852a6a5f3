"""A function's syntax tree, from its file."""

import ast
import linecache
import warnings
from functools import lru_cache
from types import CodeType, FunctionType
from typing import TypeAlias

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def definition_of(function: FunctionType) -> Definition | None:
    """None if it has no source, as when it was typed at a prompt."""
    code = function.__code__
    linecache.lazycache(code.co_filename, function.__globals__)
    return _find(code, code.co_filename)


@lru_cache(maxsize=4096)
def _find(code: CodeType, file: str) -> Definition | None:
    found = _definitions("".join(linecache.getlines(file))).get((code.co_firstlineno, code.co_name))
    if found and len(found) > 1:  # Lambdas on one line.
        starts = {(line, column) for line, _, column, _ in code.co_positions()}
        found = [one for one in found if _starts(one) & starts]
    return found[-1] if found else None


def _starts(definition: Definition) -> set[tuple[int, int]]:
    parts = (node for node in ast.walk(definition) if isinstance(node, ast.expr))
    return {(node.lineno, node.col_offset) for node in parts if node is not definition}


@lru_cache(maxsize=16)
def _definitions(source: str) -> dict[tuple[int, str], list[Definition]]:
    """By first line and name, as a code object has them."""
    found: dict[tuple[int, str], list[Definition]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has given them already.
            tree = ast.parse(source)
    except (SyntaxError, ValueError):  # The file has changed since.
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(part.lineno for part in (node, *node.decorator_list))
            found.setdefault((first, node.name), []).append(node)
    return found
