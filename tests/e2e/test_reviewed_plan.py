from tests.support.objects import App, Node


def test_a_reviewed_plan_restricts_the_pass_and_reports_skipped_moves(cluster, tmp_path):
    cluster.populate([Node("n1"), Node("n2")], [App(name, ["n1", "n1"], cpu=100) for name in ("web", "api")])
    plan = tmp_path / "plan.json"
    plan.write_text(cluster.run_command("--dry-run", "-o", "json").stdout)
    (pdb,) = App("api", [], budgets=[{"maxUnavailable": 0}]).build_disruption_budgets()
    cluster.populate([], [App("late", ["n1", "n1"], cpu=100)], [pdb])

    result = cluster.run_command("--once", "--plan", plan, "-o", "json")
    moves = {move["workload"]: move for move in result.json["moves"]}
    assert {name: move["outcome"] for name, move in moves.items()} == {
        "Deployment/web": "landed",
        "Deployment/api": "skipped",
    }
    assert "PodDisruptionBudget api-0" in moves["Deployment/api"]["detail"]
    assert {hold["workload"]: hold["reason"] for hold in result.json["held"]}["Deployment/late"] == "not-reviewed"
    assert (result.code, len(cluster.list_evictions())) == (0, 1)
    assert cluster.count_pods_by_node("late") == cluster.count_pods_by_node("api") == {"n1": 2}
