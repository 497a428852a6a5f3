"""A store's (namespace, key) as one name: ("team", "notes") and "plan" are `team.notes/plan`."""

from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

Namespace = tuple[str, ...]

_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", ".": "%2E"})


@lru_cache(maxsize=1024)
def _joined(namespace: Namespace) -> str:
    return ".".join(label.translate(_ESCAPES) for label in namespace)


def item_name(namespace: Iterable[str], key: str) -> str:
    return f"{_joined(tuple(namespace))}/{key}"


def split_name(name: str) -> tuple[Namespace, str]:
    labels, _, key = name.partition("/")
    return tuple(map(unquote, labels.split("."))) if labels else (), key


def name_prefixes(namespace: Iterable[str]) -> tuple[str, ...]:
    """What the names in a namespace, and those in the namespaces below it, start with."""
    joined = _joined(tuple(namespace))
    return (f"{joined}/", f"{joined}.") if joined else ("",)
