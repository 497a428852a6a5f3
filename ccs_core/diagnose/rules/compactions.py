"""compaction-drop: a fact was there before a summary, truncation or rewrite, and not after."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ccs_core.diagnose.chat_items import change_at, items_at
from ccs_core.diagnose.findings import Finding
from ccs_core.diagnose.rules.rule import Rule, excerpts, on, origin
from ccs_core.diagnose.wording import matcher
from ccs_core.diagnose.wording.matcher import Drop, Passages
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.facts import is_blank, normalised, text_in
from ccs_core.protocol.records import Event
from ccs_core.protocol.wording import NOT_RUN, NOTICE, REFUSED, quote

_OUR_WORDS = (NOTICE, REFUSED, NOT_RUN, "Not read:", 'Saved "')
_PIN = "Pin what must stay with core.pin(key), or have the summary keep it."
_WINDOW = "A rolling window dropped it, as it is meant to, and it is no standing rule."
_ROLLS = 3


class _Gone(NamedTuple):
    text: str
    how: str
    sure: bool


class Compactions(Rule):
    def start(self) -> None:
        self._versions: dict[str | None, int | None] = {}
        self._rewriters: dict[str | None, str] = {}
        """Key → the run that last changed a value that it had."""
        self._outdated: dict[tuple[str, str], list[Event]] = {}
        self._kept: dict[str, tuple[Event, list[Event]]] = {}
        self._slides: Counter[str] = Counter()
        """For each agent, the cuts that took no more of its chat than they left."""
        self._rewrites: list[Event] = []
        self._replaced: list[tuple[Event, int]] = []
        """With the version of the chat history that each may have summarised."""
        self._cleared: dict[str | None, int | None] = {}
        self._judged: set[tuple[str, int]] = set()
        """An adapter may see one cut twice: in a graph's state, and in the next prompt."""
        self._drops = matcher.drops
        if self.settings.model:
            from ccs_core.diagnose.wording import entailment

            self._drops = entailment.load(self.settings.model).drops

    @on("write", "forget", "expire", "external")
    def _on_write(self, event: Event) -> None:
        key, detail = event.key, event.detail
        historical = detail.get("role") == "historical"
        self._versions[key] = None if historical else event.version
        if event.version != 1 and "unchanged" not in detail:
            self._rewriters[key] = event.run
        op, clear = detail.get("op"), self._cleared.pop(key, None) if self._cleared else None
        if op == "replace" or (op == "append" and clear):  # An app's own: a clear, then an add.
            self._replaced.append((event, (clear or event.version or 1) - 1))
        elif op == "clear":
            self._cleared[key] = event.version

    @on("left-prompt")
    def _on_left(self, event: Event) -> None:
        current = self._versions.get(event.key, event.version)
        if event.detail.get("compacted") and current != event.version:
            self._outdated.setdefault((event.agent, event.run), []).append(event)

    @on("compaction")
    def _on_compaction(self, event: Event) -> None:
        outdated = self._outdated.pop((event.agent, event.run), [])
        self._slides[event.agent] += _is_a_slide(event)
        if "text" in event.detail and self.casebook.focus.has((), event.agent, event.at):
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
                self._judge_prompt(*self._kept[text.id], text.before, "\n".join(text.after))
        for event in self._rewrites:
            if after := self._text(event.key, event.version):
                before = self._text(event.key, event.rested_on)
                fix = f"Version {event.rested_on} has it. Have the rewrite keep such facts."
                gone = self._gone([before], after, may_revise=True)
                self._report(event, gone, quote(event.key), fix)
        for event, version in self._replaced:
            self._judge_history(event, version)

    def _judge_history(self, event: Event, version: int) -> None:
        key = event.key or ""
        change = change_at(self.evidence, key, event.version or 0)
        if change is None or not (change.op == "replace" or change.lifts):
            return
        # An empty summary is the histories' rule's, and an encrypted one can't be read.
        if "encrypted_content" not in str(change.items) and not any(map(is_blank, change.items)):
            old = items_at(self.evidence, key, version).items
            is_a_trim = all(item in old for item in change.items)
            if after := text_in(change.items):
                gone = self._gone(list(map(text_in, old)), after, rolls=is_a_trim)
                self._report(event, gone, quote(key), _PIN)

    def _judge_prompt(
        self, event: Event, outdated: Sequence[Event], dropped: Sequence[str], after: str
    ) -> None:
        before = [message for message in dropped if not message.startswith(_OUR_WORDS)]
        if not event.run:
            self._judged.update((event.agent, hash(message)) for message in before)
        elif self._judged:
            before = [one for one in before if (event.agent, hash(one)) not in self._judged]
        rolls = _is_a_slide(event) and self._slides[event.agent] >= _ROLLS
        # Losing a value that memory has since replaced is no loss.
        old = normalised("\n".join(self._text(e.key, e.version) for e in outdated))
        gone = [one for one in self._gone(before, after, rolls=rolls) if not _within(one.text, old)]
        if is_blank(after) and not self.settings.matcher:
            gone = [_Gone(one.text, "The summary is empty.", sure=True) for one in gone]
        self._report(event, gone, f"the prompt of {quote(event.agent)}", _PIN)

    def _gone(
        self, before: Sequence[str], after: str, *, rolls: bool = False, may_revise: bool = False
    ) -> list[_Gone]:
        if own := self.settings.matcher:
            facts = own("\n".join(before), after)
            if isinstance(facts, str) or not isinstance(facts, Iterable):
                kind = type(facts).__name__
                raise InvalidInput(f"A matcher returns a list of texts, not {kind}.")
            return [_Gone(str(fact), "Your matcher says so.", sure=True) for fact in facts]
        drops = [one for one in self._drops(before, after) if not _is_title(one.fact.text)]
        if may_revise and drops:
            left = Passages(after)
            drops = [d for d in drops if d.how == matcher.NO_REASON or not left.revises(d.fact)]
        return [_excused(one) if rolls else _Gone(one.fact.text, *one[1:]) for one in drops]

    def _text(self, key: str | None, version: int | None) -> str:
        return "\n".join(self.lines(key, version))

    def _report(self, event: Event, gone: Sequence[_Gone], where: str, fix: str) -> None:
        what = "A background rewrite" if event.kind == "consolidation" else "A compaction"
        for sure in {one.sure for one in gone}:
            some = [one for one in gone if one.sure == sure]
            facts = f"{len(some)} {'fact' if len(some) == 1 else 'facts'}"
            said = f"{what} {'dropped' if sure else 'may have dropped'} {facts}."
            ending = "gone after" if sure else "not found after"
            finding = Finding(
                kind="compaction-drop",
                component="memory" if event.key else "harness",
                summary=f"Facts were in {where} before it was shortened, and {ending}.",
                evidence=(" ".join([said, *dict.fromkeys(one.how for one in some)]),),
                fix=fix,
                count=len(some),
                quotes=excerpts([one.text for one in some]),
                **origin(event, event.key),
            )
            self.report(finding, where, sure=sure)


def _is_a_slide(compaction: Event) -> bool:
    dropped, left = (compaction.detail.get(name, 0) for name in ("dropped", "left"))
    return bool(1 < left >= dropped)


def _excused(drop: Drop) -> _Gone:
    """A window rewords nothing, so a rule that can't be found is gone."""
    if drop.fact.is_standing_rule:
        return _Gone(drop.fact.text, drop.how, sure=not drop.fact.incidental)
    return _Gone(drop.fact.text, _WINDOW, sure=False)


def _within(fact: str, text: str) -> bool:
    return bool(text.strip()) and normalised(fact.rpartition(": ")[2]) in text


def _is_title(fact: str) -> bool:
    """The lines that the ready-made read and list tools put around a value."""
    return (
        fact.startswith('"')
        and '": ' not in fact
        and ('", version ' in fact or fact.endswith(('"', '" does not exist.', '" is forgotten.')))
    )
