"""One run's hold on one session: what it read, and what it has to be told."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ccs_adapters.openai_agents import items
from ccs_adapters.openai_agents.runs import LOOKBACK
from ccs_core.concurrency import offload
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol.wording import NOTICE, quoted_block
from ccs_core.sources.sequence import ItemSequence, Reader

_SAVED_AS = "session"
_CLEARED = (
    f"{NOTICE} This chat's history was cleared. Do not use or repeat it. "
    "Not saved: what is said from here on."
)


@dataclass
class History:
    sequence: ItemSequence
    reader: Reader
    decode: Callable[[list[Any]], list[Any]]
    """From items as they are stored to items as the runner sees them."""
    encrypted: bool
    resumed: bool = False
    truncated: bool = False
    _hidden: list[str] = field(default_factory=list)
    _read: list[tuple[object, ...]] = field(default_factory=list)
    _news: list[tuple[tuple[object, ...], int, str]] = field(default_factory=list)
    """Each with the item that it followed, and that item's position."""

    def began_with(self, read: list[Any], hidden: int, older: list[Any]) -> None:
        """A limit kept `hidden` items from the run. `older` has the last of them, as stored."""
        self._hidden = list(map(items.text_of, self.decode(older)))
        self._read, self._news, self.truncated = list(map(items.identity, read)), [], hidden > 0
        if self.truncated and (seen := self.reader.seen):
            author, key = self.reader.author, self.sequence.key
            trace = self.sequence.engine.ledger.trace
            trace.add(event("truncated", author, key, seen.version, hidden=hidden))
            log.info("A limit hides the oldest %d items of %r from a run.", hidden, key)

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

    async def brief(self, prompt: list[Any]) -> list[str]:
        """Bring a prompt up to date with the session. Returns the texts that a limit hides."""
        if self.sequence.engine.policy.observe_only:
            return self._hidden
        cleared, added = await offload(self.sequence.news, self.reader)
        if cleared:
            self._drop_history(prompt)
            prompt.append({"role": "user", "content": _CLEARED})
            return []
        if prompt and (said := items.transcript(self.decode(added))):
            text = f"{NOTICE} Another run has added to this chat." + quoted_block("It added", said)
            self._news.append((items.identity(prompt[-1]), len(prompt) - 1, text))
        # The model has no way to read the session again, so news stays where it was first given.
        for follows, at, text in reversed(self._news):
            if at < len(prompt) and items.identity(prompt[at]) == follows:
                prompt.insert(at + 1, {"role": "user", "content": text})
        return self._hidden

    def _drop_history(self, prompt: list[Any]) -> None:
        """The history leads the prompt, less whatever the runner or a filter took out."""
        unmatched, count = iter(self._read), 0
        while count < len(prompt) and items.identity(prompt[count]) in unmatched:
            count += 1
        calls = {items.field(item, "call_id") for item in prompt[:count]} - {None}
        prompt[:] = [item for item in prompt[count:] if items.field(item, "call_id") not in calls]
