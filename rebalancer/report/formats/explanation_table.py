"""Renders an `Explanation` for a terminal.

Nodes with equal scores share a row, so that thousands of nodes stay readable.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from rebalancer.report.formats import bars
from rebalancer.report.schema.explanation import Explanation, NodeEvaluation, NodeExplanation, PodExplanation
from rebalancer.report.text import Cell, StyledText, align_columns, format_truncated_list, pluralize
from rebalancer.report.wording import holds, phrases, utilization

_MAX_ROWS, _MAX_NAMES = 12, 3
_BAR_WIDTH = 20
_PLUGIN_ABBREVIATIONS = {
    "TaintToleration": "Taints",
    "PodTopologySpread": "Spread",
    "InterPodAffinity": "PodAffinity",
    "NodeResourcesFit": "Fit",
    "NodeResourcesBalancedAllocation": "Balance",
    "ImageLocality": "Image",
}


def render_explanation(explanation: Explanation, colour: bool, width: int) -> str:
    lines: list[str] = []

    def add_rows(rows: Sequence[Sequence[Cell]], indent: int = 2, right_aligned_columns: range = range(0)) -> None:
        lines.extend(
            align_columns(rows, indent=indent, right_aligned_columns=right_aligned_columns, width=width, colour=colour)
        )

    add_rows(
        [[StyledText("Cluster", "dim"), explanation.cluster], [StyledText("Policy", "dim"), explanation.policy]], 0
    )
    for node_explanation in explanation.nodes:
        report, row = node_explanation.node, utilization.build_node_row(node_explanation.node)
        pool = utilization.format_pool_name(report.pool)
        title = f"node/{report.name} (pool {pool}), {row.status}, {row.pods} pods"
        lines.append("")
        add_rows([[StyledText(title, "bold")]], 0)
        for node_table in filter(None, _build_node_tables(node_explanation)):
            add_rows(node_table)
            lines.append("")
        add_rows([[StyledText(node_explanation.sentence, "bold")]])
    for pod in explanation.pods:
        lines.append("")
        location = f"on {pod.node}" if pod.node else "Pending"
        add_rows([[StyledText(f"{pod.namespace}/{pod.pod} ({pod.workload}), {location}", "bold")]], 0)
        add_rows([[StyledText(pod.premise, "dim")]])
        if scored_nodes := [node for node in pod.nodes if node.total is not None]:
            table, omitted_count = _build_score_table(pod, scored_nodes)
            lines.append("")
            add_rows(table, right_aligned_columns=range(1, len(table[0]) - 1))
            legend = ", ".join(
                f"{_PLUGIN_ABBREVIATIONS[name]}: {name}"
                for name in scored_nodes[0].scores
                if name in _PLUGIN_ABBREVIATIONS
            )
            add_rows(
                [
                    [StyledText(footnote, "dim")]
                    for footnote in (omitted_count and phrases.format_omission_note(omitted_count, "node"), legend)
                    if footnote
                ]
            )
        if len(scored_nodes) < len(pod.nodes):
            lines.append("")
            add_rows(_build_rejection_table(pod))
        lines.append("")
        add_rows([[StyledText(pod.sentence, "bold")], *([caveat] for caveat in pod.caveats), [pod.decision.sentence]])
    if explanation.notes:
        lines.append("")
        add_rows([[StyledText("Notes", "bold")]], 0)
        add_rows([["-", note] for note in explanation.notes])
    return "\n".join(lines) + "\n"


def _build_node_tables(explanation: NodeExplanation) -> list[list[list[Cell]]]:
    """Returns the table of the node's gauges, and the table of its taints, moves and held pods."""
    gauge_table: list[list[Cell]] = [
        [
            utilization.format_gauge_label(gauge),
            f"{bars.render_bar(gauge, _BAR_WIDTH)} {utilization.format_gauge_values(gauge)}",
            "" if gauge.target is None else f"target {utilization.format_decimal_percent(gauge.target)}",
        ]
        for gauge in explanation.node.gauges
    ]
    entries_by_label = {
        "Taints": explanation.taints,
        "Leaving": [
            f"{phrases.format_pod_name(move)} → {phrases.format_predicted_node(move)}, for {move.strategy}"
            for move in explanation.departures
        ],
        "Arriving": [
            f"{phrases.format_pod_name(move)} from {move.source}, for {move.strategy}" for move in explanation.arrivals
        ],
        "Held": [
            f"{format_truncated_list(list(map(phrases.format_pod_name, group.pods)), _MAX_NAMES)}: {group.detail}"
            for group in holds.group_by_detail(explanation.held, len(explanation.held))
        ],
    }
    detail_table: list[list[Cell]] = []
    for label, entries in entries_by_label.items():
        if len(entries) > _MAX_ROWS:
            entries = [*entries[:_MAX_ROWS], phrases.format_omission_note(len(entries) - _MAX_ROWS, "row")]
        detail_table += [[StyledText("" if index else label, "dim"), entry] for index, entry in enumerate(entries)]
    return [gauge_table, detail_table]


def _build_score_table(pod: PodExplanation, scored_nodes: list[NodeEvaluation]) -> tuple[list[list[Cell]], int]:
    """Returns the score table for `scored_nodes`, and the number of nodes omitted from it.

    The current node of `pod` always has a row.
    """
    groups: defaultdict[Hashable, list[NodeEvaluation]] = defaultdict(list)
    for node in scored_nodes:
        has_own_row = len(scored_nodes) <= _MAX_ROWS or node.name == pod.node
        groups[node.name if has_own_row else (node.may_win, *node.scores.values())].append(node)
    visible_groups = [
        nodes for index, (key, nodes) in enumerate(groups.items()) if index < _MAX_ROWS or key == pod.node
    ]
    titles = ("Node", *(_PLUGIN_ABBREVIATIONS.get(name, name) for name in scored_nodes[0].scores), "Total", "")
    table: list[list[Cell]] = [[StyledText(title, "dim") for title in titles]]
    for first_node, *other_nodes in visible_groups:
        name = f"{first_node.name} and {len(other_nodes):,} more" if other_nodes else first_node.name
        labels = ["may win"] * first_node.may_win + ["here now"] * (first_node.name == pod.node)
        total = StyledText(str(first_node.total), "green" if first_node.may_win else None)
        table.append([name, *map(str, first_node.scores.values()), total, ", ".join(labels)])
    return table, len(scored_nodes) - sum(map(len, visible_groups))


def _build_rejection_table(pod: PodExplanation) -> list[list[Cell]]:
    nodes_by_filter = defaultdict(list)
    for node in sorted(pod.nodes, key=lambda node: node.name != pod.node):
        if node.rejected_by:
            nodes_by_filter[node.rejected_by].append(node.name)
    table: list[list[Cell]] = [[StyledText("Rejected by", "dim"), StyledText("Nodes", "dim")]]
    for name, nodes in sorted(nodes_by_filter.items(), key=lambda item: -len(item[1])):
        suffix = f" and {pluralize(len(nodes) - _MAX_NAMES, 'other')}" if len(nodes) > _MAX_NAMES else ""
        table.append([name, ", ".join(nodes[:_MAX_NAMES]) + suffix])
    return table
