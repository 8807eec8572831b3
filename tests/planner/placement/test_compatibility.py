"""No pod is moved to a node on which it can't start."""

import random

import pytest

from rebalancer.analysis.explain.cluster import explain_pods
from rebalancer.analysis.what_if.what_if import simulate_what_if
from rebalancer.cluster.images import normalize_image_reference
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.schema import Policy
from rebalancer.report.wording.verdict import format_verdict
from rebalancer.sandbox.objects import build_manifest
from rebalancer.strategies.framework.compatibility import ARCH_LABEL, OS_LABEL
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    BUILT_IN,
    UNREADY,
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_unmovable_pod,
)

WINDOWS, AMD64, ARM64 = {OS_LABEL: "windows"}, {ARCH_LABEL: "amd64"}, {ARCH_LABEL: "arm64"}
NEVER_PULL = {"container": {"image": "tool:1", "imagePullPolicy": "Never"}}
LISTED_IMAGE = {"docker.io/library/tool:1": 10}
INLINE_CSI = {"volumes": [{"name": "keys", "csi": {"driver": "csi.test"}}]}
NO_SURGE = {"moves": {"surge": False}}


def build_csi_node(name, *drivers):
    spec = {"drivers": [{"name": driver, "nodeID": name} for driver in drivers]}
    return build_manifest("storage.k8s.io/v1", "CSINode", name, spec=spec)


def plan_drain(cluster, node_name="n1", **sections):
    for node in cluster.nodes:
        node.cordoned = node.name == node_name
    return cluster.plan_pass(build_policy("RemoveDuplicates", **sections), drain=frozenset([node_name]))


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("nginx", "docker.io/library/nginx:latest"),
        ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
        ("team/app:2", "docker.io/team/app:2"),
        ("localhost/app", "localhost/app:latest"),
        ("registry:5000/app", "registry:5000/app:latest"),
        ("quay.io/team/app:2@sha256:ab", "quay.io/team/app@sha256:ab"),
    ],
)
def test_image_references_are_normalized(reference, expected):
    assert normalize_image_reference(reference) == expected


def test_a_drain_is_steered_away_from_an_empty_windows_node():
    cluster = Cluster(
        [*build_nodes(2), Node("win", labels=WINDOWS)], [App("web", ["n1"], 500), build_unmovable_pod("n2", 2000)]
    )
    (move,) = plan_drain(cluster).result.moves
    assert (move.to, move.steered) == ("n2", ["win"])


def test_the_hold_names_the_operating_system():
    plan = plan_drain(Cluster([Node("n1"), Node("win", labels=WINDOWS)], [App("web", ["n1"], 500)]))
    assert plan.held == {"web-0": "no-replacement"}
    assert plan.details["web-0"] == "it can't start on win, where kubernetes.io/os is not linux; add linux capacity"


def test_a_windows_pod_stays_on_windows():
    cluster = Cluster(
        [*build_nodes(2, labels=WINDOWS), Node("linux")], [App("iis", ["n1"], 500), build_unmovable_pod("n2", 2000)]
    )
    assert plan_drain(cluster).moves == {"iis-0": "n2"}


def test_a_pod_that_never_started_on_windows_may_move_to_linux():
    cluster = Cluster([Node("n1", labels=WINDOWS), Node("n2")], [App("web", ["n1"], 500)])
    cluster.edits = {"web-0": {"status": UNREADY}}
    assert plan_drain(cluster).moves == {"web-0": "n2"}


def test_an_idle_windows_node_is_not_free_capacity_for_linux_pods():
    apps = [App(f"app{index}", [f"n{index % 2 + 1}"], 700) for index in range(8)] + [App("web", ["n1", "n1", "n2"])]
    plan = Cluster([*build_nodes(2), Node("win", labels=WINDOWS)], apps).plan_pass()
    assert (plan.moves, plan.held) == ({}, {})
    assert Cluster(build_nodes(3), apps).plan_pass().moves


@pytest.mark.parametrize(
    ("replica_nodes", "sections", "expected"),
    [(["n1", "n1"], {}, {"surge"}), (["n1", "n1"], NO_SURGE, set()), (["n1", "arm"], NO_SURGE, {"evict"})],
)
def test_another_architecture_needs_a_surge_or_a_ready_replica(replica_nodes, sections, expected):
    cluster = Cluster([Node("n1", labels=AMD64), Node("arm", labels=ARM64)], [App("web", replica_nodes, 500)])
    plan = plan_drain(cluster, **sections)
    assert {move.method for move in plan.result.moves} == expected
    assert expected or ARCH_LABEL in plan.details["web-0"]


def test_a_surge_prefers_the_same_architecture():
    cluster_nodes = [*build_nodes(2, labels=AMD64), Node("arm", labels=ARM64)]
    assert plan_drain(Cluster(cluster_nodes, [App("web", ["n1"], 500), build_unmovable_pod("n2", 2000)])).moves == {
        "web-0": "n2"
    }


