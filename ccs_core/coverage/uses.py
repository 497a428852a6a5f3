"""What a function does to shared state, from its source and the objects that it holds.

We go through its statements once, in order, as if every branch ran, and follow its calls into the
app's own code. A call that we can't follow is noted as `unseen`, never taken to be harmless.
"""

import ast
import inspect
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType, MethodType, ModuleType

from ccs_core.coverage import verbs
from ccs_core.coverage.frame import Frame
from ccs_core.coverage.reach import (
    ABSENT,
    NAMESPACES,
    OURS,
    attribute,
    is_users,
    module_of,
    package_of,
)
from ccs_core.coverage.syntax import definition_of
from ccs_core.coverage.values import (
    MEM0,
    UNIQUE,
    Access,
    Held,
    Made,
    Part,
    Place,
    Text,
    Uses,
    Value,
    arguments_in,
    as_text,
    kept,
)
from ccs_core.files.stock import is_a

_DEPTH = 6
_CALLS = 200
_CACHE = re.compile(r"cache|memo(?!r)", re.IGNORECASE)
_INJECTED = {"config": "run.config", "state": "run.state", "store": "run.store"}


@dataclass(frozen=True)
class Framework:
    packages: tuple[str, ...]
    """How its packages' names start. A call into one holds no state but what `is_state` finds."""
    is_state: Callable[[object], bool]


def uses_of(function: object, arguments: Collection[str] | None, framework: Framework) -> Uses:
    """`arguments` are those that the model gives, if it is a tool. The run gives any others."""
    walk = _Walk(framework, package_of(function), arguments)
    try:
        walk.call(Held(function, getattr(function, "__name__", "it")), None, {})
    except Exception:  # Say it nests too deep, or a thread is changing it. Its app must still run.
        walk.uses.unseen["has code that we could not follow"] = None
    return walk.uses


