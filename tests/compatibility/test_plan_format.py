"""`--plan` reads the JSON report of a version 1 dry run."""

import json

import pytest

from tests.support.documents import assert_contains, load_json_fixture

PLAN = load_json_fixture("reports/dry-run.json")


@pytest.fixture
def run_with_plan(run_cli, tmp_path):
    """Runs a dry run with the fixture's plan. Keyword arguments replace its top-level fields."""

    def run_with_plan(**overrides):
        plan_path = tmp_path / "plan.json"
        plan_path.write_text(json.dumps(PLAN | overrides))
        return run_cli("--dry-run", "--snapshot", "cluster.json", "--plan", plan_path, "-o", "json")

    return run_with_plan


def test_plan_restricts_the_pass_to_its_moves(run_with_plan):
    reviewed_move = PLAN["moves"][0]
    result = run_with_plan(moves=[reviewed_move])
    assert_contains(result.json["moves"], [{key: reviewed_move[key] for key in ("workload", "from", "outcome")}])
    assert "not-reviewed" in result.hold_reasons


def test_skipped_move_is_reported_with_every_field_from_the_plan(run_with_plan):
    obsolete_move = PLAN["moves"][1] | {"workload": "Deployment/deleted", "alternatives": ["n4"], "outage": True}
    report = run_with_plan(moves=[obsolete_move]).json
    del obsolete_move["detail"]
    assert_contains(report["moves"], [obsolete_move | {"outcome": "skipped"}])


def test_plan_for_the_same_server_under_another_context_name_is_accepted(run_with_plan):
    assert "planned" in run_with_plan(cluster="renamed (127.0.0.1:6443)").outcomes


@pytest.mark.parametrize(
    "overrides",
    [{"cluster": "staging (127.0.0.1:7443)"}, {"dryRun": False}, {"job": "drain"}, {"version": 2}],
    ids=["another server", "live pass", "drain", "newer version"],
)
def test_inapplicable_plan_is_rejected(run_with_plan, overrides):
    result = run_with_plan(**overrides)
    assert (result.code, result.stdout) == (2, "")
