"""VolumeBinding accepts the nodes on which each PersistentVolumeClaim of a pod has, or can get, a volume."""

from rebalancer.cluster.api.storage import CSIStorageCapacity, PersistentVolume, PersistentVolumeClaim, StorageClass
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.quantities import parse_milli_value_cached
from rebalancer.cluster.selectors import Requirement, from_label_selector, matches_selector
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.well_known import BIND_COMPLETED, SELECTED_NODE
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.nodes import NodeTable
from rebalancer.scheduler.volumes import find_unreadable_claim, get_claims

_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


def filter_nodes(snapshot: Snapshot, nodes: NodeTable, pod_class: PodClass) -> Mask:
    # A file without claims or volumes does not show that they are missing.
    has_storage_kinds = snapshot.missing_kinds.isdisjoint((PersistentVolumeClaim, PersistentVolume))
    if has_storage_kinds and find_unreadable_claim(snapshot, pod_class):
        return nodes.no_nodes
    mask = nodes.all_nodes
    assumed_bindings: dict[str, Mask] = {}
    for claim in sorted(get_claims(snapshot, pod_class), key=_get_requested_size):
        if claim.status.phase == "Lost" or claim.metadata.deletion_timestamp:
            return nodes.no_nodes
        if not claim.spec.volume_name:
            mask = mask & _find_bindable_nodes(snapshot, nodes, claim, assumed_bindings)
        elif BIND_COMPLETED not in claim.metadata.annotations and claim.status.phase != "Bound":
            return nodes.no_nodes
        elif volume := snapshot.get_object(PersistentVolume, claim.spec.volume_name):
            mask = mask & nodes.match_node_selector(volume.spec.node_affinity.required)
    return mask


def _get_requested_size(claim: PersistentVolumeClaim) -> int:
    return parse_milli_value_cached(claim.spec.resources.requests.get("storage", 0))


def _get_capacity(volume: PersistentVolume) -> int:
    return parse_milli_value_cached(volume.spec.capacity.get("storage", 0))


def _find_bindable_nodes(
    snapshot: Snapshot, nodes: NodeTable, claim: PersistentVolumeClaim, assumed_bindings: dict[str, Mask]
) -> Mask:
    """Returns the nodes on which `claim` can provision a volume, or bind the smallest free one.

    `assumed_bindings` maps a volume's name to the nodes on which the pod's previous claims bound it, and is updated.
    """
    storage_class = snapshot.get_object(StorageClass, claim.spec.storage_class_name)
    if not storage_class or storage_class.volume_binding_mode != "WaitForFirstConsumer":
        return nodes.no_nodes
    provisionable = _find_provisionable_nodes(snapshot, nodes, storage_class, _get_requested_size(claim))
    if selected := claim.metadata.annotations.get(SELECTED_NODE):
        return provisionable & nodes.mask_names([selected])
    suitable = [volume for volume in snapshot.list_objects(PersistentVolume) if _matches_claim(volume, claim)]
    bindable = nodes.no_nodes
    for volume in [volume for volume in suitable if volume.spec.claim_ref] or sorted(suitable, key=_get_capacity):
        already_bound = assumed_bindings.get(volume.metadata.name, nodes.no_nodes)
        newly_bound = nodes.match_node_selector(volume.spec.node_affinity.required) & ~already_bound & ~bindable
        assumed_bindings[volume.metadata.name], bindable = already_bound | newly_bound, bindable | newly_bound
    return provisionable | bindable


def _matches_claim(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    volume_spec, claim_spec, claim_reference = volume.spec, claim.spec, volume.spec.claim_ref
    if volume.metadata.deletion_timestamp or _get_capacity(volume) < _get_requested_size(claim):
        return False
    if claim_reference:
        return (claim_reference.namespace, claim_reference.name) == (claim.metadata.namespace, claim.metadata.name)
    return (
        volume.status.phase == "Available"
        and (volume_spec.storage_class_name, volume_spec.volume_mode)
        == (claim_spec.storage_class_name, claim_spec.volume_mode)
        and set(claim_spec.access_modes) <= set(volume_spec.access_modes)
        and (
            claim_spec.selector is None
            or matches_selector(from_label_selector(claim_spec.selector), volume.metadata.labels)
        )
    )


def _find_provisionable_nodes(snapshot: Snapshot, nodes: NodeTable, storage_class: StorageClass, size: int) -> Mask:
    if storage_class.provisioner in _NO_PROVISIONER:
        return nodes.no_nodes
    allowed = nodes.no_nodes if storage_class.allowed_topologies else nodes.all_nodes
    for term in storage_class.allowed_topologies:
        selector = tuple(
            Requirement(expression.key, "In", expression.values) for expression in term.match_label_expressions
        )
        allowed = allowed | nodes.match_selector(selector)
    # A driver that publishes CSIStorageCapacity objects is assumed to have `storageCapacity` enabled.
    name = storage_class.metadata.name
    reports = [
        capacity for capacity in snapshot.list_objects(CSIStorageCapacity) if capacity.storage_class_name == name
    ]
    has_capacity = nodes.no_nodes if reports else nodes.all_nodes
    for report in reports:
        if parse_milli_value_cached(report.maximum_volume_size or report.capacity or 0) >= size:
            has_capacity = has_capacity | nodes.match_selector(from_label_selector(report.node_topology))
    return allowed & has_capacity
