"""The interface of a strategy. It reports problems and constrains destination nodes; the planner selects the moves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from rebalancer.cluster.api.pods import SpreadConstraint
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.pod_states import is_node_bound as is_node_bound
from rebalancer.cluster.selectors import matches_selector
from rebalancer.cluster.well_known import DELETION_COST
from rebalancer.holds import Hold
from rebalancer.policy.arguments import Arguments, LowNodeUtilization
from rebalancer.policy.schema import PodRules
from rebalancer.scheduler.arrays import Mask
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.peers import Peers
from rebalancer.strategies.framework.problems import PlannerHandle, ProblemGroup, Problems

ArgumentsT = TypeVar("ArgumentsT", bound=Arguments)
StateT = TypeVar("StateT")

_QOS_ORDER = {"BestEffort": 0, "Burstable": 1, "Guaranteed": 2}


class StrategyContext(NamedTuple):
    """The constructor argument that every strategy receives besides its policy arguments."""

    cluster: ClusterState
    rules: PodRules
    strategy_index: int
    """The strategy's index in `Planner.strategies`."""
    state_key: Hashable
    """Identifies the strategy within the policy, and so its state within the `PassRecord`."""
    preceding: Peers
    """The strategies that act before this one. It may be stored, since none of them refers to this one."""

    def get_state(self, state_type: type[StateT]) -> StateT:
        """Returns the strategy's instance of the dataclass `state_type`, which is shared by all planners of the pass.

        The dataclass must identify nodes by name, since a new planner may assign different indexes.
        """
        return self.cluster.record.get_state(state_type, self.state_key)


@dataclass(slots=True)
class ProposedMove:
    """A move that the planner is evaluating. Meanwhile the placement has the pod on no node."""

    pod: Pod
    source: int | None
    """None if the pod's node is gone."""
    pod_class: PodClass
    """The pod class of the replacement."""
    strategy: "Strategy[Any]"
    peers: Peers
    acceptable: Mask
    """The feasible nodes that meet the required constraints of the preceding strategies.

    The source is among them if a later move could return the pod to it.
    """
    ignores_capacity: bool = False
    """Whether to evaluate the destinations as if they had enough free capacity."""
    spread_constraint: SpreadConstraint | None = None
    """The candidate's `spread_constraint`."""


class NodeConstraint(NamedTuple):
    """The nodes that a strategy accepts as a move's destination."""

    nodes: Mask
    hold: Hold | Callable[[Mask], Hold] | None = None
    """The hold if no node remains, or a function that builds it from the nodes that remained before this constraint.

    A constraint without a hold is a preference, and is dropped if it can't be met.
    """
    is_persistent: bool = True
    """False if another strategy's move would not have to meet the constraint, so that other strategies still count the
    excluded nodes.
    """
    applies_to_drains: bool = False
    """Whether it applies to a drain too. For a pod that must be evicted, other constraints are only preferences."""


