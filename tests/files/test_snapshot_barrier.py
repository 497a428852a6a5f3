import pytest

from ccs_core import CoherentVolume


def test_an_older_snapshot_stops_listing_a_file_once_its_absence_is_seen(tmp_path):
    ana, bob = (CoherentVolume(tmp_path / "root", name=name) for name in ("ana", "bob"))
    bob.atomic_publish({"kept.md": "a", "gone.md": "b"})
    with ana.snapshot(prefix="") as cut:
        bob.forget("gone.md")
        assert cut.list() == ["gone.md", "kept.md"]
        with pytest.raises(FileNotFoundError):
            ana.read("gone.md")
        assert cut.list() == ["kept.md"]
