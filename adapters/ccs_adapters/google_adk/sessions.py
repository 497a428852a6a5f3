"""A session service's state as the ledger's keys. Only ADK's events store it: see `saves`."""

from functools import partial
from typing import Any
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

from google.adk.sessions.base_session_service import GetSessionConfig

from ccs_adapters.google_adk import seams
from ccs_core import MISSING
from ccs_core.calls import Guard
from ccs_core.kit import NativeStore, WorkingCopy, mutex, offload, value_of

_GUARD = "_ccs_state"
_NO_EVENTS = GetSessionConfig(num_recent_events=0)
_mutex = mutex()


def item_of(*parts: str) -> str:
    return "/".join(quote(part, safe=":@ ") for part in parts)


class States(NativeStore):
    """An item is `app/user/session/key`, less the parts that don't apply."""

    writable = False
    advice = "Read it again, then make your change to what it holds now."

    def __init__(self, service: Any, guard: Guard) -> None:
        place = seams.place_of(service)
        super().__init__("adk", guard.given_core if "path" in place else guard.core, **place)
        self.service = service
        self._mutex = mutex()
        self._running: WeakValueDictionary[tuple[str, str, str], Any] = WeakValueDictionary()
        """The sessions through which we can see a user's or an app's state."""
        vars(service)["delete_session"] = partial(self._delete, service.delete_session)

    @classmethod
    def of(cls, service: Any, guard: Guard) -> "States":
        with _mutex:
            if _GUARD not in vars(service):
                vars(service)[_GUARD] = cls(service, guard)
            return getattr(service, _GUARD)  # type: ignore[no-any-return]

    def note_running(self, where: tuple[str, str, str], state: WorkingCopy) -> None:
        with self._mutex:
            self._running[where] = state

    async def fetch(self, app: str, user: str, id_: str, config: Any = _NO_EVENTS) -> Any:
        return await self.service.get_session(
            app_name=app, user_id=user, session_id=id_, config=config
        )

    async def _delete(self, delete: Any, *, app_name: str, user_id: str, session_id: str) -> None:
        """Or the doctor would take it for a wipe, and `purge_on_forget` would miss it."""

        def forget() -> None:
            keys = self.engine.ledger.keys(self.prefix + item_of(app_name, user_id, session_id, ""))
            with self.engine.ledger.locks.hold(keys):
                self.wait_for(delete(app_name=app_name, user_id=user_id, session_id=session_id))
                for key in keys:
                    self.record(self.item(key))

        await offload(forget)

    def load(self, item: str) -> Any:
        *scope, name = map(unquote, item.split("/"))
        with self._mutex:
            through = [tuple(scope)] if len(scope) == 3 else list(self._running)
        for where in (one for one in through if list(one[: len(scope)]) == scope):
            if session := self.wait_for(self.fetch(*where)):
                return dict.get(session.state, name, MISSING)
        if len(scope) == 3:
            return MISSING
        if (head := self.engine.ledger.head(self.key(item))).unfinished:
            raise LookupError(f"No session is running through which to see {name!r}.")
        return value_of(head)

    def store(self, item: str, value: Any) -> None:
        raise NotImplementedError("State is stored by an event.")

    remove = store  # type: ignore[assignment]

    def label(self, item: str) -> str:
        return unquote(item.rpartition("/")[2])
