import json
import os
import shutil
import tempfile

import pytest

from ccs_core.conformance import world
from tests.support import warm

MEMORY = "/dev/shm"


@pytest.fixture(scope="session")
def scratch():
    """In memory if there is room, since each run of a scenario makes and syncs its databases."""
    roomy = os.access(MEMORY, os.W_OK) and shutil.disk_usage(MEMORY).free > 2**30
    folder = tempfile.mkdtemp(prefix="ccs-", dir=MEMORY if roomy else None)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def _in_scratch(scratch, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", scratch)
    monkeypatch.setenv("TMPDIR", scratch)  # CrewAI's processes must agree on where its locks are.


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
