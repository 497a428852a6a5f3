"""Put pinned values back into one agent's prompt, within a budget."""

from collections.abc import Sequence

from ccs_core.calls.arrivals import Arrivals, probes_of
from ccs_core.calls.compaction import Chat, Shift
from ccs_core.diagnose.facts import lines_of, plain, tokens_in
from ccs_core.diagnose.pins import Pin
from ccs_core.ledger.model import Head
from ccs_core.ledger.trace import event
from ccs_core.protocol.diff import render
from ccs_core.protocol.records import Author
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.wording import NOTICE, quote
from ccs_core.views.engine import Engine

_SAVED_AS = "\x1fpins"
_NAMED = 4


class Pinned:
    """A pin goes back only into a conversation that had it, so none leaks into another user's."""

    def __init__(self, engine: Engine, author: Author, tokens: int, session: str | None) -> None:
        self._engine = engine
        self._author = author
        self._tokens = tokens
        self._session = session
        self._holders: dict[str, str | None] = {}
        """For each pin that the conversation has had, the message that held it last."""
        self._sought: dict[str, tuple[int, list[str]]] = {}
        self._loaded = session is None
        self.has_compacted = False

    def restore(self, chat: Chat, shift: Shift, arrivals: Arrivals) -> tuple[list[str], list[Head]]:
        """The paragraphs to add to the notice, and the values that they show."""
        engine = self._engine
        first_compaction = bool(shift.dropped) and not self.has_compacted
        self.has_compacted |= first_compaction
        pins = engine.pins.get(engine.ledger, afresh=first_compaction)
        if not pins or not self._due(pins, chat, shift, arrivals):
            return [], []
        # The cache may be seconds old, and a forgotten value must never be put back.
        due = self._due(engine.pins.get(engine.ledger, afresh=True), chat, shift, arrivals)
        heads = engine.keyspace.heads(due) if due else {}
        paragraphs, shown, left_out, room = [], [], [], self._tokens
        for head in (heads[key] for key in due):
            if not head.payload.exists or head.standing.role == "historical":
                continue
            label = quote(engine.keyspace.label(head.key))
            text = f"{NOTICE} Pinned {label} still holds:\n{render(head.payload)}"
            if fits := tokens_in(text) < room:
                room -= tokens_in(text) + 1
                paragraphs.append(text)
                shown.append(head)
            else:
                left_out.append(label)
            engine.ledger.trace.add(
                event("pin", self._author, head.key, head.version, None, restored=fits)
            )
        reminder = f"{NOTICE} Pinned, and no longer in this chat: {', '.join(left_out[:_NAMED])}."
        if left_out and tokens_in(reminder) <= room:
            paragraphs.append(reminder)
        return paragraphs, shown

    def _due(self, pins: Sequence[Pin], chat: Chat, shift: Shift, arrivals: Arrivals) -> list[str]:
        ledger, name = self._engine.ledger, self._author.name
        if not self._loaded and self._session:
            self._holders = dict.fromkeys(ledger.saved_views.load(self._session, name + _SAVED_AS))
            self._loaded = True
        had, due = set(self._holders), []
        plains: dict[str, str] = {}

        def holder_among(messages: Sequence[str], probes: Sequence[str]) -> str | None:
            for message in reversed(messages) if probes else ():
                words = plains.get(message) or plains.setdefault(message, plain(message))
                if all(probe in words for probe in probes):
                    return message
            return None

        for head, always, agents in pins:
            key = head.key
            if not head.payload.exists or (agents is not None and name not in agents):
                continue
            if self._holders.get(key) in chat.messages:
                continue
            known = self._sought.get(key, (None,))[0] == head.version
            if not known:
                self._sought[key] = head.version, probes_of(lines_of(head.payload))
            probes = self._sought[key][1]
            among = shift.added if known and key not in had else list(chat.messages)
            if holder := holder_among(among, probes) or arrivals.holder(ledger, key):
                self._holders[key] = holder
            elif always or key in had or holder_among(shift.dropped, probes):
                self._holders[key] = None
                due.append(key)
        if self._session and (new := self._holders.keys() - had):
            ledger.saved_views.save(self._session, name + _SAVED_AS, dict.fromkeys(new, Seen(0)))
        return due
