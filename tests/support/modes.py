"""Running one test plain, wrapped and observing."""

import pytest

from ccs_core import CoherenceAdapterCore

LOST = ["lost-update", "stale-write"]
"""What the doctor finds of a stale write that was only observed."""

both = pytest.mark.parametrize("wrapped", [False, True], ids=["plain", "wrapped"])


def kinds(core):
    return [finding.kind for finding in core.doctor().findings]


def observing():
    return CoherenceAdapterCore("sqlite:///observed.db", observe_only=True)
