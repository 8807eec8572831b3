"""Replicas share a cached result of the protections, which must not apply to a replica that differs."""

import pytest
from msgspec.structs import replace

from rebalancer.cluster.api.meta import PresenceMarker
from rebalancer.cluster.well_known import DO_NOT_DISRUPT, SAFE_TO_EVICT
from rebalancer.moves import events
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.sandbox.objects import build_manifest
from tests.support.objects import App
from tests.support.planner.clusters import NOW, Cluster, build_nodes, build_policy


def build_snapshot(namespace_annotations):
    namespace = build_manifest("v1", "Namespace", "default", metadata={"annotations": namespace_annotations})
    return Cluster(build_nodes(3), [App("web", ["n1", "n2"], 100)], [namespace]).build_snapshot()


def build_planner(snapshot):
    policy = Policy.model_validate(build_policy("RemoveDuplicates", pods={"minAge": "5m"}))
    return Planner(snapshot, policy, PassConstraints(own_pod_name="own"))


def get_hold_reason(planner, pod):
    hold = planner.evaluator.protections.find_hold_cached(planner.active_strategies[0], pod)
    return hold and hold.code


@pytest.mark.parametrize(
    ("namespace_annotations", "get_changes", "expected"),
    [
        ({}, lambda pod: {"annotations": {SAFE_TO_EVICT: "false"}}, "annotation"),
        ({}, lambda pod: {"started_at": NOW - 10}, "young"),
        ({}, lambda pod: {"name": "own"}, "excluded"),
        (
            {},
            lambda pod: {"status": replace(pod.status, extended_resource_claim_status=PresenceMarker())},
            "device-claim",
        ),
        ({DO_NOT_DISRUPT: "30m"}, lambda pod: {"started_at": NOW - 600}, "annotation"),
    ],
)
def test_a_replica_that_differs_bypasses_the_cache(namespace_annotations, get_changes, expected):
    snapshot = build_snapshot(namespace_annotations)
    unchanged_pod, changed_pod = snapshot.pods.values()
    changed_pod = replace(changed_pod, **get_changes(changed_pod))
    for pods, reasons in (
        ((unchanged_pod, changed_pod), [None, expected]),
        ((changed_pod, unchanged_pod), [expected, None]),
    ):
        planner = build_planner(snapshot)
        assert [get_hold_reason(planner, pod) for pod in pods] == reasons


def test_an_event_clears_the_cache():
    snapshot = build_snapshot({})
    planner, pod = build_planner(snapshot), next(iter(snapshot.pods.values()))
    assert get_hold_reason(planner, pod) is None
    snapshot.objects = build_snapshot({SAFE_TO_EVICT: "false"}).objects
    planner.handle_event(events.PodsChanged([]))
    assert get_hold_reason(planner, pod) == "annotation"
