"""Values that a user's store holds and a ledger can't: too large, too deep, or not JSON data.

The ledger gets the value's hash, so versions and staleness work as for any other, and in place of
the value a note such as `{"not kept": "The value's size is past the limit …"}`. `Payload.plain()`
gives that note, so it is all that a diff or a merge ever meets. `Payload.value()` gives the real
value while the payload is one that this process has just read from the store, or is about to write.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from types import FunctionType, ModuleType
from typing import Any, NoReturn, Self

from ccs_core.protocol import values
from ccs_core.protocol.errors import InvalidInput, LimitExceeded

ONLY_COPY = values.Limits(value_bytes=2**29)
"""For a value that is in no store, and that the ledger must keep if it can."""


class Unkept(values.Payload):
    """Compares and is stored as its three fields. Only this process has the value itself."""

    original: Any
    restless = False
    """No two loads of it agree."""

    @property
    def blind_to(self) -> str | None:
        """Why the hash might miss a change, if it might."""
        import pickle

        try:
            pickle.dumps(self.original)
        except RecursionError:
            pass
        except Exception as error:
            return str(error)
        if type(self.original) is object:
            return "it is a bare object"
        return "it differs each time it is loaded" if self.restless else None

    @classmethod
    def of(cls, original: object, digest: str, why: InvalidInput | str) -> Self:
        reason = str(why).removesuffix(values.USE_JSON).rstrip()[:400]
        payload = cls(
            values.UNKEPT,
            values.utf8(values.canonical({"not kept": reason, "hash": digest[:8]})),
            digest,
        )
        payload.original = original
        return payload

    def value(self) -> Any:
        try:
            return deepcopy(self.original)
        except Exception:  # It holds a lock or a connection, or is too deep.
            return self.original


class Unread(values.Payload):
    """A file too large to load. It has a version and can be deleted, but asking for it raises."""

    @classmethod
    def of(cls, stamp: object, why: LimitExceeded) -> Self:
        return cls(*Unkept.of(None, _fingerprint(stamp), why))

    def plain(self) -> NoReturn:
        raise LimitExceeded(super().plain()["not kept"])


def encode_any(value: object, limits: values.Limits) -> values.Payload:
    """Like `encode`, but a value that it would reject is hashed."""
    try:
        return values.encode(value, limits)
    except LimitExceeded as why:
        return Unkept.of(value, _usual_digest(value) or _fingerprint(value), why)
    except InvalidInput as why:
        return Unkept.of(value, _fingerprint(value), why)


def _usual_digest(value: object) -> str | None:
    """What `encode` gives under wider limits, so that processes whose limits differ agree."""
    if isinstance(value, str):
        return values.digest_of("text", values.utf8(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return values.digest_of("bytes", bytes(value))
    with suppress(TypeError, ValueError, RecursionError):
        return values.digest_of("json", values.utf8(values.canonical(value)))
    return None


def _fingerprint(value: object) -> str:
    """A hash of any object's content that is the same for its copies, in any process.

    Neither `repr` nor a pickle is: one holds addresses, the other a set's order. This keeps its own
    stack, since the value may be deeper than Python's, and hashes a part that recurs only once.
    """
    known: dict[int, tuple[object, bytes]] = {}  # Holds each part, so that no id is used again.
    stack: list[tuple[object, bytes, Iterator[object], list[bytes]]] = []
    stack.append((None, b"", iter([value]), []))
    while True:
        whole, label, parts, hashes = stack[-1]
        for part in parts:
            if id(part) not in known:
                known[id(part)] = part, b"itself"
                own, inner = _split(part)
                stack.append((part, own, iter(inner), []))
                break
            hashes.append(known[id(part)][1])
        else:
            stack.pop()
            unordered = type(whole) is dict or isinstance(whole, set | frozenset)
            digest = hashlib.sha256(label + b"".join(sorted(hashes) if unordered else hashes))
            if not stack:
                return digest.hexdigest()[:32]
            known[id(whole)] = whole, digest.digest()
            stack[-1][3].append(digest.digest())


def _split(value: Any) -> tuple[bytes, list[object]]:
    """An object's own bytes, and the objects in it. A custom one is taken apart as pickle would."""
    kind = type(value)
    label = values.utf8(f"{kind.__qualname__}\0")
    if kind in (bytes, bytearray, memoryview):
        return label + bytes(value), []
    if value is None or kind in (str, bool, int, float):
        return label + values.utf8(hex(value) if kind is int else str(value)), []
    if kind in (list, tuple):
        return b"list\0", list(value)
    if kind is dict:
        return label, list(value.items())
    if isinstance(value, set | frozenset):
        return label, list(value)
    if isinstance(value, type | FunctionType | ModuleType):
        return label + values.utf8(value.__name__), []
    try:
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return label + values.utf8(reduced), []
        return label, [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])]
    except Exception:  # It shows nothing of its state, so it goes by its type.
        return label, []
