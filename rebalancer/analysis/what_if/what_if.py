"""Simulates whether the cluster's pods fit without some nodes, and which pods new nodes would receive.

First the scheduler places the pods that have no node. Then a pass of the policy is planned on the result.
"""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from rebalancer.analysis.dry_run import plan_moves_until
from rebalancer.analysis.results.builder import ResultBuilder
from rebalancer.analysis.results.findings import list_findings
from rebalancer.analysis.results.node_utilization import (
    NodeUtilization,
    build_what_if_node_reports,
    count_next_overloaded_nodes,
)
from rebalancer.analysis.what_if.node_changes import copy_with_cloned_nodes, copy_without_nodes, select_nodes
from rebalancer.analysis.what_if.rescheduling import ReschedulingSimulator, to_running_pod
from rebalancer.cluster.api.pods import PodStatus
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.workloads import get_controller
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves.record import PassRecord
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.report.schema.result import (
    NODE_ADDED,
    NODE_REMOVED,
    HeldReport,
    MoveReport,
    OutOfMemory,
    Result,
    UnschedulablePod,
)
from rebalancer.report.text import pluralize
from rebalancer.report.wording.explanation import describe_rejections
from rebalancer.scheduler.nodes import NodeTable
from rebalancer.scheduler.placement import Placement
from rebalancer.strategies.framework.base import is_node_bound
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.compatibility import NodeCompatibility


def simulate_what_if(
    snapshot: Snapshot,
    policy: Policy,
    constraints: PassConstraints,
    policy_name: str,
    node_removals: tuple[str, ...],
    node_additions: tuple[str, ...],
    deadline: float = math.inf,
) -> Result:
    """Returns the report for `snapshot` with the nodes of `node_removals` removed and those of `node_additions` added.

    `deadline` is a `time.monotonic` value.
    """
    scenario = _Scenario(snapshot, policy, constraints, node_removals, node_additions)
    cluster = ClusterState(scenario.changed_snapshot, policy, PassRecord())
    rescheduling = ReschedulingSimulator(cluster, scenario.recreated_pods, deadline).simulate_orders()
    assignments = min(rescheduling.assignments_by_order, key=len, default={})
    scenario.check_compatibility(cluster.nodes, assignments)
    planner = scenario.create_planner(assignments, cluster.placement)
    # A node runs out of memory when the pods arrive, whether or not a later pass relieves it.
    rescheduled_utilization = NodeUtilization(planner)
    result_builder = ResultBuilder(planner, policy_name, dry_run=True)
    if rescheduling.is_timed_out:
        result_builder.result.ending = "timeout"
    moves = [] if rescheduling.is_timed_out else plan_moves_until(planner, result_builder.result, deadline)
    result_builder.result.job = "what-if"
    result = result_builder.build_result(planner, moves)
    result.asked = [
        *(f"--without-node {argument}" for argument in node_removals),
        *(f"--with-node {argument}" for argument in node_additions),
    ]
    result.subjects = [*sorted(scenario.removed_nodes), *scenario.added_nodes]
    final_utilization = NodeUtilization(planner) if moves else rescheduled_utilization
    result.nodes = build_what_if_node_reports(scenario.initial_utilization, final_utilization)
    result.findings = scenario.initial_findings
    if not rescheduling.is_timed_out:
        result.next_hot = count_next_overloaded_nodes(result.nodes, final_utilization)
    if final_utilization.has_other_targets_than(scenario.initial_utilization):
        result.notes.append(
            "A target follows its pool's mean, which this change shifts. The nodes and the findings use today's"
            " targets. The policy's moves are those of a pass after the change, so their reasons give the new ones."
        )
    result.held += scenario.held_reports
    if rescheduling.assignments_by_order:
        scenario.report_pods(result, planner.cluster, assignments)
        result.out_of_memory = _find_out_of_memory_nodes(
            *(
                utilization.get_measured_memory()
                for utilization in (scenario.initial_utilization, rescheduled_utilization, final_utilization)
            )
        )
        result.notes += _iter_order_notes(rescheduling.assignments_by_order, len(result.unplaced))
    if result.unplaced or result.out_of_memory or scenario.held_reports:
        result.fits = False
    elif not rescheduling.is_timed_out:
        result.fits = True
    if scenario.recreated_pods:
        if not rescheduled_utilization.get_measured_memory():
            result.notes.append("Without metrics, only requests are checked; pods may use more memory than that.")
        result.notes.append(
            "This checks capacity only. `rebalance drain --dry-run` checks PodDisruptionBudgets and downtime."
        )
    return result


