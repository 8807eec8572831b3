"""Calls the Eviction API and classifies its responses."""

import re
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple

from kubernetes import client as models

from rebalancer.cluster.pod import Pod
from rebalancer.kube.pods import read_metadata
from rebalancer.kube.transport.api import Api, create_retrier
from rebalancer.kube.transport.errors import ApiStatusError, KubeError, UnreachableError

# KubeVirt denies an eviction with these messages when it migrates the virtual machine instead.
_EVACUATION = re.compile("triggered evacuation|evacuation in progress", re.I)


class EvictionStatus(Enum):
    """The outcome of an eviction request."""

    EVICTED = auto()
    NOT_FOUND = auto()
    """The pod was already deleted, or another pod now has its name."""
    BLOCKED_BY_PDB = auto()
    """The pod's PodDisruptionBudget allows no disruption now, but may later."""
    DENIED = auto()
    DELEGATED = auto()
    """A webhook denied the eviction, but has started to move the pod itself."""
    CANCELLED = auto()
    """The eviction was not executed, and is no longer needed."""


class EvictionResult(NamedTuple):
    """The status of an eviction, with the detail text for the report."""

    status: EvictionStatus
    detail: str = ""


class UnknownOutcomeError(KubeError):
    """The pod may have been evicted, or may yet be."""


def _request_eviction(api: Api, pod: Pod, **options: Any) -> None:
    """Sends one eviction for `pod` with the delete `options`. A UID precondition protects a newer pod of that name."""
    eviction = models.V1Eviction(
        api_version="policy/v1",
        kind="Eviction",
        metadata=models.V1ObjectMeta(name=pod.name),
        delete_options=models.V1DeleteOptions(preconditions=models.V1Preconditions(uid=pod.uid), **options),
    )
    api.client.core.create_namespaced_pod_eviction(pod.name, pod.namespace, eviction)


def dry_run_eviction(api: Api, pod: Pod) -> EvictionResult | None:
    """Sends a dry-run eviction for `pod`. Returns the result if admission denies it or `pod` is not found, else None.

    The API server checks the PodDisruptionBudget after admission, so a denial by the PDB means that admission passed.
    """

    def attempt_dry_run() -> EvictionResult | None:
        try:
            _request_eviction(api, pod, dry_run=["All"])
        except ApiStatusError as error:
            if error.has_cause("DisruptionBudget"):
                return None
            if not (result := classify_eviction_error(error)):
                raise
            # A dry run starts no migration, regardless of the webhook's message.
            status = EvictionStatus.DENIED if result.status is EvictionStatus.DELEGATED else result.status
            return None if status is EvictionStatus.BLOCKED_BY_PDB else EvictionResult(status, result.detail)
        return None

    return create_retrier(api.timeout)(attempt_dry_run)


def find_migration_obstacle(api: Api, pod: Pod) -> EvictionResult | None:
    """Returns None if a dry run shows that evicting `pod` would migrate its virtual machine, or else the refusal."""
    try:
        create_retrier(api.timeout, _is_unclassified_transient_error)(_request_eviction, api, pod, dry_run=["All"])
    except ApiStatusError as error:
        if not (result := classify_eviction_error(error)):
            raise
        return None if result.status is EvictionStatus.DELEGATED else result
    return EvictionResult(
        EvictionStatus.DENIED,
        "KubeVirt would shut its virtual machine down, and not migrate it; make it migratable with evictionStrategy:"
        " LiveMigrate, or set moves.lastReplica to evict to accept the outage",
    )


def _is_unclassified_transient_error(error: KubeError) -> bool:
    return error.is_transient and not (isinstance(error, ApiStatusError) and classify_eviction_error(error))


