"""Plans a pass for one pod on a tainted node, to test whether the pod is eligible to move."""

from rebalancer.cluster import well_known
from rebalancer.sandbox.objects import build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster, build_policy

NODES = [Node("n1", taints=[build_taint("leave")]), Node("n2", labels={"tier": "general"})]
MOVED = "moved"
OPT_IN = {well_known.EVICT: "true"}


def get_outcome(pods=None, objects=(), edits=None, constraints=None, sections=None, **fields):
    cluster = Cluster(NODES, [App("web", ["n1", "n2"], 100, **fields)], list(objects), edits or {})
    plan = cluster.plan_pass(
        build_policy("RemovePodsViolatingNodeTaints", pods=pods or {}, **sections or {}), **constraints or {}
    )
    assert plan.moves in ({}, {"web-0": "n2"})
    return MOVED if plan.moves else plan.held.get("web-0")


def build_volume_fields(name="data", **source):
    return {"pod_spec": {"volumes": [{"name": name, **source}]}}
