"""Real agents and memories with scripted models, and ways to force an order on them."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

from crewai import Agent, Crew, Memory, Task
from crewai.memory.analyze import ConsolidationAction, ConsolidationPlan
from crewai.memory.storage.lancedb_storage import LanceDBStorage

from ccs_adapters.crewai import scripted

REFUSED, NOTICE = "Not saved:", "[memory]"


def open_memory(folder="memory", plan=scripted.replace_same_topic, **fields):
    fields = {"embedder": scripted.embed} | fields
    fields.setdefault("storage", LanceDBStorage(folder, compact_every=0))
    return Memory(llm=scripted.Librarian(plan), **fields)


def records(folder="memory"):
    """What is really on disk, by a new and unguarded handle."""
    return LanceDBStorage(folder, compact_every=0).list_records(limit=10_000)


def stored(folder="memory"):
    return sorted(record.content for record in records(folder))


def elsewhere(work):
    """As unrelated code would: on its own thread, with none of the caller's context."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def rewrite(record_id, content):
    action = ConsolidationAction(action="update", record_id=record_id, new_content=content)
    return ConsolidationPlan(actions=[action], insert_new=False)


def merge(new, shown):
    """A planner that adds the new text's details to the record on its topic."""
    for record_id, old in shown.items():
        if scripted.topic(old) == scripted.topic(new):
            return rewrite(record_id, f"{old} {new.partition(' ')[2]}")
    return ConsolidationPlan()


def supersede(new, shown):
    """A planner that deletes the records on the topic and inserts a new one."""
    same = [id_ for id_, old in shown.items() if scripted.topic(old) == scripted.topic(new)]
    return ConsolidationPlan(
        actions=[ConsolidationAction(action="delete", record_id=id_) for id_ in same]
    )


def merge_or_supersede(new, shown):
    """A planner that drops nothing: it supersedes only records whose words the new text has."""
    same = [old for old in shown.values() if scripted.topic(old) == scripted.topic(new)]
    has_all = set(" ".join(same).split()) <= set(new.split())
    return (supersede if has_all else merge)(new, shown)


def interrupted(plan, meanwhile):
    """A planner during whose first answer something else happens."""
    pending = [meanwhile]

    def slow(new, shown):
        while pending:
            elsewhere(pending.pop())
        return plan(new, shown)

    return slow


class DictStorage:
    """A backend of the user's own. Like LanceDB, it compares scopes as text."""

    def __init__(self):
        self.rows = {}

    def contents(self):
        return sorted(record.content for record in self._under(None))

    def _under(self, scope):
        return [row for row in list(self.rows.values()) if row.scope.startswith(scope or "")]

    def save(self, records):
        self.rows.update({record.id: record for record in records})

    def update(self, record):
        self.save([record])

    def get_record(self, record_id):
        return self.rows.get(record_id)

    def list_records(self, scope_prefix=None, limit=200, offset=0):
        return self._under(scope_prefix)[offset : offset + limit]

    def search(self, query_embedding, scope_prefix=None, limit=10, **_):
        rows = self._under(scope_prefix)
        scores = [1 - math.dist(query_embedding, row.embedding) ** 2 / 2 for row in rows]
        return sorted(zip(rows, scores, strict=True), key=lambda hit: -hit[1])[:limit]

    def delete(self, scope_prefix=None, record_ids=None, **_):
        ids = record_ids or [row.id for row in self._under(scope_prefix)]
        return len([self.rows.pop(id_) for id_ in ids if id_ in self.rows])

    def reset(self, scope_prefix=None):
        self.delete(scope_prefix)

    def count(self, scope_prefix=None):
        return len(self._under(scope_prefix))

    def list_scopes(self, parent="/"):
        return []

    def list_categories(self, scope_prefix=None):
        return {}


class HeldEmbedder:
    """Holds a save that mentions `word` at its very start, until released."""

    def __init__(self, word):
        self.word, self.reached, self.release = word, threading.Event(), threading.Event()

    def __call__(self, texts):
        if any(self.word in text for text in texts):
            self.reached.set()
            assert self.release.wait(60)
        return scripted.embed(texts)


def call(name, **arguments):
    return name, arguments


def search(*queries):
    return call("search_memory", queries=list(queries))


def save(*contents):
    return call("save_to_memory", contents=list(contents))


class Model:
    """Plays steps: a call, a list of calls, a final answer, or a function to run meanwhile."""

    def __init__(self, *steps, native=True):
        self.steps = list(steps)
        self.prompts = []
        self.llm = scripted.ScriptedLLM(lambda messages: self._reply(messages), native=native)

    def _reply(self, messages):
        self.prompts.append([str(message["content"] or "") for message in messages])
        while self.steps and callable(self.steps[0]):
            elsewhere(self.steps.pop(0))
        step = self.steps.pop(0) if self.steps else "Done."
        return [step] if isinstance(step, tuple) else step

    def heard(self, turn):
        """What was new in the prompt after that turn's calls, counting from 1."""
        return "\n".join(self.prompts[turn][len(self.prompts[turn - 1]) :])

    @property
    def refusals(self):
        return "\n".join(self.prompts[-1]).count(REFUSED)


def agent(role, model, **fields):
    llm = model.llm if isinstance(model, Model) else model
    return Agent(
        role=role, goal="Help.", backstory="Careful.", llm=llm, max_retry_limit=0, **fields
    )


def task(its_agent, description="Budget work.", **fields):
    return Task(description=description, expected_output="A word.", agent=its_agent, **fields)


def crew(*agents, **fields):
    return Crew(agents=list(agents), tasks=[task(member) for member in agents], **fields)
