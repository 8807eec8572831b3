"""Builders for `Result` and its parts, from a single record to a whole cluster."""

import random

from msgspec.structs import replace

from rebalancer.report.schema.result import (
    Advice,
    Gauge,
    HeldReport,
    MoveReport,
    NodeReport,
    OutOfMemory,
    PolicyChange,
    Remedy,
    Result,
    UnschedulablePod,
)


def build_node_report(name="n1", before=80, after=55, target=60, **overrides):
    gauges = [Gauge("cpu", "requested", before, after, 20, target), Gauge("memory", "measured", 40, 35, None, 85)]
    return replace(NodeReport(name, "general", "ready", 9, 7, before > target, after > target, gauges), **overrides)


def build_move_report(pod="web-1", **overrides):
    return replace(
        MoveReport("shop", pod, "Deployment/web", "n1", "n2", "LowNodeUtilization", "n1 is hot", 1), **overrides
    )


def build_completed_move(pod="web-1", **overrides):
    return replace(build_move_report(pod, outcome="landed", evicted=True, landed="n2", as_predicted=True), **overrides)


def build_held_report(pod="db-0", reason="budget", **overrides):
    pod = HeldReport(
        "shop", pod, "StatefulSet/db", "n1", "LowNodeUtilization", reason, "budget db allows no disruption"
    )
    return replace(pod, **overrides)


def build_unplaced_report(pod="big-1"):
    return UnschedulablePod("shop", pod, "Deployment/big", "n1", "no node has 8 cpu free")


def build_result(**overrides):
    base = Result(cluster="prod (https://10.0.0.1)", policy="built-in", dry_run=True, started_at="2026-03-01T09:00:00Z")
    return replace(base, **overrides)


def build_result_filled_with(text):
    """Returns a `Result` with `text` in every field that a cluster or a user controls."""
    gauges = [Gauge(text, "requested", 80, 70, 20, 60)]
    text_fields = {"namespace": text, "workload": text, "strategy": text, "reason": text, "detail": text}
    return build_result(
        cluster=text,
        policy=text,
        job="drain",
        dry_run=False,
        ending="blocked",
        ending_detail=text,
        subjects=[text],
        findings=[text],
        notes=[text],
        nodes=[
            build_node_report(text, pool=text, gauges=gauges),
            *(build_node_report(f"n{index}", pool=text, gauges=gauges) for index in range(70)),
        ],
        moves=[
            build_completed_move(
                text, source=text, to=text, landed=text, alternatives=[text], steered=[text], **text_fields
            )
        ],
        held=[build_held_report(text, node=text, **text_fields | {"reason": "budget"})],
        unplaced=[UnschedulablePod(text, text, text, text, text)],
        advice=[Advice("no-request", text, text, text)],
        asked=[text],
        out_of_memory=[OutOfMemory(text, 132)],
        remedies=[Remedy(True, [text], 1, [PolicyChange(text, text, [text])], text, "".join(text.splitlines()))],
    )


def build_cluster_result(node_count, move_count, hold_count, is_live=False, name_template="node-{}"):
    rng = random.Random(node_count)
    nodes = []
    for index in range(node_count):
        before = rng.uniform(62, 96) if index % 3 == 0 else rng.uniform(4, 50)
        after = before if index % 21 == 20 else rng.uniform(50, 63) if before > 60 else max(before, rng.uniform(20, 45))
        gauges = [
            Gauge("cpu", "requested", before, after, 20, 60),
            Gauge("memory", "requested", before * 0.6, after * 0.6, 20, 60),
            Gauge("memory", "measured", *((None, None) if index % 50 == 4 else (before * 0.8, after * 0.8)), None, 85),
        ]
        pool = "general" if node_count < 10 else rng.choices(["general", "high-memory", "batch"], [6, 3, 1])[0]
        pod_counts = {"pods_before": int(before / 3), "pods_after": int(after / 3)}
        state = "cordoned" if index % 21 == 20 else "ready"
        nodes.append(
            build_node_report(
                name_template.format(index), before, after, pool=pool, gauges=gauges, state=state, **pod_counts
            )
        )
    move_reports = []
    for index in range(move_count):
        source, destination = rng.choice(nodes[::3]).name, rng.choice(nodes[1::3]).name
        move_report = build_move_report(
            f"web-7d9c6b5f4-{index:05x}", source=source, to=destination, reason=f"{source} is over 60% of cpu requested"
        )
        move_report = replace(
            move_report, method="evict" if index % 5 else "surge", steered=[] if index % 4 else [source]
        )
        move_reports.append(
            replace(move_report, outcome="landed", evicted=True, landed=destination, as_predicted=True)
            if is_live
            else move_report
        )
    reasons = ["budget", "budget", "no-room", "local-storage", "young"]
    return build_result(
        dry_run=not is_live,
        nodes=nodes,
        moves=move_reports,
        held=[
            build_held_report(
                f"db-{index}",
                reasons[index % 5],
                node=nodes[index % node_count].name,
                detail=f"Budget db-{index // 7} allows no disruption.",
            )
            for index in range(hold_count)
        ],
        findings=["LowNodeUtilization: a third of the nodes are over 60% of cpu requested."],
        notes=["Some nodes have no metrics, so their measured memory is unknown."],
        advice=[Advice("low-request", "shop", "Deployment/cart", "It requests 64Mi and uses 900Mi; request 1Gi.")],
    )
