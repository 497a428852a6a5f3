"""mass-deletion: most of a folder or a scope went at once, and nobody asked for that.

A forget through the guard was asked for. What is judged here is a deletion around it, and one tool
call that deletes many items which it never looked at.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.mends import Revert, record_of
from ccs_core.diagnose.rules.rule import Rule, on
from ccs_core.diagnose.wording.owners import is_scratch, owners_of
from ccs_core.protocol.facts import lines_of, normalised
from ccs_core.protocol.records import Event
from ccs_core.protocol.values import RESERVED
from ccs_core.protocol.wording import quote
from ccs_core.sources.source import source_prefix

_FEW, _MANY = 3, 5
"""Fewer deletions than the first are never reported, and fewer than the second only suspected."""
_AT_ONCE = 600
"""Seconds between the notices of two deletions that may yet have been one."""
_OLD = 7 * 86_400
_SAMPLED = 8
_RECENT_WRITES = 32
_DATED = re.compile(r"\d{4}[-_/.]?[01]\d[-_/.]?[0-3]\d|\d{4}-[01]\d|\d{4}-W\d\d|\d{10}")


class _Deletion(NamedTuple):
    event: Event
    key: str
    good: int
    last_seen: float
    """It happened between this time and its event's."""
    tool: str | None = None


