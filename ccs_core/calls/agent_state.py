"""What one agent has seen and is yet to be told. Its model calls and tool calls share it."""

import time
from collections.abc import Collection, Sequence
from typing import Any, Literal

from ccs_core.calls.compaction import Chat
from ccs_core.calls.compaction_log import CompactionLog
from ccs_core.calls.context import ModelContext
from ccs_core.calls.earlier_calls import may_have_read
from ccs_core.calls.effects import Effects
from ccs_core.calls.memory_files import MemoryFiles
from ccs_core.calls.pinned import Pinned
from ccs_core.calls.prompt_tracker import PromptTracker
from ccs_core.calls.remarks import Remarks
from ccs_core.calls.sent_notices import Paragraph
from ccs_core.calls.turns import NOTHING, Turns
from ccs_core.concurrency import Uncopied, offload, twin
from ccs_core.forks import mutex
from ccs_core.ledger.model import new_id
from ccs_core.ledger.retention import IN_MEMORY
from ccs_core.ledger.texts import KeptText
from ccs_core.protocol.records import Author
from ccs_core.protocol.seen import Seen, join
from ccs_core.protocol.wording import NOTICE
from ccs_core.stores.declared import DeclaredTools
from ccs_core.views.engine import Engine
from ccs_core.views.open_refusals import OpenRefusals
from ccs_core.views.policy import StalePolicy

PIN_TOKENS = 500

_WAITING_WORDS = 8


