"""The programs in the release's docs and examples run unchanged on today's code."""

import os
import subprocess
import sys

import pytest

from tests.support.processes import quick_path
from tests.support.release import ROOT, pages_with_code, released
from tests.test_docs import python_in

PAGES = pages_with_code()
EXAMPLES = [
    *(
        f"-m examples.{name}_lost_update"
        for name in ("autogen", "crewai", "langgraph", "openai_agents")
    ),
    "-m examples.coherent_volume.main",
    "-m examples.conversations_stale_read.main",
    "-m examples.four_frameworks",
    "-m examples.incidents.record",
    "-m examples.own_framework",
    "-m examples.shared_knowledge_base.demo",
    "-m pytest -q -p no:cacheprovider examples/incidents",
]


@pytest.mark.parametrize("program", [*PAGES, *EXAMPLES])
def test_it_runs(program, tmp_path):
    released(tmp_path, "README.md", "docs", "examples")
    if program in PAGES:
        (tmp_path / "page.py").write_text("\n".join(python_in(tmp_path / program)))
        program = "page.py"
    (packages := tmp_path / "packages").mkdir()  # Today's code, without today's examples.
    for package in (ROOT / "ccs_core", ROOT / "adapters/ccs_adapters"):
        (packages / package.name).symlink_to(package)
    environment = {**os.environ, "PYTHONPATH": quick_path(tmp_path, packages)}
    done = subprocess.run(
        [sys.executable, *program.split()], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
