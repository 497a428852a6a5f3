"""Every schedule of each small case, on the real code, judged against the sequential rules."""

from contextlib import suppress
from functools import partial
from unittest import mock

from greenlet import getcurrent

from ccs_core import Conflict, LedgerError, OutcomeUnknown, Retention
from ccs_core.concurrency import on_behalf_of
from tests.prove import Violation, require
from tests.prove.cases import CASES, LOSE_LOCK
from tests.prove.model import FAILED, UNKNOWN, Call, changed, explainable
from tests.prove.scheduler import Actor, Killed, pause, schedules
from tests.prove.stage import LEDGER, Stage, StoreDown

KEYS = {"a": "key/a", "b": "key/b", "x": "ccs:shop/x", "y": "ccs:shop/y"}
_NAMES = {key: name for name, key in KEYS.items()}


def explore(name):
    """Return how many schedules ran. Raises `Violation` with the first that breaks a promise."""
    case, taken, count = CASES[name], [], 0
    play = _Play(case, Stage(retention=Retention(**case.options)))
    try:
        for _ in schedules(play.cast, taken):
            play.judge()
            count += 1
    except Violation as violation:
        calls = "".join(f"\n  {c.view} {c.op}{c.arguments} -> {c.result!r}" for c in play.calls)
        evidence = f"{violation.evidence}\ncase: {name}{calls}\nschedule: {', '.join(taken)}"
        raise Violation(violation.promise, evidence) from None
    return count


class _Client:
    """The calls of `model.Rules`, made on a real view. Each record goes to `note`."""

    def __init__(self, process, view, note, transacts=False):
        self._process, self._view, self._note = process, view, note
        self._reader = view.transaction() if transacts else view

    def read(self, key):
        self._copy = self._note(self._reader.read(KEYS[key])).value
        return self._copy

    def mend(self, key, change):
        value = changed(self._copy, change)
        while True:
            try:
                return self.write(key, value)
            except Conflict as conflict:
                if (value := conflict.merged) is None:
                    raise

    def snapshot(self, keys):
        cut = self._view.snapshot([KEYS[key] for key in keys])
        return tuple(self._note(cut.read(KEYS[key])).value for key in keys)

    def scan(self, keys):
        cut = self._view.snapshot(prefix=KEYS[keys[0]][:-1])
        return tuple(self._note(cut.read(KEYS[key])).value for key in keys)

    def listing(self, keys):
        return tuple(_NAMES[key] for key in self._view.keys(KEYS[keys[0]][:-1]))

    def commit(self, _reads, writes):
        with self._reader as transaction:
            for key, value in writes:
                transaction.write(KEYS[key], value)

    def claim(self, _keys, key, value):
        try:
            with self._view.transaction() as transaction:
                if transaction.keys(KEYS[key][:-1]):
                    return "taken"
                transaction.write(KEYS[key], value)
        except Conflict:
            return "taken"
        return None

    def publish(self, *writes):
        for record in self._view.atomic_publish({KEYS[k]: v for k, v in writes}).values():
            self._note(record)

    def write(self, key, value, **options):
        self._note(self._view.write(KEYS[key], value, **options))

    def write_ttl(self, key, value):
        self.write(key, value, ttl=60)

    def create(self, key, value):
        self._note(self._view.write_cas(KEYS[key], value, 0))

    def append(self, key, text):
        self._note(self._view.append(KEYS[key], text))

    def forget(self, key, **options):
        self._note(self._view.forget(KEYS[key], **options))

    def purge(self, key):
        self.forget(key, purge=True)

    def lease(self, key):
        self._lease = self._view.lease(KEYS[key], ttl=60)

    def release(self, _key):
        if hasattr(self, "_lease"):
            self._lease.release()

    def sweep(self):
        self._process.core.engine.ledger.sweeper.sweep()


