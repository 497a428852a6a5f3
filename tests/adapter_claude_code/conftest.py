import pytest


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = tmp_path / "my project"
    project.mkdir()
    (project / "CLAUDE.md").write_text("one\n")
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(project))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    return project
