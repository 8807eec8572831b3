"""The sentence that summarizes a plan for one node."""

from rebalancer.report.schema.result import NodeReport
from rebalancer.report.text import pluralize, pluralize_nonzero
from rebalancer.report.wording.utilization import format_decimal_percent, format_gauge_label


def describe_node_plan(node: NodeReport, departure_count: int, arrival_count: int, held_count: int) -> str:
    moves = [f"{pluralize(departure_count, 'pod')} off it"] * bool(departure_count)
    moves += [f"{pluralize(arrival_count, 'pod')} onto it"] * bool(arrival_count)
    action = f"A pass would move {' and '.join(moves) or 'no pod off or onto it'}"
    if node.hot_after:
        action += f", and it would {'stay' if node.hot_before else 'become'} hot"
    elif node.hot_before:
        action += ", and it would no longer be hot"
    held = pluralize_nonzero(held_count, "pod on it is held.", "pods on it are held.")
    return f"{_describe_state(node)}. {action}. {held}".strip()


def _describe_state(node: NodeReport) -> str:
    if node.hot_before:
        violations = [
            f"{format_gauge_label(gauge)} is {format_decimal_percent(gauge.before or 0)},"
            f" over the target of {format_decimal_percent(gauge.target or 0)}"
            for gauge in node.gauges
            if gauge.exceeds_target(gauge.before)
        ]
        return f"It is hot: {'; '.join(violations)}"
    if node.state == "ignored":
        return "It is outside the policy's nodeSelector"
    if node.state != "ready":
        return f"It is {node.state}, so it is no destination"
    if any(gauge.target is not None for gauge in node.gauges):
        return "It is within its targets"
    return "The policy sets no utilization target for it"
