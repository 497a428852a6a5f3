"""The declared tools of a guarded store: which items a call uses, and what it did to them."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ccs_core.ledger.model import Head
from ccs_core.log import warn_once
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.values import RESERVED
from ccs_core.protocol.wording import quote
from ccs_core.stores.declared import After, DeclaredTools, Use
from ccs_core.stores.functions import FunctionSource, name_of
from ccs_core.stores.in_place import record_write
from ccs_core.stores.trial import Trial
from ccs_core.views.change import Tool
from ccs_core.views.engine import Engine
from ccs_core.views.observations import Observations
from ccs_core.views.writer import Writer

_RUN, _ALL = "run", ("args", "arguments")
"""What a function that names an item may take, besides the tool's own arguments."""
_WHOLE_NUMBER = re.compile(r"\s*([-+]?\d+)(?:\.0+)?\s*")


class StoreTools(DeclaredTools):
    """What a guarded store's `tools` returns."""

    def __init__(
        self,
        engine: Engine,
        source: FunctionSource,
        reads: Mapping[str, Any],
        writes: Mapping[str, Any],
        edits: Mapping[str, Any],
        store: object,
    ) -> None:
        super().__init__(engine, source.prefix, read=reads, edit=edits, write=writes)
        self._source = source
        self._store = store  # Never read. An app may keep only this, and the store must live on.
        self._schemas: dict[str, Mapping[str, Any]] = {}

    def can_name_an_item(self, declared: object) -> bool:
        if isinstance(declared, str):
            return declared.startswith(self.prefix) or not declared.startswith(RESERVED)
        return callable(declared)

    def unmet(self) -> set[str]:
        """The declared tools that nothing wrapped with this declaration has had."""
        return self.uses.keys() - self._schemas.keys()

    def check(self, tool: str, schema: Mapping[str, Any]) -> None:
        """Meet a declared tool. `schema` has the JSON Schema of each of its arguments."""
        self._schemas[tool] = schema
        for _, declared in self.uses[tool]:
            allowed = {*schema, _RUN, *_ALL} if callable(declared) else schema.keys()
            if unknown := set(self._takes(declared)) - allowed:
                raise InvalidInput(
                    f"stores= names the argument {min(unknown)!r} of the tool {tool!r}, which has "
                    f"only {sorted(schema)}. For a fixed item, give store.key(item). A function "
                    "may also take `args`, for all the arguments, and `run`, for the run's context."
                )

    def _takes(self, declared: Any) -> list[str]:
        """The arguments that the declaration can't do without."""
        if isinstance(declared, str):
            return [] if declared.startswith(self.prefix) else [declared]
        parameters = inspect.signature(declared).parameters.values()
        return [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_KEYWORD]

    def keys(self, call: Tool) -> dict[str, Use]:
        self.engine.keyspace.share(self._source)
        arguments, keys = self._arguments(call), {}
        for use, declared in self.uses[call.name]:
            if callable(declared):
                named = _called(declared, call, arguments)
            elif declared.startswith(self.prefix):
                keys[declared] = use
                continue
            # A tool that reads may list all items unless it is given one.
            elif (named := arguments.get(declared)) is None and use != "read":
                raise InvalidInput(f"give the argument {quote(declared)}.")
            items = named if isinstance(named, list) else [named]
            keys |= {self._source.key(name_of(item)): use for item in items if item is not None}
        return keys

    def _arguments(self, call: Tool) -> dict[str, Any]:
        """As the framework will pass them: with the defaults, and with "42" as 42 for an `int`."""
        arguments = dict(call.arguments)
        for name, schema in self._schemas.get(call.name, {}).items():
            if "default" in schema:
                arguments.setdefault(name, schema["default"])
            if name in arguments:
                arguments[name] = _with_integers(arguments[name], schema)
        return arguments

    def before(self, call: Tool, use: Use, writer: Writer, head: Head) -> After:
        if use == "read":
            return partial(self._after_read, writer, head)
        trial = Trial.begin(writer, self._source, head, call.arguments, replaces=use == "write")
        return partial(self._after_write, call.name, use, trial, writer, head)

    def running(self) -> Callable[[], None]:
        return self._source.traffic.enter()

    def _after_read(self, writer: Writer, head: Head, failed: bool) -> None:
        """Looking may change an item, as in a `defaultdict`. Its reader must not become stale."""
        keyspace, now = writer.engine.keyspace, writer.engine.ledger.head(head.key)
        if (found := keyspace.load(head.key)) != now.payload:
            unseen = replace(writer, observations=Observations())
            writer.observe(record_write(unseen, now, found, whole=False))

    def _after_write(
        self, tool: str, use: Use, trial: Trial | None, writer: Writer, head: Head, failed: bool
    ) -> None:
        now, found = writer.engine.ledger.head(head.key), writer.engine.keyspace.load(head.key)
        if not (found.exists or head.version or failed):
            warn_once(
                f"The tool {tool!r} ran, and the store has no item by the name that stores= gives "
                "it. If the tool did save, under another name, it is not guarded."
            )
        by_itself = now.version == head.version  # Or else it wrote through the guarded store.
        if trial and by_itself:
            trial.end(found, failed=failed)
        else:
            record_write(writer, now, found, whole=use == "write" and by_itself and not failed)


def _with_integers(value: Any, schema: Any) -> Any:
    """Models also send an `int` as "-42" or 42.0, which a framework converts for the tool."""
    if not isinstance(schema, Mapping):
        return value
    choices = {one.get("type"): one for one in schema.get("anyOf", [schema]) if _has_one_type(one)}
    if isinstance(value, list):
        return [_with_integers(one, choices.get("array", {}).get("items")) for one in value]
    fits_as_it_is = ("string" if isinstance(value, str) else "number") in choices
    whole = "integer" in choices and not fits_as_it_is and _WHOLE_NUMBER.fullmatch(str(value))
    return int(whole[1]) if whole else value


def _has_one_type(schema: object) -> bool:
    return isinstance(schema, Mapping) and isinstance(schema.get("type"), str)


def _called(function: Callable[..., Any], call: Tool, arguments: dict[str, Any]) -> Any:
    """What a function that names an item returns, given those of the arguments that it takes."""
    offered = {_RUN: call.run, **dict.fromkeys(_ALL, arguments), **arguments}
    parameters = inspect.signature(function).parameters
    given = {name: offered[name] for name in parameters.keys() & offered}
    takes_all = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    return function(**arguments | given if takes_all else given)
