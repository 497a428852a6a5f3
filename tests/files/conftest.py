import pytest

from ccs_core import CoherentVolume


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def notes(root):
    (root / "notes.md").write_bytes(b"one\n")
    return root / "notes.md"


@pytest.fixture
def ana(root):
    return CoherentVolume(root, name="ana")


@pytest.fixture
def ben(root):
    return CoherentVolume(root, name="ben")