class _Walk:
    """Through one function and all that it calls."""

    def __init__(self, framework: Framework, home: str, arguments: Collection[str] | None) -> None:
        self.uses = Uses()
        self._framework, self._home, self._arguments = framework, home, arguments
        self.is_state = framework.is_state
        self._stack: list[object] = []
        self._calls = 0
        self._module = ""
        self.has_set_a_field = False

    def spell(self, name: str, module: str) -> str:
        """A module's global, as the tool's own module would have to name it."""
        return name if module in (self._module, "__main__") else f"{module}.{name}"

    def may_be_set_later(self, owner: object) -> bool:
        return is_users(owner) or package_of(owner) in NAMESPACES

    def hold(self, thing: object, name: str) -> Value:
        """An object that the code has got at."""
        if thing is ABSENT:
            return None
        if self.is_state(thing):
            self.uses.held[id(thing)] = Held(thing, name)
            return None
        is_mem0 = is_a(thing, "mem0.memory", "Memory", "AsyncMemory")
        if is_mem0 and package_of(attribute(thing, "update")) not in OURS:
            return Part(Place("client", (MEM0, id(thing)), name))
        if is_mem0 or (package_of(thing) in OURS and not isinstance(thing, type | ModuleType)):
            self.uses.guarded = True
            return None
        is_code = isinstance(thing, ModuleType | type) or inspect.isroutine(thing)
        if package_of(thing) in verbs.DATABASES and not is_code:
            return Part(Place("client", id(thing), name))
        return Held(thing, name)

    def follows(self, thing: object) -> bool:
        return is_users(thing) or package_of(thing) == self._home

    def note(self, place: Place, how: verbs.How, item: Text | None = None) -> None:
        if item and UNIQUE in item.arguments:
            if place.kind != "table":
                return  # Nobody else has that item.
            item = replace(item, arguments=tuple(n for n in item.arguments if n != UNIQUE))
        if place.kind in ("file", "table", "client") or not _CACHE.search(place.name):
            self.uses.accesses.append(Access(place, how, item, self.has_set_a_field))

    def call(self, callee: Held, args: list[Value] | None, named: dict[str, Value]) -> Value:
        """`args` is None for the call that the framework makes."""
        function, bound, is_cached = callee.value, list[Value](), False
        while isinstance(function, MethodType | partial) or _is_decorated(function):
            if isinstance(function, MethodType):
                owner = callee.name.rpartition(".")[0] or "self"
                bound, function = [self.hold(function.__self__, owner), *bound], function.__func__
            elif isinstance(function, partial):
                bound = [*(self.hold(one, "its argument") for one in function.args), *bound]
                named = {k: self.hold(one, k) for k, one in function.keywords.items()} | named
                function = function.func
            else:
                is_cached |= attribute(function, "cache_info") is not ABSENT
                function = function.__wrapped__
            if not self._stack:
                self._home = package_of(function)
        if package_of(function) in OURS:
            self.uses.guarded |= not isinstance(function, type)
        elif not self.follows(function):
            return self.call_library(function, callee.name, args or [])
        elif isinstance(function, type):
            return self._make(function, args or [], named)
        elif isinstance(function, FunctionType):
            result = self.run(function, [*bound, *(args or ())], named, first=args is None)
            return kept(result) if is_cached else result
        elif isinstance(method := attribute(function, "__call__"), MethodType):
            return self.call(Held(method, f"{callee.name}.__call__"), args, named)
        return None

    def _make(self, kind: type, args: list[Value], named: dict[str, Value]) -> Value:
        made, start = Made(kind, dict(named)), attribute(kind, "__init__")
        is_written = isinstance(start, FunctionType) and start.__code__.co_filename != "<string>"
        if is_written and self.follows(start):  # A dataclass's is generated.
            self.run(start, [made, *args], named)
        new = attribute(kind, "__new__")
        is_single = is_users(type(kind)) or (isinstance(new, FunctionType) and is_users(new))
        return kept(made) if is_single else made

    def call_library(self, function: object, name: str, args: list[Value]) -> Value:
        package, verb = package_of(function), name.rpartition(".")[2]
        if package in verbs.DATABASES:
            where = "".join(as_text(one).pattern for one in args[:1])
            return Part(Place("client", (package, where), package.lstrip("_")))
        if f"{package}.".startswith(self._framework.packages):
            self.uses.given_store |= verb == "get_store"
            return Text(source="run") if verb == "get_runtime" else None
        if package == "uuid" and verb in ("uuid1", "uuid4", "uuid7"):
            return Text(arguments=(UNIQUE,))
        if package in verbs.WEB and isinstance(function, type):
            return Held(function, name)
        if not (verbs.is_pure(package) or verbs.only_fetches(package, verb)) or verb == "system":
            self.uses.unseen[f"calls {name}"] = None
        return Text(arguments=arguments_in(*args))

    def run(
        self,
        function: FunctionType,
        args: list[Value],
        named: dict[str, Value],
        *,
        first: bool = False,
    ) -> Value:
        if function.__code__ in self._stack:
            return None
        self._calls += 1
        definition = definition_of(function)
        if definition is None or len(self._stack) >= _DEPTH or self._calls > _CALLS:
            why = "calls more code than we follow" if definition else "has code with no source"
            self.uses.unseen[why] = None
            return None
        names = [one.arg for one in (*definition.args.posonlyargs, *definition.args.args)]
        defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
        defaults |= function.__kwdefaults__ or {}
        given = dict(zip(names, args, strict=False)) | named
        for name in (*names, *(one.arg for one in definition.args.kwonlyargs)):
            default = defaults.get(name)
            if name in given:
                continue
            if first and (name in (self._arguments or ()) or default is None):
                given[name] = self._from_the_framework(name)
            else:
                given[name] = self.hold(default, name)
        if first and definition.args.kwarg:
            given[definition.args.kwarg.arg] = Text(source="args", arguments=("args",))
        self._module = self._module or module_of(function)
        frame = Frame(self, function, given, is_outermost=not self._stack)
        self._stack.append(function.__code__)
        if isinstance(definition, ast.Lambda):
            frame.result = frame.value(definition.body)
        else:
            frame.values(definition.body)
        self._stack.pop()
        return frame.result

    def _from_the_framework(self, name: str) -> Text:
        if name in (self._arguments or ()):
            return Text("*", name, (name,), name)
        return Text("*", _INJECTED.get(name, "run"), ("run",))


def _is_decorated(function: object) -> bool:
    return inspect.getattr_static(function, "__wrapped__", None) is not None
