"""The docs' code runs, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ccs_core.protocol import errors
from tests.support import drivers
from tests.support.processes import quick_path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(python_in, PAGES)), ids=lambda page: page.name)
def test_a_pages_code_runs_as_one_script(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(python_in(page)))
    environment = {**os.environ, "PYTHONPATH": quick_path(ROOT, ROOT / "adapters")}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for shown in re.findall(r"^```text\n(Coverage of .*?)^```", page.read_text(), re.M | re.S):
        assert shown in done.stdout.replace(os.getcwd(), "/app")


@pytest.mark.parametrize("name", drivers.ALL)
def test_a_frameworks_page_opens_with_its_line_and_its_coverage(name):
    opening = (ROOT / "docs" / f"{name}.md").read_text().partition("\n## ")[0]
    assert "= coherent(" in opening
    assert "```text\nCoverage of " in opening


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_errors_code_has_an_entry():
    kinds = [kind for kind in vars(errors).values() if getattr(kind, "code", None)]
    missing = {kind.code for kind in kinds} - anchors(ROOT / "docs" / "troubleshooting.md")
    assert missing == {errors.CoherenceError.code}
