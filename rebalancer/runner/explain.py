"""Reads the inputs of `rebalance explain`: the whole cluster, or one namespace if RBAC permits no more."""

import dataclasses

from rebalancer.analysis.explain.cluster import explain_pods
from rebalancer.analysis.explain.namespace import explain_without_nodes
from rebalancer.analysis.explain.node import parse_node_subject
from rebalancer.cluster.selectors import parse_selector
from rebalancer.errors import RebalancerError
from rebalancer.kube.transport.errors import ApiStatusError
from rebalancer.policy.loading import LoadedPolicy, load_policy
from rebalancer.report.schema.explanation import Explanation
from rebalancer.runner.inputs.plan_inputs import add_suspension_note
from rebalancer.runner.inputs.sources import read_plan_inputs
from rebalancer.runner.settings import Settings


def build_explanation(settings: Settings, subjects: tuple[str, ...]) -> Explanation:
    """Returns the `Explanation` of `subjects`, each of which is a pod's name or `KIND/NAME`."""
    loaded_policy = load_policy(settings.policy)
    try:
        return _explain_in_cluster(settings, loaded_policy, subjects)
    except ApiStatusError as error:
        # A node, or a search of all namespaces, needs the cluster-wide RBAC permission that `error` names.
        if error.code != 403 or settings.all_namespaces or any(map(parse_node_subject, subjects)):
            raise
    return _explain_in_namespace(settings, loaded_policy, subjects)


def _explain_in_cluster(settings: Settings, loaded_policy: LoadedPolicy, subjects: tuple[str, ...]) -> Explanation:
    inputs = read_plan_inputs(settings, loaded_policy.policy)
    add_suspension_note(inputs, settings, loaded_policy.policy)
    # Here the namespace and the selector only locate the pods. The plan covers the whole cluster.
    constraints = dataclasses.replace(inputs.constraints, namespace=None, label_selector=())
    namespace = settings.namespace or (None if settings.all_namespaces else inputs.namespace)
    explanation = explain_pods(
        inputs.snapshot,
        loaded_policy.policy,
        constraints,
        loaded_policy.origin,
        namespace,
        subjects,
        inputs.constraints.label_selector,
    )
    explanation.notes += inputs.notes
    return explanation


def _explain_in_namespace(settings: Settings, loaded_policy: LoadedPolicy, subjects: tuple[str, ...]) -> Explanation:
    from rebalancer.kube.reading import read_namespace
    from rebalancer.runner.connection import connect_to_cluster

    with connect_to_cluster(settings) as api:
        namespace = settings.namespace or api.credentials.namespace
        try:
            snapshot = read_namespace(api, namespace)
        except ApiStatusError as error:
            if error.code != 403:
                raise
            raise RebalancerError(
                f"no RBAC permission to list pods in namespace {namespace}; select another with -n"
            ) from None
    return explain_without_nodes(
        snapshot,
        loaded_policy.policy,
        loaded_policy.origin,
        namespace,
        subjects,
        parse_selector(settings.label_selector),
    )
