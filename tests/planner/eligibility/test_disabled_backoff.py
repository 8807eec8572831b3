"""A stored timestamp can be slightly ahead of the next pass's clock, because of rounding or clock skew."""

import pytest

from rebalancer.cluster.history import Backoff, History
from tests.support.objects import App
from tests.support.planner.clusters import NOW, Cluster, build_nodes, build_policy

WORKLOAD_KEY = "default/Deployment/web"


@pytest.mark.parametrize("skew_seconds", [0.4, 30])
def test_zero_rest_and_backoff_hold_no_pod_even_if_the_history_is_ahead_of_the_clock(skew_seconds):
    timestamp = NOW + skew_seconds
    history = History({WORKLOAD_KEY: timestamp}, {WORKLOAD_KEY: Backoff(timestamp, 1, "it bounced")})
    cluster = Cluster(build_nodes(2), [App("web", ["n1", "n1"], 100)], history=history)
    assert set(cluster.plan_pass(build_policy("RemoveDuplicates")).held.values()) == {"backing-off"}
    assert len(cluster.plan_pass(build_policy("RemoveDuplicates", moves={"rest": 0, "backoff": 0})).moved) == 1
