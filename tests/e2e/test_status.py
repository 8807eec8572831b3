"""`rebalance status` after live passes."""

import json

from tests.support.objects import App, Node


def test_status_reports_previous_passes_and_the_json_log_ends_with_the_result(cluster):
    cluster.populate([Node("n1"), Node("n2")], [App("web", ["n1", "n1"], 100)])
    assert "No live pass is on record" in cluster.run_command("status").stdout
    result = cluster.run_command("--once", "--log-format=json")
    assert json.loads(result.stderr.splitlines()[-1])["result"]["outcomes"] == {"landed": 1}
    assert cluster.run_command("--once", policy="strategies: {Misspelt: {}}").code == 2
    assert cluster.run_command("pause", "--for=1h").code == 0

    status = cluster.run_command("status", "-o", "json").json
    assert [pass_summary["ending"] for pass_summary in status["passes"]] == ["failed", "complete"]
    assert [(move["from"], move["to"]) for move in status["passes"][1]["moves"]] == [("n1", "n2")]
    assert (status["lease"]["holder"], bool(status["pausedUntil"]), status["borrowed"]) == (None, True, [])


def test_a_drain_that_fails_early_is_recorded_as_a_drain(cluster):
    cluster.populate([Node("n1")], [])
    assert cluster.run_command("drain", "missing").code == 2
    assert cluster.run_command("drain", "n1", policy="strategies: {Misspelt: {}}").code == 2
    passes = cluster.run_command("status", "-o", "json").json["passes"]
    assert [(summary["job"], summary["ending"]) for summary in passes] == [("drain", "failed")] * 2
