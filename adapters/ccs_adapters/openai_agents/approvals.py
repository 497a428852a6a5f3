"""An approved call runs once, though two workers resume its `RunState`.

The ledger counts how often a call was asked for, and how often it began. Providers may give one
call id to two chats, so only a start beyond those that were asked for is a repeat.

| The first worker's run | The second worker                                               |
|------------------------|-----------------------------------------------------------------|
| Is under way           | Waits for the tool, and takes its result in place of running it |
| Is over                | Runs the tool again, as it asked to. That is logged, and found  |
"""

import time
from typing import Any

from ccs_adapters.openai_agents.runs import RunnerRun
from ccs_core import LedgerError
from ccs_core.calls import Guard, GuardedAgent
from ccs_core.kit import KeptText, Notes, log, name_loss, new_id, offload, quote

_KIND = "approved call"
_RAN_ELSEWHERE = "This call has been carried out already, and its result is not at hand."


def note_asked(view: GuardedAgent, labels: list[str]) -> None:
    """The model has made calls that may wait for an approval. This blocks."""
    ledger = view.engine.ledger
    notes = Notes(ledger.database, _KIND)
    for label in labels:
        with ledger.locks.hold([f"\x1f{label}"]):
            note = notes.get(label)
            notes.put(label, note | {"asked": note.get("asked", 0) + 1})


class ApprovedCall:
    def __init__(self, guard: Guard, view: GuardedAgent, label: str, tool: str) -> None:
        self._guard, self._view, self._label, self._tool = guard, view, label, tool
        self._ledger, self._began = view.engine.ledger, time.time()
        self._notes = Notes(self._ledger.database, _KIND)
        what = f"the approved call of {quote(tool)}"
        self._running = guard.conversation("approved calls", label, what)
        self._in_a_run = guard.conversation("resumed runs", label, what)

    async def begin(self, run: RunnerRun) -> str | None:
        """Returns the first worker's result, if the tool must not run. Else call `end` later."""
        run.held += [self._running, self._in_a_run]
        repeats, overlaps = await offload(self._count)
        if repeats and overlaps:
            await self._running.await_turn()
            if (result := await offload(self._result)) is not None:
                await self._running.arelease()
                log.warning("%s is not run again for a second worker.", self._running.label)
                return result
        if repeats:
            await offload(self._name_the_repeat)
        return None

    def _count(self) -> tuple[bool, bool]:
        """Whether it is a repeat, and whether it is to wait for another worker's run."""
        with self._ledger.locks.hold([f"\x1f{self._label}"]):
            note = self._notes.get(self._label)
            note["begun"] = note.get("begun", 0) + 1
            self._notes.put(self._label, note)
            repeats = note["begun"] > note.get("asked", 1)
            if not (first := self._in_a_run.try_take()):
                self._in_a_run.release()
            waits = not first and self._running.waits and self._guard.takes_turns
            if not (repeats and waits) and not self._running.try_take():
                self._running.release()
            return repeats, waits

    def _result(self) -> str | None:
        """None if the first worker failed, or died."""
        if (text := self._notes.get(self._label).get("result")) is None:
            return None
        self._take_back()
        kept = self._ledger.texts.find([text])
        return kept[0].before[0] if kept else _RAN_ELSEWHERE

    def _name_the_repeat(self) -> None:
        note = self._notes.get(self._label)
        if note.get("begun", 0) > note.get("asked", 1):  # Unless the first has failed meanwhile.
            ran = "has run" if "result" in note else "may have run, in a worker that stopped,"
            said = f"The approved call of {quote(self._tool)} {ran} before, and runs again."
            fix = (
                "Resume each saved RunState once, or have the tool ignore a call id that it knows."
            )
            engine, author = self._view.engine, self._view.author
            name_loss(engine, author, self._running.label, said, fix, kind="repeated-work")

    def end(self, result: Any, *, ran: bool | None) -> None:
        """A call that was refused, or that raised, may be made again. This blocks.

        `ran` is None if it was cancelled, so that nobody knows how far it got.
        """
        try:
            if not ran:
                return None if ran is None else self._take_back()
            text = f"result-{new_id()}"
            if self._view.engine.policy.keep_text and not self._view.private:
                self._ledger.texts.keep(KeptText(text, [str(result)]), since=self._began)
                self._ledger.texts.flush()
            with self._ledger.locks.hold([f"\x1f{self._label}"]):
                self._notes.put(self._label, self._notes.get(self._label) | {"result": text})
        except LedgerError as error:  # The tool has run, so it must not look failed.
            log.warning("The end of %s was not recorded: %s", self._running.label, error)
        finally:
            self._running.release()
        return None

    def _take_back(self) -> None:
        with self._ledger.locks.hold([f"\x1f{self._label}"]):
            note = self._notes.get(self._label)
            self._notes.put(self._label, note | {"begun": note.get("begun", 1) - 1})
