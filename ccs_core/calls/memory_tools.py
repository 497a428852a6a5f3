"""The ready-made memory tools, defined once. Each adapter turns them into its own tool type."""

import json
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, wraps
from inspect import signature
from typing import TYPE_CHECKING, Any, TypeAlias

from ccs_core.calls.context import Held
from ccs_core.calls.tool_call import ToolCall
from ccs_core.concurrency import offload
from ccs_core.core import CoherenceAdapterCore
from ccs_core.ledger.model import Head
from ccs_core.ledger.prefixes import listed
from ccs_core.log import log
from ccs_core.protocol.diff import diff, render
from ccs_core.protocol.edits import edited
from ccs_core.protocol.errors import CoherenceError, Conflict, InvalidInput
from ccs_core.protocol.records import Record, Version
from ccs_core.protocol.values import RESERVED, Payload, check_key, encode
from ccs_core.protocol.wording import quote, quoted_block
from ccs_core.views.answers import is_offered
from ccs_core.views.current import acting
from ccs_core.views.view import View, writer_of

if TYPE_CHECKING:
    from pydantic import BaseModel

BASIC_TOOLS = ("read", "write", "append", "edit", "forget", "list")

Prefix: TypeAlias = str | Callable[[], str] | Callable[[Any], str]
"""A function may take the framework's object for the run."""

_LISTED = 200
_SUCCESSORS = 16


@dataclass(frozen=True)
class MemoryTool:
    """`run` and `arun` take the arguments by name, as annotated, and return words for the model.

    They raise a `Conflict` as any tool would. Our other errors come back as words.
    """

    name: str
    description: str
    run: Callable[..., str]
    arun: Callable[..., Coroutine[Any, Any, str]]

    @cached_property
    def arguments(self) -> "type[BaseModel]":
        from pydantic import create_model

        fields: dict[str, Any] = {
            name: (p.annotation, ... if p.default is p.empty else p.default)
            for name, p in signature(self.run).parameters.items()
        }
        return create_model(self.name, **fields)


def memory_tools(
    core: CoherenceAdapterCore | None = None, *, prefix: Prefix = ""
) -> list[MemoryTool]:
    """Read, write, append, edit, forget and list, on the keys that start with `prefix`.

    Without `core`, they use that of the adapter that calls them. If `prefix` is a function, it is
    asked at each call, and the model's keys are put under what it returns.
    """
    is_prefix = isinstance(prefix, str) or callable(prefix)
    if not (is_prefix and isinstance(core, CoherenceAdapterCore | None)):
        raise InvalidInput("memory_tools takes a core, and prefix= as text or a function.")
    if callable(prefix):
        return [_tool(_under_the_runs(core, prefix, name), "") for name in BASIC_TOOLS]
    confined = f" Keys start with {quote(prefix)}." if prefix else ""
    return [_tool(getattr(Tools(core, prefix), name), confined) for name in BASIC_TOOLS]


def _under_the_runs(
    core: CoherenceAdapterCore | None, find: Callable[..., str], name: str
) -> Callable[..., str]:
    """The tool `name`, for the prefix that `find` gives for the running call."""

    @wraps(method := getattr(Tools(core, ""), name))
    def run(*args: Any, **kwargs: Any) -> str:
        call = acting.get()
        try:
            prefix = find(getattr(call, "run", None)) if signature(find).parameters else find()
            if not (isinstance(prefix, str) and prefix.strip("/")):
                raise ValueError(f"it returned {prefix!r}")
        except Exception as error:
            log.error("The prefix= function of memory_tools failed: %r", error)
            raise InvalidInput("This run has no memory, since its prefix is not known.") from error
        prefix = prefix.removesuffix("/") + "/"  # Or "user-1" would reach the keys of "user-10".
        bound = signature(method).bind(*args, **kwargs)
        bound.apply_defaults()
        key, *others = bound.args
        return str(getattr(Tools(core, prefix), name)(prefix + key.removeprefix(prefix), *others))

    return run


def _tool(method: Callable[..., str], confined: str) -> MemoryTool:
    @wraps(method)
    def run(*args: Any, **kwargs: Any) -> str:
        try:
            answer = method(*args, **kwargs)
        except Conflict:
            raise
        except CoherenceError as error:
            return f"Failed: {error}"
        call = acting.get()
        remarks = call.take_remarks() if isinstance(call, ToolCall) else None
        return f"{answer}\n{remarks}" if remarks else answer

    @wraps(method)
    async def arun(*args: Any, **kwargs: Any) -> str:
        return await offload(run, *args, **kwargs)

    name, description = f"memory_{method.__name__}", f"{method.__doc__}{confined}"
    for function in (run, arun):
        function.__name__, function.__qualname__, function.__doc__ = name, name, description
    return MemoryTool(name, description, run, arun)


