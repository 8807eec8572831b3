"""The plans of `rebalance move`."""

import pytest

from rebalancer.cluster.well_known import ALLOW_DOWNTIME
from rebalancer.errors import InputError
from rebalancer.report.wording.verdict import format_verdict
from rebalancer.strategies.move_pod import MoveRequest
from tests.support.objects import App, Node
from tests.support.planner.clusters import BUILT_IN, Cluster, build_nodes, build_policy, build_unmovable_pod


def plan_move(apps, subject, destination="", nodes=None, policy=BUILT_IN):
    return Cluster(nodes or build_nodes(3), apps).plan_pass(policy, move_request=MoveRequest(subject, destination))


def test_a_single_replica_surges_to_the_named_node_although_the_scheduler_prefers_others():
    plan = plan_move([App("web", ["n1"], 100, age_seconds=5), build_unmovable_pod("n3", 3000)], "web-0", "n3")
    (move,) = plan.result.moves
    assert (move.to, move.alternatives, move.method, move.steered) == ("n3", [], "surge", ["n1", "n2"])
    assert format_verdict(plan.result) == "The pod default/web-0 can move from n1 to n3"


def test_a_workload_loses_one_pod_from_the_node_with_the_most_replicas():
    plan = plan_move([App("web", ["n1", "n2", "n2"], 100), App("other", ["n1", "n1"], 100)], "deploy/web")
    assert plan.moves == {"web-1": "n3"}


def test_the_policys_limits_do_not_apply():
    policy = build_policy("RemoveDuplicates", limits={"total": 0, "perNode": 0})
    assert plan_move([App("web", ["n1"])], "web-0", policy=policy).moved == ["web-0"]


def test_another_pod_of_the_workload_moves_if_the_first_is_held():
    edits = {"web-0": {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}}
    cluster = Cluster(build_nodes(3), [App("web", ["n1", "n2"])], edits=edits)
    plan = cluster.plan_pass(move_request=MoveRequest("deploy/web", "n3"))
    assert (plan.moves, plan.held, plan.result.ending) == ({"web-1": "n3"}, {}, "complete")


def test_no_consent_for_drains_or_passes_allows_an_outage():
    app = App("db", ["n1"], kind="StatefulSet", annotations={ALLOW_DOWNTIME: "true"})
    plan = plan_move([app], "sts/db", policy=build_policy("RemoveDuplicates", moves={"lastReplica": "evict"}))
    assert (plan.moved, plan.held, plan.result.ending) == ([], {"db-0": "last-replica"}, "blocked")
    assert "--allow-downtime" not in plan.details["db-0"]


def test_the_hold_names_what_excludes_the_destination():
    nodes = [Node("n1", labels={"pool": "a"}), Node("n2", labels={"pool": "a"}), Node("n3")]
    plan = plan_move([App("web", ["n1"], pod_spec={"nodeSelector": {"pool": "a"}})], "web-0", "n3", nodes)
    assert plan.details["web-0"].startswith("n3 can't take it: its nodeSelector pool=a excludes that node")


def test_a_pod_that_is_on_the_destination_needs_no_move():
    plan = plan_move([App("web", ["n1"])], "web-0", "n1")
    assert (plan.moved, plan.result.ending, plan.findings) == ([], "complete", "MovePod: web-0 is already on n1")


@pytest.mark.parametrize(
    ("subject", "destination", "message"),
    [("web-0", "n9", "has no node n9"), ("web", "", "did you mean deployment/web"), ("web-1", "", "is Pending")],
)
def test_an_invalid_request_is_an_input_error(subject, destination, message):
    with pytest.raises(InputError, match=message):
        plan_move([App("web", ["n1", None], 3000)], subject, destination, build_nodes(1))
