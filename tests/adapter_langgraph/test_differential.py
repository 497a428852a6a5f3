"""Generated apps, plain and wrapped, judged by what memory holds at their end."""

import os
from functools import partial

import pytest

from ccs_adapters.langgraph import coherent
from ccs_core import CoherenceAdapterCore
from tests.adapter_langgraph.apps import App

SEEDS = range(int(os.environ.get("CCS_SEEDS", "12")))


def wrong_when_wrapped(seed, **options):
    with CoherenceAdapterCore("memory://") as core:
        wrong = App(seed, partial(coherent, core=core, **options)).run()
        assert wrong or core.doctor().findings == []
        return wrong


@pytest.mark.parametrize("seed", SEEDS)
def test_a_key_that_ends_right_plain_ends_right_wrapped(seed):
    assert wrong_when_wrapped(seed) <= App(seed, lambda graph: graph).run()


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_with_merging_every_key_ends_right(seed):
    assert wrong_when_wrapped(seed, on_stale_write="merge") == set()
