"""compaction-drop: a fact was there before a summary, truncation or rewrite, and not after."""

from collections.abc import Iterable, Sequence
from typing import Any

from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.rules.rule import SHOWN, Rule, excerpts, on, origin
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.facts import Passages, dropped_facts, normalised
from ccs_core.protocol.records import Event
from ccs_core.protocol.wording import NOTICE, REFUSED, quote

_OUR_WORDS = (NOTICE, REFUSED, "Not run:", "Not read:", 'Saved "')
_PIN = "Pin what must stay with core.pin(key), or have the summary keep it."
_SAID = ("content", "text", "output")


class Compactions(Rule):
    def start(self) -> None:
        self._versions: dict[str | None, int | None] = {}
        self._rewriters: dict[str | None, str] = {}
        """Key → the run that last changed a value that it had."""
        self._outdated: dict[tuple[str, str], list[Event]] = {}
        self._kept: dict[str, tuple[Event, list[Event]]] = {}
        self._rewrites: list[Event] = []
        self._replaced: list[Event] = []

    @on("write", "forget", "expire", "external")
    def _on_write(self, event: Event) -> None:
        key, detail = event.key, event.detail
        historical = detail.get("role") == "historical"
        self._versions[key] = None if historical else event.version
        if event.version != 1 and "unchanged" not in detail:
            self._rewriters[key] = event.run
        if detail.get("op") == "replace":
            self._replaced.append(event)

    @on("left-prompt")
    def _on_left(self, event: Event) -> None:
        current = self._versions.get(event.key, event.version)
        if event.detail.get("compacted") and current != event.version:
            self._outdated.setdefault((event.agent, event.run), []).append(event)

    @on("compaction")
    def _on_compaction(self, event: Event) -> None:
        outdated = self._outdated.pop((event.agent, event.run), [])
        if "text" in event.detail and event.at >= self.settings.since:
            self._kept[event.detail["text"]] = event, outdated

    @on("consolidation")
    def _on_consolidation(self, event: Event) -> None:
        version = self._versions.get(event.key)
        if version and self._rewriters.pop(event.key, None) == event.run:
            self._rewrites.append(event._replace(version=version, rested_on=version - 1))

    @on("pin")
    def _on_pin(self, event: Event) -> None:
        if not event.detail.get("restored"):
            finding = Finding(
                kind="compaction-drop",
                component="harness",
                summary=f"The pin {quote(event.key)} was dropped, and did not fit the budget.",
                evidence=(f"{quote(event.agent)} was called without it.",),
                fix="Shorten it, unpin others, or raise pin_tokens= in coherent(...).",
                **origin(event, event.key),
            )
            self.report(finding, "pin", event.key)

    def conclude(self) -> None:
        for text in self.evidence.texts() if self._kept else ():
            if text.id in self._kept:
                event, outdated = self._kept[text.id]
                before = "\n".join(m for m in text.before if not m.startswith(_OUR_WORDS))
                # Losing a value that memory has since replaced is no loss.
                old = normalised("\n".join(self._text(e.key, e.version) for e in outdated))
                after = "\n".join(text.after)
                facts = [f for f in self._dropped(before, after) if not _within(f, old)]
                self._report(event, facts, after, f"the prompt of {quote(event.agent)}", _PIN)
        for event in self._rewrites:
            if after := self._text(event.key, event.version):
                left = Passages(after)
                facts = self._dropped(self._text(event.key, event.rested_on), after)
                fix = f"Version {event.rested_on} has it. Have the rewrite keep such facts."
                facts = [fact for fact in facts if not left.revise(fact)]
                self._report(event, facts, after, quote(event.key), fix)
        for event in self._replaced:
            if sides := self._session_around(event.key or "", event.version or 0):
                self._report(event, self._dropped(*sides), sides[1], quote(event.key), _PIN)

    def _dropped(self, before: str, after: str) -> list[str]:
        matcher = self.settings.matcher
        if matcher is dropped_facts:
            return [fact for fact in matcher(before, after) if not _is_title(fact)]
        facts = matcher(before, after)
        if isinstance(facts, str) or not isinstance(facts, Iterable):
            raise InvalidInput(f"A matcher returns a list of texts, not {type(facts).__name__}.")
        return list(map(str, facts))

    def _text(self, key: str | None, version: int | None) -> str:
        return "\n".join(self.lines(key, version))

    def _session_around(self, key: str, version: int) -> tuple[str, str] | None:
        """What a chat session said before and after it was replaced, if both can be read."""
        after = self._change(key, version)
        if after is None or any("encrypted_content" in str(item) for item in after["items"]):
            return None
        before: list[Any] = []
        popped = []
        while (version := version - 1) > 0 and (change := self._change(key, version)):
            if change["op"] == "pop":
                popped += change["items"]
            else:
                before[:0] = [item for item in change["items"] if item not in popped]
            if change["op"] in ("replace", "clear", "external"):
                break
        summary = _said(after["items"])
        return (_said(before), summary) if summary else None

    def _change(self, key: str, version: int) -> dict[str, Any] | None:
        payload = self.evidence.payload(key, version)
        value = payload.plain() if payload and payload.structured else None
        is_change = isinstance(value, dict) and {"op", "items", "cleared"} <= value.keys()
        return value if is_change else None

    def _report(self, event: Event, facts: Sequence[str], after: str, where: str, fix: str) -> None:
        if not facts:
            return
        left = Passages(after)
        what = "A background rewrite" if event.kind == "consolidation" else "A compaction"
        said = f"{what} dropped {len(facts)} {'fact' if len(facts) == 1 else 'facts'}."
        if any(map(left.lack_only_the_reason, facts[:SHOWN])):
            said += " A decision was kept without its reason."
        finding = Finding(
            kind="compaction-drop",
            component="memory" if event.key else "harness",
            summary=f"Facts were in {where} before it was shortened, and gone after.",
            evidence=(said,),
            fix=fix,
            count=len(facts),
            quotes=excerpts(facts),
            **origin(event, event.key),
        )
        self.report(finding, where)


def _within(fact: str, text: str) -> bool:
    return bool(text.strip()) and normalised(fact.rpartition(": ")[2]) in text


def _is_title(fact: str) -> bool:
    """The lines that the ready-made read and list tools put around a value."""
    return fact.startswith('"') and (
        '", version ' in fact or fact.endswith(('"', '" does not exist.', '" is forgotten.'))
    )


def _said(value: Any) -> str:
    if isinstance(value, dict):
        value = [value[name] for name in _SAID if name in value]
    if isinstance(value, list):
        return "\n".join(filter(None, map(_said, value)))
    return value if isinstance(value, str) else ""
