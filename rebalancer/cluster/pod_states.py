"""Reads the container states of a pod's status, and whether the pod belongs to its node."""

from rebalancer.cluster.api.pods import ContainerStatus, PodStatus
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.well_known import MIRROR


def is_node_bound(pod: Pod) -> bool:
    """Returns whether `pod` is a DaemonSet or mirror pod. A node that has only such pods counts as empty."""
    return MIRROR in pod.annotations or bool(pod.pod_class.owner and pod.pod_class.owner.kind in ("DaemonSet", "Node"))


def get_container_statuses(
    status: PodStatus, includes_init: bool, includes_ephemeral: bool = False
) -> tuple[ContainerStatus, ...]:
    return (
        status.container_statuses
        + (status.init_container_statuses if includes_init else ())
        + (status.ephemeral_container_statuses if includes_ephemeral else ())
    )


def get_waiting_reasons(statuses: tuple[ContainerStatus, ...]) -> set[str]:
    return {status.state.waiting.reason for status in statuses if status.state.waiting}


def get_state_reasons(statuses: tuple[ContainerStatus, ...]) -> set[str]:
    """Returns the reasons of the waiting and the terminated states in `statuses`."""
    return get_waiting_reasons(statuses) | {
        status.state.terminated.reason for status in statuses if status.state.terminated
    }


def get_exit_codes(statuses: tuple[ContainerStatus, ...]) -> set[int]:
    return {status.state.terminated.exit_code for status in statuses if status.state.terminated}
