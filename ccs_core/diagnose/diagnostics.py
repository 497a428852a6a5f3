"""The core's methods for diagnosis, repair, pins and health. Each loads its machinery on use."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ccs_core.concurrency import twin
from ccs_core.ledger.model import new_id
from ccs_core.ledger.texts import KeptText
from ccs_core.ledger.trace import event
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import Author, Record
from ccs_core.protocol.values import check_key, check_label
from ccs_core.views.current import acting
from ccs_core.views.engine import Engine
from ccs_core.views.pins import PINS, PinCache, load_pins
from ccs_core.views.view import View, writer_of

if TYPE_CHECKING:
    from ccs_core.diagnose.audit import Audit, PeriodicAudit
    from ccs_core.diagnose.findings import Diagnosis
    from ccs_core.diagnose.health import Health
    from ccs_core.diagnose.undo import Undone
    from ccs_core.diagnose.why import Explanation


class Diagnostics:
    engine: Engine

    def agent(self, name: str) -> View:
        raise NotImplementedError

    def doctor(self, **settings: Any) -> "Diagnosis":
        """Find the losses in the trace, and say what became of each conflict.

        Takes `matcher`, `model`, `memory_tokens`, `expected` and `min_precision`, and the filters
        `keys`, `runs`, `agents`, `since` and `until`.
        """
        from ccs_core.diagnose.doctor import diagnose
        from ccs_core.diagnose.live_evidence import LiveEvidence
        from ccs_core.diagnose.settings import Settings

        checked = Settings.checked(settings)
        return diagnose(LiveEvidence(self.engine), checked)

    def why(self, key_or_text: str, *, agent: str | None = None, **settings: Any) -> "Explanation":
        """Follow one fact from its write to a prompt: `agent`'s, or anyone's."""
        from ccs_core.diagnose.settings import Settings
        from ccs_core.diagnose.why import why

        return why(self.engine, key_or_text, agent, Settings.checked(settings))

    def undo(self, finding: str) -> "Undone":
        """Undo the damage that the finding with this `id` names. Later writes are kept."""
        from ccs_core.diagnose.undo import undo

        return undo(self.engine, finding)

    def restore(
        self, key: str, version: int | None = None, *, refused: str | None = None
    ) -> Record:
        """Write an old version again as a new one; or, by its `id`, a refused write.

        A refused change is merged into the current value, and replaces it only if they clash.
        """
        from ccs_core.diagnose.restore import restore

        check_key(key, self.engine.policy.limits)
        return restore(self.engine, key, version, refused).head.record()

    def audit(self, *, repair: bool = False) -> "Audit":
        """Compare each acknowledged write with what its wrapped store holds."""
        from ccs_core.diagnose.audit import audit

        return audit(self.engine, repair=repair)

    def audit_every(
        self,
        seconds: float,
        *,
        repair: bool = False,
        report: Callable[["Audit"], object] | None = None,
    ) -> "PeriodicAudit":
        """Audit in the background until `.stop()`. Findings are logged, and passed to `report`."""
        from ccs_core.diagnose.audit import PeriodicAudit

        return PeriodicAudit(self.engine, seconds, repair, report)

    def compacted(
        self,
        before: str | Sequence[str],
        after: str | Sequence[str],
        *,
        agent: str = "application",
        since: float = 0,
    ) -> None:
        """Record a summary or truncation that no adapter sees, for the doctor to check.

        `since` is when the text's conversation began. Text from before a purge is not kept.
        """
        check_label("An agent's name", agent)
        sides: list[Any] = [[side] if isinstance(side, str) else side for side in (before, after)]
        for side in sides:
            if not isinstance(side, list | tuple) or not all(isinstance(t, str) for t in side):
                raise InvalidInput("compacted() takes two texts, or two lists of texts.")
        call, ledger = acting.get(), self.engine.ledger
        author = writer_of(call.view_on(self.engine)).author if call else Author(agent, "")
        detail: dict[str, Any] = {"dropped": len(sides[0]), "left": len(sides[1])}
        if self.engine.policy.keep_text:
            detail["text"] = new_id()
            ledger.texts.keep(KeptText(detail["text"], *map(tuple, sides)), since=since)
            ledger.texts.flush()
        ledger.trace.add(event("compaction", author, **detail))

    def pin(
        self,
        key: str,
        value: Any = None,
        *,
        always: bool = False,
        agents: Sequence[str] | None = None,
    ) -> None:
        """Put the key's value back into any prompt that compaction drops it from.

        A `value` is written to the key first. With `always`, it also goes into prompts that never
        had it. `agents` confines the pin to agents of these names.
        """
        check_key(key, self.engine.policy.limits)
        check_key(PINS + key, self.engine.policy.limits)
        named = isinstance(agents, list | tuple) and all(isinstance(a, str) for a in agents)
        if not (named or agents is None):
            raise InvalidInput(f"agents= takes a list of names, not {agents!r}.")
        options = {"always": bool(always), "agents": None if agents is None else list(agents)}
        values = {PINS + key: options} if value is None else {key: value, PINS + key: options}
        self.agent("pin").atomic_publish(values)
        PinCache.changes += 1

    def unpin(self, key: str) -> None:
        """The key and its value stay."""
        check_key(key, self.engine.policy.limits)
        self.agent("pin").forget(PINS + key)
        PinCache.changes += 1

    def pins(self) -> list[str]:
        """The pinned keys, oldest first."""
        return [pin.head.key for pin in load_pins(self.engine.ledger)]

    @property
    def health(self) -> "Health":
        """Checks, heartbeats, freshness objectives and alerts."""
        from ccs_core.diagnose.health import Health

        return Health(self.engine)

    arestore = twin(restore)
    aaudit = twin(audit)
    adoctor = twin(doctor)
    aundo = twin(undo)
    awhy = twin(why)
    acompacted = twin(compacted)
    apin = twin(pin)
    aunpin = twin(unpin)
    apins = twin(pins)
