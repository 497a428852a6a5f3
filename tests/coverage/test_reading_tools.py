"""What we make of a tool's source: which state it touches, and the line that would guard that."""

import asyncio
import contextvars
import functools
import inspect
import json
import logging
import math
import os
import sqlite3
import subprocess
import tempfile
import urllib.request
import uuid
from collections import defaultdict
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import redis

from ccs_core import MISSING, CoherenceAdapterCore, CoherentVolume, guard_store
from ccs_core.calls import Guard, memory_tools
from ccs_core.kit import Survey, reachable

profiles, calls, search_cache, history = {}, defaultdict(int), {}, []
DB, NOTES, FOLDER = "app.db", Path("memory/notes.md"), Path("outputs")
PRICES, summary, client = {"tea": 3}, "", None
server = redis.Redis()  # It connects only when used, and nothing here is run.
log = logging.getLogger("app")


def coverage(*tools, **options):
    guard = Guard(**options)
    survey = Survey("the agent", "agent", guard, (), (), lambda thing, name: None)
    for tool in tools:
        name = getattr(tool, "__name__", "tool")
        survey.tool(name, tool, inspect.signature(tool).parameters.keys() - {"ctx"}, guard)
    return survey.result()


def state(*tools, **options):
    return [(e.what, e.status) for e in coverage(*tools, **options) if e.kind == "state"]


def get_profile(user):
    return profiles.get(user, "")


def set_profile(user, text):
    profiles[user] = text


def by_an_alias(user, city):
    profile = profiles.setdefault(user, {})
    profile["city"] = city


def by_a_helper(user, text):
    set_profile(user.lower(), text)


def by_two_arguments(user, topic, text):
    key = f"{user}:{topic}"
    profiles[key] = text


def by_the_run(ctx, text):
    profiles[ctx.context.user_id] = text


def by_a_sum(user, text):
    profiles["user:" + user] = text


def by_a_digest(user, text):
    profiles[hash(user)] = text


def by_setattr(user, text):
    setattr(profiles[user], text, True)


def by_a_union(user, city):
    profile = profiles[user]
    profile |= {"city": city}


def by_a_table_of_functions(user, text):
    OPERATIONS["set"](user, text)


def by_either_branch(user, city):
    try:
        profile = profiles[user]
    except KeyError:
        profile = {}
    if not profile:
        profile = {}
    profile["city"] = city


def by_a_pair(user, city):
    _, profile = True, profiles[user]
    profile["city"] = city


class Saver:
    def save(self, user, text):
        profiles[user] = text


class Heir(Saver):
    def save(self, user, text):
        super().save(user, text)


def by_a_pool(user, text):
    asyncio.get_running_loop().run_in_executor(None, set_profile, user, text)


OPERATIONS = {"set": set_profile}


def at_a_fixed_key(text):
    profiles["team"] = text


def by_keywords(**arguments):
    profiles[arguments["user"]] = arguments["text"]


def forget(user):
    del profiles[user]


