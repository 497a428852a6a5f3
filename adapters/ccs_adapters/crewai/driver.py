"""Runs the conformance suite on real crews, and on a real `Memory` over LanceDB."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from itertools import count
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

from crewai import Agent, Crew, Task
from crewai.events.event_listener import event_listener
from crewai.memory.analyze import ConsolidationPlan
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory as CrewMemory
from crewai.tools import BaseTool, tool
from crewai.tools.memory_tools import create_memory_tools

from ccs_adapters.crewai import coherent, scripted, seams
from ccs_core.calls import GuardOptions
from ccs_core.conformance import Call, Driver, Memory, Message, Prompt, Role

_NOT_RECALLED_AT_START = ("resumed-run", "plain-upsert", "counter-tool")
"""These need a record that the model is not shown, and a task begins with the five nearest."""


class CrewAIDriver(Driver):
    packages = ("crewai", "lancedb")
    environment: ClassVar = scripted.OFFLINE

    def __init__(self, folder: Path, options: GuardOptions | None, scenario: str) -> None:
        super().__init__(folder, options, scenario)
        self._memory: _Memory | None = None
        # Each kickoff overwrites CrewAI's replay log, which must not be the user's own.
        self._environment = patch.dict(os.environ, CREWAI_STORAGE_DIR=str(folder / "crewai"))
        self._environment.start()
        event_listener.formatter.verbose = False  # Until a crew says otherwise, it draws panels.

    def run(self, roles: Sequence[Role]) -> None:
        crews = [self._crew(role) for role in roles]
        with ThreadPoolExecutor(len(crews)) as pool:
            for running in [pool.submit(crew.kickoff) for crew in crews]:
                running.result()

    def _crew(self, role: Role) -> Crew:
        agents = [self._agent(member) for member in (role, role.helper) if member]
        crew = Crew(
            agents=list(agents),
            tasks=[Task(description="Work.", expected_output="A word.", agent=agents[0])],
            memory=self._memory.memory if role.memory and self._memory else False,
            cache=False,
        )
        if self.options is None:
            return crew
        return coherent(crew, **(self.options | {"session": role.conversation}))

    def _agent(self, role: Role) -> Agent:
        def reply(messages: list[scripted.Message]) -> scripted.Reply:
            return role.model.respond(map(_neutral, messages))

        tools: list[BaseTool] = [tool(_numbered(f) if role.window else f) for f in role.tools]
        if role.memory and self._memory:
            # A crew hands its memory tools to a task's agent, but not to a delegate.
            tools += [*map(tool, self._memory.tools()), *create_memory_tools(self._memory.memory)]
        return Agent(
            role=role.name,
            goal="Keep notes.",
            backstory="Careful.",
            llm=scripted.ScriptedLLM(reply, window=role.window),
            tools=tools,
            allow_delegation=role.helper is not None,
            max_iter=40,
            max_retry_limit=0,
        )

    def delegate(self, helper: Role) -> Call:
        arguments = {"task": "Work.", "context": "None.", "coworker": helper.name}
        return Call("delegate_work_to_coworker", arguments)

    def memory(self) -> Memory:
        self._memory = _Memory(str(self.folder / "memory"))
        if self.scenario in _NOT_RECALLED_AT_START:
            self._memory.crowd_out()
        if self.options is not None:
            coherent(self._memory.memory, **self.options)
        return self._memory

    def steady(self, text: str) -> str:
        return re.sub(r"score=\d\.\d+", "score", text)

    def close(self) -> None:
        if self._memory:
            self._memory.memory.close()
        self._environment.stop()


def _numbered(function: Callable[..., str]) -> Callable[..., str]:
    """CrewAI stops an agent that keeps getting one result, which filling a window would take."""
    numbers = count(1)

    @wraps(function)
    def numbered(**arguments: str) -> str:
        return f"{function(**arguments)}\n({next(numbers)})"

    return numbered


def _neutral(message: scripted.Message) -> Message:
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    text = " ".join(f"{call['name']} {call['arguments']}" for call in calls)
    return Message(message["role"], text or str(message["content"]))


class _Memory(Memory):
    """A key is a record whose first word is that key. The planner replaces such a record."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._storage = LanceDBStorage(path, compact_every=0)
        self._changes: list[Callable[[str], str]] = []
        self.memory = self._open(self._storage, scripted.replace_same_topic)

    @staticmethod
    def _open(storage: Any, plan: Callable[..., ConsolidationPlan]) -> CrewMemory:
        return CrewMemory(storage=storage, llm=scripted.Librarian(plan), embedder=scripted.embed)

    def crowd_out(self) -> None:
        if not self._storage.count():
            texts = [f"Work rule {number}" for number in range(5)]
            pairs = zip(texts, scripted.embed(texts), strict=True)
            self._storage.save([MemoryRecord(content=t, embedding=vector) for t, vector in pairs])

    def tools(self) -> list[Callable[..., str]]:
        def change_memory(key: str, change: str) -> str:
            """Recall a memory, apply a prepared change, and save it."""
            found = [m.record.content for m in self.memory.recall(key, depth="shallow")]
            text = next((t for t in found if scripted.topic(t) == key), "")
            self.memory.remember(f"{key} {self._changes[int(change)](_text(text))}")
            return "Saved."

        return [change_memory]

    def read(self, key: str) -> list[Call]:
        return [Call("search_memory", {"queries": [key]})]

    def shown(self, prompt: Prompt, key: str) -> str:
        matches = re.split(r"^- \(score=\S+\) ", "\n".join(prompt.results), flags=re.MULTILINE)
        return "\n".join(match for match in matches[1:] if scripted.topic(match) == key)

    def write(self, key: str, text: str) -> Call:
        return Call("save_to_memory", {"contents": [f"{key} {text}"]})

    def peek_and_write(self, key: str, text: str) -> Call:
        return self.change(key, lambda _: text)

    def change(self, key: str, how: Callable[[str], str]) -> Call:
        self._changes.append(how)
        return Call("change_memory", {"key": key, "change": str(len(self._changes) - 1)})

    def seed(self, key: str, text: str) -> None:
        self.memory.remember(f"{key} {text}")

    def forget(self, key: str) -> None:
        self.memory.forget(record_ids=[record.id for record in self._records(key)])

    def stored(self, key: str) -> str | None:
        self.memory.drain_writes()
        return "\n".join(_text(record.content) for record in self._records(key)) or None

    def consolidate(self, key: str, rewrite: Callable[[str], str]) -> None:
        def plan(new: str, shown: Mapping[str, str]) -> ConsolidationPlan:
            old = next(text for text in shown.values() if scripted.topic(text) == key)
            return scripted.replace_same_topic(f"{key} {rewrite(_text(old))}", shown)

        # A second memory on the same storage, so that the first one's queue stays free.
        tidier = self._open(self.memory.storage, plan)
        tidier.remember_many([f"{key} needs tidying"])
        tidier.drain_writes()

    def edit_outside(self, key: str, text: str) -> None:
        (record,) = self._records(key)
        content = f"{key} {text}"
        changes = {"content": content, "embedding": scripted.embed([content])[0]}
        self._storage.update(record.model_copy(update=changes))

    def before_next_save(self, hook: Callable[[], None]) -> None:
        seams.before_next_row(self._storage, hook)

    def _records(self, key: str) -> list[MemoryRecord]:
        records = LanceDBStorage(self._path, compact_every=0).list_records()
        return [record for record in records if scripted.topic(record.content) == key]


def _text(content: str) -> str:
    return content.partition(" ")[2]
