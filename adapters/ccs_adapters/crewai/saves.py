"""`remember` and `remember_many` on a guarded memory.

Two things can be stale. If it is the *plan*, because a record moved while CrewAI's planner was
thinking, the save is planned again. If it is the *caller's recall*, `stale.py` decides.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from crewai.events import MemorySaveFailedEvent, crewai_event_bus
from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory

from ccs_adapters.crewai import forgetting, journal, seams
from ccs_adapters.crewai.checks import Checks
from ccs_adapters.crewai.jobs import Job
from ccs_adapters.crewai.journal import Save
from ccs_adapters.crewai.plans import Plan, make_plans
from ccs_adapters.crewai.records import value_of
from ccs_adapters.crewai.runs import running
from ccs_adapters.crewai.scopes import check_save
from ccs_adapters.crewai.stale import Refusal
from ccs_adapters.crewai.storage import store_of
from ccs_adapters.crewai.store import Caller, RecallState, Store
from ccs_core import CoherenceError, Conflict, StaleView, VersionConflict, View, kit
from ccs_core.calls import ToolCall
from ccs_core.protocol.records import CURRENT, Standing
from ccs_core.views.stale import merged_remark

MAX_ATTEMPTS = 8
"""How often in a row a save is planned before it is stored unconsolidated."""

_OPTIONS = ("scope", "categories", "metadata", "importance", "source", "private", "root_scope")


_job: ContextVar[Job | None] = ContextVar("ccs_crewai_job", default=None)


def _new_job(store: Store, asked: dict[str, Any], call: ToolCall | None = None) -> Job:
    caller, latest = store.caller(call), forgetting.latest(store)
    options = {name: asked[name] for name in _OPTIONS}
    save = Save(list(asked["contents"]), options, caller.view.name, latest, latest)
    return Job(store, caller, save, call)


def _new_background_job(store: Store, asked: dict[str, Any]) -> Job:
    """In an agent's run but outside its tools, this is the task's automatic save."""
    run = running.get() if kit.acting.get() is None else None
    try:
        job = _new_job(store, asked, run.agent.background("save") if run else None)
        job.save.seen = store.seen_by(job.caller)
        if run:
            job.save.automatic, job.written = True, run.writes.automatic
            job.save.begun_after = run.kickoff.forgets_before(store)
        journal.keep(store, job.caller, job.save)
    except CoherenceError as error:  # CrewAI swallows what an automatic save raises.
        kit.log.error("A background save could not be queued: %s", error)
        raise
    return job


def submit(original: Any, memory: Memory, work: Any, /, *args: Any, **kwargs: Any) -> Any:
    """In the caller's thread, where `remember` or `remember_many` queues its work."""
    store = store_of(memory)
    if store is None or not (asked := seams.queued_save(memory, work, *args, **kwargs)):
        return original(memory, work, *args, **kwargs)
    in_background = asked["in_background"]
    job = _new_background_job(store, asked) if in_background else _new_job(store, asked)

    def run() -> Any:
        try:
            with kit.setting(_job, job):
                return work(*args, **kwargs)
        except Conflict as conflict:  # Left to CrewAI's pool, it would be reported twice.
            job.refusal = conflict
            if in_background:
                failed = MemorySaveFailedEvent(
                    value="background save", error=str(conflict), source_type="unified_memory"
                )
                crewai_event_bus.emit(memory, failed)
            return []

    future = original(memory, run)
    # A model must hear of a refusal while it can still act on it.
    if not in_background or (job.has_model and not store.observe_only):
        if future.exception() is None and job.refusal:
            raise job.refusal
    elif job.save.automatic and job.caller.recall_state.refusals:
        memory.drain_writes()  # It may store a refused fact, which the run's end would report.
    return future


def encode(_proceed: Any, memory: Memory, store: Store, asked: dict[str, Any]) -> Any:
    """In CrewAI's save thread, in place of its own pipeline run."""
    job = _job.get()
    if job is None or job.store is not store:
        job = _new_job(store, asked)
    try:
        with kit.on_behalf_of(job.thread):
            return _run_save(memory, job)
    finally:
        if job.background:
            job.background.finish()
            if job.refusal:  # The run itself may have ended before its save did.
                job.background.agent.end_run()


def retry(memory: Memory, store: Store) -> list[MemoryRecord]:
    """Each save is judged by what its author had seen when it asked."""
    memory.drain_writes()
    records = store.records
    stored: list[MemoryRecord] = []
    failure: Exception | None = None
    for save in journal.entries(store):
        seen = {
            records.key(id_): kit.Seen(version, looked=True) for id_, version in save.seen.items()
        }
        author, choice = kit.Author(save.agent, "retry"), store.guard.on_stale_write
        writer = kit.Writer(records.engine, author, kit.Observations(seen), on_stale_write=choice)
        caller = Caller(View(writer), RecallState(), is_model=True)
        job = Job(store, caller, save, has_model=False)
        try:
            _run_save(memory, job)
        except Exception as error:
            if error is not job.refusal:
                failure = failure or error
        stored += job.stored
    if failure:
        raise failure
    return stored


