"""A group's `ContextVariables`.

AutoGen hands each tool a deep copy. If the tool returns it in a `ReplyResult`, all of it is written
back, old values too; if not, none of it. We make that copy a `WorkingCopy`, and save what the tool
changed in it.
"""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

from ccs_core import MISSING
from ccs_core.calls import Guard, ToolCall
from ccs_core.kit import NativeStore, WorkingCopy, is_json, mutex, name_loss, quote, setting, stock

_mutex = mutex()
_running: "ContextVar[Variables | None]" = ContextVar("ccs_classic_variables", default=None)


class _Shared(dict[str, Any]):
    """The `data` of the group's own object."""

    store: "_Store"

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        values, running = deepcopy(dict(self), memo), _running.get()
        return running.hand_out(self, values) if running else values

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _Store(NativeStore):
    advice = "Read the variable again, then set it."
    data: dict[str, Any]

    def load(self, item: str) -> Any:
        return self.data.get(item, MISSING)

    def store(self, item: str, value: Any) -> None:
        self.data[item] = value

    def remove(self, item: str) -> None:
        self.data.pop(item, None)


class Variables:
    """For one tool call."""

    def __init__(self, executor: Any, call: ToolCall, guard: Guard) -> None:
        self._call = call
        self._copy: WorkingCopy | None = None
        is_groups = stock.is_a(executor, "autogen.", "GroupToolExecutor")
        self._shared = executor.context_variables if is_groups else None
        with _mutex:
            if self._shared is not None and not isinstance(self._shared.data, _Shared):
                data = _Shared(self._shared.data)
                data.store = _Store("variables", guard.core)
                data.store.data = self._shared.data = data

    def watched(self) -> AbstractContextManager[None]:
        return setting(_running, self)

    def hand_out(self, data: _Shared, values: dict[str, Any]) -> dict[str, Any]:
        if self._copy is not None or self._shared is None or data is not self._shared.data:
            return values
        self._copy = WorkingCopy(values, data.store, lambda name: name)
        self._copy.watch(self._call)
        return self._copy

    def save(self, result: Any) -> Any:
        """Returns the tool's result, less the variables that AutoGen must not write back."""
        copy = self._copy
        if copy is None:
            return result
        returned: Any = getattr(result, "context_variables", None)
        is_returned = stock.is_a(result, "autogen.", "ReplyResult") and returned is not None
        values = dict(dict.items(returned.data)) if is_returned and returned else {}
        with self._call.current():
            if returned is not self._shared:  # It may be a new object, with a few keys or all.
                copy.update({k: v for k, v in values.items() if is_json(v) and v != copy.peek(k)})
        changed = [name for name in copy if is_json(copy.peek(name)) and copy.is_changed(name)]
        if changed and copy.store.observes and not is_returned:
            self._name_loss(copy, changed)
            return result
        copy.close(self._call)
        copy.settle()
        if not is_returned or copy.store.observes:
            return result
        unguarded = {name: value for name, value in values.items() if not is_json(value)}
        return result.model_copy(update={"context_variables": type(returned)(data=unguarded)})

    def _name_loss(self, copy: WorkingCopy, names: list[str]) -> None:
        tool, lost = quote(self._call.name), {name: copy.peek(name) for name in names}
        said = f"The tool {tool} set {quote(names[0])} in its copy of the context variables only."
        fix = "Return them in a ReplyResult, or turn observe_only off: the change is then saved."
        author = self._call.agent.author
        name_loss(copy.store.engine, author, "the context variables", said, fix, value=lost)
