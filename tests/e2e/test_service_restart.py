"""A service outlives the API server, whose watch history is lost when it restarts."""

from contextlib import closing

import pytest

from rebalancer.errors import RebalancerError
from rebalancer.runner.settings import Settings
from rebalancer.sandbox import wait_until
from rebalancer.service.leader_election import ServiceSession
from tests.support.e2e.dry_run import STOP, compute_plan
from tests.support.objects import App, Node


def test_cached_plans_match_uncached_plans_after_an_api_server_restart(cluster):
    cluster.populate([Node("n1"), Node("n2")], [App("web", ["n1"] * 4, 600)])
    dry_run_settings = Settings(dry_run=True, kubeconfig=cluster.kubeconfig)
    # The leader's pass runs during the outage and times out. The other service is idle, and keeps its watches.
    live_settings = Settings(kubeconfig=cluster.kubeconfig, request_timeout="1s", lease_duration="2s", max_evictions=0)
    with (
        closing(ServiceSession(dry_run_settings, STOP)) as idle,
        closing(ServiceSession(live_settings, STOP)) as leader,
    ):
        initial_plan = compute_plan(dry_run_settings, idle)
        compute_plan(live_settings, leader)
        with idle.use_cluster_cache() as cluster_cache:
            cache = cluster_cache.watch_cache
        cluster.control_plane.stop_apiserver()
        with pytest.raises(RebalancerError):
            compute_plan(live_settings, leader)
        cluster.control_plane.restart_apiserver()
        cluster.api.create_object(Node("n3").to_manifest())
        cluster.api.patch("/apis/apps/v1/namespaces/default/deployments/web", {"spec": {"replicas": 3}})
        wait_until("the watches to reconnect", lambda: cache.is_current)
        wait_until(
            "the plans to agree",
            lambda: (
                compute_plan(dry_run_settings, idle) == compute_plan(dry_run_settings) and len(cluster.list_pods()) == 3
            ),
        )
        assert compute_plan(dry_run_settings, idle) != initial_plan
        with idle.use_cluster_cache() as cluster_cache:
            assert cluster_cache.watch_cache is cache
        assert [node.name for node in compute_plan(live_settings, leader)[2]] == ["n1", "n2", "n3"]
