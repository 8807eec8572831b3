"""Explains the plan for one node: its utilization, the pods that would leave or arrive, and those that are held."""

from difflib import get_close_matches

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.errors import InputError
from rebalancer.report.schema.explanation import NodeExplanation
from rebalancer.report.schema.result import Result
from rebalancer.report.wording.node_explanation import describe_node_plan


def parse_node_subject(subject: str) -> str | None:
    """Returns the name in `subject` if it has the form `node/NAME`, or else None."""
    kind, _, name = subject.rpartition("/")
    return name if kind.lower() in ("no", "node", "nodes") else None


def explain_node(snapshot: Snapshot, plan: Result, name: str) -> NodeExplanation:
    reports = {report.name: report for report in plan.nodes}
    if not (node := snapshot.get_object(Node, name)):
        hint = "".join(f"; did you mean node/{match}?" for match in get_close_matches(name, reports, n=1))
        raise InputError(f"{snapshot.origin} has no node {name}{hint}")
    departures = [move for move in plan.moves if move.source == name]
    arrivals = [move for move in plan.moves if move.to == name]
    held = [pod for pod in plan.held if pod.node == name]
    return NodeExplanation(
        node=reports[name],
        taints=[f"{taint.key}{f'={taint.value}' if taint.value else ''}:{taint.effect}" for taint in node.spec.taints],
        sentence=describe_node_plan(reports[name], len(departures), len(arrivals), len(held)),
        departures=departures,
        arrivals=arrivals,
        held=held,
    )
