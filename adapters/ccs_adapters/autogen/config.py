"""Loading what `dumps` has made.

Dumped configs name the classes here, so they keep their names and their module.
"""

from contextvars import ContextVar
from typing import Any

from autogen_core import Component, ComponentBase, ComponentLoader

from ccs_adapters.autogen.dumps import CoherentConfig, CoreConfig, MemoryToolConfig
from ccs_adapters.autogen.memories import guard_memory
from ccs_adapters.autogen.tools import memory_tools
from ccs_adapters.autogen.wrap import coherent, guard_all
from ccs_core import CoherenceAdapterCore, InvalidInput, Limits, Retention
from ccs_core.calls import Guard

_loaded: ContextVar[dict[str, Any] | None] = ContextVar("ccs_autogen_loaded", default=None)
"""Within one load: the cores and memories made so far, so that what was shared is shared again."""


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
