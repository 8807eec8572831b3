"""Reads the stored state and the RBAC permissions from a live cluster, without writing to it."""

import dataclasses

from rebalancer.cluster.history import History
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.kube.permissions import Permissions, read_permissions
from rebalancer.kube.reading import ListMode, read_snapshot
from rebalancer.kube.state import State, StateStore, TemporaryChanges
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.errors import ApiStatusError
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.schema import Policy
from rebalancer.runner.cluster_cache import ClusterCache
from rebalancer.runner.inputs.plan_inputs import PlanInputs
from rebalancer.runner.inputs.steering_admission import restrict_to_admission
from rebalancer.runner.inputs.usage import read_inputs


def restrict_to_permissions(
    constraints: PassConstraints, permissions: Permissions, policy: Policy, notes: list[str]
) -> PassConstraints:
    """Returns `constraints` restricted to `permissions`, and appends to `notes` for each missing permission."""
    if policy.moves.steering and not permissions.can_taint:
        notes.append("No RBAC permission to patch nodes, so pods that need a steering taint are held.")
    if policy.moves.surge and not permissions.can_detach:
        notes.append(
            "No RBAC permission to patch pods, so surge is disabled: pods are evicted before their replacements start, "
            "and last ready replicas are held."
        )
    return dataclasses.replace(constraints, may_taint=permissions.can_taint, may_detach=permissions.can_detach)


def read_dry_run_inputs(
    api: Api, lease: str, policy: Policy, constraints: PassConstraints, cluster_cache: ClusterCache | None = None
) -> PlanInputs:
    """Returns the `PlanInputs` for a dry run, with the RBAC permissions that a live pass would have.

    A service passes `cluster_cache`, so that the cluster is not listed again.
    """

    def load_snapshot() -> Snapshot:
        return cluster_cache.get_snapshot(consistent=False) if cluster_cache else read_snapshot(api, ListMode.CACHED)[0]

    store, notes = StateStore(api, lease), []
    try:
        state = store.read_state()
    except ApiStatusError as error:
        if error.code != 403:
            raise
        state = State(TemporaryChanges(), History(), 0)
        notes.append(
            f"No RBAC permission to get ConfigMap {store.qualified_name}, so move history and pauses are ignored."
        )
    if state.temporary_changes.taints or state.temporary_changes.detached:
        notes.append(
            "A pass is running, or a previous pass left taints or detached pods. The next live pass rolls them back."
        )
    notes += [
        f"Release 0.1 may have left an extra replica. `{scale.rollback_command}` removes it."
        for scale in sorted(state.temporary_changes.surges)
    ]
    snapshot = read_inputs(api, policy, state.history, load_snapshot)
    if (permissions := read_permissions(api, constraints.namespace)).can_evict:
        constraints = restrict_to_permissions(constraints, permissions, policy, notes)
    else:
        notes.append(
            "No RBAC permission to create pods/eviction; this plan assumes all the permissions of a live pass."
        )
    constraints = restrict_to_admission(constraints, snapshot, policy, notes, api if permissions.can_taint else None)
    return PlanInputs(snapshot, constraints, notes, state.paused_until, api.credentials.namespace)
