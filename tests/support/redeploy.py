"""What can happen to a ledger between two runs of one conversation."""

import shutil
from pathlib import Path

from ccs_core import CoherenceAdapterCore

FATES = ["replaced", "restored"]


class Deployment:
    """A ledger with a backup, which was taken after `seed` had written to it."""

    def __init__(self, seed):
        self._seed = seed
        self.core = self._open("first.db")
        self.back_up()

    def back_up(self):
        self.core.close()
        shutil.copy("first.db", "backup.db")
        self.core = CoherenceAdapterCore("sqlite:///first.db")

    def _open(self, name):
        core = CoherenceAdapterCore(f"sqlite:///{name}")
        self._seed(core)
        return core

    def restart(self, fate="kept"):
        self.core.close()
        if fate == "replaced":
            self.core = self._open("second.db")
        else:
            name = "backup.db" if fate == "restored" else Path(self.core.url).name
            self.core = CoherenceAdapterCore(f"sqlite:///{name}")
        return self.core


def seed_plan(core):
    core.agent("setup").write("plan", "first plan")


def warnings_of_a_lost_view(caplog):
    return [r for r in caplog.records if r.name == "ccs" and "CCS_URL" in r.getMessage()]
