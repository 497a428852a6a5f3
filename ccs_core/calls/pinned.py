"""Put pinned values back into one agent's prompt, within a budget."""

from collections.abc import Sequence

from ccs_core.calls.compaction import Chat, Shift
from ccs_core.calls.prompt_tracker import PromptTracker, probes_of
from ccs_core.calls.sent_notices import Paragraph
from ccs_core.ledger.model import Head
from ccs_core.ledger.trace import event
from ccs_core.protocol.diff import render
from ccs_core.protocol.facts import lines_of, normalised, tokens_in
from ccs_core.protocol.records import Author
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.wording import NOTICE, quote
from ccs_core.views.engine import Engine
from ccs_core.views.pins import Pin

_SAVED_AS = "\x1fpins"
_NAMED = 4


def pin_paragraph(engine: Engine, head: Head) -> Paragraph:
    label = quote(engine.keyspace.label(head.key))
    text = f"{NOTICE} Pinned {label} still holds:\n{render(head.payload)}"
    return Paragraph(text, {head.key: head.version}, pin=True)


class Pinned:
    """A pin goes back only into a conversation that had it, so none leaks into another user's."""

    def __init__(self, engine: Engine, author: Author, tokens: int, session: str | None) -> None:
        self._engine = engine
        self._author = author
        self._tokens = tokens
        self._session = session
        self._holders: dict[str, str | None] = {}
        """For each pin that the conversation has had, the message that held it last."""
        self._sent: dict[str, tuple[int, str]] = {}
        """The version and the text of each pin as we last sent it."""
        self._sought: dict[str, tuple[int, list[str]]] = {}
        self._saved: set[str] = set()
        self._loaded = session is None
        self.has_compacted = False

    def sent(self, pin: Paragraph) -> None:
        """The conversation has had this pin: from us, an earlier run or another agent."""
        for key, version in pin.shows.items():
            if version > self._sent.get(key, (0,))[0]:
                self._sent[key], self._holders[key] = (version, pin.text), None

    def restore(self, chat: Chat, shift: Shift, tracker: PromptTracker) -> list[Paragraph]:
        """What to add to the notice."""
        engine = self._engine
        first_compaction = bool(shift.dropped) and not self.has_compacted
        self.has_compacted |= first_compaction
        pins = engine.pins.get(engine.ledger, afresh=first_compaction)
        if not pins or not self._due(pins, chat, shift, tracker):
            return []
        # The cache may be seconds old, and a forgotten value must never be put back.
        due = self._due(engine.pins.get(engine.ledger, afresh=True), chat, shift, tracker)
        heads = engine.keyspace.heads(due) if due else {}
        staying = [text for key, (_, text) in self._sent.items() if key not in due]
        room = self._tokens - sum(tokens_in(text) + 1 for text in staying if _holder_of(text, chat))
        paragraphs, left_out = [], []
        for head in (heads[key] for key in due):
            if not head.payload.exists or head.standing.role == "historical":
                continue
            pin = pin_paragraph(engine, head)
            if fits := tokens_in(pin.text) < room:
                room -= tokens_in(pin.text) + 1
                paragraphs.append(pin)
                self.sent(pin)
            else:
                left_out.append(quote(engine.keyspace.label(head.key)))
            traced = event("pin", self._author, head.key, head.version, restored=fits)
            engine.ledger.trace.add(traced)
        reminder = f"{NOTICE} Pinned, and no longer in this chat: {', '.join(left_out[:_NAMED])}."
        if left_out and tokens_in(reminder) <= room and not _holder_of(reminder, chat):
            paragraphs.append(Paragraph(reminder, {}))
        return paragraphs

    def _due(
        self, pins: Sequence[Pin], chat: Chat, shift: Shift, tracker: PromptTracker
    ) -> list[str]:
        ledger, name = self._engine.ledger, self._author.name
        if not self._loaded and self._session:
            self._saved = set(ledger.saved_views.load(self._session, name + _SAVED_AS))
            self._holders = dict.fromkeys(self._saved) | self._holders
            self._loaded = True
        had, due = set(self._holders), []
        plains: dict[str, str] = {}

        def holder_among(messages: Sequence[str], probes: Sequence[str]) -> str | None:
            for message in reversed(messages) if probes else ():
                words = plains.get(message) or plains.setdefault(message, normalised(message))
                if all(probe in words for probe in probes):
                    return message
            return None

        for head, always, agents in pins:
            key = head.key
            if not head.payload.exists or (agents is not None and name not in agents):
                continue
            version, text = self._sent.get(key, (head.version, ""))
            if version < head.version:  # The chat may keep what we sent, but that is the old value.
                due.append(key)
                continue
            if self._holders.get(key) in chat.messages:
                continue
            known = self._sought.get(key, (None,))[0] == head.version
            if not known:
                self._sought[key] = head.version, probes_of(lines_of(head.payload))
            probes = self._sought[key][1]
            among = shift.added if known and key not in had else list(chat.messages)
            holder = _holder_of(text, chat) or holder_among(among, probes)
            if holder := holder or tracker.holder(ledger, key):
                self._holders[key] = holder
            elif always or key in had or holder_among(shift.dropped, probes):
                self._holders[key] = None
                due.append(key)
        if self._session and (new := self._holders.keys() - self._saved):
            self._saved |= new
            ledger.saved_views.save(self._session, name + _SAVED_AS, dict.fromkeys(new, Seen(0)))
        return due


def _holder_of(text: str, chat: Chat) -> str | None:
    """An adapter may have put our words inside a tool's result."""
    return next((message for message in reversed(chat.messages) if text and text in message), None)
