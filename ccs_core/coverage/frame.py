"""Going through one function's syntax tree, for `uses`."""

import ast
import builtins
import sys
from collections import deque
from collections.abc import Callable, Collection, MutableMapping
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Protocol

from ccs_core.coverage import verbs
from ccs_core.coverage.reach import ABSENT, attribute, package_of, variable
from ccs_core.coverage.values import (
    Held,
    Made,
    Part,
    Place,
    Text,
    Uses,
    Value,
    arguments_in,
    as_text,
    joined,
)

_COLLECTIONS = (MutableMapping, list, set, deque)
_FILE_METHODS: dict[str, verbs.How] = {
    **dict.fromkeys(("read_text", "read_bytes"), "read"),
    **dict.fromkeys(("write_text", "write_bytes", "unlink"), "replace"),
}
_SAME_PATH = {"absolute", "abspath", "expanduser", "realpath", "resolve", "str"}


class Walk(Protocol):
    """What the frames of one walk share. It decides which calls to follow."""

    uses: Uses
    is_state: Callable[[object], bool]

    def hold(self, thing: object, name: str) -> Value: ...

    def follows(self, thing: object) -> bool: ...

    def note(self, place: Place, how: verbs.How, item: Text | None = None) -> None: ...

    def call(self, callee: Held, args: list[Value] | None, named: dict[str, Value]) -> Value: ...

    def call_library(self, function: object, name: str, args: list[Value]) -> Value: ...

    def run(self, function: FunctionType, args: list[Value], named: dict[str, Value]) -> Value: ...


