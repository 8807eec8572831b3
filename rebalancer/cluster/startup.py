"""How long a pod's replacement may take to start, by its probes, its last start or an annotation."""

from contextlib import suppress

from rebalancer.cluster.api.pods import Container, PodSpec
from rebalancer.cluster.durations import parse_duration
from rebalancer.cluster.owners import list_owners
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.pod_states import get_container_statuses, get_waiting_reasons
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.well_known import REPLACEMENT_TIMEOUT, normalize_annotation_value
from rebalancer.cluster.workloads import Workload
from rebalancer.errors import InputError

# ErrImagePull is excluded: the kubelet retries, and reports ImagePullBackOff if the error persists.
FATAL_WAITING_REASONS = frozenset(
    (
        "ImagePullBackOff",
        "ErrImageNeverPull",
        "InvalidImageName",
        "CrashLoopBackOff",
        "CreateContainerConfigError",
        "CreateContainerError",
        "RunContainerError",
    )
)
# Probes begin only after the image pull and the init containers, and a new node has cold caches.
_PROBE_FACTOR, _LAST_START_FACTOR = 1.25, 2
# A pod that became Ready later than this after its start has probably been unready in between.
_MAX_LAST_START_SECONDS = 1800
_MAX_ANNOTATED_SECONDS = 365 * 86400


def estimate_start_timeout(pod: Pod, workload: Workload) -> float:
    """Returns the seconds to allow a replacement of `pod`, by its probes and by the last start in `workload`."""
    last_start_seconds = workload.startup_seconds
    return max(
        _PROBE_FACTOR * get_probe_seconds(pod.pod_class.spec),
        _LAST_START_FACTOR * last_start_seconds if last_start_seconds <= _MAX_LAST_START_SECONDS else 0,
    )


def get_probe_seconds(spec: PodSpec) -> float:
    """Returns the seconds until Ready that the probes of `spec` allow. Sidecars start in sequence, before the app."""
    app_seconds = max(map(_get_container_seconds, spec.containers), default=0)
    return sum(map(_get_container_seconds, spec.init_containers)) + app_seconds


def _get_container_seconds(container: Container) -> float:
    seconds = 0
    if probe := container.startup_probe:
        seconds = probe.initial_delay_seconds + probe.failure_threshold * probe.attempt_seconds
    if probe := container.readiness_probe:
        # Its initial delay also counts from the container's start. It may then fail any number of times.
        seconds = max(seconds, probe.initial_delay_seconds) + probe.success_threshold * probe.attempt_seconds
    return seconds


def get_timeout_annotation(snapshot: Snapshot, pod: Pod) -> str | None:
    """Returns the replacement-timeout annotation of `pod`, or else of its workload."""
    if REPLACEMENT_TIMEOUT in pod.annotations:
        return pod.annotations[REPLACEMENT_TIMEOUT]
    owners = list_owners(snapshot, pod.pod_class)
    return owners[-1].metadata.annotations.get(REPLACEMENT_TIMEOUT) if owners else None


def parse_timeout_annotation(value: str | None) -> float | None:
    """Returns `value` in seconds, or None unless it is a positive duration of at most a year."""
    with suppress(InputError):
        if 0 < (seconds := parse_duration(normalize_annotation_value(value))) <= _MAX_ANNOTATED_SECONDS:
            return seconds
    return None


def get_pod_waiting_reasons(pod: Pod) -> set[str]:
    return get_waiting_reasons(get_container_statuses(pod.status, includes_init=True))


def count_restarts(pod: Pod) -> int:
    return sum(container.restart_count for container in get_container_statuses(pod.status, includes_init=True))


def get_unscheduled_reason(pod: Pod) -> str:
    """Returns the reason that `pod` has no node, or an empty string if it has one or no scheduler has processed it."""
    reasons = (
        condition.reason or condition.status for condition in pod.status.conditions if condition.type == "PodScheduled"
    )
    return "" if pod.node else next(reasons, "")
