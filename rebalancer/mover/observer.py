"""Synchronizes the planner with the live cluster, and builds each move's `Observation`."""

from collections.abc import Iterator
from itertools import chain

from rebalancer.cluster.api.workloads import ReplicaSet, ReplicationController, StatefulSet
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.workloads import get_controller, get_controller_type
from rebalancer.kube.watch_cache import WatchCache
from rebalancer.mover.clock import Clock
from rebalancer.mover.live_planner import LivePlanner
from rebalancer.mover.methods.protocol import Observation
from rebalancer.moves import events
from rebalancer.moves.events import Event
from rebalancer.moves.move import Move
from rebalancer.planner.planner import Planner

# Rebuilding the planner is slow. After a change that affects only scores, it waits this many times as long as the last
# rebuild took.
_REBUILD_WAIT_FACTOR = 20
_MIN_REBUILD_WAIT_SECONDS = 2


class Observer:
    """Converts watch changes to events, and matches each new pod to the move that caused it."""

    def __init__(self, cache: WatchCache, planner: Planner, clock: Clock) -> None:
        self.cache, self.snapshot, self._clock = cache, cache.snapshot, clock
        self.live_planner = LivePlanner(planner)
        self._seen_uids = set(self.snapshot.pods)
        self._unbound_uids = {uid for uid, pod in self.snapshot.pods.items() if not pod.node}
        self._expected_replacements: dict[str, tuple[Move, str]] = {}
        """By the old pod's UID, each move that awaits a replacement, with the replacement's UID once it is seen."""
        self._monitored_workloads: dict[str, Move] = {}
        """The workloads that must keep a ready pod from now on, each with its latest move."""
        self._next_rebuild_time = clock.now() + _MIN_REBUILD_WAIT_SECONDS

    @property
    def planner(self) -> Planner:
        """The current planner, for the pass's report. A stored reference would keep it in memory after a rebuild."""
        return self.live_planner.current

    def poll_events(self, timeout: float) -> Iterator[Event]:
        """Waits up to `timeout` seconds for changes, and yields them as events.

        The planner must observe each event before the next is requested.
        """
        changed_uids = self.cache.poll_changes(timeout)
        if self._is_planner_outdated():
            self._rebuild_planner()
        if changed_uids:
            yield events.PodsChanged(changed_uids)
        for uid in changed_uids:
            if uid not in self._seen_uids and (pod := self.snapshot.pods.get(uid)) and self._match_replacement(pod):
                yield events.PodArrived(uid)
            if self._update_binding(uid) and all(uid != new_uid for _, new_uid in self._expected_replacements.values()):
                yield events.OtherPodScheduled(uid)
        self._seen_uids.update(changed_uids)
        for move in list(self._monitored_workloads.values()) if changed_uids else ():
            if self._is_workload_down(move):
                yield events.WorkloadBecameUnavailable(self._monitored_workloads.pop(move.workload))

    def _update_binding(self, uid: str) -> bool:
        """Records whether the pod with `uid` has a node, and returns whether it has just been bound."""
        pod, was_unbound = self.snapshot.pods.get(uid), uid in self._unbound_uids or uid not in self._seen_uids
        if pod and not pod.node:
            self._unbound_uids.add(uid)
            return False
        self._unbound_uids.discard(uid)
        return pod is not None and was_unbound

    def _is_planner_outdated(self) -> bool:
        """Returns whether the planner must be rebuilt.

        It applies changes to pods incrementally, but not changes to other objects.
        """
        cache = self.cache
        if cache.is_plan_outdated or self.live_planner.is_outdated(cache.changed_node_labels):
            return True
        return cache.are_scores_outdated and self._clock.now() > self._next_rebuild_time

    def _rebuild_planner(self) -> None:
        start_time = self._clock.now()
        self.cache.clear_change_flags()
        self.live_planner.rebuild_planner()
        now = self._clock.now()
        self._next_rebuild_time = now + max(_MIN_REBUILD_WAIT_SECONDS, _REBUILD_WAIT_FACTOR * (now - start_time))

    def expect_replacement(self, move: Move) -> None:
        """Registers `move`, so that the next new pod of its controller is matched as its replacement."""
        self._expected_replacements.setdefault(move.pod.uid, (move, ""))

    def handle_event(self, event: Event) -> None:
        match event:
            case events.PodEvicted(move) if move.pod.is_ready and (
                move.method.starts_replacement_first or (move.replica_count > 1 and not move.is_outage)
            ):
                self._monitor_workload(move)
            case events.ReplacementRetried(move):
                self._expected_replacements[move.pod.uid] = move, ""
            case events.MoveEnded(move):
                self._expected_replacements.pop(move.pod.uid, None)
                if event.replacement:
                    self._monitor_workload(move)

    def _monitor_workload(self, move: Move) -> None:
        # The placement plan is large, and is not needed to monitor the workload.
        self._monitored_workloads[move.workload] = move._replace(placement_plan=None)

    def _is_workload_down(self, move: Move) -> bool:
        """Returns whether the workload of `move` has desired replicas but no serving pod, counting detached pods."""
        workloads, record = self.live_planner.workloads, self.live_planner.record
        if workloads.get_workload(move.pod).ready_count or not workloads.get_desired_count(move.pod):
            return False
        detached_pods = (
            pod
            for pod in record.list_detached_pods(move.pod.namespace)
            if workloads.get_workload(pod).key == move.workload
        )
        current_pods = (self.snapshot.pods.get(pod.uid) for pod in detached_pods)
        return not any(pod and workloads.is_serving(pod) for pod in current_pods)

    def _match_replacement(self, new_pod: Pod) -> bool:
        """Assigns `new_pod` to the move whose replacement it is. Returns False if no move is waiting for it."""
        for move, _ in self._expected_replacements.values():
            old_pod = move.pod
            owner = old_pod.pod_class.owner
            has_same_owner = new_pod.namespace == old_pod.namespace and new_pod.pod_class.owner == owner
            has_matching_name = get_controller_type(owner) is not StatefulSet or new_pod.name == old_pod.name
            if has_same_owner and has_matching_name and not self.get_replacement(move):
                self._expected_replacements[old_pod.uid] = move, new_pod.uid
                return True
        return False

    def get_replacement(self, move: Move) -> Pod | None:
        _, uid = self._expected_replacements.get(move.pod.uid, (move, ""))
        pod = self.snapshot.pods.get(uid)
        return pod if pod and not pod.is_terminating else None

    def build_observation(self, move: Move) -> Observation:
        """Returns the input for the next step of the state machine of `move`."""
        replacement, validator = self.get_replacement(move), self.live_planner.validator
        return Observation(
            old_pod=self.snapshot.pods.get(move.pod.uid),
            replacement=replacement,
            is_available=replacement is not None and self.live_planner.workloads.is_available(replacement),
            node_problem=validator.describe_node_problem(move, replacement) if replacement and replacement.node else "",
            workload_change=validator.describe_workload_change(move),
            has_scaled_up=validator.has_scaled_up(move),
            is_creation_refused=not replacement and self._is_creation_refused(move.pod),
            needs_replacement=replacement is not None or self._needs_replacement(move.pod),
            has_recovered=validator.has_recovered(move),
        )

    def _is_creation_refused(self, old_pod: Pod) -> bool:
        controller = get_controller(self.snapshot, old_pod.pod_class)
        conditions = controller.status.conditions if isinstance(controller, ReplicaSet | ReplicationController) else ()
        return any(condition.type == "ReplicaFailure" and condition.status == "True" for condition in conditions)

    def _needs_replacement(self, old_pod: Pod) -> bool:
        """Returns False if the controller of `old_pod` has been scaled down or deleted."""
        if not get_controller_type(old_pod.pod_class.owner):
            return True
        controller = get_controller(self.snapshot, old_pod.pod_class)
        pods = self.live_planner.workloads.get_workload(old_pod).pods.values()
        return bool(
            controller
            and sum(pod.pod_class.owner == old_pod.pod_class.owner for pod in pods) < controller.spec.replicas
        )

    def find_serving_replica(self, move: Move) -> Pod | None:
        """Returns the pod that serves instead of `move.pod`: its replacement, or else a serving sibling, or None."""
        workloads = self.live_planner.workloads
        siblings = [pod for pod in workloads.get_workload(move.pod).pods.values() if pod.uid != move.pod.uid]
        serving = chain(filter(workloads.is_available, siblings), filter(workloads.is_serving, siblings))
        return self.get_replacement(move) or next(serving, None)
