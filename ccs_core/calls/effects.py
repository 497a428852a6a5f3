"""The effect gate: no sending, deploying or paying on the strength of a value that has changed."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

from ccs_core.concurrency import offload
from ccs_core.protocol.errors import InvalidInput, StaleView
from ccs_core.protocol.values import check_label
from ccs_core.protocol.wording import NOT_RUN, quote
from ccs_core.views.current import acting
from ccs_core.views.stale import stale
from ccs_core.views.view import View, writer_of

F = TypeVar("F", bound=Callable[..., Any])
Effects = Mapping[str, Sequence[str] | None]

_ADVICE = "Read it again, and decide again whether to do this."


def checked_effects(effects: Effects) -> Effects:
    if not isinstance(effects, Mapping) or any(isinstance(k, str) for k in effects.values()):
        raise InvalidInput('effects= maps tool names to lists of keys, as in {"deploy": ["plan"]}.')
    for keys in effects.values():
        for key in keys or ():
            check_label("An effect's key", key)
    return {name: tuple(keys) if keys else None for name, keys in effects.items()}


def check_current(view: View, keys: Sequence[str] | None) -> None:
    """Raise `StaleView` unless the view holds the current value of `keys`, or of all it read."""
    writer = writer_of(view)
    observations, engine = writer.observations, writer.engine
    wanted = keys or [key for key, seen in observations.all().items() if seen.looked]
    for key, head in sorted(engine.keyspace.heads(set(wanted)).items()):
        seen = observations.decided_on(key)
        if seen is None:
            label = quote(engine.keyspace.label(key))
            unread = StaleView(f"{NOT_RUN} read {label} first, then decide.", key=key)
            writer.refuse_or_trace(unread)
        elif seen.version != head.version:
            writer.refuse_or_trace(stale(engine, seen.version, head, lead=NOT_RUN, advice=_ADVICE))


def requires_current(*keys: str, view: View | None = None) -> Callable[[F], F]:
    """Decorate a function, sync or async, so that it raises `StaleView` instead of running.

    With no keys, all that was read must be current. The view is `view`, else a `View` among the
    call's arguments, else that of the running tool call.
    """
    if any(callable(key) for key in keys):
        raise InvalidInput("Write @requires_current() with its parentheses.")
    checked_effects({"": keys})

    def check(*arguments: object) -> None:
        given = next((found for found in (view, *arguments) if isinstance(found, View)), None)
        if given is not None:
            check_current(given, keys)
        elif (call := acting.get()) is not None:
            for its_view in [call.view_on(call.engine)] if keys else call.views():
                check_current(its_view, keys)
        else:
            raise InvalidInput(
                "@requires_current has no view to check: no guarded tool call is running. "
                "Pass a view to the decorator or to the function."
            )

    def decorate(function: F) -> F:
        @wraps(function)
        def gated(*args: Any, **kwargs: Any) -> Any:
            check(*args, *kwargs.values())
            return function(*args, **kwargs)

        @wraps(function)
        async def agated(*args: Any, **kwargs: Any) -> Any:
            await offload(check, *args, *kwargs.values())
            return await function(*args, **kwargs)

        return cast(F, agated if inspect.iscoroutinefunction(function) else gated)

    return decorate
