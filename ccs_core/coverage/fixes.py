"""For a place that tools replace: what to call it, and the line that would guard it."""

import json
import posixpath
from collections.abc import Mapping, Sequence

from ccs_core.coverage.values import Access, Place, Text

ANY_STORE = 'guard_store(load=..., store=..., remove=..., name="{}")'
_JSON_FILE = (
    "guard_store(load=lambda p: json.loads(Path(p).read_bytes()) if Path(p).exists() else MISSING, "
    "store=lambda p, data: Path(p).write_text(json.dumps(data)), "
    "remove=lambda p: Path(p).unlink(), path={})"
)
_NOUNS = {"client": "database"}


def name_of(place: Place) -> str:
    return f"the {_NOUNS.get(place.kind, place.kind)} {place.name}"


def declaring(variable: str, place: Place, by_tool: Mapping[str, Sequence[Access]]) -> str:
    """`variable` is what the app is likely to call the thing that it wraps."""
    firsts = {tool: _first(accesses) for tool, accesses in by_tool.items()}
    as_files = place.kind == "file" and all(_is_plain_path(one.item) for one in firsts.values())
    if any(one.sets_a_field for one in firsts.values() if one.how == "replace"):
        as_files = False  # A store judges such a tool by what it left, and a volume could not.
    groups: dict[str, list[str]] = {"reads": [], "writes": [], "edits": []}
    for tool, first in firsts.items():
        group = {"read": "reads", "replace": "writes", "add": "edits"}[first.how]
        if as_files and group == "writes" and any(one.how == "read" for one in by_tool[tool]):
            group = "edits"  # A volume refuses a write of a file that the model has not read.
        item = _path(place, first.item) if as_files else _item(place, first.item)
        groups[group].append(f"{json.dumps(tool)}: {item}")
    options = [f"{group}={{{', '.join(tools)}}}" for group, tools in groups.items() if tools]
    if not as_files:
        tools = f"{store_for(place)}.tools({', '.join(options)})"
        return f"{variable} = coherent({variable}, stores={tools})"
    folder = posixpath.dirname(place.name)
    options += [f"relative_to={json.dumps(folder)}"] if folder and "*" in place.name else []
    return f"{variable} = coherent({variable}, files={_volume(place)}.tools({', '.join(options)}))"


def through_a_guard(place: Place) -> str:
    """For code that is no tool, and so can't be declared."""
    made = _volume(place) if place.kind == "file" else store_for(place)
    return f"guarded = {made}  # Then read, and write, with it."


def store_for(place: Place) -> str:
    owner, _, name = place.name.rpartition(".")
    if place.kind == "dict":
        return f"guard_store({place.name})"
    if place.kind == "collection":
        return f"guard_store({{{json.dumps(name)}: {place.name}}})"
    if place.kind in ("attribute", "variable"):
        return f"guard_store(vars({owner}))" if owner else "guard_store(globals())"
    if _is_one_json_file(place):
        return _JSON_FILE.format(json.dumps(place.name))
    return ANY_STORE.format(posixpath.dirname(place.name) or place.name)


def _is_one_json_file(place: Place) -> bool:
    return place.kind == "file" and place.name.endswith(".json") and "*" not in place.name


def _first(accesses: Sequence[Access]) -> Access:
    """The one that decides how to declare the tool."""
    order = ("replace", "add", "read")
    return min(accesses, key=lambda one: (order.index(one.how), one.item in (None, Text())))


def _item(place: Place, item: Text | None) -> str:
    if place.kind in ("collection", "attribute", "variable"):
        return f"lambda: {json.dumps(place.name.rpartition('.')[2])}"
    if place.kind == "file" and "*" not in place.name:
        return f"lambda: {json.dumps(place.name)}"
    if item in (None, Text()) and place.kind == "dict":
        return f"lambda: list({place.name})"
    given = item.arguments if item else ()
    # A dict is looked into by the very key. Any other store has functions that can work it out.
    is_argument = item and (item.source in given[:1] or not (item.source or place.kind == "dict"))
    if not is_argument or given == ("run",):
        return f"lambda{' ' * bool(given)}{', '.join(given)}: {(item and item.source) or '...'}"
    return json.dumps(given[0]) if given else "lambda: ..."


def _is_plain_path(item: Text | None) -> bool:
    """A fixed file, or one whose name within a fixed folder is an argument."""
    return bool(item and ("*" not in item.pattern or (item.last and item.pattern.count("*") == 1)))


def _path(place: Place, item: Text | None) -> str:
    if item and item.last:
        return json.dumps(item.last)
    return f"Path({json.dumps(posixpath.basename(place.name))})"


def _volume(place: Place) -> str:
    folder, name = posixpath.split(place.name)
    managed = "" if name == "*" else f", managed={json.dumps(name)}"
    return f"CoherentVolume({json.dumps(folder or '.')}{managed})"
