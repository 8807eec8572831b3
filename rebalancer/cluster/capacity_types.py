"""The node labels that give a node's capacity type and instance type."""

from typing import Literal

from rebalancer.cluster.api.meta import Labels

CapacityType = Literal["on-demand", "spot", "reserved"]

_AKS_PRIORITIES: dict[str, CapacityType] = {"spot": "spot", "regular": "on-demand"}
_CAPACITY_TYPES_BY_LABEL: dict[str, dict[str, CapacityType]] = {
    "karpenter.sh/capacity-type": {"spot": "spot", "on-demand": "on-demand", "reserved": "reserved"},
    "eks.amazonaws.com/capacityType": {"spot": "spot", "on_demand": "on-demand", "capacity_block": "reserved"},
    "cloud.google.com/gke-spot": {"true": "spot"},
    "cloud.google.com/gke-preemptible": {"true": "spot"},
    "cloud.google.com/gke-provisioning": {"spot": "spot", "preemptible": "spot", "standard": "on-demand"},
    "kubernetes.azure.com/priority": _AKS_PRIORITIES,
    "kubernetes.azure.com/scalesetpriority": _AKS_PRIORITIES,
}
"""By label key and lowercase label value. The first match applies."""

CAPACITY_TYPE_LABELS = tuple(_CAPACITY_TYPES_BY_LABEL)
INSTANCE_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")


def get_capacity_type(labels: Labels) -> CapacityType | None:
    """Returns the capacity type that the node labels `labels` state, or None if they state none."""
    for key, types_by_value in _CAPACITY_TYPES_BY_LABEL.items():
        if key in labels and (capacity_type := types_by_value.get(labels[key].lower())):
            return capacity_type
    return None


def get_instance_type(labels: Labels) -> str | None:
    return next((labels[key] for key in INSTANCE_TYPE_LABELS if key in labels), None)
