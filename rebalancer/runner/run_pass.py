"""Runs one pass, dry or live, according to the settings.

Modules for a live cluster are imported on demand, since they would slow the start of a dry run from a file.
"""

import dataclasses
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rebalancer.analysis.dry_run import plan_dry_run
from rebalancer.analysis.reviewed_plan import ReviewedPlan, read_plan
from rebalancer.errors import InputError, PolicyError
from rebalancer.moves.progress import track_activity
from rebalancer.planner.pass_constraints import NodeSelection, PassConstraints
from rebalancer.policy.loading import LoadedPolicy, load_policy
from rebalancer.report.schema.result import Result
from rebalancer.runner.inputs.plan_inputs import PlanInputs, add_suspension_note
from rebalancer.runner.inputs.scope import check_scope
from rebalancer.runner.inputs.sources import read_plan_inputs
from rebalancer.runner.options import build_constraints, build_pass_options
from rebalancer.runner.settings import Settings
from rebalancer.strategies.drain import DrainOptions
from rebalancer.strategies.move_pod import MoveRequest

if TYPE_CHECKING:
    from rebalancer.runner.cluster_cache import ClusterCache

log = logging.getLogger(__name__)


class DrainRequest(NamedTuple):
    """The arguments of `rebalance drain`."""

    nodes: NodeSelection
    options: DrainOptions
    is_rolling: bool = False
    command: Sequence[str] = ()
    """The command that a rolling drain runs for each node."""
    grace_period_seconds: int | None = None
    """If set, this overrides the policy's `moves.gracePeriodSeconds`."""


class Session(Protocol):
    """Retains a `ClusterCache` between passes."""

    def use_cluster_cache(self) -> AbstractContextManager["ClusterCache"]: ...


def is_dry_run(settings: Settings) -> bool:
    return settings.dry_run or settings.snapshot is not None


def run_pass(
    settings: Settings,
    stop: threading.Event,
    drain: DrainRequest | None = None,
    session: Session | None = None,
    move: MoveRequest | None = None,
) -> Result:
    start_time = time.monotonic()
    try:
        loaded_policy = load_policy(settings.policy)
    except InputError as error:
        if not is_dry_run(settings):
            from rebalancer.runner.cleanup import clean_up_after_invalid_policy

            clean_up_after_invalid_policy(settings, stop, is_drain=drain is not None)
        raise PolicyError(str(error)) from error
    if drain and drain.grace_period_seconds is not None:
        loaded_policy = _override_grace_period(loaded_policy, drain.grace_period_seconds)
    plan = read_plan(settings.plan) if settings.plan else None
    deadline = start_time + settings.timeout
    with session.use_cluster_cache() if session else nullcontext() as cluster_cache:
        if drain and drain.is_rolling:
            result = _run_rolling_drain(settings, loaded_policy, drain, stop, deadline)
        elif move:
            result = _run_move(settings, loaded_policy, move, stop)
        elif is_dry_run(settings):
            inputs = read_plan_inputs(settings, loaded_policy.policy, cluster_cache)
            with track_activity("planning"):
                result = _run_dry_pass(settings, inputs, loaded_policy, plan, drain, deadline, cluster_cache)
        else:
            result = _run_live_pass(settings, loaded_policy, plan, drain, stop, cluster_cache)
    if plan:
        plan.add_skipped_moves(result)
    result.notes += loaded_policy.notes
    result.seconds = round(time.monotonic() - start_time, 2)
    return result


def _override_grace_period(loaded_policy: LoadedPolicy, seconds: int) -> LoadedPolicy:
    """Returns `loaded_policy` with a grace period of `seconds`, or with each pod's own if that is negative."""
    policy = loaded_policy.policy
    moves = policy.moves.model_copy(update={"grace_period_seconds": seconds if seconds >= 0 else None})
    return dataclasses.replace(loaded_policy, policy=policy.model_copy(update={"moves": moves}))


def _apply_plan_and_drain(
    constraints: PassConstraints, plan: ReviewedPlan | None, drain: DrainRequest | None
) -> PassConstraints:
    reviewed = plan.count_allowed_moves() if plan else None
    return dataclasses.replace(constraints, reviewed=reviewed, drain_options=drain.options if drain else DrainOptions())


