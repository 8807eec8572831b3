"""The VerticalPodAutoscaler, whose webhook sets the requests of new pods. A custom resource has no protobuf tags."""

from rebalancer.cluster.api.meta import ApiStruct, Object, Quantities
from rebalancer.cluster.quantities import Quantity


class TargetReference(ApiStruct, frozen=True):
    kind: str = ""
    name: str = ""


class UpdatePolicy(ApiStruct, frozen=True):
    update_mode: str = "Recreate"


class CpuBoost(ApiStruct, frozen=True):
    type: str = "Factor"
    factor: int = 1
    quantity: Quantity = 0


class StartupBoost(ApiStruct, frozen=True):
    cpu: CpuBoost = CpuBoost()


class ContainerPolicy(ApiStruct, frozen=True):
    container_name: str = ""
    mode: str = "Auto"
    min_allowed: Quantities = {}
    max_allowed: Quantities = {}
    controlled_resources: tuple[str, ...] | None = None
    controlled_values: str = "RequestsAndLimits"
    startup_boost: StartupBoost | None = None


class ResourcePolicy(ApiStruct, frozen=True):
    container_policies: tuple[ContainerPolicy, ...] = ()


class VerticalPodAutoscalerSpec(ApiStruct, frozen=True):
    target_ref: TargetReference = TargetReference()
    update_policy: UpdatePolicy = UpdatePolicy()
    resource_policy: ResourcePolicy = ResourcePolicy()
    startup_boost: StartupBoost | None = None

    def list_cpu_boosts(self) -> list[CpuBoost]:
        boosts = (self.startup_boost, *(policy.startup_boost for policy in self.resource_policy.container_policies))
        return [boost.cpu for boost in boosts if boost]


class ContainerRecommendation(ApiStruct, frozen=True):
    container_name: str = ""
    target: Quantities = {}


class Recommendation(ApiStruct, frozen=True):
    container_recommendations: tuple[ContainerRecommendation, ...] = ()


class VerticalPodAutoscalerStatus(ApiStruct, frozen=True):
    recommendation: Recommendation = Recommendation()


class VerticalPodAutoscaler(Object, frozen=True):
    spec: VerticalPodAutoscalerSpec = VerticalPodAutoscalerSpec()
    status: VerticalPodAutoscalerStatus = VerticalPodAutoscalerStatus()
