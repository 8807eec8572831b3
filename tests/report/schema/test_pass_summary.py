import msgspec

from rebalancer.report.schema.pass_summary import prepend_summary
from rebalancer.report.wording.summaries import summarize_failure, summarize_result
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes


def build_pass_summary(replica_nodes, started_at):
    result = Cluster(build_nodes(2), [App("web", replica_nodes)]).plan_pass().result
    result.started_at = started_at
    return summarize_result(result)


def test_only_consecutive_idle_passes_are_merged_into_one_entry():
    recent_passes = []
    for index, replica_nodes in enumerate([["n1"], ["n1"], ["n1"], ["n1", "n1"], ["n1", "n1"], ["n1"]]):
        recent_passes = prepend_summary(recent_passes, build_pass_summary(replica_nodes, str(index)))
    spans = [(entry.started_at, entry.last_started_at, entry.times, len(entry.moves)) for entry in recent_passes]
    assert spans == [("5", "5", 1, 0), ("4", "4", 1, 1), ("3", "3", 1, 1), ("0", "2", 3, 0)]


def test_pass_history_is_size_bounded_and_keeps_the_newest_entries():
    recent_passes = []
    for index in range(300):
        recent_passes = prepend_summary(recent_passes, summarize_failure(str(index), f"{index} " * 1000))
    assert (recent_passes[0].started_at, len(msgspec.json.encode(recent_passes)) < 49_000) == ("299", True)
