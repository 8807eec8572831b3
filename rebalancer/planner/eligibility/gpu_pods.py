"""Protects the pods that use accelerators from moves that only balance other requests."""

from typing import Any

from rebalancer.cluster.pod import Pod
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.policy.arguments import LowNodeUtilization
from rebalancer.strategies.framework.base import Strategy


def find_gpu_pod_hold(strategy: Strategy[Any], pod: Pod) -> Hold | None:
    """Returns a hold if `pod` requests an accelerator, and `strategy` balances the requests of other resources only."""
    arguments = strategy.arguments
    if not isinstance(arguments, LowNodeUtilization) or arguments.usage != "requested":
        return None
    names = strategy.cluster.accelerators.list_requested_names(pod.pod_class)
    if not names or "gpuPods" in strategy.rules.allow or not arguments.target_thresholds.keys().isdisjoint(names):
        return None
    return Hold(
        HoldReason.GPU,
        f"it requests {names[0]}, so it is not restarted only to balance other requests;"
        " add gpuPods to pods.allow to move it",
        (Setting.GPU_PODS,),
    )
