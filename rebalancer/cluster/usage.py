"""Measured usage. A node or pod that is not listed is unknown, never zero."""

from msgspec import Struct, field

from rebalancer.cluster.quantities import Amounts

METRICS_API = "metrics.k8s.io"
POD_HISTORY = "pod history"
"""The source key of `usage: history`. It is not valid PromQL, so no query has the same key."""
QUERY_RESOURCE = "MetricResource"
"""Upstream's resource name for the value of a Prometheus query. Its amounts are millionths of a node."""
QUERY_NODE_CAPACITY = 10**6


class Usage(Struct, omit_defaults=True):
    """What one source, the metrics API or a Prometheus query, reports for nodes and pods."""

    nodes: dict[str, Amounts] = {}
    pods: dict[str, Amounts] = {}
    """By `namespace/name`."""
    error_message: str = field(default="", name="problem")
    """The reason why the source has no usage data at all."""
    upper_bounds: dict[str, Amounts] = field(default_factory=dict, name="at_most")
    """For each node that a move has changed since it was sampled, the sample plus the usage of added pods."""
    sustained: "Usage | None" = None
    """If a live pass has taken several samples, their minimum. `nodes` and `pods` are then their maximum."""
