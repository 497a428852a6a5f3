import copy
import json

import pytest
from click.testing import CliRunner
from crewai import Crew, Memory
from crewai.memory.memory_scope import MemoryScope

from ccs_adapters import crewai as adapter
from ccs_adapters.crewai import coherent, memory_tools, undo_forget, unsaved
from ccs_core import CoherenceAdapterCore, InvalidInput, LedgerError, MissingDependency
from ccs_core.cli import main
from tests.adapter_crewai.support import (
    Model,
    agent,
    call,
    crew,
    open_memory,
    records,
    save,
    stored,
)


def test_the_public_names():
    assert adapter.__all__ == [
        "coherent",
        "coverage",
        "memory_tools",
        "retry_saves",
        "undo_forget",
        "unsaved",
    ]


@pytest.mark.parametrize(
    ("use", "complaint"),
    [
        (lambda: coherent("crew"), "not str"),
        (lambda: coherent(Crew), "not the class Crew"),
        (lambda: coherent(open_memory(), cores=None), "Unknown option 'cores'"),
        (lambda: coherent(MemoryScope(root_path="/a")), "no memory behind it"),
        (lambda: coherent(agent("ana", Model()), name="x"), "names one memory's storage"),
        (lambda: coherent(coherent(open_memory()), name="x"), "already guarded as"),
        (lambda: unsaved(open_memory()), "no guarded memory"),
        (lambda: undo_forget(coherent(open_memory())), "no forget yet"),
        (lambda: undo_forget(coherent(open_memory()), "1"), "numbered 1, 2, 3"),
    ],
)
def test_bad_input_is_named(use, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        use()


def test_a_missing_seam_names_the_supported_range(monkeypatch):
    monkeypatch.delattr(Memory, "_encode_batch")
    with pytest.raises(MissingDependency, match=r"no Memory._encode_batch.*crewai>=1\.15\.3,<2"):
        coherent(open_memory())


def test_wrapping_twice_keeps_the_first_options(core):
    model = Model(call("memory_write", key="plan", content="A"))
    team = crew(agent("ana", model, tools=memory_tools()), memory=open_memory())
    assert coherent(coherent(team, core=core)) is team
    team.kickoff()
    assert [record.writer for record in core.history("plan")] == ["ana"]


def test_a_second_ledger_is_turned_down(memory, tmp_path):
    other = CoherenceAdapterCore(f"sqlite:///{tmp_path}/other.db")
    for target in (memory, open_memory()):
        with pytest.raises(InvalidInput, match="Two ledgers would miss"):
            coherent(target, core=other)


def test_a_closed_ledger_refuses_saves(core, memory, caplog):
    core.close()
    with pytest.raises(LedgerError):
        memory.remember("Budget 90")
    with pytest.raises(LedgerError):
        memory.remember_many(["Budget 90"])
    assert "A background save could not be queued" in caplog.text
    assert stored() == ["Budget 100"]


def test_a_storage_given_by_path_stays_a_path_for_checkpoints(core):
    memory = coherent(open_memory(storage="by-path"), core=core)
    assert memory.model_dump(mode="json", include={"storage"}) == {"storage": "by-path"}


def test_a_deep_copy_of_a_guarded_storage_is_the_same_guard(memory):
    assert copy.deepcopy(memory.storage) is memory.storage


def test_an_id_with_a_quote_stays_text(memory):
    (record,) = records()
    assert memory.forget(record_ids=["x') OR ('1'='1"]) == 0
    assert [found.id for found in records()] == [record.id]


def test_the_command_line_audits_the_storage_and_restores_a_refused_save(core, memory, peer):
    model = Model(lambda: peer.remember("Budget 90"), save("Budget 70"))
    coherent(crew(agent("ana", model), memory=memory), core=core).kickoff()
    (refusal,) = core.refused()

    def ccs(*arguments):
        return CliRunner().invoke(main, [*arguments, "--url", core.url, "--json"])

    assert ccs("audit").exit_code == 0
    restored = ccs("restore", refusal.key, "--refused", refusal.id)
    assert json.loads(restored.stdout)["applied"] is False  # Only we have the embedder.
    (match,) = memory.recall("Budget 70")
    assert match.record.embedding == pytest.approx(memory.embedder(["Budget 70"])[0], abs=1e-6)
    assert stored() == ["Budget 70"]

    open_memory().forget()
    assert ccs("audit").exit_code == 1
