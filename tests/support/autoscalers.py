"""Builds HorizontalPodAutoscaler manifests for each metric type."""

from rebalancer.sandbox.objects import build_manifest

TARGET = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
QUEUE = {"metric": {"name": "queue"}}
METRICS = {
    "memory": ("resource", {"name": "memory"}, "Utilization"),
    "memory-value": ("resource", {"name": "memory"}, "AverageValue"),
    "container-memory": ("containerResource", {"name": "memory", "container": "app"}, "Utilization"),
    "cpu": ("resource", {"name": "cpu"}, "Utilization"),
    "pods": ("pods", QUEUE, "AverageValue"),
    "object-value": ("object", QUEUE, "Value"),
    "object-average": ("object", QUEUE, "AverageValue"),
    "external-value": ("external", QUEUE, "Value"),
    "external-average": ("external", QUEUE, "AverageValue"),
}
VALUE_FIELDS = {"Utilization": "averageUtilization", "AverageValue": "averageValue", "Value": "value"}


def build_autoscaler(metric="memory", percent=None, **spec):
    """Returns an autoscaler whose `metric` has a target of 100 and a current value of `percent`, or no status if that
    is None.
    """
    field, source, target_type = METRICS[metric]
    value_field, metric_type = VALUE_FIELDS[target_type], field[0].upper() + field[1:]
    metrics = [{"type": metric_type, field: source | {"target": {"type": target_type, value_field: 100}}}]
    status = {
        "currentMetrics": [{"type": metric_type, field: source | {"current": {value_field: percent}}}],
        "conditions": [{"type": "ScalingActive", "status": "True"}],
    }
    spec = {"scaleTargetRef": TARGET, "maxReplicas": 50, "metrics": metrics, **spec}
    fields = {"spec": spec} if percent is None else {"spec": spec, "status": status}
    return build_manifest("autoscaling/v2", "HorizontalPodAutoscaler", "scaler", "default", **fields)
