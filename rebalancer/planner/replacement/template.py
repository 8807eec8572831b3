"""Predicts the pod class of a pod's replacement.

The replacement is created from the template, so it has no manually added label and no resize. But a template lacks what
admission adds, which the running pod has. So the prediction starts from the pod, and applies the template and the
current admission rules.
"""

from itertools import islice

from msgspec.structs import replace

from rebalancer.cluster.api.meta import Labels, Resources
from rebalancer.cluster.api.pods import Container
from rebalancer.cluster.api.workloads import Template
from rebalancer.cluster.pod import Pod, PodClass, get_pod_resources
from rebalancer.cluster.quantities import parse_milli_value_cached
from rebalancer.cluster.requests import get_requests
from rebalancer.cluster.workloads import get_controller
from rebalancer.planner.replacement.admission import Admission
from rebalancer.strategies.framework.cluster_state import ClusterState

MAX_SIBLING_CLASSES = 20


class ReplacementPredictor:
    """Predicts the pod class of a pod's replacement, and caches the result by pod class."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self.admission = Admission(cluster.snapshot)
        self._pod_classes: dict[PodClass, PodClass] = {}

    def get_pod_class(self, pod: Pod) -> PodClass:
        old_class = pod.pod_class
        if old_class not in self._pod_classes:
            labels, spec = old_class.labels, old_class.spec
            if controller := get_controller(self._cluster.snapshot, old_class):
                template = controller.spec.template
                labels = self._predict_labels(pod, template)
                spec = replace(
                    spec,
                    containers=tuple(_apply_template_requests(container, template) for container in spec.containers),
                )
            spec = self.admission.apply_admission(old_class, spec)
            resources = get_pod_resources(spec)
            is_same = (labels, resources) == (old_class.labels, old_class.resources)
            self._pod_classes[old_class] = (
                old_class if is_same else PodClass(old_class.namespace, labels, old_class.owner, spec, resources)
            )
        return self._pod_classes[old_class]

    def _predict_labels(self, pod: Pod, template: Template) -> Labels:
        """Returns the labels of `template`, plus those of `pod` that a controller or webhook adds to all replicas."""
        added_keys = pod.pod_class.labels.keys() - template.metadata.labels.keys()
        siblings = (
            list(islice(self._cluster.workloads.get_workload(pod).pod_class_counts, MAX_SIBLING_CLASSES))
            if added_keys
            else []
        )
        shared_labels = {
            key: pod.pod_class.labels[key]
            for key in added_keys
            if all(key in pod_class.labels for pod_class in siblings)
        }
        return shared_labels | template.metadata.labels


def _apply_template_requests(container: Container, template: Template) -> Container:
    """Returns `container` with the larger of its own requests and those in `template`.

    A resize will not recur, but a webhook's change will.
    """
    requests = dict(container.resources.requests)
    for template_container in template.spec.containers:
        for name, quantity in (
            get_requests(template_container.resources).items() if template_container.name == container.name else ()
        ):
            requests[name] = max(requests.get(name, quantity), quantity, key=parse_milli_value_cached)
    if requests == container.resources.requests:
        return container
    return replace(container, resources=Resources(container.resources.limits, requests))
