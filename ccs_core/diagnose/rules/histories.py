"""A chat history replaced by an empty summary, drained item by item, or made unreadable."""

from typing import Any

from ccs_core.diagnose.chat_items import change_at, items_at
from ccs_core.diagnose.findings import Finding, Kind
from ccs_core.diagnose.mends import Refill
from ccs_core.diagnose.rules.rule import Rule, excerpts, on, origin
from ccs_core.protocol.facts import is_blank, text_in
from ccs_core.protocol.item_changes import REFILL_SECONDS, Change, PutBack, item_digest
from ccs_core.protocol.records import Event
from ccs_core.protocol.wording import quote

_DRAINED = 4


class Histories(Rule):
    def start(self) -> None:
        self._pops: dict[str, list[Event]] = {}
        """For each history, the pops since its last other change."""
        self._clears: dict[str, Event] = {}
        self._suspects: dict[str, list[tuple[Event, Event, Event | None]]] = {}
        """The first and last change of what may be damage, and the change that followed."""
        self._unreadable: dict[str, Event] = {}

    @on("write", "forget", "external")
    def _on_change(self, event: Event) -> None:
        op, key = event.detail.get("op"), event.key or ""
        if op == "pop":
            self._pops.setdefault(key, []).append(event)
        elif op in ("undo", "forget") or (op == "clear" and event.kind == "forget"):
            for table in (self._pops, self._suspects, self._unreadable):
                table.pop(key, None)  # It has been put right, or is not wanted any more.
        elif op == "replace" or (op and event.kind == "external" and op != "append"):
            self._suspects.setdefault(key, []).append((event, event, None))
        if op != "pop" and key in self._pops:
            self._end_pops(key, event)
        if op == "clear":
            self._clears[key] = event
        elif self._clears and (clear := self._clears.pop(key, None)) and op == "append":
            self._suspects.setdefault(key, []).append((clear, event, None))

    @on("unreadable")
    def _on_unreadable(self, event: Event) -> None:
        self._unreadable[event.key or ""] = event

    def _end_pops(self, key: str, following: Event | None) -> None:
        if len(pops := self._pops.pop(key)) >= _DRAINED:
            self._suspects.setdefault(key, []).append((pops[0], pops[-1], following))

    def conclude(self) -> None:
        for key in list(self._pops):
            self._end_pops(key, None)
        for key, event in self._unreadable.items():
            if event.detail.get("cause") == "key":
                self._report_undecrypted(key, event)
        for key, suspects in self._suspects.items():
            for first, last, following in suspects:
                began, ended = (
                    change_at(self.evidence, key, e.version or 0) for e in (first, last)
                )
                if began and ended and began.before.length:
                    self._judge(first, began, ended, following, suspects)

    def _judge(
        self, event: Event, began: Change, ended: Change, following: Event | None, others: list[Any]
    ) -> None:
        key, had, has = event.key or "", began.before.length, ended.after.length
        unreadable = self._unreadable.get(key)
        if began.op == "pop":
            turns = self._turns_lost(event, began, ended, following) if 4 * has <= had else 0
            if turns > 1:
                said = f"{quote(event.agent)} popped {had - has:,} of its {had:,} items in a row."
                fix = "Look for a loop around pop_item. With a wrong key, one pop takes them all."
                self._report(
                    "history-lost", event, began, ended, "drained", said, fix, sure=turns > 2
                )
        elif ended.op == "replace" or ended.lifts:
            new = [one for one in ended.items if item_digest(one) not in began.before.tail]
            # The summary may follow a message that asks for it.
            is_empty = is_blank(new[-1]) and len(new) <= 2 if new else not has
            if len(ended.items) == has and is_empty:
                said = f"Its {had:,} items gave way to a summary with no text."
                fix = "Have the compaction keep the history when its summary fails or is empty."
                how = "replaced by an empty summary"
                self._report("compaction-drop", event, began, ended, how, said, fix)
        elif event.kind == "external" and began == ended:
            if unreadable and unreadable.version == event.version:
                said = f"{unreadable.detail.get('items')} of its rows no longer hold JSON."
                fix = "Find what wrote to its table. The session skips such rows without a word."
                self._report("history-lost", event, began, ended, "made unreadable", said, fix)
            elif 2 * has < had and not _is_a_window(began) and not self._refilled(began, others):
                said = f"Outside the guard, it went from {had:,} items to {has:,}."
                fix = "If that was meant, do it through the wrapped session."
                self._report("history-lost", event, began, ended, "cut down", said, fix, sure=False)

    def _refilled(self, clear: Change, suspects: list[Any]) -> bool:
        later = (
            last for first, last, _ in suspects if first.version == clear.version != last.version
        )
        changes = (change_at(self.evidence, one.key, one.version) for one in later)
        return any(change and change.lifts for change in changes)

    def _turns_lost(self, event: Event, began: Change, ended: Change, then: Event | None) -> int:
        """None, if its caller went on to add a summary or the last items. Users take back a few."""
        key = event.key or ""
        added = then and change_at(self.evidence, key, then.version or 0)
        is_own = then and then.agent == event.agent and then.at - event.at < REFILL_SECONDS
        if is_own and added and not all(map(is_blank, added.items)):
            return 0
        popped = items_at(self.evidence, key, began.version - 1).items[ended.after.length :]
        turns = sum(isinstance(one, dict) and one.get("role") == "user" for one in popped)
        return turns or began.before.length - ended.after.length  # They are encrypted.

    def _report(
        self,
        kind: Kind,
        event: Event,
        began: Change,
        ended: Change,
        how: str,
        said: str,
        fix: str,
        *,
        sure: bool = True,
    ) -> None:
        key = event.key or ""
        items, missing = items_at(self.evidence, key, began.version - 1)
        if began.op == "pop" and missing:  # Each pop has kept its own item.
            pops = (
                change_at(self.evidence, key, v)
                for v in range(ended.version, began.version - 1, -1)
            )
            items = [item for pop in pops if pop and pop.op == "pop" for item in pop.items]
            missing = began.before.length - ended.after.length - len(items)
            mend = Refill(key, PutBack(items, at=ended.after.length, replaces=0))
        else:
            mend = Refill(key, PutBack(items, at=0, replaces=ended.after.length))
        unkept = f"The ledger has no copy of {missing:,} of them, so they can't be put back."
        finding = Finding(
            kind=kind,
            component="environment" if event.kind == "external" else "harness",
            summary=f"The chat history {quote(key)} was {how}.",
            evidence=(said, unkept) if missing else (said,),
            fix=fix,
            quotes=excerpts([text for text in map(text_in, items[:32]) if text]),
            **origin(event, key),
        )
        self.report(finding, key, how, sure=sure, mends=[mend] if items else ())

    def _report_undecrypted(self, key: str, event: Event) -> None:
        finding = Finding(
            kind="history-lost",
            component="environment",
            summary=f"The chat history {quote(key)} was made unreadable.",
            evidence=(
                f"{event.detail.get('items')} of its items were encrypted with another key, and "
                "the session left them out without a word. They had not expired.",
            ),
            fix="They are still stored. Open the session with the encryption key that wrote them.",
            **origin(event, key),
        )
        self.report(finding, key, "key")


def _is_a_window(change: Change) -> bool:
    return bool(change.after.tail) and change.after.tail[-1] == change.before.tail[-1]
