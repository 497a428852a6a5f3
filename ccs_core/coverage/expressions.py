"""What a function's names and expressions stand for, and what an assignment to one changes."""

import ast
import builtins
from collections.abc import Callable, Collection, MutableMapping
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Protocol

from ccs_core.coverage import verbs
from ccs_core.coverage.reach import ABSENT, attribute, module_of, variable
from ccs_core.coverage.values import (
    UNSET,
    Held,
    Made,
    Part,
    Place,
    Text,
    Uses,
    Value,
    any_item,
    arguments_in,
    as_text,
    field_of,
    joined,
    kept,
    part_of,
    whole,
)


class Walk(Protocol):
    """What the frames of one walk share. It decides which calls to follow."""

    uses: Uses
    is_state: Callable[[object], bool]
    has_set_a_field: bool

    def spell(self, name: str, module: str) -> str: ...

    def may_be_set_later(self, owner: object) -> bool: ...

    def hold(self, thing: object, name: str) -> Value: ...

    def follows(self, thing: object) -> bool: ...

    def note(self, place: Place, how: verbs.How, item: Text | None = None) -> None: ...

    def call(self, callee: Held, args: list[Value] | None, named: dict[str, Value]) -> Value: ...

    def call_library(self, function: object, name: str, args: list[Value]) -> Value: ...

    def run(self, function: FunctionType, args: list[Value], named: dict[str, Value]) -> Value: ...


