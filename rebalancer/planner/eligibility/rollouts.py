"""Holds the pods of a workload that is rolling out, and detects rollouts that will not finish by themselves."""

from dataclasses import dataclass, field

from rebalancer.cluster.api.workloads import Deployment, Rollout, StatefulSet
from rebalancer.cluster.durations import format_duration
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.well_known import REVISION
from rebalancer.cluster.workloads import Workload, get_controller
from rebalancer.holds import Hold, HoldReason
from rebalancer.strategies.framework.cluster_state import ClusterState

# A StatefulSet has no progress deadline, so it gets a Deployment's default.
_STATEFUL_SET_DEADLINE_SECONDS = 600
_ROLLING_OUT = Hold(HoldReason.ROLLING_OUT, "its workload is rolling out; run again when that is done")


@dataclass(slots=True)
class _StalledRollouts:
    causes: dict[tuple[str, int], str] = field(default_factory=dict)
    """By workload key and generation. The controller counts a move as progress, so a stall is remembered."""


class RolloutChecks:
    """Distinguishes a rollout in progress, which a drain waits for, from a stalled one, whose pods it moves."""

    def __init__(self, cluster: ClusterState) -> None:
        self._snapshot, self._workloads = cluster.snapshot, cluster.workloads
        self._causes = cluster.record.get_state(_StalledRollouts).causes

    def find_hold(self, pod: Pod, must_evict: bool) -> Hold | None:
        """Returns the hold that the rollout of its workload puts on `pod`. Call it only during a rollout."""
        if not (cause := self.describe_stall(pod)):
            return _ROLLING_OUT
        if not must_evict:
            return Hold(HoldReason.ROLLING_OUT, cause)
        controller = get_controller(self._snapshot, pod.pod_class)
        if isinstance(controller, StatefulSet) and _awaits_update(pod, controller):
            revision = controller.status.update_revision
            return Hold(HoldReason.ROLLING_OUT, f"an eviction would update it to revision {revision}, and {cause}")
        return None

    def get_stalled_replica_count(self, pod: Pod) -> int | None:
        """Returns `spec.replicas` of the controller of `pod` if its rollout is stalled, or else None."""
        controller = get_controller(self._snapshot, pod.pod_class)
        return controller.spec.replicas if controller and self.describe_stall(pod) else None

    def describe_stall(self, pod: Pod) -> str:
        """Returns why the rollout of the workload of `pod` is stalled, with the remedy, or an empty string."""
        workload = self._workloads.get_workload(pod)
        owner = self._workloads.get_owner(workload) or get_controller(self._snapshot, pod.pod_class)
        if not (owner and self._workloads.is_rolling_out(pod)):
            return ""
        key = workload.key, owner.metadata.generation
        if cause := self._causes.get(key, ""):
            return cause
        if isinstance(owner, Rollout):
            cause = _describe_rollout_stall(owner)
        elif isinstance(owner, Deployment):
            cause = self._describe_deployment_stall(owner, workload)
        elif isinstance(owner, StatefulSet):
            cause = self._describe_stateful_set_stall(owner, workload)
        if cause:
            self._causes[key] = cause
        return cause

    def _describe_deployment_stall(self, deployment: Deployment, workload: Workload) -> str:
        if deployment.status.observed_generation < deployment.metadata.generation:
            return ""
        if deployment.spec.paused:
            return "its Deployment's rollout is paused; run `kubectl rollout resume`"
        conditions = {condition.type: condition.status for condition in deployment.status.conditions}
        if conditions.get("Progressing") == "False" or self._has_overdue_pod(deployment, workload):
            return (
                "its Deployment's rollout has exceeded its progress deadline; fix the new pods, or run"
                " `kubectl rollout undo`"
            )
        return ""

    def _has_overdue_pod(self, deployment: Deployment, workload: Workload) -> bool:
        """Returns whether a pod of the newest ReplicaSet is unready, and older than the progress deadline.

        An earlier pass's move may have reset the Progressing condition.
        """

        def get_replica_set_time(pod: Pod) -> float:
            replica_set = get_controller(self._snapshot, pod.pod_class)
            created_at = replica_set.metadata.creation_timestamp if replica_set else None
            return created_at.timestamp() if created_at else 0

        newest_time = max(map(get_replica_set_time, workload.pods.values()), default=0)
        cutoff = self._snapshot.now - deployment.spec.progress_deadline_seconds
        return 0 < newest_time < cutoff and any(
            not pod.is_ready and pod.created_at < cutoff and get_replica_set_time(pod) == newest_time
            for pod in workload.pods.values()
        )

    def _describe_stateful_set_stall(self, stateful_set: StatefulSet, workload: Workload) -> str:
        if stateful_set.status.observed_generation < stateful_set.metadata.generation:
            return ""
        pods = workload.pods.values()
        if not any(_awaits_update(pod, stateful_set) for pod in pods):
            return "its StatefulSet's rollout has stopped at updateStrategy.rollingUpdate.partition; lower that"
        is_healthy = all(pod.is_ready for pod in pods)
        is_replacing_pod = is_healthy and len(pods) < stateful_set.spec.replicas
        if (
            is_replacing_pod
            or self._snapshot.now - max(pod.created_at for pod in pods) < _STATEFUL_SET_DEADLINE_SECONDS
        ):
            return ""
        if stateful_set.spec.update_strategy.type == "OnDelete":
            return "its StatefulSet's updateStrategy is OnDelete; delete its outdated pods, one at a time"
        # The controller deletes the first pod within milliseconds of a change, unless a pod is unready.
        if is_healthy:
            return ""
        return (
            f"its StatefulSet's rollout has replaced no pod for {format_duration(_STATEFUL_SET_DEADLINE_SECONDS)};"
            " fix its unready pods, or run `kubectl rollout undo` and delete them"
        )


def _describe_rollout_stall(rollout: Rollout) -> str:
    status = rollout.status
    if status.abort or status.phase == "Degraded":
        return "its Rollout is aborted or degraded; retry it, or revert its pod template"
    if rollout.spec.paused or status.controller_pause or status.pause_conditions:
        return "its Rollout is paused; promote it, or revert its pod template"
    return ""


def _awaits_update(pod: Pod, stateful_set: StatefulSet) -> bool:
    """Returns whether `stateful_set` would recreate `pod` from another revision."""
    revision, ordinal = stateful_set.status.update_revision, pod.name.rpartition("-")[2]
    is_partitioned = ordinal.isdecimal() and int(ordinal) < stateful_set.spec.update_strategy.rolling_update.partition
    return bool(revision) and pod.pod_class.labels.get(REVISION, revision) != revision and not is_partitioned
