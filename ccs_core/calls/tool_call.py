"""Around a tool call: fork the view, make it current, turn a conflict into words, join."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import Token
from functools import partial
from typing import Any, Self

from ccs_core.calls.agent_state import AgentState
from ccs_core.calls.earlier_calls import USED_MEMORY, ran_without_memory
from ccs_core.calls.effects import check_current
from ccs_core.calls.quoted import outdated_in
from ccs_core.calls.turns import Turns
from ccs_core.concurrency import offload
from ccs_core.files.stock import StockTool
from ccs_core.files.tools import FileTools, missing_files
from ccs_core.forks import mutex
from ccs_core.ledger.model import Head
from ccs_core.ledger.trace import event
from ccs_core.protocol.errors import Conflict, LedgerError
from ccs_core.protocol.seen import EVERYTHING, Sight
from ccs_core.protocol.shown import texts_in
from ccs_core.protocol.values import Payload
from ccs_core.stores.declared import DeclaredTools, HeldItems
from ccs_core.views.change import Tool
from ccs_core.views.current import Acting, acting
from ccs_core.views.engine import Engine
from ccs_core.views.observations import Fork
from ccs_core.views.sights import sight_after
from ccs_core.views.stale import is_file
from ccs_core.views.view import View
from ccs_core.views.writer import Writer

_KEPT_READS = 256
_KEPT_ARGUMENTS = 4000


class ToolCall:
    """Use it in `with` or `async with`, which swallow a `Conflict` and nothing else::

        with agent.tool_call(name) as call:
            if not call.refusal:
                call.result = tool(**arguments)
        return call.refusal or call.result

    Where a framework has hooks instead, call `begin`, `make_current` and `finish`.
    """

    def __init__(
        self,
        agent: AgentState,
        name: str,
        call_id: str | None,
        arguments: Mapping[str, Any] | str = "",
        *,
        run: Any = None,
        stock: StockTool | None = None,
        uses: DeclaredTools | None = None,
        silent: bool = False,
    ) -> None:
        self.agent = agent
        self.name = name
        self.id = call_id
        self.run = run
        self._arguments = arguments
        self._silent = silent
        self.stock = stock
        self.result: object = None
        """Set it before the call ends, so that a file counts only as far as it was shown."""
        self.is_untrue = False
        """Its write was refused only after the tool had said that it was saved."""
        self.before_view: Callable[[], None] | None = None
        """Called each time that the tool asks for a view."""
        self._held = None if silent else _held_for(agent, name, stock, uses)
        self._files_read: dict[tuple[str, str], tuple[Engine, Head]] = {}
        self._mutex = mutex()
        self._forks: dict[str, tuple[Turns, Fork]] = {}
        self._conflicts: dict[str, Conflict] = {}
        self._reads: dict[tuple[str, str], Head] = {}
        self._written: set[tuple[str, str]] = set()
        self._finished = False
        self._tokens: list[Token[Acting | None]] = []

    @property
    def engine(self) -> Engine:
        return self.agent.engine

    @property
    def arguments(self) -> Mapping[str, Any]:
        """Empty if the model sent something other than a JSON object."""
        found: object = self._arguments
        if isinstance(found, str):
            with suppress(ValueError, RecursionError):
                found = json.loads(found)
        return found if isinstance(found, Mapping) else {}

    @property
    def refusal(self) -> str | None:
        """The words for the model, if the gate or a write refused, even if the tool hid it.

        A refusal that the tool got over by itself, by writing that key after all, doesn't count.
        """
        if not self._conflicts:
            return None
        return "\n".join(map(str, list(self._conflicts.values())[:3])) or None

    @property
    def touched_memory(self) -> bool:
        """Whether the tool took a view, so that its result must not be cached."""
        return bool(self._forks)

    def note_if_without_memory(self) -> None:
        """After `finish`, for a later `check_earlier` in any process."""
        if not self.touched_memory:
            ran_without_memory(self.engine.ledger, self.name)

    def with_refusal(self, result: object) -> str:
        """The result of a tool that was refused yet returned, followed by the refusal."""
        untrue = result is None or self.is_untrue or (self._held and self._held.taken_back)
        text, refusal = "" if untrue else str(result), self.refusal or ""
        return text if refusal in text else f"{text}\n{refusal}".lstrip()

    def forks(self) -> list[tuple[Turns, Fork]]:
        return list(self._forks.values())

    def view_on(self, engine: Engine) -> View:
        if self.before_view:
            self.before_view()
        ledger = engine.ledger.instance
        with self._mutex:
            if ledger not in self._forks:
                turns = self.agent.turns_on(engine)
                start = turns.starting_point()
                quoted = partial(_outdated_in_prompt, self.agent, engine, self.name)
                fork = Fork(start, turns.lost, quoted, self.agent.sent, turns.overheard)
                self._forks[ledger] = turns, fork
            turns, fork = self._forks[ledger]
        report, on_read = partial(self._on_write, ledger), partial(self._on_read, engine)
        agent, tool = self.agent, None if self._silent else self
        choice = agent.on_stale_write
        return View(Writer(engine, agent.author, fork, turns.fences, report, on_read, choice, tool))

    def remark(self, words: str) -> None:
        self.agent.remarks.add(self, words)

    def take_remarks(self) -> str | None:
        """Words for the result, about a write that did pass. Any left go in the next notice."""
        return "\n".join(self.agent.remarks.take(self)) or None

    def _on_read(self, engine: Engine, head: Head) -> None:
        if len(self._reads) < _KEPT_READS:
            self._reads[engine.ledger.instance, head.key] = head
        if head.payload.exists and is_file(engine, head):
            self._files_read[engine.ledger.instance, head.key] = engine, head

    def note_what_was_shown(self) -> None:
        """Of each file that the call read, by its `result`. `finish` does this."""
        if not self._files_read or self.result is None:
            return
        read, self._files_read = self._files_read, {}
        texts = list(texts_in(self.result))
        for (ledger, key), (engine, head) in read.items():
            fork = self._forks[ledger][1]
            try:
                fork.showed(key, sight_after(engine, head, fork.model_knows(key), texts))
            except LedgerError:  # The tool has run, so this must not fail it.
                fork.showed(key, Sight(head.version, EVERYTHING))

    def _on_write(self, ledger: str, key: str, conflict: Conflict | None) -> None:
        self._written.add((ledger, key))
        self.report(key, conflict)

    def deliver(self, *, injected: bool = False) -> None:
        """What was read here is meant for the model's next prompt."""
        for turns, fork in self.forks():
            ledger = turns.engine.ledger
            for key, seen in fork.outcome().items():
                if seen.looked and (ledger.instance, key) not in self._written:
                    head = self._reads.get((ledger.instance, key))
                    head = head if head and head.version == seen.version else None
                    self.agent.tracker.expect(ledger, key, seen.version, head, injected=injected)

    def _trace(self, error: BaseException | None) -> None:
        agent = self.agent
        detail: dict[str, Any] = {"tool": self.name}
        if self._forks:
            detail[USED_MEMORY] = True
        if self._conflicts:
            detail["refused"] = True
        elif isinstance(error, Exception):
            detail["error"] = type(error).__name__
        elif self.name in agent.effects and self.arguments:
            arguments = json.dumps(self.arguments, ensure_ascii=False, default=str)
            detail |= agent.keep_text([arguments[:_KEPT_ARGUMENTS]])
        if self._silent:
            detail["background"] = True
            for ledger, key in sorted(self._written):
                if key not in self._conflicts:
                    trace = self._forks[ledger][0].engine.ledger.trace
                    trace.add(event("consolidation", agent.author, key))
        told = {self.engine.ledger.instance: self.engine.ledger}
        if "error" in detail:  # A volume's own ledger must know who may have left a file cut short.
            told |= {name: turns.engine.ledger for name, (turns, _) in self._forks.items()}
        for one in told.values():
            one.trace.add(event("tool-call", agent.author, **detail))

    def views(self) -> list[View]:
        return [self.view_on(turns.engine) for turns in self.agent.all_turns()]

    def report(self, key: str, conflict: Conflict | None) -> None:
        """Hear how a write of the key ended."""
        if conflict is not None:
            self._conflicts[key] = conflict
        else:
            self._conflicts.pop(key, None)

    def begin(self) -> Self:
        """Apply the effect gate and hold declared items. After a `refusal`, run no tool."""
        if self.agent.saved:
            self.agent.all_turns()  # Loaded here, so that `core.current()` does no I/O.
        try:
            if self.name in self.agent.effects:
                keys = self.agent.effects[self.name]
                for view in [self.view_on(self.engine)] if keys else self.views():
                    check_current(view, keys)
            if self._held:
                self._held.begin(self, self.view_on)
        except Conflict as conflict:
            self.report(conflict.key, conflict)
        return self

    async def abegin(self) -> Self:
        has_io = self.agent.saved or self.name in self.agent.effects or self._held
        return await offload(self.begin) if has_io else self

    def make_current(self) -> Token[Acting | None]:
        """Make `core.current()` find this call in the running context. See also `current`."""
        if self._held:
            self._held.share()
        return acting.set(self)

    @contextmanager
    def current(self) -> Iterator[Self]:
        token = self.make_current()
        try:
            yield self
        finally:
            acting.reset(token)

    async def ajudge(self, error: BaseException | None = None) -> None:
        """For a framework whose hook for the result comes before that for the call's end.

        A declared tool is judged by what it wrote, so `refusal` is final only after this.
        """
        if self._held:
            await offload(self._held.finish, self.name, failed=error is not None)

    def finish(self, error: BaseException | None = None) -> str | None:
        """Join the fork, and return `refusal`. `error` is what the tool raised, if anything."""
        if error is not None and (conflict := conflict_in(error)):
            self.report(conflict.key, conflict)
        if self._held:
            self._held.finish(self.name, failed=error is not None)
        if self._forks:
            self.note_what_was_shown()
            self._join(error)

        if not self._finished:
            self._finished = True
            self._trace(error)
        if self._silent and self.refusal:
            self.agent.tell(self.refusal)
        return self.refusal

    def _join(self, error: BaseException | None) -> None:
        heard = not self._silent and not self._conflicts
        missing: set[str] = set()
        if heard and isinstance(error, Exception):
            missing = missing_files(error) | (self._held.missing if self._held else set())
        for turns, fork in self.forks():
            absences = {k: s for k, s in fork.outcome().items() if k in missing} if missing else {}
            turns.collect(fork.outcome(delivered=heard and error is None) | absences)
        if heard and error is None:
            self.deliver()

    @property
    def finish_may_block(self) -> bool:
        return bool(self.agent.saved or self._held or self._files_read)

    async def afinish(self, error: BaseException | None = None) -> str | None:
        return await offload(self.finish, error) if self.finish_may_block else self.finish(error)

    def __enter__(self) -> Self:
        self.begin()
        self._tokens.append(self.make_current())
        return self

    def __exit__(self, _type: object, error: BaseException | None, _trace: object) -> bool:
        acting.reset(self._tokens.pop())
        self.finish(error)
        return error is not None and conflict_in(error) is not None

    async def __aenter__(self) -> Self:
        await self.abegin()
        self._tokens.append(self.make_current())
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> bool:
        acting.reset(self._tokens.pop())
        await self.afinish(error)
        return error is not None and conflict_in(error) is not None


