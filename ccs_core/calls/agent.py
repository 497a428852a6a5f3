"""One agent in one run, as an adapter drives it."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from ccs_core.calls.briefing import brief
from ccs_core.calls.context import ModelContext
from ccs_core.calls.effects import Effects
from ccs_core.calls.file_tools import FileTools
from ccs_core.calls.tool_call import ToolCall
from ccs_core.calls.turns import Turns
from ccs_core.concurrency import offload, twin
from ccs_core.ledger.trace import event
from ccs_core.protocol.records import Author
from ccs_core.protocol.wording import NOTICE
from ccs_core.views.engine import Engine

_WAITING_WORDS = 8


class GuardedAgent:
    """Call `before_model_call` before each model call, and run each tool in a `tool_call`."""

    def __init__(
        self,
        engine: Engine,
        author: Author,
        effects: Effects,
        session: str | None,
        resume: str | None,
        files: tuple[FileTools, ...] = (),
    ) -> None:
        self.engine = engine
        self.author = author
        self.effects = effects
        self.files = files
        self.context = ModelContext()
        self.private = False
        """Set it to keep all of this agent's prompt text out of the ledger."""
        self.saved = bool(session or resume)
        self._session = session
        self._resume = resume
        self._mutex = threading.Lock()
        self._turns: dict[str, Turns] = {}
        self._words: list[str] = []

    def turns_on(self, engine: Engine) -> Turns:
        """The agent has one view for each ledger, however many cores have that ledger open."""
        with self._mutex:
            turns = self._turns.get(engine.ledger.id)
            if turns is None:
                turns = Turns(engine, self.author.name, self._session, self._resume)
                self._turns[engine.ledger.id] = turns
            elif engine.keyspace.sources and not turns.engine.keyspace.sources:
                turns.engine = engine  # This one knows what to call the sources' keys.
            return turns

    def all_turns(self) -> list[Turns]:
        if self.saved:
            self.turns_on(self.engine)
        return list(self._turns.values())

    def before_model_call(
        self,
        prompt: Iterable[str] = (),
        *,
        lasting: bool = True,
        history: Iterable[str] = (),
        fresh: Iterable[str] = (),
    ) -> str | None:
        """Begin a turn, and return the notice to add to the prompt as a user message, if any.

        `prompt` is the text of each message that the model will get, after any truncation.
        `history` is the same before truncation, where the framework shows it. `fresh` names those
        of the prompt's texts that are made anew for each call, such as instructions and memory
        snapshots. `lasting` says whether the notice stays in later prompts too.
        """
        turns = self.all_turns()
        for part in turns:
            part.begin()
        eager = self.engine.policy.strategy == "eager"
        silent = self.engine.policy.observe_only
        paragraphs = [] if silent else brief(turns, self.author, eager=eager, lasting=lasting)
        with self._mutex:
            paragraphs, self._words = [*self._words, *paragraphs], []
        if dropped := self.context.advance(prompt):
            paragraphs += self._answer_for(dropped)
        self.engine.ledger.trace.add(
            event("model-call", self.author, None, None, None, messages=len(self.context.prompt))
        )
        return None if self.engine.policy.observe_only else "\n".join(paragraphs) or None

    async def abefore_model_call(
        self,
        prompt: Iterable[str] = (),
        *,
        lasting: bool = True,
        history: Iterable[str] = (),
        fresh: Iterable[str] = (),
    ) -> str | None:
        call = partial(
            self.before_model_call, prompt, lasting=lasting, history=history, fresh=fresh
        )
        if not self.saved and not self._turns:  # No memory was touched, so there is no query.
            return call()
        return await offload(call)

    def _answer_for(self, dropped: Iterable[tuple[str, int, bool]]) -> list[str]:
        paragraphs = []
        for key, version, just_relied_on in dropped:
            self.engine.ledger.trace.add(event("left-prompt", self.author, key, version))
            if just_relied_on:
                label = self.engine.keyspace.label(key)
                paragraphs.append(self.context.ask_to_read_again(label))
        return paragraphs

    def tool_call(
        self, name: str, call_id: str | None = None, arguments: Mapping[str, Any] | str = ""
    ) -> ToolCall:
        """A fork of what the model had seen when it asked for the call.

        `arguments` are the model's, parsed or as JSON text.
        """
        return ToolCall(self, name, call_id, arguments)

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

    def tell(self, words: str) -> None:
        """Add a paragraph to the next notice."""
        with self._mutex:
            self._words = [*self._words, f"{NOTICE} {words}"][-_WAITING_WORDS:]

    def checkpoint(self, label: str) -> None:
        """Save a copy of the view, for `Guard.agent(name, resume=label)` in any process."""
        for turns in self.all_turns():
            turns.checkpoint(label)

    acheckpoint = twin(checkpoint)

    def __deepcopy__(self, memo: object) -> "GuardedAgent":
        return self
