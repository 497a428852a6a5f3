"""With no conflict, a wrapped object does just what the plain one does."""

import re
import tempfile
from datetime import datetime

from crewai.memory.analyze import ConsolidationPlan
from crewai.memory.storage.lancedb_storage import LanceDBStorage
from crewai.memory.types import MemoryRecord
from crewai.tools import tool
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs_adapters.crewai import coherent, scripted
from ccs_core import CoherenceAdapterCore
from tests.adapter_crewai.support import (
    Model,
    agent,
    call,
    crew,
    merge,
    open_memory,
    records,
    save,
    search,
    supersede,
)

topics = st.sampled_from(["Budget", "Trip", "Café's"])
texts = st.builds("{} {}".format, topics, st.integers(0, 9))
batches = st.lists(texts, min_size=1, max_size=3, unique_by=scripted.topic)
SCOPES = ["/", "/u/1", "/u/10", "/u/1/x", "/u_1", "p"]
scopes = st.sampled_from([None, *SCOPES])
categories = st.sampled_from([None, [], ["a"], ["a", "b"]])
metadata = st.sampled_from([None, {}, {"n": 1}, {"n": 2, "tags": ["x"]}])
planners = st.sampled_from(
    [scripted.replace_same_topic, merge, supersede, lambda *_: ConsolidationPlan()]
)
# We don't consolidate /u/10 into /u/1 as plain does, so no fact is saved there.
fields = {
    "scope": scopes.filter(lambda scope: scope != "/u/10"),
    "categories": categories,
    "metadata": metadata,
}
operations = st.one_of(
    st.tuples(st.just("remember"), st.fixed_dictionaries({"content": texts, **fields})),
    st.tuples(st.just("remember_many"), st.fixed_dictionaries({"contents": batches, **fields})),
    st.tuples(
        st.just("recall"),
        st.fixed_dictionaries(
            {"query": topics, "scope": scopes, "depth": st.sampled_from(["deep", "shallow"])}
        ),
    ),
    st.tuples(st.just("update"), st.fixed_dictionaries({"content": st.none() | texts, **fields})),
    st.tuples(
        st.sampled_from(["forget", "reset", "list_records"]),
        st.fixed_dictionaries({"scope": scopes}),
    ),
)


def steady(value):
    """Without ids and times, and so without the order that depends on them."""
    if isinstance(value, list):
        return sorted(map(steady, value), key=repr)
    value = getattr(value, "record", value)
    if isinstance(value, MemoryRecord):
        return value.model_dump(exclude={"id", "created_at", "last_accessed"})
    return value


def plain_and_wrapped(play):
    outcomes = []
    with CoherenceAdapterCore("memory://") as core:
        for wrap in (lambda target: target, lambda target: coherent(target, core=core)):
            folder = tempfile.mkdtemp(dir=".")
            outcomes.append((play(wrap, folder), steady(records(folder))))
        assert core.refused() == []
        # Its scripts forget and save by wrong scopes on purpose, which is rightly found.
        assert {f.kind for f in core.doctor().findings} <= {
            "lost-under-tombstone",
            "key-mismatch",
            "wrong-scope",
        }
    return outcomes


@settings(max_examples=15)
@given(st.lists(operations, min_size=3, max_size=7), planners, st.sampled_from([None, "/crew"]))
def test_a_memory_answers_and_stores_the_same(script, planner, root_scope):
    def play(wrap, folder):
        def in_order(new, shown):
            return planner(new, dict(sorted(shown.items(), key=lambda pair: pair[1])))

        memory = wrap(open_memory(folder, in_order, root_scope=root_scope, consolidation_limit=30))
        memory.remember("Budget 100", scope="/u/1")
        answers = []
        for name, arguments in script:
            if name == "update":
                existing = sorted(records(folder), key=lambda record: record.created_at)
                if not existing:
                    continue
                arguments = {"record_id": existing[0].id, **arguments}
            answers.append(steady(getattr(memory, name)(**arguments)))
            memory.drain_writes()
        return answers, memory.tree(), memory.list_categories()

    plain, wrapped = plain_and_wrapped(play)
    assert wrapped == plain


@settings(max_examples=40)
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "scope": st.sampled_from([*SCOPES, "u/1", "/u/1/"]),
            "categories": categories,
            "metadata_filter": metadata,
            "older_than": st.just(datetime(2020, 1, 4)),
            "record_ids": st.lists(st.sampled_from(["0", "1", "4", "none"]), max_size=2),
        },
    )
)
def test_a_forget_removes_the_same_records(criteria):
    def play(wrap, folder):
        seeded = [
            MemoryRecord(
                id=str(n),
                content=f"Fact {n}",
                scope=scope,
                categories=["a"] * (n % 2),
                metadata={"n": n % 3},
                created_at=datetime(2020, 1, 1 + n % 7),
                embedding=[1.0, 0.0],
            )
            for n, scope in enumerate(SCOPES * 2)
        ]
        LanceDBStorage(folder, compact_every=0).save(seeded)
        return wrap(open_memory(folder)).forget(**criteria)

    plain, wrapped = plain_and_wrapped(play)
    assert wrapped == plain


@tool
def halve(number: int) -> str:
    """Halve an even number."""
    if number % 2:
        raise ValueError("That is odd.")
    return str(number // 2)


turns = st.one_of(
    st.builds(search, topics),
    st.builds(save, texts),
    st.builds(call, st.just("halve"), number=st.integers(1, 4)),
)


@settings(max_examples=8)
@given(st.lists(turns, min_size=2, max_size=5), texts, st.booleans())
def test_a_crews_models_get_the_same_prompts(steps, fact, native):
    def play(wrap, folder):
        memory = open_memory(folder)
        memory.remember("Budget 100")
        models = [Model(*steps, f"Fact: {fact}", native=native), Model(*steps[:2], native=native)]
        agents = [agent(f"agent {n}", model, tools=[halve]) for n, model in enumerate(models)]
        answer = wrap(crew(*agents, memory=memory)).kickoff().raw
        return answer, re.sub(r"score=[\d.]+", "", str([model.prompts for model in models]))

    plain, wrapped = plain_and_wrapped(play)
    assert wrapped == plain
