"""The HorizontalPodAutoscaler, as autoscaling/v2 defines it."""

from typing import Annotated

from rebalancer.cluster.api.meta import ApiStruct, Object
from rebalancer.cluster.quantities import Quantity


class ScaleTargetReference(ApiStruct, frozen=True):
    kind: Annotated[str, 1] = ""
    name: Annotated[str, 2] = ""


class MetricIdentifier(ApiStruct, frozen=True):
    name: Annotated[str, 1] = ""


class MetricTarget(ApiStruct, frozen=True):
    type: Annotated[str, 1] = ""
    value: Annotated[Quantity | None, 2] = None
    average_value: Annotated[Quantity | None, 3] = None
    average_utilization: Annotated[int | None, 4] = None


class ResourceMetricSource(ApiStruct, frozen=True):
    """Also a ContainerResourceMetricSource, which adds `container`."""

    name: Annotated[str, 1] = ""
    target: Annotated[MetricTarget, 2] = MetricTarget()
    container: Annotated[str, 3] = ""


class NamedMetricSource(ApiStruct, frozen=True):
    """A PodsMetricSource or an ExternalMetricSource."""

    metric: Annotated[MetricIdentifier, 1] = MetricIdentifier()
    target: Annotated[MetricTarget, 2] = MetricTarget()


class ObjectMetricSource(ApiStruct, frozen=True):
    target: Annotated[MetricTarget, 2] = MetricTarget()
    metric: Annotated[MetricIdentifier, 3] = MetricIdentifier()


class MetricSpec(ApiStruct, frozen=True):
    object: Annotated[ObjectMetricSource | None, 2] = None
    pods: Annotated[NamedMetricSource | None, 3] = None
    resource: Annotated[ResourceMetricSource | None, 4] = None
    external: Annotated[NamedMetricSource | None, 5] = None
    container_resource: Annotated[ResourceMetricSource | None, 7] = None


class ScalingRules(ApiStruct, frozen=True):
    select_policy: Annotated[str, 1] = ""
    tolerance: Annotated[Quantity | None, 4] = None


class ScalingBehavior(ApiStruct, frozen=True):
    scale_up: Annotated[ScalingRules, 1] = ScalingRules()
    scale_down: Annotated[ScalingRules, 2] = ScalingRules()


class HorizontalPodAutoscalerSpec(ApiStruct, frozen=True):
    scale_target_ref: Annotated[ScaleTargetReference, 1] = ScaleTargetReference()
    max_replicas: Annotated[int, 3] = 0
    metrics: Annotated[tuple[MetricSpec, ...], 4] = ()
    behavior: Annotated[ScalingBehavior, 5] = ScalingBehavior()


class MetricValue(ApiStruct, frozen=True):
    value: Annotated[Quantity | None, 1] = None
    average_value: Annotated[Quantity | None, 2] = None
    average_utilization: Annotated[int | None, 3] = None


class ResourceMetricStatus(ApiStruct, frozen=True):
    name: Annotated[str, 1] = ""
    current: Annotated[MetricValue, 2] = MetricValue()
    container: Annotated[str, 3] = ""


class NamedMetricStatus(ApiStruct, frozen=True):
    metric: Annotated[MetricIdentifier, 1] = MetricIdentifier()
    current: Annotated[MetricValue, 2] = MetricValue()


class MetricStatus(ApiStruct, frozen=True):
    """No field is set for a metric that the controller failed to read."""

    object: Annotated[NamedMetricStatus | None, 2] = None
    pods: Annotated[NamedMetricStatus | None, 3] = None
    resource: Annotated[ResourceMetricStatus | None, 4] = None
    external: Annotated[NamedMetricStatus | None, 5] = None
    container_resource: Annotated[ResourceMetricStatus | None, 7] = None


class AutoscalerCondition(ApiStruct, frozen=True):
    type: Annotated[str, 1] = ""
    status: Annotated[str, 2] = ""


class HorizontalPodAutoscalerStatus(ApiStruct, frozen=True):
    current_metrics: Annotated[tuple[MetricStatus, ...] | None, 5] = None
    conditions: Annotated[tuple[AutoscalerCondition, ...], 6] = ()


class HorizontalPodAutoscaler(Object, frozen=True):
    spec: Annotated[HorizontalPodAutoscalerSpec, 2] = HorizontalPodAutoscalerSpec()
    status: Annotated[HorizontalPodAutoscalerStatus, 3] = HorizontalPodAutoscalerStatus()
