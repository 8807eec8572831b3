"""Plans a drain of several nodes, one at a time, and merges the results into one report."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from rebalancer.analysis.dry_run import plan_dry_run
from rebalancer.cluster.api.core import Node
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.usage import Usage
from rebalancer.cluster.well_known import CORDON_TAINT
from rebalancer.planner.pass_constraints import NodeSelection, PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.report.schema.result import NodeReport, Result
from rebalancer.strategies.framework.base import is_node_bound


def get_drain_order(
    snapshot: Snapshot, policy: Policy, constraints: PassConstraints, selection: NodeSelection
) -> list[str]:
    """Returns the nodes of `selection` in drain order: as listed or, for a selector, the node with the fewest outages
    and then the rest by name.

    The first node's pods can only move to nodes that are still to be drained, so each of its outages happens twice.
    """
    nodes = selection.resolve_names(snapshot)
    if selection.names:
        return list(dict.fromkeys(selection.names))
    planner = Planner(snapshot, policy, dataclasses.replace(constraints, drain=nodes))
    cluster, (drain,) = planner.cluster, planner.active_strategies
    safe_methods = [item for item in planner.evaluator.methods.values() if item.method.starts_replacement_first]

    def count_outages(node: str) -> int:
        pods = cluster.placement.pods_by_node[cluster.nodes.index[node]].values()
        last_replicas = (pod for pod in pods if not is_node_bound(pod) and cluster.workloads.get_desired_count(pod) < 2)
        return sum(all(method.check_preconditions(drain, pod) for method in safe_methods) for pod in last_replicas)

    first_node = min(sorted(nodes), key=count_outages)
    return [first_node, *sorted(nodes - {first_node})]


def build_iteration_constraints(constraints: PassConstraints, nodes: Sequence[str]) -> PassConstraints:
    """Returns a copy of `constraints` that drains the first of `nodes`, with the rest as the remaining nodes."""
    options = constraints.drain_options._replace(remaining_nodes=frozenset(nodes[1:]))
    return dataclasses.replace(constraints, drain=frozenset(nodes[:1]), drain_options=options)


def plan_rolling_drain(
    snapshot: Snapshot,
    policy: Policy,
    constraints: PassConstraints,
    nodes: Sequence[str],
    policy_name: str,
    deadline: float,
) -> Result:
    """Plans the drain of each of `nodes` on the cluster state that the previous drain produced, and returns the merged
    result.

    `deadline` is a `time.monotonic` value.
    """
    results = []
    for index, node in enumerate(nodes):
        results.append(
            plan_dry_run(
                snapshot, policy, build_iteration_constraints(constraints, nodes[index:]), policy_name, deadline
            )
        )
        if results[-1].ending == "timeout":
            # The timeout takes precedence over an earlier node's holds, since the list of holds is incomplete.
            detail = f"planning timed out at {node}, so not every pod was checked; raise --timeout"
            return replace(merge_results(results, nodes), ending="timeout", ending_detail=detail)
        snapshot = _apply_drain_result(snapshot, results[-1], node)
    return merge_results(results, nodes)


def _apply_drain_result(snapshot: Snapshot, result: Result, drained_node: str) -> Snapshot:
    """Returns a copy of `snapshot` in which the pods of `result` have moved, under their old names, and `drained_node`
    is uncordoned. The pods that were left Pending run on it again.
    """
    copy = snapshot.copy()
    destinations = {(move.namespace, move.pod): move.to for move in result.moves}
    if usage := snapshot.usage.get(snapshot.resource_usage_key):
        usage = replace(usage, nodes={name: dict(node_usage) for name, node_usage in usage.nodes.items()})
        copy.usage = snapshot.usage | {snapshot.resource_usage_key: usage}
    for pod in snapshot.pods.values():
        if pod.node != drained_node or (pod.namespace, pod.name) not in destinations:
            continue
        del copy.pods[pod.uid]
        if destination := destinations[pod.namespace, pod.name] or (drained_node if pod.is_live else None):
            copy.pods[pod.uid] = replace(pod, node=destination, ready_since=0)
            if usage:
                _transfer_usage(usage, pod, destination)
    if node_object := snapshot.get_object(Node, drained_node):
        taints = tuple(taint for taint in node_object.spec.taints if taint.key != CORDON_TAINT)
        copy.put_object(replace(node_object, spec=replace(node_object.spec, unschedulable=False, taints=taints)))
    return copy


def _transfer_usage(usage: Usage, pod: Pod, destination: str) -> None:
    pod_usage = usage.pods.get(pod.key, {})
    for node_usage, sign in ((usage.nodes.get(pod.node, {}), -1), (usage.nodes.get(destination, {}), 1)):
        for name in node_usage:
            node_usage[name] += sign * pod_usage.get(name, 0)


def merge_results(results: Sequence[Result], nodes: Sequence[str]) -> Result:
    """Merges `results` into one report, from the cluster before the first iteration to the cluster after the last."""
    first, last = results[0], results[-1]
    decisive_result = next((result for result in results if result.ending != "complete"), last)
    initial_nodes = {node.name: node for node in first.nodes}
    return replace(
        first,
        subjects=list(nodes),
        ending=decisive_result.ending,
        ending_detail=decisive_result.ending_detail,
        findings=list(dict.fromkeys(finding for result in results for finding in result.findings)),
        notes=list(dict.fromkeys(note for result in results for note in result.notes)),
        nodes=[
            _merge_node_reports(initial_nodes.get(node.name, node), node, node.name in nodes) for node in last.nodes
        ],
        moves=sorted((move for result in results for move in result.moves), key=lambda move: not move.outage),
        held=[held_report for result in results for held_report in result.held],
        detached=last.detached,
    )


def _merge_node_reports(start: NodeReport, end: NodeReport, is_drained: bool) -> NodeReport:
    initial_utilization = {(gauge.resource, gauge.basis): gauge.before for gauge in start.gauges}
    return replace(
        end,
        state="ready" if is_drained and end.state == "cordoned" else end.state,
        pods_before=start.pods_before,
        hot_before=start.hot_before,
        gauges=[replace(gauge, before=initial_utilization.get((gauge.resource, gauge.basis))) for gauge in end.gauges],
    )
