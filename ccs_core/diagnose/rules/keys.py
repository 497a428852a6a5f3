"""key-mismatch: written and never read, while a reader missed on a near key."""

from bisect import bisect_left

from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.rules.rule import Rule, on, origin
from ccs_core.diagnose.wording.keys import Difference
from ccs_core.diagnose.wording.near_keys import near_pairs
from ccs_core.diagnose.wording.owners import parents
from ccs_core.protocol.records import Event
from ccs_core.protocol.wording import quote
from ccs_core.views.pins import PINS

_FIX = "Build the key in one function that the writer and the reader both call."


class Keys(Rule):
    def start(self) -> None:
        self._written: set[str] = set()
        self._read: set[str] = set()
        self._unread: dict[str, tuple[str, str]] = {}
        """Key → the agent and run that wrote it."""
        self._missed: dict[str, tuple[str, float]] = {}
        self._empty: dict[str, tuple[str, float]] = {}
        """Each missed key, and each scope that had nothing: who looked last, and when."""

    @on("read", "shown")
    def _on_read(self, event: Event) -> None:
        if event.key in self._read:
            return
        if "miss" not in event.detail:
            self._hit(event.key or "", event)
        elif not event.version:  # A tombstone shows that the key was right.
            self._missed[event.key or ""] = event.agent, event.at

    def _hit(self, key: str, event: Event) -> None:
        if self._unread.get(key) != (event.agent, event.run):  # A writer's own read doesn't count.
            self._read.add(key)
            self._unread.pop(key, None)

    @on("write", "adopt", "external")
    def _on_write(self, event: Event) -> None:
        key = event.key or ""
        self._written.add(key)
        self._missed.pop(key, None)  # Whoever finds a key absent and creates it meant that key.
        if key not in self._read and not key.startswith(PINS):
            self._unread[key] = event.agent, event.run

    @on("forget", "expire")
    def _on_forget(self, event: Event) -> None:
        self._unread.pop(event.key or "", None)

    @on("list", "search")
    def _on_search(self, event: Event) -> None:
        for key in event.detail.get("hits", ()):
            self._hit(key, event)
        if event.detail.get("found"):
            self._read.add(event.key or "")
        elif event.key:
            self._empty[event.key] = event.agent, event.at

    @on("scope-mismatch")
    def _on_scope_mismatch(self, event: Event) -> None:
        asked, found = event.detail.get("asked"), event.detail.get("found")
        finding = Finding(
            kind="key-mismatch",
            component="harness",
            summary=f"Records are under the scope {quote(found)}, and not {quote(asked)}.",
            evidence=(f"{quote(event.agent)} searched {quote(asked)}, which is empty.",),
            fix="Spell the scope one way. A memory's root scope is put in front of it for you.",
            details={"written": found, "missed": asked},
            **origin(event, event.key),
        )
        self.report(finding, found, asked)

    def conclude(self) -> None:
        known = self._written | self._read
        missed = {key: who for key, who in self._missed.items() if key not in known}
        if missed and self._unread:
            for key, other, how in near_pairs(self._unread, missed, known):
                self._report(key, key, other, how, *missed[other])
        in_order = sorted(known) if self._empty else []
        empty = {s: who for s, who in self._empty.items() if not _has_keys(in_order, s)}
        if empty and self._unread:
            in_use = {scope for key in self._read for scope in parents(key)}
            scopes = {scope: key for key in self._unread for scope in parents(key)}
            unused = [scope for scope in scopes if scope not in in_use]
            for scope, other, how in near_pairs(unused, empty, known):
                self._report(scopes[scope], scope, other, how, *empty[other])

    def _report(
        self, key: str, name: str, missed: str, difference: Difference, reader: str, at: float
    ) -> None:
        how = difference.how
        finding = Finding(
            kind="key-mismatch",
            component="harness",
            summary=f"{quote(name)} was written, but {quote(missed)} was looked for.",
            evidence=(
                f"{quote(self._unread[key][0])} wrote {quote(key)}, which no one else has read.",
                f"{quote(reader)} looked for {quote(missed)} and found nothing.",
                f"They differ by {' and '.join(how)}.",
            ),
            fix=_FIX,
            at=at,
            key=key,
            keys=(key, missed),
            agent=reader,
            details={"written": name, "missed": missed, "differences": list(how)},
        )
        self.report(finding, missed, sure=difference.sure)


def _has_keys(in_order: list[str], scope: str) -> bool:
    at = bisect_left(in_order, scope)
    return at < len(in_order) and in_order[at].startswith(scope)
