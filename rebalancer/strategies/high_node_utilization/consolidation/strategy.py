"""Empties the nodes that the search selected, each only once the planner has a move for all its pods."""

from collections import deque
from collections.abc import Iterator

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves.move import Move
from rebalancer.policy import arguments
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.strategies.framework.base import (
    DestinationFilter,
    MultiMovePlanner,
    NodeConstraint,
    ProposedMove,
    Strategy,
    StrategyContext,
)
from rebalancer.strategies.framework.peers import CapacityLimiter
from rebalancer.strategies.framework.problems import Candidate, Decision, PlannerHandle, Problem, Problems
from rebalancer.strategies.framework.reporting import NodeRemover
from rebalancer.strategies.high_node_utilization.consolidation.findings import build_findings
from rebalancer.strategies.high_node_utilization.consolidation.packing import PackingPlan
from rebalancer.strategies.high_node_utilization.consolidation.pass_state import Blockers, ConsolidationState
from rebalancer.strategies.high_node_utilization.consolidation.search_input import Occupancy
from rebalancer.strategies.high_node_utilization.consolidation.selection import select_nodes
from rebalancer.strategies.high_node_utilization.scale_down import (
    MAX_QUEUED_PODS,
    find_removable_nodes,
    list_pods_to_move,
)

_MAX_FAILED_ATTEMPTS = 600
"""After simulating this many pods of nodes that could not be emptied, the strategy simulates no further node."""
_NODES_PER_ATTEMPT = 1000
"""Detecting that a pod can't be steered costs one more attempt for each this many nodes."""
_PRELIMINARY_SEARCH = -1
_PASS_HOLD_REASONS = (HoldReason.COOLDOWN, HoldReason.LIMIT)
_IN_FLIGHT_HOLD_REASONS = (HoldReason.DEGRADED, HoldReason.ROLLING_OUT)
_MAX_SEARCHES, _MAX_PODS_FOR_REPEATED_SEARCH = 8, 500


