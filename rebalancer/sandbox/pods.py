"""Accessors for the pod JSON fields that the sandbox needs."""

from rebalancer.sandbox.api import Json


def get_controller_reference(manifest: Json) -> Json:
    """Returns the controller owner reference of `manifest`, or its own metadata if it has no controller."""
    metadata: Json = manifest["metadata"]
    return next((owner for owner in metadata.get("ownerReferences", []) if owner.get("controller")), metadata)


def get_app_name(pod: Json) -> str:
    return str(pod["metadata"].get("labels", {}).get("app") or get_controller_reference(pod)["name"])


def get_node_name(pod: Json) -> str | None:
    node: str | None = pod["spec"].get("nodeName")
    return node


def is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def get_condition_status(pod: Json, condition_type: str) -> str | None:
    return next(
        (
            condition["status"]
            for condition in pod["status"].get("conditions", [])
            if condition["type"] == condition_type
        ),
        None,
    )


def is_ready(pod: Json) -> bool:
    return (
        get_condition_status(pod, "Ready") == "True" and pod["status"]["phase"] == "Running" and not is_terminating(pod)
    )


def is_awaiting_scheduler(pod: Json) -> bool:
    """Returns whether the default scheduler has neither bound `pod` nor marked it unschedulable."""
    is_default = pod["spec"]["schedulerName"] == "default-scheduler"
    return (
        is_default
        and not get_node_name(pod)
        and get_condition_status(pod, "PodScheduled") is None
        and not is_terminating(pod)
    )


def is_awaiting_start(pod: Json) -> bool:
    """Returns whether `pod` is bound to a node, but has no container statuses yet."""
    status = pod["status"]
    has_initial_status = status["phase"] == "Pending" and "containerStatuses" not in status
    return bool(get_node_name(pod)) and has_initial_status and not is_terminating(pod)
