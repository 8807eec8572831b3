"""TaintToleration keeps a pod off nodes with a NoSchedule or NoExecute taint that it does not tolerate.

It prefers the nodes with the fewest such PreferNoSchedule taints, which is what steering relies on.
"""

from rebalancer.cluster.api.pods import PodSpec
from rebalancer.scheduler.arrays import Indexes, Mask
from rebalancer.scheduler.nodes import SOFT_EFFECT, STEERING, NodeTable
from rebalancer.scheduler.normalization import RawScores, normalize_by_max_reversed
from rebalancer.scheduler.taints import tolerates_taint


def filter_nodes(nodes: NodeTable, spec: PodSpec) -> Mask:
    return nodes.match_tolerations(spec.tolerations)


def score_nodes(nodes: NodeTable, spec: PodSpec, feasible: Indexes, steered: Mask | None) -> RawScores | None:
    """Scores the nodes as if the `steered` ones had the steering taint. None if no node has a soft taint."""
    if steered is None and not nodes.has_soft_taints:
        return None
    taints = nodes.count_untolerated_taints(spec.tolerations, (SOFT_EFFECT,))
    if steered is not None and not tolerates_taint(spec.tolerations, STEERING):
        taints = taints + steered
    return RawScores(taints[feasible], normalize_by_max_reversed)
