"""Reads and patches single nodes, for the steering taint and for a drain's cordon."""

import msgspec

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.well_known import STEERING_TAINT
from rebalancer.kube.transport.api import Api, Json, create_retrier, is_retryable_write_error
from rebalancer.kube.transport.errors import ApiStatusError, suppress_not_found


class SteeringTaints:
    """Adds the steering taint to nodes, and removes it.

    A patch replaces a node's whole list of taints. Each patch therefore has a resourceVersion precondition, so that a
    taint which another client has just added is never lost.
    """

    def __init__(self, api: Api, field_manager: str) -> None:
        self._api, self._field_manager = api, field_manager
        # Each node's state after this object's patch, which avoids a read when that patch is reverted.
        self._patched_nodes: dict[tuple[str, bool], Json] = {}

    def set_taint(self, name: str, present: bool) -> None:
        with suppress_not_found():
            create_retrier(self._api.timeout, is_retryable_write_error)(self._patch_taints, name, present)

    def _patch_taints(self, name: str, present: bool) -> None:
        core = self._api.client.core
        node = self._patched_nodes.pop((name, not present), None) or core.read_node(name)
        taints = node["spec"].get("taints", [])
        other_taints = [taint for taint in taints if taint["key"] != STEERING_TAINT]
        if (len(other_taints) < len(taints)) != present:
            steering_taints = [{"key": STEERING_TAINT, "effect": "PreferNoSchedule"}] if present else []
            node = core.patch_node(
                name,
                _build_taints_patch(node, other_taints + steering_taints or None),
                field_manager=self._field_manager,
            )
            self._patched_nodes[name, present] = _build_taints_patch(node, node["spec"].get("taints", []))


def dry_run_steering_taint(api: Api, name: str) -> str:
    """Returns the message with which admission refuses the steering taint on the node `name`, or "" if it does not.

    A SelfSubjectAccessReview does not run admission, but a patch with `dryRun=All` does.
    """
    path = f"/api/v1/nodes/{name}"
    node = api.request_json_once("GET", path)
    taints = [taint for taint in node["spec"].get("taints", []) if taint["key"] != STEERING_TAINT]
    patch = _build_taints_patch(node, [*taints, {"key": STEERING_TAINT, "effect": "PreferNoSchedule"}])
    try:
        api.request_json_once("PATCH", f"{path}?dryRun=All", patch)
    except ApiStatusError as error:
        if not error.is_denial or error.code in (404, 409):
            raise
        return error.message or f"HTTP {error.code}"
    return ""


def _build_taints_patch(node: Json, taints: list[Json] | None) -> Json:
    return {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": taints}}


def find_node(api: Api, name: str) -> Node | None:
    with suppress_not_found():
        return msgspec.convert(api.call_with_retries(api.client.core.read_node, name), Node)
    return None


def read_node_metadata(api: Api, name: str) -> Json:
    metadata: Json = api.call_with_retries(api.client.core.read_node, name)["metadata"]
    return metadata


def set_cordon(api: Api, name: str, unschedulable: bool) -> None:
    api.call_with_retries(api.client.core.patch_node, name, {"spec": {"unschedulable": unschedulable or None}})
