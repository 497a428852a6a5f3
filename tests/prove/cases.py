"""The small cases whose every schedule is run.

Keys `a` and `b` live in the ledger alone; `x` and `y` are items of a wrapped store. A script is
a list of calls, named as in `model.Rules`. Each event happens once, at any point of the schedule.
"""

from dataclasses import dataclass, field

from tests.prove.model import COUNT


@dataclass(frozen=True)
class Case:
    scripts: dict
    before: tuple = ()
    """Calls made before the race, by a view of its own."""
    events: tuple = ()
    views: str = "apart"
    """Or "one name", "one session", "one object" (shared by threads) or "saved"."""
    store_fails: dict = field(default_factory=dict)
    """For ana's process."""
    deletes_first: bool = False
    """The store replaces an item in two steps."""
    interrupted: tuple = ()
    """A key and a value: a writer died before the race, between the ledger and the store."""
    options: dict = field(default_factory=dict)


def rewrite(key, value):
    return [("read", key), ("write", key, value)]


def mend(key, change):
    return [("read", key), ("mend", key, change)]


def holding(*keys):
    return tuple(("write", key, f"old-{key};") for key in keys)


def publish(first, second, by):
    return ("publish", (first, f"{by}-1;"), (second, f"{by}-2;"))


def skew(reads, key):
    return [*(("read", each) for each in reads), ("commit", reads, ((key, "off;"),))]


KILL, TIME = ("kill", "ana"), ("let_time_pass",)
CUT_OFF, LOSE_REPLY, LOSE_LOCK = ("cut_off", "ana"), ("lose_reply", "ana"), ("lose_lock", "ana")


def _on_any_keys(k, j):
    """Cases that run once on plain keys and once on a store's."""
    one, both = holding(k), holding(k, j)
    race = {"ana": rewrite(k, "ana;"), "bob": rewrite(k, "bob;")}
    appends = {"ana": [("append", k, "ana;")], "bob": [("append", k, "bob;")]}
    leased = [("lease", k), *rewrite(k, "ana;"), ("release", k)]
    watched = {"ana": [publish(k, j, "ana")], "bob": [("snapshot", (k, j))]}
    counter, adds = (("write", k, "5\nold\n"),), mend(k, "ana\n")
    anew = [("write", k, "0\nold\n")]
    return {
        "two repairers": Case({"ana": adds, "bob": mend(k, "bob\n")}, counter),
        "repair and a second peer": Case(
            {"ana": adds, "bob": [("append", k, "bob\n"), ("append", k, "again\n")]}, counter
        ),
        "repair and an increment": Case({"ana": adds, "bob": mend(k, COUNT)}, counter),
        "two increments never merge": Case({name: mend(k, COUNT) for name in race}, counter),
        "repair of an increment, and another": Case(
            {"ana": mend(k, COUNT), "bob": [("append", k, "bob\n"), *mend(k, COUNT)]}, counter
        ),
        "repair and a forget": Case({"ana": adds, "bob": [("forget", k), *anew]}, counter),
        "repair, and then a forget": Case(
            {"ana": adds, "bob": [("append", k, "bob\n"), ("forget", k), *anew]},
            counter,
        ),
        "two writers": Case(race, one),
        "two creators": Case(race),
        "create if absent": Case({name: [("create", k, f"{name};")] for name in race}),
        "equal increments": Case({name: rewrite(k, "6") for name in race}, one),
        "bare retry": Case({**race, "ana": [*race["ana"], ("write", k, "ana;")]}, one),
        "same content": Case({**race, "bob": rewrite(k, f"old-{k};")}, one),
        "append, then overwrite": Case(
            {**appends, "ana": [("read", k), *appends["ana"], ("write", k, "whole;")]}, one
        ),
        "twins by name": Case(race, one, views="one name"),
        "twins by session": Case(race, one, views="one session"),
        "threads on one view": Case(race, one, views="one object"),
        "forget": Case({**race, "bob": [("forget", k)]}, one),
        "forget and recreate": Case({**race, "bob": [("forget", k), ("write", k, "bob;")]}, one),
        "purge": Case({"ana": rewrite(k, f"old-{k};ana;"), "bob": [("purge", k)]}, one),
        "publish and snapshot": Case(watched, both),
        "publish and scan": Case({**watched, "bob": [("scan", (k, j))]}, both),
        "crossed publishes": Case({**watched, "bob": [publish(j, k, "bob")]}, both),
        "write skew": Case({"ana": skew((k, j), k), "bob": skew((k, j), j)}, both),
        "phantom": Case(
            {"ana": [("claim", (k, j), k, "ana;")], "bob": [("claim", (k, j), j, "bob;")]}
        ),
        "lease runs out": Case({"ana": leased, "bob": [("lease", k)]}, one, (TIME,)),
        "lease and a writer": Case({**appends, "ana": leased}, one, (TIME,)),
        "killed lease holder": Case({**appends, "ana": leased[:1]}, one, (KILL, TIME)),
        "expiry": Case(appends, (("write_ttl", k, "brief;"),), (TIME,)),
        "expiry and a stale writer": Case(
            {"ana": race["ana"], "bob": [("read", k)]}, (("write_ttl", k, "brief;"),), (TIME,)
        ),
        "expiry and a listing": Case(
            {"ana": [("listing", (k, j))]}, (("write_ttl", k, "brief;"),), (TIME,)
        ),
        "killed writer": Case(race, one, (KILL,)),
        "killed creator": Case(appends, (), (KILL,)),
        "killed forgetter": Case({**race, "ana": [("forget", k)]}, one, (KILL,)),
        "killed publisher": Case(watched, both, (KILL,)),
        "killed writer, then expiry": Case(
            {"ana": [("write_ttl", k, "brief;")], "bob": [("read", k)]}, (), (KILL, TIME)
        ),
        "lost reply": Case(appends, one, (LOSE_REPLY,)),
        "lost reply to a lease": Case({"ana": leased, "bob": [("lease", k)]}, one, (LOSE_REPLY,)),
        "ledger goes away": Case(appends, one, (CUT_OFF,)),
        "ledger goes away from a saved view": Case(race, one, (CUT_OFF,), views="saved"),
        "ledger goes away in a purge": Case({"ana": [("purge", k)]}, one, (CUT_OFF,)),
        "retention": Case(
            {"ana": race["ana"], "bob": [("append", k, "bob;"), ("sweep",)]},
            one,
            options={"versions": 1},
        ),
    }


