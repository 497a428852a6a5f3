"""Where a view keeps what it has seen."""

from collections.abc import Callable, Mapping

from ccs_core.concurrency import PerCaller, if_cancelled
from ccs_core.forks import mutex
from ccs_core.log import log
from ccs_core.protocol.errors import LedgerError, Offer
from ccs_core.protocol.seen import Repair, Seen, Sight, after_read, after_write
from ccs_core.protocol.values import Payload
from ccs_core.views.lost import LostView

Save = Callable[[Mapping[str, Seen | None]], None]


class Observations:
    """Key → `Seen`. Each thread or task is judged by its own entry, or else by the newest."""

    def __init__(
        self,
        initial: Mapping[str, Seen] | None = None,
        save: Save | None = None,
        lost: LostView | None = None,
    ) -> None:
        self._lost = lost
        self._seen = PerCaller(dict(initial or {}))
        self._save = save
        self._mutex = mutex()
        self._caught: PerCaller[tuple[Repair, Offer | None]] | None = None

    def all(self) -> dict[str, Seen]:
        return self._seen.shared.copy()

    def newest(self, key: str) -> Seen | None:
        return self._seen.shared.get(key)

    def caller_saw(self, key: str) -> Seen | None:
        """What a write by the running thread or task rests on."""
        return self._seen.get(key)

    def model_saw(self, key: str) -> Seen | None:
        """What the model saw, if the basis is only a tool's own peek at a newer version."""
        return None

    def model_knows(self, key: str) -> Seen | None:
        return self.caller_saw(key)

    def sent(self) -> object:
        """The messages of the model's last call, if they are known."""
        return None

    def overheard(self, key: str) -> int | None:
        """The newest version that another agent has read or written in the model's chat."""
        return None

    def before_overwrite(self, key: str, mine: Payload) -> None:
        """The caller is about to state the key's whole value, or to forget it."""

    def peeked(self, key: str) -> bool:
        """Whether the running tool call has read the key by itself."""
        return False

    def lost_for(self, key: str) -> LostView | None:
        """The view that this one has lost, unless it has seen the key since."""
        return self._lost if self._lost and self.caller_saw(key) is None else None

    def caught(self, key: str, saw: Seen | None) -> Repair | None:
        """The repair that the running thread or task was given, if it has not read since."""
        repair, offer = (self._caught and self._caught.get(key)) or (None, None)
        if repair and saw and saw.version == repair.since and (offer is None or offer.taken):
            return repair
        return None

    def offer(self, key: str, repair: Repair, once_taken: Offer | None) -> None:
        """The running thread or task is about to get a refusal with its repair.

        With `once_taken`, it counts only once the code has looked at it. That is for a peer's
        increment, which code that swallowed the error might just be making again.
        """
        self._caught = self._caught or PerCaller()
        self._caught.own()[key] = repair, once_taken

    def decided_on(self, key: str) -> Seen | None:
        """What a decision rests on: for a tool, what its model saw, whatever the tool has since."""
        return self.model_saw(key) or self.caller_saw(key)

    def read(self, versions: Mapping[str, int]) -> None:
        before, after = {}, {}
        own, shared = self._seen.own(), self._seen.shared
        for key, version in versions.items():
            seen = own.get(key)
            if not (seen and seen == shared.get(key) == after_read(seen, version)):
                before[key] = seen = self._seen.get(key)
                after[key] = after_read(seen, version)
        if after:
            self._set(after)
            if_cancelled(lambda: self._unread(before, after))

    def wrote(
        self, key: str, previous: int, version: int, *, whole: bool, draft: Payload | None = None
    ) -> None:
        saw, newest = self.caller_saw(key), self.newest(key)
        if saw and newest and saw.told != newest.told:
            saw = saw._replace(told=newest.told)
        seen = after_write(saw, previous, version, whole=whole)
        if seen is not None:
            self._set({key: seen._replace(draft=draft) if draft else seen}, committed=True)

    def refused(self, key: str, current: int, repair: Repair | None = None) -> None:
        """`repair` is for a model to remember. Plain code has been given it by `offer`."""
        self.told({key: current})

    def told(self, versions: Mapping[str, int]) -> None:
        """Note that the view has heard of these versions, which is not to have seen them."""
        with self._mutex:
            shared = self._seen.shared
            changes = {k: shared[k]._replace(told=v) for k, v in versions.items() if k in shared}
            shared.update(changes)
            if self._save:
                self._save(changes)

    def _set(self, changes: Mapping[str, Seen], *, committed: bool = False) -> None:
        with self._mutex:
            shared = self._seen.shared
            newer = {}
            for key, seen in changes.items():
                old = shared.get(key)
                if old is None or (seen.version >= old.version and seen != old):
                    told = max(seen.told, old.told if old else 0)
                    newer[key] = seen if told == seen.told else seen._replace(told=told)
            try:
                if self._save:
                    self._save(newer)
            except LedgerError as error:
                if not committed:
                    raise
                # The write stands. A resumed view will be behind it, and will have to read again.
                log.warning("A view was not saved after its write: %s", error)
            shared.update(newer)
            self._seen.own().update(changes)

    def _unread(self, before: Mapping[str, Seen | None], after: Mapping[str, Seen]) -> None:
        with self._mutex:
            undone = {}
            for table in (self._seen.own(), self._seen.shared):
                for key, old in before.items():
                    if key in table and table[key].version == after[key].version:
                        undone[key] = old
                        table.pop(key) if old is None else table.update({key: old})
            if self._save:
                self._save(undone)


