"""The constraints on one pass, in addition to its policy."""

from collections import Counter
from dataclasses import dataclass, field

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.selectors import Selector, format_selector, matches_selector
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.errors import InputError
from rebalancer.strategies.drain import DrainOptions
from rebalancer.strategies.move_pod import MoveRequest


@dataclass(frozen=True)
class NodeSelection:
    """Nodes specified by name or by label selector."""

    names: tuple[str, ...] = ()
    selector: Selector = ()

    def resolve_names(self, snapshot: Snapshot) -> frozenset[str]:
        if unknown := [name for name in self.names if not snapshot.get_object(Node, name)]:
            raise InputError(f"{snapshot.origin} has no node {', '.join(unknown)}")
        nodes = snapshot.list_objects(Node) if self.selector else []
        selected = [node.metadata.name for node in nodes if matches_selector(self.selector, node.metadata.labels)]
        if self.selector and not selected:
            raise InputError(f"no node of {snapshot.origin} matches {format_selector(self.selector)}")
        return frozenset((*self.names, *selected))


@dataclass(frozen=True)
class PassConstraints:
    """The constraints that flags, a reviewed plan, a drain and the RBAC permissions put on one pass."""

    namespace: str | None = None
    max_evictions: int | None = None
    """If set, this overrides the policy's `limits.total`."""
    reviewed: Counter[tuple[str, str]] | None = None
    """The number of pods that a reviewed plan moves, by workload key and source node."""
    drain: frozenset[str] = frozenset()
    """The nodes to drain instead of balancing."""
    drain_options: DrainOptions = field(default_factory=DrainOptions)
    move_request: MoveRequest | None = None
    """The pod to move instead of balancing."""
    may_taint: bool = True
    may_detach: bool = True
    own_pod_name: str = ""
    """The name of the pod that this process runs in."""
    label_selector: Selector = ()
    """Only the pods that match it may be evicted."""

    @property
    def is_on_demand(self) -> bool:
        """Whether the user has named what must move, so that the policy's limits and brakes do not apply."""
        return bool(self.drain or self.move_request)
