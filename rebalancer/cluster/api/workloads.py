"""Workload controllers and PodDisruptionBudgets."""

from typing import Annotated

from msgspec import field
from msgspec.structs import force_setattr

from rebalancer.cluster.api.core import Condition
from rebalancer.cluster.api.meta import ApiStruct, Labels, LabelSelector, Object, PresenceMarker, Resources
from rebalancer.cluster.api.pods import NodeAffinity, Toleration
from rebalancer.cluster.fixed_addresses import extract_fixed_addresses

IntOrPercent = int | str


class TemplateMetadata(ApiStruct, frozen=True):
    labels: Annotated[Labels, 11] = {}
    annotations: Annotated[Labels, 12] = {}
    """Only those that request a fixed address, with redacted values. Others can contain secrets."""

    def __post_init__(self) -> None:
        if self.annotations:
            force_setattr(self, "annotations", extract_fixed_addresses(self.annotations))


class TemplateContainer(ApiStruct, frozen=True):
    name: Annotated[str, 1] = ""
    resources: Annotated[Resources, 8] = Resources()


class TemplateAffinity(ApiStruct, frozen=True):
    node_affinity: Annotated[NodeAffinity, 1] = NodeAffinity()


class TemplateSpec(ApiStruct, frozen=True):
    containers: Annotated[tuple[TemplateContainer, ...], 2] = ()
    node_selector: Annotated[Labels, 7] = {}
    node_name: Annotated[str, 10] = ""
    affinity: Annotated[TemplateAffinity, 18] = TemplateAffinity()
    init_containers: Annotated[tuple[TemplateContainer, ...], 20] = ()
    tolerations: Annotated[tuple[Toleration, ...], 22] = ()
    priority_class_name: Annotated[str, 24] = ""


class Template(ApiStruct, frozen=True):
    """A pod template, with only the fields in which a replacement may differ from the running pod."""

    metadata: Annotated[TemplateMetadata, 1] = TemplateMetadata()
    spec: Annotated[TemplateSpec, 2] = TemplateSpec()


class ReplicaStatus(ApiStruct, frozen=True):
    replicas: Annotated[int, 1] = 0
    conditions: Annotated[tuple[Condition, ...], 6] = ()


class ReplicaSetSpec(ApiStruct, frozen=True):
    replicas: Annotated[int, 1] = 1
    selector: Annotated[LabelSelector | None, 2] = None
    template: Annotated[Template, 3] = Template()
    min_ready_seconds: Annotated[int, 4] = 0


class ReplicaSet(Object, frozen=True):
    spec: Annotated[ReplicaSetSpec, 2] = ReplicaSetSpec()
    status: Annotated[ReplicaStatus, 3] = ReplicaStatus()


class ReplicationControllerSpec(ApiStruct, frozen=True):
    replicas: Annotated[int, 1] = 1
    selector: Annotated[Labels, 2] = {}
    template: Annotated[Template, 3] = Template()
    min_ready_seconds: Annotated[int, 4] = 0


class ReplicationController(Object, frozen=True):
    spec: Annotated[ReplicationControllerSpec, 2] = ReplicationControllerSpec()
    status: Annotated[ReplicaStatus, 3] = ReplicaStatus()


class StatefulSetRollingUpdate(ApiStruct, frozen=True):
    partition: Annotated[int, 1] = 0


class StatefulSetStrategy(ApiStruct, frozen=True):
    type: Annotated[str, 1] = "RollingUpdate"
    rolling_update: Annotated[StatefulSetRollingUpdate, 2] = StatefulSetRollingUpdate()


class StatefulSetSpec(ApiStruct, frozen=True):
    replicas: Annotated[int, 1] = 1
    selector: Annotated[LabelSelector | None, 2] = None
    template: Annotated[Template, 3] = Template()
    update_strategy: Annotated[StatefulSetStrategy, 7] = StatefulSetStrategy()
    min_ready_seconds: Annotated[int, 9] = 0


class StatefulSetStatus(ApiStruct, frozen=True):
    observed_generation: Annotated[int, 1] = 0
    update_revision: Annotated[str, 7] = ""


class StatefulSet(Object, frozen=True):
    spec: Annotated[StatefulSetSpec, 2] = StatefulSetSpec()
    status: Annotated[StatefulSetStatus, 3] = StatefulSetStatus()


class RollingUpdate(ApiStruct, frozen=True):
    max_surge: Annotated[IntOrPercent, 2] = "25%"


class DeploymentStrategy(ApiStruct, frozen=True):
    type: Annotated[str, 1] = "RollingUpdate"
    rolling_update: Annotated[RollingUpdate, 2] = RollingUpdate()


