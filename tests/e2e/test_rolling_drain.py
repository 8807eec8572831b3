"""A rolling drain whose plan times out, or whose command fails or is interrupted."""

import os
import signal
import sys

from rebalancer.sandbox import wait_until
from tests.support.objects import App, Node

# The first run blocks until SIGTERM, and then exits with status 0. A later run exits immediately.
MAINTENANCE_SCRIPT = """
import pathlib, signal, sys, time
log = pathlib.Path(sys.argv[1])
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
previous_runs = log.read_text()
log.write_text(previous_runs + sys.argv[2] + " ")
time.sleep(0 if previous_runs else 60)
"""
# Logs the node name, and fails if it equals the content of the second file.
UPGRADE_SCRIPT = """
import pathlib, sys
log, broken, node = pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[2]), sys.argv[3]
log.write_text(log.read_text() + node + " ")
print("upgrading", node)
sys.exit(node == broken.read_text())
"""


def is_cordoned(cluster, name):
    (node,) = (node for node in cluster.api.list_items("/api/v1/nodes") if node["metadata"]["name"] == name)
    return node["spec"].get("unschedulable", False)


def test_a_plan_that_times_out_before_it_reaches_a_blocker_changes_nothing(cluster):
    cluster.populate([Node("n1"), Node("n2"), Node("n3")], [App("web", ["n1"], 100), App("bare", ["n2"], kind="Pod")])
    result = cluster.run_command("drain", "n1", "n2", "--rolling", "--timeout=1ms", "-o", "json")
    assert (result.code, result.json["ending"], cluster.list_writes()) == (1, "timeout", [])
    assert result.json["endingDetail"].startswith("nothing was changed; planning timed out at n1")


def test_a_command_that_exits_0_on_sigterm_leaves_the_node_cordoned_and_runs_again(cluster, tmp_path):
    cluster.populate([Node("n1"), Node("n2")], [])
    script, log = tmp_path / "maintenance.py", tmp_path / "log"
    script.write_text(MAINTENANCE_SCRIPT)
    log.write_text("")
    arguments = ("drain", "n1", "--run", f"{sys.executable} {script} {log}", "-o", "json")

    command = cluster.start_command(*arguments)
    wait_until("the command to start", log.read_text)
    os.kill(command.pid, signal.SIGTERM)
    result = cluster.wait_for_command(command)
    assert (result.code, result.json["ending"], is_cordoned(cluster, "n1")) == (143, "interrupted", True)

    assert (cluster.run_command(*arguments).code, log.read_text(), is_cordoned(cluster, "n1")) == (0, "n1 n1 ", False)


def test_rolling_drain_resumes_after_command_failure_and_disrupts_only_apps_that_cannot_surge(cluster, tmp_path):
    apps = [
        App("web", ["n1"], 100),
        App("pair", ["n2", "n3"], 100),
        App("old", ["n2"], 100, workload_spec={"strategy": {"type": "Recreate"}}),
    ]
    cluster.populate([Node(f"n{number}", labels={"pool": "a"}) for number in (1, 2, 3)], apps)
    script, log, failing_node_file = (tmp_path / name for name in ("upgrade.py", "log", "broken"))
    for file, text in ((script, UPGRADE_SCRIPT), (log, ""), (failing_node_file, "n2")):
        file.write_text(text)
    arguments = ("drain", "-l", "pool=a", "--run", f"{sys.executable} {script} {log} {failing_node_file}", "-o", "json")

    blocked = cluster.run_command(*arguments)
    assert (blocked.code, blocked.json["ending"], cluster.list_writes()) == (1, "blocked", [])
    failed = cluster.run_command(*arguments, "--allow-downtime")
    assert (failed.code, "n2 stays cordoned" in failed.json["endingDetail"]) == (1, True)
    assert cluster.run_command("status", "-o", "json").json["rollingDrain"] == ["n2", "n3"]
    failing_node_file.write_text("")
    result = cluster.run_command(*arguments, "--allow-downtime")
    assert (result.code, log.read_text()) == (0, "n1 n2 n2 n3 ")
    assert (cluster.get_outage_counts(), cluster.list_unreverted_changes()) == ({"old": 1}, [])