class Frame(ast.NodeVisitor):
    """One call of one function. Each `visit_` returns what we know of the node's value."""

    def __init__(self, walk: Walk, function: FunctionType, given: dict[str, Value]) -> None:
        self._walk, self._function, self._locals = walk, function, given
        self._outer: set[str] = set()
        """The names that are declared `global` or `nonlocal`."""
        self._absent: list[Place] = []
        """Where we are under an `if item not in place`, so that a store replaces nothing."""
        self.result: Value = None

    def value(self, node: ast.AST) -> Value:
        found: Value = self.visit(node)
        return found

    def values(self, nodes: Collection[ast.AST]) -> list[Value]:
        return list(map(self.value, nodes))

    def generic_visit(self, node: ast.AST) -> Value:
        return Text(arguments=arguments_in(*self.values(list(ast.iter_child_nodes(node)))))

    # Values.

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
        return self._walk.hold(found, node.id)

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
            if name in owner.attributes:
                return owner.attributes[name]
            return self._walk.hold(attribute(owner.kind, name), f"{owner.kind.__name__}.{name}")
        if not isinstance(owner, Held):
            return owner
        found = attribute(owner.value, name)
        if isinstance(found, property) and isinstance(getter := found.fget, FunctionType):
            return self._walk.run(getter, [owner], {}) if self._walk.follows(getter) else None
        if not callable(found):
            self._walk.note(_field(owner, name), "read")
        return self._walk.hold(found, f"{owner.name}.{name}")

    def visit_Subscript(self, node: ast.Subscript) -> Value:
        return self._item(self.value(node.value), self.value(node.slice))

    def _item(self, owner: Value, key: Value) -> Value:
        if isinstance(owner, Text):
            index = as_text(key).source
            if owner.source == "args" and isinstance(key, Held) and isinstance(key.value, str):
                return Text("*", key.value, (key.value,), key.value)
            return Text("*", owner.source and index and f"{owner.source}[{index}]", owner.arguments)
        if isinstance(owner, Held) and type(owner.value) is dict and isinstance(key, Held):
            inner = owner.value.get(key.value) if isinstance(key.value, str) else None
            if isinstance(inner, MutableMapping) or self._walk.is_state(inner):
                return self._walk.hold(inner, f"{owner.name}[{key.name}]")
        if part := _part(owner, key):
            self._walk.note(part.place, "read", part.item)
        return part

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Value:
        inner = [one.value if isinstance(one, ast.FormattedValue) else one for one in node.values]
        parts = self.values(inner)
        texts = list(map(as_text, parts))
        if not all(text.source for text in texts):
            return joined(parts)
        pieces = (f"{{{t.source}}}" if t.arguments else t.pattern for t in texts)
        return replace(joined(parts), source=f'f"{"".join(pieces)}"')

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        sides = self.values([node.left, node.right])
        return joined(sides, "/") if isinstance(node.op, ast.Div) else joined(sides)

    def visit_Tuple(self, node: ast.Tuple) -> Value:
        parts = self.values(node.elts)
        sources = [as_text(part).source or "" for part in parts]
        source = f"({', '.join(sources)})" if len(parts) > 1 and all(sources) else None
        return Text("*", source, arguments_in(*parts))

    def visit_Await(self, node: ast.Await) -> Value:
        return self.value(node.value)

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        return next(filter(None, self.values(node.values)), None)

    def visit_IfExp(self, node: ast.IfExp) -> Value:
        _, *branches = self.values([node.test, node.body, node.orelse])
        return next(filter(None, branches), None)

    # Calls.

    def visit_Call(self, node: ast.Call) -> Value:
        args = self.values(node.args)
        named = {one.arg or "": self.value(one.value) for one in node.keywords}
        if not isinstance(node.func, ast.Attribute):
            return self._call(self.value(node.func), args, named)
        owner, method = self.value(node.func.value), node.func.attr
        everything = [*args, *named.values()]
        takes_sql = args and method.lstrip("a").startswith(("exec", "fetch", "query"))
        if takes_sql and (statement := verbs.in_sql(sql := as_text(args[0]).pattern)):
            how, table = statement
            given = arguments_in(*everything)  # An UPDATE names its row last, after the new values.
            item = Text(arguments=given[::-1] if sql.strip()[:6].lower() == "update" else given)
            self._walk.note(Place("table", table, table), how, item)
            return None
        is_module = isinstance(owner, Held) and isinstance(owner.value, ModuleType)
        if isinstance(owner, Text) or as_text(owner) != Text():
            if method in _FILE_METHODS or (method == "open" and as_text(owner) != Text()):
                return self._open(owner, _FILE_METHODS.get(method) or _mode(args, named))
            if method in _SAME_PATH:
                return owner
        if isinstance(owner, Held) and not self._walk.follows(owner.value):
            owner = _whole(owner)
        if isinstance(owner, Part):
            return self._call_on_place(owner, method, everything)
        if isinstance(owner, Text):
            return self._call_on_text(owner, method, args)
        if isinstance(owner, Made) and isinstance(
            own := attribute(owner.kind, method), FunctionType
        ):
            return self._walk.run(own, [owner, *args], named) if self._walk.follows(own) else None
        if isinstance(owner, Held) and not (is_module or self._walk.follows(owner.value)):
            self._walk.call_library(owner.value, f"{owner.name}.{method}", args)
            return Text(arguments=arguments_in(*everything))
        return self._call(self._attribute(owner, method), args, named)

    def _call(self, callee: Value, args: list[Value], named: dict[str, Value]) -> Value:
        if not isinstance(callee, Held):
            return Text(arguments=arguments_in(*args, *named.values()))
        name, package = getattr(callee.value, "__name__", ""), package_of(callee.value)
        if not self._walk.follows(callee.value) and package not in verbs.DATABASES and args:
            if name == "open":
                return self._open(args[0], _mode(args[1:], named))
            if package in ("posix", "nt", "shutil") and name in (
                "replace",
                "rename",
                "move",
                "remove",
            ):
                return self._open(args[-1], "replace")
            if name in ("Path", "join"):
                return joined(args, "/")
            if name in _SAME_PATH or (package == "sqlalchemy" and name == "text"):
                return args[0]
            if name == "to_thread":
                return self._call(args[0], args[1:], named)
        return self._walk.call(callee, args, named)

    def _open(self, path: Value, how: verbs.How) -> Value:
        text = as_text(path)
        if "*" not in text.pattern or text.arguments:
            if not text.pattern.endswith((".tmp", ".log", ".lock")):
                self._walk.note(Place("file", text.pattern, text.pattern), how, text)
        elif how == "replace":
            self._walk.uses.unseen["writes a file whose name we can't work out"] = None
        return Text(arguments=text.arguments)

    def _call_on_place(self, part: Part, method: str, args: list[Value]) -> Value:
        first = as_text(args[0]) if args else None
        if part.place.kind == "client":
            if method in ("execute", "commit", "add") and not part.place.name.count("sql"):
                self._walk.uses.unseen[f"calls {part.place.name}.{method}"] = None
            if verbs.on_database(method) != "read" or first:
                self._walk.note(part.place, verbs.on_database(method), first)
            return part
        by_key = part.item is None and method in ("get", "pop", "setdefault")
        item = first if by_key and part.place.kind == "dict" else part.item
        how = verbs.on_collection(method)
        self._walk.note(part.place, "add" if method == "pop" and item is None else how, item)
        return None if method == "copy" else Part(part.place, item or Text())

    def _call_on_text(self, owner: Text, method: str, args: list[Value]) -> Value:
        source = owner.source or ""
        self._walk.uses.given_store |= source == "run.store"
        if method == "get" and args:
            return self._item(owner, args[0])
        if source.startswith("run.context.") and not hasattr(str, method):
            self._walk.uses.unseen[f"calls {source.removeprefix('run.')}.{method}"] = None
        plain = source and not args
        return Text("*", f"{source}.{method}()" if plain else None, arguments_in(owner, *args))

    # Statements.

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self._outer.update(node.names)

    visit_Nonlocal = visit_Global

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            self._locals[alias.asname or alias.name.partition(".")[0]] = self._imported(node, alias)

    visit_ImportFrom = visit_Import

    def _imported(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> Value:
        """We import nothing, so a module that is not loaded yet stays unseen."""
        if isinstance(node, ast.Import):
            module = alias.name if alias.asname else alias.name.partition(".")[0]
        else:
            package = self._function.__globals__.get("__package__") or ""
            above = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            module = ".".join([*above, *filter(None, [node.module])])
        if (found := sys.modules.get(module)) is None:
            if not verbs.is_pure(module.partition(".")[0]):
                self._walk.uses.unseen[f"imports {module}"] = None
            return None
        thing = found if isinstance(node, ast.Import) else attribute(found, alias.name)
        return self._walk.hold(thing, alias.asname or alias.name)

    def visit_Return(self, node: ast.Return | ast.Yield) -> None:
        value = self.value(node.value) if node.value else None
        if not isinstance(self.result, Part | Made) and value:
            self.result = value

    visit_Yield = visit_Return

    def visit_If(self, node: ast.If) -> None:
        test, absent = node.test, []
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotIn):
            self.value(test.left)
            absent = [part.place for part in [_part(self.value(test.comparators[0]))] if part]
        else:
            self.value(test)
        outer, self._absent = self._absent, [*self._absent, *absent]
        self.values(node.body)
        self._absent = outer
        self.values(node.orelse)

    def visit_withitem(self, node: ast.withitem) -> None:
        value = self.value(node.context_expr)
        if node.optional_vars:
            self._assign(node.optional_vars, value)

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        items = self.value(node.iter)
        self._assign(node.target, _part(items, Text()) or Text(arguments=arguments_in(items)))
        self.values([*node.body, *node.orelse])

    visit_AsyncFor = visit_For

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self._assign(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> Value:
        value = self.value(node.value) if node.value else None
        self._assign(node.target, value)
        return value

    visit_NamedExpr = visit_AnnAssign

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        value = self.value(node.value)
        if isinstance(node.target, ast.Name) and node.target.id not in self._outer:
            value = joined([self.value(node.target), value])
        self._assign(node.target, value, "add")

    def visit_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            self._assign(target, None)

    def _assign(self, target: ast.expr, value: Value, how: verbs.How = "replace") -> None:
        # A variable that gets nothing from the call is being set up, as a lazy client is.
        from_the_call = how == "add" or bool(arguments_in(value))
        if isinstance(target, ast.Name):
            self._locals[target.id] = value
            if target.id in self._outer and from_the_call:
                self._walk.note(self._variable(target.id), how)
        elif isinstance(target, ast.Tuple | ast.List):
            for one in target.elts:
                self._assign(one, value if isinstance(value, Part) else joined([value, None]), how)
        elif isinstance(target, ast.Attribute | ast.Subscript):
            owner = self.value(target.value)
            name = target.attr if isinstance(target, ast.Attribute) else None
            key = self.value(target.slice) if isinstance(target, ast.Subscript) else None
            if isinstance(owner, Text) and (owner.source or "").startswith("run.context"):
                self._walk.uses.unseen["changes the run's context, which runs may share"] = None
            elif name and isinstance(owner, Made):
                owner.attributes[name] = value
            elif name and isinstance(owner, Held):
                if from_the_call:
                    self._walk.note(_field(owner, name), how)
            elif part := _part(owner, key):
                self._walk.note(part.place, "add" if part.place in self._absent else how, part.item)


def _field(owner: Held, name: str) -> Place:
    return Place("attribute", (id(owner.value), name), f"{owner.name}.{name}")


def _whole(held: Held) -> Held | Part:
    """A collection as a place. Anything else stays as it is."""
    if not isinstance(held.value, _COLLECTIONS):
        return held
    kind = "dict" if isinstance(held.value, MutableMapping) else "collection"
    return Part(Place(kind, id(held.value), held.name))  # type: ignore[arg-type]


def _part(owner: Value, key: Value = None) -> Part | None:
    """What is under a key. Within an item, any part is that item."""
    whole = _whole(owner) if isinstance(owner, Held) else owner
    if not isinstance(whole, Part):
        return None
    keyed = whole.item is None and whole.place.kind in ("dict", "client")
    return Part(whole.place, as_text(key)) if keyed else whole


def _mode(args: list[Value], named: dict[str, Value]) -> verbs.How:
    mode = args[0] if args else named.get("mode", Held("r", "r"))
    return verbs.in_mode(as_text(mode).pattern)
