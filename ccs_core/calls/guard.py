"""The options of one `coherent(...)` call."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack

from ccs_core.calls.agent import GuardedAgent
from ccs_core.calls.agent_state import PIN_TOKENS
from ccs_core.calls.conversations import TURN_TIMEOUT, ConversationLock
from ccs_core.calls.effects import Effects, checked_effects
from ccs_core.calls.memory_files import MemoryFiles
from ccs_core.concurrency import Uncopied
from ccs_core.core import CoherenceAdapterCore, check_core, default_core, is_open
from ccs_core.files.paths import AnyPath, spelled
from ccs_core.files.places import Places
from ccs_core.files.tools import FileTools
from ccs_core.ledger.model import new_id
from ccs_core.log import warn_once
from ccs_core.protocol.errors import InvalidInput
from ccs_core.protocol.records import Author
from ccs_core.protocol.values import check_label, require_positive
from ccs_core.stores.claims import claim_storage
from ccs_core.stores.marker import Claim
from ccs_core.stores.tools import StoreTools
from ccs_core.views.policy import StalePolicy, check_stale_policy, require_one_of

T = TypeVar("T")


class GuardOptions(TypedDict, total=False):
    """What every adapter's `coherent` takes, and hands to `Guard` as it is."""

    core: CoherenceAdapterCore | None
    session: str | None
    """Save each agent's view under this name, so that it resumes in any process."""
    effects: Mapping[str, Sequence[str] | None] | None
    """Tool name → the keys that must be current before it runs; None for all that were read."""
    files: AnyPath | FileTools | Sequence[AnyPath | FileTools] | None
    """A pattern such as "memory/**", for the stock file tools. For others, `volume.tools(...)`."""
    stores: StoreTools | Sequence[StoreTools] | None
    """From `guard_store(...).tools(...)`: existing tools that read or write a store's items."""
    health: Literal["warn", "raise"] | None
    """Check memory's health before each agent's first model call."""
    pin_tokens: int | None
    """How much of one prompt the pins that are put back may take."""
    on_stale_write: StalePolicy | None
    """As the core's option, for these agents' writes. "merge" saves a clean merge at once."""
    on_unguarded: Literal["warn", "raise", "ignore"] | None
    """What to do if the line guards nothing, or leaves out state that can lose writes."""
    take_turns: bool | None
    """False lets two runs on one conversation overlap, as they do unwrapped."""
    turn_timeout: float | None
    """Seconds that a run waits for another on its conversation."""


