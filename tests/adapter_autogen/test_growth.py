"""What a buffered context and an edited list leave in the ledger."""

from pathlib import Path

from autogen_core.model_context import BufferedChatCompletionContext

from ccs_adapters.autogen import coherent
from ccs_core import CoherenceAdapterCore
from ccs_core.diagnose.evidence import LedgerEvidence
from tests.adapter_autogen.support import agent, call, fact, keeper, listed, run


def test_a_state_that_is_loaded_for_each_turn_records_each_hidden_message_once(core):
    state = None
    for turn in range(20):
        context = BufferedChatCompletionContext(5)
        ana = coherent(agent("ana", f"answer {turn}.", model_context=context), core=core)
        if state:
            run(ana.load_state(state))
        run(ana.run(task=f"question {turn}."))
        state = run(ana.save_state())
    dropped = [one for text in LedgerEvidence(core.engine.ledger).texts() for one in text.before]
    assert dropped == [f"{kind} {turn}." for turn in range(17) for kind in ("question", "answer")]


def test_an_entry_that_a_tool_takes_out_is_purged_from_each_copy_of_the_list():
    memory = listed("card 4111-SECRET")

    async def drop() -> str:
        """Forget the card."""
        memory.content = [entry for entry in memory.content if "card" not in entry.content]
        return "Dropped."

    with CoherenceAdapterCore(purge_on_forget=True) as core:
        ana = coherent(keeper("ana", memory, call("drop"), tools=[drop]), core=core)
        for text in ("likes tea", "lives in Oslo"):
            run(memory.add(fact(text)))
        run(ana.run(task="Go."))
    assert [entry.content for entry in memory.content] == ["likes tea", "lives in Oslo"]
    assert not any(b"SECRET" in file.read_bytes() for file in Path(".ccs").iterdir())