class NodeConsolidation(
    Strategy[arguments.HighNodeUtilization], DestinationFilter, MultiMovePlanner, CapacityLimiter, NodeRemover
):
    """Searches for the nodes to empty, and then moves their pods one node after another."""

    packs_pods = True

    def __init__(self, strategy_arguments: arguments.HighNodeUtilization, context: StrategyContext) -> None:
        super().__init__(strategy_arguments, context)
        self._state = context.get_state(ConsolidationState)
        self._plan = PackingPlan(self.cluster, context.preceding, strategy_arguments.ceiling, self._state)
        self._fallback_nodes: deque[str] | None = None
        """The underutilized nodes to process after the selected ones: each is emptied if possible, and otherwise its
        holds are reported.
        """
        self._search_count, self._remaining_attempts = 0, _MAX_FAILED_ATTEMPTS

    @property
    def name(self) -> str:
        return type(self.arguments).__name__

    def selects_pod(self, pod: Pod) -> bool:
        return super().selects_pod(pod) and self.arguments.evictable_namespaces.includes_name(pod.namespace)

    def reevaluate_cluster(self) -> None:
        self._state.blocked_nodes.clear()
        self._state.other_move_count_at_search, self._search_count, self._remaining_attempts = (
            None,
            0,
            _MAX_FAILED_ATTEMPTS,
        )

    def prepare_plan(self, handle: PlannerHandle) -> None:
        """Runs a preliminary search, because the other strategies act first and need to know which nodes will be
        removed.
        """
        if self._state.other_move_count_at_search is None and not self._state.queue and handle.peers.strategy_count > 1:
            self._run_search(handle)
            # Their moves may fix what would fail a simulation now, so the final selection is made after those moves.
            self._state.other_move_count_at_search = _PRELIMINARY_SEARCH

    def has_unfinished_plan(self) -> bool:
        return bool(self._state.queue)

    def find_problems(self, handle: PlannerHandle) -> Problems:
        self._handle_failed_moves(handle)
        yield from self._process_queue()
        # Overloaded nodes take precedence, and their pods may need the capacity that this strategy would use.
        if any(
            active_move.move.strategy_index != self.index for active_move in self.cluster.record.iter_active_moves()
        ):
            return
        while len(self._state.queue) <= MAX_QUEUED_PODS:
            is_search_due = (
                self._state.other_move_count_at_search != self._count_other_moves()
                and self._search_count < _MAX_SEARCHES
            )
            # A node that the last search did not select may be the destination of the queued pods.
            if self._state.queue and (is_search_due or not self._state.selected_nodes):
                return
            if is_search_due:
                self._select_nodes(handle)
            if not (self._state.selected_nodes or self._list_fallback_nodes()):
                for name, blockers in self._state.blocked_nodes.items():
                    yield Problem(name, [], held=blockers)
                return
            name = (self._state.selected_nodes or self._list_fallback_nodes()).popleft()
            if self._close_node(name) and not self._start_or_skip_node(name, handle):
                self._state.selected_nodes.appendleft(name)
                return
            yield from self._process_queue()

    def _select_nodes(self, handle: PlannerHandle) -> None:
        """Selects the nodes to empty.

        A small plan is simulated as a whole, since the selection can't be changed once pods have moved.
        """
        self._run_search(handle)
        while self._can_search_again() and self._plan.topology.is_cluster_small:
            pods = [pod for name in self._state.selected_nodes for pod in self._list_remaining_pods(name)]
            results = zip(pods, handle.simulate_moves(self._build_candidates(pods)), strict=True)
            if not (blockers := [(pod, hold) for pod, hold in results if isinstance(hold, Hold)]):
                return
            name = blockers[0][0].node
            self._skip_node(name, [(pod, hold) for pod, hold in blockers if pod.node == name])
            self._run_search(handle)

    def _can_search_again(self) -> bool:
        return 0 < len(self._plan.tentative) <= _MAX_PODS_FOR_REPEATED_SEARCH and self._search_count < _MAX_SEARCHES

    def _run_search(self, handle: PlannerHandle) -> None:
        self._state.other_move_count_at_search, self._fallback_nodes = self._count_other_moves(), None
        self._search_count += 1
        select_nodes(self, handle, self._plan, self._state)

    def _count_other_moves(self) -> int:
        record = self.cluster.record
        return record.move_count - record.by_strategy[self.index].total()

    def _list_fallback_nodes(self) -> deque[str]:
        if self._fallback_nodes is None:
            underutilized_nodes = self._plan.list_underutilized_nodes(Occupancy(self, self._plan.capacity))
            self._fallback_nodes = deque(self.cluster.nodes.names[node] for node in underutilized_nodes)
        return self._fallback_nodes

    def _close_node(self, name: str) -> bool:
        """Excludes the node `name` as a destination, so that emptying it can be simulated.

        Returns False if it is to be skipped.
        """
        node = self.cluster.nodes.index.get(name)
        if node is None or name in self._state.blocked_nodes:
            return False
        should_simulate = self._remaining_attempts > 0 and bool(self.cluster.sources[node])
        self._plan.set_node_closed(name, should_simulate)
        return should_simulate

    def _start_or_skip_node(self, name: str, handle: PlannerHandle) -> bool:
        """Starts to empty the node `name`, or skips it.

        Returns False if that can't be decided until the queued pods have moved.
        """
        cluster, plan, node_pods = self.cluster, self._plan, self._list_remaining_pods(name)
        if any(pod.uid in cluster.record.arrived_uids for pod in node_pods):
            holds = self._list_persistent_holds(node_pods, handle)
            self._skip_node(name, [(pod, hold) for pod, hold in holds if hold.code not in _PASS_HOLD_REASONS])
            return True
        pods = self._merge_with_queue(node_pods)
        results, started_nodes = handle.simulate_moves(self._build_candidates(pods)), self._state.started_nodes | {name}
        simulated_holds = (
            result if isinstance(result, Hold) else plan.check_steering_limit(result, started_nodes)
            for result in results
        )
        blockers = [(pod, hold) for pod, hold in zip(pods, simulated_holds, strict=True) if hold]
        if not blockers and plan.topology.is_cluster_small and len(pods) > 1:
            # A node's score rises once its old pods have terminated, as they have by a later wave.
            blockers = handle.find_first_hold(self._build_candidates(pods))
        if self._state.queue and any(pod.node != name for pod, _ in blockers):
            return False
        if blockers:
            unsteerable_count = sum(hold.code is HoldReason.BAD_PLACEMENT for _, hold in blockers)
            self._remaining_attempts -= len(node_pods) + unsteerable_count * (cluster.nodes.size // _NODES_PER_ATTEMPT)
            self._skip_node(
                name,
                [
                    (pod, plan.add_placement_advice(hold, pod, self.get_eligible_nodes(pod.pod_class)))
                    for pod, hold in blockers
                ],
            )
            return True
        self._remaining_attempts = min(_MAX_FAILED_ATTEMPTS, self._remaining_attempts + len(node_pods))
        self._state.started_nodes.add(name)
        self._state.queue = deque(pods)
        plan.reserve_capacity([move for move in results if isinstance(move, Move)])
        return True

    def _merge_with_queue(self, pods: list[Pod]) -> list[Pod]:
        """Returns the queue with `pods` added: in front if they can move immediately, and behind if their workload has
        a move queued or in flight.
        """
        workloads, ahead, behind = self.cluster.workloads, list[Pod](), list[Pod]()
        busy_workloads = {workloads.get_workload(pod) for pod in self._state.queue}
        for pod in pods:
            is_busy = workloads.get_workload(pod) in busy_workloads or self._has_move_in_flight(pod)
            (behind if is_busy else ahead).append(pod)
            busy_workloads.add(workloads.get_workload(pod))
        return [*ahead, *self._state.queue, *behind]

    def _process_queue(self) -> Problems:
        while self._state.queue:
            pod = self.cluster.placement.pods.get(self._state.queue[0].uid)
            if pod is None or not pod.is_live:
                self._state.queue.popleft()
                continue
            problem = Problem(pod.uid, self._build_candidates([pod]))
            decision = yield problem
            if decision is Decision.WAITING:
                return
            if decision is Decision.HELD:
                self._skip_node(pod.node, [])

    def _handle_failed_moves(self, handle: PlannerHandle) -> None:
        """Skips each started node that has a pod that can no longer move.

        A pod whose move can be retried is queued again.
        """
        queued_uids = {pod.uid for pod in self._state.queue}
        source_nodes = {active_move.move.pod.node for active_move in self.cluster.record.iter_active_moves()}
        for name in sorted(self._state.started_nodes):
            remaining_pods = self._list_remaining_pods(name)
            unexpected = [pod for pod in remaining_pods if pod.uid not in queued_uids]
            if blockers := self._list_persistent_holds(unexpected, handle):
                self._skip_node(name, blockers)
            elif remaining_pods or name in source_nodes:
                self._state.queue += unexpected
            else:
                self._state.started_nodes.remove(name)

    def _list_persistent_holds(self, pods: list[Pod], handle: PlannerHandle) -> Blockers:
        """Returns the holds of `pods`, without the transient holds that a move in flight causes."""
        precheck_results = ((pod, handle.precheck_pod(pod)) for pod in pods)
        holds = [(pod, hold) for pod, hold in precheck_results if isinstance(hold, Hold)]
        return [
            (pod, hold)
            for pod, hold in holds
            if not (hold.code in _IN_FLIGHT_HOLD_REASONS and self._has_move_in_flight(pod))
        ]

    def _has_move_in_flight(self, pod: Pod) -> bool:
        return bool(self.cluster.record.get_workload_record(self.cluster.workloads.get_workload(pod).key).active_count)

    def _skip_node(self, name: str, blockers: Blockers) -> None:
        """Records that `blockers` prevent emptying the node `name`, which may then receive pods.

        If a search is fast, another is scheduled to replace the node.
        """
        self._state.started_nodes.discard(name)
        self._state.blocked_nodes[name] = blockers
        self._state.queue = deque(pod for pod in self._state.queue if pod.node != name)
        if self._can_search_again():
            self._state.other_move_count_at_search = None
        self._plan.reopen_node(name, self._list_remaining_pods(name))

    def _list_remaining_pods(self, name: str) -> list[Pod]:
        node = self.cluster.nodes.index.get(name)
        return [] if node is None else list_pods_to_move(self.cluster, node)

    def _build_candidates(self, pods: list[Pod]) -> list[Candidate]:
        ceiling = f"{self.arguments.ceiling:g}%"
        return [Candidate(pod, f"{pod.node} can be emptied with no other node filled past {ceiling}") for pod in pods]

    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        if proposal.strategy is self:
            return self._plan.iter_own_move_constraints(proposal)
        return self._plan.iter_other_move_constraints(proposal)

    def get_remaining_pod_counts(self, pod: Pod, pod_class: PodClass, eligible_nodes: Mask) -> FloatArray | None:
        return self._plan.get_remaining_pod_counts(pod, pod_class)

    def get_removable_nodes(self) -> Mask:
        return find_removable_nodes(self.cluster)

    def get_findings(self) -> list[str]:
        capacity = self._plan.capacity
        return build_findings(self.cluster, capacity, Occupancy(self, capacity), self.arguments.ceiling)
