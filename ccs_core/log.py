"""The `ccs` logger. Importing `logging` takes a tenth of a short process, so that waits for use."""

from functools import cache
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from logging import Logger

_quiet = False


def keep_off_stderr() -> None:
    """Before the first use: without a handler of the user's, say nothing."""
    global _quiet
    _quiet = True


@cache
def _logger() -> "Logger":
    import logging

    logger = logging.getLogger("ccs")
    if _quiet:
        logger.addHandler(logging.NullHandler())
    return logger


class _OnFirstUse:
    def __getattr__(self, name: str) -> Any:
        return getattr(_logger(), name)


log = cast("Logger", _OnFirstUse())
_warned: dict[str, object] = {}


def warn_once(message: str) -> None:
    """Once in each process, for what would otherwise be said at every request."""
    mine = object()
    if _warned.setdefault(message, mine) is mine:
        log.warning("%s", message)
