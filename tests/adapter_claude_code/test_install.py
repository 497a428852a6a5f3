import json
import os
import subprocess
import sys
import sysconfig
import venv
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from ccs_adapters.claude_code.install import PORTABLE_COMMAND, hooks
from ccs_core.cli import main
from tests.adapter_claude_code.claude import Claude
from tests.support.processes import in_threads
from tests.support.systems import WINDOWS

PLUGIN = Path(__file__).parents[2] / "plugins/claude-code"
THEIRS = {
    "permissions": {"allow": ["Bash(make test)"], "deny": ["Read(.env)"]},
    "env": {"GREETING": "grüß dich"},
    "hooks": {
        "PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "./check"}]}],
        "Stop": [{"hooks": [{"type": "prompt", "prompt": "Done?"}]}],
    },
}


def ccs(project, *words):
    return CliRunner().invoke(main, ["claude-code", *words, "--project", str(project)])


@pytest.fixture
def local(project):
    (project / ".claude").mkdir()
    return project / ".claude/settings.local.json"


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_installing_keeps_what_is_there_and_can_be_repeated_and_undone(
    project, local, encoding, end
):
    text = json.dumps(THEIRS, indent=4, ensure_ascii=False) + "\n"
    local.write_bytes(original := text.replace("\n", end).encode(encoding))
    assert ccs(project, "install").exit_code == 0
    installed = json.loads(local.read_bytes())
    assert {**installed, "hooks": None} == {**THEIRS, "hooks": None}
    assert installed["hooks"]["Stop"] == THEIRS["hooks"]["Stop"]
    assert installed["hooks"]["PreToolUse"][:-1] == THEIRS["hooks"]["PreToolUse"]
    assert "Nothing to change" in ccs(project, "install").output
    ccs(project, "uninstall")
    assert local.read_bytes() == original
    assert not (project / ".claude/settings.json").exists()


def test_shared_moves_the_hooks_and_patterns_stay_until_they_are_replaced(project, local):
    ccs(project, "install", "--managed", "notes/**", "--folder", "~/auto")
    ccs(project, "install", "--shared")
    assert json.loads(local.read_text()) == {}
    shared = json.loads((project / ".claude/settings.json").read_text())
    assert shared == {"hooks": hooks(PORTABLE_COMMAND)}
    config = json.loads((project / ".claude/ccs.json").read_text())
    assert config == {"managed": ["notes/**"], "folders": ["~/auto"]}


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ('{"a": 1,\n // note\n}', (), "line 2"),
        ("[]", (), "JSON object"),
        ('{"hooks": {"Stop": {}}}', (), "each event to a list"),
        ("{}", ("--managed", "../x"), "start from the root"),
    ],
)
def test_on_bad_input_nothing_is_written(project, local, content, options, cause):
    local.write_text(content)
    result = ccs(project, "install", *options)
    assert result.exit_code == 2
    assert cause in result.output
    assert (os.listdir(local.parent), local.read_text()) == ([local.name], content)


def run_hooks(settings, project, event):
    """As Claude Code does: in a shell unless it has `args`, with the event on its stdin."""
    (group,) = settings["hooks"][event["hook_event_name"]]
    assert "matcher" not in group or event["tool_name"] in group["matcher"].split("|")
    (hook,) = group["hooks"]
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [hook["command"], *hook["args"]] if "args" in hook else hook["command"],
        shell="args" not in hook,
        cwd=project,
        env={**os.environ, "PATH": path},
        input=json.dumps(event, ensure_ascii=False).encode(),
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout) if done.stdout else None


def test_two_conversations_race_through_the_installed_command(project, local):
    (project / "json.py").write_text("raise SystemExit('the project shadowed a module')")
    ccs(project, "install")
    send = partial(run_hooks, json.loads(local.read_text()), project)
    ana, ben = (Claude(project, name, send=send, batches=False) for name in ("ana", "ben"))
    in_threads(ana.read, ben.read)
    denials = in_threads(lambda: ana.write("ana é\n"), lambda: ben.write("ben é\n"))
    assert denials.count(None) == 1
    assert (project / "CLAUDE.md").read_text("utf-8") == ("ben é\n" if denials[0] else "ana é\n")


def test_the_command_runs_from_a_path_with_spaces(project, local, tmp_path):
    venv.create(home := tmp_path / "Jane Doe's (é)")
    (packages,) = home.rglob("site-packages")
    (packages / "ours.pth").write_text("\n".join(filter(os.path.isdir, sys.path)))
    python = home / ("Scripts/python.exe" if WINDOWS else "bin/python")
    subprocess.run(
        [python, "-m", "ccs_core.cli", "claude-code", "install"], cwd=project, check=True
    )
    settings = json.loads(local.read_bytes())
    assert "Jane Doe" in settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    claude = Claude(project, "ana", send=partial(run_hooks, settings, project), batches=False)
    assert "you have not read it" in claude.write("blind")


@pytest.mark.parametrize("folder", ["C:/Users/Jane Doe", "C:/R&D", "C:/O'Neil", "C:/py(3)"])
def test_no_shell_sees_a_windows_path_that_needs_quotes(project, local, monkeypatch, folder):
    """PowerShell would take a quoted first word for a string, and only print it."""
    monkeypatch.setattr(sys, "executable", f"{folder}/python.exe")
    ccs(project, "install")
    (hook,) = json.loads(local.read_bytes())["hooks"]["PreToolUse"][0]["hooks"]
    assert (hook["command"], hook["args"][-1]) == (sys.executable, "ccs_adapters.claude_code")
    assert "Nothing to change" in ccs(project, "install").output
    ccs(project, "uninstall")
    assert json.loads(local.read_bytes()) == {}


def test_the_plugin_has_the_same_hooks_and_they_run(project):
    settings = json.loads((PLUGIN / "hooks/hooks.json").read_text())
    assert settings == {"hooks": hooks(PORTABLE_COMMAND)}
    assert json.loads((PLUGIN / ".claude-plugin/plugin.json").read_text())["name"] == "ccs-memory"
    claude = Claude(project, "ana", send=partial(run_hooks, settings, project), batches=False)
    assert "you have not read it" in claude.write("blind")


def test_a_hook_imports_nothing_but_the_standard_library_and_the_core(project):
    script = """if True:
        import sys
        before = set(sys.modules)
        from ccs_adapters.claude_code.hook import main
        main()
        packages = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*packages - sys.stdlib_module_names)
    """
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Read"}
    event["tool_input"] = {"file_path": str(project / "CLAUDE.md")}
    found = subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps(event).encode()
    )
    assert sorted(found.split()) == [b"ccs_adapters", b"ccs_core"]
    assert (project / ".ccs/ledger.db").exists()


@pytest.mark.parametrize("given", ["", "[]", "{"])
def test_input_that_is_no_event_is_an_error_that_blocks_nothing(given):
    result = CliRunner().invoke(main, ["claude-code", "hook"], input=given)
    assert result.exit_code == 1
    assert "not a JSON event" in result.output
