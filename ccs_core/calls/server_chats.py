"""A conversation that the provider keeps, so that each request holds only what is new."""

from collections.abc import Iterable, Sequence

from ccs_core.calls.pinned import pin_paragraph
from ccs_core.calls.sent_notices import Paragraph
from ccs_core.protocol.seen import Seen
from ccs_core.protocol.values import digest_of, utf8
from ccs_core.views.engine import Engine

_SAVED_AS = "\x1fpins sent"


class ServerChat:
    """Give `before_model_call` the `whole` chat. A short request would pass for a compaction.

    A `thread` is the provider's id for the conversation, or for the response that it goes on from.
    """

    def __init__(self, engine: Engine, thread: str | None) -> None:
        self._engine = engine
        self._said: list[str] = []
        self.notices: list[Paragraph] = []
        """All that the server has had from us. Of earlier runs, only the pins."""
        saved = engine.ledger.saved_views.load(_label(thread), _SAVED_AS) if thread else {}
        for key, head in (engine.keyspace.heads(saved) if saved else {}).items():
            if head.version == saved[key].version:
                self.notices.append(pin_paragraph(engine, head))
            else:  # The server has an old value, which we can't take back. This run tells of it.
                self.notices.append(Paragraph("", {key: saved[key].version}, pin=True))

    def whole(self, request: Sequence[str]) -> list[str]:
        self._said += request
        return [*self._said]


def note_pins(engine: Engine, thread: str, notices: Iterable[Paragraph]) -> None:
    """Record which pins the server has under `thread`, for a run that goes on from there."""
    pins = (one for one in notices if one.pin)
    sent = {key: Seen(at) if one.text else None for one in pins for key, at in one.shows.items()}
    engine.ledger.saved_views.save(_label(thread), _SAVED_AS, sent)


def _label(thread: str) -> str:
    return f"thread-{digest_of('thread', utf8(thread))}"
