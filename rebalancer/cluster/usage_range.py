"""The minimum and the maximum of several samples of one usage source."""

from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.quantities import Amounts
from rebalancer.cluster.usage import Usage


def merge_sample(usage: Usage, sample: Usage) -> Usage:
    """Returns the maximum of `usage` and `sample`, with their minimum as `sustained`.

    Only the nodes and pods in `usage` are merged. One that `sample` lacks is unchanged.
    """
    sustained = usage.sustained or usage

    def merge_usage(previous: Usage, select: Callable[[int, int], int]) -> Usage:
        nodes = _merge_amounts(previous.nodes, sample.nodes, select)
        return replace(previous, nodes=nodes, pods=_merge_amounts(previous.pods, sample.pods, select))

    return replace(merge_usage(usage, max), sustained=merge_usage(sustained, min))


def _merge_amounts(
    previous: Mapping[str, Amounts], sampled: Mapping[str, Amounts], select: Callable[[int, int], int]
) -> dict[str, Amounts]:
    return {
        key: {name: select(amount, sampled[key].get(name, amount)) for name, amount in amounts.items()}
        if key in sampled
        else amounts
        for key, amounts in previous.items()
    }


def revert_moves(sample: Usage, previous: Usage, moved_pods: Iterable[Pod], replacements: Iterable[Pod]) -> None:
    """Changes `sample` in place to the usage that it would show if `moved_pods` were still on their nodes.

    The planner adds a pass's moves to the sampled usage, so a sample that includes them would count them twice.
    A moved pod that is no longer in `sample` is assumed to use as much as in `previous`.
    """

    def add_to_node(node: str, amounts: Amounts, sign: int) -> None:
        node_usage = sample.nodes.get(node, {})
        for name in node_usage:
            node_usage[name] = max(0, node_usage[name] + sign * amounts.get(name, 0))

    # Replacements come first, since a StatefulSet's replacement has the key of the moved pod.
    for pod in replacements:
        add_to_node(pod.node, sample.pods.pop(pod.key, {}), -1)
    for pod in moved_pods:
        if sample.pods.pop(pod.key, None) is None:
            add_to_node(pod.node, previous.pods.get(pod.key, {}), 1)
