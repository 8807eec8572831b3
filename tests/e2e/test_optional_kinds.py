"""Reading a cluster in which a kind is undefined or forbidden, or a list response is truncated."""

import threading
from contextlib import closing, contextmanager
from functools import partial

import msgspec
import pytest

from rebalancer.cluster.api.autoscaling import VerticalPodAutoscaler
from rebalancer.cluster.api.core import LimitRange, Node
from rebalancer.cluster.api.horizontal_autoscaling import HorizontalPodAutoscaler
from rebalancer.cluster.api.network import NetworkPolicy
from rebalancer.cluster.api.workloads import Rollout
from rebalancer.cluster.kinds import KINDS
from rebalancer.kube import reading
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.credentials import load_credentials
from rebalancer.kube.transport.errors import ApiStatusError
from rebalancer.kube.watch_cache import WatchCache
from rebalancer.runner.settings import Settings
from rebalancer.sandbox import wait_until
from rebalancer.sandbox.custom_resources import copy_custom_resources
from rebalancer.sandbox.objects import build_manifest
from rebalancer.service.leader_election import ServiceSession
from tests.support.e2e.fault_proxy import ALWAYS, FaultProxy, reject_with_status, truncate_response
from tests.support.retries import patch_retry_sleep
from tests.support.rollouts import build_rollout
from tests.support.scheduler.scheduler_fixture import build_snapshot

SECRET = "hunter2"


@pytest.fixture(scope="module")
def rollout_sandbox(sandbox):
    """Yields a sandbox with three Rollouts, and without the VerticalPodAutoscaler CRD."""
    sandbox.reset()
    copy_custom_resources(sandbox.control_plane, build_snapshot(map(build_rollout, "abc")))
    secret_metadata = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": SECRET}}
    sandbox.api.patch(sandbox.api.get_object_path(build_rollout("a")), {"metadata": secret_metadata})
    sandbox.api.create_object(build_manifest("v1", "Node", "n1"))
    yield sandbox
    sandbox.reset()


@pytest.fixture
def proxy(rollout_sandbox):
    with FaultProxy(rollout_sandbox.control_plane) as fault_proxy:
        yield fault_proxy


def read_snapshot(proxy, mode=reading.ListMode.CONSISTENT):
    api = Api(partial(load_credentials, proxy.kubeconfig, None), 1000, timeout=30)
    with closing(api), patch_retry_sleep(lambda seconds: None):
        return reading.read_snapshot(api, mode)


def build_list_pattern(kind):
    return rf"GET {KINDS[kind].path}\?limit"


def test_a_custom_kind_is_paginated_and_an_undefined_kind_is_skipped(proxy, monkeypatch):
    monkeypatch.setattr(reading, "_JSON_PAGE_SIZE", 2)
    snapshot, versions = read_snapshot(proxy)
    assert [(rollout.spec.replicas, rollout.is_stable) for rollout in snapshot.list_objects(Rollout)] == [(3, True)] * 3
    assert SECRET not in msgspec.json.encode(snapshot.list_objects(Rollout)).decode()
    assert (KINDS.keys() - versions.keys(), snapshot.missing_kinds, snapshot.notes) == (
        {VerticalPodAutoscaler},
        set(),
        [],
    )


def test_a_missing_permission_is_reported_only_for_a_defined_kind(proxy):
    refused = {Rollout, VerticalPodAutoscaler}
    for kind in refused:
        proxy.add_rule(build_list_pattern(kind), reject_with_status(403), ALWAYS)
    snapshot, versions = read_snapshot(proxy)
    assert (KINDS.keys() - versions.keys(), snapshot.missing_kinds) == (refused, {Rollout})
    assert [note.split(",")[0] for note in snapshot.notes] == [
        "No RBAC permission to list rollouts.argoproj.io",
    ]


