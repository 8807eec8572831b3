"""Names the unavailable pods of a degraded workload, for a blocker of a drain or a move."""

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.startup import get_pod_waiting_reasons
from rebalancer.holds import Hold, HoldReason
from rebalancer.report.text import format_truncated_list
from rebalancer.strategies.framework.cluster_state import ClusterState

_MAX_POD_NAMES = 3


def add_degradation_cause(cluster: ClusterState, pod: Pod, hold: Hold) -> Hold:
    """Returns `hold`, which names the unavailable pods of the workload of `pod` if its code is DEGRADED."""
    if hold.code is not HoldReason.DEGRADED:
        return hold
    workloads = cluster.workloads
    pods, desired_count = workloads.get_workload(pod).pods.values(), workloads.get_desired_count(pod)
    if causes := sorted(_describe_state(cluster, other) for other in pods if not workloads.is_available(other)):
        detail = f"its workload has unavailable pods ({format_truncated_list(causes, _MAX_POD_NAMES)}); fix those first"
    elif len(pods) < desired_count:
        detail = f"its workload has only {len(pods)} of {desired_count} pods; check the Events of its controller"
    else:
        return hold
    return hold._replace(detail=detail)


def _describe_state(cluster: ClusterState, pod: Pod) -> str:
    if not pod.node:
        return f"{pod.name} is Pending"
    if reasons := get_pod_waiting_reasons(pod):
        return f"{pod.name} is in {min(reasons)}"
    if not pod.is_ready:
        return f"{pod.name} is not ready"
    if not cluster.workloads.is_serving(pod):
        return f"{pod.name} is on the unready node {pod.node}"
    return f"{pod.name} is within minReadySeconds"