class _Play:
    def __init__(self, case, stage):
        self._case, self._stage = case, stage
        for name in case.scripts:
            stage.process(name)

    def cast(self):
        case, stage = self._case, self._stage
        stage.reset(like_a_server=LOSE_LOCK in case.events, deletes_first=case.deletes_first)
        self.calls, self._returned, self._records = [], frozenset(), []
        self._prepare()
        stage.process("ana").store.fails = dict(case.store_fails)
        shared = stage.process("ana").core.agent("shared")
        self._actors = {}
        for name, script in case.scripts.items():
            process = stage.process("ana" if case.views == "one object" else name)
            process.store.compares = any(event[0] == "edit_outside" for event in case.events)
            label = "twin" if case.views in ("one name", "one session") else name
            session = "s" if case.views in ("one session", "saved") else None
            view = process.core.agent(label, session=session)
            shares = ["view"] if case.views in ("one object", "one name") else []
            view = shared if case.views == "one object" else view
            client = _Client(process, view, self._note, script[-1][0] == "commit")
            self._actors[name] = Actor(name, partial(self._act, name, client, script), shares)
        events = [Actor(event[0], partial(self._happen, *event)) for event in case.events]
        return [*self._actors.values(), *events]

    def _prepare(self):
        process = self._stage.process("observer")
        client = _Client(process, process.core.agent("earlier"), self._note)
        for op, *arguments in self._case.before:
            if op == "edit_outside":
                self._happen(op, *arguments)
            else:
                self._call("earlier", op, arguments, getattr(client, op))
        if self._case.interrupted:
            with suppress(Killed), mock.patch.object(process.store, "store", side_effect=Killed):
                self._call("earlier", "write", self._case.interrupted, client.write)

    def _act(self, name, client, script):
        with on_behalf_of(client):
            for op, *arguments in script:
                if self._case.views == "one object":
                    pause("begin")
                self._call(name, op, arguments, getattr(client, op))

    def _call(self, view, op, arguments, work):
        number = len(self.calls)
        self.calls.append(Call(view, op, tuple(arguments), UNKNOWN, self._returned))

        def update(**fields):
            self.calls[number] = self.calls[number]._replace(**fields)

        if view in self._case.scripts:  # The later a call is taken to begin, the less it may do.
            getcurrent().at_next_step = lambda: update(after=self._returned)
        try:
            result = work(*arguments)
            update(result="ok" if result is None and op != "read" else result)
        except Conflict as conflict:
            update(result=conflict.code)
        except OutcomeUnknown:
            pass
        except (LedgerError, StoreDown):
            update(result=FAILED)
        finally:
            self._returned |= {number}

    def _note(self, record):
        view = getattr(getcurrent(), "name", None)
        numbers = [n for n, call in enumerate(self.calls) if view in (None, call.view)]
        self._records.append((numbers[-1], record))
        return record

    def _happen(self, event, *arguments):
        stage = self._stage
        if event == "let_time_pass":
            pause("now", writes=[LEDGER])
            self._call("clock", event, (), lambda: setattr(stage, "days", stage.days + 1))
        elif event == "edit_outside":
            item, value = arguments
            pause(item, writes=[item])
            self._call("editor", event, arguments, lambda *_: None)
            stage.items = {k: v for k, v in (stage.items | {item: value}).items() if v is not None}
        else:
            (name,) = arguments
            pause(name, writes=[name])
            if event == "kill":
                self._actors[name].kill()
            elif event == "lose_lock":
                stage.drop_locks_of(self._actors[name])
            elif event == "cut_off":
                stage.process(name).database.away = True
            else:
                stage.process(name).database.loses_reply = True

    def judge(self):
        stage, process = self._stage, self._stage.process("observer")
        require(not stage.locks, "nobody is blocked for ever", "a lock was never released")
        client = _Client(process, process.core.agent("observer"), self._note)
        self._call("observer", "snapshot", [tuple(KEYS)], client.snapshot)
        if stage.days:  # Whatever has a TTL must still have it.
            self._happen("let_time_pass")
            self._call("observer", "snapshot", [tuple(KEYS)], client.snapshot)
        final = dict(zip(KEYS, self.calls[-1].result, strict=True))
        self._judge_versions()
        require(
            explainable(tuple(self.calls)),
            "calls obey the rules in some order",
            "a write was lost, torn or brought back, or a refusal had no cause",
        )
        wanted = {item: final[item] for item in "xy" if final[item] is not None}
        require(stage.items == wanted, "the store holds what the ledger does", stage.items)
        self._judge_what_is_kept(process.core)

    def _judge_versions(self):
        owners = {}
        for number, record in self._records:
            content = (record.value, record.writer)
            first = owners.setdefault((record.key, record.version), content)
            require(first == content, "one writer for each version", f"{record} was {first}")
            for other, earlier in self._records:
                if earlier.key == record.key and other in self.calls[number].after:
                    grew = earlier.version <= record.version
                    require(grew, "versions only grow", f"{earlier}, then {record}")

    def _judge_what_is_kept(self, core):
        if not any(call.op in ("forget", "purge") for call in self.calls):
            mends = [call for call in self.calls if call.op == "mend"]
            if mends and all(call.result in ("ok", "stale_view") for call in mends):
                given_up = [call for call in mends if call.result != "ok"]
                listed = core.unsaved()
                require(len(listed) == len(given_up), "what is unsaved is listed", listed)
        purges = [call for call in self.calls if call.op == "purge"]
        if not purges:
            kept = [refusal.value for refusal in core.refused()]
            for call in self.calls:
                if call.op == "write" and call.result in ("stale_view", "fenced"):
                    require(call.arguments[1] in kept, "a refusal loses nothing", call)
        elif purges[0].result == "ok":
            (key,) = purges[0].arguments
            # A view that read the absence may write the same words anew.
            if not any(call.op == "read" and call.result is None for call in self.calls):
                left = f"old-{key}" in self._stage.dump()
                require(not left, "nothing forgotten returns", "a purged value is in the ledger")