class Guard(Uncopied):
    def __init__(self, **options: Unpack[GuardOptions]) -> None:
        if unknown := options.keys() - GuardOptions.__annotations__.keys():
            known = ", ".join(GuardOptions.__annotations__)
            raise InvalidInput(f"Unknown option {min(unknown)!r}. The options are: {known}.")
        self.options = options
        self.given_core = options.get("core")
        """None if the user gave none, in which case a store's marker may choose the ledger."""
        check_core(self.given_core)
        self.session = options.get("session")
        if self.session is not None:
            check_label("A session", self.session)
        self.effects: Effects = checked_effects(options.get("effects") or {})
        files = _listed(options.get("files"))
        self.patterns = tuple(spelled(one) for one in files if isinstance(one, str | os.PathLike))
        self.places = Places(self.patterns) if self.patterns else None
        files = [one for one in files if not isinstance(one, str | os.PathLike)]
        self.files = _declared(
            files, FileTools, 'files= takes a pattern, as in "memory/**", or volume'
        )
        self.stores = _declared(options.get("stores"), StoreTools, "stores= takes guard_store(...)")
        require_one_of("health", options.get("health"), "warn", "raise", None)
        if options.get("pin_tokens") is not None:
            require_positive("pin_tokens", options["pin_tokens"])
        self.on_stale_write = options.get("on_stale_write")
        if self.on_stale_write is not None:
            check_stale_policy(self.on_stale_write)
        require_one_of("on_unguarded", options.get("on_unguarded"), "warn", "raise", "ignore", None)
        require_one_of("take_turns", options.get("take_turns"), True, False, None)
        if options.get("turn_timeout") is not None:
            require_positive("turn_timeout", options["turn_timeout"])
        self._claims: dict[str | Path, Claim] = {}
        self._choose_core()

    def _choose_core(self) -> None:
        """An adapter that must not block here may put this off."""
        self.core = self.given_core or default_core()

    @property
    def has_files(self) -> bool:
        return bool(self.files or self.patterns)

    @property
    def takes_turns(self) -> bool:
        return self.options.get("take_turns") is not False

    @property
    def turn_timeout(self) -> float:
        return self.options.get("turn_timeout") or TURN_TIMEOUT

    def conversation(
        self, storage: str | Path, name: str, label: str, *, server: str | None = None
    ) -> ConversationLock:
        """One run's turn on the conversation `name`, which people know as `label`.

        `storage` is the file that holds it, or else a name that all its users work out alike.
        `server` is as for `claim_storage`. The first call for each storage blocks.
        """
        claim = self._claims.get(storage)
        if claim is None or not is_open(claim.core):
            claim = self._claims[storage] = self._claim(storage, server)
        return ConversationLock(claim.core.engine, f"{claim.name}/{name}", label, self.turn_timeout)

    def _claim(self, storage: str | Path, server: str | None) -> Claim:
        """A marker leads processes in different folders to one ledger. Lacking one stops no run."""
        if isinstance(storage, Path):
            with suppress(InvalidInput):
                return claim_storage("conversations", self.given_core, path=storage)
        return claim_storage("conversations", self.core, name=str(storage), server=server)

    def without_session(self) -> Self:
        """For an agent that only its caller's code holds, and that many conversations may share."""
        twin = copy(self)
        twin.session, twin.options = None, self.options | {"session": None}
        return twin

    def combined(self, later: Self) -> Self:
        """The options of both, so that wrapping again never drops a gate. `later` wins a tie."""
        patterns = tuple(dict.fromkeys([*self.patterns, *later.patterns]))
        given: Any = {name: value for name, value in later.options.items() if value is not None}
        united = {
            "effects": {**self.effects, **later.effects},
            "files": tuple(dict.fromkeys([*self.files, *later.files])),
            "stores": tuple(dict.fromkeys([*self.stores, *later.stores])),
        }
        same = all(self.options.get(name) == given[name] for name in given.keys() - united)
        same = same and patterns == self.patterns
        if same and all(getattr(self, name) == value for name, value in united.items()):
            return self
        both = copy(later if later.given_core else self)
        vars(both).update(united, session=later.session or self.session)
        both.options = self.options | given | {name: one for name, one in united.items() if one}
        if patterns:
            both.options["files"] = (*patterns, *both.files)
            known = (one.places for one in (self, later) if one.patterns == patterns)
            both.patterns, both.places = patterns, next(known, None) or Places(patterns)
        both.on_stale_write = both.options.get("on_stale_write")
        return both

    def check_tools(self, tools: Iterable[tuple[str, Any]], *, complete: bool = True) -> None:
        """Raise if `stores=` names a tool or an argument that doesn't exist.

        `tools` has each tool's name, and the `properties` of its arguments' JSON Schema. It is not
        `complete` if more may come, as from an MCP server. Without `stores=` it is never iterated.
        """
        found = list(tools) if self.stores else []
        names = {name for name, _ in found}
        for declared in self.stores:
            if complete and (unknown := declared.unmet() - names):
                raise InvalidInput(
                    f"stores= names the tool {min(unknown)!r}, and what is being wrapped has only "
                    f"{sorted(names)}. Declare only the tools that it has, or first wrap an agent "
                    "that has them all."
                )
            _warn_of_misspellings(declared.unmet() - names, names - declared.uses.keys())
            for name, schema in found:
                if name in declared.uses and schema is not None:
                    declared.check(name, schema)

    def agent(
        self,
        name: str,
        *,
        run: str | None = None,
        session: str | None = None,
        resume: str | None = None,
    ) -> GuardedAgent:
        """A new view for one agent in one run. Making it does no I/O.

        With a session (this one, or else the guard's) the view is loaded from it and saved to it
        as it changes. With `resume` it starts as a copy of that checkpoint instead. If the ledger
        lacks that, the agent has to read a key before it overwrites it.
        """
        session = session or self.session
        author = Author(_printable(name), _printable(run or session or new_id()))
        return GuardedAgent(
            self.core.engine,
            author,
            self.effects,
            session,
            resume,
            (*self.files, *self.stores),
            files=MemoryFiles(self.places, self.core) if self.places else None,
            gate=self.options.get("health"),
            pin_tokens=self.options.get("pin_tokens") or PIN_TOKENS,
            on_stale_write=self.on_stale_write,
        )


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def _declared(given: object, kind: type[T], option: str) -> tuple[T, ...]:
    found = _listed(given)
    if not all(isinstance(tools, kind) for tools in found):
        raise InvalidInput(f'{option}.tools(reads={{"load": "path"}}, writes={{...}}).')
    return tuple(found)


def _printable(label: str) -> str:
    """A framework's name for an agent can be anything, and must not make the agent fail."""
    return label.replace("\0", "").encode(errors="replace")[:256].decode(errors="ignore") or "agent"


def _warn_of_misspellings(missing: Iterable[str], undeclared: Collection[str]) -> None:
    """The missing tools may be yet to come, so this can be no error."""
    for name in missing:
        from difflib import get_close_matches  # Slow to import, and rarely needed.

        if alike := get_close_matches(name, undeclared, n=1, cutoff=0.8):
            warn_once(f"stores= names the tool {name!r}, which isn't here. Is it {alike[0]!r}?")
