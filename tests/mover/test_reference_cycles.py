"""A live pass runs without the garbage collector, so reference counting alone must free its large objects."""

import gc
import weakref
from random import Random

import pytest

from rebalancer.mover.executor import Executor
from rebalancer.mover.live_planner import LivePlanner
from rebalancer.planner.pass_constraints import NodeSelection, PassConstraints
from tests.support.mover.invariant_checker import InvariantChecker
from tests.support.mover.memory_api import MemoryApi, run_pass
from tests.support.mover.memory_cluster import Delays
from tests.support.mover.scenarios import OPTIONS, POLICY
from tests.support.mover.stateful_cluster import StatefulCluster
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster, build_nodes

PASS_KINDS = pytest.mark.parametrize("drain", [None, NodeSelection(("n1",))], ids=["balance", "drain"])


@pytest.fixture(autouse=True)
def disable_garbage_collector():
    was_enabled = gc.isenabled()
    gc.disable()
    yield
    if was_enabled:
        gc.enable()


def run_pass_with_rebuild(drain):
    """Runs a pass during which a node is added, so that the planner is rebuilt."""
    manifests = Cluster(build_nodes(3), [App("web", ["n1"] * 6, 500)]).build_manifests()
    cluster = StatefulCluster(manifests, Delays(0.02, 0.05, 0.3, 1, 0, 0), Random(0), {})
    cluster.call_later(1, cluster.put_object, Node("n4").to_manifest())
    result = run_pass(MemoryApi(cluster, InvariantChecker(cluster)), POLICY, OPTIONS, PassConstraints(), drain)
    assert result.ending == "complete" and len(result.moves) > 1


@PASS_KINDS
def test_replaced_planner_is_freed_immediately(monkeypatch, drain):
    rebuild_planner, surviving_types = LivePlanner.rebuild_planner, []

    def rebuild_and_check(live_planner):
        planner = live_planner.current
        references = [
            weakref.ref(item) for item in (planner, planner.evaluator, planner.cluster, planner.cluster.compatibility)
        ]
        del planner
        rebuild_planner(live_planner)
        surviving_types.append([type(reference()) for reference in references if reference() is not None])

    monkeypatch.setattr(LivePlanner, "rebuild_planner", rebuild_and_check)
    run_pass_with_rebuild(drain)
    assert surviving_types and not any(surviving_types)


@PASS_KINDS
def test_executor_is_freed_when_the_pass_ends(monkeypatch, drain):
    run_executor, references = Executor.run_pass, []

    def record_and_run(executor):
        references.append(weakref.ref(executor))
        return run_executor(executor)

    monkeypatch.setattr(Executor, "run_pass", record_and_run)
    run_pass_with_rebuild(drain)
    assert [reference() for reference in references] == [None]
