"""Rolls back the taints and detached pods that a killed pass left, without running a pass."""

import logging
import threading
from contextlib import nullcontext
from typing import NamedTuple

from rebalancer.cluster.api import pods as api_pods
from rebalancer.cluster.api.core import Namespace, Node
from rebalancer.cluster.api.workloads import Deployment, ReplicaSet
from rebalancer.cluster.durations import format_time
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.errors import RebalancerError
from rebalancer.kube.lease import Lease
from rebalancer.kube.reading import list_all_objects
from rebalancer.kube.state import StateStore
from rebalancer.kube.transport.api import Api
from rebalancer.mover.clock import Clock
from rebalancer.mover.rollback.ownership import LeaseOwnershipChecker
from rebalancer.mover.rollback.temporary_changes import TemporaryChangeManager
from rebalancer.mover.rollback.undo import find_orphaned_changes, find_steered_nodes
from rebalancer.report.wording.summaries import summarize_failure
from rebalancer.runner.connection import connect_to_cluster
from rebalancer.runner.options import PassOptions, build_pass_options
from rebalancer.runner.settings import Settings

log = logging.getLogger(__name__)


class CleanupResult(NamedTuple):
    """The temporary changes that a cleanup found, and those that it could not roll back."""

    change_descriptions: list[str]
    """A description of each change that was found. A detached pod that had to be evicted is logged instead."""
    manual_steps: list[str]
    """Instructions for the user about each change that was not rolled back."""


def run_cleanup(api: Api, options: PassOptions, stop_event: threading.Event, dry_run: bool = False) -> CleanupResult:
    """Rolls back the recorded changes, and any others that taints and annotations in the cluster indicate.

    With `dry_run`, only lists the changes, including those that running passes are using.
    """
    store = StateStore(api, options.lease)
    with nullcontext() if dry_run else Lease(api, options.lease, options.lease_duration, stop_event, options.wait):
        recorded, snapshot = store.read_state().temporary_changes, Snapshot(api.origin, api.get_server_time())
        for kind in (Node, ReplicaSet, api_pods.Pod):
            list_all_objects(api, kind, snapshot).update_snapshot(snapshot)
        ownership = LeaseOwnershipChecker(api, options.lease, options.timeout, stop_event)
        tainted_nodes = {node for node in find_steered_nodes(snapshot) if dry_run or not ownership.is_node_in_use(node)}
        targets = find_orphaned_changes(snapshot, lambda pod: dry_run or not ownership.is_pod_in_use(pod))
        scales, manual_steps, evicted_pods = set(recorded.surges), [], []
        if not dry_run:
            # Their annotations can opt a detached pod out of eviction.
            for owner_kind in (Deployment, Namespace) if targets else ():
                list_all_objects(api, owner_kind, snapshot).update_snapshot(snapshot)
            change_manager = TemporaryChangeManager(api, store, recorded, Clock(), options.min_ready)
            change_manager.tainted_nodes |= tainted_nodes
            errors, manual_steps = (
                change_manager.roll_back_all(targets),
                change_manager.roll_back_scales() + ownership.build_notes(),
            )
            evicted_pods = [
                target.pod for target in targets if target.is_detached and target.pod.uid in change_manager.evicted_uids
            ]
            if errors:
                raise RebalancerError("\n".join(errors + manual_steps))
            scales -= recorded.surges
    change_descriptions = [
        *(f"the steering taint on node {node}" for node in sorted(tainted_nodes)),
        *(
            f"the detachment of pod {target.pod.key}"
            for target in targets
            if target.is_detached and target.pod not in evicted_pods
        ),
        *(f"the pod-deletion-cost annotation of pod {target.pod.key}" for target in targets if not target.is_detached),
        *(f"the replica count of Deployment {scale.namespace}/{scale.name}" for scale in sorted(scales)),
    ]
    return CleanupResult(change_descriptions, manual_steps)


def clean_up_after_invalid_policy(settings: Settings, stop: threading.Event, is_drain: bool) -> None:
    """Rolls back the temporary changes of a killed pass, and records that this pass failed.

    The rollback must happen even when an invalid policy prevents the new pass.
    """
    try:
        with connect_to_cluster(settings) as api:
            # Usually there is no temporary change, and a dry run first then avoids acquiring the Lease.
            if run_cleanup(api, build_pass_options(settings), stop, dry_run=True).change_descriptions:
                cleanup_result = run_cleanup(api, build_pass_options(settings), stop)
                for change in cleanup_result.change_descriptions:
                    log.info("Reverted %s", change)
                for message in cleanup_result.manual_steps:
                    log.warning("%s", message)
            summary = summarize_failure(
                format_time(api.get_server_time()),
                "the policy is invalid; `rebalance check` shows the error and its line",
                is_drain,
            )
            StateStore(api, settings.lease).add_pass(summary)
    except RebalancerError as error:
        log.warning("failed to roll back the temporary changes of a previous pass: %s", error)
