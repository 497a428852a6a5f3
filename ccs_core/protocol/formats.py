"""JSON, YAML and TOML text as plain data, and back again in the layout that it had.

Most processes never merge a file, so each parser is imported only when it is needed.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_ABSENT: Any = object()


class Format(ABC):
    name: str
    largest = 200_000
    """Characters. Most parsers are written in Python, and a refusal has to be quick."""

    def parse(self, text: str) -> Any:
        """Raises `ValueError` unless it is valid, has each key once, and loses nothing as data."""
        try:
            return self._parse(text)
        except RecursionError:
            raise ValueError("It is nested too deeply.") from None

    def holds_data(self, text: str) -> bool:
        with suppress(ValueError):
            return isinstance(self.parse(text), dict | list)
        return False

    @abstractmethod
    def _parse(self, text: str) -> Any: ...

    @abstractmethod
    def rewritten(self, theirs: str, mine: str, merged: Any) -> tuple[str, str]:
        """`theirs` as the library prints it: first as it is, and then with the value `merged`."""


class _Json(Format):
    name, largest = "JSON", 1 << 30

    def _parse(self, text: str) -> Any:
        return json.loads(text, object_pairs_hook=_distinct, parse_float=_exact_float)

    def rewritten(self, theirs: str, mine: str, merged: Any) -> tuple[str, str]:
        indent = re.search(r"\n([ \t]*)\S", theirs)
        layout: dict[str, Any] = {
            "indent": indent[1] if indent else None,
            "separators": None if indent or '": ' in theirs else (",", ":"),
            "ensure_ascii": theirs.isascii() and mine.isascii(),
        }
        return json.dumps(self.parse(theirs), **layout) + "\n", json.dumps(merged, **layout) + "\n"


class _Toml(Format):
    name = "TOML"

    def _parse(self, text: str) -> Any:
        import tomllib

        return json.loads(json.dumps(tomllib.loads(text, parse_float=_spelled), default=_spelled))

    def rewritten(self, theirs: str, mine: str, merged: Any) -> tuple[str, str]:
        import tomlkit

        document = tomlkit.parse(theirs)
        _graft(document, self.parse(theirs), tomlkit.parse(mine), self.parse(mine), merged)
        return theirs, tomlkit.dumps(document)


class _Yaml(Format):
    name = "YAML"

    def _parse(self, text: str) -> Any:
        """From the nodes, so that a tag of the app's own needs no constructor."""
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

        met: set[object] = set()
        try:
            documents = [_plain_node(node, met) for node in YAML(typ="rt").compose_all(text)]
        except YAMLError as error:
            raise ValueError(getattr(error, "problem", None) or str(error)) from None
        return (
            documents[0] if len(documents) == 1 else {f"{n}\0": d for n, d in enumerate(documents)}
        )

    def rewritten(self, theirs: str, mine: str, merged: Any) -> tuple[str, str]:
        from io import StringIO

        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

        def printed(document: Any) -> str:
            yaml.dump(document, output := StringIO())
            return output.getvalue()

        yaml, both = YAML(), theirs + mine
        yaml.preserve_quotes, yaml.width = True, 1 << 20
        nested = re.search(r"^\S.*:\n( +)[^\s#-]", both, re.MULTILINE)
        listed = re.search(r"^( *)[^\s#-].*:\n\1( *)- ", both, re.MULTILINE)
        offset = len(listed[2]) if listed else 0
        yaml.indent(mapping=len(nested[1]) if nested else 2, sequence=offset + 2, offset=offset)
        try:
            before = printed(document := yaml.load(theirs))
            _graft(document, self.parse(theirs), yaml.load(mine), self.parse(mine), merged)
            return before, printed(document)
        except YAMLError as error:
            raise ValueError(str(error)) from None


class _Fields(Format):
    """Front matter as people write it, which YAML turns down: `title: Tests: use the real DB`."""

    name = "front matter"

    def _parse(self, text: str) -> Any:
        lead, *fields = re.split(r"^([\w-]+):", text, flags=re.MULTILINE)
        if lead.strip():
            raise ValueError("It doesn't start with a field.")
        return _distinct(list(zip(fields[::2], map(str.strip, fields[1::2]), strict=True)))

    def rewritten(self, theirs: str, mine: str, merged: Any) -> tuple[str, str]:
        blocks = [one for text in (theirs, mine) for one in re.split(r"(?m)^(?=[\w-]+:)", text)]
        spelled = {field: block for block in blocks[::-1] for field in self.parse(block).items()}
        return theirs, "".join(spelled[field] for field in merged.items())