def _held_for(
    agent: AgentState, name: str, stock: StockTool | None, uses: DeclaredTools | None
) -> HeldItems | None:
    """What the user has declared for a tool comes before a pattern."""
    declared = [tools for tools in agent.declared if name in tools.uses]
    declared += [uses] if uses else []
    files = None if any(isinstance(tools, FileTools) for tools in declared) else agent.files
    if not (declared or (files and stock)):
        return None

    def find(call: Tool) -> list[DeclaredTools]:
        by_pattern = files.for_call(call, stock) if files and stock else []
        return [*(tools.for_call(call) for tools in declared), *by_pattern]

    engines = [tools.engine for tools in declared] or [agent.engine]
    return HeldItems(find, observes=all(engine.policy.observe_only for engine in engines))


def _outdated_in_prompt(
    agent: AgentState, engine: Engine, tool: str, key: str, mine: Payload
) -> int | None:
    if not (prompt := agent.context.prompt):
        return None
    shown = any(tools.is_read_into_prompts and tool in tools.uses for tools in agent.declared)
    return outdated_in(
        prompt, agent.instructions, engine.ledger, key, mine, agent.began, shows_absence=shown
    )


def conflict_in(error: BaseException | None) -> Conflict | None:
    """The conflict that an error is, or that a framework or a task group has wrapped in it."""
    for _ in range(8):
        if error is None or isinstance(error, Conflict):
            return error
        if isinstance(error, ExceptionGroup):
            inner = [conflict_in(part) for part in error.exceptions]
            return inner[0] if all(inner) else None
        error = error.__cause__ if isinstance(error, Exception) else None
    return None
