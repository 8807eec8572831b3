"""The nodes on which a pod can start. The scheduler checks none of this, so other nodes stay feasible in its model."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.api.storage import CSINode, PersistentVolume
from rebalancer.cluster.images import normalize_image_reference
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.selectors import Requirement
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.scheduler.arrays import Mask, has_any
from rebalancer.scheduler.caching import cache_method
from rebalancer.scheduler.nodes import MASK_CACHE_SIZE, NodeTable
from rebalancer.scheduler.plugins.node_volume_limits import find_disks
from rebalancer.scheduler.volumes import get_claims

OS_LABEL, ARCH_LABEL, DEFAULT_OS = "kubernetes.io/os", "kubernetes.io/arch", "linux"
_MAX_LISTED_IMAGES = 50
"""The default of the kubelet's `nodeStatusMaxImages`. A node that lists this many images may have more."""


class Incompatibility(NamedTuple):
    """The nodes on which a pod can't start, or is not known to, for one reason."""

    nodes: Mask
    reason: str
    """Completes "it can't start on n1, ..."."""
    remediation: str
    is_certain: bool = True
    """False if the pod may start there. A surge can test that, since the old pod keeps running."""

    def describe_nodes(self, node_names: str) -> str:
        verb = "can't" if self.is_certain else "is not known to"
        return f"it {verb} start on {node_names}, {self.reason}; {self.remediation}"