class Strategy(ABC, Generic[ArgumentsT]):
    """Detects one kind of problem. A subclass implements `find_problems` and `get_findings`; the rest is optional."""

    replaces_pods: ClassVar[bool] = False
    """Whether the goal is a new pod or a cleanup.

    The source node is then an acceptable destination, and the pod may be unhealthy.
    """
    must_evict: ClassVar[bool] = False
    """Whether the pod must leave its node, so that other strategies' constraints are only preferences."""
    severity: ClassVar[float] = 0
    """The severity of its problems, unless `rank_problems` rates each one."""
    spreads_replicas: ClassVar[bool] = False
    """Whether it spreads replicas. Its moves must then overload no node."""
    separates_replicas: ClassVar[bool] = False
    """Whether it moves replicas that share a node, even if they have no topology spread constraint."""
    relieves_nodes: ClassVar[bool] = False
    """Whether it reduces node utilization. Its moves must then not colocate replicas."""
    checks_individual_pods: ClassVar[bool] = False
    """Whether it finds violations in individual pods.

    It may then move an unready pod, since the violation may be the cause.
    """
    packs_pods: bool = False
    """Whether it packs pods against the scheduler's scoring. It may then taint more nodes, for the whole pass."""

    def __init__(self, arguments: ArgumentsT, context: StrategyContext) -> None:
        self.arguments, self.rules, self.cluster = arguments, context.rules, context.cluster
        self.index, self.state_key = context.strategy_index, context.state_key

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def find_problems(self, handle: PlannerHandle) -> Problems:
        """Yields the current problems, and receives a `Decision` for each. It is called again when moves end."""

    def rank_problems(self, handle: PlannerHandle) -> Iterator[ProblemGroup]:
        """Yields the problems in groups, by descending severity.

        It replaces `find_problems` when a limit may not allow every move.
        """
        yield ProblemGroup(self.severity, self.find_problems(handle))

    def estimate_move_count(self, handle: PlannerHandle) -> float:
        """Returns a fast estimate of the number of moves that it needs, to determine whether a limit may be reached."""
        return 0

    @abstractmethod
    def get_findings(self) -> list[str]:
        """Returns its observations at the start of the pass and, if it is inactive, how to activate it."""

    def reevaluate_cluster(self) -> None:
        """Discards cached decisions when no moves remain, so that the next pass finds no further work."""
        return

    def selects_pod(self, pod: Pod) -> bool:
        """Returns whether the strategy's arguments allow it to move `pod`."""
        return self.arguments.namespaces.includes_name(pod.namespace) and matches_selector(
            self.arguments.label_selector, pod.pod_class.labels
        )

    def is_optional_move(self, pod: Pod) -> bool:
        """Returns whether `pod` is a candidate of one of its problems with `is_optional`."""
        return False

    def iter_preferred_nodes(self, proposal: ProposedMove, nodes: Mask) -> Iterator[Mask]:
        """Yields its preferences among `nodes` for its own `proposal`, the most important first.

        They apply after all other constraints. If steering can't meet them, they are dropped from the last.
        """
        return iter(())

    @property
    def avoids_spot_nodes(self) -> bool:
        """Whether its moves to spot nodes are restricted to workloads that run there or prefer them."""
        return self.cluster.spot_nodes.is_mixed and not self.must_evict and "spotNodes" not in self.rules.allow

    @property
    def preserves_gpu_nodes(self) -> bool:
        """Whether its moves may not use a node whose accelerators are all free, since they only improve a balance."""
        names, arguments = self.cluster.accelerators.names, self.arguments
        if not names or "emptyGpuNodes" in self.rules.allow:
            return False
        if isinstance(arguments, LowNodeUtilization):
            return arguments.target_thresholds.keys().isdisjoint(names)
        return self.separates_replicas

    def overrides_duplicates(self, pod_class: PodClass) -> bool:
        """Returns whether its move of a pod of `pod_class` may colocate replicas beyond their fair share."""
        return False

    def get_eligible_nodes(self, pod_class: PodClass, is_restricted: bool = True) -> Mask:
        """Returns the nodes that a pod of `pod_class` may move to and can start on, regardless of free capacity.

        If `is_restricted` is false, `avoids_spot_nodes` and `preserves_gpu_nodes` are ignored.
        """
        nodes, spec = self.cluster.nodes, pod_class.spec
        allowed = nodes.match_tolerations(spec.tolerations) & nodes.match_required_affinity(spec)
        if (compatible := self.cluster.compatibility.get_compatible_nodes(pod_class)) is not nodes.all_nodes:
            allowed &= compatible
        if is_restricted and self.avoids_spot_nodes and not self.cluster.spot_nodes.accepts_workload(pod_class):
            allowed &= ~self.cluster.spot_nodes.mask
        if is_restricted and self.preserves_gpu_nodes:
            allowed &= ~self.cluster.accelerators.find_unused_nodes(pod_class)
        return self.cluster.destinations & allowed & nodes.match_selector(self.rules.destinations)

    def has_owner_kind(self, pod: Pod, kinds: Sequence[str]) -> bool:
        """Returns whether the owner of `pod`, or that owner's owner, has one of `kinds`.

        So `Deployment` matches as well as `ReplicaSet`.
        """
        owner = pod.pod_class.owner
        return bool(owner and kinds and (owner.kind in kinds or self.cluster.workloads.get_workload(pod).kind in kinds))


class DestinationFilter(ABC):
    """A strategy that constrains the destination of every move."""

    @abstractmethod
    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        """Yields constraints on `proposal`, so that its own moves help and other moves create no problem for it."""


class MultiMovePlanner(ABC):
    """A strategy whose moves help only as a set."""

    @abstractmethod
    def prepare_plan(self, handle: PlannerHandle) -> None:
        """Makes the decisions that other strategies' moves must respect, before any strategy reports problems."""

    @abstractmethod
    def has_unfinished_plan(self) -> bool:
        """Returns whether it has started a set of moves. No other strategy acts until the set is complete."""


def get_tie_breakers(pod: Pod) -> tuple[int, int]:
    """Returns the sort key of `pod` among equally useful candidates: the lower QoS class first, then the lower deletion
    cost.
    """
    try:
        cost = int(pod.annotations.get(DELETION_COST, 0))
    except ValueError:
        cost = 0
    return _QOS_ORDER.get(pod.status.qos_class, 1), cost


def get_eviction_order_key(pod: Pod) -> tuple[int, tuple[int, int], str]:
    return pod.pod_class.spec.priority, get_tie_breakers(pod), pod.key


def get_largest_first_key(pod: Pod) -> tuple[int, int, str]:
    return -pod.pod_class.resources.scored_cpu, -pod.pod_class.resources.scored_memory, pod.key
