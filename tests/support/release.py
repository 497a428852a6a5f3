"""The last release's files, from git."""

import subprocess
from pathlib import Path

import pytest

RELEASE = "604291e"
ROOT = Path(__file__).parents[2]


def released(folder, *paths):
    archive = subprocess.run(["git", "archive", RELEASE, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("This checkout lacks the project's git history.")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def pages_with_code():
    command = ["git", "grep", "-l", "^```python", RELEASE, "--", "README.md", "docs"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    return [line.removeprefix(f"{RELEASE}:") for line in found.splitlines()]
