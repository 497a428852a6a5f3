"""Two agents, two ordinary tools and a SQLite table: a write is lost, and then kept.

python -m examples.any_store
"""

import asyncio
import json
import logging
import sqlite3
import tempfile
from contextlib import chdir, closing

from agents import Agent, Runner, function_tool, set_tracing_disabled

from ccs_adapters.openai_agents import coherent
from ccs_adapters.openai_agents.scripted import ScriptedSdkModel
from ccs_core import MISSING, guard_store
from ccs_core.conformance import Call, ScriptedModel


# The app, as it was.
def sql(query, *parameters):
    with closing(sqlite3.connect("app.db")) as connection, connection:
        return connection.execute(query, parameters).fetchall()


def get_row(user):
    rows = sql("SELECT text FROM profiles WHERE user = ?", user)
    return rows[0][0] if rows else MISSING


def put_row(user, text):
    sql("REPLACE INTO profiles VALUES (?, ?)", user, text)


def drop_row(user):
    sql("DELETE FROM profiles WHERE user = ?", user)


@function_tool
def get_profile(user: str) -> str:
    """Read a user's profile."""
    return get_row(user)


@function_tool
def set_profile(user: str, text: str) -> str:
    """Replace a user's profile."""
    put_row(user, text)
    return "Saved."


# What guarding it takes.
def guarded(agent):
    profiles = guard_store(load=get_row, store=put_row, remove=drop_row, name="profiles")
    tools = profiles.tools(reads={"get_profile": "user"}, writes={"set_profile": "user"})
    return coherent(agent, stores=tools)


def add(fact, wrap, meanwhile=lambda: None):
    """Run an agent whose scripted model reads the profile, thinks, and writes it back."""

    def script():
        prompt = yield [Call("get_profile", {"user": "u1"})]
        meanwhile()
        prompt = yield [Call("set_profile", {"user": "u1", "text": f"{prompt.results[0]}{fact}\n"})]
        if prompt.refused:
            print(prompt.results[0])
            repair = json.loads(prompt.results[0].splitlines()[1])
            yield [Call("set_profile", {"user": "u1", "text": repair})]

    model = ScriptedSdkModel(ScriptedModel(script()).arespond)
    agent = Agent(f"hears: {fact}", model=model, tools=[get_profile, set_profile])
    asyncio.run(Runner.run(wrap(agent), "Note what you have heard."))


def race(wrap):
    put_row("u1", "likes tea\n")
    add("is vegan", wrap, meanwhile=lambda: add("has a dog", wrap))
    return get_row("u1").splitlines()


if __name__ == "__main__":
    set_tracing_disabled(True)
    logging.getLogger("ccs").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        sql("CREATE TABLE profiles (user TEXT PRIMARY KEY, text TEXT)")
        print("Plain:  ", race(lambda agent: agent))
        print("Guarded:", race(guarded))
