"""Judge the logged calls of many processes against the ledger's final history.

The history gives each key's order of versions, and each version must belong to exactly one call.
That fixes which calls come before which: a version's writer before its readers, and those before
the next writer. Real time adds: a call that ended before those that began later. If these
constraints have no cycle, one serial order explains every call. That is strict serializability,
and so also linearizability of each key. A call of unknown outcome counts if its version is there.
"""

import json
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from math import inf

from tests.prove import Violation, require
from tests.prove.client import updated

LOST = "no acknowledged write is lost"
CAUSE = "no refusal without a cause"
_WRITES = ("write", "cas", "append", "update", "forget")
_CLOCK_GRAIN = 0.01


def load(folder):
    """Each call's last entry. A view's calls are in the order in which it made them."""
    lines = (line for log in sorted(folder.glob("*.log")) for line in log.read_text().split("\n"))
    entries = (json.loads(line) for line in lines if line.endswith("}"))
    return list({entry["id"]: entry for entry in entries}.values())


def check(calls, histories):
    """`histories` maps each key to its (version, value, writer) triples, oldest first."""
    keys = {key: _Key(history) for key, history in histories.items()}
    views = defaultdict(list)
    for call in calls:
        views[call["view"]].append(call)
    for its_calls in views.values():
        seen = {}
        for call in its_calls:
            _follow(call, seen, keys)
    for name, key in keys.items():
        for version in key.values.keys() - key.writers.keys() - {0}:
            raise Violation("one writer for each version", f"no call wrote {name} v{version}")
    _check_leases(calls)
    _check_order(calls, keys)
    return Counter(call["status"] for call in calls)


class _Key:
    def __init__(self, history):
        self.values = {0: None} | {version: value for version, value, _ in history}
        self.previous = {later: earlier for earlier, later in pairwise(self.values)}
        self.writers, self.readers = {}, defaultdict(list)
        self.unclaimed = defaultdict(list)
        for version, _, writer in reversed(history):
            self.unclaimed[writer].append(version)

    def read(self, call, version):
        require(version in self.values, LOST, f"{call} saw v{version}, which is gone")
        self.readers[version].append(call["id"])

    def claim(self, call, name):
        """The version that this call wrote, if any: its view's next, if that has its value."""
        waiting = self.unclaimed[call["view"]]
        acknowledged = call.get("got", {}).get(name, [None])[0]
        if not waiting or acknowledged not in (None, waiting[-1]):
            return None
        before = self.values[self.previous[waiting[-1]]]
        if self.values[waiting[-1]] != _value(call, before):
            return None
        self.writers[waiting[-1]] = call["id"]
        return waiting.pop()


def _value(call, before):
    match call["op"]:
        case "append":
            return (before or "") + call["id"]
        case "update":
            return updated(before, call["id"])
        case "forget":
            return None
    return call["id"]


def _follow(call, seen, keys):
    """Check one call against what its view had seen, and note what the view has seen after it."""
    status = call["status"]
    if call["op"] == "read" and status == "ok":
        for name, (version, value) in call["got"].items():
            keys[name].read(call, version)
            require(keys[name].values[version] == value, "one writer for each version", call)
            seen[name] = version
    elif status in ("stale_view", "version_conflict"):
        name, current = call["about"]
        require(current is not None and "lease" not in call, CAUSE, call)
        keys[name].read(call, current)
        require(not _may_follow(call, seen.get(name), current, keys[name]), CAUSE, call)
    elif call["op"] in _WRITES and status in ("ok", "unknown"):
        _follow_write(call, seen, keys)


def _follow_write(call, seen, keys):
    written = {name: keys[name].claim(call, name) for name in call["keys"]}
    if call["status"] == "unknown" and not any(written.values()):
        return
    for name in call.get("reads", ()):
        keys[name].read(call, seen[name])
    for name, version in written.items():
        key = keys[name]
        if version is None and call["op"] == "forget":  # It was gone already.
            version, _ = call["got"][name]
            key.read(call, version)
            require(key.values[version] is None, LOST, call)
            seen[name] = version
            continue
        require(version, LOST if call["status"] == "ok" else "no torn publish", call)
        before = key.previous[version]
        fresh = _may_follow(call, seen.get(name), before, key)
        require(fresh, LOST, f"{call} replaced v{before}, having seen v{seen.get(name)}")
        if call["op"] not in ("append", "update") or seen.get(name) == before:
            seen[name] = version


def _may_follow(call, seen, version, key):
    if call["op"] == "cas":
        return call["expected"] == version or (not call["expected"] and key.values[version] is None)
    gone = call["op"] == "forget" and key.values[version] is None
    return gone or call["op"] in ("append", "update") or seen in (None, version)


def _check_leases(calls):
    spans, last = defaultdict(list), {}
    for call in calls:
        if call["op"] == "lease" and call["status"] in ("ok", "unknown"):
            span = last[call["view"]] = [call["start"], call.get("end", inf) + call["ttl"]]
            spans[call["keys"][0]].append(span)
        elif call["op"] == "release" and call["status"] == "ok":
            last[call["view"]][1] = call["end"]
    for call in calls:
        lease = call.get("lease")
        if call["status"] == "lease_unavailable":
            start, end = call["start"] - _CLOCK_GRAIN, call["end"]
            held = any(since < end and start < until for since, until in spans[call["about"][0]])
            require(held, CAUSE, call)
        elif call["status"] == "fenced":
            lasted = call["end"] - lease["since"] if lease else None
            require(lease and lasted + _CLOCK_GRAIN >= lease["ttl"], CAUSE, call)
        elif lease and lease["overtaken"]:
            require(call["status"] != "ok", "a holder that lost its lease is fenced", call)


def _check_order(calls, keys):
    before = defaultdict(list)  # Each node's predecessors.
    for key in keys.values():
        for version, earlier in key.previous.items():
            before[key.writers[version]] += key.readers[earlier]
        for version, writer in key.writers.items():
            if earlier := key.previous[version]:
                before[writer].append(key.writers[earlier])
            for reader in key.readers[version]:
                before[reader].append(writer)
    # Real time as a chain of instants, which takes two edges for each call instead of thousands.
    moments = [(call["start"], False, call["id"]) for call in calls]
    ended = (call for call in calls if call["status"] != "unknown" or call.get("settled"))
    moments += [(call["end"], True, call["id"]) for call in ended]
    instant = 0
    for _, is_end, name in sorted(moments):
        if is_end:
            instant += 1
            before[instant] = [instant - 1, name]
        else:
            before[name].append(instant)
    graph = {node: [other for other in others if other != node] for node, others in before.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        by_name = {call["id"]: call for call in calls}
        cycle = "".join(f"\n  {by_name[node]}" for node in error.args[1] if node in by_name)
        raise Violation(
            "calls are strictly serializable", f"each precedes the next:{cycle}"
        ) from None
