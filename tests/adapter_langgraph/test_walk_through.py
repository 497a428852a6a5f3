"""The walk-through, with the package as it is installed: in nox, from a wheel or from git."""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "walk-through.md"


def apply(diff, text):
    old = "".join(line[1:] for line in diff.splitlines(True) if line[0] != "+")
    assert text.count(old) == 1
    return text.replace(old, "".join(line[1:] for line in diff.splitlines(True) if line[0] != "-"))


def output_of(command):
    program, *arguments = command.split()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        [Path(sys.executable).with_name(program), *arguments],
        env=environment | {"PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout


def test_each_command_prints_what_the_page_shows():
    app, commands = Path("app.py"), []
    for kind, text in re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.M | re.S):
        if kind in ("python", "diff"):
            app.write_text(text if kind == "python" else apply(text, app.read_text()))
        elif kind == "console":
            command, shown = text.removeprefix("$ ").split("\n", 1)
            pattern = ".*".join(map(re.escape, shown.replace("…\n", "…").split("…")))
            assert re.search(pattern, printed := output_of(command), re.S), printed
            commands.append(command.split()[1])
    assert commands == ["app.py", "run", "app.py", "coverage", "doctor"]
