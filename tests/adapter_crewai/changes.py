"""A script: what importing the adapter, wrapping a crew and running it change in CrewAI."""

import json
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from crewai import events

from tests.adapter_crewai.bystander import load_scripted, play


def snapshot():
    """Place → its object, and the contents of a list, set or dict such as a registry of hooks."""
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("crewai", "crewai_core"):
            for key, value in list(vars(module).items()):
                if not key.startswith("__") and not isinstance(value, ModuleType):
                    found[f"{name}:{key}"] = value
                if isinstance(value, type) and value.__module__ == name:
                    found |= {f"{name}:{key}.{member}": v for member, v in vars(value).items()}
    for key in ("_sync_handlers", "_async_handlers"):
        found[f"event bus:{key}"] = getattr(events.crewai_event_bus, key)
    return {place: (value, contents(place, value)) for place, value in found.items()}


def contents(place, value, depth=2):
    if not depth or "__pydantic_" in place:  # Pydantic's own memos.
        return id(value)
    if type(value) is dict:
        return {key: contents(place, item, depth - 1) for key, item in list(value.items())}
    if type(value) in (list, set, frozenset):
        return sorted(map(id, value))
    return id(value)


def run_a_wrapped_crew():
    from ccs_adapters.crewai import coherent, memory_tools
    from tests.adapter_crewai.support import Model, agent, call, crew, open_memory, save, search

    model = Model(search("Budget"), call("memory_list"), save("Budget 1"))
    team = crew(agent("ana", model, tools=memory_tools()), memory=open_memory(), cache=True)
    coherent(team).kickoff()


if __name__ == "__main__":
    play(load_scripted(), "warm", native=True)  # CrewAI sets some things up at first use.
    for lazy in ("lite_agent", "agents.step_executor", "agents.crew_agent_executor"):
        with suppress(ImportError):
            import_module(f"crewai.{lazy}")
    events.MemorySaveFailedEvent  # noqa: B018 - The module binds it at first use.
    before = snapshot()
    run_a_wrapped_crew()
    known = {place.partition(":")[0] for place in before}
    after = {place: it for place, it in snapshot().items() if place.partition(":")[0] in known}
    changed = [
        place
        for place in before.keys() | after.keys()
        if place not in before
        or place not in after
        or before[place][0] is not after[place][0]
        or before[place][1] != after[place][1]
    ]
    Path("changed.json").write_text(json.dumps(sorted(changed)))
