"""One agent in one run, as an adapter drives it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, Literal

from ccs_core.calls.agent_state import AgentState
from ccs_core.calls.compaction import Shift
from ccs_core.calls.compaction_log import CompactionLog
from ccs_core.calls.notices import build_notice, withhold
from ccs_core.calls.sent_notices import Paragraph, paragraph_of
from ccs_core.calls.tool_call import ToolCall
from ccs_core.concurrency import offload
from ccs_core.files.stock import StockTool
from ccs_core.files.tools import FileTools
from ccs_core.ledger.trace import event
from ccs_core.log import log
from ccs_core.protocol.seen import Seen, after_read
from ccs_core.stores.declared import DeclaredTools

_ALIKE = 0.85


class GuardedAgent(AgentState):
    """Call `before_model_call` before each model call, and run each tool in a `tool_call`."""

    def before_model_call(
        self,
        prompt: Iterable[str] = (),
        *,
        lasting: bool = True,
        history: Iterable[str] = (),
        fresh: Iterable[str] = (),
        messages: object = None,
    ) -> str | None:
        """Begin a turn, and return the notice to add to the end of the prompt, if any.

        It goes inside the last message if that is a tool's result, and else in a user message.

        `prompt` is the text of each message that the model will get, after any truncation.
        `history` is the same before truncation, where the framework shows it. `fresh` names those
        of the prompt's texts that are made anew for each call, such as instructions and memory
        snapshots. `lasting` says whether the notice stays in later prompts too.

        `messages` is the prompt as the framework has it, with the model's own tool calls. Give it
        only if the model has no more than that. A file's line that is not in it was not seen.
        """
        ledger, self.sent = self.engine.ledger, messages
        try:
            if self._gate:
                self._pass_gate(self._gate)
            notice = self._begin_turn(list(prompt), lasting, list(history), fresh)
        except Exception as error:
            ledger.trace.add(event("model-call", self.author, error=type(error).__name__))
            raise
        ledger.trace.add(event("model-call", self.author, messages=len(self.context.prompt)))
        ledger.texts.save_if_due()
        if self.engine.watching:
            self.engine.health.model_called(ledger, self.author.name)
        return notice

    def _pass_gate(self, mode: Literal["warn", "raise"]) -> None:
        from ccs_core.diagnose.health import Health

        Health(self.engine).gate("warn" if self.engine.policy.observe_only else mode)
        self._gate = None

    def _begin_turn(
        self, prompt: list[str], lasting: bool, history: list[str], fresh: Iterable[str]
    ) -> str | None:
        if self.files:
            self.files.begin_turn(self.turns_on, self.author, prompt, fresh := list(fresh))
        engine, turns, self.notice = self.engine, self.all_turns(), []
        for part in turns:
            part.begin()
            self.tracker.catch_up(part)
        shift = self._chat.advance(prompt, history, fresh)
        if not (turns or self._words or shift.dropped):
            pinned = not engine.policy.observe_only and engine.pins.get(engine.ledger)
            if not pinned:  # It has had nothing to do with memory so far.
                self.context.prompt = prompt
                return None
        self.tracker.look(self._chat, shift)
        with self._mutex:
            paragraphs, self._words = self._words, []
        paragraphs += self.remarks.take()
        paragraphs += self._ask_to_read_again(self.context.advance(prompt))
        if engine.policy.observe_only:
            withhold(turns, self.author)
        else:
            restored = self._restore_pins(shift, lasting)
            eager = engine.policy.strategy == "eager"
            needed = turns if eager or paragraphs else []
            seen = [(part.engine, part.shown.copy()) for part in needed]
            paragraphs += build_notice(
                turns, self.author, eager=eager, lasting=lasting, unread=self.hears_of_unread
            )
            self.notice = [*(paragraph_of(text, engine, seen) for text in paragraphs), *restored]
            for part in turns:
                self.tracker.begin_with(part)
        paragraphs = [paragraph.text for paragraph in self.notice]
        if shift.dropped:
            self._note_compaction(shift.dropped, prompt, paragraphs, history)
        return "\n".join(paragraphs) or None

    def _note_compaction(
        self, dropped: Sequence[str], prompt: list[str], ours: list[str], history: list[str]
    ) -> None:
        ledger, chat = self.engine.ledger, self._chat
        detail: dict[str, Any] = {}
        if self._keeps_text:
            if self._compactions is None:
                said = (text for text in (*history, *dropped) if text not in chat.fresh)
                name = f"{self.author.name}\n{self.conversation or next(said, '')}"
                self._compactions = CompactionLog(ledger, name)
                if not chat.since and not (dropped := self._compactions.resume(dropped, prompt)):
                    return
            detail["text"] = self._compactions.keep(dropped, [*prompt, *ours], since=chat.since)
        detail = {"dropped": len(dropped), "left": len(prompt), **detail}
        ledger.trace.add(event("compaction", self.author, **detail))

    def _restore_pins(self, shift: Shift, lasting: bool) -> list[Paragraph]:
        paragraphs = self._pinned.restore(self._chat, shift, self.tracker)
        if read := _as_read(paragraphs):  # A value that is sent whole counts as read.
            self.turns_on(self.engine).show(read, lasting=lasting)
        return paragraphs

    def had_pins(self, pins: Sequence[Paragraph]) -> None:
        """The conversation holds these already, from an earlier run or from another agent."""
        for pin in pins:
            self._pinned.sent(pin)
        turns = self.turns_on(self.engine)
        known = turns.shown.keys() | turns.pending.keys()
        turns.show({key: seen for key, seen in _as_read(pins).items() if key not in known})

    async def abefore_model_call(
        self,
        prompt: Iterable[str] = (),
        *,
        lasting: bool = True,
        history: Iterable[str] = (),
        fresh: Iterable[str] = (),
        messages: object = None,
    ) -> str | None:
        prompt, history = list(prompt), list(history)
        options: dict[str, Any] = {"lasting": lasting, "fresh": fresh, "messages": messages}
        if self.may_block(prompt, history):
            return await offload(self.before_model_call, prompt, history=history, **options)
        return self.before_model_call(prompt, history=history, **options)

    def may_block(self, prompt: list[str], history: list[str]) -> bool:
        """Whether `before_model_call` may do I/O for this prompt."""
        if self.saved or self._turns or self._gate or self.files is not None:
            return True
        if not self.engine.pins.known_empty:
            return True
        # The first compaction asks the ledger for pins, whatever the cache says.
        return not self._pinned.has_compacted and self._chat.may_drop(prompt, history)

    def _ask_to_read_again(self, dropped: Iterable[tuple[str, int, bool]]) -> list[str]:
        labels = (self.engine.keyspace.label(key) for key, _, relied_on in dropped if relied_on)
        return list(map(self.context.ask_to_read_again, labels))

    def tool_call(
        self,
        name: str,
        call_id: str | None = None,
        arguments: Mapping[str, Any] | str = "",
        *,
        run: Any = None,
        stock: StockTool | None = None,
        uses: DeclaredTools | None = None,
    ) -> ToolCall:
        """A fork of what the model had seen when it asked for the call.

        `arguments` are the model's, parsed or as JSON text. `run` is the framework's object for
        the run, which a user's function may ask for a prefix or an item's name. `stock` is
        for a file tool that the adapter knows. It matters only if `has_files`. `uses` is for
        a tool of the framework's own memory: see `NativeStore.used_by_a_tool`.
        """
        if self.effects or self.declared:
            _warn_of_a_typo(name, self.declared_tools())
        return ToolCall(self, name, call_id, arguments, run=run, stock=stock, uses=uses)

    @property
    def has_files(self) -> bool:
        """Whether `files=` was given."""
        return bool(self.files) or any(isinstance(tools, FileTools) for tools in self.declared)

    def declared_tools(self) -> tuple[str, ...]:
        """The tools that `effects=`, `files=` and `stores=` name."""
        return (*self.effects, *(name for tools in self.declared for name in tools.uses))

    def background(self, name: str) -> ToolCall:
        """Like `tool_call`, for work that the model gets no result of, such as an automatic save.

        The fork is taken now, and may be entered later in any thread. Its reads are not the
        model's, and a refusal is told in the next notice.
        """
        call = ToolCall(self, name, None, silent=True)
        for turns in self.all_turns():
            call.view_on(turns.engine)
        return call

    @contextmanager
    def showing(self) -> Iterator[ToolCall]:
        """For memory that the framework puts into the prompt: what is read inside is the model's.

        Use it before `before_model_call`, which then has no notice to give for those keys.
        """
        for turns in self.all_turns():
            turns.begin()
        call = ToolCall(self, "", None)
        with call.current():
            yield call
        for turns, fork in call.forks():
            turns.show(fork.outcome())
        call.deliver(injected=True)


def _as_read(paragraphs: Iterable[Paragraph]) -> dict[str, Seen]:
    return {key: after_read(None, at) for one in paragraphs for key, at in one.shows.items()}


@lru_cache(maxsize=256)  # Which also says it once.
def _warn_of_a_typo(called: str, declared: tuple[str, ...]) -> None:
    """No framework tells us all its tools in advance, so a wrong name shows only now."""
    if called not in declared and (near := get_close_matches(called, declared, 1, _ALIKE)):
        log.warning(
            "The tool %r ran unguarded, while an option of coherent names %r. Is that a typo?",
            *(called, near[0]),
        )