def _run_save(memory: Memory, job: Job) -> list[MemoryRecord]:
    store, save = job.store, job.save
    refused: list[tuple[str, Conflict]] = []
    try:
        tries = 0
        while save.contents:
            waiting = len(save.contents)
            plans = make_plans(memory, store, save.contents, save.options)
            if tries == MAX_ATTEMPTS:  # A new record races with nobody.
                plans = [plan.unconsolidated() for plan in plans]
            _commit(memory, job, plans, refused)
            tries = tries + 1 if len(save.contents) == waiting else 0
            if tries > MAX_ATTEMPTS:
                _give_up(job, plans)
    except BaseException as error:
        journal.failed(store, job.caller, save, error)
        raise
    journal.erase(store, save.key)
    if refused:
        job.refusal = refused[0][1]
        if job.stored or len(refused) > 1:
            facts = ", ".join(kit.quote(content) for content, _ in refused[:8])
            rest = " The others were saved." if job.stored else ""
            job.refusal.args = (f"{job.refusal}\nThis concerns {facts}.{rest}",)
        raise job.refusal
    return job.stored


def _commit(
    memory: Memory, job: Job, plans: Sequence[Plan], refused: list[tuple[str, Conflict]]
) -> None:
    """Commit, as one, the plans that still hold. The others' facts stay in `job.save`."""
    store, caller, records = job.store, job.caller, job.store.records
    for _ in range(MAX_ATTEMPTS):
        checks = Checks(memory, job)
        with records.locked():
            if not journal.is_open(store, job.save):
                job.save.contents = []
                return
            if checks.outdated():
                continue
            ids = {id_ for p in plans for id_ in (p.fact.id, *p.relies_on, *p.writes)}
            heads = records.heads(ids)
            accepted, remaining = [], []
            for plan in plans:
                moved = [i for i, old in plan.relies_on.items() if not records.holds(heads[i], old)]
                if store.observe_only:
                    _trace_refusals(job, checks, plan, heads, moved)
                    accepted.append(plan)
                elif moved or plan.clashes:
                    remaining.append(plan.content)
                    for id_ in moved:
                        caller.trace("replan", heads[id_].key, heads[id_].version)
                elif isinstance(outcome := checks.review(plan, heads), Refusal):
                    refused.append((plan.content, outcome.conflict))
                    job.refuse(plan.content, outcome)
                else:
                    accepted.append(outcome)
            _store(job, accepted, heads)
            journal.advance(store, caller, job.save, remaining)
            return


def _store(job: Job, plans: Sequence[Plan], heads: dict[str, kit.Head]) -> None:
    store, caller, records = job.store, job.caller, job.store.records
    staged = {id_: new for plan in plans for id_, new in plan.writes.items()}
    changes = {id_: _change(job, plan, id_, heads) for plan in plans for id_ in plan.writes}
    after = store.commit(caller, list(changes.values()), staged)
    for id_ in staged:
        key = records.key(id_)
        job.written.add((key, heads[id_].version, after[key].version))
    job.stored += [plan.result for plan in plans if plan.result]
    for record in (plan.result for plan in plans if plan.result and plan.result.id in staged):
        check_save(caller, after[records.key(record.id)], record.scope, job.save.options)
    for id_ in (id_ for plan in plans for id_ in plan.merged):
        if tool := caller.writer.tool:
            tool.remark(merged_remark(records.engine, heads[id_]))
    job.settle(plans)


def _change(job: Job, plan: Plan, id_: str, heads: dict[str, kit.Head]) -> kit.Change:
    records, writer, new = job.store.records, job.caller.writer, plan.writes[id_]
    if new is not None:
        on_top = id_ in plan.unseen
        return records.change_on_top(writer, new) if on_top else records.change(writer, id_, new)
    # The tombstone says where the fact went, which tells a consolidation from a forget.
    successor = plan.result and plan.result.id != id_ and records.key(plan.result.id)
    expected = heads[id_].version if id_ in plan.unseen else None
    standing = Standing("historical", successor) if successor else CURRENT
    return records.change(writer, id_, None, expected=expected, standing=standing)


def _trace_refusals(
    job: Job, checks: Checks, plan: Plan, heads: dict[str, kit.Head], moved: Sequence[str]
) -> None:
    for id_ in moved:
        job.caller.trace("would-refuse", heads[id_].key, heads[id_].version, code=StaleView.code)
    if isinstance(refusal := checks.review(plan, heads), Refusal):
        job.caller.writer.refuse_or_trace(refusal.conflict, refusal.kept)


def _give_up(job: Job, plans: Sequence[Plan]) -> NoReturn:
    """A background save stays in the journal. Any other is kept as refused."""
    records, kept = job.store.records, []
    for plan in plans:
        if plan.result and not job.save.key:
            head = records.head(plan.result.id)
            fact = value_of(plan.result) | {"content": plan.content}
            kept.append(kit.Write(head, records.engine.keyspace.encode(head.key, fact), "write"))
    job.caller.writer.refuse(too_busy(), kept)


def too_busy() -> Conflict:
    return VersionConflict(
        f"{kit.REFUSED} the memories concerned changed under each of {MAX_ATTEMPTS} tries. "
        "Try again later."
    )