def logged(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    return call


@logged
async def decorated(user, text):
    profiles.update({user: text}) if not user else profiles.pop(user)


@pytest.mark.parametrize(
    ("tool", "item"),
    [
        (set_profile, '"user"'),
        (by_an_alias, '"user"'),
        (by_a_helper, "lambda user: user.lower()"),
        (by_two_arguments, 'lambda user, topic: f"{user}:{topic}"'),
        (by_the_run, "lambda run: run.context.user_id"),
        (at_a_fixed_key, "lambda: 'team'"),
        (by_keywords, '"user"'),
        (by_a_sum, "lambda user: 'user:' + user"),
        (by_a_digest, "lambda user: ..."),
        (by_setattr, '"user"'),
        (by_a_union, '"user"'),
        (by_a_table_of_functions, '"user"'),
        (by_a_pool, '"user"'),
        (by_either_branch, '"user"'),
        (by_a_pair, '"user"'),
        (Heir().save, '"user"'),
        (forget, '"user"'),
        (decorated, '"user"'),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_tool_that_replaces_an_item_of_a_dict_is_named_with_its_line(tool, item):
    found, _, its_tool = coverage(get_profile, tool)
    assert (found.what, found.guarded) == ("the dict profiles", False)
    assert found.fix == (
        'agent = coherent(agent, stores=guard_store(profiles).tools(reads={"get_profile": "user"}, '
        f'writes={{"{tool.__name__}": {item}}}))'
    )
    assert (its_tool.status, its_tool.fix) == ("unguarded", found.fix)


tickets = [{"id": "t1", "text": ""}]


def get_ticket(id):
    return [one["text"] for one in tickets if one["id"] == id][0]  # noqa: RUF015


def with_next(id, text):
    next((one for one in tickets if one["id"] == id), None)["text"] = text


def with_a_filter(id, text):
    found = [one for one in tickets if one["id"] == id]
    found[0].update(text=text)


def with_a_loop(id, text):
    for _, one in enumerate(sorted(tickets, key=len)):
        one["text"] = text


@pytest.mark.parametrize("tool", [with_next, with_a_filter, with_a_loop])
def test_an_item_is_still_its_lists_however_it_was_picked(tool):
    found = coverage(get_ticket, tool)[0]
    assert (found.what, found.status) == ("the collection tickets", "unguarded")
    assert 'reads={"get_ticket": lambda: "tickets"}' in found.fix


def test_a_getter_that_makes_a_default_is_a_reader():
    def get(user):
        return profiles.setdefault(user, {})

    assert 'reads={"get": "user"}' in coverage(get, set_profile)[0].fix


class Repository:
    def __init__(self):
        self.rows = {}

    def put(self, user, text):
        self.rows[user] = text


class Single(Repository):
    def __new__(cls):
        return repository or super().__new__(cls)


repository = None
cached = functools.cache(lambda: Repository())


def lazily():
    global repository
    if repository is None:
        repository = Repository()
    return repository


@pytest.mark.parametrize("get", [lazily, cached, Single])
def test_a_singleton_that_is_yet_to_be_made(get):
    ((what, status),) = state(lambda user, text: get().put(user, text))
    assert (what.endswith(".rows"), status) == (True, "unguarded")


def scribble(user, text):
    Repository().put(user, text)


def open_ticket(text):
    profiles[f"t-{uuid.uuid4().hex[:8]}"] = text


def sift(word):
    found = [one for one in tickets if word in one["text"]]
    found.clear()


def calculate(expression):
    values = {"pi": math.pi}
    values["x"] = float(expression)
    log.info("calculating")
    return json.dumps(values)


def price(item):
    return PRICES[item]


def count(name):
    calls[name] += 1
    history.append(name)


def search(query):
    search_cache[query] = query.upper()
    return search_cache[query]


def connect_once(query):
    global client
    if client is None:
        client = object()
    return query


def greet(user):
    if user not in profiles:
        profiles[user] = "new"
    return profiles[user]


def journal(line):
    with open("journal.txt", "a") as file:
        file.write(line)
    with closing(sqlite3.connect(DB)) as db, db:
        db.execute("INSERT INTO orders VALUES (?)", (line,))
        db.execute("UPDATE stock SET amount = amount - 1 WHERE item = ?", (line,))
    server.rpush("events", line)


@pytest.mark.parametrize(
    "tool",
    [
        calculate,
        price,
        count,
        search,
        connect_once,
        greet,
        journal,
        lambda a, b: a + b,
        scribble,
        open_ticket,
        sift,
    ],
    ids=lambda tool: tool.__name__,
)
def test_a_tool_that_can_lose_no_write_raises_no_alarm(tool):
    assert {entry.status for entry in coverage(tool)} == {"no state"}


@contextmanager
def database():
    with closing(sqlite3.connect(DB)) as connection:
        yield connection


def get_row(user):
    with database() as db:
        return db.execute("SELECT text FROM people WHERE user = ?", (user,)).fetchone()


def update_row(user, text):
    with database() as db:
        db.cursor().execute("update people set text = ? where user = ?", (text, user))


def upsert_row(user, text):
    with database() as db:
        db.execute(
            """INSERT INTO people VALUES (?, ?)
            ON CONFLICT (user) DO UPDATE SET text = excluded.text""",
            (user, text),
        )


@pytest.mark.parametrize("tool", [update_row, upsert_row])
def test_a_table(tool):
    found = coverage(get_row, tool)[0]
    assert (found.what, found.status) == ("the table people", "unguarded")
    assert f'reads={{"get_row": "user"}}, writes={{"{tool.__name__}": "user"}}' in found.fix


def test_a_client_of_a_server():
    def put(user, text):
        server.set(f"user:{user}", text)

    found = coverage(put)[0]
    assert (found.what, found.status) == ("the database server", "unguarded")
    assert 'lambda user: f"user:{user}"' in found.fix


def read_notes():
    return NOTES.read_text()


def write_notes(text):
    draft = f"{NOTES}.tmp"
    with open(draft, mode="w") as file:
        file.write(text)
    os.replace(draft, NOTES)


def read_file(name):
    with open(os.path.join(FOLDER, name)) as file:
        return file.read()


def write_file(name, text):
    (FOLDER / name).resolve().write_text(text)


def test_a_fixed_file():
    found = coverage(read_notes, write_notes)[0]
    assert (found.what, found.status) == ("the file memory/notes.md", "unguarded")
    assert found.fix == (
        'agent = coherent(agent, files=CoherentVolume("memory", managed="notes.md").tools('
        'reads={"read_notes": Path("notes.md")}, writes={"write_notes": Path("notes.md")}))'
    )


def test_files_that_an_argument_names():
    found = coverage(read_file, write_file)[0]
    assert found.status == "unguarded"
    assert found.fix == (
        'agent = coherent(agent, files=CoherentVolume("outputs").tools('
        'reads={"read_file": "name"}, writes={"write_file": "name"}, relative_to="outputs"))'
    )
    assert state(write_file) == [("the file outputs/*", "unknown")]  # They may be only output.


def test_the_fix_for_a_json_file_keeps_both_writes_and_refuses_no_other(core):
    def get(user):
        return json.loads(Path("people.json").read_text())[user]

    def put(user, text):
        data = json.loads(Path("people.json").read_text())
        data[user] = text
        Path("people.json").write_text(json.dumps(data))

    def calls(agent, tool, **arguments):
        agent.before_model_call([])
        with agent.tool_call(tool.__name__, None, arguments) as call:
            tool(**arguments)
        return call.refusal

    names = {"json": json, "Path": Path, "MISSING": MISSING, "agent": None}
    names["guard_store"] = functools.partial(guard_store, core=core)
    names["coherent"] = lambda _, **options: Guard(core=core, **options)
    exec(coverage(get, put)[0].fix, names)
    ana, bob, cho = map(names["agent"].agent, ("ana", "bob", "cho"))
    Path("people.json").write_text('{"u1": "tea", "u2": "milk"}')
    for agent in (ana, bob, cho):
        calls(agent, get, user="u1")
    assert not calls(ana, put, user="u1", text="tea, dog")
    assert calls(bob, put, user="u1", text="tea, vegan")
    assert not calls(cho, put, user="u2", text="milk, cat")
    assert (get("u1"), get("u2")) == ("tea, dog", "milk, cat")


def test_a_guard_that_is_used_from_a_pool_is_not_called_guarded():
    store, pool = guard_store({}), None

    def bare(user, text):
        asyncio.get_running_loop().run_in_executor(pool, lambda: store.write(user, text))

    def with_its_view(user, text):
        run = contextvars.copy_context().run
        asyncio.get_running_loop().run_in_executor(pool, run, store.write, user, text)

    assert [entry.status for entry in coverage(bare, with_its_view)] == ["unknown", "guarded"]


def test_a_variable_and_an_attribute():
    @dataclass
    class Desk:
        plan: str = ""
        rows: dict = field(default_factory=dict)

        def set_plan(self, text):
            self.plan = f"{self.plan}\n{text}"

        def set_row(self, user, text):
            self._all()[user] = text

        def _all(self):
            return self.rows

    def summarise(text):
        global summary
        summary = summary + text

    desk = Desk()
    assert state(desk.set_plan, desk.set_row, summarise) == [
        ("the attribute self.plan", "unguarded"),
        ("the dict self.rows", "unguarded"),
        ("the variable summary", "unguarded"),
    ]


class Rows:
    def __init__(self, path):
        self.connection = sqlite3.connect(path)

    def put(self, user, text):
        self.connection.execute("REPLACE INTO rows VALUES (?, ?)", (user, text))


def test_an_object_that_the_tool_makes():
    assert state(lambda user, text: Rows(DB).put(user, text)) == [("the table rows", "unguarded")]


def post(text):
    urllib.request.urlopen("https://example.invalid", text.encode())


def shell(command):
    subprocess.run(command, check=False)


def scratch(text):
    Path(tempfile.mktemp()).write_text(text)


def book(ctx, seat):
    ctx.context.seat = seat


def late_import(text):
    import a_module_that_is_not_loaded

    a_module_that_is_not_loaded.save(text)


@pytest.mark.parametrize(
    ("tool", "note"),
    [
        (post, "it calls urllib.request.urlopen"),
        (shell, "it calls subprocess.run"),
        (scratch, "it writes a file whose name we can't work out"),
        (book, "it changes the run's context, which runs may share"),
        (late_import, "it imports a_module_that_is_not_loaded"),
        (lambda sql: sqlite3.connect(DB).execute(sql), "it runs a statement that we can't read"),
        (lambda text: client.save(text), "it uses client, which is not set up yet"),
        (lambda user: profiles[user].rename(), "it calls rename on what is in profiles"),
        (lambda name: OPERATIONS[name](), "it calls what it finds in OPERATIONS"),
        (eval("lambda text: text"), "it has code with no source"),
    ],
)
def test_what_we_cannot_see_into_is_never_called_harmless(tool, note):
    (entry,) = coverage(tool)
    assert (entry.status, entry.guarded, entry.note) == ("unknown", False, note)
    assert "guard_store" in entry.fix


def test_what_goes_through_a_guard_is_guarded():
    core, store, volume = CoherenceAdapterCore(), guard_store({}), CoherentVolume("memory")
    tools = [
        lambda text: core.current().write("plan", text),
        lambda user, text: store.write(user, text),
        lambda text: volume.write("notes.md", text),
        eval("lambda text: core.current().write('plan', text)", {"core": core}),
        *(tool.run for tool in memory_tools()),
    ]
    for tool in tools:
        assert [entry.status for entry in coverage(tool)] == ["guarded"]


def test_a_declaration_that_leaves_out_a_reader_or_a_writer_is_named():
    def list_users():
        return list(profiles.keys())

    store, tools = guard_store(profiles), (get_profile, set_profile, list_users)
    reads, writes = {"get_profile": "user"}, {"set_profile": "user"}
    assert coverage(*tools, stores=store.tools(reads=reads, writes=writes)).ok
    no_reader = coverage(*tools, stores=store.tools(writes=writes))[0]
    assert (no_reader.guarded, no_reader.note) == (
        False,
        'a read by the tool "get_profile" is not seen',
    )
    no_writer = coverage(*tools, forget, stores=store.tools(reads=reads, writes=writes))[0]
    assert no_writer.note == 'the tool "forget" can write over a peer\'s change'


def test_nothing_of_the_users_is_run():
    ran = []

    class Lazy:
        def __getattr__(self, name):
            ran.append(name)

        @property
        def rows(self):
            ran.append("rows")
            return profiles

        def __bool__(self):
            ran.append("bool")

        __eq__ = __len__ = __repr__ = __bool__
        __hash__ = None

    lazy = Lazy()

    def tool(user, text):
        (lazy or lazy).anything.save(text)
        lazy.rows[user] = text

    assert ("the dict profiles", "unguarded") in state(tool)
    assert reachable([tool], lambda thing: thing is lazy)[0] is lazy
    assert reachable([tool], lambda thing: False) == ran == []


def test_it_prints_each_fix_once_and_has_a_json_form():
    found = coverage(get_profile, set_profile, calculate)
    assert str(found).splitlines() == [
        "Coverage of the agent:",
        '  UNGUARDED  the dict profiles: the tool "set_profile" can write over a peer\'s change',
        f"             fix: {found[0].fix}",
        '  UNGUARDED  the tool "get_profile": it uses the dict profiles',
        '  UNGUARDED  the tool "set_profile": it uses the dict profiles',
        '  no state   the tool "calculate"',
        "  Nothing is guarded.",
    ]
    data = json.loads(found.to_json())
    assert data["ok"] is False
    assert [(e["what"], e["guarded"], e["fix"]) for e in data["entries"]] == [
        (entry.what, entry.guarded, entry.fix) for entry in found
    ]


@pytest.mark.parametrize(
    "module", ["argparse", "sqlite3.dump", "click.core", "redis.lock", "rich.table"]
)
def test_any_code_can_be_read(module):
    """Real code of every kind, taken for tools."""
    members = vars(pytest.importorskip(module)).values()
    inner = (one for kind in members if isinstance(kind, type) for one in vars(kind).values())
    functions = [one for one in (*members, *inner) if inspect.isfunction(one)]
    found = coverage(*functions[:60])
    assert found
    assert not [entry for entry in found if "could not follow" in entry.note]
