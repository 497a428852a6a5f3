"""The installed drivers by name, without importing any framework."""

from ccs_core.conformance import runner

ALL = runner.driver_names()
WITH_AGENTS = [name for name in ALL if name != "mem0"]
WITH_MEMORY = [name for name in ALL if name not in ("autogen-classic", "pydantic-ai")]
