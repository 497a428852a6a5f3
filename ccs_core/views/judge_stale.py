"""Decide on a write whose writer has missed a change: pass it, merge it, or offer a repair."""

from collections import Counter

from ccs_core.ledger.model import Head
from ccs_core.protocol.merge import Unmergeable
from ccs_core.protocol.peek import keeps_peer_changes
from ccs_core.protocol.repair import extends, replaced_knowingly
from ccs_core.protocol.seen import Repair, Seen, peer_steps
from ccs_core.protocol.statements import ITEM, clauses
from ccs_core.protocol.values import Payload
from ccs_core.protocol.wording import NO_READ_TOOL
from ccs_core.views.answers import as_refused
from ccs_core.views.change import Change, Verdict
from ccs_core.views.engine import Engine
from ccs_core.views.repairs import merged_unseen, repair_of, with_repair
from ccs_core.views.stale import advice_for, base_of, blind_conflict, stale


def judge_after_peeking(engine: Engine, change: Change, model: Seen, head: Head) -> Verdict:
    """The tool has read the current version by itself, but its model saw an older one."""
    if _keeps_peer_changes(engine, model, head, change.payload):
        return Verdict(change.payload)
    if _overrides_knowingly(engine, change, model, head):
        return Verdict(change.payload, rested_on=head.version)
    return judge_stale(engine, change, model, head)


def judge_stale(engine: Engine, change: Change, seen: Seen, head: Head) -> Verdict:
    """The write rests on `seen`, and the key has moved on."""
    mine, open_ = change.payload, change.caught or seen.repair
    since, lack = seen.version, None
    then = as_refused(engine, head.key, open_) if open_ else None
    if open_ and then and open_.since == since:
        if then.is_repaired_by(engine, mine):
            if open_.over == head.version:
                return Verdict(mine, rested_on=head.version)
            seen = Seen(open_.over, seen.looked)  # A second peer has written since.
        else:
            lack = then.undone_by(mine, head.payload)
            if then.base.version != since and then.keeps_first_peer(mine):
                seen = Seen(then.base.version, seen.looked)
    elif seen.repair and change.caught is None and not change.model_saw:
        # It has read since, and a peer has written again. Its old text is no change to that read.
        again = judge_after_reading(engine, change, seen.repair, head)
        if again.repair:
            return again._replace(repair=again.repair._replace(since=since))
    base = base_of(engine, head.key, seen)
    if base and _continues_own_call(engine, change, seen, base, head):
        return Verdict(mine, rested_on=head.version)
    if _builds_on_overheard(engine, change, seen, head):
        return Verdict(mine, rested_on=head.version)
    unread, cause = _never_read(engine, seen, head), None
    try:
        merged = merged_unseen(engine, change.on_stale_write, base, head, mine)
        # One who doesn't know the current value may mean the old one, which a merge would drop.
        if merged.digest != head.payload.digest or not (change.model_saw or unread):
            return Verdict(merged, merged=True)
    except Unmergeable as error:
        cause = error.__cause__
    repair = None if _has_own_merge(engine, change) else repair_of(engine, base, head, mine)
    of_refusal = ""
    if repair is None and lack and then and open_:
        # The next write must still hold that earlier change, or its 6 could be its own increment.
        repair = then.repair_again(engine, mine, head)
        of_refusal = open_.refusal if repair else ""
    if unread and _may_replace(seen, base, head, mine, repair):
        return Verdict(mine, upsert=True)
    if repair:
        conflict = with_repair(engine, seen.version, head, mine, repair, change.asked, lack)
    else:
        to_model = unread and change.asked.tool is not None
        advice = f"{advice_for(engine, head.key)} {NO_READ_TOOL}" if to_model else None
        conflict = stale(engine, seen.version, head, advice=advice)
    conflict.__cause__ = cause
    opened = Repair(of_refusal, since, head.version, repair is not None, warned=bool(lack))
    if repair is None and then and open_ and open_.over == head.version:
        opened = open_._replace(warned=opened.warned or open_.warned)  # The last repair still does.
    return Verdict(mine, conflict, repair=opened, rested_on=seen.version)


