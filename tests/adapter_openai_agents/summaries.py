from types import SimpleNamespace

from agents.memory import OpenAIResponsesCompactionSession

from ccs_adapters.openai_agents import items
from tests.adapter_openai_agents.support import said


def compacting(storage, *, meanwhile=None, automatic=False, requests=None):
    """The real compaction session over a scripted summariser, which first awaits `meanwhile`."""
    pending = [meanwhile] if meanwhile else []

    async def compact(**request):
        if requests is not None:
            requests.append(request)
        while pending:
            await pending.pop()()
        covered = "|".join(map(items.text_of, request.get("input", [said("the last response")])))
        return SimpleNamespace(output=[said(f"summary of {covered}")], usage=None)

    return OpenAIResponsesCompactionSession(
        storage.session_id,
        storage,
        client=SimpleNamespace(responses=SimpleNamespace(compact=compact)),
        should_trigger_compaction=lambda _: automatic,
    )