class AgentState(Uncopied):
    def __init__(
        self,
        engine: Engine,
        author: Author,
        effects: Effects | None = None,
        session: str | None = None,
        resume: str | None = None,
        declared: tuple[DeclaredTools, ...] = (),
        *,
        files: MemoryFiles | None = None,
        gate: Literal["warn", "raise"] | None = None,
        pin_tokens: int = PIN_TOKENS,
        on_stale_write: StalePolicy | None = None,
    ) -> None:
        self.engine = engine
        self.author = author
        self.effects = effects or {}
        self.declared = declared
        self.files = files
        self.on_stale_write = on_stale_write
        self.sent: object = None
        """The messages of the model's last call. See `before_model_call`."""
        self.remarks = Remarks()
        self.open_refusals = {engine.open_refusals}
        """Those of each core that the agent has written through."""
        self.context = ModelContext()
        self.began = time.time()
        """When its latest run did."""
        self.private = False
        """Set it to keep all of this agent's prompt text out of the ledger."""
        self.hears_of_unread = True
        """Unset it, and a key that the agent has only written brings no notice."""
        self.saved = bool(session or resume)
        self.session = session
        self.conversation = session
        """What stays the same from run to run of the chat. Without it, its first message does."""
        self._compactions: CompactionLog | None = None
        self._resume = resume
        self.expects_checkpoint = resume not in (None, NOTHING)
        """Unset it if the checkpoint may never have been saved. Else a missing one is lost."""
        self._all_lost = False
        self._mutex = mutex()
        self._turns: dict[str, Turns] = {}
        self._words: list[str] = []
        self._gate = gate
        self._chat = Chat(resumed=self.saved)
        self._pinned = Pinned(engine, author, pin_tokens, session)
        self.tracker = PromptTracker(author)
        self.notice: list[Paragraph] = []
        """The last notice, for an adapter that has to keep it in its place. See `SentNotices`."""

    @property
    def instructions(self) -> list[str]:
        """The texts of its last prompt that the app made anew for that call."""
        return [text for text in self._chat.fresh if not text.startswith(NOTICE)]

    def turns_on(self, engine: Engine) -> Turns:
        """The agent has one view for each ledger, however many cores have that ledger open."""
        if self.expects_checkpoint and engine.ledger.instance != self.engine.ledger.instance:
            self.turns_on(self.engine)  # Which has every checkpoint, and so is asked first.
        with self._mutex:
            self.open_refusals.add(engine.open_refusals)
            turns = self._turns.get(engine.ledger.instance)
            if turns is None:
                turns = Turns(engine, self.author.name, self.session, self._resume)
                if not turns.found and (self._all_lost or self._misses_checkpoint(engine)):
                    turns.lose(warn=not self._all_lost)
                if engine.ledger.instance == self.engine.ledger.instance:
                    self._all_lost = turns.lost is not None
                self._turns[engine.ledger.instance] = turns
                self.tracker.begin_with(turns)
            elif engine.keyspace.sources and not turns.engine.keyspace.sources:
                turns.engine = engine  # This one knows what to call the sources' keys.
            return turns

    def _misses_checkpoint(self, engine: Engine) -> bool:
        return self.expects_checkpoint and engine.ledger.instance == self.engine.ledger.instance

    def lose_view(self) -> None:
        """The conversation may have read memory, and the ledger has no record of that."""
        self.turns_on(self.engine).lose(sure=False)
        self._all_lost = True

    def check_earlier(self, calls: Sequence[tuple[str, Collection[str]]], lookback: int) -> None:
        """Find out whether the ledger has lost what the conversation's calls read.

        For each call, newest first, there is its checkpoint's label and the tools that it may have
        run. One that touches memory leaves a view, so only those after the last view are in doubt.
        """
        ledger, labels = self.engine.ledger, [label for label, _ in calls[:lookback]]
        for later, label in enumerate([self.session] if self.session else labels):
            known, lost = ledger.saved_views.marks(label)
            if lost:
                return self.lose_view()
            if known:
                calls = calls[:later]
                break
        if may_have_read(ledger, (tool for _, tools in calls for tool in tools)):
            self.lose_view()
        return None

    @property
    def has_view_to_lose(self) -> bool:
        """Whether it has seen a key that outlasts this process, or has lost its view already."""
        return any(
            turns.lost or any(not key.startswith(IN_MEMORY) for key in turns.shown | turns.pending)
            for turns in list(self._turns.values())
        )

    def all_turns(self) -> list[Turns]:
        if self.saved:
            self.turns_on(self.engine)
        return list(self._turns.values())

    def inherit(self, other: "AgentState", *, only_new: bool = True) -> None:
        """This agent's prompt holds what `other` has seen, as after a handoff.

        With `only_new`, its own view of a key stands, so that it never looks fresher than it is.
        """
        if self.files and other.files:
            self.files.inherit(other.files)
        for theirs in other.all_turns():
            mine = self.turns_on(theirs.engine)
            if theirs.lost:
                mine.lose(warn=False)
            known = mine.shown.keys() | mine.pending.keys() if only_new else ()
            mine.show({k: s for k, s in (theirs.shown | theirs.pending).items() if k not in known})

    def overhear(self, other: "AgentState") -> None:
        """This agent's prompt has `other`'s calls and their results, as in a group chat.

        A key that only `other` has read binds this agent too. Its own older read of a key stands,
        but a write that keeps the change which it has overheard passes.
        """
        for theirs in other.all_turns():
            heard = self.turns_on(theirs.engine).overheard
            for key, seen in (theirs.shown | theirs.pending).items():
                if key not in heard or heard[key].version <= seen.version:
                    looked = seen.looked or (key in heard and heard[key].looked)
                    heard[key] = Seen(seen.version, looked, sight=seen.sight)

    def branch(self, into: "AgentState") -> None:
        """A part of this agent's work goes on in a chat of its own. `join` brings that back."""
        for turns in self.all_turns():
            turns.begin()
            into.turns_on(turns.engine).show(turns.starting_point())

    def join(self, branch: "AgentState") -> None:
        for theirs in branch.all_turns():
            theirs.begin()
            mine = self.turns_on(theirs.engine)
            known = mine.starting_point()
            mine.collect({k: join(known.get(k), s) for k, s in theirs.starting_point().items()})
            mine.begin()

    def begin_run(self) -> None:
        """The agent has a new input. Only one that outlives its runs needs to be told."""
        self.began = time.time()
        for turns in list(self._turns.values()):
            turns.begin_run()

    def end_run(self) -> None:
        """The agent has stopped, however that came about. Logs the changes that it left unsaved."""
        for refusals in self.with_open_refusals():
            refusals.end(self.author)

    async def aend_run(self) -> None:
        if self.with_open_refusals():
            await offload(self.end_run)

    def with_open_refusals(self) -> list[OpenRefusals]:
        return [found for found in list(self.open_refusals) if found.of(self.author)]

    @property
    def _keeps_text(self) -> bool:
        return self.engine.policy.keep_text and not self.private

    def keep_text(self, before: Sequence[str]) -> dict[str, Any]:
        """Keep text for diagnosis, if that is allowed. Returns the detail that points to it."""
        if not self._keeps_text:
            return {}
        text = KeptText(new_id(), before, ())
        self.engine.ledger.texts.keep(text, since=self._chat.since)
        return {"text": text.id}

    def tell(self, words: str) -> None:
        """Add a paragraph to the next notice."""
        with self._mutex:
            self._words = [*self._words, f"{NOTICE} {words}"][-_WAITING_WORDS:]

    def checkpoint(self, label: str) -> str:
        """Save a copy of the view, for `Guard.agent(name, resume=label)` in any process."""
        self.turns_on(self.engine)
        for turns in self.all_turns():
            turns.checkpoint(label)
        return label

    acheckpoint = twin(checkpoint)
