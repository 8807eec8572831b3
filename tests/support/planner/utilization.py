"""Builds clusters for tests of utilization thresholds, in which each app has a second replica on a cordoned node."""

from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    Cluster,
    build_nodes,
    build_unmovable_pod,
)


def build_two_replica_app(name, cpu, **fields):
    """Returns an `App` with one replica on n1 and one on the cordoned node `far`."""
    return App(name, ["n1", "far"], cpu, **fields)


def build_cluster(*apps, node_count=2, **fields):
    cordoned_node = Node("far", cpu=64000, memory=256000, cordoned=True)
    return Cluster([*build_nodes(node_count), cordoned_node], [*apps, build_unmovable_pod("far", 16000)], **fields)
