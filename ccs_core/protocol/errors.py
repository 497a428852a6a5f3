"""Every error we raise, split by what the caller can do about it.

A `Conflict` means that a peer got there first: look again, then retry. The others are faults
that retrying can't cure. They stay clear of `ValueError`, `OSError` and `RuntimeError`, which
frameworks catch and drop.
"""

from types import SimpleNamespace
from typing import Any, ClassVar


class CoherenceError(Exception):
    """The base of all our errors. `code` is stable; the message is not."""

    code: ClassVar[str] = "coherence_error"


class Offer(SimpleNamespace):
    """A conflict's merged value, and whether its catcher has looked at it."""

    value: Any
    taken: bool


class Conflict(CoherenceError):
    """A write or an action was refused. The message is written for a model to act on."""

    code = "conflict"

    def __init__(
        self,
        message: str,
        *,
        key: str = "",
        seen_version: int | None = None,
        current_version: int | None = None,
        writer: str | None = None,
        diff: str = "",
        merged: Any = None,
    ) -> None:
        super().__init__(message)
        self.key = key
        self.seen_version = seen_version
        self.current_version = current_version
        self.writer = writer
        self.diff = diff
        self._offer = Offer(value=merged, taken=False)

    @property
    def merged(self) -> Any:
        """The value that keeps both changes, or None if they don't merge."""
        self._offer.taken = True
        return self._offer.value


class StaleView(Conflict):
    """The key changed since this view saw it."""

    code = "stale_view"


class UnseenLines(StaleView):
    """A model's write would drop lines of a file that it has not been shown."""

    code = "unseen_lines"


class VersionConflict(Conflict):
    """The key is not at the version that the caller named."""

    code = "version_conflict"


class Fenced(Conflict):
    """The work began under a lease that is lost, or before a `reacquire`."""

    code = "fenced"


class LeaseUnavailable(Conflict):
    """Someone else holds the key's lease."""

    code = "lease_unavailable"


class EditMismatch(Conflict):
    """The text to replace is not in the current value exactly once."""

    code = "edit_mismatch"


class ConversationBusy(Conflict):
    """Another run has the conversation, or has already answered the pause that this one resumes."""

    code = "conversation_busy"


class InvalidInput(CoherenceError):
    """A key, value, URL, option or object that we can't take."""

    code = "invalid_input"


class LimitExceeded(InvalidInput):
    """Input past one of the `Limits`."""

    code = "limit_exceeded"


class Unguarded(InvalidInput):
    """With `on_unguarded="raise"`: the line guards nothing, or leaves out what can lose writes."""

    code = "unguarded"


class LedgerError(CoherenceError):
    """The ledger is unreachable, locked, read-only, full, corrupt or too new."""

    code = "ledger_error"


class OutcomeUnknown(LedgerError):
    """The ledger went away during a commit and did not come back to say how it ended."""

    code = "outcome_unknown"


class Unhealthy(CoherenceError):
    """The health gate stopped a run. The message says what is broken and how to fix it."""

    code = "unhealthy"


class MissingDependency(CoherenceError, ImportError):
    """An extra is not installed, or the installed framework is outside the supported range."""

    code = "missing_dependency"

    @classmethod
    def for_extra(cls, extra: str, cause: ImportError) -> "MissingDependency":
        return cls(
            f"The {extra} extra is not installed ({cause}). "
            f'In the ccs-adapters folder, run: pip install ".[{extra}]"'
        )


class ForgetWriteOrderViolation(CoherenceError, RuntimeError):
    """`safe_forget_then_write` was called without the key's lease."""

    code = "forget_write_order_violation"


class LostWriteUnderTombstone(CoherenceError, RuntimeError):
    """A wrapped store acknowledged a write, yet shows the key as absent."""

    code = "lost_write_under_tombstone"
