"""Removes pods in phase Failed."""

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.pod_states import get_container_statuses, get_exit_codes, get_state_reasons
from rebalancer.policy import arguments
from rebalancer.strategies.framework.per_pod import PerPodStrategy
from rebalancer.strategies.framework.severity import FAILED_POD


class RemoveFailedPods(PerPodStrategy[arguments.RemoveFailedPods]):
    """Selects each Failed pod that is old enough, and matches the configured reasons and exit codes."""

    replaces_pods = True
    severity = FAILED_POD
    violation_summary = "found Failed, and matching minPodLifetimeSeconds, reasons and exitCodes"

    def selects_pod(self, pod: Pod) -> bool:
        return not self.has_owner_kind(pod, self.arguments.exclude_owner_kinds) and super().selects_pod(pod)

    def describe_violation(self, pod: Pod) -> str | None:
        config, status = self.arguments, pod.status
        if status.phase != "Failed" or self.cluster.snapshot.now - pod.created_at < (
            config.min_pod_lifetime_seconds or 0
        ):
            return None
        statuses = get_container_statuses(status, config.including_init_containers)
        causes = (get_state_reasons(statuses) | {status.reason}) - {""}
        if config.reasons and causes.isdisjoint(config.reasons):
            return None
        if config.exit_codes and get_exit_codes(statuses).isdisjoint(config.exit_codes):
            return None
        return f"it has failed ({', '.join(sorted(causes))})" if causes else "it has failed"
