"""A service lists the cluster once. Its later plans, from the cache, must equal those from a new list."""

import re
from contextlib import closing
from functools import partial

import pytest

from rebalancer.errors import LeaseHeldError
from rebalancer.runner.run_pass import run_pass
from rebalancer.runner.settings import Settings
from rebalancer.sandbox import wait_until
from rebalancer.sandbox.api import get_pod_path
from rebalancer.service.leader_election import ServiceSession
from tests.support.e2e.dry_run import STOP, compute_plan
from tests.support.e2e.fault_proxy import ALWAYS, POD_LIST, POD_WATCH, FaultProxy, expire_watch
from tests.support.objects import App, Node


def shorten_watch_timeout(watch):
    watch.path = re.sub(r"timeoutSeconds=\d+", "timeoutSeconds=1", watch.path)
    watch.relay_response()


def test_cached_plans_match_uncached_plans_after_each_change_and_only_a_410_causes_a_relist(cluster):
    cluster.populate([Node("n1"), Node("n2")], [App("web", ["n1"] * 4, 600), App("api", ["n1", "n2"], 300)])
    api, deployment = cluster.api, "/apis/apps/v1/namespaces/default/deployments/web"
    changes = [
        lambda: None,
        partial(api.create_object, Node("n3").to_manifest()),
        lambda: api.delete(get_pod_path(cluster.list_pods("api")[0])),
        partial(api.patch, "/api/v1/nodes/n2", {"spec": {"unschedulable": True}}),
        partial(api.patch, deployment, {"spec": {"replicas": 3}}),
        partial(api.create_object, App("web", [], budgets=[{"maxUnavailable": 0}]).build_disruption_budgets()[0]),
    ]
    uncached_settings = Settings(dry_run=True, kubeconfig=cluster.kubeconfig)
    with FaultProxy(cluster.control_plane) as proxy:
        settings = Settings(dry_run=True, kubeconfig=proxy.kubeconfig)
        short_watches = proxy.add_rule(POD_WATCH, shorten_watch_timeout, ALWAYS)
        with closing(ServiceSession(settings, STOP)) as session:

            def are_plans_equal():
                return compute_plan(settings, session) == compute_plan(uncached_settings)

            assert compute_plan(settings, session)[0]
            for change in changes:
                change()
                cluster.wait_until_stable()
                wait_until("the plans to agree", are_plans_equal)
            wait_until("the watch to be renewed", lambda: short_watches.hit_count > 1)
            assert proxy.count_requests(POD_LIST) == 1
            proxy.add_rule(POD_WATCH, expire_watch)
            short_watches.max_hits = 0
            wait_until("pods to be listed again", lambda: proxy.count_requests(POD_LIST) == 2)
            api.patch(deployment, {"spec": {"replicas": 5}})
            cluster.wait_until_stable()
            wait_until("the plans to agree", are_plans_equal)


def test_a_standby_lists_nothing_and_takes_over_when_the_leader_stops(cluster):
    cluster.populate([Node("n1")])
    with FaultProxy(cluster.control_plane) as proxy:
        leader_settings, standby_settings = (
            Settings(kubeconfig=kubeconfig) for kubeconfig in (cluster.kubeconfig, proxy.kubeconfig)
        )
        with closing(ServiceSession(standby_settings, STOP)) as standby:
            with closing(ServiceSession(leader_settings, STOP)) as leader:
                compute_plan(leader_settings, leader)
                with pytest.raises(LeaseHeldError, match="another replica"):
                    compute_plan(standby_settings, standby)
                assert (proxy.count_requests(POD_LIST), cluster.run_command("--once").code) == (0, 0)
            assert run_pass(standby_settings, STOP, session=standby).ending == "complete"
