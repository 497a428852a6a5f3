"""A conversation that is resumed on a ledger which lacks its saved view.

Its model may still have old values in its prompt, and we no longer know which. So a write of a
key that it has not read since is refused, where a new conversation's would pass as an upsert:

    old ledger   the model reads "plan"; the conversation is saved
    new ledger   a peer writes "plan"; the model is resumed, and writes what it made of the old one

An agent may have no tool that reads. So the refusal shows the value, and a write that then keeps
all of it passes. So does any write after the model has heard two refusals.
"""

from typing import NamedTuple

from ccs_core.ledger.model import Head
from ccs_core.log import warn_once
from ccs_core.protocol import wording
from ccs_core.protocol.diff import diff
from ccs_core.protocol.errors import Conflict, StaleView
from ccs_core.protocol.values import ABSENT, Payload

_REFUSALS = 2


class _Refused(NamedTuple):
    version: int
    digest: str
    times: int


class LostView:
    def __init__(self, agent: str, url: str, *, warned: bool = False) -> None:
        self._agent = agent
        self._url = url
        self._warned = warned
        self._heard: dict[str, _Refused] = {}
        self._unheard: dict[str, _Refused] = {}

    def warn(self) -> None:
        if not self._warned:
            self._warned = True
            warn_once(
                f"{self._agent!r} has resumed a conversation, and the ledger {self._url} has no "
                "record of what it had read. The ledger may be new or restored from a backup, or "
                "the view has expired. It must now read a key before it overwrites it. To avoid "
                "this, keep the ledger as long as the conversations: set CCS_URL to a lasting "
                "disk or to PostgreSQL."
            )

    def begin_turn(self) -> None:
        """The model is about to hear of the refusals so far."""
        unheard, self._unheard = self._unheard, {}
        self._heard.update(unheard)

    def allows(self, head: Head, mine: Payload, *, peeked: bool) -> bool:
        """`peeked` says that the tool has read the current value by itself."""
        from ccs_core.protocol.peek import keeps_peer_changes  # Slow to import, and rarely needed.

        if not head.payload.exists:
            return True
        last = self._last_heard(head)
        if last and last.times >= _REFUSALS:
            return True
        informed = peeked or (last is not None and last.digest != mine.digest)
        return informed and keeps_peer_changes([(ABSENT, head.payload)], head.payload, mine)

    def refusal(self, head: Head, mine: Payload, label: str, advice: str) -> Conflict:
        self.warn()
        last = self._last_heard(head)
        self._unheard[head.key] = _Refused(head.version, mine.digest, last.times + 1 if last else 1)
        content = diff(ABSENT, head.payload).text
        message = (
            f"{wording.REFUSED} {wording.quote(label)} exists (version {head.version}, by "
            f"{wording.quote(head.writer)}), and may have changed since this chat saw it. {advice}"
            + (f" {wording.NO_READ_TOOL}" if last else "")
            + (wording.quoted_block("What it holds now", content) if content else "")
        )
        return head.conflict(StaleView, message, diff=content)

    def _last_heard(self, head: Head) -> _Refused | None:
        last = self._heard.get(head.key)
        return last if last and last.version == head.version else None
