"""The cluster that `rebalance demo` builds.

It demonstrates each action of a pass: a plain eviction, one that needs a steering taint, a surge, and pods that are
held by their PodDisruptionBudget.
"""

from rebalancer.sandbox.cluster_builder import populate_cluster
from rebalancer.sandbox.objects import App, Node
from rebalancer.sandbox.session import Sandbox

DESCRIPTION = "node-4 and node-5 are empty after maintenance"

_FAST_DISK = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["fast"]}]}
_PREFERENCE = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": _FAST_DISK}]}

NODES = [Node(f"node-{number}", labels={"disk": "fast" if number == 3 else "plain"}) for number in range(1, 6)]
APPS = [
    # Both replicas are on their preferred node. Without a taint, a replacement would be scheduled there too.
    App("cache", ["node-3"] * 2, cpu=100, memory=512, pod_spec={"affinity": {"nodeAffinity": _PREFERENCE}}),
    App("web", ["node-2"] * 3, cpu=500, memory=1536, budgets=[{"maxUnavailable": 1}]),
    App("api", ["node-2"] * 2, cpu=800, memory=3072),
    # This app has one replica, so it must surge. No other pod on its node may move.
    App("search", ["node-1"], cpu=1200, memory=5120),
    App("ledger", ["node-1"] * 2, cpu=800, memory=3072, kind="StatefulSet", budgets=[{"maxUnavailable": 0}]),
    App("log-agent", [node.name for node in NODES], cpu=100, memory=256, kind="DaemonSet"),
]


def build_demo_cluster(sandbox: Sandbox) -> None:
    sandbox.metrics.register_api()
    populate_cluster(sandbox, NODES, APPS)
