"""Invariants of node consolidation, on random clusters and in passes that deviate from the plan."""

from random import Random

import msgspec
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rebalancer.moves import events
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster, build_low_utilization, build_nodes, build_unmovable_pod
from tests.support.planner.consolidation import build_consolidation_policy, build_single_replica_apps, get_freed_nodes
from tests.support.planner.random_clusters import DUPLICATES, HIGH, build_random_cluster
from tests.support.planner.replay import Replay

seeds = st.integers(0, 2**32)


def generate_cluster_without_pending_pods(seed):
    cluster = build_random_cluster(Random(seed))
    cluster.apps = [app for app in cluster.apps if None not in app.replica_nodes]
    return cluster


def get_app_zones(cluster, app):
    return {node.zone for node in cluster.nodes if node.name in app.replica_nodes}


@given(seeds, st.sampled_from([2, 5, "unlimited"]))
def test_nodes_are_fully_emptied_within_the_ceiling_and_zone_counts_are_preserved(seed, total_limit):
    cluster = generate_cluster_without_pending_pods(seed)
    plan, replay = cluster.plan_pass(build_consolidation_policy(limits={"total": total_limit})), Replay(cluster)
    for move, app in replay.iter_moves(plan.result.moves):
        assert max(replay.get_utilization_with_pod(app, move.to).values()) <= 85
        assert replay.satisfies_spread(app, move.to)
        assert not replay.has_anti_affinity_conflict(app, move.to)
    assert {move.source for move in plan.result.moves} == set(get_freed_nodes(plan))
    assert not any(replay.list_apps_on_node(node.name) for node in plan.result.empty)
    for before, after in zip(cluster.apps, plan.build_resulting_cluster().apps, strict=True):
        assert len(get_app_zones(cluster, after)) >= len(get_app_zones(cluster, before))


def test_a_second_pass_moves_nothing():
    plans = (generate_cluster_without_pending_pods(seed).plan_pass(build_consolidation_policy()) for seed in range(80))
    assert [plan.plan_second_pass().moved for plan in plans if plan.moved and plan.plan_second_pass().moved] == []


@settings(max_examples=40)
@given(seeds)
@example(170)
def test_consolidation_converges_with_spreading_strategies(seed):
    plan = generate_cluster_without_pending_pods(seed).plan_pass(
        build_consolidation_policy({DUPLICATES: {}} | build_low_utilization(70))
    )
    for _ in range(3 + sum(len(app.replica_nodes) for app in plan.cluster.apps if app.kind == "StatefulSet")):
        assert {move.source for move in plan.result.moves if move.strategy == HIGH} <= set(get_freed_nodes(plan))
        plan = plan.plan_second_pass() if plan.moved else plan
    assert plan.moved == []


def test_known_optimal_bin_packing_is_found():
    """The pods fill four nodes exactly to `ceiling`, and are initially distributed over ten nodes."""
    for seed in range(5):
        random, apps = Random(seed), []
        for _ in range(4):
            remaining_cpu = 3400
            while remaining_cpu:
                cpu = min(remaining_cpu, random.choice([100, 200, 300, 500, 700]))
                apps.append(App(f"app{len(apps)}", [f"n{len(apps) % 10 + 1}"], cpu))
                remaining_cpu -= cpu
        assert len(get_freed_nodes(Cluster(build_nodes(10), apps).plan_pass(build_consolidation_policy()))) == 6


class PassSimulator:
    """Simulates a live pass that completes each move immediately and then builds a new `Planner`."""

    def __init__(self, cluster):
        self.snapshot = cluster.build_snapshot()
        self.planner, self.moved_pod_names = (
            Planner(self.snapshot, Policy.model_validate(build_consolidation_policy()), PassConstraints()),
            [],
        )

    def run_pass(self, select_node):
        while (move := self.planner.find_next_move()) or self.planner.reevaluate_cluster():
            if move:
                self.apply_move(move, select_node(move))
                previous_planner = self.planner
                self.planner = Planner(
                    self.snapshot,
                    previous_planner.cluster.policy,
                    previous_planner.constraints,
                    previous_planner.record,
                )
        return {pod.node for pod in self.snapshot.pods.values()}

    def apply_move(self, move, node):
        self.planner.handle_event(events.PodDetached(move))
        if node is None:
            self.planner.handle_event(events.MoveEnded(move, events.MoveResult.EVICTION_REFUSED, "a webhook said no"))
            return
        replacement = msgspec.structs.replace(
            self.snapshot.pods.pop(move.pod.uid), uid=f"{move.pod.uid}-new", node=node
        )
        self.snapshot.pods[replacement.uid] = replacement
        self.moved_pod_names.append(move.pod.name)
        for event in (
            events.PodsChanged([replacement.uid, move.pod.uid]),
            events.PodArrived(replacement.uid),
            events.ReplacementScheduled(move, node),
            events.PodEvicted(move),
            events.MoveEnded(move, events.MoveResult.SUCCEEDED),
        ):
            self.planner.handle_event(event)


def test_planned_nodes_are_freed_with_any_acceptable_destination_and_rebuilt_planners():
    for seed in range(10):
        random = Random(seed)
        apps = [
            app
            for node in build_nodes(6)
            for app in build_single_replica_apps(node.name, *random.choices([200, 400, 900], k=3))
        ]
        cluster = Cluster(build_nodes(6), apps)

        def select_random_acceptable_node(move, random=random):
            return random.choice(
                [node for node in move.placement_plan.nodes.names if move.placement_plan.accepts_node(node)]
            )

        assert len(PassSimulator(cluster).run_pass(select_random_acceptable_node)) == 6 - len(
            get_freed_nodes(cluster.plan_pass(build_consolidation_policy()))
        )


def test_rejected_eviction_skips_the_node_and_another_is_emptied():
    cluster_nodes = [Node("large", cpu=8000, memory=32768), *build_nodes(2)]
    simulator = PassSimulator(
        Cluster(
            cluster_nodes,
            [
                *build_single_replica_apps("large", 900, 800),
                *build_single_replica_apps("n1", 700, 700),
                build_unmovable_pod("n2", 1500),
            ],
        )
    )
    assert simulator.run_pass(lambda move: None if move.pod.name == "largea-0" else move.destination) == {"large", "n2"}
    assert sorted(simulator.moved_pod_names) == ["n1a-0", "n1b-0"]
    assert ("largea-0", "refused") in [
        (held_report.pod, held_report.reason) for held_report in simulator.planner.list_held_pods()
    ]
