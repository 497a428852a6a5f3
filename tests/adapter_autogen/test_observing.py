"""With `observe_only=True` each loss happens as it does unwrapped, and is recorded."""

import pytest

from ccs_adapters.autogen import coherent
from ccs_core import CoherenceAdapterCore
from tests.adapter_autogen.support import (
    after,
    call,
    canvas,
    editor,
    held,
    listed,
    prompts,
    run,
    tools_over,
    update,
)

PATCH = "--- plan\n+++ plan\n@@ -1 +1 @@\n-a\n+b\n"


def puts(name, text):
    return lambda files, facts: files.canvas.add_or_update_file(name, text)


RACES = {
    "update": (puts("plan", "peer\n"), update("mine\n")),
    "create": (puts("new", "peer\n"), update("mine\n", "new")),
    "moved-patch": (puts("plan", "z\na\n"), call("apply_patch", filename="plan", patch_text=PATCH)),
    "misfit-patch": (puts("plan", "z\n"), call("apply_patch", filename="plan", patch_text=PATCH)),
    "cleared-fact": (lambda files, facts: facts.clear(), call("remember", text="a fact")),
}


@pytest.mark.parametrize("target", ["agent", "memories"])
@pytest.mark.parametrize(("peer", "write"), RACES.values(), ids=RACES)
def test_a_race(peer, write, target):
    def play(wrap):
        files, facts = canvas(plan="a\n"), listed("a fact")
        ana = editor(
            "ana", files, after(lambda: peer(files, facts), write), tools=tools_over(facts)
        )
        ana._memory.append(facts)
        for thing in [ana] if target == "agent" else [files, facts]:
            wrap(thing)
        for _ in range(2):
            run(ana.run(task="go"))
        return prompts(ana), files.canvas.get_all_contents_for_context(), held(facts)

    core = CoherenceAdapterCore("memory://", observe_only=True)
    assert play(lambda thing: coherent(thing, core=core)) == play(lambda thing: thing)
    assert core.refused() == []
    assert any(e.kind == "would-refuse" or "stale" in e.detail for e in core.trace())
