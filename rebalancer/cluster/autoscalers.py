"""Finds a cluster autoscaler by its pods or its Deployment, since its status ConfigMap may be in any namespace."""

import re

from rebalancer.cluster.api.meta import Labels
from rebalancer.cluster.api.workloads import Deployment
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.snapshot import Snapshot

# This is matched as a suffix, because the chart puts the cloud provider in front. It must not match OpenShift's
# `cluster-autoscaler-operator`, which runs even where no autoscaler does.
_AUTOSCALER_NAME = "cluster-autoscaler"
_NAME_LABELS = ("app.kubernetes.io/name", "k8s-app", "app")
_IMAGE_PATTERN = re.compile(rf"(^|/){_AUTOSCALER_NAME}(-(amd64|arm64|s390x))?([:@][^/]*)?$")


def runs_cluster_autoscaler(snapshot: Snapshot) -> bool:
    if any(
        deployment.spec.replicas and _has_autoscaler_name_label(deployment.metadata.labels)
        for deployment in snapshot.list_objects(Deployment)
    ):
        return True
    autoscaler_classes = set(filter(_is_autoscaler, {pod.pod_class for pod in snapshot.pods.values()}))
    return bool(autoscaler_classes) and any(
        pod.is_live for pod in snapshot.pods.values() if pod.pod_class in autoscaler_classes
    )


def _is_autoscaler(pod_class: PodClass) -> bool:
    images = [container.image for container in pod_class.spec.containers if _AUTOSCALER_NAME in container.image]
    return _has_autoscaler_name_label(pod_class.labels) or any(map(_IMAGE_PATTERN.search, images))


def _has_autoscaler_name_label(labels: Labels) -> bool:
    # A service calls this for every workload in every pass; the substring test rejects nearly all of them quickly.
    return _AUTOSCALER_NAME in "".join(labels.values()) and any(
        labels.get(key, "").endswith(_AUTOSCALER_NAME) for key in _NAME_LABELS
    )
