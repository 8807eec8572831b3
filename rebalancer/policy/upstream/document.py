"""The top-level keys that both versions of upstream's format have, and their conversion to a native policy."""

from typing import Any, Literal

from rebalancer.policy.schema import Limits, Moves, PodRules, Policy, Profile
from rebalancer.policy.values import Count, Section, Selector


class Document(Section):
    """The top-level keys that v1alpha1 and v1alpha2 share."""

    api_version: str = ""
    kind: Literal["DeschedulerPolicy"] = "DeschedulerPolicy"
    node_selector: Selector = ()
    max_no_of_pods_to_evict_per_node: Count | None = None
    max_no_of_pods_to_evict_per_namespace: Count | None = None
    max_no_of_pods_to_evict_total: Count | None = None

    def to_policy(self, profiles: list[Profile], grace_period_seconds: int | None = None) -> Policy:
        """Returns the native `Policy` with `profiles`.

        A single profile is inlined at the top level, as in a hand-written policy.
        """
        total = self.max_no_of_pods_to_evict_total
        limits = Limits.model_construct(
            total="unlimited" if total is None else total,
            per_node=self.max_no_of_pods_to_evict_per_node,
            per_namespace=self.max_no_of_pods_to_evict_per_namespace,
        )
        rules: dict[str, Any] = {"profiles": tuple(profiles), "pods": PodRules.model_construct(min_age=0)}
        if len(profiles) == 1:
            rules = {"strategies": profiles[0].strategies, "pods": profiles[0].pods}
        moves = Moves.model_construct(rest=0, grace_period_seconds=grace_period_seconds)
        return Policy.model_construct(node_selector=self.node_selector, limits=limits, moves=moves, **rules)
