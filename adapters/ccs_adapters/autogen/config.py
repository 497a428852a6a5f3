"""`dump_component` of a wrapped object: AutoGen's own config, inside one that wraps it again.

Dumped configs name the classes here, so they keep their names and their module.
"""

from contextvars import ContextVar
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

from autogen_core import Component, ComponentBase, ComponentLoader, ComponentModel
from autogen_core.memory import Memory
from pydantic import BaseModel, JsonValue
from pydantic_core import PydanticSerializationError, to_jsonable_python

from ccs_adapters.autogen import seams
from ccs_adapters.autogen.agents import AgentPatch
from ccs_adapters.autogen.memories import guard_memory
from ccs_adapters.autogen.tools import memory_tools
from ccs_adapters.autogen.wrap import coherent, guard_all
from ccs_core import CoherenceAdapterCore, InvalidInput, Limits, Retention
from ccs_core.calls import Guard
from ccs_core.ledger.model import new_id

_loaded: ContextVar[dict[str, Any] | None] = ContextVar("ccs_autogen_loaded", default=None)
"""Within one load: the cores and memories made so far, so that what was shared is shared again."""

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


class Coherent(ComponentBase[CoherentConfig], Component[CoherentConfig]):
    """Loads as the inner component, wrapped."""

    component_type = "ccs"
    component_config_schema = CoherentConfig

    @classmethod
    def _from_config(cls, config: CoherentConfig) -> Any:
        loaded = _loaded.get()
        token = _loaded.set(loaded := {} if loaded is None else loaded)
        try:
            if config.memory_id in loaded:
                return loaded[config.memory_id]
            options: Any = {**config.options, "core": _load_core(config.core)}
            thing: Any = ComponentLoader.load_component(config.component)
        finally:
            _loaded.reset(token)
        if config.memory_id:
            loaded[config.memory_id] = thing
            guard_memory(thing, Guard(**options), config.memory_name)
        if config.guards_its_agents:
            return coherent(thing, **options)
        guard_all(thing, Guard(**options))
        return thing


class ReadyMadeTool(ComponentBase[MemoryToolConfig], Component[MemoryToolConfig]):
    """Loads as one of `memory_tools`."""

    component_type = "tool"
    component_config_schema = MemoryToolConfig

    @classmethod
    def _from_config(cls, config: MemoryToolConfig) -> Any:
        for tool in memory_tools(_load_core(config.core), prefix=config.prefix):
            if tool.name == config.name:
                return tool
        raise InvalidInput(f"There is no memory tool named {config.name!r}.")


def dump_guarded(thing: ComponentBase[Any], guard: Guard) -> ComponentModel:
    patch = seams.patch_on(thing)
    session = guard.session
    if isinstance(patch, AgentPatch):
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
    return _model(Coherent, config, like=inner)


def dump_tool(name: str, core: CoherenceAdapterCore | None, prefix: object) -> ComponentModel:
    if not isinstance(prefix, str):
        raise InvalidInput("A prefix= function can't be put in a component config.")
    config = MemoryToolConfig(name=name, prefix=prefix, core=_dump_core(core))
    like = ComponentModel(provider="", component_type="tool", label=name, config={})
    return _model(ReadyMadeTool, config, like=like)


def _model(loader: type, config: BaseModel, *, like: ComponentModel) -> ComponentModel:
    return like.model_copy(
        update={
            "provider": f"{__name__}.{loader.__name__}",
            "version": 1,
            "component_version": 1,
            "config": config.model_dump(),
        }
    )


def _dump_core(core: CoherenceAdapterCore | None) -> CoreConfig | None:
    if core is None:
        return None
    settings = dict(vars(core.engine.policy))
    on_stale = settings["on_stale_write"]
    if callable(on_stale) or (
        not isinstance(on_stale, str) and any(map(callable, on_stale.values()))
    ):
        raise InvalidInput("A core with a merge function can't be put in a component config.")
    return CoreConfig(
        id=_ids.setdefault(core, new_id()),
        url=core.url if core.engine.named else None,
        limits=asdict(settings.pop("limits")),
        retention=asdict(core.engine.ledger.sweeper.retention),
        settings=settings,
    )


def _load_core(config: CoreConfig | None) -> CoherenceAdapterCore | None:
    if config is None:
        return None
    loaded = _loaded.get()
    loaded = {} if loaded is None else loaded
    if config.id not in loaded:
        loaded[config.id] = CoherenceAdapterCore(
            config.url,
            limits=Limits(**config.limits),
            retention=Retention(**config.retention),
            **config.settings,
        )
    core: CoherenceAdapterCore = loaded[config.id]
    return core