def test_a_list_error_is_fatal_only_for_a_required_kind(proxy):
    proxy.add_rule(build_list_pattern(Rollout), reject_with_status(500), ALWAYS)
    assert read_snapshot(proxy)[0].missing_kinds == {Rollout}
    proxy.add_rule(build_list_pattern(Node), reject_with_status(403), ALWAYS)
    with pytest.raises(ApiStatusError):
        read_snapshot(proxy)


@pytest.mark.parametrize("fault", [truncate_response, reject_with_status(504)])
def test_a_truncated_unpaginated_list_falls_back_to_pagination(proxy, fault):
    rule = proxy.add_rule(rf"{build_list_pattern(Node)}\S*resourceVersion=0", fault, ALWAYS)
    assert read_snapshot(proxy, reading.ListMode.CACHED)[0].get_object(Node, "n1")
    assert rule.hit_count == 1


@pytest.mark.parametrize("kind", [HorizontalPodAutoscaler, LimitRange, NetworkPolicy])
def test_a_missing_permission_for_a_built_in_kind_is_an_error_that_names_the_fix(proxy, kind):
    proxy.add_rule(build_list_pattern(kind), reject_with_status(403), ALWAYS)
    with pytest.raises(ApiStatusError, match=rf"list and watch {KINDS[kind].plural}\b.*helm upgrade"):
        read_snapshot(proxy)


@contextmanager
def open_watch_cache(proxy):
    api = Api(partial(load_credentials, proxy.kubeconfig, None), 1000, timeout=30)
    with closing(api), WatchCache(api, *reading.read_snapshot(api)) as cache:
        yield cache


def poll_until(cache, description, condition):
    def poll_and_check():
        cache.poll_changes()
        return condition()

    wait_until(description, poll_and_check)


def test_a_watch_skips_an_invalid_custom_object_as_a_list_does(rollout_sandbox, proxy):
    path = rollout_sandbox.api.get_object_path(build_rollout("b"))
    with open_watch_cache(proxy) as cache:
        snapshot = cache.snapshot
        rollout_sandbox.api.patch(path, {"spec": {"paused": "yes"}})
        poll_until(cache, "the note", lambda: snapshot.notes)
        for current in (snapshot, read_snapshot(proxy)[0]):
            assert [item.metadata.name for item in current.list_objects(Rollout)] == ["a", "c"]
            assert [note.split(",")[0] for note in current.notes] == ["The Rollout default/b is invalid"]
        # A merge patch would drop the null, which a schema that preserves unknown fields stores.
        document = rollout_sandbox.api.get(path) | {"spec": {"replicas": 3, "strategy": None}}
        rollout_sandbox.api.send_request("PUT", path, document)
        poll_until(cache, "the valid Rollout", lambda: snapshot.get_object(Rollout, "b", "default"))


@pytest.mark.parametrize(("code", "expected_missing_kinds"), [(403, {Rollout}), (404, set())])
def test_a_refused_watch_of_an_optional_kind_does_not_fail_the_cache(proxy, code, expected_missing_kinds):
    proxy.add_rule(rf"GET {KINDS[Rollout].path}\?watch", reject_with_status(code), ALWAYS)
    with open_watch_cache(proxy) as cache:
        poll_until(cache, "the watches", lambda: cache.is_current and Rollout not in cache.kinds)
        assert (cache.snapshot.list_objects(Rollout), cache.snapshot.missing_kinds) == ([], expected_missing_kinds)


def test_a_missing_permission_for_the_leader_lease_is_an_error_that_names_the_fix(proxy):
    proxy.add_rule(r"GET \S*/leases/rebalancer-service", reject_with_status(403), ALWAYS)
    with (
        closing(ServiceSession(Settings(kubeconfig=proxy.kubeconfig), threading.Event())) as session,
        pytest.raises(ApiStatusError, match=r"Lease kube-system/rebalancer-service\..*helm upgrade"),
        session.use_cluster_cache(),
    ):
        pytest.fail("the session started without the leader Lease")
