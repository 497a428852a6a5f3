"""One run's hold on one session: what it read, and what it has to be told."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ccs_adapters.openai_agents import items
from ccs_adapters.openai_agents.items import LOOKBACK
from ccs_core import kit

POLL_SECONDS = 0.02
"""Between looks for the second half of what may be a trim."""

_SAVED_AS = "session"
_CLEARED = (
    f"{kit.NOTICE} This chat's history was cleared. Do not use or repeat it. "
    "Not saved: what is said from here on."
)


@dataclass
class History:
    sequence: kit.ItemSequence
    reader: kit.Reader
    decode: Callable[[list[Any]], list[Any]]
    """From items as they are stored to items as the runner sees them."""
    encrypted: bool
    look: Callable[["History", Any], Awaitable[None]]
    """Has the ledger catch up with the store. It takes the run's context."""
    resumed: bool = False
    truncated: bool = False
    """The run's prompt is not what is stored, so a summary of it can't stand for that."""
    cleared: bool = False
    own_clear: kit.Seen | None = None
    """The latest clear by one of the run's hooks or tools."""
    hidden: list[str] = field(default_factory=list)
    """The texts that a limit keeps from the run."""
    hidden_calls: list[Any] = field(default_factory=list)
    """Newest first. What they read may still be quoted in the messages that the run does get."""
    _read: list[kit.Mark] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.news = self._no_news()

    def began_with(self, read: list[Any], hidden: int, older: list[Any]) -> None:
        """A limit kept `hidden` items from the run. `older` has the last of them, as stored."""
        older = self.decode(older)
        self.hidden = list(map(items.text_of, older))
        self.hidden_calls = list(islice(filter(items.is_call, reversed(older)), LOOKBACK))
        self._read, self.truncated = list(map(items.mark, read)), hidden > 0
        self.news, self.cleared = self._no_news(), False
        self.own_clear = None
        if self.truncated and (seen := self.reader.seen):
            writer, key = kit.Writer(self.sequence.engine, self.reader.author), self.sequence.key
            writer.trace("truncated", key, seen.version, hidden=hidden)
            kit.log.info("A limit hides the oldest %d items of %r from a run.", hidden, key)

    def note_foreign(self, count: int) -> None:
        """The session has left out so many items, which its encryption key doesn't open."""
        if count:
            writer, key = kit.Writer(self.sequence.engine, self.reader.author), self.sequence.key
            writer.trace("unreadable", key, cause="key", items=count)
            kit.log.error("%d items of %r were encrypted with another key.", count, key)

    def pass_own_clear(self) -> None:
        """A run is not held back by its own clear."""
        if self.own_clear:
            self.truncated, seen = True, self.reader.seen
            if seen is None or seen.version < self.own_clear.version:
                self.reader.seen, self.reader.mine = self.own_clear, ()

    async def _ask_for_news(self) -> tuple[kit.Clear | None, list[Any]]:
        self.pass_own_clear()
        return await kit.offload(self.sequence.news, self.reader)

    def _no_news(self) -> kit.SentNotices:
        return kit.SentNotices(self.sequence.engine.ledger, about=self.sequence.key)

    def save(self, call_id: str) -> None:
        """Keep the run's place under one of its calls, for when it is resumed."""
        saved = self.sequence.engine.ledger.saved_views
        saved.save(items.label(call_id), _SAVED_AS, {self.sequence.key: self.reader.seen})

    def restore(self, call_ids: Iterable[str]) -> None:
        saved = self.sequence.engine.ledger.saved_views
        for call_id in list(call_ids)[::-1][:LOOKBACK]:
            if seen := saved.load(items.label(call_id), _SAVED_AS).get(self.sequence.key):
                self.reader.seen, self.resumed = seen, True
                return

    async def catch_up(self, prompt: list[Any], wrapper: Any) -> list[kit.Paragraph]:
        """Take a cleared history out of the prompt. Returns what the model has to be told."""
        if self.sequence.engine.policy.observe_only:
            return []
        clear, added = await self._ask_for_news()
        if clear and clear.informed and not self.cleared:
            await self.look(self, wrapper)  # It may be that of a hook, which runs beside us.
            clear, added = await self._ask_for_news()
        while clear and clear.worth_a_wait(time.time()):
            await asyncio.sleep(POLL_SECONDS)
            await self.look(self, wrapper)
            clear, added = await self._ask_for_news()
        if turned := self.cleared != bool(clear):
            self.news, self.cleared = self._no_news(), bool(clear)
        if clear:
            self._drop_history(prompt)
            return [kit.Paragraph(_CLEARED, {}, kept=False)] if turned else []
        known = set(map(items.mark, prompt)) if added else set()  # A trim by pops adds them again.
        news = (item for item in self.decode(added) if items.mark(item) not in known)
        said = items.transcript(news)
        text = f"{kit.NOTICE} Another run has added to this chat." + kit.quoted_block(
            "It added", said
        )
        return [kit.Paragraph(text, {}, kept=not self.encrypted)] if said else []

    def _drop_history(self, prompt: list[Any]) -> None:
        """The history leads the prompt, less whatever the runner or a filter took out."""
        unmatched, count = iter(self._read), 0
        while count < len(prompt) and items.mark(prompt[count]) in unmatched:
            count += 1
        calls = {items.field(item, "call_id") for item in prompt[:count]} - {None}
        prompt[:] = [item for item in prompt[count:] if items.field(item, "call_id") not in calls]
