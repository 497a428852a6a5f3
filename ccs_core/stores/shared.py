"""Stores that several hosts can reach. With a local ledger each, they would lose writes unseen.

A store in PostgreSQL gets its ledger in its own database, unless the user has named one. For any
other, and where that can't be done, the user is warned once.
"""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlencode
from weakref import WeakKeyDictionary, WeakValueDictionary

from ccs_core.core import CoherenceAdapterCore, default_core, is_open, open_alike
from ccs_core.forks import mutex
from ccs_core.ledger.database import Database
from ccs_core.ledger.facts import fact, glance, has_history, swap_fact
from ccs_core.ledger.urls import default_url, named_url
from ccs_core.log import warn_once
from ccs_core.protocol.errors import InvalidInput, LedgerError, MissingDependency
from ccs_core.sources.source import prefix_for
from ccs_core.stores.schemas import Table

_SETTINGS = (
    *("host", "hostaddr", "port", "passfile", "service", "options", "target_session_attrs"),
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslcrldir"),
    *("sslsni", "sslnegotiation", "channel_binding", "require_auth", "gssencmode", "krbsrvname"),
)
"""Those of libpq that it takes to connect. The others are the application's own business."""
_NAME_ONE = "Set CCS_URL to one PostgreSQL database on every host."
_SAME_NAME = "Pass the same name= wherever it is wrapped."
_IF_ALONE = "If no other host uses it, set CCS_URL={} to say so."

_chosen: WeakValueDictionary[tuple[object, ...], CoherenceAdapterCore] = WeakValueDictionary()
_siblings: WeakKeyDictionary[CoherenceAdapterCore, dict[str, CoherenceAdapterCore]]
_siblings = WeakKeyDictionary()
_choosing = mutex()
"""A burst of first calls must not open a connection each."""


def is_named(core: CoherenceAdapterCore | None) -> bool:
    """Whether the user chose the ledger, when giving `core` or none."""
    return core.engine.named if core else named_url(None) is not None


def warn_if_local(what: str, core: CoherenceAdapterCore, *, by_name: bool = False) -> None:
    """For a store on a server. `what` has no secret in it. `by_name` if it needs `name=` too."""
    if not core.engine.named:
        _warn(what, core.url, f"{_NAME_ONE} {_SAME_NAME}" if by_name else _NAME_ONE)


def _warn(what: str, local: str, fix: str) -> None:
    warn_once(
        f"{what} can be shared between hosts, but its ledger {local} is on this host only, so "
        f"hosts would overwrite each other's writes unseen. {fix} {_IF_ALONE.format(local)}"
    )


def postgres_url(settings: Mapping[str, object], schema: str, *, secrets: bool = True) -> str:
    """A ledger's URL from libpq's settings."""
    given = {
        name: str(value)
        for name, value in settings.items()
        if value not in (None, "") and (secrets or "password" not in name)
    }
    query = {name: given[name] for name in _SETTINGS if name in given}
    if "search_path" in query.get("options", ""):  # All schemas share one ledger and its core.
        words = query.pop("options").replace("-c ", "-c").split()
        if others := [word for word in words if "search_path" not in word and word[0] == "-"]:
            query["options"] = " ".join(others)
    if schema != "ccs":
        query["schema"] = schema
    names = ("user", "password", "dbname")
    user, password, database = (quote(given.get(name, ""), safe="") for name in names)
    server = f"{user}:{password}@" if password else f"{user}@" if user else ""
    if (host := query.get("host")) and quote(host, safe="") == host:  # Not a socket or a list.
        server += ":".join(query.pop(name) for name in ("host", "port") if name in query)
    parameters = f"?{urlencode(query, quote_via=quote)}" if query else ""
    return f"postgresql://{server}/{database}{parameters}"


class Choice(NamedTuple):
    core: CoherenceAdapterCore
    inside: bool = False
    """We put the ledger in the store's own database."""


