"""NodeAffinity keeps a pod on the nodes that its nodeSelector and its required node affinity select.

It prefers the nodes that match the most weight of its preferred terms.
"""

from rebalancer.cluster.api.pods import PodSpec
from rebalancer.scheduler.arrays import Indexes, Mask
from rebalancer.scheduler.nodes import NodeTable
from rebalancer.scheduler.normalization import RawScores, normalize_by_max


def filter_nodes(nodes: NodeTable, spec: PodSpec) -> Mask:
    return nodes.match_required_affinity(spec)


def score_nodes(nodes: NodeTable, spec: PodSpec, feasible: Indexes) -> RawScores | None:
    if not spec.affinity.node_affinity.preferred:
        return None
    return RawScores(nodes.sum_preferred_weights(spec)[feasible], normalize_by_max)
