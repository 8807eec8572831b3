"""The keys that identify the results of the scheduler's filter plugins."""

from functools import lru_cache
from typing import NamedTuple


class FilterKey(NamedTuple):
    """A filter plugin. NodeResourcesFit has one key for each `resource` that a pod requests."""

    plugin: str
    resource: str = ""

    def __str__(self) -> str:
        """Returns the display name, such as `NodeResourcesFit (cpu)`."""
        return f"{self.plugin} ({self.resource})" if self.resource else self.plugin


FIT = "NodeResourcesFit"
NODE_UNSCHEDULABLE = FilterKey("NodeUnschedulable")
NODE_NAME = FilterKey("NodeName")
TAINT_TOLERATION = FilterKey("TaintToleration")
NODE_AFFINITY = FilterKey("NodeAffinity")
NODE_PORTS = FilterKey("NodePorts")
VOLUME_RESTRICTIONS = FilterKey("VolumeRestrictions")
NODE_VOLUME_LIMITS = FilterKey("NodeVolumeLimits")
VOLUME_BINDING = FilterKey("VolumeBinding")
VOLUME_ZONE = FilterKey("VolumeZone")
POD_TOPOLOGY_SPREAD = FilterKey("PodTopologySpread")
INTER_POD_AFFINITY = FilterKey("InterPodAffinity")
NODE_DECLARED_FEATURES = FilterKey("NodeDeclaredFeatures")

CROSS_NODE_FILTERS = frozenset((VOLUME_RESTRICTIONS, POD_TOPOLOGY_SPREAD, INTER_POD_AFFINITY))
"""The filters whose result for one node depends on the pods of other nodes."""
VOLUME_LOCATION_FILTERS = frozenset((VOLUME_RESTRICTIONS, VOLUME_BINDING, VOLUME_ZONE))
"""The filters that depend on where a pod's volumes are."""


@lru_cache(256)
def get_fit_key(resource: str) -> FilterKey:
    return FilterKey(FIT, resource)
