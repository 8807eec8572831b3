"""Pod startup failures, as a kubelet reports them."""

from enum import StrEnum

from rebalancer.sandbox.kubelet import build_running_status


class Fault(StrEnum):
    IMAGE_PULL = "ImagePullBackOff"
    CRASH_LOOP = "CrashLoopBackOff"
    NEVER_READY = "NeverReady"


def build_started_status(pod, fault, started_at):
    """Returns the status that a kubelet reports after starting `pod` with `fault`.

    If `fault` is None, the pod is ready.
    """
    status = build_running_status(pod, started_at)
    if fault is None:
        return status
    for condition in status["conditions"]:
        if condition["type"] in ("ContainersReady", "Ready"):
            condition["status"] = "False"
    for container in status["containerStatuses"]:
        container["ready"] = False
        if fault != Fault.NEVER_READY:
            container |= {"started": False, "state": {"waiting": {"reason": fault}}}
        if fault == Fault.CRASH_LOOP:
            container |= {"restartCount": 3, "lastState": {"terminated": {"exitCode": 1, "reason": "Error"}}}
    return status | {"phase": "Pending"} if fault == Fault.IMAGE_PULL else status
