from pathlib import Path

import pytest

from rebalancer.analysis.dry_run import plan_dry_run
from rebalancer.analysis.reviewed_plan import read_plan
from rebalancer.cluster.files.snapshot_file import read_snapshot_file, write_snapshot
from rebalancer.errors import InputError
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.schema import Policy
from rebalancer.report.render import render_report
from tests.support.planner.clusters import BUILT_IN, Cluster, build_nodes

V1_FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"


def build_plan(directory, origin, server):
    """Returns the plan of a snapshot that has `origin` and `server`, with both passed through their files."""
    snapshot = Cluster(build_nodes(2), []).build_snapshot()
    snapshot.origin, snapshot.server = origin, server
    with (directory / "snapshot.json").open("wb") as file:
        write_snapshot(snapshot, file)
    snapshot = read_snapshot_file(directory / "snapshot.json")
    result = plan_dry_run(snapshot, Policy.model_validate(BUILT_IN), PassConstraints())
    (directory / "plan.json").write_text(render_report(result, "json"))
    return read_plan(directory / "plan.json")


def test_the_cluster_check_compares_servers_and_not_display_names(tmp_path, caplog):
    plan = build_plan(tmp_path, "staging", "a.test:6443")
    plan.check_cluster("other-context", "a.test:6443")
    assert not caplog.records
    with pytest.raises(InputError, match="the plan was made for staging"):
        plan.check_cluster("staging", "b.test:6443")


def test_a_plan_without_a_server_field_is_still_checked(caplog):
    plan = read_plan(V1_FIXTURES / "reports" / "dry-run.json")
    plan.check_cluster("other-context", "127.0.0.1:6443")
    assert not caplog.records
    with pytest.raises(InputError, match="the plan was made for staging"):
        plan.check_cluster("production", "b.test:6443")


def test_a_snapshot_without_a_server_field_gets_it_from_its_cluster_label():
    snapshot = read_snapshot_file(V1_FIXTURES / "snapshot.json")
    assert snapshot.origin.endswith(f"({snapshot.server})")


@pytest.mark.parametrize(("planned_server", "actual_server"), [("", "a.test:6443"), ("a.test:6443", "")])
def test_an_unknown_server_logs_a_warning(tmp_path, caplog, planned_server, actual_server):
    build_plan(tmp_path, "file dump.json", planned_server).check_cluster("staging", actual_server)
    assert "cannot verify that the plan was made for staging" in caplog.text
