"""The canvas: each file is a key, and its snapshot in a prompt is a read of them all."""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from autogen_core.memory import MemoryQueryResult
from autogen_ext.memory.canvas import TextCanvas, TextCanvasMemory

from ccs_adapters.autogen import patches, seams
from ccs_adapters.autogen.guarded import (
    GuardedMemory,
    Heads,
    callers_writer,
    is_unguarded,
    unguarded,
    writer_for,
)
from ccs_adapters.autogen.ordering import InOrder
from ccs_adapters.autogen.patch import Patch, patch_on
from ccs_adapters.autogen.routed import who_is_acting
from ccs_core import (
    MISSING,
    CoherenceAdapterCore,
    Conflict,
    EditMismatch,
    InvalidInput,
    View,
    kit,
)


@dataclass
class Refused:
    content: str
    rested_on: int
    read_by: object = None
    """The tool call that has read the file since."""


refused_this_turn: ContextVar[dict[str, Refused] | None] = ContextVar("ccs_refused", default=None)
"""A model is shown the current canvas after a refusal, which makes its view current. If it then
sends the very same content again, that content still rests on the old version. The core sees to
that where the two changes merge, and we do where they don't."""


class CanvasSource(kit.Source):
    advice = "Make your change again on the file's current content."

    def __init__(self, canvas: TextCanvas, core: CoherenceAdapterCore) -> None:
        super().__init__(kit.claim_storage("canvas", core).name, core.engine.policy.limits)
        self.mutex = kit.mutex()
        """Sync tools write from threads, while the event loop may be going through the files."""
        self._canvas = canvas
        seams.files_of(canvas)  # Fail now if it is missing, not at the first `clear`.
        self._list = canvas.list_files
        self._get = canvas.get_latest_content
        self._put = canvas.add_or_update_file

    def load(self, item: str) -> Any:
        with self.mutex, unguarded(self._canvas):
            return self._get(item) if item in self._list() else MISSING

    def store(self, item: str, value: Any) -> None:
        with self.mutex, unguarded(self._canvas):
            self._put(item, value)

    rewritten = store  # The canvas numbers every write, and shows the number to the model.

    def remove(self, item: str) -> None:
        with self.mutex:
            seams.files_of(self._canvas).pop(item, None)

    def items(self, prefix: str) -> Iterable[str]:
        with self.mutex, unguarded(self._canvas):
            return [name for name in self._list() if name.startswith(prefix)]


