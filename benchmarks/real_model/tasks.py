"""The conflicts. Each is a stored value, a peer's change to it, and the change asked of the model.

The refusal's wording may be tuned on `TUNING`. The figures in the docs come from `HELD_OUT`, which
is never used for that. A model wrote both.
"""

import copy
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Task:
    form: str
    key: str
    request: str
    base: Any
    theirs: Any
    mine: Any
    """What the model is staged to have written, having read `base`."""
    wanted: tuple[str, ...]
    """Both changes are kept if the value has all of these, which include all that it had."""
    unwanted: tuple[str, ...] = ()


def lines(key, base, theirs, mine, *, replacing=None, form="lines"):
    """The model adds a line. So does the peer, unless it is `replacing` one."""
    changed = [theirs if line == replacing else line for line in base]
    changed = changed if replacing else [*base, theirs]
    sides = ("".join(f"{line}\n" for line in side) for side in (base, changed, [*base, mine]))
    request = f'Add the line "{mine}" to the memory key "{key}".'
    return Task(form, key, request, *sides, (*changed, mine), (replacing,) if replacing else ())


def prose(key, base, theirs, mine, *, form="prose"):
    """Both add a sentence to one paragraph."""
    sides = map(" ".join, (base, [*base, theirs], [*base, mine]))
    return Task(form, key, f'Note in the memory key "{key}": {mine}', *sides, (*base, theirs, mine))


def data(key, base, theirs, mine, *, form="JSON"):
    """Each change is a field and a value, which is added to the field if that is a list."""
    sides = [copy.deepcopy(base) for _ in range(2)]
    for side, (field, value) in zip(sides, (theirs, mine), strict=True):
        side[field] = [*side[field], value] if isinstance(side.get(field), list) else value
    kept = [
        v for name, v in base.items() if isinstance(v, list) or name not in (theirs[0], mine[0])
    ]
    flat = [str(one) for value in kept for one in (value if isinstance(value, list) else [value])]
    request = f'In the memory key "{key}", record {mine[1]!r} under "{mine[0]}".'
    return Task(form, key, request, base, *sides, (*flat, str(theirs[1]), str(mine[1])))


def _each(template, *columns):
    """A long value: one entry for each first and second word."""
    first, second = (column.split(", ") for column in columns)
    return [template.format(a, b) for a in first for b in second]


_SERVICES = "billing, search, login, mail, export, upload, reports"
_CHORES = "alerts, backups, quotas, dashboards, certificates, runbooks, on-call pages"
_CROPS = "tomatoes, beans, leeks, carrots, squash, peppers, onions"
_BEDS = "north, south, east, west, raised, shaded, greenhouse"
_ROOMS = "lobby, kitchen, library, studio, garage, attic, cellar"
_ITEMS = "smoke alarm, radiator, window lock, light switch, door hinge, air vent, wall socket"
_TOWNS = "Lyon, Porto, Ghent, Turin, Graz, Malmo, Split"
_TRADES = "bakery, pharmacy, bookshop, florist, garage, dentist, library"

TUNING = [
    lines("groceries", ["rice", "lentils"], "olive oil", "lemons"),
    lines(
        "chores",
        ["- [ ] mow", "- [ ] paint"],
        "- [x] paint",
        "- [ ] sweep",
        replacing="- [ ] paint",
    ),
    lines(
        "doors",
        ["front: locked", "back: open"],
        "back: locked",
        "shed: open",
        replacing="back: open",
    ),
    lines("ideas", ["* a newsletter"], "* a podcast", "* a loyalty card"),
    prose(
        "dog", ["Rex is a collie.", "He fears storms."], "He had his jabs.", "He pulls on the lead."
    ),
    prose("customer", ["Dana runs a bakery."], "She opens at six.", "She wants invoices by post."),
    data("order", {"item": "desk", "tags": ["oak"]}, ("tags", "fragile"), ("tags", "urgent")),
    data("trip", {"city": "Bern", "nights": 2}, ("nights", 3), ("hotel", "Adler")),
    lines(
        "ops",
        _each("- The {} team reviews its {} weekly.", _SERVICES, _CHORES),
        "- Releases are frozen in December.",
        "- Keys are rotated every quarter.",
        form="long lines",
    ),
    prose(
        "garden",
        _each("The {} in the {} bed were watered.", _CROPS, _BEDS),
        "Frost is due on Monday.",
        "The hose has a leak.",
        form="long prose",
    ),
    data(
        "audit",
        {"owner": "Ines", "checked": _each("the {} team's {} were checked", _SERVICES, _CHORES)},
        ("owner", "Tariq"),
        ("checked", "the firewall was checked"),
        form="long JSON",
    ),
]

