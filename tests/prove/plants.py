"""Faults planted in the protocol from outside, to show that the checks can fail.

Each plant wraps one function of the library for the length of a `with` block.
"""

import time
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pkgutil import resolve_name
from typing import NamedTuple
from unittest import mock

from ccs_core.ledger.model import Write
from ccs_core.protocol.seen import Seen

SQLITE_HISTORY, POSTGRES_HISTORY = "a history on SQLite", "a history on PostgreSQL"
LONG_RUN, OPERATIONS = "the long run", "operations"


class Plant(NamedTuple):
    target: str
    wrapper: object
    """Called with the real function, followed by that function's arguments."""
    checks: tuple[str, ...]
    """The cases and histories that must each catch it."""


PLANTS = {}


def _plant(target, *checks):
    def register(wrapper):
        PLANTS[wrapper.__name__.replace("_", " ")] = Plant(f"ccs_core.{target}", wrapper, checks)

    return register


@contextmanager
def planted(name):
    if name is None:
        yield
        return
    target, wrapper, _ = PLANTS[name]
    real = resolve_name(target)
    with mock.patch(target, lambda *args, **options: wrapper(real, *args, **options)):
        yield


@_plant("views.writer.judge", "keys: two writers", SQLITE_HISTORY)
def skip_the_version_check(judge, engine, change, head):
    return judge(engine, replace(change, force=True), head)


@_plant("ledger.ledger.Ledger.commit", "keys: three appenders", SQLITE_HISTORY)
def commit_over_whatever_is_there(commit_, ledger, commit):
    heads = ledger.heads([write.key for write in commit.writes])
    writes = [
        Write(heads[w.key], w.payload, w.op, w.rested_on, w.ttl, w.source_digest, w.standing)
        for w in commit.writes
    ]
    return commit_(ledger, commit._replace(writes=writes))


@_plant("views.writer.judge", "keys: equal increments")
def accept_a_stale_write_that_equals_the_value(judge, engine, change, head):
    return judge(engine, replace(change, force=change.payload == head.payload), head)


@_plant("views.writer.judge", "keys: same content", SQLITE_HISTORY)
def refuse_a_write_over_what_a_peer_wrote(judge, engine, change, head):
    peers = change.caller_saw and change.caller_saw.version and not change.caller_saw.wrote
    return judge(engine, replace(change, caller_saw=Seen(0)) if peers else change, head)


@_plant("views.repairs.propose", "keys: two increments never merge")
def merge_two_equal_increments(propose, base, theirs, mine, file):
    return f"{mine.plain()}\n" if mine == theirs else propose(base, theirs, mine, file)


@_plant("ledger.ledger.Ledger.tombstones", "keys: repair and a forget")
def repair_across_a_forget(*_, after):
    return []


@_plant("views.writer.judge", "keys: repair and a second peer")
def let_a_repair_pass_over_a_second_peer(judge, engine, change, head):
    return judge(engine, replace(change, force=change.caught is not None), head)


@_plant("views.unsaved._is_over", "keys: two increments never merge")
def list_nothing_as_unsaved(*_):
    return True


@_plant("views.lease.Fences.lease_on", "keys: lease runs out", SQLITE_HISTORY)
def drop_the_fence(lease_on, fences, key):
    lease = lease_on(fences, key)
    return lease if lease and lease.holds(key) else None


@_plant("ledger.commits.apply", "keys: forget and recreate")
def reuse_the_version_of_a_tombstone(apply, sql, commit, *rest):
    at = apply(sql, commit, *rest)
    for write in commit.writes:
        if not write.payload.exists:
            where = (write.key, write.version)
            sql.change("DELETE FROM {ccs}history WHERE key = ? AND version = ?", *where)
            sql.change("UPDATE {ccs}heads SET top = top - 1 WHERE key = ? AND top = ?", *where)
    return at


@_plant("views.observations.Observations.caller_saw", "keys: threads on one view")
def let_a_twin_thread_vouch(_, observations, key):
    return observations.newest(key)


@_plant("views.observations.Observations.refused", "keys: bare retry")
def count_a_refusal_as_a_read(_, observations, key, current, repair):
    observations.read({key: current})


@_plant("views.observations.after_write", "keys: append, then overwrite", SQLITE_HISTORY)
def count_an_append_as_a_read(after_write, seen, previous, version, *, whole):
    return after_write(seen, previous, version, whole=True)


@_plant("ledger.ledger.Ledger.commit", "keys: write skew", SQLITE_HISTORY)
def leave_reads_out_of_the_commit(commit_, ledger, commit):
    return commit_(ledger, commit._replace(reads={}))


@_plant("ledger.ledger.Ledger.commit", "keys: phantom")
def leave_listings_out_of_the_commit(commit_, ledger, commit):
    return commit_(ledger, commit._replace(listings={}))


@_plant("ledger.ledger.Ledger.heads", "keys: publish and snapshot", SQLITE_HISTORY)
def read_a_snapshot_key_by_key(heads, ledger, keys):
    found = {}
    for key in keys:
        time.sleep(0.003 if found else 0)  # Room for a peer, which real processes need.
        found |= heads(ledger, [key])
    return found


@_plant("ledger.commits._committed_at", "keys: lost reply", POSTGRES_HISTORY)
def repeat_a_commit_whose_reply_was_lost(*_):
    return None


@_plant("ledger.postgres.Postgres.write", POSTGRES_HISTORY)
def acknowledge_before_the_commit_is_durable(write, database, work, **options):
    return write(database, work, **options | {"durable": False, "shortcut": None})


@_plant("ledger.locks.KeyLocks.hold", "store: store fails after")
def write_through_without_the_lock(*_, **__):
    return nullcontext()


@_plant("sources.write_through.WriteThrough._finish_one", "store: killed writer")
def mark_an_interrupted_write_without_applying_it(_, __, head):
    return [head]


@_plant("ledger.applies.Applies.abort", "store: store fails before")
def keep_a_write_that_the_store_refused(*_):
    return True


@_plant("ledger.applies.Applies._taken_over", "store: lost lock, store fails before")
def take_back_a_write_that_a_peer_has_finished(*_):
    return False


@_plant("ledger.ledger.Ledger.purge", "keys: purge")
def purge_nothing(*_):
    pass


@_plant("ledger.refusals.Refusals.keep", "keys: two writers")
def drop_refused_values(keep, refusals, author, code, writes):
    return ["never kept" for _ in writes]


@_plant("ledger.leases.Leases.release", "keys: lease and a writer", SQLITE_HISTORY)
def never_release_a_lease(*_):
    pass


@_plant("ledger.retention.Sweeper.tick", LONG_RUN)
def never_apply_the_retention(*_):
    pass


@_plant("ledger.witness.Witness.check", OPERATIONS)
def never_notice_a_restore(*_, **__):
    pass


@_plant("ledger.sqlite_file.LedgerFile.check", OPERATIONS)
def never_look_whether_the_file_is_there(*_):
    pass