class GuardedCanvas(Patch):
    def __init__(self, canvas: TextCanvas, core: CoherenceAdapterCore) -> None:
        self.core = core
        self.on_stale_write: kit.StalePolicy | None = None
        """From `coherent(memory)`, for agents that were wrapped without one."""
        self._canvas = canvas
        self._source = core.engine.attach(CanvasSource(canvas, core))
        self._listing = self._source.prefix.removesuffix("/") + ":listing"
        """Never written. A view holds it once it has seen which files there are."""
        self._get = canvas.get_latest_content
        self._put = canvas.add_or_update_file
        self._list = canvas.list_files
        self._render = canvas.get_all_contents_for_context
        names = ["get_latest_content", "add_or_update_file", "list_files"]
        names += ["get_all_contents_for_context"]
        if type(canvas).apply_patch is TextCanvas.apply_patch:  # Another reads, then updates.
            names += ["apply_patch"]
        self.install(canvas, {name: getattr(self, name) for name in names})

    def heads(self) -> Heads:
        return self.core.engine.keyspace.heads_under(self._source.prefix)

    def count_as_read(self, heads: Heads) -> None:
        if writer := callers_writer(self.core):
            writer.observations.read({self._listing: 0})
            for head in heads.values():
                writer.observe(head)

    def list_files(self) -> dict[str, int]:
        with self._source.mutex:
            return self._list()

    def get_all_contents_for_context(self) -> str:
        if not is_unguarded(self._canvas) and who_is_acting(self.core) is not None:
            self.count_as_read(self.heads())
        with self._source.mutex, unguarded(self._canvas):
            return self._render()

    def get_latest_content(self, filename: str) -> str:
        writer = None if is_unguarded(self._canvas) else callers_writer(self.core)
        if writer is None:
            return self._get(filename)
        key = self._source.key(filename)
        if refused := (refused_this_turn.get() or {}).get(key):
            refused.read_by = refused.read_by or kit.acting.get()
        return str(View(writer).read(key).value or "")

    def add_or_update_file(self, filename: str, new_content: Any) -> None:
        if is_unguarded(self._canvas):
            return self._put(filename, new_content)
        content, key = _text(new_content), self._source.key(filename)
        writer, refusals = writer_for(self.core), refused_this_turn.get()
        earlier = refusals.pop(key, None) if refusals else None
        if earlier and earlier.content == content and earlier.read_by in (None, kit.acting.get()):
            change = writer.change(key, "write", content, expected=earlier.rested_on)
        else:
            change = self._change(writer, key, "write", content)
        try:
            writer.commit([change])
        except Conflict as conflict:
            rested_on = conflict.seen_version
            if refusals is not None and rested_on is not None and conflict.merged is None:
                refusals[key] = Refused(content, rested_on)
            raise
        return None

    def apply_patch(self, filename: str, patch_data: Any) -> None:
        patch, key = _text(patch_data), self._source.key(filename)
        writer = writer_for(self.core)
        seen = writer.observations.decided_on(key)
        if seen is None and self._source.load(filename) is MISSING:
            raise _no_such_file(filename)
        observing = self.core.engine.policy.observe_only
        hunks = patches.parse(patch, one_file=not observing)

        def patched(current: kit.Version) -> str:
            text = current.payload.value()
            up_to_date = seen is None or seen.version == current.version
            problem = f"was forgotten by {kit.quote(current.writer)}. Do not bring it back"
            if text is None and (up_to_date or observing):
                raise _no_such_file(filename)
            try:
                if text is not None:
                    result = patches.apply(text, hunks, trust_numbers=up_to_date)
                    if not observing or result == patches.apply_by_numbers(text, hunks):
                        return result
                    problem = "has the patch's lines in another place"
            except patches.Misfit as misfit:
                problem = str(misfit)
            message = (
                f"{kit.REFUSED} {kit.quote(filename)} {problem}. Patch what is on the canvas now."
            )
            mismatch = kit.Head(*current).conflict(EditMismatch, message, seen and seen.version)
            writer.refuse_while_deriving(mismatch)
            return patches.apply_by_numbers(text, hunks)

        writer.commit([writer.change(key, "edit", patch, derive=patched)])

    def clear(self) -> None:
        """Forget every file or, if the caller has missed a change to one, none."""
        writer = writer_for(self.core)
        keys = [key for key, head in self.heads().items() if head.payload.exists]
        writer.commit([self._change(writer, key, "forget") for key in keys])

    def _change(self, writer: kit.Writer, key: str, op: str, value: object = MISSING) -> kit.Change:
        change = writer.change(key, op, value, force=kit.acting.get() is None)
        change.on_stale_write = change.on_stale_write or self.on_stale_write
        if change.caller_saw is not None or writer.observations.caller_saw(self._listing) is None:
            return change
        head = self.core.engine.keyspace.head(key)  # The view was shown that there is no such file.
        return replace(change, caller_saw=kit.Seen(0 if head.payload.exists else head.version))


class GuardedCanvasMemory(GuardedMemory):
    memory: TextCanvasMemory

    def __init__(self, memory: TextCanvasMemory, core: CoherenceAdapterCore) -> None:
        super().__init__(memory, guard_canvas(memory.canvas, core).core, InOrder())
        self.install(memory, {"clear": self.clear})

    @property
    def _canvas(self) -> GuardedCanvas:
        return guard_canvas(self.memory.canvas, self.core)  # The attribute is the user's to set.

    def own_objects(self) -> tuple[object, ...]:
        return self.memory, self.memory.canvas

    def heads(self) -> Heads:
        return self._canvas.heads()

    def count_as_read(self, heads: Heads, found: MemoryQueryResult) -> None:
        self._canvas.count_as_read(heads)

    async def clear(self) -> None:
        """In place: AutoGen swaps the canvas, and leaves the tools writing to the old one."""
        self._canvas.clear()


def guard_canvas(canvas: object, core: CoherenceAdapterCore) -> GuardedCanvas:
    if not isinstance(canvas, TextCanvas):
        raise InvalidInput(f"Only a TextCanvas can be guarded, not a {type(canvas).__name__}.")
    return patch_on(canvas) or GuardedCanvas(canvas, core)


def _text(content: object) -> str:
    """Takes and rejects what the canvas does."""
    if isinstance(content, bytes):
        return content.decode()
    if not isinstance(content, str):
        raise ValueError(f"Expected str or bytes, got {type(content)}")
    return content


def _no_such_file(filename: str) -> ValueError:
    return ValueError(f"File '{filename}' does not exist on the canvas; create it first.")