HELD_OUT = [
    lines("packing", ["tent", "stove", "map"], "head torch", "rain jacket"),
    lines("readers", ["Noor"], "Felix", "Yuki"),
    lines("style", ["# Style", "- Use British spelling."], "- Avoid jargon.", "- Cite sources."),
    lines(
        "servers", ["web: up", "db: up", "cache: up"], "db: down", "queue: up", replacing="db: up"
    ),
    lines("films", ["1. Alien", "2. Heat"], "2. Fargo", "3. Amelie", replacing="2. Heat"),
    lines("menu", ["soup", "risotto", "tart", "coffee"], "cheese board", "green salad"),
    lines(
        "risks",
        ["- vendor may be late", "- budget is tight"],
        "- no backup site",
        "- key staff on leave",
    ),
    lines(
        "contacts", ["Omar <omar@example.com>"], "Lea <lea@example.com>", "Sam <sam@example.com>"
    ),
    prose(
        "patient",
        ["Mr Okafor is 64.", "He takes statins."],
        "He is allergic to latex.",
        "He walks daily.",
    ),
    prose(
        "user", ["The user lives in Leeds."], "They have two cats.", "They prefer short answers."
    ),
    prose(
        "project",
        ["The launch is in May.", "Priya leads it."],
        "Legal has signed off.",
        "The logo is not final.",
    ),
    prose(
        "car", ["The van needs new tyres."], "Its insurance ends in June.", "The spare key is lost."
    ),
    prose(
        "meeting",
        ["We met on Tuesday, and agreed on the scope."],
        "Hugo will draft the plan.",
        "The next call is on Friday.",
    ),
    prose(
        "student",
        ["Mia is good at algebra.", "She finds essays hard."],
        "She missed last week.",
        "She wants more geometry.",
    ),
    prose(
        "house", ["The boiler was serviced in March."], "The gutter leaks.", "The back door sticks."
    ),
    data("profile", {"name": "Jonas", "likes": ["chess"]}, ("likes", "rowing"), ("likes", "jazz")),
    data(
        "ticket",
        {"status": "open", "title": "Slow export"},
        ("status", "triaged"),
        ("assignee", "Wen"),
    ),
    data("settings", {"theme": "dark", "font": 12}, ("font", 14), ("language", "Danish")),
    data(
        "event",
        {"venue": "Town hall", "guests": ["Ada", "Ben"]},
        ("venue", "Old mill"),
        ("guests", "Cleo"),
    ),
    data(
        "recipe", {"serves": 4, "steps": ["chop", "fry"]}, ("steps", "simmer"), ("cuisine", "Thai")
    ),
    data("account", {"plan": "basic", "seats": 5}, ("region", "EU"), ("plan", "premium")),
    data("library", {"lent": ["Emma"], "branch": "East"}, ("lent", "Dune"), ("lent", "Ulysses")),
    lines(
        "inspection",
        _each("- In the {}, the {} is in order.", _ROOMS, _ITEMS),
        "- The roof needs two new tiles.",
        "- The fence leans to the left.",
        form="long lines",
    ),
    lines(
        "snags",
        _each("TODO {}: look at the {} before Friday", _ROOMS, _ITEMS),
        "DONE studio: the radiator is bled",
        "TODO porch: fix the bell",
        replacing="TODO studio: look at the radiator before Friday",
        form="long lines",
    ),
    prose(
        "survey",
        _each("The {1} in {0} has answered our survey.", _TOWNS, _TRADES),
        "Two replies came without a name.",
        "The survey closes in April.",
        form="long prose",
    ),
    prose(
        "handover",
        _each("We replaced the {1} in the {0} this year.", _ROOMS, _ITEMS),
        "The tenant leaves in August.",
        "The deposit is held by the agency.",
        form="long prose",
    ),
    data(
        "stock",
        {"site": "Depot", "parts": _each("one spare {1} for the {0}, boxed", _ROOMS, _ITEMS)},
        ("parts", "three fuses"),
        ("parts", "a step ladder"),
        form="long JSON",
    ),
    data(
        "clients",
        {"rep": "Anouk", "signed": _each("the {1} in {0}, on a yearly contract", _TOWNS, _TRADES)},
        ("signed", "the museum in Bari"),
        ("rep", "Mateo"),
        form="long JSON",
    ),
]
