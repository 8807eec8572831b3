"""Describes which node the scheduler selects for a pod, and the reason."""

from collections import Counter
from collections.abc import Sequence

from rebalancer.report.schema.explanation import NodeEvaluation
from rebalancer.report.text import pluralize


def describe_scheduling_result(ranked_nodes: Sequence[NodeEvaluation], sample_size: int) -> str:
    """Returns a sentence that names the highest-scoring of `ranked_nodes`.

    `sample_size` is the number of feasible nodes that the scheduler scores.
    """
    scored_nodes = [node for node in ranked_nodes if node.total is not None]
    if not scored_nodes:
        return f"No node can take it: {describe_rejections(Counter(node.rejected_by or '' for node in ranked_nodes))}."
    if len(scored_nodes) == 1:
        return f"{scored_nodes[0].name} is the only node that passes the filters."
    best_nodes = [node for node in scored_nodes if node.total == scored_nodes[0].total]
    margin_text = (
        f" {_describe_score_margin(best_nodes[0], scored_nodes[len(best_nodes)])}"
        if len(best_nodes) < len(scored_nodes)
        else ""
    )
    is_sampled = len(scored_nodes) > sample_size
    if len(best_nodes) == 1:
        sentence = f"{best_nodes[0].name} {'leads' if is_sampled else 'wins'}{margin_text}."
    else:
        names = [node.name for node in best_nodes]
        tied_names = _join_names(names) if len(names) <= 3 else pluralize(len(names), "node")
        lead_text = margin_text and f", ahead{margin_text}"
        sentence = f"{tied_names} tie at {best_nodes[0].total} points{lead_text}. The scheduler may pick any."
    if is_sampled:
        sentence += (
            f" The scheduler scores a sample of {sample_size:,} of the {len(scored_nodes):,} feasible nodes,"
            f" so {pluralize(sum(node.may_win for node in scored_nodes), 'node')} may win."
        )
    return sentence


def describe_rejections(rejection_counts: Counter[str]) -> str:
    parts = (f"{name} rejects {pluralize(count, 'node')}" for name, count in rejection_counts.most_common())
    return ", ".join(parts) or "there are no nodes"


def _describe_score_margin(winner: NodeEvaluation, runner_up: NodeEvaluation) -> str:
    """Returns the margin of `winner` over `runner_up`, with the smallest set of plugins whose score differences account
    for it.
    """
    score_differences = Counter({name: score - runner_up.scores[name] for name, score in winner.scores.items()})
    margin, deciding_plugins = score_differences.total(), []
    remaining_margin = margin
    for name, difference in score_differences.most_common():
        if remaining_margin > 0:
            deciding_plugins.append(name)
            remaining_margin -= difference
    return f"by {pluralize(margin, 'point')}, because of {_join_names(deciding_plugins)}"


def _join_names(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