def _run_dry_pass(
    settings: Settings,
    inputs: PlanInputs,
    loaded_policy: LoadedPolicy,
    plan: ReviewedPlan | None,
    drain: DrainRequest | None,
    deadline: float,
    cluster_cache: "ClusterCache | None",
) -> Result:
    snapshot, constraints = inputs.snapshot, _apply_plan_and_drain(inputs.constraints, plan, drain)
    inputs.notes.extend(check_scope(snapshot, constraints))
    if plan:
        plan.check_cluster(snapshot.origin, snapshot.server)
    if drain:
        constraints = dataclasses.replace(constraints, drain=drain.nodes.resolve_names(snapshot))
    elif settings.without_node or settings.with_node:
        from rebalancer.analysis.what_if.what_if import simulate_what_if

        result = simulate_what_if(
            snapshot,
            loaded_policy.policy,
            constraints,
            loaded_policy.origin,
            settings.without_node,
            settings.with_node,
            deadline,
        )
        result.notes += inputs.notes
        return result
    else:
        add_suspension_note(inputs, settings, loaded_policy.policy)
    placement = cluster_cache.get_placement(snapshot) if cluster_cache else None
    result = plan_dry_run(snapshot, loaded_policy.policy, constraints, loaded_policy.origin, deadline, placement)
    result.notes += inputs.notes
    if not (drain or plan) and result.ending != "timeout" and any(node.hot_after for node in result.nodes):
        from rebalancer.analysis.remedies.search import add_remedies

        add_remedies(result, snapshot, loaded_policy, constraints, deadline)
    return result


def _run_live_pass(
    settings: Settings,
    loaded_policy: LoadedPolicy,
    plan: ReviewedPlan | None,
    drain: DrainRequest | None,
    stop: threading.Event,
    cluster_cache: "ClusterCache | None",
) -> Result:
    from rebalancer.runner.cluster_cache import ClusterCache
    from rebalancer.runner.connection import connect_to_cluster
    from rebalancer.runner.live_pass import LivePass

    for note in loaded_policy.notes:
        log.warning("%s", note)
    options = build_pass_options(settings)
    with ExitStack() as stack:
        cluster_cache = cluster_cache or stack.enter_context(
            ClusterCache(stack.enter_context(connect_to_cluster(settings)))
        )
        if plan:
            plan.check_cluster(cluster_cache.api.origin, cluster_cache.api.server)
        constraints = _apply_plan_and_drain(build_constraints(settings), plan, drain)
        log.info("Reading %s", cluster_cache.api.origin)
        return LivePass(cluster_cache, loaded_policy.policy, loaded_policy.origin, options, stop).run_pass(
            constraints, drain.nodes if drain else None
        )


def _run_move(settings: Settings, loaded_policy: LoadedPolicy, request: MoveRequest, stop: threading.Event) -> Result:
    def add_request(constraints: PassConstraints, default_namespace: str) -> PassConstraints:
        namespace = settings.namespace or default_namespace
        return dataclasses.replace(constraints, move_request=request._replace(namespace=namespace))

    policy, policy_name = loaded_policy.policy, loaded_policy.origin
    if is_dry_run(settings):
        inputs = read_plan_inputs(settings, policy)
        result = plan_dry_run(inputs.snapshot, policy, add_request(inputs.constraints, inputs.namespace), policy_name)
        result.notes += inputs.notes
        return result
    from rebalancer.runner.cluster_cache import ClusterCache
    from rebalancer.runner.connection import connect_to_cluster
    from rebalancer.runner.live_pass import LivePass

    with connect_to_cluster(settings) as api, ClusterCache(api) as cluster_cache:
        log.info("Reading %s", api.origin)
        live_pass = LivePass(cluster_cache, policy, policy_name, build_pass_options(settings), stop)
        return live_pass.run_pass(add_request(build_constraints(settings), api.credentials.namespace))


def _run_rolling_drain(
    settings: Settings, loaded_policy: LoadedPolicy, drain: DrainRequest, stop: threading.Event, deadline: float
) -> Result:
    from rebalancer.analysis.rolling_drain import get_drain_order, plan_rolling_drain

    constraints = _apply_plan_and_drain(build_constraints(settings), None, drain)
    if settings.snapshot:
        snapshot = read_plan_inputs(settings, loaded_policy.policy).snapshot
        nodes = get_drain_order(snapshot, loaded_policy.policy, constraints, drain.nodes)
        return plan_rolling_drain(snapshot, loaded_policy.policy, constraints, nodes, loaded_policy.origin, deadline)
    from rebalancer.runner.connection import connect_to_cluster
    from rebalancer.runner.rolling_drain import RollingDrain

    with connect_to_cluster(settings) as api:
        rolling_drain = RollingDrain(
            api, loaded_policy.policy, loaded_policy.origin, build_pass_options(settings), stop
        )
        return rolling_drain.drain_nodes(constraints, drain.nodes, drain.command, settings.dry_run)
