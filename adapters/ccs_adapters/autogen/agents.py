"""An agent's view lasts as long as its conversation: it is saved, loaded and reset with it."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import ChatAgent, Response
from autogen_agentchat.messages import MemoryQueryEvent, ToolCallExecutionEvent
from autogen_core import CancellationToken
from autogen_core.memory import Memory
from autogen_core.model_context import ChatCompletionContext
from autogen_core.models import LLMMessage

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.conversations import (
    HAS_READ_KEY,
    SNAPSHOTS_KEY,
    STATE_KEY,
    SavedConversation,
)
from ccs_adapters.autogen.memories import guard_memory
from ccs_adapters.autogen.patch import Patch
from ccs_adapters.autogen.snapshots import Sent
from ccs_adapters.autogen.turn import Turn
from ccs_core.calls import Guard, GuardedAgent
from ccs_core.kit import NOTHING, DirectActor, acting, name_loss, new_id, offload, quote

_OUR_KEYS = (STATE_KEY, SNAPSHOTS_KEY, HAS_READ_KEY)
_turn: ContextVar["tuple[GuardedAssistant, Turn] | None"] = ContextVar("ccs_turn", default=None)


Rescan = Callable[[Guard], None]


class AgentPatch(Patch):
    def __init__(self, agent: ChatAgent, guard: Guard, session: str | None, rescan: Rescan) -> None:
        """`rescan` guards any memory, tool or inner agent that the agent has gained."""
        self.guard = guard
        self._agent = agent
        self.session = session
        self._rescan = rescan
        self.guarded = guard.agent(agent.name, session=session)
        self._save, self._load, self._reset = agent.save_state, agent.load_state, agent.on_reset
        self.first_run: float | None = None
        self.conversation = SavedConversation(agent.name, lambda: self.first_run)
        methods: dict[str, Callable[..., Any]] = {
            "save_state": self.save_conversation,
            "load_state": self.load_conversation,
            "on_reset": self.on_reset,
        }
        self.install(agent, methods)
        self._drop_snapshots()

    def _start_from(self, checkpoint: str | None) -> None:
        self.guarded = self.guard.agent(self._agent.name, session=self.session, resume=checkpoint)

    def _copy_view_of(self, agent: GuardedAgent) -> None:
        self._start_from(agent.checkpoint(f"autogen-{new_id()}"))

    def continue_from(self, original: "AgentPatch") -> None:
        """This agent is a deep copy, so it has the original's conversation."""
        self._copy_view_of(original.guarded)

    def add_options(self, later: Guard) -> None:
        """The agent is wrapped again. Its view stays, and so does any option not given now."""
        if (both := self.guard.combined(later)) is not self.guard:
            self.guard = both
            self._copy_view_of(self.guarded)

    async def save_conversation(self) -> Mapping[str, Any]:
        return await self.conversation.save(self.save_state, self.guard, self.session)

    async def load_conversation(self, state: Mapping[str, Any]) -> None:
        await self.conversation.load(self.load_state, state, self.guard, self.session)

    def _begin_run(self) -> None:
        self._rescan(self.guard)
        self.first_run = self.first_run or time.time()

    async def save_state(self) -> Mapping[str, Any]:
        # First, so that it is never ahead of the state.
        label = await self.guarded.acheckpoint(f"autogen-{new_id()}")
        has_read = {HAS_READ_KEY: True} if self.guarded.has_view_to_lose else {}
        return {**await self._save(), STATE_KEY: label, **has_read}

    async def load_state(self, state: Mapping[str, Any]) -> None:
        await self._load({name: value for name, value in state.items() if name not in _OUR_KEYS})
        self._drop_snapshots()
        if STATE_KEY in state:
            self._start_from(str(state[STATE_KEY]))
            self.guarded.expects_checkpoint = bool(state.get(HAS_READ_KEY))

    async def on_reset(self, cancellation_token: CancellationToken) -> None:
        await self._reset(cancellation_token)
        self._start_from(NOTHING if self.session else None)
        if self.guarded.saved:
            await offload(self.guarded.all_turns)

    def _drop_snapshots(self) -> None:
        if self.guard.core.engine.policy.observe_only:
            return
        held = list(seams.attributes_of(self._agent))
        if any(isinstance(thing, Memory) for thing in held):
            for context in held:
                if isinstance(context, ChatCompletionContext):
                    seams.drop_built_in_snapshots(context)


