"""A run as a tree of graph invocations and tasks, found from LangGraph's config as it is needed."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ccs_adapters.langgraph import loops, seams
from ccs_adapters.langgraph.conversation import Call, Conversation
from ccs_adapters.langgraph.graph_run import GraphRun, label_for
from ccs_adapters.langgraph.nodes import NodeObservations
from ccs_adapters.langgraph.open_calls import OpenCalls
from ccs_adapters.langgraph.positions import Position, Wiring
from ccs_adapters.langgraph.prompts import Notice
from ccs_adapters.langgraph.replays import Replays
from ccs_core import View, kit
from ccs_core.calls import Guard
from ccs_core.views.lease import Fences

_mutex = kit.mutex()


class Graph:
    """One invocation of a graph or a subgraph."""

    def __init__(self, loop: loops.Loop, guard: Guard) -> None:
        self.loop = loop
        self.key = object()
        self.tasks: dict[str, Task] = {}
        self.wiring = Wiring()
        self.returns: Counter[str] = Counter()
        """For each hand-written tool node, the refusals that it has handed to the model."""
        self.parent: Position | None = None
        self.path: str = ""
        self.name: str = loop.agent_name or "agent"
        self.on_stale_write = guard.on_stale_write
        self._conversation: Conversation | None = None
        caller = _place(loop.config, guard) if loop.nested else None
        if caller is None:
            foreign = None if isinstance(kit.acting.get(), Here) else kit.acting.get()
            self.run: GraphRun = GraphRun(loop, guard, "", None, foreign)
            return
        task = caller if isinstance(caller, Task) else caller.task
        self.name = loop.agent_name or task.name
        self.on_stale_write = guard.on_stale_write or task.graph.on_stale_write
        self.path = task.path + loop.repeat
        if isinstance(caller, Task):
            self.run, self.parent = task.run, task.position
        else:
            self.path += f"/{task.position.id}/{caller.id}"
            self.run = GraphRun(loop, guard, self.path, task.run, caller)

    def task(self, task_id: str, config: seams.Config, *, wired: bool = False) -> "Task":
        """`wired` says that this is called for every task of the graph, as it starts."""
        task = self.tasks.get(task_id)
        if task is None:
            with _mutex:
                if task_id not in self.tasks:
                    facts = self.loop.facts(task_id, config)
                    if wired and self.wiring.step != facts.step:
                        self.wiring.advance(facts.step, self.loop.scheduled())
                    self.tasks[task_id] = Task(self, task_id, facts)
                task = self.tasks[task_id]
        return task

    def tell(self, words: str) -> None:
        """Add to the next notice of this graph's model, if it has one."""
        if self._conversation:
            self._conversation.agent.tell(words)

    def conversation(self, guard: Guard, *, hooked: bool) -> Conversation:
        """This graph's model. A subgraph that runs again on its old messages keeps its view."""
        with _mutex:
            run, loop = self.run, self.loop
            new = not (loop.has_history or (loop.nested and loop.given_replies))
            found = self._conversation or (None if new else run.conversations.get(self.path))
            if found is None or (hooked and not found.hooked):
                session = run.thread and f"langgraph:{run.thread}"
                if session is None and run.tool is None:
                    session = guard.session
                agent = guard.agent(
                    self.name,
                    run=run.id,
                    session=session and session + label_for(self.path),
                    resume=kit.NOTHING if new and run.thread else None,
                )
                run.authors.agents.append(agent)
                found = Conversation(agent, hooked=hooked, new=new)
            elif found is not self._conversation:
                found.agent.begin_run()
            self._conversation = run.conversations[self.path] = found
            return found


