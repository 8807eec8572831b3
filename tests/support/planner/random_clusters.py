"""Random clusters and policies. They are generated from a seed, which is much faster than drawing each field."""

from random import Random

from rebalancer.cluster.well_known import HOSTNAME
from rebalancer.sandbox.objects import build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    UNREADY,
    ZONE,
    Cluster,
    build_anti_affinity_spec,
    build_node_preference_spec,
    build_spread_spec,
    build_unmovable_pod,
)

REQUIRED, PREFERRED = (f"{name}DuringSchedulingIgnoredDuringExecution" for name in ("required", "preferred"))
TAINTS, AFFINITY, ANTI_AFFINITY, SPREAD = (
    f"RemovePodsViolating{name}"
    for name in ("NodeTaints", "NodeAffinity", "InterPodAntiAffinity", "TopologySpreadConstraint")
)
LOW, HIGH, DUPLICATES = "LowNodeUtilization", "HighNodeUtilization", "RemoveDuplicates"
RESTARTS, PENDING_PODS = "RemovePodsHavingTooManyRestarts", "MakeRoomForPendingPods"


def _build_node(random, name):
    return Node(
        name,
        cpu=random.choice([2000, 4000, 4000, 8000]),
        memory=random.choice([8192, 16384]),
        zone=random.choice("abc"),
        labels={"disk": random.choice(["ssd", "ssd", "hdd"])},
        taints=[build_taint("team")] if random.random() < 0.12 else [],
        cordoned=random.random() < 0.06,
    )


def _build_app(random, name, free_capacity):
    cpu, memory = random.choice([0, 100, 250, 500, 900]), random.choice([0, 256, 1024, 2048])
    preferred_nodes, replica_nodes = random.choices(list(free_capacity), k=2), []
    for _ in range(random.choice([1, 1, 2, 2, 3, 4, 6, 6, 24 if cpu <= 100 else 3])):
        node = random.choice(preferred_nodes if random.random() < 0.7 else list(free_capacity))
        if free_capacity[node][0] >= cpu and free_capacity[node][1] >= memory:
            free_capacity[node] = free_capacity[node][0] - cpu, free_capacity[node][1] - memory
            replica_nodes.append(node)
    pod_specs = [
        {"nodeSelector": {"disk": "ssd"}},
        {"tolerations": [{"key": "team", "operator": "Exists"}]},
        {"priority": 100},
        build_node_preference_spec("disk", ssd=50),
        build_anti_affinity_spec(random.choice([name, "app0"])),
        build_spread_spec(name, random.choice([ZONE, HOSTNAME]), random.choice(["DoNotSchedule", "ScheduleAnyway"])),
    ]
    kind = random.choice(["Deployment"] * 8 + ["StatefulSet", "Job"])
    budgets = [{"maxUnavailable": random.choice([0, 1, 1, 2])}] if random.random() < 0.3 else []
    pod_spec = random.choice(pod_specs) if random.random() < 0.5 else {}
    return App(name, replica_nodes, cpu, memory, kind, random.choice("ab"), pod_spec=pod_spec, budgets=budgets)


def build_random_cluster(random: Random):
    nodes = [_build_node(random, f"n{index}") for index in range(random.randint(2, 7))]
    free_capacity = {node.name: (node.cpu, node.memory) for node in nodes}
    apps = [
        app
        for index in range(random.randint(1, 9))
        if (app := _build_app(random, f"app{index}", free_capacity)).replica_nodes
    ]
    restarted = {"containerStatuses": [{"name": "app", "restartCount": 9}]}
    edits = {f"{app.name}-0": {"status": random.choice([UNREADY, restarted])} for app in apps if random.random() < 0.15}
    if random.random() < 0.2:
        apps.append(App("pending", [None], random.choice([500, 1800, 3500]), 256))
    return Cluster(nodes, apps, edits=edits)


