"""Live passes in the sandbox. No flag or variable can point them at another cluster."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial

from rebalancer.analysis.dry_run import plan_dry_run
from rebalancer.cluster.files.coverage import require_nodes
from rebalancer.cluster.files.snapshot_file import read_snapshot_file
from rebalancer.cluster.history import History
from rebalancer.errors import InputError
from rebalancer.kube.state import StateStore
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.credentials import load_credentials
from rebalancer.planner.brakes import Overrides, find_suspension_reason
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.loading import load_policy
from rebalancer.policy.schema import Brakes, Policy
from rebalancer.report.schema.result import Result
from rebalancer.report.text import pluralize
from rebalancer.runner.cluster_cache import ClusterCache
from rebalancer.runner.inputs.scope import check_scope
from rebalancer.runner.live_pass import LivePass
from rebalancer.runner.options import PassOptions, build_constraints, build_pass_options
from rebalancer.runner.settings import Settings
from rebalancer.sandbox import Sandbox, demo, rehearsal

_REQUESTS_PER_SECOND = 500

StopEventFactory = Callable[[], threading.Event]
"""Returns the event that stops the pass. It is called after the sandbox has started."""

log = logging.getLogger(__name__)


def run_demo(settings: Settings, get_stop_event: StopEventFactory) -> Result:
    loaded_policy = load_policy(None)
    log.info("Starting a temporary control plane on this machine")
    with Sandbox() as sandbox:
        log.info("Building an imbalanced cluster: %s", demo.DESCRIPTION)
        demo.build_demo_cluster(sandbox)
        result = _run_live_pass(
            sandbox,
            loaded_policy.policy,
            loaded_policy.origin,
            PassConstraints(),
            _build_sandbox_pass_options(settings),
            History(),
            get_stop_event(),
        )
        sandbox.kubelet.wait_for_sync()
        outages = sandbox.kubelet.availability.outages
    result.cluster = "the demo's sandbox"
    result.notes.append(
        f"The sandbox's monitor observed that {', '.join(outages) or 'no workload'} lost its last ready pod."
    )
    return result


def run_rehearsal(settings: Settings, get_stop_event: StopEventFactory) -> Result:
    if not settings.snapshot:
        raise InputError("rehearse needs --snapshot FILE; `rebalance snapshot FILE` writes one")
    loaded_policy, snapshot = load_policy(settings.policy), require_nodes(read_snapshot_file(settings.snapshot))
    rehearsal.check_size(snapshot)
    constraints = build_constraints(settings)
    scope_notes = check_scope(snapshot, constraints)
    dry_run_result = plan_dry_run(snapshot, loaded_policy.policy, constraints)
    # The sandbox has no Prometheus, and `brakes` applies only to the real cluster at the real time.
    policy = loaded_policy.policy.model_copy(update={"prometheus": None, "brakes": Brakes()})
    options = _build_sandbox_pass_options(settings)
    log.info("Loading %s into a temporary control plane", pluralize(len(snapshot.pods), "pod"))
    with rehearsal.run_snapshot_copy(snapshot, policy) as snapshot_copy:
        result = _run_live_pass(
            snapshot_copy.sandbox,
            policy,
            loaded_policy.origin,
            constraints,
            options,
            snapshot_copy.history,
            get_stop_event(),
        )
    result.job, result.cluster, result.server = "rehearsal", snapshot.origin, snapshot.server
    result.findings.insert(0, _describe_comparison(dry_run_result, result))
    result.notes += [*scope_notes, *snapshot.notes, *snapshot_copy.notes, *loaded_policy.notes]
    if reason := find_suspension_reason(snapshot, loaded_policy.policy.brakes, 0, Overrides()):
        result.notes.append(f"When the snapshot was taken, a live pass would have been suspended: {reason}.")
    return result


def _build_sandbox_pass_options(settings: Settings) -> PassOptions:
    """Returns the `PassOptions` for a sandbox pass, with the timeout from `settings`.

    `min_ready` and `usage_window` are 0, since sandbox pods never crash and their usage is constant.
    """
    defaults = build_pass_options(Settings.model_construct())
    return defaults._replace(
        timeout=settings.timeout, min_ready=0, usage_window=0, overrides=Overrides(disturbance=True)
    )


def _run_live_pass(
    sandbox: Sandbox,
    policy: Policy,
    policy_name: str,
    constraints: PassConstraints,
    options: PassOptions,
    history: History,
    stop: threading.Event,
) -> Result:
    """Stores `history` in `sandbox`, and runs a live pass there."""
    start_time = time.monotonic()
    credentials = partial(load_credentials, sandbox.control_plane.admin_kubeconfig, None)
    with closing(Api(credentials, _REQUESTS_PER_SECOND, Settings.model_construct().request_timeout)) as api:
        api.fetch_server_version()
        StateStore(api, options.lease).write_history(history)
        with ClusterCache(api) as cluster_cache:
            result = LivePass(cluster_cache, policy, policy_name, options, stop).run_pass(constraints)
    result.seconds = round(time.monotonic() - start_time, 2)
    return result


def _describe_comparison(dry_run_result: Result, rehearsal_result: Result) -> str:
    expected = Counter((move.namespace, move.pod) for move in dry_run_result.moves)
    evicted = Counter((move.namespace, move.pod) for move in rehearsal_result.moves if move.evicted)
    if expected == evicted:
        return f"The rehearsal matches the dry run: the same pods are evicted, {len(evicted):,} in all."
    return (
        f"The dry run evicts {pluralize(len(expected), 'pod')} and the rehearsal evicted {len(evicted):,}, with"
        f" {len(expected & evicted):,} in common. A live pass replans from actual placements, "
        "so a scheduler tie can change later moves."
    )