class GuardedAssistant(AgentPatch):
    def __init__(
        self, agent: AssistantAgent, guard: Guard, session: str | None, rescan: Rescan
    ) -> None:
        super().__init__(agent, guard, session, rescan)
        self._assistant = agent
        self._latest: Turn | None = None
        self._sent = Sent()
        self._call_model = getattr(agent, seams.CALL_MODEL)
        self._run_tools = getattr(agent, seams.RUN_TOOLS)
        steps: dict[str, Callable[..., Any]] = {
            seams.RECALL: self.recall,
            seams.CALL_MODEL: self.call_model,
            seams.RUN_TOOLS: self.run_tools,
        }
        self.install(agent, steps)

    @property
    def _history(self) -> list[LLMMessage]:
        return seams.untruncated(self._assistant.model_context)

    def continue_from(self, original: AgentPatch) -> None:
        super().continue_from(original)
        assert isinstance(original, GuardedAssistant)
        if saved := original._sent.saved(original._history):
            self._sent = Sent.loaded(saved, self._history)

    async def save_state(self) -> Mapping[str, Any]:
        state, saved = await super().save_state(), self._sent.saved(self._history)
        if not (saved and (kept := self.guarded.keep_text([saved]))):
            return state
        await offload(self.guarded.engine.ledger.texts.flush)
        return {**state, SNAPSHOTS_KEY: kept["text"]}

    async def load_state(self, state: Mapping[str, Any]) -> None:
        if self._latest and not self._latest.over and acting.get() is None:
            what = f"the chat of {quote(self._assistant.name)}"
            said = (
                f"load_state replaced {what} while a run was under way, so that run's turn is lost."
            )
            fix = "Build a new agent for each request: one object holds one conversation."
            await offload(name_loss, self.guarded.engine, self.guarded.author, what, said, fix)
        await super().load_state(state)
        ledger, id_ = self.guarded.engine.ledger, state.get(SNAPSHOTS_KEY)
        kept = id_ and await offload(ledger.texts.find, [str(id_)])
        self._sent = Sent.loaded(kept[0].before[0], self._history) if kept else Sent()

    async def on_reset(self, cancellation_token: CancellationToken) -> None:
        await super().on_reset(cancellation_token)
        self._sent = Sent()

    def _begin(self, context: ChatCompletionContext) -> Turn:
        self._begin_run()
        if self._latest and not self._latest.over and self._latest.agent is self.guarded:
            # Two runs at once, as when a model calls one `AgentTool` twice: each needs a view.
            self._copy_view_of(self.guarded)
        self.guarded.begin_run()
        self._latest = Turn(self.guarded, context, self._sent)
        _turn.set((self, self._latest))
        return self._latest

    def _running(self, context: ChatCompletionContext) -> Turn:
        mine = _turn.get()
        if mine and mine[0] is self and not mine[1].over:
            return mine[1]
        return self._latest if self._latest and not self._latest.over else self._begin(context)

    async def recall(
        self,
        memory: Sequence[Memory] | None,
        model_context: ChatCompletionContext,
        agent_name: str,
    ) -> list[MemoryQueryEvent]:
        turn = self._begin(model_context)
        turn.recalled = True
        with _ending_on_error(turn):
            found = await turn.prompts.recall([guard_memory(m, self.guard) for m in memory or ()])
        return [MemoryQueryEvent(content=f.results, source=agent_name) for f in found if f.results]

    async def call_model(self, **step: Any) -> AsyncGenerator[Any, None]:
        turn = self._running(step["model_context"])
        prompts = turn.prompts
        prompts.system_messages = step["system_messages"]
        prompts.client = step["model_client"]
        with _ending_on_error(turn):
            if not turn.recalled:  # The agent was wrapped during this turn, by its memory.
                turn.recalled = True
                self._drop_snapshots()
                memories = seams.memories_of(self._assistant)
                guarded = [guard_memory(memory, self.guard) for memory in memories]
                if self.guard.core.engine.policy.observe_only:  # The others have had their say.
                    guarded = [memory for memory in guarded if memory.adopt]
                await prompts.recall(guarded)
            async for item in self._call_model(**step | {"model_context": prompts}):
                yield item

    async def run_tools(self, **step: Any) -> AsyncGenerator[Any, None]:
        turn = self._running(step["model_context"])
        step["model_context"] = turn.prompts
        step["workbench"] = turn.workbenches(step["workbench"])
        step["max_tool_iterations"] = turn.rounds(step["max_tool_iterations"])
        with _ending_on_error(turn):
            # AutoGen stops reading at the response, and asyncio would close this in a new task.
            async with aclosing(self._run_tools(**step)) as items:
                async for item in items:
                    if isinstance(item, ToolCallExecutionEvent):  # Perhaps an inner agent's.
                        if item.source == self._assistant.name:
                            turn.end_round()
                    elif isinstance(item, Response):
                        turn.over = True
                        await turn.agent.aend_run()
                    yield item


@contextmanager
def _ending_on_error(turn: Turn) -> Iterator[None]:
    try:
        yield
    except BaseException:
        turn.over = True
        turn.agent.end_run()  # A task that is being cancelled or closed can't wait.
        raise


class GuardedCustomAgent(AgentPatch):
    """We can't see its model calls or tool calls, so its whole turn acts on its view directly."""

    def __init__(self, agent: ChatAgent, guard: Guard, session: str | None, rescan: Rescan) -> None:
        super().__init__(agent, guard, session, rescan)
        self._reply, self._stream = agent.on_messages, agent.on_messages_stream
        names = ("on_messages", "on_messages_stream")
        self.install(agent, {name: getattr(self, name) for name in names})

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[DirectActor]:
        running, agent = acting.get(), self.guarded
        if isinstance(running, DirectActor) and running.agent is agent:
            yield running  # One of the two methods is calling the other.
            return
        self._begin_run()
        if agent.saved:
            await offload(agent.all_turns)
        agent.begin_run()
        try:
            yield DirectActor(agent)
        finally:
            agent.end_run()

    async def on_messages(self, *args: Any, **kwargs: Any) -> Response:
        async with self._turn() as code:
            with code.current():
                return await self._reply(*args, **kwargs)

    async def on_messages_stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        async with self._turn() as code, aclosing(self._stream(*args, **kwargs)) as stream:
            while True:
                with code.current():  # Step by step, or the consumer would act as the agent too.
                    try:
                        item = await anext(stream)
                    except StopAsyncIteration:
                        return
                yield item
