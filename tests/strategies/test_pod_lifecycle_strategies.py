"""The strategies that recreate or delete pods based on their lifecycle state."""

import pytest

from tests.support.objects import App
from tests.support.planner.clusters import UNREADY, Cluster, build_nodes, build_policy, format_time_ago
from tests.support.planner.random_clusters import RESTARTS


def build_container_statuses(key="containerStatuses", **fields):
    return {key: [{"name": "app", **fields}]}


def build_terminated_status(exit_code, reason="Error", key="containerStatuses"):
    return build_container_statuses(key, state={"terminated": {"exitCode": exit_code, "reason": reason}})


def plan_with_status(strategies, status, replica_nodes=("n1", "n1"), pods=None, **fields):
    """Returns the plan of `strategies` for a one-node cluster in which pod web-0 has `status`."""
    cluster = Cluster(build_nodes(1), [App("web", replica_nodes, 100, **fields)], edits={"web-0": {"status": status}})
    return cluster.plan_pass(build_policy(strategies, pods=pods or {}))


CRASH_LOOP_STATUS = UNREADY | build_container_statuses(
    restartCount=5, state={"waiting": {"reason": "CrashLoopBackOff"}}
)
INIT_STATUSES_KEY, EPHEMERAL_STATUSES_KEY = "initContainerStatuses", "ephemeralContainerStatuses"


@pytest.mark.parametrize(
    ("arguments", "status", "is_moved"),
    [
        ({}, build_container_statuses(restartCount=5), True),
        ({}, build_container_statuses(restartCount=4), False),
        ({}, build_container_statuses(INIT_STATUSES_KEY, restartCount=5), False),
        ({"includingInitContainers": True}, build_container_statuses(INIT_STATUSES_KEY, restartCount=5), True),
        ({"states": ["CrashLoopBackOff"]}, build_container_statuses(restartCount=5), False),
        ({"states": ["CrashLoopBackOff"]}, CRASH_LOOP_STATUS, True),
    ],
)
def test_pod_at_the_restart_threshold_is_recreated_on_the_same_node(arguments, status, is_moved):
    assert plan_with_status({RESTARTS: {"podRestartThreshold": 5, **arguments}}, status).moves == (
        {"web-0": "n1"} if is_moved else {}
    )


def test_last_ready_pod_is_not_recreated_while_another_replica_is_unready():
    result_plan = plan_with_status({"PodLifeTime": {"maxPodLifeTimeSeconds": 60, "labelSelector": "app=web"}}, UNREADY)
    assert (result_plan.moved, result_plan.waves) == (["web-0", "web-1"], [1, 2])


@pytest.mark.parametrize(
    ("pdb_spec", "expected_moved"),
    [
        ({"minAvailable": 1}, ["web-0"]),
        ({"minAvailable": 2}, []),
        ({"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, ["web-0"]),
    ],
)
def test_pdb_check_of_an_unready_pod_matches_the_api_server(pdb_spec, expected_moved):
    assert (
        plan_with_status({RESTARTS: {"podRestartThreshold": 5}}, CRASH_LOOP_STATUS, budgets=[pdb_spec]).moved
        == expected_moved
    )


READINESS_GATE_STATUS = {
    "conditions": [{"type": "Ready", "status": "False", "reason": "Gate", "lastTransitionTime": format_time_ago(100)}]
}


@pytest.mark.parametrize(
    ("arguments", "status", "expected_moved"),
    [
        ({"maxPodLifeTimeSeconds": 3599}, {}, ["web-0", "web-1"]),
        ({"maxPodLifeTimeSeconds": 3600}, {}, []),
        ({"maxPodLifeTimeSeconds": 1, "ownerKinds": {"exclude": ["Deployment"]}}, {}, []),
        ({"maxPodLifeTimeSeconds": 1, "ownerKinds": {"include": ["Job"]}}, {}, []),
        ({"states": ["CrashLoopBackOff"]}, CRASH_LOOP_STATUS, ["web-0"]),
        ({"states": ["CrashLoopBackOff"], "maxPodLifeTimeSeconds": 9000}, CRASH_LOOP_STATUS, []),
        ({"states": ["Succeeded"]}, {"phase": "Succeeded"}, ["web-0"]),
        ({"states": ["Error"]}, build_terminated_status(1, key=INIT_STATUSES_KEY), []),
        (
            {"states": ["Error"], "includingInitContainers": True},
            build_terminated_status(1, key=INIT_STATUSES_KEY),
            ["web-0"],
        ),
        (
            {"states": ["Error"], "includingEphemeralContainers": True},
            build_terminated_status(1, key=EPHEMERAL_STATUSES_KEY),
            ["web-0"],
        ),
        ({"exitCodes": [137]}, build_terminated_status(137), ["web-0"]),
        ({"exitCodes": [137]}, build_terminated_status(1), []),
        ({"conditions": [{"type": "Ready", "status": False, "reason": "Gate"}]}, READINESS_GATE_STATUS, ["web-0"]),
        (
            {"conditions": [{"reason": "Gate", "minTimeSinceLastTransitionSeconds": 100}]},
            READINESS_GATE_STATUS,
            ["web-0"],
        ),
        ({"conditions": [{"reason": "Gate", "minTimeSinceLastTransitionSeconds": 101}]}, READINESS_GATE_STATUS, []),
    ],
)
def test_pod_life_time_selects_pods_that_match_every_criterion(arguments, status, expected_moved):
    assert plan_with_status({"PodLifeTime": arguments}, status).moved == expected_moved


def test_min_time_since_last_transition_applies_to_the_ready_condition():
    ready_condition = {"type": "Ready", "status": "True", "minTimeSinceLastTransitionSeconds": 3000}
    recently_ready_status = {
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": format_time_ago(100)}]
    }
    assert plan_with_status({"PodLifeTime": {"conditions": [ready_condition]}}, recently_ready_status).moved == [
        "web-1"
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "is_deleted"),
    [
        ({}, {}, True),
        ({}, {"phase": "Succeeded"}, False),
        ({"minPodLifetimeSeconds": 3601}, {}, False),
        ({"excludeOwnerKinds": ["Job"]}, {}, False),
        ({"reasons": ["Evicted"]}, {"reason": "Evicted"}, True),
        ({"reasons": ["OOMKilled"]}, build_terminated_status(137, "OOMKilled"), True),
        ({"reasons": ["OOMKilled"]}, build_terminated_status(1), False),
        ({"exitCodes": [2]}, build_terminated_status(2, key=INIT_STATUSES_KEY), False),
        ({"exitCodes": [2], "includingInitContainers": True}, build_terminated_status(2, key=INIT_STATUSES_KEY), True),
    ],
)
def test_failed_pod_is_removed_regardless_of_owner_or_pdb(arguments, status, is_deleted):
    status = UNREADY | {"phase": "Failed"} | status
    result_plan = plan_with_status({"RemoveFailedPods": arguments}, status, kind="Job", budgets=[{"minAvailable": 2}])
    assert result_plan.moves == ({"web-0": None} if is_deleted else {})


def test_failed_pod_without_an_owner_is_removed_only_if_the_policy_allows():
    bare_pod_arguments = {"status": {"phase": "Failed"}, "replica_nodes": ["n1"], "kind": "Pod"}
    assert plan_with_status("RemoveFailedPods", **bare_pod_arguments).held == {"web-0": "ownerless"}
    assert plan_with_status("RemoveFailedPods", **bare_pod_arguments, pods={"allow": ["failedBare"]}).moves == {
        "web-0": None
    }
