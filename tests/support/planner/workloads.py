"""Plans a pass that moves apps from the tainted node n1 to n2, to test workload checks and move methods."""

from rebalancer.cluster.history import History
from rebalancer.sandbox.objects import build_manifest, build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster, build_policy

NODES = [Node("n1", taints=[build_taint("leave")]), Node("n2", cpu=16000)]
TAINTS = "RemovePodsViolatingNodeTaints"
NO_SURGE = {"surge": False}


def plan_apps(*apps, objects=(), edits=None, history=None, constraints=None, **sections):
    cluster = Cluster(NODES, list(apps), list(objects), edits or {}, history=history or History())
    return cluster.plan_pass(build_policy(TAINTS, **{"limits": {"total": "unlimited"}} | sections), **constraints or {})


def build_web_app(replica_count, **fields):
    return App("web", ["n1"] * replica_count, 100, **fields)


def build_quota(hard, used, **spec):
    return build_manifest("v1", "ResourceQuota", "team", "default", spec=spec, status={"hard": hard, "used": used})


RECREATE = {"workload_spec": {"strategy": {"type": "Recreate"}}}
