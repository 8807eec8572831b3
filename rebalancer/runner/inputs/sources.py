"""Selects the source of a dry run's inputs, and imports only that source's modules."""

from contextlib import nullcontext
from typing import TYPE_CHECKING

from rebalancer.moves.progress import track_activity
from rebalancer.policy.schema import Policy
from rebalancer.runner.inputs.plan_inputs import PlanInputs
from rebalancer.runner.inputs.steering_admission import restrict_to_admission
from rebalancer.runner.options import build_constraints
from rebalancer.runner.settings import Settings

if TYPE_CHECKING:
    from rebalancer.runner.cluster_cache import ClusterCache


def read_plan_inputs(
    settings: Settings, policy: Policy, cluster_cache: "ClusterCache | None" = None, *, needs_nodes: bool = True
) -> PlanInputs:
    """Returns the `PlanInputs` from the file `settings.snapshot` if it is set, or else from the live cluster.

    If `needs_nodes` is true, a file without Nodes raises `InputError`.
    """
    if settings.snapshot:
        from rebalancer.cluster.files.coverage import require_nodes
        from rebalancer.cluster.files.snapshot_file import read_snapshot_file

        snapshot = read_snapshot_file(settings.snapshot)
        notes: list[str] = []
        constraints = restrict_to_admission(build_constraints(settings), snapshot, policy, notes)
        return PlanInputs(require_nodes(snapshot) if needs_nodes else snapshot, constraints, notes)
    from rebalancer.runner.connection import connect_to_cluster
    from rebalancer.runner.inputs.live_cluster import read_dry_run_inputs

    with (
        nullcontext(cluster_cache.api) if cluster_cache else connect_to_cluster(settings) as api,
        track_activity("reading the cluster"),
    ):
        return read_dry_run_inputs(api, settings.lease, policy, build_constraints(settings), cluster_cache)