JSON, TOML, YAML, FIELDS = _Json(), _Toml(), _Yaml(), _Fields()
_BY_SUFFIX = {"json": JSON, "ipynb": JSON, "toml": TOML, "yaml": YAML, "yml": YAML}
_FRONT_MATTER = re.compile(r"(---|\+\+\+)[ \t]*\n(.*?)^\1[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)


def format_of(name: str) -> Format | None:
    return _BY_SUFFIX.get(name.rpartition(".")[2].lower()) if "." in name else None


def front_matter(text: str) -> re.Match[str] | None:
    """Its groups are the fence, "---" for YAML or "+++" for TOML, and the text between two."""
    return _FRONT_MATTER.match(text)


def is_json(value: object) -> bool:
    """Whether it is text that spells a JSON object or array."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value) is not None
    return False


def what_breaks(name: str, before: str, after: str) -> str | None:
    """Why the file, which is valid now, would not be."""
    if (format_ := format_of(name)) is None or len(before) > format_.largest:
        return None
    try:
        format_.parse(after)
    except ValueError as error:
        if format_.holds_data(before):
            return f"it would no longer be valid {format_.name} ({str(error).rstrip('.')})"
    return None


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"The key {name!r} is repeated.")
        fields[name] = value
    return fields


def _exact_float(digits: str) -> float:
    from decimal import Decimal

    number = float(digits)
    if Decimal(repr(number)) != Decimal(digits):
        raise ValueError("A number has more digits than a float keeps.")
    return number


def _spelled(value: object) -> str:
    """A scalar that JSON lacks. No text is equal to it, and a time still starts as a time does."""
    return f"{value}\0"


def _plain_node(node: Any, met: set[object]) -> Any:
    """An alias stays a name. So a merge keeps the link, and a short text is never a huge value."""
    if node in met:
        return _spelled(f"*{node.anchor}")
    met.add(node)
    if node.id == "sequence":
        return [_plain_node(item, met) for item in node.value]
    if node.id == "mapping":
        return _distinct([(str(key.value), _plain_node(value, met)) for key, value in node.value])
    return str(node.value) if str(node.tag).endswith(":str") else _spelled(node.value)


def _graft(into: Any, has: Any, other: Any, other_has: Any, wanted: Any) -> None:
    """Make the library's tree `into` hold `wanted`, with the parts that it lacks from `other`.

    `has` and `other_has` are the two trees as plain data. A part that is taken over whole keeps
    its spelling and its comments.
    """
    if isinstance(wanted, list) and isinstance(has, list) and isinstance(other_has, list):
        return _graft_items(into, has, lambda item: other[other_has.index(item)], wanted)
    if not all(isinstance(side, dict) for side in (has, other_has, wanted)):
        raise ValueError("They are of different kinds.")
    keys = dict(zip(has, list(into), strict=True))
    other_keys = dict(zip(other_has, list(other), strict=True))
    for name in has.keys() - wanted.keys():
        del into[keys[name]]
    for name, value in wanted.items():
        if has.get(name, _ABSENT) == value:
            continue
        key = other_keys[name]
        if isinstance(value, dict | list) and type(has.get(name)) is type(value):
            _graft(into[key], has[name], other[key], other_has[name], value)
        elif other_has[name] == value:
            into[key] = other[key]
            if comment := getattr(other, "ca", None) and other.ca.items.get(key):
                into.ca.items.setdefault(key, comment)  # YAML's library keeps it with the parent.
        else:
            into[key] = value
    return None


def _graft_items(into: Any, has: list[Any], find: Callable[[Any], Any], wanted: list[Any]) -> None:
    from ccs_core.protocol.diff import hunks

    for start, end, low, high in reversed(hunks([*map(repr, has)], [*map(repr, wanted)])):
        new = [into[has.index(item)] if item in has else find(item) for item in wanted[low:high]]
        for at in reversed(range(start, end)):
            del into[at]
        for at, item in enumerate(new, start):
            into.insert(at, item)
