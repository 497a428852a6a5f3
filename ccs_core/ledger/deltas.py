"""A value, written as the pieces that it shares with another and the bytes in between.

A delta is a run of records. Each is three unsigned 32-bit numbers, big-endian, and some bytes:
how many bytes follow, and then the offset and the length of the piece of the base that comes next.
"""

import struct
from collections.abc import Iterator

_RECORD = struct.Struct(">III")
_PROBE = 32
_SEARCHES = 256


def delta(value: bytes, base: bytes) -> bytes | None:
    """None unless it is at most half of the value's size."""
    records: list[bytes] = []
    size = done = expected = skip = 0
    tail = _shared(value, len(value), base, len(base), min(len(value), len(base)), back=True)
    end = len(value) - tail
    for _ in range(_SEARCHES):
        at = done + skip
        if at + _PROBE > end or size + skip > 2 * len(value) // 3:
            break
        probe = value[at : at + _PROBE]
        found = base.find(probe, expected)
        if found < 0 and (found := base.find(probe, 0, expected + _PROBE)) < 0:
            skip = 2 * skip + _PROBE
            continue
        before = _shared(value, at, base, found, min(skip, found), back=True)
        after = _shared(value, at, base, found, min(end - at, len(base) - found))
        own = value[done : at - before]
        records += _RECORD.pack(len(own), found - before, before + after), own
        size += _RECORD.size + len(own)
        done, expected, skip = at + after, found + after, 0
    if size + _RECORD.size + end - done > len(value) // 2:
        return None
    return b"".join([*records, _RECORD.pack(end - done, len(base) - tail, tail), value[done:end]])


def restore(delta: bytes, base: bytes) -> bytes:
    pieces: list[bytes | memoryview] = []
    for own, offset, length in _records(delta):
        pieces += own, memoryview(base)[offset : offset + length]
    return b"".join(pieces)


def restored_size(delta: bytes) -> int:
    return sum(len(own) + length for own, _, length in _records(delta))


def _records(delta: bytes) -> Iterator[tuple[bytes, int, int]]:
    at = 0
    while at < len(delta):
        own, offset, length = _RECORD.unpack_from(delta, at)
        at += _RECORD.size + own
        yield delta[at - own : at], offset, length


def _shared(a: bytes, i: int, b: bytes, j: int, most: int, *, back: bool = False) -> int:
    """How many bytes are the same from `a[i]` and `b[j]` on, or with `back`, up to them."""
    same, step, growing, view = 0, 64, True, memoryview(b)
    while step and same < most:
        more = min(step, most - same)
        start = -same - more if back else same
        if a.startswith(view[j + start : j + start + more], i + start):
            same += more
        else:
            growing = False
        step = step * 8 if growing else more // 2 or int(a[i + start] == b[j + start])
    return same