class DeploymentSpec(ApiStruct, frozen=True):
    replicas: Annotated[int, 1] = 1
    strategy: Annotated[DeploymentStrategy, 4] = DeploymentStrategy()
    paused: Annotated[bool, 7] = False
    progress_deadline_seconds: Annotated[int, 9] = 600


class DeploymentStatus(ApiStruct, frozen=True):
    observed_generation: Annotated[int, 1] = 0
    replicas: Annotated[int, 2] = 0
    updated_replicas: Annotated[int, 3] = 0
    conditions: Annotated[tuple[Condition, ...], 6] = ()


class Deployment(Object, frozen=True):
    spec: Annotated[DeploymentSpec, 2] = DeploymentSpec()
    status: Annotated[DeploymentStatus, 3] = DeploymentStatus()


class IstioRouting(ApiStruct, frozen=True):
    destination_rule: PresenceMarker | None = None


class TrafficRouting(ApiStruct, frozen=True):
    istio: IstioRouting = IstioRouting()


class Canary(ApiStruct, frozen=True):
    max_surge: IntOrPercent = "25%"
    traffic_routing: TrafficRouting | None = None


class RolloutStrategy(ApiStruct, frozen=True):
    canary: Canary = Canary()


class RolloutSpec(ApiStruct, frozen=True):
    replicas: int = 1
    paused: bool = False
    strategy: RolloutStrategy = RolloutStrategy()

    @property
    def max_surge(self) -> IntOrPercent:
        """A blue-green Rollout has no such setting, and gets the canary's default."""
        return self.strategy.canary.max_surge


class RolloutStatus(ApiStruct, frozen=True):
    observed_generation: str = ""
    phase: str = ""
    abort: bool = False
    controller_pause: bool = False
    pause_conditions: tuple[PresenceMarker, ...] = ()
    current_pod_hash: str = ""
    stable_rs: str = field(default="", name="stableRS")
    available_replicas: int = 0


class Rollout(Object, frozen=True):
    """Argo's alternative to a Deployment. A custom resource is served only as JSON, so it has no protobuf tags."""

    spec: RolloutSpec = RolloutSpec()
    status: RolloutStatus = RolloutStatus()

    @property
    def is_stable(self) -> bool:
        """Whether its newest revision is fully promoted, and it is not being updated, paused or aborted."""
        spec, status = self.spec, self.status
        # Argo also reports Progressing while one pod of the stable revision starts, which every move causes.
        is_waiting_for_pod = status.phase == "Progressing" and status.available_replicas < spec.replicas
        return (
            status.observed_generation == str(self.metadata.generation)
            and status.current_pod_hash == status.stable_rs != ""
            and not (spec.paused or status.abort or status.controller_pause or status.pause_conditions)
            and (status.phase in ("Healthy", "") or is_waiting_for_pod)
        )


class PodDisruptionBudgetSpec(ApiStruct, frozen=True):
    min_available: Annotated[IntOrPercent | None, 1] = None
    selector: Annotated[LabelSelector | None, 2] = None
    max_unavailable: Annotated[IntOrPercent | None, 3] = None
    unhealthy_pod_eviction_policy: Annotated[str, 4] = "IfHealthyBudget"


class PodDisruptionBudgetCondition(ApiStruct, frozen=True):
    type: Annotated[str, 1] = ""
    reason: Annotated[str, 5] = ""
    message: Annotated[str, 6] = ""


class PodDisruptionBudgetStatus(ApiStruct, frozen=True):
    observed_generation: Annotated[int, 1] = 0
    disruptions_allowed: Annotated[int, 3] = 0
    current_healthy: Annotated[int, 4] = 0
    desired_healthy: Annotated[int, 5] = 0
    expected_pods: Annotated[int, 6] = 0
    conditions: Annotated[tuple[PodDisruptionBudgetCondition, ...], 7] = ()

    @property
    def sync_failure(self) -> PodDisruptionBudgetCondition | None:
        """The condition that the disruption controller sets if it can't compute the status. The counts are stale."""
        for condition in self.conditions:
            if (condition.type, condition.reason) == ("DisruptionAllowed", "SyncFailed"):
                return condition
        return None


class PodDisruptionBudget(Object, frozen=True):
    spec: Annotated[PodDisruptionBudgetSpec, 2] = PodDisruptionBudgetSpec()
    status: Annotated[PodDisruptionBudgetStatus, 3] = PodDisruptionBudgetStatus()


Controller = ReplicaSet | ReplicationController | StatefulSet
