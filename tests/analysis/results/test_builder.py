import gc
import weakref

from rebalancer.analysis.results.builder import ResultBuilder
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from tests.support.objects import App
from tests.support.planner.clusters import BUILT_IN, Cluster, build_nodes


def test_the_builder_does_not_keep_the_initial_cluster_state_alive():
    snapshot = Cluster(build_nodes(2), [App("web", ["n1"])]).build_snapshot()
    arguments = (snapshot, Policy.model_validate(BUILT_IN), PassConstraints())
    planner = Planner(*arguments)
    builder, cluster_reference = ResultBuilder(planner, "built-in", dry_run=False), weakref.ref(planner.cluster)
    planner = Planner(*arguments)
    gc.collect()
    assert cluster_reference() is None
    assert [node.pods_before for node in builder.build_result(planner, []).nodes] == [1, 0]
