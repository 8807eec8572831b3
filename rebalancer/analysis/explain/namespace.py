"""Explains a pod to a user who may read only its namespace: whether and how it may move, but not its destination."""

from collections.abc import Iterator, Sequence

from rebalancer.analysis.explain.cluster import MAX_PODS_PER_WORKLOAD
from rebalancer.cluster.api.core import Condition, Node, NodeStatus
from rebalancer.cluster.api.meta import Metadata
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.selectors import Selector
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.subjects import find_pods_by_subject
from rebalancer.holds import Hold
from rebalancer.moves.move import Method
from rebalancer.planner.eligibility.disruption_budgets import get_disruptions_allowed
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.report.schema.explanation import Decision, Explanation, PodExplanation
from rebalancer.report.text import pluralize
from rebalancer.report.wording.holds import get_reason_phrase

_PREMISE = "With RBAC permissions for this namespace only:"
_UNKNOWN_DESTINATION_MESSAGE = (
    "Its destination node, and whether a pass would select it, are unknown without the nodes."
)
_PERMISSIONS_NOTE = (
    "A full explanation needs RBAC permission to list nodes, and pods and workloads in every namespace. The ClusterRole"
    " rebalancer-read grants it. Or pass a file that `rebalance snapshot` wrote to --snapshot."
)


def _describe_method(method: Method) -> str:
    if method.starts_replacement_first:
        return "its replacement would start first, and it would be evicted once that is available"
    return "it would be evicted first, and then replaced"


def explain_without_nodes(
    snapshot: Snapshot,
    policy: Policy,
    policy_name: str,
    namespace: str,
    subjects: Sequence[str],
    selector: Selector = (),
) -> Explanation:
    """Returns the explanation of each of `subjects`.

    `snapshot` has only `namespace`, and the nodes of its pods are assumed to be ready.
    """
    snapshot = snapshot.copy()
    for name in {pod.node for pod in snapshot.pods.values() if pod.node}:
        snapshot.put_object(Node(Metadata(name), status=NodeStatus(conditions=(Condition("Ready", "True"),))))
    planner = Planner(snapshot, policy, PassConstraints())
    for strategy in planner.active_strategies:
        # A volume that this user can't read may still be readable by the account that runs the passes.
        strategy.rules = strategy.rules.model_copy(update={"allow": (*strategy.rules.allow, "unreadableVolumes")})
    pod_lists = find_pods_by_subject(snapshot, planner.cluster.workloads, namespace, subjects, selector).values()
    pods = {
        pod.uid: pod
        for subject_pods in pod_lists
        for pod in sorted(subject_pods, key=lambda pod: pod.name)[:MAX_PODS_PER_WORKLOAD]
    }
    explanations = [_explain_pod(planner, pod) for pod in pods.values()]
    return Explanation(
        cluster=snapshot.origin, policy=policy_name, pods=explanations, notes=[*snapshot.notes, _PERMISSIONS_NOTE]
    )


def _explain_pod(planner: Planner, pod: Pod) -> PodExplanation:
    workload, caveats = planner.cluster.workloads.get_workload(pod).display_name, list(_iter_caveats(planner, pod))
    return PodExplanation(
        pod.namespace,
        pod.name,
        workload,
        pod.node or None,
        _PREMISE,
        _UNKNOWN_DESTINATION_MESSAGE,
        caveats,
        _build_decision(planner, pod),
        [],
    )


def _build_decision(planner: Planner, pod: Pod) -> Decision:
    if not pod.node:
        return Decision("leave", "It has no node, so the rebalancer has nothing to move it from.")
    evaluator, decision = planner.evaluator, Decision("leave", "The policy has no strategy that would move it.")
    for strategy in planner.active_strategies:
        hold = evaluator.protections.find_hold(strategy, pod) or evaluator.workload_checks.find_hold(strategy, pod)
        result = hold or next(evaluator.iter_usable_methods(strategy, pod))
        if not isinstance(result, Hold):
            return Decision(
                "leave",
                f"Nothing in its namespace holds it. If a pass moved it, {_describe_method(result.method)}.",
            )
        sentence = f"If a pass selected it, it would be held {get_reason_phrase(result.code)}: {result.detail}."
        decision = Decision("leave", sentence, result.code.value)
    return decision


def _iter_caveats(planner: Planner, pod: Pod) -> Iterator[str]:
    for pdb in planner.evaluator.budgets.find_budgets(pod.pod_class):
        disruptions = pluralize(get_disruptions_allowed(pdb), "disruption")
        yield f"Its PodDisruptionBudget {pdb.metadata.name} allows {disruptions} now."
    if claims := pod.pod_class.claim_names:
        yield f"The nodes that can mount its PersistentVolumeClaims ({', '.join(claims)}) are unknown."
