"""A KubeVirt virtual machine that has the evict annotation moves by live migration, which is no outage."""

import pytest

from rebalancer.cluster.well_known import EVICT
from tests.support.objects import App
from tests.support.planner.clusters import (
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_unmovable_pod,
)


def plan_relief(annotations, api_version="kubevirt.io/v1", budget_owner=None, **sections):
    owner = {"apiVersion": api_version, "kind": "VirtualMachineInstance", "name": "vm", "uid": "vm", "controller": True}
    apps = [App("vm", ["n1"], cpu=1200, kind="Pod", annotations=annotations), build_unmovable_pod("n1", 1800)]
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "vm", "namespace": "default", "ownerReferences": [owner | {"uid": budget_owner}]},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "vm"}}},
    }
    edits = {"vm-0": {"metadata": {"ownerReferences": [owner]}}}
    cluster = Cluster(build_nodes(2), apps, [budget] if budget_owner else [], edits)
    return cluster.plan_pass(build_policy(build_low_utilization(), **sections)).result


@pytest.mark.parametrize("budget_owner", [None, "vm"])
def test_consenting_virtual_machine_moves_without_an_outage(budget_owner):
    result = plan_relief({EVICT: "true"}, budget_owner=budget_owner)
    assert [(move.pod, move.to, move.outage) for move in result.moves] == [("vm-0", "n2", False)]


@pytest.mark.parametrize(
    "options",
    [
        {"annotations": {}, "pods": {"ownerKinds": ["VirtualMachineInstance"]}},
        {"annotations": {EVICT: "false"}},
        {"annotations": {EVICT: "true"}, "api_version": "example.com/v1"},
        {"annotations": {EVICT: "true"}, "budget_owner": "other"},
    ],
)
def test_other_virtual_machines_are_held(options):
    result = plan_relief(**options)
    assert (result.moves, "vm-0" in [held.pod for held in result.held]) == ([], True)


def test_move_is_reported_as_an_outage_if_a_shutdown_is_accepted():
    assert [move.outage for move in plan_relief({EVICT: "true"}, moves={"lastReplica": "evict"}).moves] == [True]