class Deletions(Rule):
    def start(self) -> None:
        self._written: dict[str, Event] = {}
        self._created: dict[str, float] = {}
        self._seen: dict[str, float] = {}
        """All three only for the items of stores, since nothing else can be deleted around us."""
        self._written_at: dict[str, float] = {}
        """When each item that is deleted had last been written."""
        self._gone: dict[str, _Deletion] = {}
        self._unread: dict[tuple[str, str], list[_Deletion]] = {}
        """Each agent's blind forgets since its last model call."""

    @on("read")
    def _on_read(self, event: Event) -> None:
        if event.key in self._written:
            self._seen[event.key] = event.at

    @on("write", "adopt", "repair")
    def _on_write(self, event: Event) -> None:
        if event.key in self._gone:  # One that is begun afresh still lacks what it had.
            self._created[event.key] = event.at
            if event.kind == "repair" or event.detail.get("op") in ("undo", "restore"):
                del self._gone[event.key]
        if event.key and event.key.startswith(RESERVED):
            self._written[event.key], self._seen[event.key] = event, event.at
            if event.version == 1 and event.kind == "write":
                self._created[event.key] = event.at

    @on("external")
    def _on_external(self, event: Event) -> None:
        key, payload = event.key or "", self.evidence.payload(event.key or "", event.version or 0)
        if payload is None or payload.exists:
            self._on_write(event)
        elif event.rested_on:
            self._written_at[key] = written.at if (written := self._written.pop(key, None)) else 0
            self._gone[key] = _Deletion(event, key, event.rested_on, self._seen.get(key, 0))

    @on("forget")
    def _on_forget(self, event: Event) -> None:
        key, detail = event.key or "", event.detail
        self._gone.pop(key, None)
        self._written_at[key] = written.at if (written := self._written.pop(key, None)) else 0
        if "blind" in detail and not detail.keys() & {"unchanged", "forced", "superseded_by"}:
            deletion = _Deletion(event, key, (event.version or 1) - 1, event.at)
            self._unread.setdefault((event.agent, event.run), []).append(deletion)

    @on("tool-call", "model-call")
    def _on_call(self, event: Event) -> None:
        if self._unread:
            unread = self._unread.pop((event.agent, event.run), [])
            if event.kind == "tool-call" and len(unread) >= _MANY:
                tool = str(event.detail.get("tool"))
                self._gone |= {one.key: one._replace(tool=tool) for one in unread}

    def conclude(self) -> None:
        by_cause = defaultdict(list)
        for deletion in sorted(self._gone.values(), key=lambda one: one.event.at):
            by_cause[source_prefix(deletion.key), deletion.tool].append(deletion)
        for (prefix, _), deletions in by_cause.items():
            for burst in _bursts(deletions):
                if len(burst) >= _FEW and len(lost := self._not_kept(prefix, burst)) >= _FEW:
                    self._judge(prefix, lost)

    def _not_kept(self, prefix: str, burst: Sequence[_Deletion]) -> list[_Deletion]:
        """Without those whose text has come back, has moved, or was merged into another item."""
        newest = sorted(self._written.values(), key=lambda event: event.at)[::-1]
        by_digest: dict[str, Event] = {}
        texts: list[tuple[Event, str]] = []
        for event in newest[: max(_RECENT_WRITES, 2 * len(burst))]:
            if payload := self.evidence.payload(event.key or "", event.version or 0):
                by_digest.setdefault(payload.digest, event)
                if len(texts) < _RECENT_WRITES:
                    texts.append((event, normalised("\n".join(lines_of(payload)))))
        lost = []
        for deletion in burst:
            old = self.evidence.payload(deletion.key, deletion.good)
            if old and not (old.exists and old.data.strip()):
                continue
            lines = list(map(normalised, lines_of(old)[:_SAMPLED])) if old else []
            copies = [event for event, text in texts if lines and all(s in text for s in lines)]
            copies += [by_digest[old.digest]] if old and old.digest in by_digest else []
            if not any(self._may_be_its_heir(prefix, copy, deletion) for copy in copies):
                lost.append(deletion)
        sample = lost[:: max(len(lost) // _SAMPLED, 1)]
        moved = sum(self.evidence.was_renamed(one.key) for one in sample)
        return [] if 2 * moved > len(sample) else lost

    def _may_be_its_heir(self, prefix: str, copy: Event, deletion: _Deletion) -> bool:
        """Another user, or another scope, may just have had the same fact."""
        items = (copy.key or "", copy.version), (deletion.key, deletion.good)
        mine, theirs = (self._place(prefix, *item) for item in items)
        folders = [place.rpartition("/")[0] for place in (mine, theirs)]
        has_scopes = theirs != deletion.key
        is_near = folders[0] == folders[1] if has_scopes else len(set(map(owners_of, folders))) == 1
        return is_near and copy.at >= self._written_at[deletion.key]

    def _judge(self, prefix: str, burst: Sequence[_Deletion]) -> None:
        places = {one.key: self._place(prefix, one.key, one.good) for one in burst}
        by_record = any(place != key for key, place in places.items())
        folder = prefix if by_record else _folder_of(list(places), prefix)
        endings = {PurePosixPath(key).suffix for key in places}
        noticed, existing = burst[0].event.at, list(self.evidence.existing(folder))
        renamed = {key.rpartition(".")[0] for key in existing if key not in places} - {""}
        if len(burst := [one for one in burst if one.key.rpartition(".")[0] not in renamed]) < _FEW:
            return  # Only their endings have changed.
        left = {
            key: self._place(prefix, key, None) if by_record else key
            for key in existing
            if PurePosixPath(key).suffix in endings and self._created.get(key, 0) < noticed
        }
        self._judge_folder(prefix, burst, places, left)

    def _judge_folder(
        self, above: str, burst: Sequence[_Deletion], places: dict[str, str], left: dict[str, str]
    ) -> None:
        """The widest folder that lost most of its items is named, and none below it."""
        folder = _folder_of([places[one.key] for one in burst], above)
        left = {key: place for key, place in left.items() if place.startswith(folder)}
        if len(burst) > len(left):
            self._report(folder, burst, list(left))
            return
        below = defaultdict(list)
        for one in burst:
            name, slash, _ = places[one.key].removeprefix(folder).partition("/")
            below[slash and f"{folder}{name}/"].append(one)
        for name, some in below.items():
            if name and len(some) >= _FEW:
                self._judge_folder(name, some, places, left)

    def _place(self, prefix: str, key: str, version: int | None) -> str:
        """A record that has a scope lies there, whatever its key."""
        if version is None:
            version = self.newest(key)
        record = record_of(self.evidence.payload(key, version)) or {}
        if isinstance(scope := record.get("scope"), str) and "content" in record:
            return f"{prefix}{scope.strip('/')}/{key.removeprefix(prefix)}"
        return key

    def _report(self, folder: str, burst: Sequence[_Deletion], left: Sequence[str]) -> None:
        keys, first, tool = [one.key for one in burst], burst[0], burst[0].tool
        oldest_went = self._are_the_oldest(burst, left)
        is_routine = oldest_went and (all(map(_DATED.search, keys)) or self._are_old(burst))
        store = source_prefix(folder).removeprefix(RESERVED)
        expires = is_scratch(store) or "session" in store  # As in Redis, by a TTL of its own.
        if is_routine or expires or all(map(is_scratch, keys)) or (tool and not left):
            return
        doubts = [
            doubt
            for doubt, holds in {
                "It may have meant to, but it had read none of them.": tool,
                "They were the oldest, so it may have been a clean-up.": oldest_went,
                "It may be an owner's request to be forgotten.": not left and owners_of(folder),
                "They are few, so it may have been a clean-up.": len(burst) < _MANY,
            }.items()
            if holds
        ]
        who = f"The tool {quote(tool)}" if tool else "Something outside the guard"
        known = Counter(self.evidence.payload(one.key, one.good) is not None for one in burst)
        unkept = [f"The ledger no longer has {known[False]:,} of them."] * bool(known[False])
        finding = Finding(
            kind="mass-deletion",
            component="tool" if tool else "environment",
            summary=f"{len(burst):,} of the {len(burst) + len(left):,} items in {quote(folder)} "
            "were deleted at once.",
            evidence=(
                f"{who} deleted {', '.join(map(quote, sorted(keys)[:3]))} and the others.",
                *doubts[:1],
                *unkept,
            ),
            fix="Stop what deleted them, such as a sync or a checkout, before you undo it.",
            at=first.event.at,
            last_at=burst[-1].event.at,
            key=folder,
            keys=tuple(keys),
            agent=first.event.agent,
            details={"deleted": len(burst), "left": len(left)},
        )
        mends = [Revert(one.key, one.good, one.event.version or 0) for one in burst]
        self.report(finding, folder, sure=not doubts, mends=mends if known[True] else ())

    def _are_the_oldest(self, burst: Sequence[_Deletion], left: Sequence[str]) -> bool:
        """By their dates if they have any, since the ledger may have met them in any order."""
        keys = [one.key for one in burst]
        if not left or all(map(_DATED.search, [*keys, *left])):
            return bool(left) and max(keys) < min(left)
        latest = filter(None, map(self._written.get, left))
        # An outside edit's time is only when it was noticed.
        others = [one.at for one in latest if one.kind != "external"]
        return bool(others) and max(self._written_at[key] for key in keys) < min(others)

    def _are_old(self, burst: Sequence[_Deletion]) -> bool:
        return all(one.event.at - one.last_seen > _OLD for one in burst)


def _bursts(in_order: Sequence[_Deletion]) -> Iterator[list[_Deletion]]:
    """Newest first. A deletion that was noticed earlier joins those not seen to exist since."""
    burst: list[_Deletion] = []
    last_seen = 0.0
    for one in reversed(in_order):
        if burst and one.event.at < min(last_seen, burst[-1].event.at - _AT_ONCE):
            yield burst[::-1]
            burst, last_seen = [], 0
        burst.append(one)
        last_seen = max(last_seen, one.last_seen)
    yield burst[::-1]


def _folder_of(places: Sequence[str], above: str) -> str:
    first, last = min(places), max(places)
    shared = next(
        (at for at, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first)
    )
    return max(first[: first.rfind("/", 0, shared) + 1], above, key=len)
