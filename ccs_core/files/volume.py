"""`CoherentVolume`: plain files that several agents, processes and people edit."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from ccs_core.concurrency import Uncopied, awaited, offload, twin
from ccs_core.core import CoherenceAdapterCore, check_core
from ccs_core.files import text
from ccs_core.files.disk import remove_asides
from ccs_core.files.file_snapshot import FileSnapshot
from ccs_core.files.managed import ManagedFiles
from ccs_core.files.paths import AnyPath
from ccs_core.ledger.model import Head
from ccs_core.ledger.trace import event
from ccs_core.protocol.edits import as_line, edited
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import Notice, Record, Refusal, State, Version
from ccs_core.protocol.values import check_key
from ccs_core.sources.source import MISSING
from ccs_core.views.current import acting
from ccs_core.views.lease import Opening
from ccs_core.views.policy import OnStale, require_one_of
from ccs_core.views.stale import stale
from ccs_core.views.view import View, writer_of

if TYPE_CHECKING:
    from ccs_core.files.tools import Arguments, FileTools


class CoherentVolume(Uncopied):
    """Guards the files under `root` that match `managed`. The others pass through unguarded.

    Each volume object is one view. Inside a guarded tool call it acts for the calling agent
    instead. Each method that touches the disk has an async twin.
    """

    def __init__(
        self,
        root: AnyPath,
        managed: str | Iterable[str] = ("**",),
        *,
        core: CoherenceAdapterCore | None = None,
        name: str = "volume",
        session: str | None = None,
        on_stale_write: OnStale | Mapping[str, OnStale] | None = None,
        on_stale_read: Literal["allow", "raise"] = "allow",
        on_blind_write: Literal["allow", "raise"] | None = None,
    ) -> None:
        require_one_of("on_stale_read", on_stale_read, "allow", "raise")
        check_core(core)
        chosen = {"on_stale_write": on_stale_write, "on_blind_write": on_blind_write}
        policy = {option: choice for option, choice in chosen.items() if choice is not None}
        self._files = ManagedFiles(root, managed, core, **policy)
        self._engine = self._files.engine
        self._raise_on_stale_read = on_stale_read == "raise"
        self.root = self._files.root.path
        self.core = self._files.core
        own = writer_of(self.core.agent(name, session=session))
        self._own_view = View(replace(own, engine=self._engine))

    def read(self, path: AnyPath) -> str:
        """The text, with "\\n" line ends. Raises `FileNotFoundError`, which is a read too."""
        return self._files.read_text(*self._fetch(path))

    def read_bytes(self, path: AnyPath) -> bytes:
        return self._files.read_bytes(*self._fetch(path))

    def reacquire(self, path: AnyPath) -> str:
        """Read afresh whatever `on_stale_read` says, and fence this view's writes under way."""
        return self._files.read_text(*self._fetch(path, afresh=True))

    def reacquire_bytes(self, path: AnyPath) -> bytes:
        return self._files.read_bytes(*self._fetch(path, afresh=True))

    def write(self, path: AnyPath, content: str | bytes, *, force: bool = False) -> Record:
        """Raises `StaleView` if the file has changed since this view read it, or it never did."""
        return self._change(path, "write", content, force=force)

    def update(self, path: AnyPath, fn: Callable[[str | None], Any]) -> Record:
        """Write `fn(current text)`, with None for a missing file. `fn` runs again after a race."""

        def derive(current: Version) -> Any:
            return awaited(fn(self._files.text_of(current)))

        return self._change(path, "update", derive=derive)

    def append(self, path: AnyPath, content: str | bytes) -> Record:
        """Add to the end of the file as it is now. Never stale."""
        text.normalised(str(path), content)

        def derive(current: Version) -> Any:
            if not current.payload.exists:
                return content
            if isinstance(content, str):
                return (self._files.text_of(current) or "") + content.lstrip("\ufeff")
            return self._files.bytes_of(current) + content

        return self._change(path, "append", derive=derive)

    def append_line(self, path: AnyPath, line: str) -> Record:
        """Add a line of its own. Raises `InvalidInput` if that would break JSON, YAML or TOML."""

        def derive(current: Version) -> str:
            before = self._files.text_of(current)
            addition = as_line(text.clean(line) if isinstance(line, str) else line, after=before)
            self._files.check_append(current, addition)
            return (before or "") + addition

        return self._change(path, "append", derive=derive)

    def edit(self, path: AnyPath, old: str, new: str) -> Record:
        """Replace the one `old` in the current text. Raises `EditMismatch` if there isn't one."""

        def derive(current: Version) -> str:
            self._files.text_of(current)  # Raises, with the cause, unless it is text.
            wanted = text.clean(old) if isinstance(old, str) else old
            return edited(current, wanted, new, label=self._files.name(current.key))

        return self._change(path, "edit", new, derive=derive)

    def forget(self, path: AnyPath, *, purge: bool = False, force: bool = False) -> Record:
        """Delete the file. `purge` also erases its old and refused contents from the ledger."""
        record = self._change(path, "forget", force=force, purge=purge)
        if purge or self._engine.policy.purge_on_forget:
            remove_asides(self.root / record.key)
        return record

    def atomic_publish(
        self, files: Mapping[AnyPath, str | bytes], *, force: bool = False
    ) -> dict[str, Record]:
        """Write all the files or, if one is refused, none."""
        contents = {self.key(path): content for path, content in files.items()}
        if len(contents) < len(files):
            raise InvalidInput("Two of the paths to publish are the same file.")
        records = self._view().atomic_publish(contents, force=force).values()
        return {record.key: record for record in map(self._named, records)}

    def snapshot(
        self, paths: Iterable[AnyPath] | None = None, *, prefix: str | None = None
    ) -> FileSnapshot:
        """One consistent cut of the given files, or of the managed ones under `prefix`."""
        if prefix is not None and paths is None:
            paths, prefix = self.list(prefix), prefix.removeprefix("./")
        elif prefix is not None or paths is None or isinstance(paths, str | os.PathLike):
            raise InvalidInput("A snapshot takes either a list of paths or prefix=.")
        return FileSnapshot(self._files, self._view(), paths, prefix)

    def state(self, path: AnyPath) -> State:
        return self._view().state(self.key(path))

    def notices(self) -> Sequence[Notice]:
        """The files that changed since this view saw them. Each change is told once."""
        view = self._view()
        self._files.catch_up(writer_of(view).observations.all())
        return [replace(notice, key=self._files.name(notice.key)) for notice in view.notices()]

    def history(self, path: AnyPath) -> Sequence[Record]:
        """The versions that retention has kept, oldest first."""
        return [self._named(record) for record in self.core.history(self.key(path))]

    def refused(self, path: AnyPath) -> Sequence[Refusal]:
        """The refused writes with their contents, oldest first."""
        refusals = self.core.refused(self.key(path))
        return [replace(refusal, key=self._files.name(refusal.key)) for refusal in refusals]

    def key(self, path: AnyPath) -> str:
        """A managed file's key in the ledger, for `effects=`, leases and the `ccs` commands."""
        return self._files.key(path)

    def tools(
        self,
        *,
        reads: "Mapping[str, Arguments] | None" = None,
        writes: "Mapping[str, Arguments] | None" = None,
        edits: "Mapping[str, Arguments] | None" = None,
        relative_to: AnyPath | None = None,
        virtual_root: str | None = None,
    ) -> "FileTools":
        """For `coherent(..., files=)`: tool name → the argument that names its file.

        `writes` replace or delete a file; `edits` work from its current content. `virtual_root`
        is the path, such as "/", by which tools with paths of their own know the volume's root.
        """
        from ccs_core.files.tools import FileTools  # Not needed by a hook, which must start fast.

        declared = reads or {}, writes or {}, edits or {}
        return FileTools(self._files, *declared, relative_to, virtual_root)

    def list(self, prefix: str = "") -> list[str]:
        """The managed files whose paths start with `prefix`, in order. Listing is not reading."""
        check_key(prefix, self._files.limits, prefix=True)
        found = self._files.names(prefix.removeprefix("./"))
        author, key = writer_of(self._view()).author, self._files.folder.key(prefix)
        self._engine.ledger.trace.add(event("list", author, key, found=len(found)))
        return found

    aread = twin(read)
    aread_bytes = twin(read_bytes)
    areacquire = twin(reacquire)
    areacquire_bytes = twin(reacquire_bytes)
    awrite = twin(write)
    aupdate = twin(update)
    aappend = twin(append)
    aappend_line = twin(append_line)
    aedit = twin(edit)
    aforget = twin(forget)
    aatomic_publish = twin(atomic_publish)
    astate = twin(state)
    anotices = twin(notices)
    ahistory = twin(history)
    arefused = twin(refused)
    alist = twin(list)

    def asnapshot(
        self, paths: Iterable[AnyPath] | None = None, *, prefix: str | None = None
    ) -> Opening[FileSnapshot]:
        return Opening(offload(self.snapshot, paths, prefix=prefix))

    def __repr__(self) -> str:
        return f"<CoherentVolume {self.root} on {self.core.url}>"

    def _view(self) -> View:
        call = acting.get()
        return self._own_view if call is None else call.view_on(self._engine)

    def _named(self, record: Record) -> Record:
        return replace(record, key=self._files.name(record.key))

    def _fetch(self, path: AnyPath, *, afresh: bool = False) -> tuple[View | None, Head]:
        """The file's current head, and the view whose read it will be if the file is managed."""
        key, managed = self._files.locate(path)
        if not managed:
            return None, self._files.unmanaged_head(key)
        view = self._view()
        writer = writer_of(view)
        if afresh:
            writer.fences.raise_fence(key)
        head, seen = self._engine.keyspace.head(key), writer.observations.caller_saw(key)
        if self._raise_on_stale_read and not afresh and seen and seen.version != head.version:
            versions, observing = (head.version, seen.version), self._engine.policy.observe_only
            self._engine.ledger.trace.add(event("stale-read", writer.author, key, *versions))
            if not observing:
                advice = "Reacquire it to see what it holds now."
                raise stale(self._engine, seen.version, head, lead="Not read:", advice=advice)
        return view, head

    def _change(
        self,
        path: AnyPath,
        op: str,
        content: object = MISSING,
        *,
        derive: Callable[[Version], Any] | None = None,
        force: bool = False,
        purge: bool = False,
    ) -> Record:
        key, managed = self._files.locate(path)
        if not managed:
            if derive is not None:
                content = derive(self._files.unmanaged_head(key).current)
            return self._files.write_unmanaged(key, content)
        writer = writer_of(self._view())
        change = writer.change(key, op, content, force=force)

        def derive_as_given(current: Version) -> Any:
            change.given = derive and derive(current)
            return change.given

        change.derive = derive and derive_as_given
        return self._named(writer.commit([change], purge=purge)[key].record())


def files_of(volume: CoherentVolume) -> ManagedFiles:
    """For adapters and commands: the parts behind a volume."""
    return volume._files