def judge_after_reading(engine: Engine, change: Change, open_: Repair, head: Head) -> Verdict:
    """A model has read the key since its refusal. Small ones then send their old value again."""
    mine = change.payload
    then = None if open_.warned or not mine.exists else as_refused(engine, head.key, open_)
    if then is None:
        return Verdict(mine)
    lack = then.undone_by(mine, head.payload)
    if not lack:
        return Verdict(mine)
    repair = repair_of(engine, then.seen, head, mine) or then.repair_again(engine, mine, head)
    conflict = with_repair(engine, open_.since, head, mine, repair, change.asked, lack)
    opened = Repair("", open_.since, head.version, repair is not None, warned=True)
    return Verdict(mine, conflict, repair=opened, rested_on=open_.since)


def _continues_own_call(
    engine: Engine, change: Change, seen: Seen, base: Payload, head: Head
) -> bool:
    """A model asks in one turn to save "a, b" and to save "a, b, c". It knows of the first."""
    _, rereads, asker = change.asked
    if asker is None or rereads or change.model_saw or head.writer != asker.name:
        return False
    steps = engine.ledger.versions.since(head.key, seen.version)
    own = all(author == asker for _, author, _ in steps)
    return own and extends(base, head.payload, change.payload)


def _builds_on_overheard(engine: Engine, change: Change, seen: Seen, head: Head) -> bool:
    """The peer's change was made in this chat. An equal value may be the same increment again."""
    if change.overheard != head.version or change.payload == head.payload:
        return False
    return change.payload.exists and _keeps_peer_changes(engine, seen, head, change.payload)


def _overrides_knowingly(engine: Engine, change: Change, model: Seen, head: Head) -> bool:
    """A tool that has re-read the key may replace a part of a peer's change on purpose.

    Its model must have been shown that change first. A resumed step has no model to show it to,
    and may only set whole fields.
    """
    base = base_of(engine, head.key, model)
    missing = replaced_knowingly(base, head.payload, change.payload) if base else None
    if missing is None:
        return False
    if change.asked.tool is None:
        now, written = (Counter(s.path for s in clauses(p)) for p in (head.payload, change.payload))
        paths = [path for path, _ in missing]
        return all(p and ITEM not in p and now[p] == written[p] == 1 for p in paths)
    return bool(model.repair and model.repair.over == head.version and not model.repair.offered)


def _has_own_merge(engine: Engine, change: Change) -> bool:
    """The user's function has said that these don't merge, and it knows the data best."""
    choice = engine.policy.on_stale(engine.keyspace.label(change.key), change.on_stale_write)
    return callable(choice)


def _never_read(engine: Engine, seen: Seen, head: Head) -> bool:
    """Whether the write is stale only by its writer's own earlier one, with no forget between."""
    return (
        seen.wrote
        and not seen.looked
        and blind_conflict(engine, head) is None
        and not engine.ledger.tombstones(head.key, after=seen.version)
    )


def _may_replace(
    seen: Seen, base: Payload | None, head: Head, mine: Payload, repair: Payload | None
) -> bool:
    """An agent may have only a tool that saves, and then could never read its way out.

    What it wrote in an earlier run binds it only if it now builds on that, and can be given a
    repair. Otherwise it is refused until it has been told all that there is to tell.
    """
    told = seen.repair
    if told and told.over == head.version:
        return told.warned or not told.offered
    return seen.earlier_run and not (repair and base and clauses(base) & clauses(mine))


def _keeps_peer_changes(engine: Engine, model: Seen, head: Head, mine: Payload) -> bool:
    steps = []
    for span in peer_steps(model, head.version):
        before, after = (engine.ledger.payload(head.key, version) for version in span)
        if before is None or after is None:
            return False  # Purged or too old: there is no telling.
        steps.append((before, after))
    return keeps_peer_changes(steps, head.payload, mine)
