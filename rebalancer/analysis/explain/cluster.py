"""Explains the scheduler's node selection for a pod, and the rebalancer's decision about that pod."""

from collections.abc import Iterator, Sequence

import numpy as np

from rebalancer.analysis.dry_run import plan_dry_run
from rebalancer.analysis.explain.node import explain_node, parse_node_subject
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.selectors import Selector
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.subjects import find_pods_by_subject
from rebalancer.holds import Hold
from rebalancer.moves.move import Method
from rebalancer.planner.methods.registry import LAST_RESORT_METHOD
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.placement.destination_rules import describe_incompatibilities
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.report.schema.explanation import Decision, Explanation, NodeEvaluation, PodExplanation
from rebalancer.report.schema.result import Result
from rebalancer.report.text import pluralize
from rebalancer.report.wording.explanation import describe_scheduling_result
from rebalancer.report.wording.holds import get_reason_phrase
from rebalancer.scheduler.model import SchedulingSimulation
from rebalancer.scheduler.volumes import find_unreadable_claim
from rebalancer.strategies.drain import Drain, DrainOptions
from rebalancer.strategies.framework.cluster_state import ClusterState

MAX_PODS_PER_WORKLOAD = 3
_PENDING_PREMISE = "As the scheduler sees the cluster now:"
_REPLACEMENT_FIRST_PREMISE = "If its replacement were started now, beside it:"
_TERMINATING_PREMISE = "If it were evicted now, its replacement would be scheduled while it is still terminating:"
_DELETED_PREMISE = "If it were evicted now, its replacement would be scheduled once it is gone:"


def explain_pods(
    snapshot: Snapshot,
    policy: Policy,
    constraints: PassConstraints,
    policy_name: str,
    namespace: str | None,
    subjects: Sequence[str],
    selector: Selector = (),
) -> Explanation:
    """Returns the explanation of each of `subjects`, which is a pod name or `kind/name` in kubectl's syntax, and of the
    pods that match `selector`. If `namespace` is None, pods are found in all namespaces.
    """
    planner = Planner(snapshot, policy, constraints)
    node_names = {subject: name for subject in subjects if (name := parse_node_subject(subject))}
    pod_subjects = [subject for subject in subjects if subject not in node_names]
    pods_by_subject = find_pods_by_subject(snapshot, planner.cluster.workloads, namespace, pod_subjects, selector)
    plan = plan_dry_run(snapshot, policy, constraints)
    decisions = _build_decisions(plan)
    selected_pods: dict[str, Pod] = {}
    notes = list(snapshot.notes)
    if plan.ending == "limit":
        notes.append(f"A later pass may move pods that this plan leaves: {plan.ending_detail}.")
    for subject, pods in pods_by_subject.items():
        pods.sort(
            key=lambda pod: (not pod.is_live, bool(pod.node), _get_decision_rank(decisions.get(pod.key)), pod.name)
        )
        selected_pods |= {pod.uid: pod for pod in pods[:MAX_PODS_PER_WORKLOAD]}
        if len(pods) > MAX_PODS_PER_WORKLOAD:
            move_count = sum(pod.key in decisions and decisions[pod.key].action == "move" for pod in pods)
            notes.append(
                f"{subject} has {pluralize(len(pods), 'pod')}, of which the plan moves {move_count:,}."
                f" Only {MAX_PODS_PER_WORKLOAD} are shown, Pending and moved ones first; name any other to see it."
            )
    explanations = {
        uid: _explain_pending_pod(planner.cluster, pod, plan) for uid, pod in selected_pods.items() if not pod.node
    }
    # As in a pass: the Pending pods that fit are scheduled before any replacement.
    planner.schedule_pending_pods()
    explanations |= {
        uid: _explain_bound_pod(planner, pod, decisions.get(pod.key)) for uid, pod in selected_pods.items() if pod.node
    }
    return Explanation(
        cluster=snapshot.origin,
        policy=policy_name,
        pods=[explanations[uid] for uid in selected_pods],
        nodes=[explain_node(snapshot, plan, name) for name in node_names.values()],
        notes=notes,
    )


def _get_decision_rank(decision: Decision | None) -> int:
    return 2 if decision is None else decision.action != "move"


def _build_decisions(plan: Result) -> dict[str, Decision]:
    decisions = {}
    for held in plan.held:
        sentence = f"{held.strategy} would move it, but it is held {get_reason_phrase(held.reason)}: {held.detail}."
        decisions[f"{held.namespace}/{held.pod}"] = Decision("hold", sentence, held.reason)
    for move in plan.moves:
        action = f"move it to {move.to}" if move.to else "delete it"
        mechanisms = [f"a {move.method}"] * Method(move.method).starts_replacement_first
        mechanisms += [f"a steering taint on {pluralize(len(move.steered), 'node')}"] * bool(move.steered)
        mechanism_clause = f", with {' and '.join(mechanisms)}" if mechanisms else ""
        order_note = "" if move is plan.moves[0] else " Other moves come first, and may change these scores."
        sentence = f"The rebalancer would {action}{mechanism_clause} ({move.strategy}: {move.reason}).{order_note}"
        decisions[f"{move.namespace}/{move.pod}"] = Decision("move", sentence, move=move)
    return decisions