def evict_pod(api: Api, pod: Pod, grace_seconds: int | None, is_still_valid: Callable[[], bool]) -> EvictionResult:
    """Evicts `pod`, and retries after a transient failure.

    A failed request may still have been executed, so `pod` is looked up before another is sent. `is_still_valid` is
    called before each retry, since the cluster may have changed in the meantime.
    """
    is_retry = needs_lookup = may_be_in_flight = False

    def attempt_eviction() -> EvictionResult:
        nonlocal is_retry, needs_lookup, may_be_in_flight
        if (needs_lookup or may_be_in_flight) and _is_deleted_or_terminating(api, pod):
            return EvictionResult(EvictionStatus.EVICTED)
        needs_lookup = False
        if is_retry and not is_still_valid():
            return EvictionResult(
                EvictionStatus.CANCELLED,
                "the eviction failed transiently, and the move was no longer valid at the retry",
            )
        is_retry = True
        try:
            _request_eviction(api, pod, grace_period_seconds=grace_seconds)
        except KubeError as error:
            if isinstance(error, ApiStatusError) and (result := classify_eviction_error(error)):
                return result
            # A 403 or 429 precedes any change. After any other transient error, look the pod up.
            code = error.code if isinstance(error, ApiStatusError) else None
            needs_lookup = error.is_transient and code not in (403, 429) and not isinstance(error, UnreachableError)
            # A lookup is conclusive if the server has finished the request. Any other may still be in flight.
            may_be_in_flight |= needs_lookup and code not in (500, 503)
            raise
        return EvictionResult(EvictionStatus.EVICTED)

    try:
        result = create_retrier(api.timeout)(attempt_eviction)
    except KubeError as error:
        with suppress(KubeError):
            if needs_lookup and _is_deleted_or_terminating(api, pod):
                return EvictionResult(EvictionStatus.EVICTED)
            needs_lookup = False
        if needs_lookup or may_be_in_flight:
            raise UnknownOutcomeError(f"it is not known whether {pod.key} was evicted: {error}") from None
        if isinstance(error, ApiStatusError) and error.has_cause("DisruptionBudget"):
            return EvictionResult(EvictionStatus.BLOCKED_BY_PDB, error.message)
        raise
    # The request that got no response may have consumed the PDB's allowed disruption, or deleted the pod.
    if may_be_in_flight and result.status is EvictionStatus.NOT_FOUND:
        return EvictionResult(EvictionStatus.EVICTED)
    if may_be_in_flight and result.status is not EvictionStatus.EVICTED:
        raise UnknownOutcomeError(f"it is not known whether {pod.key} will be evicted: a request got no response")
    return result


def classify_eviction_error(error: ApiStatusError) -> EvictionResult | None:
    """Returns the eviction result that `error` denotes, or None if `error` is not specific to the pod.

    Throttling, server errors and missing RBAC permissions are not.
    """
    is_pdb_error = error.details.kind.startswith("poddisruptionbudget")
    # Admission webhooks and policies may use any status code, so only the message identifies their denials.
    if "denied the request" in error.message or "denied request" in error.message:
        return EvictionResult(
            EvictionStatus.DELEGATED if _EVACUATION.search(error.message) else EvictionStatus.DENIED, error.message
        )
    match error.code:
        case 429 if error.has_cause("DisruptionBudget") and not error.retry_after:
            return EvictionResult(EvictionStatus.BLOCKED_BY_PDB, error.message)
        case 403 | 409 if is_pdb_error:
            return EvictionResult(EvictionStatus.BLOCKED_BY_PDB, error.message)
        case 404 | 409:
            return EvictionResult(EvictionStatus.NOT_FOUND, "the pod was deleted before its eviction")
        case 403 if error.has_cause("NamespaceTerminating"):
            return EvictionResult(EvictionStatus.DENIED, "its namespace is being deleted")
        case 500 if "more than one poddisruptionbudget" in error.message.lower():
            return EvictionResult(EvictionStatus.DENIED, "several PodDisruptionBudgets select it; keep only one")
        case 400 | 422:
            return EvictionResult(EvictionStatus.DENIED, error.message)
    return None


def _is_deleted_or_terminating(api: Api, pod: Pod) -> bool:
    return read_metadata(api, pod) is None