@dataclass(frozen=True)
class Tools:
    """Each public method is a tool, and its docstring is what the model is told about it."""

    core: CoherenceAdapterCore | None
    prefix: str

    def read(self, key: str) -> str:
        """Read a key of the shared memory."""
        view = self._view(key)
        head = writer_of(view).engine.keyspace.head(key)
        if not _is_historical(head):
            return self._show(view, head, key)
        if current := self._successor(view, head):
            writer_of(view).observe(head)
            shown = self._show(view, current, current.key)
            return f"{quote(key)} is superseded. The current record is {shown}"
        return f"{quote(key)} is historical: it no longer holds.\n{self._show(view, head, key)}"

    def _successor(self, view: View, head: Head) -> Head | None:
        """The current record that has taken this one's place, if the tools may read it."""
        for _ in range(_SUCCESSORS):
            key = head.standing.superseded_by
            if key is None or not key.startswith(self.prefix) or not listed(key, self.prefix):
                return None
            head = writer_of(view).engine.keyspace.head(key)
            if not _is_historical(head):
                return head if head.payload.exists else None
        return None

    def _show(self, view: View, head: Head, label: str) -> str:
        engine, key = writer_of(view).engine, head.key
        writer_of(view).observe(head)
        if not head.payload.exists:
            return f"{quote(label)} does not exist."
        title, call = quote(label), acting.get()
        if not isinstance(call, ToolCall):
            return f"{title}, version {head.version}:\n{render(head.payload)}"

        def is_new(answer: str) -> bool:
            """Otherwise an older answer would pass for this one, once this one is compacted."""
            return not any(answer in message for message in call.agent.context.prompt)

        # The version only where needed: no tool takes one, and each later prompt would pay for it.
        full = f"{title}:\n{render(head.payload)}"
        if not is_new(full):
            full = f"{title}, version {head.version}:\n{render(head.payload)}"
        answers: tuple[str, ...] = (full,)
        answer = full
        if held := call.agent.context.held(engine.ledger.instance, key):
            if held.version == head.version:
                answer, answers = f"{title}: unchanged.", held.answers
            elif not engine.ledger.tombstones(key, after=held.version):
                answer = _as_diff(title, engine.ledger.payload(key, held.version), head.payload)
                answer, answers = answer if is_new(answer) else "", (*held.answers, answer)
            if not answer or len(answer) >= len(full):
                answer, answers = full, (full,)
        sent = Held(head.version, answers, answer != full)
        call.agent.context.sent(engine.ledger.instance, key, sent)
        return answer

    def write(self, key: str, content: str) -> str:
        """Replace a key's whole content. Read it first if it may exist."""
        view, value = self._view(key), content
        if writer_of(view).engine.keyspace.head(key).payload.structured:
            with suppress(ValueError, RecursionError):  # It was shown as JSON, so it stays JSON.
                value = json.loads(content)
        return saved(view.write(key, value))

    def append(self, key: str, content: str) -> str:
        """Add a line to a key. Safe without reading first."""
        if self._is_repair(key, content):
            return self.write(key, content)
        return saved(self._view(key).append_line(key, content))

    def edit(self, key: str, old: str, new: str) -> str:
        """Replace one exact piece of a key's text, and keep the rest."""

        def replace_in(current: Version) -> Any:
            if not current.payload.structured:
                return edited(current, old, new, label=label)
            shown = current._replace(payload=encode(render(current.payload), limits))
            try:  # It was shown as JSON, so that is the text to edit.
                return json.loads(edited(shown, old, new, label=label))
            except (ValueError, RecursionError) as error:
                raise InvalidInput(f"That edit would not leave valid JSON: {error}.") from None

        if self._is_repair(key, new):
            return self.write(key, new)
        writer = writer_of(self._view(key))
        label, limits = writer.engine.keyspace.label(key), writer.engine.policy.limits
        change = writer.change(key, "edit", new, derive=replace_in)
        return saved(writer.commit([change])[key].record())

    def _is_repair(self, key: str, text: str) -> bool:
        """Small models hand a repair to the wrong tool, where it would double what is there."""
        writer = writer_of(self._view(key))
        return is_offered(writer.engine, key, writer.observations.caller_saw(key), text)

    def forget(self, key: str) -> str:
        """Delete a key."""
        self._view(key).forget(key)
        return f"{quote(key)} is forgotten."

    def list(self, prefix: str = "") -> str:
        """List the keys of the shared memory."""
        prefix = self.prefix if self.prefix.startswith(prefix) else prefix
        view = self._view(prefix, listing=True)
        keys, past = view.keys(prefix), writer_of(view).engine.ledger.historical(prefix)
        return listing([key for key in keys if key not in past]) or "No keys."

    def _view(self, key: str, *, listing: bool = False) -> View:
        call = acting.get()
        if call is None:
            raise InvalidInput("The memory tools need an agent that is wrapped with coherent(...).")
        engine = self.core.engine if self.core else call.engine
        check_key(key, engine.policy.limits, prefix=listing)
        if not key.startswith(self.prefix):
            raise InvalidInput(f"Keys must start with {quote(self.prefix)}.")
        if key.startswith(RESERVED) and not self.prefix.startswith(RESERVED):
            raise InvalidInput(f"Keys that start with {quote(RESERVED)} are reserved.")
        return call.view_on(engine)


def _is_historical(head: Head) -> bool:
    return head.payload.exists and head.standing.role == "historical"


def _as_diff(title: str, before: Payload | None, after: Payload) -> str:
    changes = diff(before, after, max_chars=None) if before else None
    if changes is None or not changes.whole:
        return ""
    return quoted_block(f"{title} changed since you read it", changes.text).lstrip()


def listing(keys: Sequence[str]) -> str:
    more = [f"… and {len(keys) - _LISTED:,} more; narrow the prefix."] if keys[_LISTED:] else []
    return "\n".join([json.dumps(key, ensure_ascii=False) for key in keys[:_LISTED]] + more)


def saved(record: Record) -> str:
    return f"Saved {quote(record.key)} (version {record.version})."
