"""Steering taints and detached pods.

Each change is recorded in the cluster before it is made, and is always rolled back.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from rebalancer.cluster import detachment
from rebalancer.cluster.api.core import Namespace, Node
from rebalancer.cluster.api.meta import OwnerReference
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.well_known import DETACHED
from rebalancer.errors import RebalancerError
from rebalancer.kube.evictions import UnknownOutcomeError
from rebalancer.kube.lease import build_field_manager
from rebalancer.kube.nodes import SteeringTaints
from rebalancer.kube.pods import is_in_surplus_replica_set, patch_metadata
from rebalancer.kube.recorded_scales import roll_back_scale
from rebalancer.kube.state import StateStore, TemporaryChanges
from rebalancer.kube.transport.api import Api, Json
from rebalancer.kube.transport.errors import ApiStatusError, KubeError, NoResponseError
from rebalancer.mover.clock import Clock
from rebalancer.mover.rollback.surge_rollback import Rollback
from rebalancer.mover.rollback.undo import RollbackTarget

_REMOVAL_TIMEOUT_SECONDS, _REMOVAL_POLL_SECONDS = 10, 0.1
_ROLLBACK_TIMEOUT_SECONDS, _ROLLBACK_RETRY_SECONDS = 10, 0.2
# A record with more nodes or namespaces than this is extended to all of them, which saves the later writes.
_MAX_EXACT_RECORD_SIZE = 5
# After a kill, the next pass reads each recorded node. Each namespace takes up to 67 bytes of the ConfigMap.
_MAX_NODES_TO_PRERECORD, _MAX_NAMESPACES_TO_PRERECORD = 150, 500

_CleanupStep = tuple[str, Callable[[], object]]
"""A description of the step, worded to follow "failed to", and the function that executes it."""


class TemporaryChangeManager:
    """Makes a pass's temporary changes to nodes and pods, keeps their write-ahead record, and rolls them back."""

    def __init__(self, api: Api, store: StateStore, recorded: TemporaryChanges, clock: Clock, min_ready: float) -> None:
        """`recorded` holds the changes that a previous pass did not roll back.

        `min_ready` is the value of --min-ready.
        """
        self._api, self._store, self._recorded, self._clock = api, store, recorded, clock
        self._field_manager = build_field_manager(store.lease_name)
        self._taints = SteeringTaints(api, self._field_manager)
        self.tainted_nodes = set(recorded.taints)
        """The nodes that have, or may have, the steering taint."""
        self.detached_pod_keys: set[str] = set()
        """The pods that are, or may be, detached, as `namespace/name`."""
        self.evicted_uids: set[str] = set()
        """The detached pods that a rollback evicted, because they could not be reattached."""
        self._min_ready = min_ready
        self._rollbacks: dict[str, Rollback] = {}
        self._prerecorded = TemporaryChanges()

    def enable_prerecording(self, snapshot: Snapshot) -> None:
        """Lets a pass with many changes record all the nodes or namespaces of `snapshot` in one write."""
        nodes, namespaces = snapshot.list_objects(Node), snapshot.list_objects(Namespace)
        if len(nodes) <= _MAX_NODES_TO_PRERECORD:
            self._prerecorded.taints = {node.metadata.name for node in nodes}
        if len(namespaces) <= _MAX_NAMESPACES_TO_PRERECORD:
            self._prerecorded.detached = {f"{namespace.metadata.name}/" for namespace in namespaces}

    def set_steering_taints(self, nodes: Iterable[str]) -> set[str]:
        """Sets the steering taint on exactly `nodes`, and returns the nodes that changed."""
        desired, previous = set(nodes), set(self.tainted_nodes)
        if not desired <= self._recorded.taints:
            taints = _extend_record(self._recorded.taints | desired, self._prerecorded.taints)
            self._write_record(taints, self._recorded.detached)
        for node in sorted(previous - desired):
            self._remove_taint(node)
        for node in sorted(desired - previous):
            self.tainted_nodes.add(node)
            try:
                self._taints.set_taint(node, present=True)
            except KubeError as error:
                if not error.is_transient:
                    self.tainted_nodes.discard(node)
                raise
        return desired ^ previous

    def _remove_taint(self, node: str) -> None:
        self._taints.set_taint(node, present=False)
        self.tainted_nodes.discard(node)

    def detach_pod(self, pod: Pod, replica_set: OwnerReference, owner: OwnerReference) -> bool:
        """Detaches `pod` from `replica_set`.

        Returns False if `pod` is deleted or no longer belongs to `replica_set`.
        """
        if pod.namespace not in self._recorded.namespaces:
            detached = _extend_record(self._recorded.detached | {pod.key}, self._prerecorded.detached)
            self._write_record(self._recorded.taints, detached)
        self.detached_pod_keys.add(pod.key)
        try:
            metadata = self._patch_metadata(
                pod, lambda current_metadata: detachment.build_detach_patch(current_metadata, replica_set, owner)
            )
        except ApiStatusError as error:
            if not error.is_transient:
                self.detached_pod_keys.discard(pod.key)
            raise
        if metadata is None or DETACHED not in metadata.get("annotations", {}):
            self.detached_pod_keys.discard(pod.key)
        return pod.key in self.detached_pod_keys

    def _patch_metadata(self, pod: Pod, build_patch: Callable[[Json], Json | None]) -> Json | None:
        return patch_metadata(self._api, pod, build_patch, self._field_manager)

    def mark_evicted(self, pod: Pod) -> None:
        """Records that `pod` has been evicted, so that it is not reattached."""
        self.detached_pod_keys.discard(pod.key)

    def attempt_rollback(self, target: RollbackTarget) -> str:
        """Makes one attempt to roll back `target`.

        Returns the reason that its pod is still detached, or an empty string.
        """
        rollback = self._get_rollback(target)
        try:
            blocker = self._run_attempt(rollback)
        except UnknownOutcomeError:
            raise
        except KubeError as error:
            raise _build_error([(f"reattach pod {target.pod.key} to its ReplicaSet", error)]) from None
        _raise_failures(self._restore_costs([rollback]))
        return blocker

    def roll_back_surges(self, targets: Sequence[RollbackTarget]) -> None:
        """Rolls back `targets`. If some fail, continues with the rest and then raises `RebalancerError`."""
        rollbacks = [self._get_rollback(target) for target in targets if target.is_detached]
        # Deletion costs that a previous rollback lowered are restored first, or the ReplicaSet might delete those pods.
        deadline = self._clock.now() + _REMOVAL_TIMEOUT_SECONDS
        failures = _run_steps(
            self._build_restore_cost_step(target.pod, deadline) for target in targets if not target.is_detached
        )
        failures += self._run_rollbacks(rollbacks)
        if not any(isinstance(error, NoResponseError) for _, error in failures):
            failures += self._restore_costs(rollbacks)
        _raise_failures(failures)

    def _get_rollback(self, target: RollbackTarget) -> Rollback:
        self.detached_pod_keys.add(target.pod.key)
        if rollback := self._rollbacks.get(target.pod.uid):
            rollback.target = target
            return rollback
        rollback = Rollback(self._api, target, self._field_manager, self._min_ready, self._clock)
        return self._rollbacks.setdefault(target.pod.uid, rollback)

    def _run_attempt(self, rollback: Rollback) -> str:
        pod = rollback.target.pod
        if not (blocker := rollback.run_attempt()):
            self.detached_pod_keys.discard(pod.key)
            del self._rollbacks[pod.uid]
        if rollback.is_evicted:
            self.evicted_uids.add(pod.uid)
        return blocker

    def _run_rollbacks(self, rollbacks: list[Rollback]) -> list[tuple[str, KubeError]]:
        """Attempts `rollbacks` in order, retries those that wait for a ReplicaSet or a PDB, and returns failures."""
        failures: list[tuple[str, KubeError]] = []
        queue, deadline = deque(rollbacks), self._clock.now() + _ROLLBACK_TIMEOUT_SECONDS
        while queue:
            rollback = queue.popleft()
            subject = f"reattach pod {rollback.target.pod.key} to its ReplicaSet"
            try:
                blocker = self._run_attempt(rollback)
            except KubeError as error:
                failures.append((subject, error))
                if isinstance(error, NoResponseError):  # The rest would each take as long to fail.
                    break
                continue
            if blocker and rollback.is_blocker_transient and self._clock.now() < deadline:
                queue.append(rollback)
                self._clock.sleep(_ROLLBACK_RETRY_SECONDS / len(queue))
            elif blocker:
                failures.append((subject, KubeError(blocker)))
        return failures

    def _restore_costs(self, rollbacks: list[Rollback]) -> list[tuple[str, KubeError]]:
        # A ReplicaSet receives pod events in order, so it has the deletion costs by the time that it has an excess pod.
        deadline = self._clock.now() + _REMOVAL_TIMEOUT_SECONDS
        pods = [pod for rollback in rollbacks for pod in rollback.marked_pods.values()]
        return _run_steps(self._build_restore_cost_step(pod, deadline) for pod in pods)

    def _build_restore_cost_step(self, surplus_pod: Pod, deadline: float) -> _CleanupStep:
        return f"restore the deletion cost of pod {surplus_pod.key}", partial(self._restore_cost, surplus_pod, deadline)

    def _restore_cost(self, surplus_pod: Pod, deadline: float) -> None:
        """Restores the deletion cost of `surplus_pod` if it survives the rollback, for example after a scale-up."""
        while self._clock.now() < deadline and is_in_surplus_replica_set(self._api, surplus_pod):
            self._clock.sleep(_REMOVAL_POLL_SECONDS)
        self._patch_metadata(surplus_pod, detachment.build_restore_cost_patch)

    def roll_back_scales(self) -> list[str]:
        """Scales down the Deployments that release 0.1 left scaled up.

        Returns instructions for each one that the API server refuses to scale.
        """
        manual_steps = []
        for scale in sorted(self._recorded.surges):
            try:
                roll_back_scale(self._api, scale)
            except ApiStatusError as error:
                if error.is_transient:
                    raise
                manual_steps.append(
                    f"An earlier release left the Deployment {scale.namespace}/{scale.name} at two replicas, and this"
                    f" account lacks RBAC permission to scale it. Run `{scale.rollback_command}`."
                )
            else:
                self._recorded.surges.discard(scale)
                self._store.write_temporary_changes(self._recorded)
        return manual_steps

    def remove_taints(self) -> None:
        _raise_failures(
            _run_steps(
                (f"remove the steering taint from node {node}", partial(self._remove_taint, node))
                for node in sorted(self.tainted_nodes)
            )
        )

    def roll_back_all(self, targets: Sequence[RollbackTarget]) -> list[str]:
        """Rolls back `targets`, removes every steering taint, and updates the record. Returns the error messages."""
        errors = []
        for step in (partial(self.roll_back_surges, targets), self.remove_taints):
            try:
                step()
            except RebalancerError as error:
                errors.append(str(error))
        try:
            self._write_record(self.tainted_nodes, self.detached_pod_keys)
        except RebalancerError as error:
            return errors or [f"all temporary changes were rolled back, but are still recorded: {error}"]
        return errors

    def _write_record(self, taints: set[str], detached: set[str]) -> None:
        record = replace(self._recorded, taints=set(taints), detached=set(detached))
        if record == self._recorded:
            return
        try:
            self._store.write_temporary_changes(record)
        except ApiStatusError as error:
            # Callers attribute an ApiStatusError to the node or the pod, and would continue without that object.
            raise KubeError(f"could not write the ConfigMap {self._store.qualified_name}: {error}") from None
        self._recorded = record


def _extend_record(entries: set[str], prerecorded: set[str]) -> set[str]:
    return entries | prerecorded if len(entries) > _MAX_EXACT_RECORD_SIZE else entries


def _run_steps(steps: Iterable[_CleanupStep]) -> list[tuple[str, KubeError]]:
    failures = []
    for description, step in steps:
        try:
            step()
        except KubeError as error:
            failures.append((description, error))
            if isinstance(error, NoResponseError):  # The rest would each take as long to fail.
                break
    return failures


def _raise_failures(failures: list[tuple[str, KubeError]]) -> None:
    if failures:
        raise _build_error(failures)


def _build_error(failures: list[tuple[str, KubeError]]) -> RebalancerError:
    details = "; ".join(f"{description} ({error})" for description, error in failures[:3])
    return RebalancerError(f"failed to {details}. Run `rebalance cleanup`, or wait for the next pass")
