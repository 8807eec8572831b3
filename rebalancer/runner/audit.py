"""Reads the inputs of `rebalance audit`, and runs it."""

import dataclasses
import time

from rebalancer.analysis.audit.nodes import audit_nodes
from rebalancer.cluster.api.core import Node
from rebalancer.cluster.selectors import Selector
from rebalancer.errors import InputError
from rebalancer.planner.pass_constraints import NodeSelection
from rebalancer.policy.loading import load_policy
from rebalancer.report.schema.audit import Audit
from rebalancer.runner.inputs.sources import read_plan_inputs
from rebalancer.runner.settings import Settings
from rebalancer.strategies.drain import DrainOptions


def run_audit(settings: Settings, node_selector: Selector, options: DrainOptions) -> Audit:
    """Returns the audit of the nodes that match `node_selector`, for a drain with `options`."""
    start_time, loaded_policy = time.monotonic(), load_policy(settings.policy)
    inputs = read_plan_inputs(settings, loaded_policy.policy)
    snapshot = inputs.snapshot
    nodes = (
        NodeSelection(selector=node_selector).resolve_names(snapshot)
        if node_selector
        else frozenset(node.metadata.name for node in snapshot.list_objects(Node))
    )
    if not nodes:
        raise InputError(f"{snapshot.origin} has no nodes")
    # A misspelled namespace must not pass the audit.
    if settings.namespace and all(pod.namespace != settings.namespace for pod in snapshot.pods.values()):
        raise InputError(f"{snapshot.origin} has no pods in the namespace {settings.namespace}")
    constraints = dataclasses.replace(inputs.constraints, drain=nodes, drain_options=options, max_evictions=None)
    audit = audit_nodes(snapshot, loaded_policy.policy, constraints, loaded_policy.origin)
    audit.notes += [*inputs.notes, *loaded_policy.notes]
    audit.seconds = round(time.monotonic() - start_time, 2)
    return audit
