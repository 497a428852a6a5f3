import json
import os
import shutil
import tempfile

import pytest

from ccs_core.conformance import world
from tests.support import warm

MEMORY = "/dev/shm"


@pytest.fixture(autouse=True)
def _scratch_in_memory(monkeypatch):
    """Each run of a scenario makes, syncs and deletes its own databases."""
    if os.access(MEMORY, os.W_OK) and shutil.disk_usage(MEMORY).free > 2**30:
        monkeypatch.setattr(tempfile, "tempdir", MEMORY)


@pytest.fixture
def warm_processes(monkeypatch):
    """A scenario's other process starts with its driver already imported."""

    def run_roles(request, environment):
        return warm.run(
            world.ROLES,
            imports=[world.ROLES, request["driver"]],
            input=json.dumps(request, default=str),
            env=environment,
            timeout=world.PATIENCE,
        )

    monkeypatch.setattr(world, "run_roles", run_roles)