def _explain_bound_pod(planner: Planner, pod: Pod, decision: Decision | None) -> PodExplanation:
    cluster = planner.cluster
    evaluator = planner.evaluator
    if decision and decision.move:
        method_planner = evaluator.methods[Method(decision.move.method)]
    else:
        # A drain has the fewest restrictions, so it shows the method that any move of this pod would use.
        first_method = next(evaluator.iter_usable_methods(Drain(frozenset(), DrainOptions(), cluster), pod))
        method_planner = evaluator.methods[LAST_RESORT_METHOD] if isinstance(first_method, Hold) else first_method
    with method_planner.simulate_cycle(
        pod, evaluator.destination_selector.replacements.get_pod_class(pod), cluster.scheduler
    ) as cycle:
        nodes = _build_node_evaluations(cluster, cycle.simulation)
    premise = (
        _REPLACEMENT_FIRST_PREMISE
        if method_planner.method.starts_replacement_first
        else _DELETED_PREMISE
        if cycle.waits_for_termination
        else _TERMINATING_PREMISE
    )
    return _build_explanation(cluster, pod, premise, nodes, decision or _build_leave_decision(planner, pod))


def _explain_pending_pod(cluster: ClusterState, pod: Pod, plan: Result) -> PodExplanation:
    nodes = _build_node_evaluations(cluster, cluster.scheduler.simulate_scheduling(pod.pod_class, pod.uid))
    decision = Decision("leave", "It has no node, so the rebalancer has nothing to move it from.")
    if displaced_pods := [move.pod for move in plan.moves if move.pending_pod == pod.key]:
        decision.sentence = f"The rebalancer would free capacity for it by moving {', '.join(displaced_pods)}."
    explanation = _build_explanation(cluster, pod, _PENDING_PREMISE, nodes, decision)
    nominated = pod.status.nominated_node_name
    if any(node.name == nominated and node.may_win for node in nodes):
        explanation.sentence = f"It is nominated for {nominated} and fits there, so the scheduler scores no node."
    elif nominated:
        explanation.caveats.append(f"It is nominated for {nominated}, and waits for free capacity there.")
    return explanation


def _build_explanation(
    cluster: ClusterState, pod: Pod, premise: str, nodes: list[NodeEvaluation], decision: Decision
) -> PodExplanation:
    sentence = describe_scheduling_result(nodes, cluster.scheduler.sample_size)
    caveats = list(_iter_caveats(cluster, pod, is_schedulable=any(node.may_win for node in nodes)))
    feasible = cluster.nodes.mask_names(node.name for node in nodes if node.total is not None)
    for description in describe_incompatibilities(cluster, pod.pod_class, feasible):
        caveats.append(f"The scheduler does not check this, but {description}.")
    workload = cluster.workloads.get_workload(pod).display_name
    return PodExplanation(
        pod.namespace, pod.name, workload, pod.node or None, premise, sentence, caveats, decision, nodes
    )


def _build_node_evaluations(cluster: ClusterState, simulation: SchedulingSimulation) -> list[NodeEvaluation]:
    names, winners = cluster.nodes.names, set(simulation.score_nodes().find_possible_winners().tolist())
    scores = {
        plugin: plugin_scores.astype(int).tolist() for plugin, plugin_scores in simulation.get_plugin_scores().items()
    }
    evaluations = {}
    for node, *row in zip(simulation.candidates.tolist(), *scores.values(), strict=True):
        evaluations[node] = NodeEvaluation(
            names[node], None, dict(zip(scores, row, strict=True)), sum(row), node in winners
        )
    for name, mask in simulation.get_rejections().items():
        evaluations |= {node: NodeEvaluation(names[node], name) for node in np.flatnonzero(mask).tolist()}
    # The destination selector also excludes a node whose freed capacity a Pending pod would use.
    all_evaluations = [
        evaluations.get(node) or NodeEvaluation(name, "a Pending pod's requests") for node, name in enumerate(names)
    ]
    return sorted(all_evaluations, key=lambda node: (node.total is None, -(node.total or 0)))


def _iter_caveats(cluster: ClusterState, pod: Pod, is_schedulable: bool) -> Iterator[str]:
    spec = pod.pod_class.spec
    if not pod.is_live:
        yield f"The pod {'has finished' if pod.is_finished else 'is terminating'}; this is for a new pod like it."
    if pod.node and not pod.pod_class.owner:
        yield "It has no owner, so nothing would replace it; this is for a new pod like it."
    if not cluster.has_known_scheduler(pod):
        yield f"{spec.scheduler_name} schedules it, and may not choose as the default scheduler does."
    if spec.scheduling_gates:
        gate_names = ", ".join(gate.name for gate in spec.scheduling_gates)
        yield f"It is not scheduled until its schedulingGates are removed: {gate_names}."
    if spec.resource_claims:
        yield "It has ResourceClaims, and the nodes that have its devices are unknown."
    if claim := find_unreadable_claim(cluster.snapshot, pod.pod_class):
        yield f"Its PersistentVolumeClaim {claim}, or the bound PersistentVolume, was not found."
    if not is_schedulable and cluster.placement.can_preempt(pod.pod_class):
        yield "The scheduler may preempt pods of lower priority for it. Preemption is not predicted."


def _build_leave_decision(planner: Planner, pod: Pod) -> Decision:
    sentence = "The rebalancer would leave it: the plan does not need it moved."
    holds = [planner.find_hold(strategy, pod) for strategy in planner.active_strategies]
    if holds and all(holds) and (hold := holds[0]):
        sentence += f" If it did, the pod would be held {get_reason_phrase(hold.code)}: {hold.detail}."
        return Decision("leave", sentence, hold.code.value)
    return Decision("leave", sentence)