class _Scenario:
    """The current cluster, the changed one, and the pods that the change leaves without a node."""

    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        constraints: PassConstraints,
        node_removals: tuple[str, ...],
        node_additions: tuple[str, ...],
    ) -> None:
        self._snapshot, self._policy, self._constraints = snapshot, policy, constraints
        self.removed_nodes = select_nodes(snapshot, node_removals)
        self._snapshot_with_clones, self.added_nodes = copy_with_cloned_nodes(snapshot, node_additions)
        self.changed_snapshot = copy_without_nodes(self._snapshot_with_clones, self.removed_nodes)
        current_planner = Planner(snapshot, policy, constraints)
        self._workloads = current_planner.cluster.workloads
        self.initial_utilization = NodeUtilization(current_planner)
        self.initial_findings = list_findings(current_planner.active_strategies)
        self.recreated_pods: list[Pod] = []
        """The replacements, still Pending. Each keeps the old pod's name and UID, which identify it in the report."""
        self.held_reports: list[HeldReport] = []
        self._incompatible_uids: set[str] = set()
        self._recreate_displaced_pods(current_planner)
        self._unschedulable_uids = current_planner.cluster.placement.pending.keys() - {
            pod.uid for pod in current_planner.schedule_pending_pods()
        }

    def _recreate_displaced_pods(self, current_planner: Planner) -> None:
        outcomes: dict[PodClass, Hold | PodClass] = {}
        status = PodStatus()
        for pod in self._snapshot.pods.values():
            if pod.node in self.removed_nodes and pod.is_live and not is_node_bound(pod):
                if pod.pod_class not in outcomes:
                    outcomes[pod.pod_class] = _find_prediction_hold(
                        current_planner.cluster, pod
                    ) or _get_replacement_class(current_planner, pod)
                if isinstance(outcome := outcomes[pod.pod_class], Hold):
                    self.held_reports.append(HeldReport(*self._get_report_names(pod), pod.node, NODE_REMOVED, *outcome))
                else:
                    self.recreated_pods.append(
                        replace(pod, node="", pod_class=outcome, status=status, ready_since=None)
                    )

    def _get_report_names(self, pod: Pod) -> tuple[str, str, str]:
        return pod.namespace, pod.name, self._workloads.get_workload(pod).display_name

    def check_compatibility(self, nodes: NodeTable, assignments: dict[str, str]) -> None:
        """Adds to `held_reports` each recreated pod that `assignments` binds to a node on which it may not start."""
        compatibility = NodeCompatibility(self._snapshot_with_clones, nodes)
        for pod in self.recreated_pods:
            if (node := assignments.get(pod.uid)) is None:
                continue
            for incompatibility in compatibility.list_incompatibilities(pod.pod_class):
                if incompatibility.nodes[nodes.index[node]]:
                    detail = f"the scheduler would choose {node}, but {incompatibility.describe_nodes(node)}"
                    hold, source = Hold(HoldReason.NO_REPLACEMENT, detail), self._snapshot.pods[pod.uid].node
                    self.held_reports.append(HeldReport(*self._get_report_names(pod), source, NODE_REMOVED, *hold))
                    self._incompatible_uids.add(pod.uid)
                    break

    def create_planner(self, assignments: dict[str, str], placement: Placement) -> Planner:
        """Returns a planner for the changed cluster, with the pods bound as in `assignments`.

        `placement` is the one that the scheduling orders were simulated on. It usually has the pods on the assigned
        nodes already.
        """
        pods, record = self.changed_snapshot.pods, PassRecord()
        pods |= {pod.uid: pod for pod in self.recreated_pods}
        for uid, node in assignments.items():
            placed_pod = placement.pods.get(uid)
            pods[uid] = placed_pod if placed_pod and placed_pod.node == node else to_running_pod(node, pods[uid])
            if uid in self._incompatible_uids:
                pods[uid] = replace(pods[uid], ready_since=None)
            record.transfer_usage(self._snapshot.pods[uid], node)
        placement.sync_with_snapshot()
        return Planner(self.changed_snapshot, self._policy, self._constraints, record, placement=placement)

    def report_pods(self, result: Result, cluster: ClusterState, assignments: dict[str, str]) -> None:
        """Adds to `result` the pods that are scheduled, and those that stay Pending."""
        original_pods, added = self._snapshot.pods, set(self.added_nodes)
        # The policy's moves may have freed more capacity.
        previously_pending = (
            cluster.placement.pods[uid] for uid, pod in self.changed_snapshot.pods.items() if not pod.node
        )
        result.moves[:0] = [
            self._build_move_report(original_pods[uid], node)
            for uid, node in (assignments | {pod.uid: pod.node for pod in previously_pending if pod.node}).items()
            if uid not in self._incompatible_uids
            and (original_pods[uid].node or (added and uid in self._unschedulable_uids) or node in added)
        ]
        pending = [pod for pod in cluster.get_scheduling_queue() if not is_node_bound(pod)]
        unplaced_pods = [pod for pod in pending if added or pod.uid not in self._unschedulable_uids]
        causes = {
            pod_class: _describe_rejections(cluster, pod)
            for pod_class, pod in {pod.pod_class: pod for pod in unplaced_pods}.items()
        }
        for pod in unplaced_pods:
            detail = f"{'it is Pending already, and ' * (pod.uid in self._unschedulable_uids)}{causes[pod.pod_class]}"
            result.unplaced.append(
                UnschedulablePod(*self._get_report_names(original_pods[pod.uid]), original_pods[pod.uid].node, detail)
            )
        if preemptor_count := sum(cluster.placement.can_preempt(pod.pod_class) for pod in unplaced_pods):
            result.notes.append(
                f"Preemption is not predicted: {pluralize(preemptor_count, 'pod')} left Pending may preempt"
                " pods of lower priority."
            )
        if ignored_count := len(cluster.placement.pending) - len(unplaced_pods):
            result.notes.append(f"Already Pending, and not counted: {pluralize(ignored_count, 'pod')}.")

    def _build_move_report(self, pod: Pod, node: str) -> MoveReport:
        strategy, reason = (NODE_REMOVED, f"{pod.node} is gone") if pod.node else (NODE_ADDED, "it was Pending")
        return MoveReport(*self._get_report_names(pod), pod.node, node, strategy, reason, wave=0)


