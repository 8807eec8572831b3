"""--usage-window on the metrics API."""

from rebalancer.sandbox import wait_until
from rebalancer.sandbox.metrics import Usage
from tests.support.objects import App
from tests.support.planner.clusters import build_low_utilization, build_nodes, build_policy, build_unmovable_pod

POLICY = build_policy({"RemoveDuplicates": {}, **build_low_utilization(70, usage="measured")})
APPS = [App("web", ["n1"], 10, 16, usage=(1200, 0)), build_unmovable_pod("n1", usage=(2000, 0))]
DUPLICATED_APP = App("twin", ["n2", "n2"], 10, 16, usage=(400, 0))


def start_waiting_command(cluster, *args):
    command = cluster.start_command(*args, "-o", "json", policy=POLICY)
    wait_until("the pass to wait for samples", lambda: "Waiting up to --usage-window" in command.stderr.read_text())
    return command


def test_usage_that_lasts_causes_a_move_and_an_earlier_move_is_counted_once(cluster):
    cluster.populate(build_nodes(3), [*APPS, DUPLICATED_APP], metrics=True)
    report = cluster.run_command("--once", "--usage-window=2s", "-o", "json", policy=POLICY).json
    assert [(move["workload"], move["outcome"]) for move in report["moves"]] == [
        ("Deployment/twin", "landed"),
        ("Deployment/web", "landed"),
    ]
    assert report["seconds"] >= 2
    gauges = [gauge for node in report["nodes"] for gauge in node["gauges"] if gauge["target"] is not None]
    assert [gauge["before"] for gauge in gauges] == [80, 20, 0]
    assert sorted(gauge["after"] for gauge in gauges) == [10, 40, 50]


def test_a_spike_causes_no_move_and_the_next_pass_does_not_wait(cluster):
    cluster.populate(build_nodes(2), APPS, metrics=True)
    command = start_waiting_command(cluster, "--once", "--usage-window=6s")
    cluster.metrics.usage["web"] = Usage(100, 0)
    result = cluster.wait_for_command(command)
    assert (result.code, result.json["verdict"]) == (0, "Nothing needs to move")
    assert "n1 was over the target for less than --usage-window" in result.notes
    assert cluster.run_command("--once", "--usage-window=1h", policy=POLICY, timeout=30).code == 0
    assert cluster.list_evictions() == []


def test_other_moves_finish_during_the_wait_and_sigterm_ends_it(cluster):
    cluster.populate(build_nodes(3), [*APPS, DUPLICATED_APP], metrics=True)
    command = start_waiting_command(cluster, "--once", "--usage-window=1h")
    wait_until("the duplicate to be evicted", cluster.list_evictions)
    command.terminate()
    assert cluster.wait_for_command(command, timeout=10).json["ending"] == "interrupted"
    assert [name.partition("-")[0] for name in cluster.list_evictions()] == ["twin"]
    assert cluster.list_unreverted_changes() == []


def test_a_timeout_during_the_wait_names_both_options(cluster):
    cluster.populate(build_nodes(2), APPS, metrics=True)
    result = cluster.run_command("--once", "--usage-window=1h", "--timeout=2s", "-o", "json", policy=POLICY)
    assert (result.json["ending"], result.json["moves"]) == ("timeout", [])
    assert "Increase --timeout, or decrease --usage-window" in result.notes


def test_each_pass_of_a_service_starts_from_a_new_sample(cluster):
    cluster.populate(build_nodes(2), APPS, metrics=True)
    command = start_waiting_command(cluster, "--every=1s", "--usage-window=3s", "--listen=127.0.0.1:0")
    cluster.metrics.usage["web"] = Usage(100, 0)
    wait_until("the pass to ignore the spike", lambda: "less than --usage-window" in command.stdout.read_text())
    assert cluster.list_evictions() == []
    cluster.metrics.usage["web"] = Usage(1200, 0)
    wait_until("a later pass to evict the pod", cluster.list_evictions)
    command.terminate()
    assert cluster.wait_for_command(command).code == 0