class Expressions(ast.NodeVisitor):
    """Each `visit_` returns what we know of the node's value."""

    def __init__(
        self, walk: Walk, function: FunctionType, given: dict[str, Value], *, is_outermost: bool
    ) -> None:
        self._walk, self._function, self._locals = walk, function, given
        self._outer: set[str] = set()
        """The names that are declared `global` or `nonlocal`."""
        self._absent: list[Place] = []
        """Where we are under an `if item not in place`, so that a store replaces nothing."""
        self._is_outermost = is_outermost
        self.result: Value = None

    def value(self, node: ast.AST) -> Value:
        found: Value = self.visit(node)
        return found

    def values(self, nodes: Collection[ast.AST]) -> list[Value]:
        return list(map(self.value, nodes))

    def generic_visit(self, node: ast.AST) -> Value:
        parts = self.values(list(ast.iter_child_nodes(node)))
        is_display = isinstance(node, ast.Dict | ast.List)
        return Text(
            arguments=arguments_in(*parts), holds=_first_part(parts) if is_display else None
        )

    def visit_Constant(self, node: ast.Constant) -> Value:
        return Held(node.value, repr(node.value))

    def visit_Name(self, node: ast.Name) -> Value:
        if node.id in self._locals and node.id not in self._outer:
            return self._locals[node.id]
        found = variable(self._function, node.id)
        if found is ABSENT:
            found = getattr(builtins, node.id, ABSENT)
        if not callable(found):
            self._walk.note(self._variable(node.id), "read")
        name = node.id
        if name not in self._function.__code__.co_freevars and not callable(found):
            name = self._walk.spell(name, module_of(self._function))
        if found is None or found is ABSENT:  # This very function may have just set it up.
            return kept(self._locals.get(node.id)) or Held(UNSET, name)
        return self._walk.hold(found, node.id if isinstance(found, ModuleType) else name)

    def _variable(self, name: str) -> Place:
        closed = name in self._function.__code__.co_freevars
        return Place("variable", (None if closed else id(self._function.__globals__), name), name)

    def visit_Attribute(self, node: ast.Attribute) -> Value:
        return self._attribute(self.value(node.value), node.attr)

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Text):
            source = owner.source and f"{owner.source}.{name}"
            self._walk.uses.given_store |= source == "run.store"
            return Text("*", source, owner.arguments)
        if isinstance(owner, Made):
            return self._attribute_of_made(owner, name)
        if not isinstance(owner, Held) or self._is_unset(owner):
            return owner
        found = attribute(owner.value, name)
        if isinstance(found, property) and isinstance(getter := found.fget, FunctionType):
            return self._walk.run(getter, [owner], {}) if self._walk.follows(getter) else None
        if not callable(found):
            self._walk.note(field_of(owner, name), "read")
        if (found is None or found is ABSENT) and self._walk.may_be_set_later(owner.value):
            return Held(UNSET, f"{owner.name}.{name}")
        return self._walk.hold(found, f"{owner.name}.{name}")

    def _attribute_of_made(self, owner: Made, name: str) -> Value:
        spelt = self._walk.spell(f"{owner.kind.__name__}.{name}", module_of(owner.kind))
        found = owner.attributes.get(name) or self._walk.hold(attribute(owner.kind, name), spelt)
        if owner.is_kept and found in (None, Text()):
            return Part(Place("object", (owner.kind, name), spelt))
        return found

    def _is_unset(self, value: Value) -> bool:
        """Call it where the value is used."""
        if isinstance(value, Held) and value.value is UNSET:
            self._walk.uses.unseen[f"uses {value.name}, which is not set up yet"] = None
            return True
        return False

    def _shown(self, value: Value) -> None:
        """A collection is gone through, or put into words."""
        if isinstance(found := whole(value), Part) and found.place.kind != "client":
            self._walk.note(found.place, "read", found.item)

    def visit_Subscript(self, node: ast.Subscript) -> Value:
        return self._item(self.value(node.value), self.value(node.slice))

    def _item(self, owner: Value, key: Value) -> Value:
        if self._is_unset(owner) or as_text(owner).holds:
            return as_text(owner).holds
        if isinstance(owner, Text):
            index = as_text(key).source
            if owner.source == "args" and isinstance(key, Held) and isinstance(key.value, str):
                return Text("*", key.value, (key.value,), key.value)
            return Text("*", owner.source and index and f"{owner.source}[{index}]", owner.arguments)
        if isinstance(owner, Held) and type(owner.value) is dict and isinstance(key, Held):
            inner = owner.value.get(key.value) if isinstance(key.value, str) else None
            if isinstance(inner, MutableMapping | FunctionType) or self._walk.is_state(inner):
                return self._walk.hold(inner, f"{owner.name}[{key.name}]")
        if part := part_of(owner, key):
            self._walk.note(part.place, "read", part.item)
        return part

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Value:
        inner = [one.value if isinstance(one, ast.FormattedValue) else one for one in node.values]
        parts = self.values(inner)
        texts = list(map(as_text, parts))
        for part in parts:
            self._shown(part)
        if not all(text.source for text in texts):
            return joined(parts)
        pieces = (f"{{{t.source}}}" if t.arguments else t.pattern for t in texts)
        return replace(joined(parts), source=f'f"{"".join(pieces)}"')

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        sides = self.values([node.left, node.right])
        if isinstance(node.op, ast.Div):
            return joined(sides, "/")
        left, right = (as_text(side).source for side in sides)
        is_sum = left and right and isinstance(node.op, ast.Add)
        return replace(joined(sides), source=f"{left} + {right}" if is_sum else None)

    def visit_Tuple(self, node: ast.Tuple) -> Value:
        parts = self.values(node.elts)
        sources = [as_text(part).source or "" for part in parts]
        source = f"({', '.join(sources)})" if len(parts) > 1 and all(sources) else None
        return Text("*", source, arguments_in(*parts), holds=_first_part(parts))

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> Value:
        given = self._go_through(node.generators)
        item = self.value(node.elt)
        holds = item if isinstance(item, Part) else None
        return Text(arguments=arguments_in(*given, item), holds=holds)

    visit_SetComp = visit_GeneratorExp = visit_ListComp

    def visit_DictComp(self, node: ast.DictComp) -> Value:
        given = self._go_through(node.generators)
        key, item = self.values([node.key, node.value])
        holds = item if isinstance(item, Part) else None
        return Text(arguments=arguments_in(*given, key, item), holds=holds)

    def _go_through(self, loops: list[ast.comprehension]) -> list[Value]:
        return [v for one in loops for v in (self._loop(one), *self.values(one.ifs))]

    def _loop(self, node: ast.For | ast.AsyncFor | ast.comprehension) -> Value:
        self._shown(items := self.value(node.iter))
        self._assign(node.target, any_item(items) or Text(arguments=arguments_in(items)))
        return items

    def visit_Await(self, node: ast.Await) -> Value:
        return self.value(node.value)

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        return next(filter(None, self.values(node.values)), None)

    def visit_IfExp(self, node: ast.IfExp) -> Value:
        _, *branches = self.values([node.test, node.body, node.orelse])
        return next(filter(None, branches), None)

    def _assign(self, target: ast.expr, value: Value, how: verbs.How = "replace") -> None:
        if isinstance(target, ast.Name):
            self._locals[target.id] = value
            if target.id in self._outer and _is_from_the_call(value, how):
                self._walk.note(self._variable(target.id), how)
        elif isinstance(target, ast.Tuple | ast.List):
            value = as_text(value).holds or value
            for one in target.elts:
                self._assign(one, value if isinstance(value, Part) else joined([value, None]), how)
        elif isinstance(target, ast.Attribute):
            self._store(self.value(target.value), target.attr, None, value, how)
        elif isinstance(target, ast.Subscript):
            self._store(self.value(target.value), None, self.value(target.slice), value, how)

    def _store(
        self, owner: Value, name: str | None, key: Value, value: Value, how: verbs.How
    ) -> None:
        """Into the attribute `name`, or else under `key`."""
        if self._is_unset(owner):
            return
        if isinstance(owner, Text) and (owner.source or "").startswith(verbs.RUN_CONTEXTS):
            self._walk.uses.unseen["changes the run's context, which runs may share"] = None
        elif name and isinstance(owner, Made):
            owner.attributes[name] = value
            if owner.is_kept and _is_from_the_call(value, how):
                self._walk.uses.unseen[f"changes the one {owner.kind.__name__}"] = None
        elif name and isinstance(owner, Held):
            if _is_from_the_call(value, how):
                self._walk.note(field_of(owner, name), how)
        elif part := part_of(owner, key):
            self._walk.note(part.place, "add" if part.place in self._absent else how, part.item)
        elif how == "replace" and arguments_in(value):
            self._walk.has_set_a_field = True


def _first_part(values: list[Value]) -> Part | None:
    return next((value for value in values if isinstance(value, Part)), None)


def _is_from_the_call(value: Value, how: verbs.How) -> bool:
    """A variable that gets nothing from the call is being set up, as a lazy client is."""
    return how == "add" or bool(arguments_in(value))
