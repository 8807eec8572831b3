"""The scheduler uses MostAllocated scoring, which the policy does not declare."""

import pytest

from tests.support.e2e.pass_harness import get_pod_name
from tests.support.objects import App, Node

# A constraint that allows anything turns the default spreading off, so that only the nodes' load decides.
NO_SPREAD_SPEC = {
    "topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 9, "whenUnsatisfiable": "DoNotSchedule"}]
}
POLICY = {"strategies": {"LowNodeUtilization": {"targetThresholds": {"cpu": 45}}}, "pods": {"minAge": 0}}


@pytest.fixture
def packing_harness(harness):
    apps = [App(f"app{number}", ["n1", "n1"], 300, pod_spec=NO_SPREAD_SPEC) for number in range(5)]
    harness.cluster.populate([Node(name, labels={"zone": "a"}) for name in ("n1", "n2")], apps, scoring="MostAllocated")
    harness.old_pods = set(map(get_pod_name, harness.cluster.list_pods()))
    harness.policy = dict(POLICY)
    return harness


def test_a_pass_detects_reports_and_persists_the_scoring_strategy(packing_harness, tmp_path):
    assert not packing_harness.run_command("--dry-run").json["moves"][0]["steered"]
    result = packing_harness.run_command("--once", "--max-evictions=1")
    # The rollback may also evict the misplaced replacement, which does not count towards --max-evictions.
    assert (result.code, result.outcomes, len(packing_harness.list_evicted_old_pods())) == (0, ["bounced", "landed"], 1)
    assert "MostAllocated" in result.notes

    packing_harness.run_command("snapshot", tmp_path / "cluster.json")
    for source in ([], ["--snapshot", tmp_path / "cluster.json"]):
        dry_run_result = packing_harness.run_command("--dry-run", *source)
        assert "MostAllocated" in dry_run_result.notes
        assert dry_run_result.json["moves"][0]["steered"] == ["n1"]


def test_incorrect_scoring_in_the_policy_causes_three_evictions_and_a_backoff(packing_harness):
    packing_harness.policy |= {"scheduler": {"scoring": "LeastAllocated"}, "moves": {"surge": False, "rest": 0}}
    result = packing_harness.run_command("--once")
    assert (result.code, result.outcomes, len(packing_harness.cluster.list_evictions())) == (1, ["bounced"] * 3, 3)
    assert [event["note"].lower().count("its replacement") for event in packing_harness.list_events()] == [1] * 3
    bounced = {move["workload"] for move in result.json["moves"]}
    assert bounced.isdisjoint(move["workload"] for move in packing_harness.run_command("--dry-run").json["moves"])
