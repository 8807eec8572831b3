"""Reads the state that passes have recorded in the cluster, and their temporary changes to nodes and pods."""

import threading

from rebalancer.cluster.durations import format_time
from rebalancer.kube.lease import read_holder
from rebalancer.kube.state import StateStore
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.errors import ApiStatusError
from rebalancer.report.schema.status import BackoffStatus, LeaseStatus, Status
from rebalancer.runner.cleanup import run_cleanup
from rebalancer.runner.options import PassOptions


def read_status(api: Api, options: PassOptions, first_backoff: float) -> Status:
    """Returns the `Status` that `rebalance status` shows, and changes nothing.

    `first_backoff` is the policy's `moves.backoff`.
    """
    store, now, notes = StateStore(api, options.lease), api.get_server_time(), []
    state, rolling_progress = store.read_state(), store.read_rolling_progress()
    holder = renewed_at = None
    try:
        holder, renewed_at = read_holder(api, options.lease)
    except ApiStatusError as error:
        notes.append(_describe_missing_permission(error, f"get Lease {options.lease}, so a running pass is not shown"))
    try:
        change_descriptions = run_cleanup(api, options, threading.Event(), dry_run=True).change_descriptions
    except ApiStatusError as error:
        notes.append(
            _describe_missing_permission(
                error, "list nodes, pods and ReplicaSets, so only the recorded temporary changes are shown"
            )
        )
        change_descriptions = [f"the steering taint on node {node}" for node in sorted(state.temporary_changes.taints)]
        change_descriptions += [
            f"pods in namespace {namespace} may be detached" for namespace in sorted(state.temporary_changes.namespaces)
        ]
    evidence = state.history.packing_evidence
    return Status(
        cluster=api.origin,
        lease=LeaseStatus(options.lease, holder, renewed_at),
        paused_until=format_time(state.paused_until) if state.paused_until > now else None,
        borrowed=change_descriptions,
        backoffs=[
            BackoffStatus(subject, format_time(backoff.get_end_time(first_backoff)), backoff.reason)
            for subject, backoff in sorted(state.history.clamp_timestamps(now).backoffs.items())
            if first_backoff and backoff.get_end_time(first_backoff) > now
        ],
        rolling_drain=rolling_progress.remaining_nodes if rolling_progress else [],
        learned_scoring="MostAllocated" if evidence > 0 else "LeastAllocated" if evidence < 0 else None,
        passes=store.read_passes(),
        notes=notes,
    )


def _describe_missing_permission(error: ApiStatusError, operation: str) -> str:
    if error.code != 403:
        raise error
    return f"No RBAC permission to {operation}."
