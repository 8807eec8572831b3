"""The state that persists between passes, and between releases."""

import json
import time

import pytest

from rebalancer.cluster.well_known import FIELD_MANAGER
from tests.support.e2e.account import create_restricted_kubeconfig
from tests.support.e2e.pass_harness import DEPLOYMENT_PATH, STATE_PATH

WORKLOAD_KEY = "default/Deployment/web"


def test_a_moved_workload_is_in_cooldown_in_later_passes(harness):
    harness.create_duplicates(4)
    harness.policy["pods"] = {"minAge": 0}
    assert harness.run_command("--once", "--max-evictions=1").outcomes == ["landed"]
    assert harness.api.get(STATE_PATH)["data"]["version"] == "1"
    assert list(harness.read_state("history")["moved"]) == [WORKLOAD_KEY]
    second_result = harness.run_command("--once")
    assert (second_result.code, second_result.outcomes, second_result.hold_reasons) == (0, [], {"resting"})


def test_version_1_state_is_loaded_and_expired_entries_are_dropped(harness):
    harness.create_duplicates()
    recent = round(time.time()) - 5
    history = {
        "moved": {"shop/Deployment/long-ago": 1700000000, "shop/Deployment/cart": recent},
        "backoffs": {WORKLOAD_KEY: {"at": recent, "count": 2, "why": "it bounced"}},
        "carried": [{"at": 1700000000, "pod": "shop/a", "source": "n1", "destination": "n2", "usage": {"cpu": 5}}],
    }
    temporary_changes = {
        "taints": ["gone"],
        "surges": [{"namespace": "shop", "name": "gone", "uid": "1", "generation": 3}],
    }
    harness.write_state(
        version="1", history=json.dumps(history), borrowed=json.dumps(temporary_changes), pausedUntil="1700000000"
    )
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, result.hold_reasons, harness.read_state("borrowed")) == (
        0,
        [],
        {"backing-off"},
        {},
    )
    assert harness.read_state("history") == {"moved": {"shop/Deployment/cart": recent}, "backoffs": history["backoffs"]}


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [({"version": "2"}, "newer release"), ({"version": "1", "borrowed": "{"}, "rebalance cleanup")],
    ids=["from a newer release", "damaged"],
)
def test_unreadable_state_is_not_modified_and_the_error_names_the_fix(harness, data, expected_message):
    harness.write_state(**data)
    result = harness.run_command("--once")
    assert (result.code, expected_message in result.stderr) == (1, True)
    assert harness.api.get(STATE_PATH)["data"].items() >= data.items()


def test_a_scale_up_by_release_0_1_is_reported_without_permission_and_reverted_with_it(harness):
    harness.create_duplicates(1)
    metadata = harness.api.get(DEPLOYMENT_PATH)["metadata"]
    scales = [{key: metadata[key] for key in ("namespace", "name", "uid", "generation")}]
    harness.write_state(version="1", borrowed=json.dumps({"surges": scales}))
    harness.scale_deployment(2, manager=FIELD_MANAGER)

    command, restricted_kubeconfig = (
        "kubectl -n default scale deployment web --replicas=1",
        create_restricted_kubeconfig(harness.cluster),
    )
    result, cleanup = (
        harness.run_command("--once", kubeconfig=restricted_kubeconfig),
        harness.run_command("cleanup", kubeconfig=restricted_kubeconfig),
    )
    assert (result.code, command in result.notes, cleanup.code, command in cleanup.stderr) == (0, True, 1, True)
    assert command in harness.run_command("--dry-run").notes
    assert harness.read_state("borrowed") == {"surges": scales}

    assert harness.run_command("--once").code == 0
    harness.assert_no_temporary_changes()
