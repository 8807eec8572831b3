"""Builds a move with the real planner, and its replacement pod in each state."""

from msgspec.structs import replace

from rebalancer.cluster.api.pods import PodCondition, PodStatus
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes, build_policy

RECREATE = {"workload_spec": {"strategy": {"type": "Recreate"}}}


def build_duplicates_cluster(replicas=2, **fields):
    """Returns a cluster in which all pods of `web` are on n1, and n2 is the only other node."""
    return Cluster(build_nodes(2), [App("web", ["n1"] * replicas, 100, **fields)])


def build_planner(cluster, **settings):
    return Planner(
        cluster.build_snapshot(), Policy.model_validate(build_policy("RemoveDuplicates", **settings)), PassConstraints()
    )


def build_move(**fields):
    return build_planner(build_duplicates_cluster(**fields)).find_next_move()


def build_ready_replacement(move, node="n2", name="new"):
    return replace(move.pod, name=name, uid=name, node=node)


def build_starting_replacement(move, node="n2", name="new"):
    return replace(build_ready_replacement(move, node, name), ready_since=None, status=PodStatus(phase="Pending"))


def build_unschedulable_replacement(move, nominated=""):
    condition = PodCondition(type="PodScheduled", status="False", reason="Unschedulable")
    status = PodStatus(phase="Pending", conditions=(condition,), nominated_node_name=nominated)
    return replace(build_starting_replacement(move, ""), status=status)
