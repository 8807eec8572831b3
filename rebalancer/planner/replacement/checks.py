"""Detects that a pod's replacement could not be created or scheduled. It runs before a pod is evicted first.

A running pod proves only that it was admitted once. Its namespace or its template may have changed since.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from rebalancer.cluster import well_known
from rebalancer.cluster.api.core import LimitRange, Namespace, PriorityClass, ResourceQuota
from rebalancer.cluster.api.pods import Container, PodSpec, Toleration
from rebalancer.cluster.api.workloads import TemplateSpec
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.quantities import CPU, MEMORY, parse_milli_value_cached
from rebalancer.cluster.requests import get_requests
from rebalancer.cluster.workloads import get_controller
from rebalancer.holds import Hold, HoldReason
from rebalancer.planner.eligibility.quotas import matches_quota_scopes
from rebalancer.planner.replacement import pod_security
from rebalancer.planner.replacement.template import MAX_SIBLING_CLASSES, ReplacementPredictor
from rebalancer.scheduler.arrays import has_any
from rebalancer.scheduler.nodes import get_node_requirements
from rebalancer.strategies.framework.cluster_state import ClusterState

# A ResourceQuota on one of these keys rejects any pod with a container that does not specify it.
_QUOTA_REQUIREMENTS = {
    f"{prefix}{resource}": (resource, required_field)
    for resource in (CPU, MEMORY)
    for prefix, required_field in (("", "request"), ("requests.", "request"), ("limits.", "limit"))
}


class ReplacementChecks:
    """Checks a replacement's PriorityClass, Pod Security level, ResourceQuotas, LimitRanges and node constraints."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster, self._snapshot = cluster, cluster.snapshot
        self._replacements = ReplacementPredictor(cluster)
        self._holds: dict[PodClass, Hold | None] = {}
        self._quotas: defaultdict[str, list[ResourceQuota]] = defaultdict(list)
        for quota in self._snapshot.list_objects(ResourceQuota):
            self._quotas[quota.metadata.namespace].append(quota)

    def find_hold(self, pod: Pod) -> Hold | None:
        if pod.pod_class not in self._holds:
            reason = next(self._iter_failure_reasons(pod), None)
            self._holds[pod.pod_class] = Hold(HoldReason.NO_REPLACEMENT, reason) if reason else None
        return self._holds[pod.pod_class]

    def _iter_failure_reasons(self, pod: Pod) -> Iterator[str]:
        if not self._snapshot.has_admission_fields:
            yield from self._check_priority_class(pod.pod_class.spec.priority_class_name)
            return
        controller = get_controller(self._snapshot, pod.pod_class)
        template = controller.spec.template.spec if controller else None
        # A pod also names the default PriorityClass at its creation, which its replacement does not need.
        yield from self._check_priority_class((template or pod.pod_class.spec).priority_class_name)
        yield from self._check_pod_security(pod.pod_class)
        if pod.namespace in self._quotas or self._replacements.admission.get_container_limits(pod.namespace):
            spec = self._predict_spec(pod, template)
            yield from self._check_quota_requirements(pod, spec)
            yield from self._check_limit_ranges(pod.namespace, spec)
        if template:
            yield from self._check_scheduling_constraints(pod, template)

    def _check_priority_class(self, name: str) -> Iterator[str]:
        if not name or name in well_known.BUILT_IN_PRIORITIES or PriorityClass in self._snapshot.missing_kinds:
            return
        if not self._snapshot.get_object(PriorityClass, name):
            yield (
                f"its replacement would be rejected, since the PriorityClass {name} does not exist;"
                " create it, or remove priorityClassName from the pod template"
            )

    def _check_pod_security(self, pod_class: PodClass) -> Iterator[str]:
        namespace = self._snapshot.get_object(Namespace, pod_class.namespace)
        labels = namespace.metadata.labels if namespace else {}
        if violations := pod_security.list_violations(pod_class.spec, labels, self._snapshot.minor_version):
            yield (
                f"Pod Security ({labels[pod_security.ENFORCE]}) would reject its replacement"
                f" for {', '.join(violations)}; change the pod template,"
                f" or the namespace's label {pod_security.ENFORCE}"
            )

    def _predict_spec(self, pod: Pod, template: TemplateSpec | None) -> PodSpec:
        """Returns the spec of `pod` with the resources that a new pod from `template` would have.

        A webhook should add the same values again, but a LimitRange may have changed.
        """
        spec = pod.pod_class.spec
        if not template:
            return self._replacements.admission.apply_admission(pod.pod_class, spec)
        was_defaulted = well_known.LIMIT_RANGER in pod.annotations and LimitRange not in self._snapshot.missing_kinds
        template_resources = {
            template_container.name: template_container.resources
            for template_container in template.containers + template.init_containers
        }

        def update_resources(container: Container) -> Container:
            current_resources = container.resources
            new_resources = template_resources.get(container.name, current_resources)
            if not was_defaulted:
                new_resources = replace(
                    new_resources,
                    limits=current_resources.limits | new_resources.limits,
                    requests=current_resources.requests | get_requests(new_resources),
                )
            return replace(container, resources=new_resources)

        containers, init_containers = (
            tuple(map(update_resources, group)) for group in (spec.containers, spec.init_containers)
        )
        spec = replace(spec, containers=containers, init_containers=init_containers)
        return self._replacements.admission.apply_admission(pod.pod_class, spec)

    def _check_quota_requirements(self, pod: Pod, spec: PodSpec) -> Iterator[str]:
        if get_requests(spec.resources):  # Pod-level resources replace those of the containers.
            return
        for quota in self._quotas.get(pod.namespace, ()):
            requirements = [
                _QUOTA_REQUIREMENTS[key]
                for key in quota.status.hard
                if key in _QUOTA_REQUIREMENTS and matches_quota_scopes(quota, pod)
            ]
            for resource, required_field in requirements:
                for container in spec.containers + spec.init_containers:
                    if resource not in (
                        container.resources.limits if required_field == "limit" else get_requests(container.resources)
                    ):
                        yield (
                            f"the ResourceQuota {quota.metadata.name} would reject its replacement, whose container"
                            f" {container.name} has no {resource} {required_field};"
                            " set one, or give a default in a LimitRange"
                        )

    def _check_limit_ranges(self, namespace: str, spec: PodSpec) -> Iterator[str]:
        for name, limit in self._replacements.admission.get_container_limits(namespace):
            for container in spec.containers + spec.init_containers:
                for resource, request in get_requests(container.resources).items():
                    container_limit = container.resources.limits.get(resource, request)
                    expected_order = (
                        limit.min.get(resource, 0),
                        request,
                        container_limit,
                        limit.max.get(resource, container_limit),
                    )
                    if list(expected_order) != sorted(expected_order, key=parse_milli_value_cached):
                        yield (
                            f"the LimitRange {name} would reject its replacement, for the {resource} of its container"
                            f" {container.name}; change the container's resources or the LimitRange"
                        )

    def _check_scheduling_constraints(self, pod: Pod, template: TemplateSpec) -> Iterator[str]:
        """Yields a reason if the selectors or tolerations of `template` allow other nodes than those of `pod`.

        Admission may narrow a pod's selectors and add tolerations, so only differences in the allowed nodes count.
        """
        nodes, spec = self._cluster.nodes, pod.pod_class.spec
        template_spec = replace(
            spec,
            node_selector=template.node_selector,
            affinity=replace(spec.affinity, node_affinity=template.affinity.node_affinity),
            tolerations=template.tolerations
            + tuple(toleration for toleration in spec.tolerations if _is_built_in(toleration, pod.pod_class)),
        )
        has_same_requirements = get_node_requirements(template_spec) == get_node_requirements(spec)
        if has_same_requirements and set(template_spec.tolerations) == set(spec.tolerations):
            return
        selected = nodes.match_required_affinity(spec)
        advice = "so its replacement may not be scheduled as planned; make them match"
        if has_any(selected & ~nodes.match_required_affinity(template_spec)):
            yield f"its template's nodeSelector or node affinity differs from its own, {advice}"
        current_nodes, new_nodes = (
            selected & nodes.match_tolerations(pod_spec.tolerations) for pod_spec in (spec, template_spec)
        )
        if has_any(new_nodes & ~current_nodes) or (
            has_any(current_nodes & ~new_nodes) and self._relies_on_added_tolerations(pod, template_spec)
        ):
            yield f"its template's tolerations differ from its own, {advice}"

    def _relies_on_added_tolerations(self, pod: Pod, template_spec: PodSpec) -> bool:
        """Returns whether `pod` needs a toleration that `template_spec` lacks.

        A toleration that all replicas have may come from a webhook, and is assumed to recur unless no other node is
        feasible without it.
        """
        pod_class, cluster = pod.pod_class, self._cluster
        if pod_class.spec.runtime_class_name:  # A RuntimeClass adds its own.
            return False
        siblings = islice(cluster.workloads.get_workload(pod).pod_class_counts, MAX_SIBLING_CLASSES)
        if any(not set(pod_class.spec.tolerations) <= set(sibling.spec.tolerations) for sibling in siblings):
            return True

        def has_feasible_node(spec: PodSpec) -> bool:
            feasible = cluster.scheduler.simulate_scheduling(replace(pod_class, spec=spec)).feasible
            return bool((feasible & cluster.schedulable & ~cluster.nodes.mask_names([pod.node])).any())

        return has_feasible_node(pod_class.spec) and not has_feasible_node(template_spec)


def _is_built_in(toleration: Toleration, pod_class: PodClass) -> bool:
    """Returns whether Kubernetes adds `toleration`, for a node condition or an extended resource of `pod_class`."""
    return toleration.key.startswith("node.kubernetes.io/") or toleration.key in pod_class.resources.requests
