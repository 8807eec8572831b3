"""ImageLocality prefers nodes that already have a pod's images. Large images that many nodes have count most."""

import numpy as np

from rebalancer.cluster.api.pods import PodSpec
from rebalancer.cluster.quantities import MIB
from rebalancer.scheduler.arrays import Scores
from rebalancer.scheduler.nodes import NodeTable

_SMALL_IMAGE, _LARGE_IMAGE = 23 * MIB, 1000 * MIB


def score_nodes(nodes: NodeTable, spec: PodSpec, minor: int) -> Scores | None:
    containers = spec.containers + spec.init_containers
    names = [container.image for container in containers]
    if minor >= 36:
        names += [volume.image.reference for volume in spec.volumes if volume.image]
    tagged = [name if name.rfind(":") > name.rfind("/") else f"{name}:latest" for name in names]
    images = [nodes.images[name] for name in tagged if name in nodes.images]
    weighted_images = [(int(size * (len(node_indexes) / nodes.size)), node_indexes) for size, node_indexes in images]
    if not containers or sum(weight for weight, _ in weighted_images) <= _SMALL_IMAGE:
        return None
    weight_sums, max_weight = nodes.create_zeros(), _LARGE_IMAGE * len(names if minor >= 37 else containers)
    for weight, node_indexes in weighted_images:
        weight_sums[node_indexes] += weight
    return (100 * (np.clip(weight_sums, _SMALL_IMAGE, max_weight) - _SMALL_IMAGE) / (max_weight - _SMALL_IMAGE)).astype(
        np.int16
    )
