"""The conformance driver: `create_agent`s whose memory is the graph's store."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from itertools import repeat
from pathlib import Path
from typing import Any, ClassVar, TypedDict, TypeVar
from urllib.parse import quote
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, Result

from ccs_adapters.langgraph import CCSStore, coherent
from ccs_adapters.langgraph.names import Namespace, item_name
from ccs_core import Conflict
from ccs_core.calls import GuardOptions
from ccs_core.conformance import Call, Driver, Memory, Message, Role, TextMemory

T = TypeVar("T")

_ASK: Any = {"messages": [("user", "Do your task.")]}
_ROLES: Mapping[str, Any] = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
_ON_A_USERS_STORE = ("external-edit", "crash-mid-write", "failed-save")


class LangGraphDriver(Driver):
    packages = ("langgraph", "langchain")
    environment: ClassVar[Mapping[str, str]] = {
        "LANGSMITH_TRACING": "false",
        "LANGCHAIN_TRACING_V2": "false",
    }
    memory_exceptions: ClassVar[Mapping[str, str]] = {
        "appends": "a store has no append; a tool that gets and then puts is refused if it races",
    }

    _memory: "StoreMemory | None" = None

    def run(self, roles: Sequence[Role]) -> None:
        with ThreadPoolExecutor(len(roles)) as pool:
            list(pool.map(self._run_one, roles))

    def _run_one(self, role: Role) -> str:
        def ask_helper() -> str:
            """Have the helper do its task."""
            return self._run_one(role.helper) if role.helper else "There is no helper."

        memory = self._memory if role.memory else None
        agent = create_agent(
            ScriptedChat(script=role.model),
            [*role.tools, ask_helper, *(memory.tools() if memory else ())],
            store=memory.store if memory else None,
            middleware=[_summarising(role.window)] if role.window else [],
            name=role.name,
        )
        if self.options is not None:
            options: GuardOptions = {**self.options, "session": role.conversation}
            agent = coherent(agent, **options)
        return str(agent.invoke(_ASK, {"max_concurrency": 8})["messages"][-1].text)

    def delegate(self, helper: Role) -> Call:
        return Call("ask_helper", {})

    def memory(self) -> Memory:
        """A `CCSStore`; or, where the scenario needs one underneath, a wrapped store."""
        plain = FolderStore(self.folder / "store")
        store: BaseStore = plain
        if self.options is not None:
            core = self.options["core"]
            wrapped = self.scenario in _ON_A_USERS_STORE
            store = coherent(plain, core=core, name="folder") if wrapped else CCSStore(core=core)
        self._memory = StoreMemory(store, plain, self.options)
        return self._memory


class ScriptedChat(BaseChatModel):
    script: Any

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: object, **_: Any) -> "ScriptedChat":
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        reply = self.script.respond(map(_plain, messages))
        if isinstance(reply, str):
            message = AIMessage(reply)
        else:
            calls = [{"id": uuid4().hex, "name": name, "args": args} for name, args in reply]
            message = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def _summarising(window: int) -> Any:
    summariser = GenericFakeChatModel(messages=repeat("Some work was done."))
    return SummarizationMiddleware(
        summariser, trigger=("messages", window + 2), keep=("messages", window)
    )


def _plain(message: BaseMessage) -> Message:
    calls = [(call["name"], call["args"]) for call in getattr(message, "tool_calls", ())]
    return Message(_ROLES[message.type], json.dumps(calls) if calls else message.text)


class FolderStore(BaseStore):
    """An ordinary store that processes can share. LangGraph's own need further packages."""

    def __init__(self, folder: Path) -> None:
        self.hooks: list[Callable[[], None]] = []
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return list(map(self._apply, ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return self.batch(ops)

    def _apply(self, op: Op) -> Result:
        if not isinstance(op, GetOp | PutOp):
            raise NotImplementedError("No scenario searches or lists this store.")
        path = self._folder / quote(item_name(op.namespace, op.key), safe="")
        if isinstance(op, GetOp):
            with suppress(FileNotFoundError):
                value, now = json.loads(path.read_bytes()), datetime.now(UTC)
                return Item(
                    value=value, key=op.key, namespace=op.namespace, created_at=now, updated_at=now
                )
            return None
        while self.hooks:
            self.hooks.pop()()
        if op.value is None:
            path.unlink(missing_ok=True)
        else:
            draft = self._folder / uuid4().hex
            draft.write_text(json.dumps(op.value), "utf-8")
            os.replace(draft, path)
        return None


class _Tidying(TypedDict, total=False):
    text: str


class StoreMemory(TextMemory):
    def __init__(self, store: BaseStore, plain: FolderStore, options: GuardOptions | None) -> None:
        self.store = store
        self._plain = plain
        self._options = options
        super().__init__()

    def get(self, key: str) -> str | None:
        return _text(get_store(), key)

    def put(self, key: str, text: str) -> None:
        _put(get_store(), key, text)

    def append(self, key: str, line: str) -> Call:
        return self.change(key, lambda text: f"{text}\n{line}")

    def consolidate(self, key: str, rewrite: Callable[[str], str]) -> None:
        builder = StateGraph(_Tidying)
        builder.add_node("load", lambda state: {"text": _text(get_store(), key) or ""})
        builder.add_node("rewrite", lambda state: {"text": rewrite(state["text"])})
        builder.add_node("save", lambda state: _put(get_store(), key, state["text"]))
        builder.add_edge(START, "load").add_edge("load", "rewrite").add_edge("rewrite", "save")
        graph = builder.compile(store=self.store)
        with suppress(Conflict):
            (graph if self._options is None else coherent(graph, **self._options)).invoke({})

    def seed(self, key: str, text: str) -> None:
        _as_application(lambda: _put(self.store, key, text))

    def forget(self, key: str) -> None:
        _as_application(lambda: self.store.delete(*_address(key)))

    def stored(self, key: str) -> str | None:
        holder = self.store if isinstance(self.store, CCSStore) else self._plain
        return _as_application(lambda: _text(holder, key))

    def edit_outside(self, key: str, text: str) -> None:
        _put(self._plain, key, text)

    def before_next_save(self, hook: Callable[[], None]) -> None:
        self._plain.hooks.append(hook)


def _address(key: str) -> tuple[Namespace, str]:
    *owner, name = key.split("/")
    return ("memories", *owner), name


def _text(store: BaseStore, key: str) -> str | None:
    item = store.get(*_address(key))
    return str(item.value["text"]) if item else None


def _put(store: BaseStore, key: str, text: str) -> None:
    store.put(*_address(key), {"text": text})


def _as_application(action: Callable[[], T]) -> T:
    """On a thread of its own, since scripts call this from inside a model's node."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()