class PostgresStorage(NamedTuple):
    what: str
    """What to call it in a warning."""
    settings: Mapping[str, object] | None
    """libpq's, or None if we can't connect as the store does."""
    table: Table
    name: str | None
    """The user's."""

    def choose_ledger(self, given: CoherenceAdapterCore | None, local: str) -> Choice:
        """For a user who has named no ledger. `local` is the default one's URL. This blocks."""
        local = given.url if given else local
        url = self.settings and postgres_url(self.settings, self.table.ledger_schema)
        key = (url, self._fact(inside=False), local, id(given))
        with _choosing:
            core = _chosen.get(key)
            if core is None or not is_open(core):
                core = _chosen[key] = self._choose(url or None, given, local)
        if core.url == local:
            return Choice(given or _local_core(local))
        return Choice(core, inside=True)

    def _choose(
        self, url: str | None, given: CoherenceAdapterCore | None, local: str
    ) -> CoherenceAdapterCore:
        schema = self.table.ledger_schema
        shown = postgres_url(self.settings or {}, schema, secrets=False)
        try:
            if url is None:
                fix = _NAME_ONE
            elif self._is_known_at(url) or not (given or self._is_known_locally(local)):
                return self._open(url, given)
            elif self._is_known_locally(local, history_only=True):
                fix = (
                    f"To move its history, stop its users and run `ccs copy {local} '{shown}'`, "
                    "with the password in PGPASSWORD. If that database has a ledger in use "
                    "already, set CCS_URL to it instead."
                )
            else:
                fix = f"Give the core the URL {shown} (with its password), or set CCS_URL to it."
        except MissingDependency as error:
            fix = f"To keep the ledger in its database: {error}"
        except (LedgerError, InvalidInput) as error:
            if self.table.ledgers and _may_pass(error):
                raise  # Its other users are on that ledger, and would miss our writes.
            fix = (
                f"We could not keep the ledger in its database. {error} Let this role create the "
                f"schema {schema} there (GRANT CREATE ON DATABASE), or use it and write its "
                "tables. Or set CCS_URL to one PostgreSQL database on every host."
            )
        _warn(self.what, local, fix)
        if given:  # So that this host's other users of the store stay with it.
            swap_fact(given.engine.ledger.database, self._fact(inside=False), None, "yes")
        return given or _local_core(local)

    def _open(self, url: str, given: CoherenceAdapterCore | None) -> CoherenceAdapterCore:
        if given is None:
            core = default_core(url)
        else:
            opened = _siblings.setdefault(given, {})
            if url not in opened or not is_open(opened[url]):
                opened[url] = open_alike(given, url)
            core = opened[url]
        swap_fact(core.engine.ledger.database, self._fact(inside=True), None, "yes")  # Or raises.
        return core

    def _fact(self, *, inside: bool) -> str:
        """It says that a ledger guards the store, before there is any history to show that."""
        table = self.table
        return f"guards {self.name or (table.schema if inside else table.identity)} {table.scope}"

    def _is_known_at(self, url: str) -> bool:
        if not self.table.ledgers:
            return False
        with glance(url) as ledger:
            return ledger is not None and (
                bool(fact(ledger, self._fact(inside=True))) or self._has_history_in(ledger)
            )

    def _is_known_locally(self, local: str, *, history_only: bool = False) -> bool:
        with glance(local) as ledger:
            return ledger is not None and (
                self._has_history_in(ledger)
                or (not history_only and bool(fact(ledger, self._fact(inside=False))))
            )

    def _has_history_in(self, ledger: Database) -> bool:
        if self.name is None:
            return self.table.has_history_in(ledger)
        return has_history(ledger, prefix_for(self.name) + self.table.scope)


def core_for_ordinary_keys(shared: CoherenceAdapterCore) -> CoherenceAdapterCore:
    """For agents whose store has its ledger in its database. Their own keys go there too.

    But keys that the local ledger has, such as the notes of the memory tools, must not vanish.
    """
    local = default_url()
    with glance(local) as ledger:
        stay = ledger is not None and has_history(ledger, "")
    if not stay or has_history(shared.engine.ledger.database, ""):
        return shared
    return default_core()


def _local_core(local: str) -> CoherenceAdapterCore:
    return default_core(None if local == default_url() and not is_named(None) else local)


def _may_pass(error: Exception) -> bool:
    """A server that is down or full, as opposed to one that doesn't let us in."""
    words = str(error)
    refused = ("password", "authentication", "pg_hba", "permission", "read-only")
    return "can't be reached" in words and not any(word in words for word in refused)
