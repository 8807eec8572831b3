"""Request errors, defined here so that no other package depends on the `kubernetes` client's exceptions."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from rebalancer.errors import RebalancerError

_KUBE_SYSTEM_WRITE = re.compile(r"(POST|PUT|PATCH) \S+/namespaces/kube-system/(leases|configmaps)")
_KUBE_SYSTEM_ADVICE = (
    ". If the cluster reserves kube-system, as GKE Autopilot and AKS Automatic do, keep the Lease and the state in"
    " another namespace: give --lease NAMESPACE/rebalancer, or set the chart's leaseNamespace"
)


class StatusCause(Struct):
    reason: str = ""


class StatusDetails(Struct):
    kind: str = ""
    causes: list[StatusCause] = []


class Status(Struct):
    """The body of an error response from the API server."""

    code: int = 0
    message: str = ""
    details: StatusDetails | None = None


class KubeError(RebalancerError):
    """A request failed. If the failure is transient, the same request may succeed later."""

    is_transient = False
    retry_after: float = 0


class NoResponseError(KubeError):
    """No valid response was received, so the request may or may not have been executed."""

    is_transient = True


class UnreachableError(NoResponseError):
    """No connection was made, so the request was not sent."""


class ApiStatusError(KubeError):
    """The server responded with an error status."""

    def __init__(self, request: str, status: Status, retry_after: float = 0) -> None:
        advice = _KUBE_SYSTEM_ADVICE if status.code in (400, 403, 422) and _KUBE_SYSTEM_WRITE.match(request) else ""
        super().__init__(f"{request}: the API server returned HTTP {status.code}: {status.message[:400]}{advice}")
        self.code, self.message, self.details = status.code, status.message, status.details or StatusDetails()
        self.retry_after = retry_after
        self.is_transient = status.code in (429, 500, 502, 503, 504)

    @property
    def is_denial(self) -> bool:
        """Whether only this request was denied, such as by RBAC or a webhook, so others may still succeed."""
        return not self.is_transient and self.code != 401

    def has_cause(self, reason: str) -> bool:
        return any(cause.reason == reason for cause in self.details.causes)


@contextmanager
def suppress_not_found() -> Iterator[None]:
    """Suppresses an `ApiStatusError` with status 404."""
    try:
        yield
    except ApiStatusError as error:
        if error.code != 404:
            raise


def describe_required_permission(operation: str) -> str:
    """Returns the sentences that name the missing RBAC permission for `operation`, and say how to grant it."""
    return (
        f"This account needs the RBAC permission to {operation}. To grant it, apply this release's roles with "
        "`helm upgrade` or `kubectl apply -k`; manifests/chart/rights/ has the rules."
    )
