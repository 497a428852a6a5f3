"""Run an exported incident again, offline, with at most a few parts of the user's code live."""

from ccs_core.diagnose.replay.model import Operation, Replay, Step
from ccs_core.diagnose.replay.player import replay

__all__ = ["Operation", "Replay", "Step", "replay"]
