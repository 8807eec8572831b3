"""The input of strategies: the cluster as planned so far, and the role of each node."""

from functools import cached_property

from rebalancer.cluster import well_known
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.selectors import from_labels
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.moves.record import PassRecord
from rebalancer.policy.schema import Policy
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.model import Scheduler
from rebalancer.scheduler.nodes import is_karpenter_node, is_ready
from rebalancer.scheduler.placement import Placement
from rebalancer.scheduler.volumes import find_unreadable_claim
from rebalancer.strategies.capacity.accelerators import Accelerators
from rebalancer.strategies.capacity.pending import fits_empty_node
from rebalancer.strategies.capacity.spot import SpotNodes
from rebalancer.strategies.framework.compatibility import NodeCompatibility

PACKING_SCHEDULER = "gke.io/optimize-utilization-scheduler"
"""GKE gives new pods this scheduler under its autoscaling profile of that name."""
_KARPENTER_PROVISIONING_SECONDS = 900
"""Karpenter deletes a NodeClaim whose node has not registered after this time."""


class ClusterState:
    """The placement, the scheduler model and the policy that a planner and all its strategies share."""

    def __init__(
        self, snapshot: Snapshot, policy: Policy, record: PassRecord, placement: Placement | None = None
    ) -> None:
        """Builds the state of `snapshot`. `placement` is the snapshot's existing placement, if there is one."""
        self.snapshot, self.policy, self.record = snapshot, policy, record
        self.placement = placement or Placement(snapshot)
        self.nodes = nodes = self.placement.nodes
        self.workloads = self.placement.workloads
        self.is_scoring_known = "scoring" in policy.scheduler.model_fields_set
        """Whether the policy or the pods state the scheduler's scoring strategy.

        Otherwise it is detected from placements.
        """
        self.is_most_allocated = policy.scheduler.scoring == "MostAllocated"
        if not self.is_scoring_known:
            pod_classes = (
                pod_class for workload in self.workloads.list_workloads() for pod_class in workload.pod_class_counts
            )
            self.is_scoring_known = any(pod_class.spec.scheduler_name == PACKING_SCHEDULER for pod_class in pod_classes)
            self.is_most_allocated = self.is_scoring_known or self.packing_evidence > 0
        self.scheduler = self._create_scheduler(self.is_most_allocated)

        self.selected = nodes.match_selector(policy.node_selector)
        self.ready = nodes.create_mask(map(is_ready, nodes.nodes))
        deleting = nodes.create_mask(node.metadata.deletion_timestamp for node in nodes.nodes)
        self.departing = deleting | nodes.match_taint_keys(well_known.DEPARTURE_TAINTS)
        self.virtual = nodes.no_nodes
        for key, value in well_known.VIRTUAL_NODE_LABELS.items():
            self.virtual = self.virtual | nodes.match_selector(from_labels({key: value}))
        self.sources = self.selected & self.ready
        """The nodes that pods may be moved off."""
        self.schedulable = self.ready & ~(nodes.cordoned | self.departing | self.virtual)
        self.destinations = self.schedulable & self.selected
        self.compatibility = NodeCompatibility(snapshot, nodes)
        self.spot_nodes, self.accelerators = SpotNodes(self.placement), Accelerators(self.placement)

    @property
    def packing_evidence(self) -> int:
        observed = self.record.packing_evidence
        return self.snapshot.history.packing_evidence if observed is None else observed

    @cached_property
    def other_scheduler(self) -> Scheduler:
        """The model with the other scoring strategy: MostAllocated for LeastAllocated, and the reverse."""
        return self._create_scheduler(not self.is_most_allocated)

    def _create_scheduler(self, is_most_allocated: bool) -> Scheduler:
        return Scheduler(self.placement, is_most_allocated, self.policy.scheduler.percentage_of_nodes_to_score)

    def get_node_index(self, pod: Pod) -> int | None:
        """Returns the index of the node of `pod`, or None if the pod is unbound or its node was deleted."""
        return self.nodes.index.get(pod.node)

    def is_on_source(self, pod: Pod) -> bool:
        node = self.get_node_index(pod)
        return node is not None and bool(self.sources[node])

    def has_known_scheduler(self, pod: Pod) -> bool:
        return pod.pod_class.spec.scheduler_name in (
            "default-scheduler",
            PACKING_SCHEDULER,
            *self.policy.scheduler.names,
        )

    def is_predictable(self, pending: Pod) -> bool:
        spec = pending.pod_class.spec
        return (
            self.has_known_scheduler(pending)
            and not (spec.scheduling_gates or spec.resource_claims)
            and not find_unreadable_claim(self.snapshot, pending.pod_class)
        )

    def get_scheduling_queue(self) -> list[Pod]:
        """Returns the Pending pods whose scheduling can be predicted, in the order of the scheduler's queue."""
        pods = filter(self.is_predictable, self.placement.pending.values())
        return sorted(pods, key=lambda pod: (-pod.pod_class.spec.priority, pod.created_at, pod.key))

    def is_karpenter_placing_pods(self) -> bool:
        """Returns whether Karpenter may be simulating scheduling: for Pending pods, or for the pods of a node that it
        is removing.

        A Pending pod that fits on no existing node is ignored, since no taint changes its result. So is one that has
        been Pending for longer than Karpenter takes to provision a node.
        """
        return bool(self.nodes.match_taint_keys((well_known.KARPENTER_TAINT,)).any()) or any(
            self.snapshot.now - pod.created_at < _KARPENTER_PROVISIONING_SECONDS and fits_empty_node(self.nodes, pod)
            for pod in self.placement.pending.values()
        )

    @cached_property
    def bin_packed(self) -> Mask:
        """The nodes that the scheduler, Karpenter or the cluster autoscaler deliberately bin-packs.

        The cluster autoscaler does not label its nodes, so all nodes count if it is running.
        """
        nodes = self.nodes
        if (
            self.is_most_allocated
            or self.snapshot.has_cluster_autoscaler
            or nodes.match_taint_keys(well_known.AUTOSCALER_TAINTS).any()
        ):
            return nodes.all_nodes
        return nodes.create_mask(
            is_karpenter_node(node) or well_known.SCALE_DOWN_DISABLED in node.metadata.annotations
            for node in nodes.nodes
        )