def build_crowded_cluster(random: Random, fill_probability=0.4):
    """Returns a cluster of equal nodes, each full with `fill_probability`.

    Most apps have one replica and a placement constraint.
    """
    zones = "aabbc"[: random.randint(3, 5)]
    nodes = [Node(f"n{index}", 4000, zone=zone, labels={"disk": "ssd"}) for index, zone in enumerate(zones)]
    free_cpu, apps = dict.fromkeys([node.name for node in nodes], 4000), []
    for index in range(random.randint(5, 9)):
        name, cpu = f"app{index}", random.choice([200, 500, 900])
        app_nodes = []
        for node in random.choices(["n0", "n0", *free_cpu], k=random.choice([1, 1, 1, 2, 3])):
            if free_cpu[node] >= cpu:
                free_cpu[node] -= cpu
                app_nodes.append(node)
        pod_spec = random.choice(
            [
                {},
                build_spread_spec(name),
                build_spread_spec(name),
                build_spread_spec(name, HOSTNAME),
                build_anti_affinity_spec(name, ZONE),
            ]
        )
        workload_spec = {"strategy": {"type": "Recreate"}} if random.random() < 0.25 else {}
        if app_nodes:
            apps.append(App(name, app_nodes, cpu, pod_spec=pod_spec, workload_spec=workload_spec))
    edits = {f"{app.name}-0": {"status": UNREADY} for app in apps if random.random() < 0.1}
    apps += [build_unmovable_pod(node, cpu) for node, cpu in free_cpu.items() if random.random() < fill_probability]
    if fill_probability and random.random() < 0.5:
        nodes[0].taints = [build_taint("team")]
    return Cluster(nodes, apps, edits=edits)


def build_random_policy(random: Random):
    target = random.choice([30, 50, 70])
    fixed = {"targetThresholds": {"cpu": target, "memory": target}, "pools": "none"}
    relative = {"targetThresholds": {"cpu": 10, "memory": 10}, "useDeviationThresholds": True}
    choices = {
        LOW: random.choice([fixed, fixed | {"thresholds": {"cpu": 20, "memory": 20}}, relative]),
        HIGH: {"thresholds": {"cpu": 20, "memory": 20}},
        DUPLICATES: {},
        TAINTS: {},
        AFFINITY: {"nodeAffinityType": [REQUIRED, PREFERRED]},
        ANTI_AFFINITY: {},
        SPREAD: {"constraints": ["DoNotSchedule", "ScheduleAnyway"]},
        RESTARTS: {"podRestartThreshold": 5},
        PENDING_PODS: {},
    }
    names = random.sample(list(choices), random.choice([1, 1, 2, 2, 3, 4, 9]))
    return {"strategies": {name: choices[name] for name in names}, "limits": {"total": "unlimited"}}


def build_random_case(seed):
    random = Random(seed)
    return build_random_cluster(random), build_random_policy(random)


def build_random_plan(seed):
    cluster, policy = build_random_case(seed)
    return cluster.plan_pass(policy)


def build_low_capacity_case(seed, is_unconstrained=False):
    """Returns unevenly loaded nodes and a policy whose target is a few points over their mean.

    Unless `is_unconstrained` is true, pods have scheduling constraints and PodDisruptionBudgets.
    """
    random = Random(seed)
    nodes = [_build_node(random, f"n{index}") for index in range(8)]
    if is_unconstrained:
        nodes = [Node(node.name, node.cpu, node.cpu * 4, labels=node.labels) for node in nodes]
    fractions = [random.uniform(0.45, 0.95) for _ in nodes]
    free_capacity = {
        node.name: (node.cpu * fraction, node.memory * fraction)
        for node, fraction in zip(nodes, fractions, strict=True)
    }
    apps = [app for index in range(30) if (app := _build_app(random, f"app{index}", free_capacity)).replica_nodes]
    apps = [
        App(app.name, app.replica_nodes, app.cpu, app.memory) if is_unconstrained else app
        for app in apps
        if app.cpu > 100
    ]
    schedulable_nodes = [node for node in nodes if not (node.cordoned or node.taints)] or nodes
    targets = {}
    for name in ("cpu", "memory"):
        load = sum(
            getattr(app, name) * app.replica_nodes.count(node.name) for app in apps for node in schedulable_nodes
        )
        targets[name] = 100 * load // sum(getattr(node, name) for node in schedulable_nodes) + random.choice([4, 8])
    arguments = {"targetThresholds": dict.fromkeys(targets, min(100, max(targets.values()))), "pools": "none"}
    strategies = {LOW: arguments} | ({} if is_unconstrained else random.choice([{}, {DUPLICATES: {}}]))
    return Cluster(nodes, apps), {"strategies": strategies, "limits": {"total": "unlimited"}}
