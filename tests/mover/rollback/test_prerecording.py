"""Every temporary change is recorded before it is made, with a bounded number of writes."""

from types import SimpleNamespace
from unittest.mock import patch

import msgspec

from rebalancer.cluster.well_known import DETACHED
from rebalancer.kube.state import TemporaryChanges
from rebalancer.mover.clock import Clock
from rebalancer.mover.rollback import temporary_changes
from rebalancer.sandbox.objects import build_manifest
from tests.support.objects import Node
from tests.support.scheduler.scheduler_fixture import build_pod, build_snapshot


def test_a_large_pass_records_each_change_first_in_a_few_writes():
    names, records, changes = [f"name-{index}" for index in range(40)], [], []
    namespaces = [build_manifest("v1", "Namespace", name) for name in names]
    snapshot = build_snapshot([*map(Node, names), *namespaces, *(build_pod(name, namespace=name) for name in names)])

    def write_record(record):
        records.append(msgspec.json.decode(msgspec.json.encode(record), type=TemporaryChanges))

    def set_taint(_, node, present):
        changes.append(node in records[-1].taints)

    def patch_metadata(_api, pod, *_):
        changes.append(pod.namespace in records[-1].namespaces)
        return {"annotations": {DETACHED: "web"}}

    store = SimpleNamespace(lease_name="default/test", write_temporary_changes=write_record)
    manager = temporary_changes.TemporaryChangeManager(None, store, TemporaryChanges(), Clock(), 0)
    manager.enable_prerecording(snapshot)
    with (
        patch.object(temporary_changes.SteeringTaints, "set_taint", set_taint),
        patch.object(temporary_changes, "patch_metadata", patch_metadata),
    ):
        for pod in snapshot.pods.values():
            manager.set_steering_taints([pod.name])
            assert manager.detach_pod(pod, None, None)
            manager.mark_evicted(pod)
        assert manager.roll_back_all([]) == []
    assert changes == [True] * 120
    assert (len(records), records[-1]) == (13, TemporaryChanges())
