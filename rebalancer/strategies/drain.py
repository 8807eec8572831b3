"""Empties cordoned nodes, for `rebalance drain`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.selectors import Selector, format_selector, matches_selector
from rebalancer.cluster.virtual_machines import allows_live_migration
from rebalancer.cluster.well_known import ALLOW_DOWNTIME
from rebalancer.cluster.workloads import runs_to_completion
from rebalancer.holds import Hold, HoldReason
from rebalancer.policy.arguments import Arguments
from rebalancer.policy.schema import PodRules, Policy
from rebalancer.report.text import pluralize
from rebalancer.strategies.framework.affinity_dependencies import build_drain_problem
from rebalancer.strategies.framework.base import (
    DestinationFilter,
    NodeConstraint,
    ProposedMove,
    Strategy,
    StrategyContext,
    get_largest_first_key,
    is_node_bound,
)
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.peers import Peers
from rebalancer.strategies.framework.problems import Candidate, PlannerHandle, Problems
from rebalancer.strategies.framework.start_order import StartOrder, sort_slowest_first

ACCEPT_OUTAGE_ADVICE = (
    f'add a replica, or accept the outage with --allow-downtime or the annotation {ALLOW_DOWNTIME}: "true"'
)


class DrainOptions(NamedTuple):
    """What the flags of `rebalance drain` allow."""

    delete_local_data: bool = False
    allow_downtime: bool = False
    """Last replicas that can't surge are evicted."""
    wait_for_jobs: bool = False
    remaining_nodes: frozenset[str] = frozenset()
    """The nodes that a rolling drain will drain later."""
    allow_pending: bool = False
    """Pods that no other node can take are evicted, and their replacements stay Pending until a node can."""
    wait_for_budgets: bool = False
    """A PodDisruptionBudget that allows no disruption is waited for after the cordon, instead of blocking the drain."""
    force: bool = False
    """Pods that no controller would replace are evicted."""
    pod_selector: Selector = ()
    """Pods that do not match stay on the node."""
    skip_wait_seconds: int = 0
    """If positive, a pod whose deletionTimestamp is older than this is not waited for."""


def build_drain_rules(policy: Policy, delete_local_data: bool = False) -> PodRules:
    """Returns the rules of `policy` that protect data or running work, without those that only avoid needless moves."""
    all_rules = [rules for _, rules in policy.list_enabled_strategies()] or [policy.pods]
    allowed = {allowance for rules in all_rules for allowance in rules.allow}
    allowed |= {"systemCritical", "statefulSetWithoutBudget", "preferNoEviction", "failedBare"}
    if delete_local_data:
        allowed.add("localStorage")
    overrides = {
        "min_age": 0,
        "owner_kinds": tuple({kind for rules in all_rules for kind in rules.owner_kinds}),
        "scratch_volumes": tuple(dict.fromkeys(entry for rules in all_rules for entry in rules.scratch_volumes)),
        "allow": tuple(allowed),
    }
    return PodRules().model_copy(update=overrides)


class Drain(Strategy[Arguments], DestinationFilter):
    """Moves every pod off the drained nodes, except DaemonSet and mirror pods."""

    must_evict = True

    def __init__(
        self,
        nodes: frozenset[str],
        options: DrainOptions,
        cluster: ClusterState,
        preceding: Sequence[Strategy[Any]] = (),
    ) -> None:
        rules = build_drain_rules(cluster.policy, options.delete_local_data)
        context = StrategyContext(cluster, rules, len(preceding), Drain, Peers(cluster, preceding))
        super().__init__(Arguments(), context)
        self._nodes, self._options = nodes, options
        self._retained_nodes = ~cluster.nodes.mask_names(options.remaining_nodes)
        self._stored_order = context.get_state(StartOrder)

    def list_remaining_pods(self) -> list[Pod]:
        """Returns the pods that are still on the drained nodes, including terminating ones."""
        pods = self.cluster.placement.pods.values()
        return [pod for pod in pods if pod.node in self._nodes and self.must_leave(pod)]

    def must_leave(self, pod: Pod) -> bool:
        """Returns whether the drain of the node of `pod` is incomplete as long as `pod` exists."""
        if is_node_bound(pod) or not matches_selector(self._options.pod_selector, pod.pod_class.labels):
            return False
        if pod.is_finished and allows_live_migration(pod):  # KubeVirt keeps the source pod of a migration.
            return False
        skip_seconds = self._options.skip_wait_seconds
        return not skip_seconds or pod.deleted_at is None or self.cluster.snapshot.now - pod.deleted_at <= skip_seconds

    def _should_await_completion(self, pod: Pod) -> bool:
        return self._options.wait_for_jobs and runs_to_completion(pod.pod_class)

    def list_awaited_pods(self) -> list[Pod]:
        """Returns the remaining pods that will terminate or complete without an eviction."""
        return [
            pod
            for pod in self.list_remaining_pods()
            if pod.is_terminating or (pod.is_live and self._should_await_completion(pod))
        ]

    def get_findings(self) -> list[str]:
        jobs = sorted(pod.key for pod in self.list_awaited_pods() if pod.is_live)
        findings = [f"it waits for {pluralize(len(jobs), 'pod')} to finish: {', '.join(jobs[:10])}"] if jobs else []
        if selector := self._options.pod_selector:
            findings.append(f"pods that do not match --pod-selector {format_selector(selector)} stay on the node")
        return findings

    def find_problems(self, handle: PlannerHandle) -> Problems:
        pods = [
            pod
            for pod in self.list_remaining_pods()
            if not pod.is_terminating and not self._should_await_completion(pod)
        ]
        if not all(pod.uid in self._stored_order.indexes for pod in pods):
            moves = {pod.uid: [pod] for pod in sorted(pods, key=get_largest_first_key)}
            self._stored_order.replace_keys(sort_slowest_first(self, handle, moves))
        # Unready pods are evicted first, since their workloads are degraded until then.
        for pod in sorted(pods, key=lambda pod: (pod.is_ready, self._stored_order.indexes[pod.uid])):
            candidate = Candidate(pod, f"{pod.node} is being drained")
            yield build_drain_problem(self.cluster.placement, handle, candidate)

    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        if self._options.remaining_nodes:
            # A second move is preferable to two replicas on one node.
            yield NodeConstraint(self.cluster.placement.get_replica_counts(proposal.pod_class).to_array() == 0)
            yield NodeConstraint(self._retained_nodes)


def add_drain_flag_advice(hold: Hold, pod: Pod) -> Hold:
    """Returns `hold` with the `drain` flag that would lift it for `pod`, if there is one."""
    if pod.is_live and runs_to_completion(pod.pod_class):
        hold = hold.append_advice("--wait-for-jobs lets it finish")
    if hold.code is HoldReason.OWNERLESS:
        return hold.append_advice("--force evicts it anyway")
    if hold.code is HoldReason.LOCAL_STORAGE:
        return hold.append_advice("--delete-emptydir-data accepts the loss")
    return hold
