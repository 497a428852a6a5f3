"""An adapter tells a `Survey` what it finds, and the survey works out what is guarded."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ccs_core.calls.guard import Guard
from ccs_core.coverage import fixes
from ccs_core.coverage.file_tools import FoundTool, entries_for
from ccs_core.coverage.reach import OURS, package_of, reachable
from ccs_core.coverage.report import Coverage, Entry, Status
from ccs_core.coverage.uses import Framework, uses_of
from ccs_core.coverage.values import MEM0, Access, Place, Uses
from ccs_core.files.stock import StockTool, filesystem_server, is_filesystem_server
from ccs_core.protocol.wording import quote

Describe = Callable[[object, str], Entry | None]
"""For a store, memory or agent of the framework's, and the code's name for it.

None for a guarded agent: what that uses is listed in its place.
"""


class _Code(NamedTuple):
    what: str
    tool: str | None
    """Its name, if it is a tool that can be declared."""
    uses: Uses
    declared: bool = False
    gated: bool = False
    known: Sequence[Entry] = ()
    """What it uses, where the adapter knows that better than its source tells."""


class Survey:
    def __init__(
        self,
        target: str,
        variable: str,
        guard: Guard | None,
        packages: tuple[str, ...],
        kinds: tuple[type, ...],
        describe: Describe,
    ) -> None:
        """`variable` is what to call the target in a fix, and `guard` is None if it is unwrapped.

        `packages` start the names of the framework's. Where code holds one of its `kinds`,
        `describe` is asked about it.
        """
        self._target, self._variable, self.guard = target, variable, guard
        self._framework = Framework(packages, lambda thing: issubclass(type(thing), kinds))
        self._describe = describe
        self._entries: dict[object, Entry] = {}
        self._weak: dict[object, Entry] = {}
        self._code: list[_Code] = []
        self._seen: set[object] = set()
        self._file_tools: dict[int, FoundTool] = {}
        """By their places in `_code`."""
        self.may_have_file_tools = False
        """Set it if more tools come with the run, or if files are kept and guarded elsewhere."""
        self.line = f"{variable} = coherent({variable})"

    def add(self, entry: Entry, thing: object = None, *, weak: bool = False) -> Entry:
        """A `thing` is listed once. A `weak` entry gives way to one with the code's name for it."""
        if weak:
            return self._weak.setdefault(id(thing), entry)
        return self._entries.setdefault(entry.what if thing is None else id(thing), entry)

    def by_the_line(self, what: str, note: str = "") -> Entry:
        """An entry for what is guarded as soon as the target is wrapped."""
        return (
            Entry(what, "guarded", note) if self.guard else Entry(what, "unguarded", "", self.line)
        )

    @property
    def uses_given_store(self) -> bool:
        return any(code.uses.given_store for code in self._code)

    def tool(
        self,
        name: str,
        function: object,
        arguments: Collection[str],
        guard: Guard | None,
        uses: Sequence[Entry] = (),
    ) -> None:
        """`name` is as `guard`, which is its agent's, would declare it.

        `uses` is for the state that the framework hands it.
        """
        visit = name, id(getattr(function, "__self__", function)), id(guard)
        if visit not in self._seen:
            self._seen.add(visit)
            self._add_tool(name, self._read(function, arguments), guard, uses)

    def known_tool(self, name: str, guard: Guard | None, uses: Sequence[Entry] = ()) -> None:
        """One of the framework's own."""
        self._add_tool(name, Uses(), guard, uses)

    def file_tool(
        self, name: str, guard: Guard | None, stock: StockTool, uses: Sequence[Entry] = ()
    ) -> None:
        """A stock one. `uses` is for what it keeps elsewhere than on a disk."""
        self._file_tools[len(self._code)] = FoundTool(name, stock, guard)
        self._add_tool(name, Uses(), guard, uses)

    def server(self, what: str, guard: Guard | None, command: Sequence[object]) -> None:
        """An MCP server whose tools are not known until the run, and the command that starts it."""
        if not is_filesystem_server(command):
            return self.unseen_tools(f"the tools of {what}", "they run elsewhere")
        for name in ("read_text_file", "write_file"):
            if stock := filesystem_server(name, command):
                self.file_tool(name, guard, stock)
        return None

    def unseen_tool(self, name: str, guard: Guard | None, does: str) -> None:
        self._add_tool(name, Uses(unseen={does: None}), guard)

    def _add_tool(
        self, name: str, uses: Uses, guard: Guard | None, known: Sequence[Entry] = ()
    ) -> None:
        declarations = (*guard.files, *guard.stores) if guard else ()
        declared = any(name in tools.uses for tools in declarations)
        gated = bool(guard and name in guard.effects)
        self._code.append(_Code(f"the tool {quote(name)}", name, uses, declared, gated, known))

    def unseen_tools(self, what: str, why: str) -> None:
        """Those of a server, say, which are not known until the run."""
        fix, self.may_have_file_tools = self.declaring_any("<tool>"), True
        self.add(Entry(what, "unknown", why, fix, "tool"))

    def code(self, what: str, function: object) -> None:
        """A node, a flow's method or dynamic instructions. It is listed if it touches state."""
        self._code.append(_Code(what, None, self._read(function, None)))

    def _read(self, function: object, arguments: Collection[str] | None) -> Uses:
        uses = uses_of(function, arguments, self._framework)
        if uses.unseen and not uses.guarded:  # Its source may be missing, and its names are not.
            uses.guarded = bool(reachable([function], _is_ours))
        return uses

    def result(self) -> Coverage:
        stock = list(self._file_tools.values())
        for at, tool in self._file_tools.items():
            code, files = self._code[at], entries_for(tool, stock, self._variable)
            self._code[at] = code._replace(known=[*code.known, *files])
        places: dict[Place, dict[int, list[Access]]] = {}
        for at, code in enumerate(self._code):
            for access in code.uses.accesses:
                places.setdefault(access.place, {}).setdefault(at, []).append(access)
        judged = {
            place: self._place(place, [(self._code[at], its) for at, its in users.items()])
            for place, users in places.items()
            if any(one.how != "read" for its in users.values() for one in its)
        }
        tools = [entry for code in self._code if (entry := self._verdict(code, judged))]
        for tools_of in (*self.guard.files, *self.guard.stores) if self.guard else ():
            if unmet := tools_of.uses.keys() - {code.tool for code in self._code if code.declared}:
                what = f"the declared {_listed(map(quote, sorted(unmet)))}"
                tools += [Entry(what, "guarded", "when a run calls it", kind="tool")]
        if self.guard and self.guard.places and not (stock or self.may_have_file_tools):
            note = "there is no stock file tool here, and it guards no others"
            tools.append(Entry("the pattern in files=", "unguarded", note, self._declaring_files()))
        everything = [*(self._weak | self._entries).values(), *judged.values(), *tools]
        ordered = sorted(dict.fromkeys(everything), key=lambda entry: entry.kind)
        return Coverage(self._target, ordered)

    def _place(self, place: Place, users: list[tuple[_Code, list[Access]]]) -> Entry:
        what = fixes.name_of(place)
        replacers = [code for code, its in users if any(one.how == "replace" for one in its)]
        if not replacers:
            return Entry(what, "no state", "it is only added to, which loses nothing")
        if undeclared := [code for code in replacers if not code.declared]:
            note = f"{_listed(code.what for code in undeclared)} can write over a peer's change"
        elif readers := [
            c for c, its in users if c.tool and not c.declared and _reads_an_item(its)
        ]:
            note = f"a read by {_listed(code.what for code in readers)} is not seen"
        else:
            if any(code.tool is None for code, _ in users):
                for tools in self.guard.stores if self.guard else ():
                    tools.is_read_into_prompts |= any(c.tool in tools.uses for c in replacers)
            return Entry(what, "guarded", "by its declared tools")
        if isinstance(place.identity, tuple) and place.identity[0] is MEM0:
            fix = f"ccs_adapters.mem0.coherent({place.name})"
        elif all(code.tool for code in replacers):
            used = {code.tool: its for code, its in users if code.tool}
            fix = fixes.declaring(self._variable, place, used)
        else:
            fix = fixes.through_a_guard(place)
        is_read = any(one.how == "read" for _, its in users for one in its)
        scattered = place.kind == "file" and "*" in place.name
        if not is_read and (scattered or place.kind in ("attribute", "variable")):
            return Entry(what, "unknown", "it is replaced, and nothing here reads it", fix)
        return Entry(what, "unguarded", note, fix)

    def _verdict(self, code: _Code, judged: dict[Place, Entry]) -> Entry | None:
        """A tool is as guarded as the least guarded thing that it uses."""
        uses = code.uses
        held = ((self._describe(one.value, one.name), one.value) for one in uses.held.values())
        used = [self.add(found, thing) for found, thing in held if found]
        used += map(self.add, code.known)
        used += [judged[one.place] for one in uses.accesses if one.place in judged]
        if uses.given_store and (store := self._entries.get(GIVEN_STORE)):
            used.append(store)

        def entry(status: Status, note: str, fix: str | None = None) -> Entry:
            note = "; ".join(filter(None, [note, "effects= gates it" if code.gated else ""]))
            return Entry(code.what, status, note, fix, "tool")

        def using(status: Status) -> str:
            return _listed(dict.fromkeys(one.what for one in used if one.status == status))

        if code.declared:
            return entry("guarded", "it is declared")
        for status in ("unguarded", "unknown"):
            if worst := next((one for one in used if one.status == status), None):
                return entry(worst.status, f"it uses {using(worst.status)}", worst.fix)
        if uses.leaves_its_thread and (uses.guarded or using("guarded")):
            return entry("unknown", "it hands work to a thread, which has no view", _WITH_CONTEXT)
        if uses.guarded:
            found = self.by_the_line(code.what, "it goes through a guard")
            return replace(found, kind="tool")
        if using("guarded"):
            return entry("guarded", f"it uses {using('guarded')}")
        if uses.unseen:
            fix = self.declaring_any(code.tool) if code.tool else f"guarded = {_ANY}"
            unknown = entry("unknown", f"it {next(iter(uses.unseen))}", fix)
            return replace(unknown, status="guarded", fix=None) if code.gated else unknown
        if code.tool is None:
            return None
        return entry("guarded" if code.gated else "no state", using("no state") and "it only adds")

    def _declaring_files(self) -> str:
        managed = list(self.guard.patterns) if self.guard else []
        tools = 'tools(reads={"<tool>": "<path>"}, writes={"<tool>": "<path>"})'
        files = f'CoherentVolume(".", managed={json.dumps(managed)}).{tools}'
        return f"{self._variable} = coherent({self._variable}, files={files})"

    def declaring_any(self, tool: str) -> str:
        tools = f'{_ANY}.tools(writes={{{quote(tool)}: "<item>"}})'
        return f"{self._variable} = coherent({self._variable}, stores={tools})"


GIVEN_STORE = "the store"
"""What an adapter calls the store that a run hands to its tools."""
_WITH_CONTEXT = "pool.submit(contextvars.copy_context().run, function, *arguments)"
_ANY = fixes.ANY_STORE.format("<store>")


def _is_ours(thing: object) -> bool:
    return package_of(thing) in OURS and not isinstance(thing, type)


def _reads_an_item(accesses: list[Access]) -> bool:
    """As opposed to listing names, which no write rests on."""
    return any(
        one.how == "read" and (one.item or one.place.kind not in ("dict", "object"))
        for one in accesses
    )


def _listed(names: Iterable[str]) -> str:
    *first, last = list(names) or [""]
    return f"{', '.join(first)} and {last}" if first else last
