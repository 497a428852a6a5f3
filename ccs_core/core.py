"""`CoherenceAdapterCore`: one open ledger and its settings."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal, Self
from weakref import WeakValueDictionary, finalize

from ccs_core.concurrency import Uncopied, running_loop, twin
from ccs_core.diagnose.diagnostics import Diagnostics
from ccs_core.forks import mutex
from ccs_core.ledger.ledger import Ledger
from ccs_core.ledger.model import new_id
from ccs_core.ledger.retention import Retention
from ccs_core.ledger.urls import default_url, named_url, open_ledger, sqlite_path
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import Author, Event, Record, Refusal
from ccs_core.protocol.values import Limits, check_key, check_label
from ccs_core.sources.write_through import WriteThrough
from ccs_core.views.current import acting
from ccs_core.views.engine import Engine
from ccs_core.views.observations import Observations
from ccs_core.views.open_refusals import OpenRefusals, all_unsaved
from ccs_core.views.policy import OnStale, Policy
from ccs_core.views.queueing import Queue
from ccs_core.views.view import View
from ccs_core.views.writer import Writer

on_open: "list[Callable[[CoherenceAdapterCore], object]]" = []
"""While there is one, as under `ccs run`, it hears of each new core, and each only observes."""


class CoherenceAdapterCore(Diagnostics, Uncopied):
    """Opens the ledger at `url`, else at `CCS_URL`, else at `.ccs/ledger.db`.

    Threads, tasks and forked children may share one core. Closing it is optional.
    """

    def __init__(
        self,
        url: str | None = None,
        strategy: Literal["lazy", "eager"] = "lazy",
        on_stale_write: OnStale | Mapping[str, OnStale] = "raise",
        *,
        on_blind_write: Literal["allow", "raise"] | None = None,
        purge_on_forget: bool = False,
        observe_only: bool = False,
        keep_text: bool = True,
        limits: Limits | None = None,
        retention: Retention | None = None,
        timeout: float = 30,
    ) -> None:
        limits = limits or Limits()
        policy = Policy(
            strategy,
            on_stale_write,
            on_blind_write,
            purge_on_forget,
            observe_only or bool(on_open),
            keep_text,
            limits,
            timeout,
        )
        url = named_url(url)
        ledger = open_ledger(
            default_url() if url is None else url,
            retention=retention or Retention(),
            timeout=timeout,
        )
        keyspace = WriteThrough(ledger, limits, purge_on_forget=purge_on_forget)
        refusals = OpenRefusals(ledger)
        self.engine = Engine(
            ledger, keyspace, policy, url is not None, Queue(ledger.locks), refusals
        )
        """For this package's adapters and commands. It may change in any release."""
        # Tied to the engine, since views outlive the core that made them.
        self._close = finalize(self.engine, _collect, ledger, refusals)
        for listener in on_open:
            listener(self)

    @property
    def url(self) -> str:
        """The ledger's URL, without its password."""
        return self.engine.ledger.url

    def agent(self, name: str, *, session: str | None = None) -> View:
        """A new view. With `session` it starts from, and is saved as, that session's view."""
        check_label("An agent's name", name)
        observations = Observations()
        if session is not None:
            check_label("A session", session)
            saved = self.engine.ledger.saved_views
            observations = Observations(
                saved.load(session, name), partial(saved.save, session, name)
            )
        return View(Writer(self.engine, Author(name, session or new_id()), observations))

    def current(self) -> View:
        """The view of the tool call or node that is running."""
        call = acting.get()
        if call is None:
            raise InvalidInput(
                "core.current() is for the tools and nodes of what coherent(...) has wrapped, "
                "and none is running. In a thread that a tool starts, pass the view along. "
                'Anywhere else, use core.agent("a name").'
            )
        return call.view_on(self.engine)

    def history(self, key: str) -> list[Record]:
        """The versions that retention has kept, oldest first."""
        check_key(key, self.engine.policy.limits)
        self.engine.keyspace.head(key)
        records = [version.record() for version in self.engine.ledger.history(key)]
        return [replace(record, role="historical") for record in records[:-1]] + records[-1:]

    def refused(self, key: str | None = None) -> list[Refusal]:
        """The refused writes of one key, or of all, oldest first."""
        if key is not None:
            check_key(key, self.engine.policy.limits)
        return self.engine.ledger.refusals.of(key)

    def unsaved(self) -> list[Refusal]:
        """The refused writes whose change has not reached memory, oldest first."""
        ledger = self.engine.ledger
        found = (ledger.refusals.find(write.id) for write in all_unsaved(ledger))
        return [refusal for refusal, _ in filter(None, found)]

    def trace(self, key: str | None = None) -> list[Event]:
        """What happened to one key, or to all, in the order in which it was saved."""
        if key is not None:
            check_key(key, self.engine.policy.limits)
        return list(self.engine.ledger.trace.events(key))

    def close(self) -> None:
        if self._close.detach():
            _close(self.engine.ledger, self.engine.open_refusals)

    aagent = twin(agent)
    ahistory = twin(history)
    arefused = twin(refused)
    aunsaved = twin(unsaved)
    atrace = twin(trace)
    aclose = twin(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<CoherenceAdapterCore on {self.url}>"


def _close(ledger: Ledger, refusals: OpenRefusals) -> None:
    refusals.end()
    ledger.close()


def _collect(ledger: Ledger, refusals: OpenRefusals) -> None:
    """The garbage collector may run on an event loop, and inside any lock, even a pool's."""
    if running_loop() is None:
        _close(ledger, refusals)
    else:
        threading.Thread(target=_close, args=(ledger, refusals), name="ccs-close").start()


def open_alike(core: CoherenceAdapterCore, url: str) -> CoherenceAdapterCore:
    """A core with the same settings, on another ledger."""
    engine = core.engine
    return CoherenceAdapterCore(
        url, retention=engine.ledger.sweeper.retention, **vars(engine.policy)
    )


def is_open(core: CoherenceAdapterCore) -> bool:
    return core._close.alive


def check_core(core: object) -> None:
    if not isinstance(core, CoherenceAdapterCore | None):
        raise InvalidInput(f"core= takes a CoherenceAdapterCore, not {core!r}.")


def require_one_ledger(what: str, guarding: Engine, other: Engine) -> None:
    if guarding.ledger.instance != other.ledger.instance:
        raise InvalidInput(
            f"{what} is guarded by the ledger {guarding.ledger.url}, not by {other.ledger.url}. "
            "Two ledgers would miss each other's writes."
        )


_mutex = mutex()
_defaults: WeakValueDictionary[tuple[str, bool], CoherenceAdapterCore] = WeakValueDictionary()


def default_core(url: str | None = None) -> CoherenceAdapterCore:
    """The core, with default settings, that is shared by all who were given none."""
    chosen = named_url(url)
    where = chosen or default_url()
    path = sqlite_path(where)
    identity = (str(path or where), chosen is not None)
    with _mutex:
        core = _defaults.get(identity)
        if core is None or not is_open(core) or core.engine.ledger.is_lost():
            core = _defaults[identity] = CoherenceAdapterCore(chosen)
        return core
