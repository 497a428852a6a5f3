"""What a call does: to a file, a table, a collection, or by way of more code."""

import ast
from types import FunctionType, MethodType, ModuleType

from ccs_core.coverage import verbs
from ccs_core.coverage.expressions import Expressions
from ccs_core.coverage.reach import attribute, package_of, variable
from ccs_core.coverage.values import (
    Held,
    Made,
    Part,
    Place,
    Text,
    Value,
    any_item,
    arguments_in,
    as_text,
    joined,
    whole,
)

_FILE_METHODS: dict[str, verbs.How] = {
    **dict.fromkeys(("read_text", "read_bytes"), "read"),
    **dict.fromkeys(("write_text", "write_bytes", "unlink"), "replace"),
}
_CODE = (FunctionType, MethodType)
_SAME_PATH = {"absolute", "abspath", "expanduser", "realpath", "resolve", "str"}


class Invocations(Expressions):
    def visit_Call(self, node: ast.Call) -> Value:
        args = self.values(node.args)
        named = {one.arg or "": self.value(one.value) for one in node.keywords}
        everything = [*args, *named.values()]
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        self._follow_callbacks(name, everything)
        if not isinstance(node.func, ast.Attribute):
            return self._call(self.value(node.func), args, named)
        if getattr(getattr(node.func.value, "func", None), "id", "") == "super":
            return self._call_inherited(node.func.attr, args, named)
        owner, method = self.value(node.func.value), node.func.attr
        if self._is_unset(owner):
            return None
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
            owner = whole(owner)
        if isinstance(owner, Part):
            return self._call_on_place(owner, method, everything)
        if isinstance(owner, Text):
            self._walk.has_set_a_field |= method == "update" and bool(arguments_in(*everything))
            return self._call_on_text(owner, method, args)
        if isinstance(owner, Made) and isinstance(
            own := attribute(owner.kind, method), FunctionType
        ):
            return self._walk.run(own, [owner, *args], named) if self._walk.follows(own) else None
        if isinstance(owner, Held) and not (is_module or self._walk.follows(owner.value)):
            self._walk.call_library(owner.value, f"{owner.name}.{method}", args)
            return Text(arguments=arguments_in(*everything))
        return self._call(self._attribute(owner, method), args, named)

    def _call_inherited(self, method: str, args: list[Value], named: dict[str, Value]) -> Value:
        bases = getattr(variable(self._function, "__class__"), "__mro__", ())[1:]
        found = next((vars(base)[method] for base in bases if method in vars(base)), None)
        if not (isinstance(found, FunctionType) and self._walk.follows(found)):
            return None
        own = self._locals.get(self._function.__code__.co_varnames[0])
        return self._walk.run(found, [own, *args], named)

    def _follow_callbacks(self, name: str, given: list[Value]) -> None:
        """A function that is handed to a pool, say, is called with what comes after it."""
        if (
            name in verbs.TO_ANOTHER_THREAD
            and "copy_context" not in self._function.__code__.co_names
        ):
            self._walk.uses.leaves_its_thread = True
        for at, one in enumerate(given):
            if isinstance(one, Held) and type(one.value) in _CODE and self._walk.follows(one.value):
                self._walk.call(one, given[at + 1 :], {})

    def _call(self, callee: Value, args: list[Value], named: dict[str, Value]) -> Value:
        if isinstance(callee, Part) and callee.place.kind == "client":
            return callee  # A factory of sessions.
        if isinstance(callee, Part):
            self._walk.uses.unseen[f"calls what it finds in {callee.place.name}"] = None
        if not isinstance(callee, Held) or self._is_unset(callee):
            return Text(arguments=arguments_in(*args, *named.values()))
        name, package = getattr(callee.value, "__name__", ""), package_of(callee.value)
        args = args or ([named["file"]] if name == "open" and "file" in named else [])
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
            if name not in verbs.SHOWS_NO_ITEM:
                for one in args:
                    self._shown(one)
            if package == "builtins" and (found := self._call_builtin(name, args)):
                return found
            if name in _SAME_PATH or (package == "sqlalchemy" and name == "text"):
                return args[0]
            if name == "to_thread":
                return self._call(args[0], args[1:], named)
        return self._walk.call(callee, args, named)

    def _call_builtin(self, name: str, args: list[Value]) -> Value:
        """One that gives back what it was given, or changes it."""
        item, given = next(filter(None, map(any_item, args)), None), arguments_in(*args)
        if name in ("getattr", "setattr", "delattr") and len(args) > 1:
            field = as_text(args[1]).pattern
            if name != "getattr":
                self._store(args[0], field, None, args[-1], "replace")
            elif "*" in field and isinstance(args[0], Held | Made):
                self._walk.uses.unseen["looks up a name that we can't work out"] = None
            else:
                return self._attribute(args[0], field)
        if item and name in verbs.PICKS_AN_ITEM:
            return item
        return Text(arguments=given, holds=item) if item and name in verbs.KEEPS_THE_ITEMS else None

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
            if first and method.startswith("exec") and not verbs.only_sets_up(first.pattern):
                self._walk.uses.unseen["runs a statement that we can't read"] = None
            if verbs.on_database(method) != "read" or first:
                self._walk.note(part.place, verbs.on_database(method), first)
            return part
        by_key = part.item is None and method in ("get", "pop", "setdefault")
        item = first if by_key and part.place.kind != "collection" else part.item
        if (how := verbs.on_collection(method)) is None:
            self._walk.uses.unseen[f"calls {method} on what is in {part.place.name}"] = None
            how = "read"
        self._walk.note(part.place, "add" if method == "pop" and item is None else how, item)
        return None if method in ("copy", "keys") else Part(part.place, item or Text())

    def _call_on_text(self, owner: Text, method: str, args: list[Value]) -> Value:
        source = owner.source or ""
        self._walk.uses.given_store |= source == "run.store"
        if method == "get" and args:
            return self._item(owner, args[0])
        is_inside = source.startswith(verbs.RUN_CONTEXTS) and source != "run.context"
        if is_inside and not hasattr(str, method):
            self._walk.uses.unseen[f"calls {source.removeprefix('run.')}.{method}"] = None
        if owner.holds and method in ("pop", "items", "values"):
            return owner.holds if method == "pop" else owner
        plain = source and not args
        return Text("*", f"{source}.{method}()" if plain else None, arguments_in(owner, *args))


def _mode(args: list[Value], named: dict[str, Value]) -> verbs.How:
    mode = args[0] if args else named.get("mode", Held("r", "r"))
    return verbs.in_mode(as_text(mode).pattern)
