"""Builds the hold of a pod whose replacement no node can take, from the fields and objects that exclude the nodes."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from rebalancer.cluster.api.core import Taint
from rebalancer.cluster.api.meta import NodeSelector
from rebalancer.cluster.api.storage import PersistentVolume
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.selectors import format_selector, from_expressions, from_labels
from rebalancer.cluster.well_known import BETA_REGION, BETA_ZONE, REGION, TRANSIENT_TAINTS, ZONE
from rebalancer.holds import Hold, HoldReason
from rebalancer.report.text import format_truncated_list, pluralize
from rebalancer.scheduler import filter_keys as keys
from rebalancer.scheduler.arrays import Mask, has_any
from rebalancer.scheduler.filter_keys import FIT, FilterKey
from rebalancer.scheduler.model import SchedulingSimulation
from rebalancer.scheduler.nodes import HARD_EFFECTS
from rebalancer.scheduler.placement import Placement
from rebalancer.scheduler.plugins.inter_pod_affinity import PodAffinity
from rebalancer.scheduler.plugins.node_ports import iter_host_ports
from rebalancer.scheduler.plugins.pod_topology_spread import HARD
from rebalancer.scheduler.taints import tolerates_taint
from rebalancer.scheduler.volumes import get_claims
from rebalancer.strategies.capacity.shortfall import describe_request_deficit

_MAX_NAMES = 3


class _Cause(NamedTuple):
    subject: str
    """A singular noun phrase that precedes "excludes 3 nodes"."""
    remedy: str


class RejectionExplainer:
    """Attributes each node to the most permanent filter that rejects it.

    The last filter rejects the nodes that are closest to fitting, so the hold gives that filter's remedy.
    """

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._causes: dict[tuple[PodClass, FilterKey, int, int], _Cause] = {}

    def build_hold(self, simulation: SchedulingSimulation, other_nodes: Mask, destination: str = "") -> Hold:
        """Returns the hold for `simulation`, which rejects all `other_nodes`. `destination` is the only one, if set."""
        if not has_any(other_nodes):
            return Hold(HoldReason.NO_CAPACITY, "there is no other node; add one")
        pod_class, remaining, code, remedy = simulation.pod_class, other_nodes, HoldReason.PINNED, ""
        clauses = []

        def add_clause(subject: str, node_count: int) -> None:
            clauses.append(f"{subject} excludes {'that node' if destination else pluralize(node_count, 'node')}")

        for key, describe_cause in _DESCRIBERS.items():
            if key in simulation.filters and has_any(rejected := remaining & ~simulation.filters[key]):
                remaining, node_count = remaining & ~rejected, int(np.count_nonzero(rejected))
                cache_key = pod_class, key, node_count, int(rejected.argmax())
                if cache_key not in self._causes:
                    self._causes[cache_key] = describe_cause(self._placement, pod_class, rejected)
                subject, remedy = self._causes[cache_key]
                add_clause(subject, node_count)
        resources = [
            key.resource for key, mask in simulation.filters.items() if key.plugin == FIT and has_any(remaining & ~mask)
        ]
        if resources:
            add_clause(f"its request for {' and '.join(resources)}", int(np.count_nonzero(remaining)))
            clauses[-1] += describe_request_deficit(self._placement, pod_class, remaining)
            code, remedy = HoldReason.NO_CAPACITY, "add capacity, or lower its requests"
        problem = f"{destination} can't take it" if destination else "no other node can take it"
        return Hold(code, f"{problem}: {', and '.join(clauses)}; {remedy}")


def _join_alternatives(names: Iterable[str]) -> str:
    unique_names = list(dict.fromkeys(names))
    omitted_count = len(unique_names) - _MAX_NAMES
    return " or ".join(unique_names[:_MAX_NAMES] + [f"{omitted_count:,} more"] * (omitted_count > 0))


def _format_node_selector(selector: NodeSelector) -> str:
    terms = selector.node_selector_terms or ()
    return _join_alternatives(
        format_selector(from_expressions(term.match_expressions + term.match_fields)) for term in terms
    )


def _describe_node_affinity(placement: Placement, pod_class: PodClass, rejected: Mask) -> _Cause:
    nodes, spec = placement.nodes, pod_class.spec
    unmet = tuple(
        item for item in from_labels(spec.node_selector) if has_any(rejected & ~nodes.match_selector((item,)))
    )
    subjects = [f"nodeSelector {format_selector(unmet)}"] if unmet else []
    if (required := spec.affinity.node_affinity.required) and has_any(rejected & ~nodes.match_node_selector(required)):
        subjects.append(f"required nodeAffinity {_format_node_selector(required)}")
    return _Cause(f"its {' with its '.join(subjects)}", "add or label a node that matches, or relax that constraint")


def _describe_volume_binding(placement: Placement, pod_class: PodClass, rejected: Mask) -> _Cause:
    for claim in get_claims(placement.snapshot, pod_class):
        volume = placement.snapshot.get_object(PersistentVolume, claim.spec.volume_name)
        required = volume.spec.node_affinity.required if volume else None
        if not required or not has_any(rejected & ~(allowed := placement.nodes.match_node_selector(required))):
            continue
        location = _format_node_selector(required)
        subject = f"the volume of its PersistentVolumeClaim {claim.metadata.name}, which is at {location},"
        # A zone may have only one node, but a node can be added to it.
        if np.count_nonzero(allowed) <= 1 and not any(word in location.lower() for word in ("zone", "region")):
            return _Cause(subject, "only one node has that volume, so migrate the data to network storage")
        return _Cause(subject, f"add a node with {location}")
    return _Cause(
        f"its PersistentVolumeClaim {_join_alternatives(pod_class.claim_names)}, which has no usable volume there,",
        "check the claim's status, and its StorageClass's allowedTopologies and capacity",
    )


def _describe_volume_zone(placement: Placement, pod_class: PodClass, _: Mask) -> _Cause:
    claim_names: list[str] = []
    labels: dict[str, str] = {}
    for claim in get_claims(placement.snapshot, pod_class):
        if volume := placement.snapshot.get_object(PersistentVolume, claim.spec.volume_name):
            zone_keys = [key for key in (ZONE, REGION, BETA_ZONE, BETA_REGION) if key in volume.metadata.labels]
            claim_names += [claim.metadata.name] * bool(zone_keys)
            labels |= {key: volume.metadata.labels[key] for key in zone_keys}
    location = format_selector(from_labels(labels))
    return _Cause(
        f"the volume of its PersistentVolumeClaim {_join_alternatives(claim_names)}, which is at {location},",
        f"add a node with {location}",
    )


def _describe_volume_restrictions(placement: Placement, pod_class: PodClass, _: Mask) -> _Cause:
    claims = get_claims(placement.snapshot, pod_class)
    if names := [claim.metadata.name for claim in claims if "ReadWriteOncePod" in claim.spec.access_modes]:
        subject = f"its ReadWriteOncePod PersistentVolumeClaim {_join_alternatives(names)}, which is in use,"
    else:
        names = [volume.name for volume in pod_class.spec.volumes if volume.is_inline_disk]
        subject = f"its inline disk {_join_alternatives(names)}, which another pod there uses,"
    return _Cause(subject, "give each pod its own volume")


def _describe_taints(placement: Placement, pod_class: PodClass, rejected: Mask) -> _Cause:
    taints = [
        taint
        for taint, node_indexes in placement.nodes.taints.items()
        if taint.effect in HARD_EFFECTS
        and not tolerates_taint(pod_class.spec.tolerations, taint)
        and rejected[node_indexes].any()
    ]
    is_transient = all(taint.key.startswith(TRANSIENT_TAINTS) for taint in taints)
    return _Cause(
        f"the untolerated taint {_join_alternatives(map(_format_taint, taints))}",
        "repair such a node, or add one" if is_transient else "add a toleration, or a node without that taint",
    )


def _format_taint(taint: Taint) -> str:
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"


def _describe_host_ports(placement: Placement, pod_class: PodClass, _: Mask) -> _Cause:
    port_keys = (index_keys[0] for index_keys, _ in iter_host_ports(pod_class.spec, placement.snapshot.minor_version))
    ports = [f"{number}/{protocol}" for _, protocol, number in port_keys]
    return _Cause(f"a conflict on its hostPort {_join_alternatives(ports)}", "add a node, or use a Service instead")


def _describe_pod_affinity(placement: Placement, pod_class: PodClass, rejected: Mask) -> _Cause:
    subjects = []
    for term, is_own in PodAffinity(placement, pod_class).list_violated_terms(rejected):
        field = "podAffinity" if term.kind == "required" else "podAntiAffinity"
        selector = format_selector(term.selector) or "all pods"
        owner = "its" if is_own else "another pod's"
        subjects.append(f"{owner} required {field} ({selector} per {term.topology_key})")
    return _Cause(
        _join_alternatives(subjects) or "a required podAffinity or podAntiAffinity",
        "add a node that satisfies that term, or make the term preferred",
    )


def _describe_topology_spread(_: Placement, pod_class: PodClass, __: Mask) -> _Cause:
    constraints = [item for item in pod_class.spec.topology_spread_constraints if item.when_unsatisfiable == HARD]
    descriptions = [
        f"maxSkew {item.max_skew} over {item.topology_key}"
        + f", minDomains {item.min_domains}" * (item.min_domains > 1)
        for item in constraints
    ]
    remedy = "add a node to the domain with the fewest of its pods, or use ScheduleAnyway"
    if any(item.node_taints_policy != "Honor" for item in constraints):
        remedy += ", or set nodeTaintsPolicy: Honor so that cordoned nodes do not count"
    return _Cause(f"its topologySpreadConstraint ({format_truncated_list(descriptions, _MAX_NAMES)})", remedy)


def _create_constant_describer(subject: str, remedy: str) -> Callable[[Placement, PodClass, Mask], _Cause]:
    return lambda *_: _Cause(subject, remedy)


_DESCRIBERS: dict[FilterKey, Callable[[Placement, PodClass, Mask], _Cause]] = {
    keys.NODE_NAME: _create_constant_describer("its nodeName", "use a nodeSelector instead"),
    keys.NODE_AFFINITY: _describe_node_affinity,
    keys.VOLUME_BINDING: _describe_volume_binding,
    keys.VOLUME_ZONE: _describe_volume_zone,
    keys.NODE_DECLARED_FEATURES: _create_constant_describer(
        "a kubelet feature that it needs", "enable the feature on another node"
    ),
    keys.NODE_UNSCHEDULABLE: _create_constant_describer("a cordon or this drain", "uncordon or add a node"),
    keys.TAINT_TOLERATION: _describe_taints,
    keys.VOLUME_RESTRICTIONS: _describe_volume_restrictions,
    keys.NODE_PORTS: _describe_host_ports,
    keys.INTER_POD_AFFINITY: _describe_pod_affinity,
    keys.POD_TOPOLOGY_SPREAD: _describe_topology_spread,
    keys.NODE_VOLUME_LIMITS: _create_constant_describer("the CSI driver's limit on attached volumes", "add a node"),
}
"""Every filter except NodeResourcesFit, the most permanent first."""
