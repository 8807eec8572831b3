"""Rolls back the recorded surges of release 0.1, which moved a single replica by scaling its Deployment to two."""

import msgspec
from kubernetes import client as models

from rebalancer.cluster.well_known import FIELD_MANAGER
from rebalancer.kube.transport.api import Api, Json, create_retrier, is_retryable_write_error
from rebalancer.kube.transport.errors import suppress_not_found


class RecordedScale(msgspec.Struct, frozen=True, order=True):
    """A Deployment that the state ConfigMap lists as scaled from one replica to two."""

    namespace: str
    name: str
    uid: str
    generation: int
    """The Deployment's generation before it was scaled."""

    @property
    def rollback_command(self) -> str:
        return f"kubectl -n {self.namespace} scale deployment {self.name} --replicas=1"

    def is_in_effect(self, deployment: Json) -> bool:
        """Returns whether `deployment` has two replicas because of this scale, and not another client's change."""
        meta = deployment["metadata"]
        entries = meta.get("managedFields", [])
        managers = [
            entry["manager"] for entry in entries if "f:replicas" in entry.get("fieldsV1", {}).get("f:spec", {})
        ]
        is_set_by_rebalancer = managers == [FIELD_MANAGER] if managers else meta["generation"] == self.generation + 1
        return meta["uid"] == self.uid and deployment["spec"].get("replicas") == 2 and is_set_by_rebalancer


def roll_back_scale(api: Api, scale: RecordedScale) -> None:
    apps = api.client.apps

    def attempt_rollback() -> None:
        deployment = apps.read_namespaced_deployment(scale.name, scale.namespace)
        if scale.is_in_effect(deployment):
            version = deployment["metadata"]["resourceVersion"]
            metadata = models.V1ObjectMeta(name=scale.name, namespace=scale.namespace, resource_version=version)
            one_replica = models.V1Scale(metadata=metadata, spec=models.V1ScaleSpec(replicas=1))
            apps.replace_namespaced_deployment_scale(scale.name, scale.namespace, one_replica)

    with suppress_not_found():
        create_retrier(api.timeout, is_retryable_write_error)(attempt_rollback)
