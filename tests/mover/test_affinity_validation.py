"""A pod with a required podAffinity for the old pod arrives after the move was planned."""

import pytest

from rebalancer.cluster.well_known import DETACHED, HOSTNAME
from rebalancer.mover.live_planner import LivePlanner
from rebalancer.moves.events import PodDetached, PodsChanged
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from tests.support.mover.move_fixtures import RECREATE
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    ZONE,
    Cluster,
    build_low_utilization,
    build_policy,
    build_unmovable_pod,
    merge_patch,
)

OWNER = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "cache", "uid": "cache", "controller": True}
DETACH_PATCH = {
    "metadata": {"annotations": {DETACHED: "cache-set/cache-set/pod-template-hash=set"}, "ownerReferences": [OWNER]}
}
STAGES = pytest.mark.parametrize("stage", ["evicting first", "detaching", "evicting a detached pod"])


def validate_after_arrival(stage, topology_key):
    """Plans to move cache-0 from n1 to n2 in the same zone, binds its dependent to n1, and returns the move's hold."""
    nodes = [Node("n1", zone="a"), Node("n2", zone="a"), Node("n3", zone="b")]
    cache = App("cache", ["n1", "n3"], 1000, **(RECREATE if stage == "evicting first" else {}))
    apps = [cache, build_unmovable_pod("n1", 1500), build_unmovable_pod("n3", 500)]
    snapshot = Cluster(nodes, apps).build_snapshot()
    planner = LivePlanner(
        Planner(snapshot, Policy.model_validate(build_policy(build_low_utilization())), PassConstraints())
    )
    move = planner.find_next_move()
    assert (move.pod.name, move.destination) == ("cache-0", "n2")

    terms = [{"topologyKey": topology_key, "labelSelector": {"matchLabels": {"app": "cache"}}}]
    spec = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}
    cluster = Cluster(nodes, [*apps, App("web", ["n1"], 0, pod_spec=spec)])
    manifests = {item["metadata"]["name"]: item for item in cluster.build_manifests()}
    changed_pods = [manifests["web-0"]]
    if stage == "evicting a detached pod":
        planner.handle_event(PodDetached(move))
        replacement_patch = {"metadata": {"name": "new", "uid": "new"}, "spec": {"nodeName": "n2"}}
        changed_pods += [merge_patch(manifests["cache-0"], patch) for patch in (DETACH_PATCH, replacement_patch)]
    pods = cluster.build_snapshot(changed_pods).pods
    snapshot.pods.update(pods)
    planner.handle_event(PodsChanged(list(pods)))
    # The dependent raises the score of n1, so only a steering taint sends the replacement to n2.
    return planner.validator.find_hold(move, snapshot.pods[move.pod.uid], snapshot.pods.get("new"), {"n1"})


@STAGES
def test_move_out_of_the_topology_domain_is_held(stage):
    assert "required podAffinity of default/web-0" in validate_after_arrival(stage, HOSTNAME).detail


@STAGES
def test_move_within_the_topology_domain_continues(stage):
    assert validate_after_arrival(stage, ZONE) is None