def test_a_persistent_volume_needs_its_csi_driver():
    common = {"accessModes": ["ReadWriteMany"]}
    bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    objects = [
        build_manifest(
            "v1", "PersistentVolume", "pv", spec=common | {"csi": {"driver": "csi.test", "volumeHandle": "a"}}
        ),
        build_manifest(
            "v1", "PersistentVolumeClaim", "data", "default", metadata=bound, spec=common | {"volumeName": "pv"}
        ),
    ]
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster = Cluster(build_nodes(2), [App("web", ["n1", "n1"], pod_spec={"volumes": volumes})], objects)
    assert len(plan_drain(cluster).moves) == 2, "without any CSINode, nothing is known about drivers"
    objects += [build_csi_node("n1", "csi.test"), build_csi_node("n2", "other.test")]
    assert "n2, where the CSINode lacks the driver csi.test" in plan_drain(cluster).details["web-0"]


@pytest.mark.parametrize(
    ("images", "sections", "expected"),
    [
        (LISTED_IMAGE, NO_SURGE, 2),
        ({"docker.io/library/tool:2": 10}, {}, 0),
        ({f"other{index}": 10 for index in range(50)}, {}, 2),
        ({f"other{index}": 10 for index in range(50)}, NO_SURGE, 0),
    ],
    ids=["listed", "another tag", "truncated list", "truncated list without surge"],
)
def test_an_image_that_is_never_pulled_must_be_on_the_node(images, sections, expected):
    cluster = Cluster([Node("n1"), Node("n2", images=images)], [App("web", ["n1", "n1"], **NEVER_PULL)])
    plan = plan_drain(cluster, **sections)
    assert len(plan.moves) == expected
    assert expected or "imagePullPolicy is Never" in plan.details["web-0"]


def test_no_capacity_is_freed_on_a_node_where_the_pending_pod_cannot_start():
    cluster_nodes = [Node("n1", labels=WINDOWS), Node("n2", labels=WINDOWS)]
    apps = [App("left", ["n1"], 1500), App("right", ["n2"], 1500), App("big", [None], 3000)]
    assert Cluster(build_nodes(2), apps).plan_pass(build_policy("MakeRoomForPendingPods")).moves
    cluster = Cluster([*cluster_nodes, Node("n3")], [*apps, build_unmovable_pod("n3", 3900)])
    assert not cluster.plan_pass(build_policy("MakeRoomForPendingPods")).moves


def test_explain_and_what_if_name_the_cause():
    snapshot = Cluster([Node("n1"), Node("win", labels=WINDOWS)], [App("web", ["n1"], 500)]).build_snapshot()
    arguments = (snapshot, Policy.model_validate(BUILT_IN), PassConstraints(), "built-in")
    (pod,) = explain_pods(*arguments, "default", ["web-0"]).pods
    assert any("can't start on win" in caveat for caveat in pod.caveats)
    result = simulate_what_if(*arguments, node_removals=("n1",), node_additions=())
    assert (result.fits, result.moves) == (False, [])
    assert "can't start on win" in result.held[0].detail
    assert format_verdict(result) == "Without n1, 1 pod is scheduled where it may not start"


def build_random_cluster(rng):
    """Returns a cluster, and by app the names of the nodes on which it can start."""
    cluster_nodes, objects, driver_nodes = [], [], set()
    for index in range(rng.randint(6, 10)):
        is_plain = index < 3
        labels = (AMD64 if is_plain else rng.choice([AMD64, AMD64, ARM64, AMD64 | WINDOWS])).copy()
        images = LISTED_IMAGE if is_plain or rng.random() < 0.5 else {}
        cluster_nodes.append(Node(f"n{index + 1}", labels=labels, images=images))
        drivers = ["csi.test"] * (is_plain or rng.random() < 0.5)
        objects.append(build_csi_node(f"n{index + 1}", *drivers))
        driver_nodes |= {f"n{index + 1}"} if drivers else set()
    apps, compatible = [], {}
    for index in range(8):
        fields = rng.choice([{}, NEVER_PULL, {"pod_spec": INLINE_CSI}])
        names = [
            node.name
            for node in cluster_nodes
            if OS_LABEL not in node.labels
            and (fields is not NEVER_PULL or node.images)
            and ("pod_spec" not in fields or node.name in driver_nodes)
        ]
        replica_nodes = rng.choices(["n1", "n1", "n2", rng.choice(names)], k=rng.randint(2, 3))
        apps.append(App(f"app{index}", replica_nodes, rng.choice([100, 200, 300]), **fields))
        compatible[f"app{index}"] = names
    return Cluster(cluster_nodes, apps, objects), compatible


@pytest.mark.parametrize(
    "strategies",
    [
        None,
        build_low_utilization(25),
        "RemoveDuplicates",
        "HighNodeUtilization",
        {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}},
    ],
    ids=["drain", "relief", "duplicates", "packing", "lifetime"],
)
def test_no_move_in_a_random_cluster_has_an_incompatible_destination(strategies):
    move_count = 0
    for seed in range(8):
        cluster, compatible = build_random_cluster(random.Random(seed))
        sections = NO_SURGE if seed % 2 else {}
        plan = (
            cluster.plan_pass(build_policy(strategies, **sections)) if strategies else plan_drain(cluster, **sections)
        )
        architectures = {node.name: node.labels[ARCH_LABEL] for node in cluster.nodes}
        apps = {app.name: app for app in cluster.apps}
        for move in plan.result.moves:
            app = apps[move.pod.partition("-")[0]]
            assert move.to in compatible[app.name], f"seed {seed}"
            assert move.method == "surge" or architectures[move.to] in map(architectures.get, app.replica_nodes), (
                f"seed {seed}"
            )
        move_count += len(plan.moves)
    assert move_count >= 8
