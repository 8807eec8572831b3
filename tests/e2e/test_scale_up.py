"""Above 100 nodes the real scheduler's sample often has no new node, so a surge retries."""

from tests.support.objects import App, Node


def test_surges_reach_two_new_nodes_that_most_samples_miss(harness):
    old_nodes = [Node(f"n{index:03}", cpu=2000) for index in range(218)]
    new_nodes = [Node(f"n{index}", cpu=8000) for index in (218, 219)]
    # Each pod fits on every old node, but stays within the target only on a new one.
    harness.policy["strategies"] = {"LowNodeUtilization": {"targetThresholds": {"cpu": 50}}}
    harness.populate(
        [App(f"app{index}", [old_nodes[index].name], cpu=1200) for index in range(6)], old_nodes + new_nodes
    )
    result = harness.run_command("--once")
    assert (result.code, result.outcomes) == (0, ["landed"] * 6)
    assert harness.cluster.count_pods_by_node() == {"n218": 3, "n219": 3}
    retry_count = sum(move.get("retries", 0) for move in result.json["moves"])
    assert retry_count > 0
    assert len(harness.cluster.list_evictions()) == 6 + retry_count
    harness.assert_no_temporary_changes()
