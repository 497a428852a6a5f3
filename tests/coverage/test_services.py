"""The example services keep every user's messages, and would not without the line."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.processes import quick_path

SERVICES = ["autogen_chat", "crewai_chat", "langgraph_chat", "openai_agents_desk"]


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_keeps_everything_and_is_told_of_no_gap(name):
    environment = os.environ | {"PYTHONPATH": quick_path(Path(__file__).parents[2])}
    command = [sys.executable, "-m", f"examples.services.{name}"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "ana sent 3 messages" in done.stdout
    assert "UNGUARDED" not in done.stdout + done.stderr


@pytest.mark.parametrize("name", ["autogen_chat", "langgraph_chat"])
def test_a_service_on_one_event_loop_always_loses_without_the_line(name, monkeypatch):
    service = import_module(f"examples.services.{name}")
    monkeypatch.setattr(service, "coherent", lambda target, **options: target)
    with pytest.raises(SystemExit, match="not what ana sent"):
        service.main()