class Fork(Observations):
    """The observations of one tool call, which starts from what the model had seen.

    Two things are kept apart. The call's own reads decide whether its writes are current. What the
    *model* knows afterwards is less: a key that the call wrote was only peeked at.
    """

    def __init__(
        self,
        model: Mapping[str, Seen],
        lost: LostView | None = None,
        quoted: Callable[[str, Payload], int | None] = lambda key, mine: None,
        sent: object = None,
        overheard: Mapping[str, Seen] | None = None,
    ) -> None:
        """`quoted` finds an outdated version that the model's prompt holds."""
        super().__init__(model, lost=lost)
        self._quoted, self._sent = quoted, sent
        self._overheard = dict(overheard or {})
        self._sights: dict[str, Sight | None] = {}
        self._model: dict[str, Seen | None] = dict(model)
        self._read: dict[str, int] = {}
        self._touched: set[str] = set()

    def model_saw(self, key: str) -> Seen | None:
        model, saw = self._model.get(key), self.caller_saw(key)
        return model if model and saw and model.looked and model.version < saw.version else None

    def model_knows(self, key: str) -> Seen | None:
        return self._model.get(key)

    def sent(self) -> object:
        return self._sent

    def overheard(self, key: str) -> int | None:
        return self._overheard[key].version if key in self._overheard else None

    def showed(self, key: str, sight: Sight | None) -> None:
        """The call's result has only this much of a file that it read."""
        self._sights[key] = sight

    def knows(self, key: str, seen: Seen) -> None:
        """The model knows the key from elsewhere, as when its call has moved a file there."""
        with self._mutex:
            self._model[key] = self._seen.shared[key] = seen
            self._touched.add(key)

    def before_overwrite(self, key: str, mine: Payload) -> None:
        """A value in the prompt binds as an own write does: the model may have no tool to read."""
        model = self._model.get(key)
        is_judged_anyway = self._lost or (model and (model.looked or model.repair))
        if is_judged_anyway or key in self._read or key in self._touched:
            return
        version = self._quoted(key, mine)
        if version is not None and (model is None or version > model.version):
            with self._mutex:
                self._model[key] = self._seen.shared[key] = Seen(version, wrote=True)

    def peeked(self, key: str) -> bool:
        return key in self._read

    def lost_for(self, key: str) -> LostView | None:
        return self._lost if self._model.get(key) is None else None

    def read(self, versions: Mapping[str, int]) -> None:
        super().read(versions)
        self._read.update(versions)

    def wrote(
        self, key: str, previous: int, version: int, *, whole: bool, draft: Payload | None = None
    ) -> None:
        with self._mutex:
            super().wrote(key, previous, version, whole=whole, draft=draft)
            stated = whole and key not in self._read
            seen = after_write(self._model.get(key), previous, version, whole=stated)
            self._model[key] = seen and seen._replace(refused=False, draft=draft or seen.draft)
            self._touched.add(key)

    def refused(self, key: str, current: int, repair: Repair | None = None) -> None:
        with self._mutex:
            seen = self._model.get(key)
            if seen is None and key in self._read and self._read[key] != current:
                seen = Seen(self._read[key])
            if seen and repair and seen.version not in (repair.since, repair.over):
                repair = None  # It is about the tool's own peek, which the model never saw.
            repair = repair or (seen.repair if seen else None)
            self._model[key] = seen and seen._replace(refused=True, told=current, repair=repair)
            self._touched.add(key)

    def outcome(self, *, delivered: bool = True) -> dict[str, Seen]:
        """What the call adds to the model's view. Reads count only if its result is delivered."""
        with self._mutex:
            read = self._read.items() if delivered else ()
            changes = {
                k: after_read(self._model.get(k), v, self._sights.get(k))
                for k, v in read
                if k not in self._touched
            }
            return changes | {k: seen for k in self._touched if (seen := self._model[k])}
