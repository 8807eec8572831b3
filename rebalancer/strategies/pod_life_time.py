"""Replaces pods by their age, state, conditions or exit codes. A pod must meet every configured criterion."""

from typing import Any

from rebalancer.cluster.durations import format_duration
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.pod_states import get_container_statuses, get_exit_codes, get_state_reasons
from rebalancer.policy import arguments
from rebalancer.strategies.framework.per_pod import PerPodStrategy
from rebalancer.strategies.framework.severity import OLD_POD


class PodLifeTime(PerPodStrategy[arguments.PodLifeTime]):
    """Selects the pods that meet every criterion, the oldest first."""

    replaces_pods = True
    severity = OLD_POD
    violation_summary = "found to meet its criteria"

    def selects_pod(self, pod: Pod) -> bool:
        kinds = self.arguments.owner_kinds
        is_included = not kinds.include or self.has_owner_kind(pod, kinds.include)
        return is_included and not self.has_owner_kind(pod, kinds.exclude) and super().selects_pod(pod)

    def get_sort_key(self, pod: Pod) -> Any:
        return pod.created_at, pod.key

    def describe_violation(self, pod: Pod) -> str | None:
        config, status, matched_criteria = self.arguments, pod.status, []
        if config.max_pod_life_time_seconds is not None:
            if int(self.cluster.snapshot.now - pod.created_at) <= config.max_pod_life_time_seconds:
                return None
            matched_criteria.append(f"it is older than {format_duration(config.max_pod_life_time_seconds)}")
        if config.states:
            statuses = get_container_statuses(
                status, config.including_init_containers, config.including_ephemeral_containers
            )
            if not (
                states := ({status.phase, status.reason} | get_state_reasons(statuses)).intersection(config.states)
            ):
                return None
            matched_criteria.append(f"it is in state {min(states)}")
        if config.conditions:
            if not (condition := self._find_matching_condition(pod)):
                return None
            matched_criteria.append(f"its condition {condition}")
        if config.exit_codes:
            codes = get_exit_codes(get_container_statuses(status, config.including_init_containers)).intersection(
                config.exit_codes
            )
            if not codes:
                return None
            matched_criteria.append(f"a container exited with {min(codes)}")
        return " and ".join(matched_criteria) or None

    def _find_matching_condition(self, pod: Pod) -> str | None:
        for criterion in self.arguments.conditions:
            for condition in pod.status.conditions:
                # A ready pod keeps only the time at which it became ready, which is the last of its transitions.
                transition_time = (
                    condition.last_transition_time.timestamp() if condition.last_transition_time else pod.ready_since
                )
                min_seconds = criterion.min_time_since_last_transition_seconds
                if (
                    criterion.type in ("", condition.type)
                    and criterion.status in ("", condition.status)
                    and criterion.reason in ("", condition.reason)
                    and (
                        min_seconds is None
                        or (transition_time is not None and self.cluster.snapshot.now - transition_time >= min_seconds)
                    )
                ):
                    return f"{condition.type} is {condition.status}"
        return None
