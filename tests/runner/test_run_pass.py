"""The garbage collector is disabled during a pass, so reference counting alone must free its planner."""

import gc
import threading

import pytest

from rebalancer.runner.run_pass import run_pass
from rebalancer.runner.settings import Settings
from rebalancer.scheduler.placement import Placement
from tests.support.documents import FIXTURE_DIRECTORY


def count_placements():
    return sum(type(item) is Placement for item in gc.get_objects())


@pytest.mark.parametrize(
    "policy",
    ["default", "bin-packing", FIXTURE_DIRECTORY / "policies/all-strategies.yaml"],
    ids=["default", "bin-packing", "all"],
)
def test_a_dry_run_frees_its_placement_without_the_garbage_collector(policy):
    settings = Settings(snapshot=FIXTURE_DIRECTORY / "cluster.json", policy=policy)
    gc.disable()
    try:
        initial_count = count_placements()
        assert run_pass(settings, threading.Event()).moves
        assert count_placements() == initial_count
    finally:
        gc.enable()
