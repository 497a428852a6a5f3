"""The objects that a function holds: in its closure, its globals, its `self`, or its helpers'."""

import inspect
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

ABSENT: Any = object()
OURS = ("ccs_core", "ccs_adapters")
NAMESPACES = ("types", "starlette", "fastapi")
"""Packages with objects on which apps hang their own things."""
_LIBRARIES = tuple(f"{os.sep}{name}-packages{os.sep}" for name in ("site", "dist"))
_STANDARD = os.path.dirname(os.__file__) + os.sep
_ITEMS = 64
"""How far into a collection we look. One of agents or stores is short, and one of data is not."""
_STEPS = 2000


def module_of(thing: object) -> str:
    """Where a function or class was defined. For any other object, where its class was."""
    kind = type(thing)
    if isinstance(thing, MethodType):
        return module_of(thing.__func__)
    if isinstance(thing, FunctionType):  # `wraps` changes `__module__`.
        return str(thing.__globals__.get("__name__"))
    if issubclass(kind, ModuleType):
        return str(vars(thing).get("__name__"))
    named = issubclass(kind, type) or inspect.isbuiltin(thing)
    return str(getattr(thing if named else kind, "__module__", None) or "builtins")


def package_of(thing: object) -> str:
    return module_of(thing).partition(".")[0]


def is_users(thing: object) -> bool:
    """Whether it was defined in the app, as opposed to in an installed library."""
    return _is_users(module_of(thing))


@lru_cache(maxsize=4096)
def _is_users(module: str) -> bool:
    if module.partition(".")[0] in OURS:
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module.partition(".")[0] not in sys.stdlib_module_names
    return not (file.startswith(_STANDARD) or any(part in file for part in _LIBRARIES))


def attribute(owner: object, name: str) -> Any:
    """The attribute, bound if it is a method, or `ABSENT`. No property or `__getattr__` is run."""
    found = inspect.getattr_static(owner, name, ABSENT)
    if isinstance(found, MemberDescriptorType) and not isinstance(owner, type):
        with suppress(AttributeError):
            return found.__get__(owner)
        return ABSENT
    if name not in ("__pydantic_private__", "_state") and found is ABSENT:
        # Where pydantic keeps private attributes, and Starlette those of `app.state`.
        for table in (attribute(owner, "__pydantic_private__"), attribute(owner, "_state")):
            if type(table) is dict and name in table:
                return table[name]
    if isinstance(found, classmethod | staticmethod):
        return found.__get__(None, owner if isinstance(owner, type) else type(owner))
    if isinstance(found, FunctionType) and inspect.getattr_static(type(owner), name, None) is found:
        return MethodType(found, owner)
    return found


def variable(function: FunctionType, name: str) -> Any:
    """What a name that is not local stands for in the function, or `ABSENT`."""
    code = function.__code__
    if name in code.co_freevars and function.__closure__:
        with suppress(ValueError):
            return function.__closure__[code.co_freevars.index(name)].cell_contents
        return ABSENT
    return function.__globals__.get(name, ABSENT)


def reachable(roots: Iterable[object], wanted: Callable[[object], bool]) -> list[Any]:
    """The `wanted` objects that these functions can get at, by the names that they use.

    We follow the app's own code, and that of each root's own library. We never look into what is
    wanted, and we miss whatever is made, or fetched by a library, while the function runs.
    """
    found: dict[int, object] = {}
    seen: dict[tuple[int, int, str], object] = {}
    for root in roots:
        home, limit = package_of(root), len(seen) + _STEPS
        waiting: deque[tuple[object, tuple[str, ...]]] = deque([(root, ())])
        while waiting and len(seen) < limit:
            thing, names = waiting.popleft()
            visit = id(thing), 0 if isinstance(thing, FunctionType) else id(names), home
            if type(thing) in (str, int, float, bool, bytes) or visit in seen:
                continue
            seen[visit] = thing
            if wanted(thing):
                found[id(thing)] = thing
            else:
                waiting += _held_by(thing, names, home)
    return list(found.values())


def _held_by(
    thing: Any, names: tuple[str, ...], home: str
) -> Iterator[tuple[object, tuple[str, ...]]]:
    """Each with the names that the code which holds it may look up on it."""
    kind = type(thing)
    parts: Iterable[object] = ()
    if kind is MethodType:
        function = inspect.unwrap(thing.__func__)
        names = _names(function.__code__) if isinstance(function, FunctionType) else ()
        parts = thing.__func__, thing.__self__
    elif kind is partial:
        names = _names(thing.func.__code__) if isinstance(thing.func, FunctionType) else names
        parts = thing.func, *thing.args, *thing.keywords.values()
    elif kind is FunctionType:
        parts = [vars(thing).get("__wrapped__")]
        if is_users(thing) or package_of(thing) == home:
            names = _names(thing.__code__)
            parts += [variable(thing, name) for name in (*thing.__code__.co_freevars, *names)]
            parts += [*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
    elif kind in (dict, list, tuple):
        with suppress(RuntimeError):  # Another thread is changing it.
            parts = list(islice(thing.values() if kind is dict else thing, _ITEMS))
    elif is_users(thing) or package_of(thing) in NAMESPACES:
        parts = [attribute(thing, name) for name in (*names, "__call__")]
    elif package_of(thing) == home and not issubclass(kind, type | ModuleType):
        parts = list(getattr(thing, "__dict__", {}).values())  # Such as a tool's back end.
    return ((part, names) for part in parts if part is not ABSENT and part is not None)


@lru_cache(maxsize=4096)
def _names(code: CodeType) -> tuple[str, ...]:
    inner = (name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part))
    return tuple(dict.fromkeys([*code.co_names, *inner]))