class NodeCompatibility:
    """Compares pods with each node's operating system, architecture, CSI drivers and images."""

    def __init__(self, snapshot: Snapshot, nodes: NodeTable) -> None:
        """Initializes the checks.

        `snapshot` has the nodes that each controller's pods run on. `nodes` may have other nodes, as in a what-if.
        """
        self._snapshot, self._nodes = snapshot, nodes
        self._is_mixed = {key: len(self._list_label_values(key)) > 1 for key in (OS_LABEL, ARCH_LABEL)}
        self.list_incompatibilities = cache_method(self._list_incompatibilities, MASK_CACHE_SIZE)

    def get_compatible_nodes(self, pod_class: PodClass, include_unverified: bool = False) -> Mask:
        """Returns the nodes where a pod of `pod_class` is known to start or, with `include_unverified`, may start."""
        mask = self._nodes.all_nodes
        for incompatibility in self.list_incompatibilities(pod_class):
            if incompatibility.is_certain or not include_unverified:
                mask = mask & ~incompatibility.nodes
        return mask

    def _list_incompatibilities(self, pod_class: PodClass) -> list[Incompatibility]:
        spec, result = pod_class.spec, list[Incompatibility]()
        if self._is_mixed[OS_LABEL] or spec.os.name:
            result.append(self._check_operating_system(pod_class))
        if spec.volumes and self._driver_nodes is not None:
            result += self._check_csi_drivers(pod_class, self._driver_nodes)
        for container in spec.containers + spec.init_containers:
            if container.image_pull_policy == "Never":
                result += self._check_image(pod_class, container.image)
        if self._is_mixed[ARCH_LABEL]:
            result.append(self._check_architecture(pod_class))
        return [incompatibility for incompatibility in result if has_any(incompatibility.nodes)]

    def _list_label_values(self, key: str) -> set[str | None]:
        return {node.metadata.labels.get(key) for node in self._snapshot.list_objects(Node)}

    def _select_other_values(self, key: str, values: set[str]) -> Mask:
        return self._nodes.match_selector(
            (Requirement(key, "Exists"), Requirement(key, "NotIn", tuple(sorted(values))))
        )

    @cached_property
    def _replica_nodes(self) -> dict[tuple[Hashable, bool], set[str]]:
        """By controller and readiness, the names of the nodes that have such a pod."""
        node_names: defaultdict[tuple[Hashable, bool], set[str]] = defaultdict(set)
        for pod in self._snapshot.pods.values():
            node_names[pod.pod_class.owner or pod.pod_class, pod.ready_since is not None].add(pod.node)
        return dict(node_names)

    def _get_replica_nodes(self, pod_class: PodClass, is_ready: bool = True) -> set[str]:
        return self._replica_nodes.get((pod_class.owner or pod_class, is_ready), set())

    def _get_replica_label_values(self, pod_class: PodClass, key: str, is_ready: bool = True) -> set[str]:
        nodes = (self._snapshot.get_object(Node, name) for name in self._get_replica_nodes(pod_class, is_ready))
        return {node.metadata.labels[key] for node in nodes if node and key in node.metadata.labels}

    def _check_operating_system(self, pod_class: PodClass) -> Incompatibility:
        spec = pod_class.spec
        systems = {spec.os.name} if spec.os.name else self._get_replica_label_values(pod_class, OS_LABEL)
        other_nodes = self._select_other_values(OS_LABEL, systems or {DEFAULT_OS})
        if not systems and not has_any(self._nodes.match_required_affinity(spec) & ~other_nodes):
            other_nodes = self._nodes.no_nodes  # Its nodeSelector or node affinity requires another OS.
        names = " or ".join(sorted(systems or {DEFAULT_OS}))
        return Incompatibility(other_nodes, f"where {OS_LABEL} is not {names}", f"add {names} capacity")

    def _check_architecture(self, pod_class: PodClass) -> Incompatibility:
        architectures = self._get_replica_label_values(pod_class, ARCH_LABEL)
        architectures = architectures or self._get_replica_label_values(pod_class, ARCH_LABEL, is_ready=False)
        return Incompatibility(
            self._select_other_values(ARCH_LABEL, architectures),
            f"since no ready replica runs on that {ARCH_LABEL}",
            f"add {' or '.join(sorted(architectures)) or 'other'} capacity, or run a replica there first",
            is_certain=False,
        )

    @cached_property
    def _driver_nodes(self) -> dict[str, Mask] | None:
        """By CSI driver, the nodes on which it is registered. None if the snapshot has no CSINode."""
        csi_nodes, node_names = self._snapshot.list_objects(CSINode), defaultdict(list)
        for csi_node in csi_nodes:
            for driver in csi_node.spec.drivers or ():
                node_names[driver.name].append(csi_node.metadata.name)
        return {driver: self._nodes.mask_names(names) for driver, names in node_names.items()} if csi_nodes else None

    def _check_csi_drivers(self, pod_class: PodClass, driver_nodes: dict[str, Mask]) -> Iterator[Incompatibility]:
        snapshot = self._snapshot
        volumes = (
            snapshot.get_object(PersistentVolume, claim.spec.volume_name) for claim in get_claims(snapshot, pod_class)
        )
        drivers = {volume.spec.csi.driver for volume in volumes if volume and volume.spec.csi}
        drivers |= {volume.csi.driver for volume in pod_class.spec.volumes if volume.csi}
        # An in-tree disk or an unbound claim needs a CSI driver only if the cluster has one of that name.
        drivers |= {disk[0] for disk in find_disks(snapshot, pod_class) if disk and disk[0] in driver_nodes}
        for driver in sorted(drivers):
            missing = ~driver_nodes.get(driver, self._nodes.no_nodes)
            yield Incompatibility(missing, f"where the CSINode lacks the driver {driver}", "run that driver there")

    @cached_property
    def _image_nodes(self) -> dict[str, list[int]]:
        """By normalized reference, the indexes of the nodes that list the image."""
        node_indexes: defaultdict[str, list[int]] = defaultdict(list)
        for reference, (_, indexes) in self._nodes.images.items():
            node_indexes[normalize_image_reference(reference)] += indexes
        return dict(node_indexes)

    @cached_property
    def _has_truncated_image_list(self) -> Mask:
        return self._nodes.create_mask(len(node.status.images) >= _MAX_LISTED_IMAGES for node in self._nodes.nodes)

    def _check_image(self, pod_class: PodClass, image: str) -> Iterator[Incompatibility]:
        listed = self._nodes.mask_indexes(self._image_nodes.get(normalize_image_reference(image), ()))
        missing = ~(listed | self._nodes.mask_names(self._get_replica_nodes(pod_class)))
        reason = f"where status.images lacks {image}, and its imagePullPolicy is Never"
        remediation = "load the image there, or change the imagePullPolicy"
        yield Incompatibility(missing & ~self._has_truncated_image_list, reason, remediation)
        yield Incompatibility(missing & self._has_truncated_image_list, reason, remediation, is_certain=False)