def _find_prediction_hold(cluster: ClusterState, pod: Pod) -> Hold | None:
    if not pod.pod_class.owner:
        return Hold(HoldReason.OWNERLESS, "nothing would replace it, so it is lost with its node; give it a controller")
    if not cluster.has_known_scheduler(pod):
        return Hold(
            HoldReason.UNKNOWN_SCHEDULER,
            f"{pod.pod_class.spec.scheduler_name} schedules it, so its node can't be predicted",
        )
    if pod.pod_class.spec.resource_claims:
        return Hold(HoldReason.DEVICE_CLAIM, "it has ResourceClaims, so its node can't be predicted")
    if not cluster.is_predictable(pod):
        return Hold(
            HoldReason.UNREADABLE_VOLUME,
            "its PersistentVolumeClaim or PersistentVolume was not found, so its node can't be predicted",
        )
    return None


def _get_replacement_class(planner: Planner, pod: Pod) -> PodClass:
    pod_class = planner.evaluator.destination_selector.replacements.get_pod_class(pod)
    controller = get_controller(planner.cluster.snapshot, pod.pod_class)
    if controller and (node_name := controller.spec.template.spec.node_name):
        return replace(pod_class, spec=replace(pod_class.spec, node_name=node_name))
    return pod_class


def _describe_rejections(cluster: ClusterState, pod: Pod) -> str:
    rejections = cluster.scheduler.simulate_scheduling(pod.pod_class, pod.uid).get_rejections()
    rejection_counts = Counter({name: int(mask.sum()) for name, mask in rejections.items()})
    return f"no node can take it: {describe_rejections(rejection_counts)}"


def _find_out_of_memory_nodes(
    initial_utilization: dict[str, float],
    rescheduled_utilization: dict[str, float],
    final_utilization: dict[str, float],
) -> list[OutOfMemory]:
    """Returns the nodes whose memory utilization reaches 100% in `rescheduled_utilization` or `final_utilization`, the
    highest first.

    A node that is already full counts only if it exceeds its value in `initial_utilization`.
    """
    peaks = {name: max(percent, final_utilization[name]) for name, percent in rescheduled_utilization.items()}
    full_nodes = [
        OutOfMemory(name, peak)
        for name, peak in peaks.items()
        if peak >= 100 and peak > initial_utilization.get(name, 0)
    ]
    return sorted(full_nodes, key=lambda node: -node.percent)


def _iter_order_notes(assignments_by_order: list[dict[str, str]], unplaced_count: int) -> Iterator[str]:
    prefix = "Pods reach the scheduler in no set order. Of three orders (oldest, smallest and largest first)"
    if count_range := max(map(len, assignments_by_order)) - min(map(len, assignments_by_order)):
        extra_pods = pluralize(count_range, "more pod")
        yield f"{prefix} this shows the worst; the best schedules {extra_pods}. Other orders may be worse."
    elif len(assignments_by_order) < 3:
        yield "Pods reach the scheduler in no set order. This shows oldest first; another may select other nodes."
    elif len(assignments_by_order[0]) + unplaced_count > 1 and assignments_by_order[0]:
        yield f"{prefix} each schedules as many pods. Another order or tie-break may select other nodes."
