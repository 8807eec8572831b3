"""Finds the workloads that would block a drain of their node, or that it would disrupt.

Equivalent pods are evaluated once, each as if it were the only pod to leave its node. Where a node's pods could affect
each other's moves, the drain of that node is planned in full.
"""

import dataclasses
from collections.abc import Iterable

from rebalancer.analysis.audit.pods import PodAuditor, PodFinding
from rebalancer.cluster.durations import format_time
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.report.schema.audit import Audit, Effect, WorkloadFinding
from rebalancer.report.text import format_truncated_list, pluralize
from rebalancer.strategies.framework.cluster_state import ClusterState

# Planning one node's drain indexes every pod, so the number of such plans is this divided by the pod count.
MAX_INDEXED_PODS = 1_500_000


def audit_nodes(snapshot: Snapshot, policy: Policy, constraints: PassConstraints, policy_name: str = "") -> Audit:
    """Returns the audit of the nodes in `constraints.drain`. `constraints.namespace` limits it to one namespace."""
    namespace, constraints = constraints.namespace, dataclasses.replace(constraints, namespace=None)
    auditor = PodAuditor(Planner(snapshot, policy, constraints))
    pods_by_node = auditor.list_pods_by_node()
    audited_pods = [pod for pods in pods_by_node.values() for pod in pods if namespace in (None, pod.namespace)]
    evaluations = {pod.uid: auditor.evaluate_pod(pod) for pod in audited_pods}
    findings = {uid: evaluation.finding for uid, evaluation in evaluations.items()}

    margins = {node: auditor.compute_margin(pods, evaluations) for node, pods in pods_by_node.items()}
    contended_nodes = sorted((node for node in margins if margins[node] < 1), key=lambda node: (margins[node], node))
    max_plan_count = max(1, MAX_INDEXED_PODS // max(1, len(snapshot.pods)))
    for node in contended_nodes[:max_plan_count]:
        planned_findings = auditor.plan_node_drain(node)
        for pod in pods_by_node[node]:
            # A full plan continues past each wait, and does not report it.
            wait_finding = finding if (finding := findings.get(pod.uid)) and finding.effect == "wait" else None
            findings[pod.uid] = planned_findings.get(pod.key) or wait_finding
    notes = list(snapshot.notes)
    if unplanned_nodes := contended_nodes[max_plan_count:]:
        notes.append(
            f"The pods of {pluralize(len(unplanned_nodes), 'node')} were checked only one by one, although they may"
            f" compete for destinations: {format_truncated_list(unplanned_nodes, 5)}."
            " `rebalance drain NODE --dry-run` checks a node's pods together."
        )

    workload_findings = _group_findings(
        auditor.cluster, ((pod, finding) for pod in audited_pods if (finding := findings[pod.uid]))
    )
    return Audit(
        cluster=snapshot.origin,
        policy=policy_name,
        started_at=format_time(snapshot.now),
        node_count=len(constraints.drain),
        workload_count=len(set(map(auditor.cluster.workloads.get_workload, audited_pods))),
        blocked_nodes=sorted({node for item in workload_findings if item.effect == "blocked" for node in item.nodes}),
        findings=workload_findings,
        notes=notes,
    )


def _group_findings(cluster: ClusterState, pod_findings: Iterable[tuple[Pod, PodFinding]]) -> list[WorkloadFinding]:
    groups: dict[tuple[str, Effect, str, str], WorkloadFinding] = {}
    for pod, (effect, reason, detail) in sorted(pod_findings, key=lambda pair: pair[0].key):
        workload = cluster.workloads.get_workload(pod).display_name
        key = pod.namespace, effect, workload, reason
        group = groups.setdefault(key, WorkloadFinding(pod.namespace, workload, effect, reason, detail, [], []))
        group.pods.append(pod.name)
        group.nodes.append(pod.node)
    return [groups[key] for key in sorted(groups)]
