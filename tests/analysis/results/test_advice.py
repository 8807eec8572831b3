"""Advice on requests that are far below what pods use."""

import pytest
from msgspec.structs import replace

from rebalancer.analysis.results.advice import build_advice
from rebalancer.cluster.quantities import MEMORY, MIB
from rebalancer.moves.record import PassRecord
from rebalancer.policy.schema import Policy
from rebalancer.strategies.framework.cluster_state import ClusterState
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes


@pytest.mark.parametrize("resized_index", [0, 1])
def test_among_replicas_with_equal_usage_the_highest_request_is_evaluated(resized_index):
    app = App("web", ["n1", "n2"], 10, memory=16, usage=(10, 1500))
    snapshot = Cluster(build_nodes(2), [app], measured=True).build_snapshot()
    assert [item.kind for item in build_advice(ClusterState(snapshot, Policy(), PassRecord()))] == ["low-request"]

    pod = list(snapshot.pods.values())[resized_index]
    resources = pod.pod_class.resources
    pod.pod_class = replace(
        pod.pod_class, resources=resources._replace(requests=resources.requests | {MEMORY: 1500 * MIB})
    )
    assert build_advice(ClusterState(snapshot, Policy(), PassRecord())) == []
