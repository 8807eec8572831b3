"""A service caches the cluster through watches.

After any change, its plan equals that of a new list, and its memory is bounded.
"""

import gc
import os
from contextlib import contextmanager
from random import Random
from types import FunctionType, ModuleType
from unittest.mock import patch

from rebalancer.analysis.dry_run import plan_dry_run
from rebalancer.cluster.api import pods as api_pods
from rebalancer.cluster.autoscalers import runs_cluster_autoscaler
from rebalancer.cluster.well_known import DO_NOT_DISRUPT, HOSTNAME
from rebalancer.kube.watch_cache import WatchCache
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.schema import Policy
from rebalancer.runner import cluster_cache
from tests.support.mover.memory_api import LaggingWatch, MemoryApi
from tests.support.mover.memory_cluster import Delays, MemoryCluster
from tests.support.objects import App, Node, build_taint
from tests.support.planner.clusters import (
    BUILT_IN,
    ZONE,
    Cluster,
    build_anti_affinity_spec,
    build_low_utilization,
    build_node_preference_spec,
    build_nodes,
    build_spread_spec,
)
from tests.support.scheduler.scheduler_fixture import build_snapshot

SEEDS = range(int(os.environ.get("MOVER_SEEDS", 80)) // 8)
POLICIES = [
    BUILT_IN,
    {"strategies": {"RemoveDuplicates": {}, **build_low_utilization(50, thresholds={"cpu": 30})}},
    {"strategies": {"HighNodeUtilization": {"thresholds": {"cpu": 40}}, "RemovePodsViolatingNodeTaints": {}}},
    {"strategies": {"RemovePodsViolatingTopologySpreadConstraint": {}, "RemovePodsViolatingInterPodAntiAffinity": {}}},
]


class ChurnSimulator:
    """An in-memory cluster with random changes, and a service's cache of it."""

    def __init__(self, seed):
        self.random, self._name_count = Random(seed), 0
        self.policy = Policy.model_validate(POLICIES[seed % len(POLICIES)])
        delays = Delays(0.02, 0.05, 0.3, 1, *self.random.choice([(0, 0), (0, 0.5), (0.5, 0)]))
        self.cluster = MemoryCluster([node.to_manifest() for node in build_nodes(4)], delays, self.random)
        for _ in range(4):
            self.install_app()
        self.list_count = 0

    def _generate_name(self, prefix):
        """Returns a unique name with `prefix`.

        Creation order differs from alphabetical order, which is the order of a list.
        """
        self._name_count += 1
        return f"{prefix}{self.random.randrange(10)}x{self._name_count}"

    def _choose_name(self, kind):
        return self.random.choice(sorted(self.cluster.objects[kind]) or [""])

    def install_app(self, name=None):
        random, name = self.random, name or self._generate_name("app")
        replica_nodes = random.choices(sorted(self.cluster.objects["Node"])[:2], k=random.randint(1, 4))
        spec = random.choice(
            [
                {},
                {},
                build_spread_spec(name, HOSTNAME),
                build_anti_affinity_spec(name),
                build_node_preference_spec(ZONE, a=50),
            ]
        )
        budgets = random.choice([[], [], [{"maxUnavailable": random.randrange(2)}]])
        app = App(name, replica_nodes, random.choice([100, 250, 400]), pod_spec=spec, budgets=budgets)
        for item in Cluster([], [app]).build_manifests():
            if item["kind"] != "Namespace":
                self.cluster.put_object(item)

    def uninstall_app(self):
        cluster, app = self.cluster, self._choose_name("Deployment")
        for kind in ("Deployment", "ReplicaSet", "PodDisruptionBudget", "Pod"):
            for name in [name for name in cluster.objects[kind] if name.partition("-")[0] == app]:
                cluster.remove_object(kind, name)

    def add_node(self):
        self.cluster.put_object(Node(self._generate_name("n")).to_manifest())

    def remove_node(self):
        if len(self.cluster.objects["Node"]) > 2:
            self.cluster.remove_object("Node", self._choose_name("Node"))

    def edit_node(self):
        ready = {"conditions": [{"type": "Ready", "status": self.random.choice(["True", "True", "False"])}]}
        edits = [
            {"spec": {"unschedulable": self.random.random() < 0.5}},
            {"spec": {"taints": self.random.choice([[], [build_taint("retired")]])}},
            {"metadata": {"labels": {ZONE: self.random.choice("ab")}}},
            {"status": ready},
        ]
        self.cluster.patch_object("Node", self._choose_name("Node"), self.random.choice(edits))

    def edit_app(self):
        if app := self._choose_name("Deployment"):
            if self.random.random() < 0.3:
                self.cluster.start_rollout(app)
            else:
                self.cluster.update_deployment(app, {"replicas": self.random.randint(0, 5)})

    def edit_pod(self):
        def protect_pod(name):
            self.cluster.patch_object("Pod", name, {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})

        self.random.choice([protect_pod, self.cluster.delete_pod, self.cluster.crash_pod])(self._choose_name("Pod"))

    def apply_random_change(self):
        app_changes = [self.install_app, self.uninstall_app, self.edit_app, self.edit_app, self.edit_pod, self.edit_pod]
        self.random.choice([*app_changes, self.add_node, self.remove_node, self.edit_node])()

    def build_snapshot(self):
        objects = self.cluster.objects
        snapshot = build_snapshot([item for kind in list(objects) for _, item in sorted(objects[kind].items())])
        snapshot.now, snapshot.has_cluster_autoscaler = self.cluster.now, runs_cluster_autoscaler(snapshot)
        return snapshot

    @contextmanager
    def open_cluster_cache(self):
        def read_snapshot(_api, _mode):
            self.list_count += 1
            return self.build_snapshot(), {}

        fakes = {"has_cluster_autoscaler": lambda *_: False, "has_unlisted_kinds": lambda *_: False}
        api = MemoryApi(self.cluster, None)
        api.minor_version = self.build_snapshot().minor_version
        with (
            patch.multiple(cluster_cache, read_snapshot=read_snapshot, WatchCache=LaggingWatch, **fakes),
            cluster_cache.ClusterCache(api) as cache,
        ):
            yield cache

    def _compute_plan(self, snapshot, placement=None):
        result = plan_dry_run(snapshot, self.policy, PassConstraints(), placement=placement)
        return result.moves, result.held, result.nodes, result.findings, result.advice

    def compute_cached_plan(self, cache):
        snapshot = cache.get_snapshot()
        return self._compute_plan(snapshot, cache.get_placement(snapshot))

    def compute_uncached_plan(self):
        return self._compute_plan(self.build_snapshot())


def test_cached_plan_equals_uncached_plan_after_any_sequence_of_changes():
    move_count = 0
    for seed in SEEDS:
        simulator = ChurnSimulator(seed)
        with simulator.open_cluster_cache() as cache:
            for step in range(15):
                simulator.apply_random_change()
                # This pass may observe a pod before its ReplicaSet, or the reverse, and must not corrupt the cache.
                simulator.cluster.sleep(0.1)
                simulator.compute_cached_plan(cache)
                simulator.cluster.sleep(400)
                plan = simulator.compute_cached_plan(cache)
                assert plan == simulator.compute_uncached_plan(), f"seed {seed}, step {step}"
                move_count += len(plan[0])
        assert simulator.list_count == 1
    assert move_count > 10 * len(SEEDS)


def test_cache_detects_cluster_autoscaler_from_its_pods():
    simulator = ChurnSimulator(0)
    with simulator.open_cluster_cache() as cache:
        assert not cache.get_snapshot().has_cluster_autoscaler
        simulator.install_app("cluster-autoscaler")
        simulator.cluster.sleep(1)
        assert cache.get_snapshot().has_cluster_autoscaler


def count_reachable_objects(root, excluded):
    """Counts the objects reachable from `root`, without traversing types, modules, functions or `excluded`."""
    seen_ids, reachable = {id(root), id(excluded)}, [root]
    for referrer in reachable:
        for referent in gc.get_referents(referrer):
            if id(referent) not in seen_ids and not isinstance(referent, type | ModuleType | FunctionType):
                seen_ids.add(id(referent))
                reachable.append(referent)
    return len(reachable)


def test_cache_size_is_bounded_under_pod_churn():
    simulator, sizes = ChurnSimulator(1), []
    cluster = simulator.cluster
    with simulator.open_cluster_cache() as cache:
        for iteration in range(60):
            # Only pods and their owners change, since any other change would rebuild the placement.
            apps = [App(f"job{iteration}x{index}", ["n3", "n4"], 1) for index in range(20)]
            items = [item for item in Cluster([], apps).build_manifests() if item["kind"] != "Namespace"]
            for item in items:
                cluster.put_object(item)
            simulator.compute_cached_plan(cache)
            for item in items:
                cluster.remove_object(item["kind"], item["metadata"]["name"])
            simulator.compute_cached_plan(cache)
            sizes.append(count_reachable_objects(cache, excluded=cluster) if iteration % 2 else 0)
    assert simulator.list_count == 1
    assert max(sizes[30:]) < 1.2 * max(sizes[:30])


def test_pod_deleted_during_refresh_is_removed_from_snapshot():
    def delay_response(serve):
        pod = serve()
        cluster.patch_object("Pod", name, {"metadata": {"deletionTimestamp": cluster.format_timestamp()}})
        cluster.remove_object("Pod", name)
        for _, _, line in cluster.changes[-2:]:
            cache._handle_event(api_pods.Pod, line)
        return pod

    simulator = ChurnSimulator(0)
    cluster, api = simulator.cluster, MemoryApi(simulator.cluster, None)
    cache, name = WatchCache(api, simulator.build_snapshot(), {}), min(cluster.objects["Pod"])
    api.request_faults[1] = delay_response
    cache.refresh_object(api_pods.Pod, name, "default", name)
    assert cache.poll_changes() == [name] and name not in cache.snapshot.pods
