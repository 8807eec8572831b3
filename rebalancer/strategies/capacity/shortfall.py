"""Describes the capacity that a pod lacks, for holds that say what to add."""

from collections.abc import Mapping

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.quantities import PODS, format_amount
from rebalancer.cluster.usage import QUERY_RESOURCE
from rebalancer.holds import Hold, HoldReason
from rebalancer.report.text import pluralize
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.scheduler.filter_keys import FIT
from rebalancer.scheduler.model import SchedulingSimulation
from rebalancer.scheduler.nodes import NodeTable
from rebalancer.scheduler.placement import Placement
from rebalancer.strategies.framework.cluster_state import ClusterState


def describe_smallest_deficit(nodes: NodeTable, among: Mask, deficits: Mapping[str, FloatArray]) -> str:
    """Returns a phrase such as "the closest fit, n2, lacks 250m of cpu". `deficits` is by resource, and is not positive
    where the pod fits.
    """
    positive_deficits = {name: np.maximum(amounts, 0) * among for name, amounts in deficits.items()}
    distance = sum(
        (deficit / max(deficit.max(), 1) for deficit in positive_deficits.values()), np.where(among, 0, np.inf)
    )
    node = int(distance.argmin())
    missing = " and ".join(
        _format_deficit(name, deficit[node]) for name, deficit in positive_deficits.items() if deficit[node]
    )
    return f"the closest fit, {nodes.names[node]}, lacks {missing}"


def _format_deficit(resource: str, amount: float) -> str:
    if resource == PODS:
        return f"capacity for {pluralize(int(np.ceil(amount)), 'pod')}"
    if resource == QUERY_RESOURCE:
        return f"about {amount / 1000:.2g} cores' worth of {resource}"
    return f"{format_amount(resource, amount)} of {resource}"


def filter_ignoring_resources(simulation: SchedulingSimulation, among: Mask) -> Mask:
    """Returns the `among` nodes that pass every filter of `simulation` except NodeResourcesFit."""
    for key, mask in simulation.filters.items():
        among = among if key.plugin == FIT else among & mask
    return among


def describe_request_deficit(placement: Placement, pod_class: PodClass, among: Mask) -> str:
    """Returns a clause that names the smallest deficit of the `among` nodes for `pod_class`, or "" if it fits on one of
    them.
    """
    allocatable, requests = placement.nodes.allocatable, pod_class.resources.requests
    deficits = {name: placement.requested[name] + amount - allocatable[name] for name, amount in requests.items()}
    has_deficit = np.any([deficit > 0 for deficit in deficits.values()], axis=0)
    return (
        f"; {describe_smallest_deficit(placement.nodes, among, deficits)}"
        if among.any() and has_deficit[among].all()
        else ""
    )


def explain_pending_pod(cluster: ClusterState, pending_pod: Pod) -> Hold:
    """Returns the hold that says why `pending_pod` is unschedulable, and what to change."""
    spec, all_nodes = pending_pod.pod_class.spec, cluster.nodes.all_nodes
    if not cluster.has_known_scheduler(pending_pod):
        return Hold(
            HoldReason.UNKNOWN_SCHEDULER,
            f"it is Pending until {spec.scheduler_name} schedules it; check that scheduler",
        )
    if spec.scheduling_gates:
        return Hold(HoldReason.PINNED, "it is Pending until its scheduling gates are removed")
    if not cluster.is_predictable(pending_pod):
        code = HoldReason.DEVICE_CLAIM if spec.resource_claims else HoldReason.UNREADABLE_VOLUME
        kind = "ResourceClaims" if spec.resource_claims else "PersistentVolumeClaims"
        return Hold(code, f"it is Pending, and the nodes that can satisfy its {kind} are unknown; check their status")
    simulation = cluster.scheduler.simulate_scheduling(pending_pod.pod_class, pending_pod.uid)
    missing = describe_request_deficit(
        cluster.placement, pending_pod.pod_class, filter_ignoring_resources(simulation, all_nodes)
    )
    filters = ", ".join(simulation.get_rejections())
    detail = f"it is Pending, since every node fails the scheduler's filters: {filters}{missing}"
    if missing:
        return Hold(HoldReason.NO_CAPACITY, f"{detail}; add capacity")
    return Hold(HoldReason.PINNED, f"{detail}; relax its placement rules, or add a node that meets them")