def _on_plain_keys():
    names = ("ana", "bob", "cy")
    return {
        "three writers": Case({name: rewrite("a", f"{name};") for name in names}, holding("a")),
        "three appenders": Case({name: [("append", "a", f"{name};")] for name in names}),
        "three threads on one view": Case(
            {"ana": rewrite("a", "ana;"), "bob": [("read", "a")], "cy": [("append", "a", "cy;")]},
            holding("a"),
            views="one object",
        ),
        "three transactions": Case(
            {"ana": skew(("a", "b"), "a"), "bob": skew(("a", "b"), "b"), "cy": [("forget", "a")]},
            holding("a", "b"),
        ),
    }


def _on_a_store():
    one, both = holding("x"), holding("x", "y")
    race = {"ana": rewrite("x", "ana;"), "bob": rewrite("x", "bob;")}
    appends = {"ana": [("append", "x", "ana;")], "bob": [("append", "x", "bob;")]}
    watched = {"ana": [publish("x", "y", "ana")], "bob": [("snapshot", ("x", "y"))]}
    mixed = {"ana": [publish("a", "x", "ana")], "bob": [("append", "a", "bob;")]}
    edit, delete = ("edit_outside", "x", "editor;"), ("edit_outside", "x", None)
    alone = {"ana": race["ana"], "bob": [("read", "x")]}
    down = {"x": "before"}
    return {
        "three views": Case({**appends, "cy": [("read", "x")]}, one),
        "adoption": Case(race, (edit,)),
        "outside edit": Case(alone, one, (edit,)),
        "outside delete": Case(alone, one, (delete,)),
        "outside edit and appends": Case(appends, one, (edit,)),
        "outside edit in a publish": Case(watched, both, (("edit_outside", "y", "editor;"),)),
        "outside edit and a kill": Case({"ana": race["ana"]}, one, (edit, KILL)),
        **{
            f"store fails {when}": Case(race, one, store_fails={"x": when})
            for when in ("before", "between", "after")
        },
        "killed between delete and add": Case(appends, one, (KILL,), deletes_first=True),
        "store fails a creator": Case(appends, store_fails={"x": "after"}),
        "store fails in a publish": Case(watched, both, store_fails={"y": "before"}),
        "store fails, writer killed": Case(appends, one, (KILL,), store_fails={"x": "after"}),
        "store fails, ledger goes away": Case(appends, one, (CUT_OFF,), store_fails=down),
        "store fails, retention": Case(
            {**appends, "bob": [("sweep",)]}, one, store_fails=down, options={"versions": 1}
        ),
        "mixed publish": Case(mixed, holding("a", "x"), (KILL,)),
        "mixed publish, store fails": Case(mixed, holding("a", "x"), store_fails=down),
        "mixed publish, outside edit": Case(mixed, holding("a", "x"), (edit,)),
        "two finishers": Case(race, one, interrupted=("x", "cut short;")),
        "killed finisher": Case(alone, one, (KILL,), interrupted=("x", "cut short;")),
        "lost lock": Case(appends, one, (LOSE_LOCK,)),
        "lost lock in a forget": Case({**appends, "ana": [("forget", "x")]}, one, (LOSE_LOCK,)),
        "finisher loses its lock": Case(
            {**appends, "ana": [("read", "x")]}, one, (LOSE_LOCK,), interrupted=("x", "cut short;")
        ),
        "lost lock, then two writes": Case(
            {**appends, "bob": [*appends["bob"], ("append", "x", "again;")]}, one, (LOSE_LOCK,)
        ),
        **{
            f"lost lock, store fails {when}": Case(
                {**appends, "bob": [("read", "x")]}, one, (LOSE_LOCK,), store_fails={"x": when}
            )
            for when in ("before", "after")
        },
        "lost lock, then killed": Case(appends, one, (LOSE_LOCK, KILL)),
    }


CASES = {
    **{f"keys: {name}": case for name, case in (_on_any_keys("a", "b") | _on_plain_keys()).items()},
    **{f"store: {name}": case for name, case in (_on_any_keys("x", "y") | _on_a_store()).items()},
}

LARGE = {
    "keys: expiry",
    "keys: lease and a writer",
    "keys: ledger goes away from a saved view",
    "keys: repair, and then a forget",
    "keys: three threads on one view",
    "keys: three transactions",
    "store: expiry",
    "store: finisher loses its lock",
    "store: lease and a writer",
    "store: ledger goes away from a saved view",
    "store: lost lock in a forget",
    "store: lost lock, store fails after",
    "store: lost lock, store fails before",
    "store: lost lock, then killed",
    "store: lost lock, then two writes",
    "store: outside edit and appends",
    "store: repair, and then a forget",
    "store: threads on one view",
    "store: three views",
    "store: twins by session",
}
"""Left to the full run."""
