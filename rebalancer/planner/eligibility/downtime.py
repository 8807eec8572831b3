"""Prevents outages: a workload's last serving pod is evicted first only if downtime has been explicitly allowed."""

from rebalancer.cluster.owners import list_owners
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.virtual_machines import allows_live_migration
from rebalancer.cluster.well_known import ALLOW_DOWNTIME, is_truthy
from rebalancer.cluster.workloads import is_unmanaged
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.planner.eligibility.workload_checks import DEGRADED
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.strategies import drain
from rebalancer.strategies.framework.cluster_state import ClusterState

_ACCEPT_OUTAGE = "add a replica, or set moves.lastReplica to evict to accept the outage"


def find_outage_hold(
    cluster: ClusterState, constraints: PassConstraints, pod: Pod, surge_hold: Hold | None = None
) -> Hold | None:
    """Returns a hold if evicting `pod` now would leave its workload with no serving pod, and downtime is not allowed.

    `surge_hold` is the reason that the pod can't surge. It changes the hold's message, and never the decision.
    """
    if not causes_outage(cluster, constraints, pod) or is_downtime_accepted(cluster, constraints, pod):
        return None
    if cluster.workloads.get_desired_count(pod) > 1:
        return DEGRADED
    advice = drain.ACCEPT_OUTAGE_ADVICE if constraints.drain else _ACCEPT_OUTAGE
    if constraints.move_request:
        advice = "add a replica, or delete the pod to accept the outage"
    if surge_hold is None:
        return Hold(HoldReason.LAST_REPLICA, f"it is the only replica; {advice}", (Setting.EVICT_LAST_REPLICA,))
    if surge_hold.code is HoldReason.DISRUPTION_BUDGET:  # Allowing downtime would not remove this hold.
        return surge_hold
    detail = f"it is the only replica, and can't surge because {surge_hold.detail}; {advice}"
    return Hold(surge_hold.code, detail, (*surge_hold.settings, Setting.EVICT_LAST_REPLICA))


def causes_outage(cluster: ClusterState, constraints: PassConstraints, pod: Pod) -> bool:
    """Returns whether evicting `pod` now may leave its workload with no serving pod.

    Unless downtime is accepted, the mover evicts a virtual machine's pod only if that starts a live migration.
    """
    if not is_last_serving_pod(cluster, pod):
        return False
    return not allows_live_migration(pod) or is_downtime_accepted(cluster, constraints, pod)


def is_last_serving_pod(cluster: ClusterState, pod: Pod) -> bool:
    """Returns whether `pod` is ready on a ready node, and no other pod of its workload is.

    Pods that are being moved do not count.
    """
    workloads = cluster.workloads
    if not workloads.is_serving(pod):
        return False
    workload = workloads.get_workload(pod)
    indexed_pod = workload.pods.get(pod.uid)
    return workload.ready_count <= (indexed_pod is not None and workloads.is_serving(indexed_pod))


def is_downtime_accepted(cluster: ClusterState, constraints: PassConstraints, pod: Pod) -> bool:
    """Returns whether the policy allows downtime for `pod` or, in a drain, --allow-downtime or an annotation does."""
    if constraints.move_request:
        return False
    if cluster.policy.moves.last_replica == "evict" or is_force_evicted(cluster, constraints, pod):
        return True
    if not constraints.drain:
        return False
    owner_annotations = [owner.metadata.annotations for owner in list_owners(cluster.snapshot, pod.pod_class)[-1:]]
    return constraints.drain_options.allow_downtime or any(
        is_truthy(annotations.get(ALLOW_DOWNTIME)) for annotations in (pod.annotations, *owner_annotations)
    )


def is_force_evicted(cluster: ClusterState, constraints: PassConstraints, pod: Pod) -> bool:
    """Returns whether a drain with --force evicts `pod`, which no controller would replace."""
    return constraints.drain_options.force and pod.is_live and is_unmanaged(cluster.snapshot, pod.pod_class)
