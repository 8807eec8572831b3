"""Adds the measured usage and the move history to the snapshot of a live cluster."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from rebalancer.cluster.history import WARM_UP_SECONDS, History
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.usage import METRICS_API, POD_HISTORY, Usage
from rebalancer.cluster.usage_history import build_history_usage
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.errors import KubeError
from rebalancer.kube.usage.metrics import read_metrics
from rebalancer.kube.usage.pod_history import HistoryQuery, read_pod_percentiles
from rebalancer.kube.usage.prometheus import Endpoint, create_query_runner, query_prometheus
from rebalancer.policy.arguments import LowNodeUtilization
from rebalancer.policy.prometheus import Prometheus
from rebalancer.policy.schema import Policy

Samples = tuple[Usage, dict[str, float]]
"""A source's usage, and the Unix time of each node's sample."""


def read_samples(api: Api, policy: Policy, source_keys: Collection[str]) -> dict[str, Samples]:
    """Returns the current samples for each of `source_keys`: the metrics API's group, or a Prometheus query."""
    samples = {}
    for key in source_keys:
        if key == METRICS_API:
            samples[key] = read_metrics(api)
        elif policy.prometheus:
            usage = query_prometheus(api, _build_endpoint(policy.prometheus), key)
            # A query may average over minutes, so its samples are assumed to be that old.
            samples[key] = usage, dict.fromkeys(usage.nodes, api.get_server_time() - WARM_UP_SECONDS / 2)
    return samples


def read_history_usage(api: Api, prometheus: Prometheus, snapshot: Snapshot) -> Usage:
    """Returns the usage of the pods and nodes of `snapshot` by their history. A failure sets `Usage.error_message`."""
    settings = prometheus.history
    query = HistoryQuery(settings.percentile, settings.window, settings.match_labels)
    try:
        run_query = create_query_runner(api, _build_endpoint(prometheus))
        percentiles = read_pod_percentiles(run_query, query, len(snapshot.pods))
    except KubeError as error:
        return Usage(error_message=f"the Prometheus query for usage history failed ({error})")
    return build_history_usage(snapshot, percentiles, settings.window)


def _build_endpoint(prometheus: Prometheus) -> Endpoint:
    secret = (prometheus.token_secret.namespace, prometheus.token_secret.name) if prometheus.token_secret else None
    return Endpoint(prometheus.url, prometheus.token_file, secret, prometheus.ca_file)


def read_inputs(api: Api, policy: Policy, history: History, load_snapshot: Callable[[], Snapshot]) -> Snapshot:
    """Returns the result of `load_snapshot`, with `history` and the measured usage added.

    Usage is read regardless of `policy`, since no move may overload a node.
    """
    # The metrics are read in parallel, since on a large cluster the metrics server takes seconds to respond.
    pool = ThreadPoolExecutor(1, "metrics")
    metrics_future = pool.submit(read_metrics, api)
    pool.shutdown(wait=False)
    snapshot = load_snapshot()
    snapshot.history = history = history.clamp_timestamps(snapshot.now)
    usage, sampled_at = metrics_future.result()
    history.adjust_usage(usage, sampled_at, snapshot.now, snapshot.pods.values())
    snapshot.usage[METRICS_API], snapshot.usage_sampled_at = usage, {METRICS_API: sampled_at}
    strategies = [entry for entry, _ in policy.list_enabled_strategies() if isinstance(entry, LowNodeUtilization)]
    if policy.prometheus and any(strategy.usage == "history" for strategy in strategies):
        # It is summed over the pods' current nodes, so it needs no adjustment for recent moves.
        snapshot.usage[POD_HISTORY] = read_history_usage(api, policy.prometheus, snapshot)
    queries = {strategy.query for strategy in strategies if strategy.query}
    for query, (usage, sampled_at) in read_samples(api, policy, queries).items():
        history.adjust_usage(usage, sampled_at, snapshot.now, snapshot.pods.values())
        snapshot.usage[query], snapshot.usage_sampled_at[query] = usage, sampled_at
    return snapshot
