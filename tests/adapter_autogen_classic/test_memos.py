"""Teachability, on a real ChromaDB."""

import pickle
from pathlib import Path

import pytest
from autogen.agentchat.contrib.capabilities.teachability import Teachability
from chromadb.api.types import DefaultEmbeddingFunction

from ccs_adapters.autogen_classic import coherent, coverage
from ccs_adapters.autogen_classic.scripted import use_script
from tests.adapter_autogen_classic.support import assistant, executor
from tests.support.modes import both, kinds, observing
from tests.support.processes import in_threads


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    def embed(self, input):
        return [[1.0, len(text) / 1000] for text in input]

    monkeypatch.setattr(DefaultEmbeddingFunction, "__call__", embed)


class Taught:
    """An agent that remembers each message that starts with "The"."""

    def __init__(self, core, name="ana"):
        self.prompts = []
        self.agent = assistant(name, self)
        self.teachability = Teachability(path_to_db_dir=str(Path("memos").absolute()))
        self.teachability.add_to_agent(self.agent)
        use_script(self.teachability.analyzer, self._analyze)
        if core:
            coherent(self.agent, core=core)

    def respond(self, prompt):
        self.prompts.append(prompt[-1].text)
        return "Noted."

    def _analyze(self, prompt):
        text = prompt[-1].text.partition("# TEXT\n")[2].partition("\n")[0]
        if "committed to memory? " in prompt[-1].text:
            return "yes" if text.startswith("The") else "no"
        return "no" if "yes or no" in prompt[-1].text else text

    def hears(self, text):
        executor(name="user").initiate_chat(self.agent, message=text)
        return self.prompts[-1]


def saved():
    texts = pickle.loads(Path("memos/uid_text_dict.pkl").read_bytes())
    return sorted(answer for _, answer in texts.values())


@both
def test_two_stores_on_one_folder(wrapped, core):
    ana, bob = Taught(wrapped and core), Taught(wrapped and core, "bob")
    ana.hears("The cat is Tom.")
    bob.hears("The dog is Rex.")
    assert saved() == ["The cat is Tom.", "The dog is Rex."][0 if wrapped else 1 :]
    if wrapped:
        recalled = ana.hears("Who are they?")
        assert "Tom" in recalled
        assert "Rex" in recalled
        assert kinds(core) == []


@both
def test_a_recall_of_a_peers_memo(wrapped, core):
    ana = Taught(wrapped and core)
    ana.hears("The cat is Tom.")
    Taught(wrapped and core, "bob").hears("The dog.")
    store = ana.teachability.memo_store
    if wrapped:
        assert store.get_nearest_memo("The dog.")[1] == "The dog."
    else:
        with pytest.raises(KeyError):
            store.get_nearest_memo("The dog.")


def test_threads_keep_every_memo(core):
    stores = [Taught(core, name).teachability.memo_store for name in "abc"]

    def teach(number):
        for n in range(5):
            stores[number].add_input_output_pair(f"q{number}{n}", f"a{number}{n}")

    in_threads(*(lambda number=number: teach(number) for number in range(3)))
    assert len(set(saved())) == stores[0].vec_db.count() == 15


def test_a_reset_is_not_undone_by_a_peers_next_save(core):
    ana = Taught(core)
    ana.hears("The cat is Tom.")
    bob = Taught(core, "bob")
    ana.teachability.memo_store.reset_db()
    assert "Tom" not in bob.hears("The dog is Rex.")
    assert saved() == ["The dog is Rex."]


def test_the_apps_own_edit_of_the_memos_is_saved(core):
    ana = Taught(core)
    ana.hears("The cat is Tom.")
    store = ana.teachability.memo_store
    store.uid_text_dict["1"] = ("The cat is Tom.", "The cat is Kit.")
    store._save_memos()
    assert saved() == ["The cat is Kit."]


def test_two_ports_are_both_recalled_and_the_doctor_suspects_one(core):
    ana = Taught(core)
    ana.hears("The port is 1.")
    ana.hears("The port is 2.")
    assert ana.hears("Which port?").count("- The port is") == 2
    found = core.doctor()
    assert ([one.kind for one in found.suspicions], found.findings) == (["ghost-memory"], [])


def test_observing_names_the_memo_that_is_gone():
    with observing() as core:
        ana, bob = Taught(core), Taught(core, "bob")
        ana.hears("The cat is Tom.")
        bob.hears("The dog is Rex.")
        assert (saved(), kinds(core)) == (["The dog is Rex."], ["lost-update"])
        assert [one.value[1] for one in core.unsaved()] == ["The cat is Tom."]


@both
def test_coverage_lists_the_memos(wrapped, core):
    (entry,) = coverage(Taught(wrapped and core).agent)
    assert (entry.what.startswith("the memos in"), entry.guarded) == (True, wrapped)
