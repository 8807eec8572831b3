"""Finds pods that receive a Service's traffic before they can serve it, because nothing probes them."""

from functools import cached_property

from rebalancer.cluster.api.core import Service
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.selectors import SelectorIndex, from_labels
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.workloads import get_controller


class ReadinessChecks:
    """Checks whether a pod's Ready condition reliably indicates that it can serve."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def lacks_readiness_probe(self, pod_class: PodClass) -> bool:
        """Returns whether a Service may select pods of `pod_class` that are Ready as soon as they start."""
        if self._is_probed(pod_class):
            return False
        return Service in self._snapshot.missing_kinds or bool(
            self._services.find_matches(pod_class.namespace, pod_class.labels)
        )

    def _is_probed(self, pod_class: PodClass) -> bool:
        """Returns whether some app container, and each one with a port, has a readiness or startup probe."""
        controller = get_controller(self._snapshot, pod_class)
        # The probe of an injected sidecar, such as a service mesh's proxy, does not test the app.
        names = {container.name for container in controller.spec.template.spec.containers} if controller else None
        containers = [container for container in pod_class.spec.containers if not names or container.name in names]
        unprobed = [container for container in containers if not (container.readiness_probe or container.startup_probe)]
        return len(unprobed) < len(containers) and not any(container.ports for container in unprobed)

    @cached_property
    def _services(self) -> SelectorIndex[str]:
        index: SelectorIndex[str] = SelectorIndex()
        for service in self._snapshot.list_objects(Service):
            if service.spec.selector:
                index.add_selector(
                    service.metadata.namespace, from_labels(service.spec.selector), service.metadata.name
                )
        return index
