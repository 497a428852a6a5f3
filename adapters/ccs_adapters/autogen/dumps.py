"""`dump_component` of a wrapped object: AutoGen's own config, inside one that wraps it again."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

from autogen_agentchat.base import ChatAgent
from autogen_core import ComponentBase, ComponentModel
from autogen_core.memory import Memory
from pydantic import BaseModel, JsonValue
from pydantic_core import PydanticSerializationError, to_jsonable_python

from ccs_adapters.autogen.patch import patch_on
from ccs_core import CoherenceAdapterCore, InvalidInput
from ccs_core.calls import Guard
from ccs_core.kit import new_id

_ids: WeakKeyDictionary[object, str] = WeakKeyDictionary()


class CoreConfig(BaseModel):
    id: str
    url: str | None
    """Without its password. None if the core was given none."""
    settings: dict[str, Any]
    limits: dict[str, Any]
    retention: dict[str, Any]


class CoherentConfig(BaseModel):
    component: ComponentModel
    core: CoreConfig | None = None
    options: dict[str, JsonValue] = {}
    """The other options of `coherent`."""
    memory_id: str | None = None
    memory_name: str | None = None
    guards_its_agents: bool = False


class MemoryToolConfig(BaseModel):
    name: str
    prefix: str
    core: CoreConfig | None = None


def dump_guarded(thing: ComponentBase[Any], guard: Guard) -> ComponentModel:
    patch = patch_on(thing)
    session = guard.session
    if patch and isinstance(thing, ChatAgent):
        guard, session = patch.guard, patch.session
    inner = type(thing).dump_component(thing)
    try:
        options = to_jsonable_python({**guard.options, "core": None, "session": session})
    except PydanticSerializationError as error:
        raise InvalidInput(f"An option can't be put in a component config: {error}") from None
    del options["core"]
    config = CoherentConfig(component=inner, core=_dump_core(guard.given_core), options=options)
    if isinstance(thing, Memory):
        config.memory_id, config.memory_name = _ids.setdefault(patch, new_id()), patch.name
        config.guards_its_agents = patch.adopt is not None
    return _model("Coherent", config, like=inner)


def dump_tool(name: str, core: CoherenceAdapterCore | None, prefix: object) -> ComponentModel:
    if not isinstance(prefix, str):
        raise InvalidInput("A prefix= function can't be put in a component config.")
    config = MemoryToolConfig(name=name, prefix=prefix, core=_dump_core(core))
    like = ComponentModel(provider="", component_type="tool", label=name, config={})
    return _model("ReadyMadeTool", config, like=like)


def _model(loader: str, config: BaseModel, *, like: ComponentModel) -> ComponentModel:
    found_by = {"provider": f"{__package__}.config.{loader}", "version": 1, "component_version": 1}
    return like.model_copy(update={**found_by, "config": config.model_dump()})


def _dump_core(core: CoherenceAdapterCore | None) -> CoreConfig | None:
    if core is None:
        return None
    settings = dict(vars(core.engine.policy))
    on_stale = settings["on_stale_write"]
    choices = on_stale.values() if isinstance(on_stale, Mapping) else [on_stale]
    if any(map(callable, choices)):
        raise InvalidInput("A core with a merge function can't be put in a component config.")
    return CoreConfig(
        id=_ids.setdefault(core, new_id()),
        url=core.url if core.engine.named else None,
        limits=asdict(settings.pop("limits")),
        retention=asdict(core.engine.ledger.sweeper.retention),
        settings=settings,
    )
