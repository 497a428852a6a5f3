"""The rules as one sequential program, and a search for an order of calls that obeys them.

It shares no code with the library. A key's `stamp` stands for its version.
"""

from copy import copy
from functools import lru_cache
from typing import NamedTuple

UNKNOWN = "unknown"
"""The caller died, or was told that the call may have happened."""
FAILED = "failed"
"""The caller was told that nothing was written."""


COUNT = "+1"


def changed(text, change):
    """The text starts with a line of one digit. A change is `COUNT`, or a line to add."""
    text = text or "0\n"
    return f"{int(text[0]) + 1}{text[1:]}" if change == COUNT else text + change


class Call(NamedTuple):
    view: str
    op: str
    arguments: tuple
    result: object
    after: frozenset
    """The calls that had ended when this one began."""


class Rules:
    def __init__(self):
        self.values, self.stamps, self.seen, self.leases, self.believed = {}, {}, {}, {}, {}
        self.mortal, self.forgets, self.copies = {}, {}, {}

    def after(self, call):
        """The next state, and what the call must return."""
        rules = copy(self)
        vars(rules).update({name: dict(table) for name, table in vars(self).items()})
        return rules, getattr(rules, call.op)(call.view, *call.arguments)

    def _put(self, key, value):
        if self.values.get(key) != value:
            self.values[key], self.stamps[key] = value, self.stamps.get(key, 0) + 1
            self.forgets[key] = self.forgets.get(key, 0) + (value is None)

    def _see(self, view, key):
        self.seen[view, key] = self.stamps.get(key, 0)

    def _stale(self, view, key):
        return self.seen.get((view, key)) not in (None, self.stamps.get(key, 0))

    def _barred(self, view, key):
        if self.believed.get((view, key)):
            return None if self.leases.get(key) == view else "fenced"
        return "lease_unavailable" if key in self.leases else None

    def read(self, view, key):
        self._see(view, key)
        self.copies[view, key] = self.values.get(key), self.forgets.get(key, 0)
        return self.values.get(key)

    def snapshot(self, view, keys):
        return tuple(self.read(view, key) for key in keys)

    scan = snapshot

    def listing(self, view, keys):
        return tuple(key for key in keys if self.values.get(key) is not None)

    def commit(self, view, reads, writes, mortal=False):
        for key, value in writes:
            if barred := self._barred(view, key):
                return barred
            if self._stale(view, key) and (value, self.values.get(key)) != (None, None):
                return "stale_view"
        if any(self._stale(view, key) for key in reads):
            return "stale_view"
        for key, value in writes:
            self._put(key, value)
            self._see(view, key)
            self.mortal[key] = mortal
        return "ok"

    def claim(self, view, keys, key, value):
        """Write `key` in a transaction that found none of `keys` in a listing."""
        return "taken" if self.listing(view, keys) else self.write(view, key, value)

    def publish(self, view, *writes):
        return self.commit(view, (), writes)

    def write(self, view, key, value):
        return self.publish(view, (key, value))

    def write_ttl(self, view, key, value):
        return self.commit(view, (), [(key, value)], mortal=True)

    def forget(self, view, key):
        return self.write(view, key, None)

    purge = forget

    def create(self, view, key, value):
        if self.values.get(key) is not None:
            return "version_conflict"
        self._see(view, key)
        return self.write(view, key, value)

    def append(self, view, key, text):
        if barred := self._barred(view, key):
            return barred
        current = self.seen.get((view, key)) == self.stamps.get(key, 0)
        self._put(key, (self.values.get(key) or "") + text)
        if current:
            self._see(view, key)
        return "ok"

    def mend(self, view, key, change):
        """Make a change to what was read, and write each repair that a refusal gives."""
        (read, forgets), now = self.copies[view, key], self.values.get(key)
        both_count = change == COUNT and changed(read, COUNT)[0] != changed(now, COUNT)[0]
        both_create = read is None and now is not None
        if forgets != self.forgets.get(key, 0) or both_count or both_create:
            return "stale_view"
        self._put(key, changed(now, change))
        self._see(view, key)
        return "ok"

    def lease(self, view, key):
        if key in self.leases:
            return "lease_unavailable"
        self.leases[key], self.believed[view, key] = view, True
        return "ok"

    def release(self, view, key):
        self.believed[view, key] = False
        if self.leases.get(key) == view:
            del self.leases[key]
        return "ok"

    def sweep(self, view):
        return "ok"

    def edit_outside(self, _, key, value):
        self._put(key, value)
        return "ok"

    def let_time_pass(self, _):
        self.leases = {}
        for key in [key for key, mortal in self.mortal.items() if mortal]:
            self._put(key, None)
        self.mortal = {}
        return "ok"


@lru_cache(maxsize=4096)
def explainable(calls):
    """Whether the calls could have happened one at a time, each between its start and its end."""
    needed = {n for n, call in enumerate(calls) if call.result not in (UNKNOWN, FAILED)}
    possible = needed | {n for n, call in enumerate(calls) if call.result == UNKNOWN}

    def search(rules, done):
        if needed <= done:
            return True
        for n in possible - done:
            too_late = any(n in calls[other].after for other in done)
            if calls[n].after & needed <= done and not too_late:
                following, result = rules.after(calls[n])
                if calls[n].result in (result, UNKNOWN) and search(following, done | {n}):
                    return True
        return False

    return search(Rules(), frozenset())