class Task:
    """One run of a node, or of a `@task`."""

    def __init__(self, graph: Graph, task_id: str, facts: loops.TaskFacts) -> None:
        self.graph, self.run = graph, graph.run
        self.name = facts.name
        self.writes = facts.writes if facts.runs_tools else ()
        self.runs_tools = facts.runs_tools
        self.path: str = f"{graph.path}/{facts.name}{f':{task_id}' if facts.pushed else ''}"
        self.calls: dict[str | None, Call] = {}
        self.open_calls: OpenCalls | None = None
        """The tool calls that this node answers by hand."""
        self.notice: Notice | None = None
        """What the model was told in this task, to be told again if its call is retried."""
        self._views: dict[kit.Engine, View] = {}
        self._writers: dict[str, tuple[NodeObservations, Fences]] = {}
        parent = graph.parent
        if facts.caller and (config := graph.loop.config_of(facts.caller)):
            parent = graph.task(facts.caller, config).position
        bit, upstream = graph.wiring.current.get(task_id, (0, None))
        self.position: Position = Position(
            id=task_id,
            parent=parent,
            invocation=graph.key,
            started=facts.started or time.time(),
            step=None if facts.caller else facts.step,
            checkpoint=facts.checkpoint,
            has_siblings=not graph.loop.is_alone(task_id),
            rerun=graph.run.resumed and facts.step == graph.loop.first_step,
            bit=bit,
            upstream=upstream,
        )
        if graph.run.thread:
            graph.loop.watch_children(task_id, self._starts)

    def _starts(self, child: loops.Child) -> None:
        replays = self.position.replays = self.position.replays or Replays()
        for engine in self.graph.run.engines():
            node = self._writers.get(engine.ledger.instance)
            read = node[0].own_reads() if node else {}
            for call in list(self.calls.values()):
                read |= call.own_reads(engine)
            replays.starts(child, self.graph.run.history_on(engine), read)

    def view_on(self, engine: kit.Engine) -> View:
        view = self._views.get(engine)
        if view is None:
            graph, run, calls = self.graph, self.graph.run, self.open_calls
            history, outer = run.history_on(engine), run.outer_on(engine)
            model = label_for(f"{graph.path}/") if calls else None
            lost = cache(partial(self._lost_on, engine))
            fresh = NodeObservations(history, self.position, outer, model, lost)
            observations, fences = self._writers.setdefault(
                engine.ledger.instance, (fresh, Fences())
            )
            tool = calls or (run.tool if isinstance(run.tool, Call) else None)
            author = kit.Author(self.name, run.id)
            run.authors.add(engine, author)
            writer = kit.Writer(engine, author, observations, fences, tool.report if tool else None)
            writer = replace(writer, on_stale_write=graph.on_stale_write, tool=tool)
            view = self._views[engine] = View(writer)
        return view

    def _lost_on(self, engine: kit.Engine) -> kit.LostView | None:
        stamp, for_model = self.graph.run.stamp, bool(self.open_calls)
        return stamp.for_node(engine.ledger, self.name, for_model=for_model) if stamp else None

    def views(self) -> list[View]:
        return list(map(self.view_on, self.graph.run.engines()))

    def has_read(self, key: str) -> bool:
        """Whether running the task again would read the key again."""
        return any(seen.has_read(key) for seen, _ in list(self._writers.values()))

    def pause(self) -> None:
        for view in () if self.runs_tools else self.views():
            self._writers[kit.writer_of(view).engine.ledger.instance][0].pause()

    def end(self) -> None:
        if self.open_calls:
            find_writes = partial(self.graph.loop.writes_of, self.position.id)
            self.open_calls.add_our_words(self.calls, find_writes)
        if self.position.replays:
            self.position.replays.settle()

    async def aend(self) -> None:
        replays = self.position.replays
        await kit.offload(self.end) if replays and replays.unsettled else self.end()

    def call(
        self,
        guard: Guard,
        asked: Mapping[str, Any],
        *,
        hooked: bool,
        stock: kit.StockTool | None = None,
    ) -> Call:
        call_id = asked["id"]
        with _mutex:
            if hooked or call_id not in self.calls:
                conversation = self.graph.conversation(guard, hooked=hooked)
                self.calls[call_id] = Call(conversation, self, asked, hooked=hooked, stock=stock)
            return self.calls[call_id]


class Here:
    """What `core.current()` finds: our node or tool call, or one in a graph that it invoked."""

    def __init__(self, guard: Guard, place: Task | Call) -> None:
        self.guard = guard
        self.place = place

    @property
    def engine(self) -> kit.Engine:
        return self.guard.core.engine

    def innermost(self) -> Task | Call:
        found = _place(seams.running_config(), self.guard, self.place)
        return found or self.place

    def view_on(self, engine: kit.Engine) -> View:
        return self.innermost().view_on(engine)

    def views(self) -> list[View]:
        place = self.innermost()
        place.view_on(self.engine)
        return place.views()


def locate(guard: Guard) -> Task | Call | kit.Acting | None:
    """On whose behalf the running code acts: a node, a tool call of any framework, or nobody."""
    current = kit.acting.get()
    if current is None:
        return _place(seams.running_config(), guard)
    return current.innermost() if isinstance(current, Here) else current


def task_of(config: seams.Config | None, guard: Guard, *, wired: bool = False) -> Task | None:
    found = seams.task_of(config)
    if found is None or config is None:
        return None
    loop, task_id = found
    graph: Graph | None = seams.kept_on(loop).get("_ccs")
    if graph is None:
        graph = seams.kept_on(loop).setdefault("_ccs", Graph(loops.Loop(loop), guard))
    graph.on_stale_write = guard.on_stale_write or graph.on_stale_write
    return graph.task(task_id, config, wired=wired)


def _place(
    config: seams.Config | None, guard: Guard, known: Task | Call | None = None
) -> Task | Call | None:
    task = task_of(config, guard)
    if task is None or config is None:
        return None
    if isinstance(known, Call) and known.task is task:
        return known
    call_id = seams.tool_call_id(config)
    # A graph that a tool invokes inherits that tool call's id.
    if call_id is None or (call_id == task.graph.loop.outer_call and not task.runs_tools):
        return task
    if call := task.calls.get(call_id):
        return call
    known_calls = task.open_calls.calls if task.open_calls else ()
    asked = next((one for one in known_calls if one["id"] == call_id), {"id": call_id})
    return task.call(guard, asked, hooked=False)
