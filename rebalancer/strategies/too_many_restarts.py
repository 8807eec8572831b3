"""Replaces pods whose containers keep restarting."""

from typing import Any

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.pod_states import get_container_statuses, get_waiting_reasons
from rebalancer.policy import arguments
from rebalancer.strategies.framework.per_pod import PerPodStrategy
from rebalancer.strategies.framework.severity import RESTARTING_POD


class RemovePodsHavingTooManyRestarts(PerPodStrategy[arguments.RemovePodsHavingTooManyRestarts]):
    """Selects the pods at or over the restart threshold, by descending restart count."""

    replaces_pods = True
    severity = RESTARTING_POD
    violation_summary = "found at or over podRestartThreshold"

    def _count_restarts(self, pod: Pod) -> int:
        return sum(
            status.restart_count
            for status in get_container_statuses(pod.status, self.arguments.including_init_containers)
        )

    def get_sort_key(self, pod: Pod) -> Any:
        return -self._count_restarts(pod), pod.key

    def describe_violation(self, pod: Pod) -> str | None:
        config, restart_count = self.arguments, self._count_restarts(pod)
        if restart_count < config.pod_restart_threshold:
            return None
        states = {pod.status.phase} | get_waiting_reasons(
            get_container_statuses(pod.status, config.including_init_containers)
        )
        if config.states and states.isdisjoint(config.states):
            return None
        return f"it has restarted {restart_count} times; the threshold is {config.pod_restart_threshold}"
